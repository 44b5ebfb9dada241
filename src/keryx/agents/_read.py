"""The reader for each kind of runner."""

import re
from dataclasses import replace
from pathlib import Path

from keryx.agents import _claude, _codex, _opencode
from keryx.agents._own import Login, OwnSettings, read_bytes
from keryx.logins import CLAUDE_LOGIN, Loan, LoginForm, endpoints_in, is_in_keychain, network_loan
from keryx.model.errors import InvalidInput
from keryx.model.runner_config import AgentConfig

_URL = re.compile(rb"""https?://[^\s"',;]+""")
_FORMS = {"codex": _codex.LOGINS, "claude": CLAUDE_LOGIN, "opencode": _opencode.LOGINS}
_USUAL_TOKEN_FIELDS = frozenset({"expires_at", "expiry_date"}).union(*(each.token_fields for each in _FORMS.values()))


def own_settings(config: AgentConfig, model: str | None = None, *, isolated: bool = True) -> OwnSettings:
    """As they stand now, with `model` in place of theirs. Runs no program, and raises if a file cannot be read."""
    own = _read(config, model, isolated)
    loan = own.loan | network_loan(config.variables)
    variables = config.variables | own.variables | loan.variables
    endpoints = endpoints_in([own.settings, variables])
    return replace(own, variables=variables, loan=loan | Loan(endpoints=endpoints))


def _read(config: AgentConfig, model: str | None, isolated: bool) -> OwnSettings:
    if config.kind == "codex":
        return _codex.read(config, model or config.model, isolated)
    if config.kind == "claude":
        return _claude.read(config, model or config.model, isolated)
    if config.kind == "opencode":
        return _opencode.read(config, model or config.model, isolated)
    if model:
        raise InvalidInput("Keryx cannot choose the model of an ACP agent: name it in the runner's `argv` or `env`")
    files = {name: read_bytes(Path.home() / name) for name in config.home_files}
    # Their formats are not known, so any address in them may be the model's.
    urls = [url.decode(errors="replace") for content in files.values() for url in _URL.findall(content)]
    return OwnSettings(
        files=files,
        loan=Loan(endpoints=endpoints_in({"url": urls})),
        logins=tuple(Login(form, Path.home() / form.file) for form in login_forms(config)),
    )


def missing_login(config: AgentConfig, *, isolated: bool = True) -> str | None:
    """What is wrong and its cure, if the agent's model needs a login and has none that a task could use."""
    own = own_settings(config, isolated=isolated)
    if (store := own.variables.get(_claude.STORE_VARIABLE)) is not None and is_in_keychain(store):
        return None
    return own.loan.refusal or own.missing_login


def login_forms(config: AgentConfig) -> tuple[LoginForm, ...]:
    """Of an ACP agent's files, any in JSON may hold a login."""
    if config.kind == "acp":
        return tuple(LoginForm(name, _USUAL_TOKEN_FIELDS) for name in config.home_files if name.endswith(".json"))
    return (_FORMS[config.kind],)
