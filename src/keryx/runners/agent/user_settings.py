"""What a task may borrow of an agent's settings, and the reading of their files."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from keryx.core.documents import MAX_DOCUMENT_BYTES, parse_document, plain_json
from keryx.core.errors import InvalidInput
from keryx.runners.logins.keeper import LoginForm
from keryx.runners.logins.loan import SECRET_NAME, Loan, direct_loan, secrets_in

_KEY = "dummy"
_MODEL = "scripted"


@dataclass(frozen=True)
class Login:
    form: LoginForm
    source: Path
    entries: dict[str, Any] | None = None
    """Those of the file that the model needs. None for all."""


@dataclass(frozen=True)
class OwnSettings:
    settings: dict[str, Any] = field(default_factory=dict)
    """Those about the model, in the agent's own shape."""
    variables: dict[str, str] = field(default_factory=dict)
    """With the runner's `env` and `pass_env`."""
    files: dict[str, bytes] = field(default_factory=dict)
    """By their path under the home."""
    logins: tuple[Login, ...] = ()
    is_subscription: bool = False
    catalogue: Path | None = None
    """The list of models that the agent last downloaded."""
    servers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The kept MCP servers, in the agent's own shape."""
    loan: Loan = field(default_factory=Loan)
    missing_login: str | None = None
    """If the model needs a login and none was found: how to get one."""

    @property
    def secrets(self) -> list[str]:
        in_files = [
            value
            for content in self.files.values()
            for name, value in re.findall(r"""([\w-]+)["']? *[:=] *["']?([^\s"']+)""", content.decode(errors="replace"))
            if SECRET_NAME.search(name)
        ]
        lent = [self.settings, self.variables, *(each.entries for each in self.logins)]
        return [*secrets_in(lent), *in_files, *self.loan.secrets]


def read_bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{file}: {error.strerror}") from None
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InvalidInput(f"{file}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    return content


def read_settings(file: Path) -> dict[str, Any]:
    """TOML, or JSON with comments. Empty if the file is absent or blank."""
    if not os.path.exists(file) or not (content := read_bytes(file)).strip():  # noqa: PTH110 (never raises)
        return {}
    if file.suffix == ".toml":
        return parse_document(content, str(file))
    plain = plain_json(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return parse_document(plain, str(file), ".json")


def section(document: Mapping[str, Any], *path: str) -> dict[str, Any]:
    """A value of another type counts as absent."""
    for name in path:
        document = found if isinstance(found := document.get(name), dict) else {}
    return dict(document)


def folder_in(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def scripted_settings(kind: Literal["codex", "claude", "opencode"], base_url: str) -> OwnSettings:
    """`base_url` ends in /v1, as in http://127.0.0.1:8099/v1."""
    loan = direct_loan(base_url)
    direct = loan.variables
    if kind == "claude":
        variables = {"ANTHROPIC_BASE_URL": base_url.removesuffix("/v1"), "ANTHROPIC_API_KEY": _KEY}
        return OwnSettings(variables=direct | variables | {"CLAUDE_CODE_MAX_RETRIES": "0"}, loan=loan)
    if kind == "codex":
        provider = {"name": _MODEL, "base_url": base_url, "wire_api": "responses", "env_key": "SCRIPTED_KEY"}
        providers = {_MODEL: provider | {"request_max_retries": 0, "stream_max_retries": 0}}
        settings = {"model": _MODEL, "model_provider": _MODEL, "model_providers": providers}
        return OwnSettings(settings, direct | {"SCRIPTED_KEY": _KEY}, loan=loan)
    options = {"baseURL": base_url, "apiKey": _KEY}
    entry = {"npm": "@ai-sdk/openai-compatible", "models": {_MODEL: {}}, "options": options}
    offline = {f"OPENCODE_DISABLE_{name}": "1" for name in ("MODELS_FETCH", "DEFAULT_PLUGINS")}
    return OwnSettings({"model": f"{_MODEL}/{_MODEL}", "provider": {_MODEL: entry}}, direct | offline, loan=loan)
