"""OpenCode as a runner, on the user's opencode.json and auth.json."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keryx.core.documents import section, with_text
from keryx.core.errors import InvalidInput
from keryx.core.home import path_in
from keryx.runners.agent.driver import Driver, DriverContext
from keryx.runners.agent.runner import AgentRunner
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
    read_bytes,
    read_settings,
    server_loan,
    variables_named,
)
from keryx.runners.opencode import OpenCodeRunnerConfig
from keryx.runners.trial import SCRIPTED_KEY, SCRIPTED_MODEL, Json

OPENCODE_LOGINS = LoginForm("data/opencode/auth.json", frozenset({"access", "refresh", "expires"}))
_FILES = ("config.json", "opencode.json", "opencode.jsonc")
_MODEL_SETTINGS = ("model", "small_model", "enabled_providers", "disabled_providers")
_KEY_VARIABLES = {"google": ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"), "azure": ("AZURE_RESOURCE_NAME",)}
_LOCAL_URLS = {
    "lmstudio": "http://127.0.0.1:1234",
    "atomic-chat": "http://127.0.0.1:1337",
    "lynkr": "http://127.0.0.1:8081",
    "privatemode-ai": "http://localhost:8080",
}


@dataclass(frozen=True)
class OpenCodeRunner(AgentRunner):
    config: OpenCodeRunnerConfig
    login_forms = (OPENCODE_LOGINS,)

    @staticmethod
    def read_settings(config: OpenCodeRunnerConfig, model: str | None, isolated: bool) -> OwnSettings:
        return _read(config, model or config.model, isolated)

    def driver(self, place: DriverContext) -> Driver:
        from keryx.runners.opencode.driver import OpenCodeDriver  # its HTTP library is slow to load

        return OpenCodeDriver(place)

    def trial_steps(self, harmless: str, held: str) -> list[Json]:
        return [{"tool": "bash", "args": {"command": each, "description": "A trial"}} for each in (harmless, held)]

    def scripted_settings(self, url: str) -> OwnSettings:
        loan = direct_loan(url)
        options = {"baseURL": url, "apiKey": SCRIPTED_KEY}
        entry = {"npm": "@ai-sdk/openai-compatible", "models": {SCRIPTED_MODEL: {}}, "options": options}
        settings = {"model": f"{SCRIPTED_MODEL}/{SCRIPTED_MODEL}", "provider": {SCRIPTED_MODEL: entry}}
        offline = {f"OPENCODE_DISABLE_{name}": "1" for name in ("MODELS_FETCH", "DEFAULT_PLUGINS")}
        return OwnSettings(settings, loan.variables | offline, loan=loan)


def _read(config: OpenCodeRunnerConfig, model: str | None, isolated: bool) -> OwnSettings:
    home = config.agent_home or path_in("XDG_CONFIG_HOME", "~/.config") / "opencode"
    if model and "/" not in model:
        raise InvalidInput(f"OpenCode names a model as PROVIDER/MODEL, not as `{model}`; see `opencode models`")
    available = {**os.environ, **config.variables}
    whole: dict[str, Any] = {}
    for each in (read_settings(home / name) for name in _FILES):
        whole |= each | {name: section(whole, name) | section(each, name) for name in ("provider", "mcp")}
    settings = _filled_in({name: whole[name] for name in _MODEL_SETTINGS if name in whole}, home, available)
    if model := model or settings.get("model") or _last_model():
        settings["model"] = model
    login_file = path_in("XDG_DATA_HOME", "~/.local/share") / "opencode/auth.json"
    # A `wellknown` login fetches more settings, such as permissions.
    logins = {
        name: each
        for name, each in read_settings(login_file).items()
        if isinstance(each, dict) and each.get("type") in ("api", "oauth")
    }
    provider = str(model).partition("/")[0]
    # With no model named, OpenCode chooses among all the providers that it can use.
    used = {provider, str(settings.get("small_model")).partition("/")[0]} if model else {*whole["provider"], *logins}
    providers = {name: each for name, each in whole["provider"].items() if name in used}
    settings["provider"] = _filled_in(providers, home, available)
    named = {variable for name in used for variable in _key_variables(name, section(settings, "provider", name))}
    named |= {name for name in os.environ if name.startswith("OPENCODE_DISABLE_")}
    catalogue = path_in("XDG_CACHE_HOME", "~/.cache") / "opencode/models.json"
    loan = Loan()
    has_login = provider in logins or any(
        map(available.get, _key_variables(provider, section(settings, "provider", provider)))
    )
    for name in sorted(used):
        options = section(settings, "provider", name, "options")
        if name not in logins or name != "amazon-bedrock":
            needs = _provider_loan(name, options, available, isolated)
            loan |= needs if name == provider else needs.as_optional()
    servers = _filled_in(kept_servers(config.keep, whole["mcp"], home), home, available)
    folders = [home / "skills", home / "skill", Path.home() / ".claude/skills", Path.home() / ".agents/skills"]
    loan |= server_loan(servers) | guidance_loan(config.keep, home, kept_skills(config.keep, folders))
    return OwnSettings(
        servers=servers,
        loan=loan,
        missing_login=None if has_login or not model else _missing_login(provider, settings),
        catalogue=catalogue if catalogue.is_file() else None,
        settings=settings,
        variables={name: available[name] for name in named if name in available},
        logins=(Login(OPENCODE_LOGINS, login_file, {name: each for name, each in logins.items() if name in used}),),
        is_subscription=section(logins, provider).get("type") == "oauth",
    )


def _provider_loan(name: str, options: Mapping[str, Any], variables: Mapping[str, str], isolated: bool) -> Loan:
    if name == "amazon-bedrock" and not options.get("apiKey"):
        return aws_loan(variables, options.get("profile") or variables.get("AWS_PROFILE"), isolated=isolated)
    if name.startswith("google-vertex"):
        settings = variables_named(r"GOOGLE_VERTEX_(PROJECT|LOCATION)|VERTEX_LOCATION", variables)
        return Loan(variables=settings) | google_loan(variables, None, isolated=isolated)
    return Loan(endpoints=() if options.get("baseURL") else endpoints_in({"url": _LOCAL_URLS.get(name)}))


def _missing_login(name: str, settings: Mapping[str, Any]) -> str | None:
    """Return what to do about a provider with no login or key, or None if it needs none."""
    provider = section(settings, "provider", name)
    options = section(provider, "options")
    if unset := re.search(r"\{env:(\w+)\}", str(options.get("apiKey"))):
        return f"OpenCode's provider `{name}` needs ${unset[1]}: set it for the hub"
    is_cloud = name.startswith(("amazon-bedrock", "google-vertex"))
    if is_cloud or name in ("opencode", *_LOCAL_URLS) or provider.get("api") or options.keys() & {"apiKey", "baseURL"}:
        return None
    return f"OpenCode has no login for `{name}`: run `opencode auth login`"


def _last_model() -> str | None:
    recent = read_settings(path_in("XDG_STATE_HOME", "~/.local/state") / "opencode/model.json").get("recent")
    if isinstance(recent, list) and recent and isinstance(recent[0], dict):
        return f"{recent[0].get('providerID')}/{recent[0].get('modelID')}"
    return None


def _key_variables(name: str, provider: dict[str, Any]) -> list[str]:
    own = provider["env"] if isinstance(provider.get("env"), list) else []
    return [f"{name.upper().replace('-', '_')}_API_KEY", *_KEY_VARIABLES.get(name, ()), *map(str, own)]


def _filled_in(node: Any, home: Path, variables: Mapping[str, str]) -> Any:
    """Expand each `{file:PATH}`, which the task could not reach, and each `{env:NAME}` that the hub has."""

    def value(found: re.Match[str]) -> str:
        if found[1] == "env":
            return variables.get(found[2], found[0])
        return read_bytes(home / Path(found[2]).expanduser()).decode("utf-8-sig", errors="replace").strip()

    return with_text(node, lambda text: re.sub(r"\{(env|file):([^}]+)\}", value, text))
