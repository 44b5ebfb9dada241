"""An A2A peer as a runner."""

import os
import re
from typing import Literal, Self

from pydantic import model_validator

from keryx.core.errors import Unavailable
from keryx.core.records import VariableName, is_loopback
from keryx.runners.settings import RunnerSettings

# Stricter than a URL parser, so that no two parsers can differ on the host.
_PLAIN_URL = re.compile(r"(https?)://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?(/[\w.~%@:/-]*)?", re.ASCII)
_FOR_A_PROCESS = {"isolation", "mounts", "env", "pass_env"}


class PeerRunnerConfig(RunnerSettings):
    kind: Literal["a2a"]
    isolation: Literal["none"] = "none"
    """Not to be set: no sandbox of Keryx's holds a peer."""
    url: str
    """The peer's base URL. Its agent card is at `/.well-known/agent-card.json` below it."""
    token_env: VariableName | None = None
    """The hub's variable that holds the peer's bearer token. Its value is treated as a secret."""
    allow_http: bool = False
    """Allow plain http to a host other than loopback, though the token and the goal then travel unencrypted."""

    implementation = "keryx.runners.a2a.runner:PeerRunner"
    is_observed = False
    is_remote = True

    @property
    def withheld_variables(self) -> set[str]:
        return {self.token_env} if self.token_env else set()

    @property
    def install_hint(self) -> None:
        return None

    def token(self) -> str | None:
        if self.token_env is None:
            return None
        if not (token := os.environ.get(self.token_env, "").strip()):
            raise Unavailable(f"${self.token_env}, the peer's token, is not set in the hub's environment")
        if not re.fullmatch(r"[!-~]+", token):
            raise Unavailable(f"${self.token_env}, the peer's token, must be one word of printable ASCII")
        return token

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        url = _PLAIN_URL.fullmatch(self.url)
        if url is None or int(url[3] or 0) > 65_535:
            raise ValueError("`url` must be a plain http or https URL, with no user name, password or query")
        if url[1] == "http" and not (self.allow_http or is_loopback(url[2])):
            raise ValueError("plain http to a host other than loopback needs `allow_http = true`; prefer https")
        if misplaced := _FOR_A_PROCESS & self.model_fields_set:
            raise ValueError(f"`{min(misplaced)}` is not for a peer, for which Keryx starts no process")
        return self
