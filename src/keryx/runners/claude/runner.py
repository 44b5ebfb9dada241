"""Claude Code as a runner, on the user's settings.json, .credentials.json, .claude.json and variables."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from keryx.core.documents import section, with_text
from keryx.core.errors import InvalidInput
from keryx.core.home import path_in
from keryx.runners.agent.driver import Driver, DriverContext
from keryx.runners.agent.runner import AgentRunner
from keryx.runners.claude import ClaudeRunnerConfig
from keryx.runners.claude.driver import ClaudeDriver
from keryx.runners.logins.clouds import aws_loan, google_loan
from keryx.runners.logins.keeper import CLAUDE_ENTRY, CLAUDE_LOGIN, has_keychain, is_in_keychain
from keryx.runners.logins.loan import (
    Loan,
    Login,
    OwnSettings,
    direct_loan,
    guidance_loan,
    kept_servers,
    kept_skills,
    network_loan,
    print_command,
    read_settings,
    secrets_in,
    server_loan,
    variables_named,
)
from keryx.runners.logins.source import CredentialSource, Helper
from keryx.runners.trial import SCRIPTED_KEY, Json

STORE_VARIABLE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
"""Names the folder whose login Claude Code uses, whatever its CLAUDE_CONFIG_DIR. Empty for the usual one."""
_MODEL_SETTINGS = ("model", "effortLevel", "alwaysThinkingEnabled", "modelOverrides")
_MODEL_VARIABLE = (
    r"ANTHROPIC_\w+|API_TIMEOUT_MS|MAX_THINKING_TOKENS|CLOUD_ML_REGION|VERTEX_REGION_\w+|CLAUDE_CODE_(OAUTH_TOKEN"
    r"|USE_(BEDROCK|MANTLE|VERTEX|FOUNDRY)|SKIP_\w+_AUTH|MAX_(OUTPUT_TOKENS|RETRIES)|SUBAGENT_MODEL)"
)
_CLOUDS = ("BEDROCK", "MANTLE", "VERTEX", "FOUNDRY")
_HELPER_INTERVAL = "CLAUDE_CODE_API_KEY_HELPER_TTL_MS"
_KEY_FILE = "api-key"
_TOKEN_CURE = "run `claude setup-token`, and put the token under `env` in {} as CLAUDE_CODE_OAUTH_TOKEN"


@dataclass(frozen=True)
class ClaudeRunner(AgentRunner):
    config: ClaudeRunnerConfig
    login_forms = (CLAUDE_LOGIN,)

    @staticmethod
    def read_settings(config: ClaudeRunnerConfig, model: str | None, isolated: bool) -> OwnSettings:
        return _read(config, model or config.model, isolated)

    def driver(self, place: DriverContext) -> Driver:
        return ClaudeDriver(place)

    @classmethod
    def missing_login(cls, own: OwnSettings) -> str | None:
        store = own.variables.get(STORE_VARIABLE)
        return None if store is not None and is_in_keychain(store) else super().missing_login(own)

    def trial_steps(self, harmless: str, held: str) -> list[Json]:
        return [{"tool": "Bash", "args": {"command": each, "description": "A trial"}} for each in (harmless, held)]

    def scripted_settings(self, url: str) -> OwnSettings:
        loan = direct_loan(url)
        variables = {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_API_KEY": SCRIPTED_KEY}
        return OwnSettings(variables=loan.variables | variables | {"CLAUDE_CODE_MAX_RETRIES": "0"}, loan=loan)


def _read(config: ClaudeRunnerConfig, model: str | None, isolated: bool) -> OwnSettings:
    home = config.agent_home or path_in("CLAUDE_CONFIG_DIR", "~/.claude")
    is_usual = home == Path.home() / ".claude" and not os.environ.get("CLAUDE_CONFIG_DIR")
    file, state_file = home / "settings.json", (home.parent if is_usual else home) / ".claude.json"
    whole = read_settings(file)
    own_variables = {name: str(value) for name, value in section(whole, "env").items()}
    available = {**os.environ, **own_variables, **config.variables}
    settings = {name: whole[name] for name in _MODEL_SETTINGS if name in whole}
    variables = variables_named(_MODEL_VARIABLE, available) | ({"ANTHROPIC_MODEL": model} if model else {})

    def helper(setting: str) -> Helper | None:
        if not isinstance(command := whole.get(setting), str) or not command.strip():
            return None
        interval = available.get(_HELPER_INTERVAL, "")
        return Helper(
            name=f"`{setting}` in {file}",
            cure="see that the command works by itself, with nobody at the terminal",
            renew_seconds=max(1, int(interval) / 1_000) if interval.isdecimal() else 300,
            argv=("/bin/sh", "-c", command),
            env=tuple(own_variables.items()),
        )

    servers = _servers(config, state_file, available)
    skills = kept_skills(config.keep, [home / "skills"])
    loan = network_loan(own_variables) | server_loan(servers)
    loan |= guidance_loan(config.keep, home, skills)
    loan |= _cloud_loan(available, helper("awsCredentialExport"), isolated)
    key_helper: CredentialSource | None = helper("apiKeyHelper")
    if loan.google:  # it takes Google logins only from Google's hosts, so it gets the bearer token as for a gateway
        key_helper, loan = loan.google, replace(loan, google=None, path_variables={})
        variables |= {"CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_API_KEY": "", "ANTHROPIC_AUTH_TOKEN": ""}
        if project := loan.variables.get("GCLOUD_PROJECT") or loan.variables.get("GOOGLE_CLOUD_PROJECT"):
            variables.setdefault("ANTHROPIC_VERTEX_PROJECT_ID", project)
    if key_helper:
        # The hub keeps the user's interval, so the agent's own would only add to a key's age.
        settings["apiKeyHelper"] = print_command(_KEY_FILE)
        loan |= Loan(variables={_HELPER_INTERVAL: "1000"}, renewed_files={_KEY_FILE: key_helper})
    has_key = variables_named("ANTHROPIC_(API_KEY|AUTH_TOKEN)", variables)
    if has_key or key_helper or any(_is_on(available, f"USE_{cloud}") for cloud in _CLOUDS):
        return OwnSettings(settings, variables, servers=servers, loan=loan)
    store = os.environ.get(STORE_VARIABLE, "" if is_usual else str(home))
    login_file = Path(store or "~/.claude").expanduser() / CLAUDE_LOGIN.file
    lent: tuple[Login, ...] = ()
    missing, has_token = None, "CLAUDE_CODE_OAUTH_TOKEN" in variables
    login = read_settings(login_file).get(CLAUDE_ENTRY)
    state = {} if has_token or login else _state(state_file)
    if has_token:
        pass
    elif has_keychain() and not isolated:  # it then reads and refreshes the login where the user has it
        loan |= Loan(variables={STORE_VARIABLE: store}, secrets=tuple(secrets_in(login)))
    elif login:
        lent = (Login(CLAUDE_LOGIN, login_file, {CLAUDE_ENTRY: login}),)
    elif not state.get("primaryApiKey") and state.get("oauthAccount"):
        cure = _TOKEN_CURE.format(file)
        loan |= Loan(refusal=f"Claude Code's login is not in {login_file}, and a keyring's cannot be lent: {cure}")
    if key := state.get("primaryApiKey"):  # from a login to the Console
        variables["ANTHROPIC_API_KEY"] = str(key)
    elif not (has_token or login):
        missing = "Claude Code is not logged in: run `claude auth login`, or set ANTHROPIC_API_KEY"
    is_subscription = bool(has_token or login) or (not key and _is_subscriber(state))
    return OwnSettings(
        settings, variables, {}, lent, is_subscription, servers=servers, loan=loan, missing_login=missing
    )


def _is_subscriber(state: Mapping[str, Any]) -> bool:
    return "subscription" in str(section(state, "oauthAccount").get("billingType"))


def _is_on(variables: Mapping[str, str], switch: str) -> bool:
    return variables.get(f"CLAUDE_CODE_{switch}", "").strip().lower() in ("1", "true", "yes", "on")


def _cloud_loan(variables: Mapping[str, str], exporter: Helper | None, isolated: bool) -> Loan:
    used = {each for each in _CLOUDS if _is_on(variables, f"USE_{each}")}
    signed = {each for each in used if not _is_on(variables, f"SKIP_{each}_AUTH")}
    if signed & {"BEDROCK", "MANTLE"}:
        return aws_loan(variables, variables.get("AWS_PROFILE"), isolated=isolated, exporter=exporter)
    if "VERTEX" in signed:
        return google_loan(variables, None, isolated=isolated)
    has_key = variables_named("ANTHROPIC_FOUNDRY_(API_KEY|AUTH_TOKEN)", variables)
    if "FOUNDRY" in signed and isolated and not has_key:
        return Loan(refusal="the model is on Foundry, and an Azure login is not lent: set ANTHROPIC_FOUNDRY_API_KEY")
    return Loan(variables=variables_named("AWS_REGION", variables) if used & {"BEDROCK", "MANTLE"} else {})


def _servers(config: ClaudeRunnerConfig, file: Path, variables: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Return the kept MCP servers, also from projects, under which `claude mcp add` files them by default."""
    state = _state(file) if config.keep.mcp_servers else {}
    for_all = section(state, "mcpServers")
    in_projects: dict[str, Any] = {}
    for project in section(state, "projects"):
        for name, server in section(state, "projects", project, "mcpServers").items():
            if in_projects.setdefault(name, server) != server and name in {*config.keep.mcp_servers} - {*for_all}:
                raise InvalidInput(
                    f"projects in {file} have different MCP servers named `{name}`: "
                    "add the one that you mean with `claude mcp add --scope user`"
                )

    def value(found: re.Match[str]) -> str:
        if (filled := variables.get(found[1], found[2])) is None:
            raise InvalidInput(f"a kept MCP server in {file} needs ${found[1]}, which the hub does not have")
        return filled

    kept = kept_servers(config.keep, in_projects | for_all, file)
    return dict(with_text(kept, lambda text: re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value, text)))


def _state(file: Path) -> dict[str, Any]:
    try:
        return _parsed(file, file.stat().st_mtime_ns)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise InvalidInput(f"{file}: {error}") from None


@lru_cache(maxsize=2)
def _parsed(file: Path, _stamp: int) -> dict[str, Any]:
    """Parse the file once for each version of it, since it grows to many megabytes."""
    return dict(json.loads(file.read_bytes().strip() or b"{}"))
