"""Bearer tokens. Only their hashes are stored; they are random, so a fast hash is enough."""

import hashlib
import re
import secrets
import time
from collections.abc import Callable

from keryx.access.queries import (
    add_token,
    get_principal,
    is_distrusted_token,
    list_tokens,
    password_of,
    principal_of_credential,
    remove_bearer_tokens,
    set_principal,
    token_id,
)
from keryx.core.errors import Conflict, InvalidInput, NotFound, Unauthenticated
from keryx.core.principals import DEFAULT_PROJECT, Level, Principal, Role
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction

LOCAL_NAMES: dict[Role, str] = {"admin": "local", "agent": "local-agent"}
DISTRUSTED = "this hub was restored, and takes no earlier credential until its owner runs `keryx trust-restore`"
UNUSABLE = "the token is unknown, expired or revoked"
_NAME = re.compile(r"[A-Za-z0-9][\w.@-]{0,63}", re.ASCII)


def create_token(
    store: Store,
    name: str,
    role: Role,
    project: str,
    *,
    seconds: float | None = None,
    local: bool = False,
    level: Level | None = None,
    for_user: bool = False,
    by: str = LOCAL_NAMES["admin"],
) -> str:
    """Create a token for a new or existing name. A user's name gets one only with `for_user`.

    `local` is for an agent of the hub's own user, which is not held to `workspaces`.
    """
    check_names(name, project)
    wanted, token = Principal(name=name, role=role, project=project, local=local, level=level), _new_token()
    with store.write() as transaction:
        holder, own = _holder(transaction, wanted, for_user=for_user), id_of_token(token)
        add_token(
            transaction, holder.changed(token_ids=(own,)), digest(token), expires_at=seconds and time.time() + seconds
        )
        transaction.record(
            "token.created", project, by, {"name": holder.name, "role": role, "level": level, "token_id": own}
        )
    return token


def _holder(transaction: Transaction, wanted: Principal, *, for_user: bool) -> Principal:
    known = get_principal(transaction, wanted.project, wanted.name)
    is_user = known is not None and password_of(transaction, known) is not None
    if for_user and not is_user:
        raise NotFound(f"the project `{wanted.project}` has no user `{wanted.name}`")
    if known is None:
        set_principal(transaction, wanted)
        return wanted
    if is_user and not for_user:
        raise Conflict(
            f"`{known.name}` is a user of `{known.project}`; choose another name, "
            "or make it that user's own token (`--user`), which then acts as them"
        )
    if not is_user and not list_tokens(transaction, known.project, known.name):
        raise Conflict(f"`{known.name}` is the name of a connector; choose another name")
    if (known.role, known.local) != (wanted.role, wanted.local):
        raise Conflict(f"`{known.name}` already has the role {known.role} in `{known.project}`; choose another name")
    if known.level != wanted.level:
        raise Conflict(f"`{known.name}` has the level {known.level or 'none'}; `keryx token level` changes that")
    return known


def set_level(store: Store, name: str, project: str, level: Level | None) -> None:
    """Set the level of all of a principal's tokens, with immediate effect."""
    with store.write() as transaction:
        holder = get_principal(transaction, project, name)
        if holder is None or holder.name in LOCAL_NAMES.values():
            raise NotFound(f"`{name}` has no token in the project `{project}`; see `keryx token list`")
        set_principal(transaction, holder.changed(level=level))
        transaction.record("token.level_set", project, LOCAL_NAMES["admin"], {"name": holder.name, "level": level})


def check_names(name: str, project: str) -> None:
    """Raise unless these are usable names for a new token or user and its project."""
    for word in (name, project):
        if not _NAME.fullmatch(word):
            raise InvalidInput(f"{word[:80]!r} is not a usable name: use up to 64 letters, digits and . _ - @")
    if name.lower() in LOCAL_NAMES.values():
        raise InvalidInput(f"the name `{name}` is kept for the user who runs the hub")


def renew_local_token(store: Store, role: Role, hub: str | None) -> str:
    """Replace the token of the hub's own user, until that hub next starts. What the old one did stays valid."""
    token = _new_token()
    with store.write() as transaction:
        remove_bearer_tokens(transaction, DEFAULT_PROJECT, LOCAL_NAMES[role], hub)
        set_principal(transaction, local_principal(role))
        add_token(transaction, local_principal(role), digest(token), hub=hub)
    return token


def local_principal(role: Role = "admin") -> Principal:
    return Principal(id=LOCAL_NAMES[role], name=LOCAL_NAMES[role], role=role, project=DEFAULT_PROJECT, local=True)


def authenticate(
    store: Store, authorization: str | None, other_holder: Callable[[Reader, str], Principal | None] = lambda *_: None
) -> Principal:
    """Find whose bearer token this is. `other_holder` is asked about one that is not stored."""
    scheme, _, token = (authorization or "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("a bearer token is needed; make one with `keryx token create`")
    with store.read() as reader:
        if principal := principal_of_credential(reader, digest(token.strip())) or other_holder(reader, token.strip()):
            return principal
        if is_distrusted_token(reader, digest(token.strip())):
            raise Unauthenticated(DISTRUSTED)
    raise Unauthenticated(UNUSABLE)


def _new_token() -> str:
    return f"kx_{secrets.token_urlsafe(32)}"


def id_of_token(token: str) -> str:
    return token_id(digest(token))


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
