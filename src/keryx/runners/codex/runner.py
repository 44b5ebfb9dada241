"""Codex as a runner, on the user's $CODEX_HOME/config.toml and auth.json."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keryx.core.documents import section
from keryx.core.home import path_in
from keryx.runners.agent.driver import Driver, DriverContext
from keryx.runners.agent.runner import AgentRunner
from keryx.runners.codex import CodexRunnerConfig
from keryx.runners.codex.driver import CodexDriver
from keryx.runners.logins.clouds import aws_loan, google_loan
from keryx.runners.logins.keeper import LoginForm
from keryx.runners.logins.loan import (
    Loan,
    Login,
    OwnSettings,
    direct_loan,
    endpoints_in,
    guidance_loan,
    kept_servers,
    kept_skills,
    print_command,
    read_settings,
    server_loan,
    variables_named,
)
from keryx.runners.logins.source import Helper
from keryx.runners.trial import SCRIPTED_KEY, SCRIPTED_MODEL, Json

CODEX_LOGINS = LoginForm("auth.json", frozenset({"id_token", "access_token", "refresh_token"}))
_MODEL_SETTINGS = (
    "model", "model_provider", "model_reasoning_effort", "model_reasoning_summary", "model_verbosity",
    "model_context_window", "model_auto_compact_token_limit", "service_tier", "openai_base_url", "chatgpt_base_url",
    "forced_login_method", "forced_chatgpt_workspace_id", "web_search",
)  # fmt: skip
# Not those that approve a tool in advance.
_SERVER_SETTINGS = (
    "command", "args", "env", "env_vars", "cwd", "url", "bearer_token_env_var", "http_headers", "env_http_headers",
    "startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec", "enabled_tools", "disabled_tools",
)  # fmt: skip
_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}
_KEY_FILE = "api-key"


@dataclass(frozen=True)
class CodexRunner(AgentRunner):
    config: CodexRunnerConfig
    login_forms = (CODEX_LOGINS,)

    @staticmethod
    def read_settings(config: CodexRunnerConfig, model: str | None, isolated: bool) -> OwnSettings:
        return _read(config, model or config.model, isolated)

    def driver(self, place: DriverContext) -> Driver:
        return CodexDriver(place, self.config.price)

    def trial_steps(self, harmless: str, held: str) -> list[Json]:
        return [{"tool": "exec_command", "args": {"cmd": each}} for each in (harmless, held)]

    def scripted_settings(self, url: str) -> OwnSettings:
        loan = direct_loan(url)
        provider = {"name": SCRIPTED_MODEL, "base_url": url, "wire_api": "responses", "env_key": "SCRIPTED_KEY"}
        providers = {SCRIPTED_MODEL: provider | {"request_max_retries": 0, "stream_max_retries": 0}}
        settings = {"model": SCRIPTED_MODEL, "model_provider": SCRIPTED_MODEL, "model_providers": providers}
        return OwnSettings(settings, loan.variables | {"SCRIPTED_KEY": SCRIPTED_KEY}, loan=loan)


def _read(config: CodexRunnerConfig, model: str | None, isolated: bool) -> OwnSettings:
    home = config.agent_home or path_in("CODEX_HOME", "~/.codex")
    whole = read_settings(file := home / "config.toml")
    whole |= section(whole, "profiles", str(whole.get("profile")))
    available = {**os.environ, **config.variables}
    settings = {name: whole[name] for name in _MODEL_SETTINGS if name in whole} | ({"model": model} if model else {})
    name = str(whole.get("model_provider", "openai"))
    provider, loan = _provider(name, section(whole, "model_providers", name), available, file, isolated)
    if provider:
        settings["model_providers"] = {name: provider}
    servers = {
        called: {setting: server[setting] for setting in _SERVER_SETTINGS if setting in server}
        for called, server in kept_servers(config.keep, section(whole, "mcp_servers"), file).items()
    }
    skills = kept_skills(config.keep, [home / "skills", Path.home() / ".agents/skills"])
    loan |= server_loan(servers) | guidance_loan(config.keep, home, skills)
    for table in (provider, *servers.values()):
        loan |= _variables_of(table, available)
    logs_in = name == "openai" or provider.get("requires_openai_auth")
    store = whole.get("cli_auth_credentials_store", "file")
    login = read_settings(home / CODEX_LOGINS.file) if logs_in and store in ("file", "auto") else {}
    missing = None
    if key := provider.get("env_key"):
        missing = None if available.get(key) else f"Codex's provider `{name}` needs ${key}: set it for the hub"
    elif logs_in and not login and not provider.keys() & {"experimental_bearer_token", "auth"}:
        missing = "Codex is not logged in: run `codex login`"
        if store != "file":  # with `auto`, Codex deletes the file once the keyring has the login
            loan |= Loan(
                refusal=f"Codex does not keep its login in {home / CODEX_LOGINS.file}, and one in a keyring "
                "cannot be lent: "
                f'set `cli_auth_credentials_store = "file"` in {file}, and run `codex login`'
            )
    return OwnSettings(
        settings=settings,
        logins=(Login(CODEX_LOGINS, home / CODEX_LOGINS.file, login),),
        is_subscription=bool(login.get("tokens")) and _login_mode(login) == "chatgpt" and not key,
        servers=servers,
        loan=loan,
        missing_login=missing,
    )


def _provider(
    name: str, provider: dict[str, Any], variables: Mapping[str, str], file: Path, isolated: bool
) -> tuple[dict[str, Any], Loan]:
    """Return the provider's table as the task gets it, and what it needs."""
    if helper := _helper(section(provider, "auth"), f"`auth.command` of the provider `{name}` in {file}", file):
        reader = {"command": "/bin/sh", "args": ["-c", print_command(_KEY_FILE)], "refresh_interval_ms": 1_000}
        return provider | {"auth": reader}, Loan(renewed_files={_KEY_FILE: helper})
    if name.startswith("amazon-bedrock") or "aws" in provider:
        aws = section(provider, "aws")
        exporter = _helper(section(aws, "credential_export"), f"`aws.credential_export` in {file}", file)
        loan = aws_loan(variables, aws.get("profile"), isolated=isolated, exporter=exporter)
        kept = {setting: aws[setting] for setting in ("region", "profile") if setting in aws}
        return provider | ({"aws": kept} if aws else {}), loan
    if "project_id" in provider:  # only Vertex AI has one
        loan = google_loan(variables, provider.get("credential_file"), isolated=isolated)
        return {key: value for key, value in provider.items() if key != "credential_file" or not isolated}, loan
    if port := _LOCAL_PORTS.get(name):
        given = variables_named("CODEX_OSS_(BASE_URL|PORT)", variables)
        url = given.get("CODEX_OSS_BASE_URL") or f"http://localhost:{given.get('CODEX_OSS_PORT', port)}"
        return provider, Loan(variables=given, endpoints=endpoints_in({"url": url}))
    return provider, Loan()


