"""A person's session in a browser. It ends with the token or the password that it was started with."""

import os
import secrets
import time
from pathlib import Path

from keryx.access.queries import (
    add_token,
    expiry_of,
    principal_of_credential,
    remove_sessions,
    remove_token,
    set_principal,
    unrevoked_principal,
)
from keryx.access.tokens import authenticate, digest, local_principal
from keryx.core.errors import Forbidden, Unauthenticated
from keryx.core.principals import GRANTS, SESSION_SECONDS, Principal
from keryx.db.store import Store
from keryx.db.transaction import Transaction

LINK_SECONDS = 120
_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"


def start_session(store: Store, token: str) -> str:
    person = authenticate(store, f"Bearer {token}")
    if "decide" not in GRANTS[person.role]:
        raise Forbidden(f"signing in needs an approver's token, and this one has the role `{person.role}`")
    if person.local:  # it is in a file that the user's own agent can read, and would go round the passphrase
        raise Forbidden("the hub's own token cannot sign in; run `keryx open`")
    with store.write() as transaction:
        return open_session(transaction, person, expiry_of(transaction, digest(token.strip())))


def link_code(store: Store, *, for_this_user: bool = False) -> str:
    """Make a code that signs the home's owner in, once. The caller has checked the passphrase.

    One that is passed as an argument, where all users of the machine can see it, should be `for_this_user` alone.
    """
    code = secrets.token_urlsafe(32) + f".{os.getuid()}" * (for_this_user and can_tell_users_apart())
    with store.write() as transaction:
        set_principal(transaction, local_principal())
        add_token(transaction, local_principal(), digest(code), "link", time.time() + LINK_SECONDS)
    return code


def follow_link(store: Store, code: str, ports: tuple[int, int]) -> str:
    """Exchange a sign-in code for a session. `ports` are the connection's source and destination."""
    if (user := code.partition(".")[2]) and {user, "0"}.isdisjoint(map(str, users_connected(*ports))):
        raise Unauthenticated("this link is for the user who ran `keryx open`; use the one that it printed")
    with store.write() as transaction:
        if (owner := principal_of_credential(transaction, digest(code), "link")) is None:
            raise Unauthenticated("this link has been used, or is too old; run `keryx open` again")
        remove_token(transaction, digest(code))
        return open_session(transaction, owner)


def open_session(transaction: Transaction, person: Principal, ends_by: float | None = None) -> str:
    if unrevoked_principal(transaction, person.id, person.token_ids) is None:  # since it was checked
        raise Unauthenticated("the token is unknown, expired or revoked")
    session = secrets.token_urlsafe(32)
    ends = min(time.time() + SESSION_SECONDS, ends_by or float("inf"))
    add_token(transaction, person, digest(session), "session", ends)
    transaction.record("session.started", person.project, person.name, {})
    return session


def session_holder(store: Store, session: str) -> Principal | None:
    with store.read() as reader:
        return principal_of_credential(reader, digest(session), "session")


def end_session(store: Store, session: str) -> None:
    with store.write() as transaction:
        remove_token(transaction, digest(session))


def end_owners_sessions(store: Store) -> None:
    """End the owner's sessions. They stand in for the passphrase, so they must not outlast it."""
    with store.write() as transaction:
        remove_sessions(transaction, local_principal().project, local_principal().name)


def can_tell_users_apart() -> bool:
    return _TABLES[0].exists()


def users_connected(from_port: int, to_port: int) -> set[int]:
    """Return the ids of the OS users who have a connection from one port to the other."""
    rows = [line.split() for table in _TABLES if table.exists() for line in table.read_text().splitlines()[1:]]
    wanted = (f":{from_port:04X}", f":{to_port:04X}", _ESTABLISHED)
    return {int(row[7]) for row in rows if (row[1][-5:], row[2][-5:], row[3]) == wanted}
