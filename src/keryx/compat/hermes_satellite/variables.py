"""The variables and the token with which a hub takes the place of Hermes Satellite's server."""

import os
import re
from dataclasses import dataclass, field

from starlette.responses import PlainTextResponse
from starlette.routing import Route

from keryx.access.queries import (
    add_token,
    get_principal,
    list_tokens,
    remove_bearer_tokens,
    remove_token,
    set_principal,
)
from keryx.access.tokens import digest
from keryx.compat.hermes_satellite.records import BRIDGE_PRINCIPAL, VARIABLE_PREFIX
from keryx.core.errors import InvalidInput
from keryx.core.principals import DEFAULT_PROJECT, Principal
from keryx.db.store import Store
from keryx.tasks.revocation import end_principal, void_revoked

_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Bridge:
    host: str
    port: int
    token: str | None = field(repr=False)

    @classmethod
    def from_environment(cls) -> "Bridge | None":
        """Read the HOST, PORT and TOKEN variables, with Hermes Satellite's defaults. Returns None if none is set."""
        host, port, token = (os.environ.get(VARIABLE_PREFIX + name, "").strip() for name in ("HOST", "PORT", "TOKEN"))
        if not (host or port or token):
            return None
        if port and not (re.fullmatch(r"[0-9]{1,5}", port) and int(port) < 2**16):
            raise InvalidInput(f"{VARIABLE_PREFIX}PORT must be a number up to 65535, not {port[:40]!r}")
        if token and (fault := _fault_of(token)):
            raise InvalidInput(f"{VARIABLE_PREFIX}TOKEN {fault}; `openssl rand -hex 32` makes a good one")
        return cls(host or "127.0.0.1", int(port or 8081), token or None)

    @property
    def health_route(self) -> Route:
        return Route("/healthz", lambda _request: PlainTextResponse("ok\n"))


def _fault_of(token: str) -> str | None:
    if len(token) < _SHORTEST_TOKEN:
        return f"is shorter than {_SHORTEST_TOKEN} characters, so it could be guessed"
    if not re.fullmatch(r"[!-~]+", token):
        return "holds a space or a character that is not ASCII"
    if token.startswith("kx_"):  # it would change that token's role, or bring a revoked one back
        return "is one of Keryx's own tokens, which need no variable"
    return None


def renew_bridge_token(store: Store, token: str | None, hub: str | None) -> None:
    """Replace this hub's bridge token, or remove it. Every hub calls this at start, so no token outlasts its hub."""
    with store.write() as transaction:
        remove_bearer_tokens(transaction, DEFAULT_PROJECT, BRIDGE_PRINCIPAL, hub)
        known = get_principal(transaction, DEFAULT_PROJECT, BRIDGE_PRINCIPAL)
        if token:
            bridge = known or Principal(
                id=BRIDGE_PRINCIPAL, name=BRIDGE_PRINCIPAL, role="agent", project=DEFAULT_PROJECT
            )
            set_principal(transaction, bridge)
            remove_token(transaction, digest(token))  # another hub may have been given the same
            add_token(transaction, bridge, digest(token), hub=hub)
        elif known and not list_tokens(transaction, DEFAULT_PROJECT, BRIDGE_PRINCIPAL):
            end_principal(transaction, known, "hub")
            void_revoked(transaction, DEFAULT_PROJECT, "hub")
