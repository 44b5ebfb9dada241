"""Bearer tokens. Only their hashes are stored; they are random, so a fast hash is enough."""

import hashlib
import re
import secrets

from keryx.model.errors import Conflict, InvalidInput, NotFound, Unauthenticated
from keryx.model.principal import DEFAULT_PROJECT, Principal, Role
from keryx.store import Store, Transaction

_LOCAL_NAMES: dict[Role, str] = {"admin": "local", "agent": "local-agent"}
_NAME = re.compile(r"[A-Za-z0-9][\w.@-]{0,63}", re.ASCII)


def create_token(store: Store, name: str, role: Role, project: str) -> str:
    for word in (name, project):
        if not _NAME.fullmatch(word):
            raise InvalidInput(f"{word[:80]!r} is not a usable name: use up to 64 letters, digits and . _ - @")
    if name in _LOCAL_NAMES.values():
        raise InvalidInput(f"the name `{name}` is kept for the user who runs the hub")
    with store.write() as transaction:
        transaction.record("token.created", project, _LOCAL_NAMES["admin"], {"name": name, "role": role})
        return _issue(transaction, Principal(name=name, role=role, project=project))


def revoke_tokens(store: Store, name: str, project: str) -> int:
    with store.write() as transaction:
        if name in _LOCAL_NAMES.values() or not (removed := transaction.remove_tokens(project, name)):
            raise NotFound(f"`{name}` has no token in the project `{project}`")
        transaction.record("token.revoked", project, _LOCAL_NAMES["admin"], {"name": name, "tokens": removed})
        return removed


def renew_local_token(store: Store, role: Role) -> str:
    """A token for the hub's own user. It lasts until the next hub starts."""
    with store.write() as transaction:
        transaction.remove_tokens(DEFAULT_PROJECT, _LOCAL_NAMES[role])
        return _issue(transaction, Principal(name=_LOCAL_NAMES[role], role=role, project=DEFAULT_PROJECT, local=True))


def authenticate(store: Store, authorization: str | None) -> Principal:
    scheme, _, token = (authorization or "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("a bearer token is needed; make one with `keryx token create`")
    with store.read() as reader:
        if principal := reader.principal_of(_digest(token.strip())):
            return principal
    raise Unauthenticated("the token is unknown or revoked")


def _issue(transaction: Transaction, principal: Principal) -> str:
    known = transaction.principal(principal.project, principal.name)
    if known is None:
        transaction.add_principal(principal)
    elif known != principal:
        raise Conflict(f"`{known.name}` already has the role {known.role} in `{known.project}`; choose another name")
    token = f"kx_{secrets.token_urlsafe(32)}"
    transaction.add_token(principal, _digest(token))
    return token


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
