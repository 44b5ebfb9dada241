"""The `[forges]` of config.toml."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from keryx.core.records import Line, Record

HOST = r"(?:[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}|\[[0-9A-Fa-f:]{2,45}\])"
Host = Annotated[str, StringConstraints(pattern=rf"^{HOST}(:[0-9]{{1,5}})?$", to_lower=True)]


class ForgeConfig(Record):
    kind: Literal["github", "gitlab", "gitea", "forgejo"] | None = None
    """The default is to ask the server."""
    url: str | None = Field(None, pattern=rf"^https?://{HOST}(:[0-9]{{1,5}})?(/[A-Za-z0-9_.~/-]*)?$")
    """The address of its front page, if the remote does not show it."""
    token: Line | None = None
    """An access token, or `${NAME}` for a variable of the hub. The default is the login that you already have."""


class ForgeSettings(Record):
    forges: dict[Host, ForgeConfig] = {}
