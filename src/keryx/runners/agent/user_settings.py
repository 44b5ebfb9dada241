"""What a task borrows of the user's settings for an agent, and how their files are read."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keryx.core.documents import MAX_DOCUMENT_BYTES, parse_document, plain_json
from keryx.core.errors import InvalidInput
from keryx.runners.logins.keeper import LoginForm
from keryx.runners.logins.loan import SECRET_NAME, Loan, secrets_in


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
    """Read TOML, or JSON with comments. A file that is absent or blank gives no settings."""
    if not os.path.exists(file) or not (content := read_bytes(file)).strip():  # noqa: PTH110 (never raises)
        return {}
    if file.suffix == ".toml":
        return parse_document(content, str(file))
    plain = plain_json(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return parse_document(plain, str(file), ".json")


def section(document: Mapping[str, Any], *path: str) -> dict[str, Any]:
    """Return the table at `path`. A value of another type counts as absent."""
    for name in path:
        document = found if isinstance(found := document.get(name), dict) else {}
    return dict(document)


def folder_in(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()