def _helper(table: Mapping[str, Any], name: str, file: Path) -> Helper | None:
    if not table.get("command"):
        return None
    interval, arguments = table.get("refresh_interval_ms"), table.get("args")
    return Helper(
        name=name,
        cure="see that the command works by itself, with nobody at the terminal",
        renew_seconds=max(1, interval / 1_000) if isinstance(interval, int) and interval else 300,
        argv=tuple(map(str, [table["command"], *(arguments if isinstance(arguments, list) else ())])),
        folder=file.parent / Path(str(table.get("cwd", ""))).expanduser(),
    )


def _variables_of(table: Mapping[str, Any], available: Mapping[str, str]) -> Loan:
    """Lend the variables that a provider or an MCP server names."""
    keys = [table.get("env_key"), table.get("bearer_token_env_var"), *section(table, "env_http_headers").values()]
    passed = table["env_vars"] if isinstance(table.get("env_vars"), list) else []
    names = [*keys, *(each.get("name") if isinstance(each, dict) else each for each in passed)]
    variables = {name: available[name] for name in map(str, names) if name in available}
    return Loan(variables=variables, secrets=tuple(value for name, value in variables.items() if name in keys))


def _login_mode(login: dict[str, object]) -> object:
    return login.get("auth_mode") or ("apikey" if login.get("OPENAI_API_KEY") else "chatgpt")
