"""Signing a person in, by a token, a one-time link or a password, and the passphrase that guards local decisions.

A session ends with the token or the password that it was started with.
"""

import hashlib
import hmac
import os
import secrets
import threading
import time
import unicodedata
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from keryx.access.queries import (
    add_token,
    expiry_of,
    is_distrusted_user,
    list_users,
    password_of,
    principal_of_credential,
    remove_sessions,
    remove_token,
    save_password,
    set_principal,
    unrevoked_principal,
)
from keryx.access.tokens import DISTRUSTED, authenticate, digest, local_principal
from keryx.core.errors import Forbidden, InvalidInput, NotFound, Unauthenticated
from keryx.core.files import write_atomically
from keryx.core.home import Home
from keryx.core.principals import GRANTS, SESSION_SECONDS, Principal
from keryx.db.store import Store
from keryx.db.transaction import Transaction

if TYPE_CHECKING:
    from argon2 import PasswordHasher

LINK_SECONDS = 120
_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"
SHORTEST_PASSWORD, LONGEST_PASSWORD = 10, 1_000
_NAMESAKES_TRIED = 4
_hashing = threading.Semaphore(2)  # each hash takes 64 MB
SHORTEST_PASSPHRASE = 8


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


def sign_in(store: Store, name: str, password: str, project: str | None) -> str:
    """Check a password and return a new session. Without `project`, the password decides among namesakes."""
    with store.read() as reader:
        namesakes = list_users(reader, project, name) if f"{name}{project}".isprintable() else {}
    spelt_so_first = dict(sorted(namesakes.items(), key=lambda each: each[0].name != name))
    return _open(store, *_owner_of(spelt_so_first, password))


def sign_in_as(store: Store, user: Principal, password: str) -> str:
    """Check exactly this user's password, and return a new session."""
    with store.read() as reader:
        hashed = password_of(reader, user)
    return _open(store, *_owner_of({user: hashed} if hashed else {}, password))


def browser_mark(store: Store, session: str) -> str | None:
    """Return a cookie value that shows that the current password was typed in this browser. It grants no access."""
    with store.read() as reader:
        user = principal_of_credential(reader, digest(session), "session")
        return _mark(user, hashed) if user and (hashed := password_of(reader, user)) else None


def user_of_browser(store: Store, mark: str) -> Principal | None:
    with store.read() as reader:
        user = unrevoked_principal(reader, mark.partition(".")[0]) if mark.isascii() and mark.isprintable() else None
        hashed = password_of(reader, user) if user else None
    return user if user and hashed and hmac.compare_digest(mark, _mark(user, hashed)) else None


def _mark(user: Principal, hashed: str) -> str:
    """Sign the user's id, with the stored hash as the key, since that holds a secret salt."""
    return f"{user.id}.{hmac.new(hashed.encode(), b'browser', 'sha256').hexdigest()}"


def _open(store: Store, user: Principal, hashed: str) -> str:
    with store.write() as transaction:
        if password_of(transaction, user) != hashed:  # changed while it was being checked
            raise Unauthenticated("the name or the password is wrong")
        if is_distrusted_user(transaction, user.project, user.name):
            raise Unauthenticated(DISTRUSTED)
        return open_session(transaction, user)


def change_own_password(store: Store, user: Principal, old: str, new: str) -> str:
    """Change a user's own password, end all their sessions, and return a new one."""
    with store.read() as reader:
        hashed = password_of(reader, user)
        if is_distrusted_user(reader, user.project, user.name):
            raise Unauthenticated(DISTRUSTED)
    _owner_of({user: hashed} if hashed else {}, old)
    return _open(store, user.changed(token_ids=()), replace_password(store, user, new, user))


def has_password(store: Store, person: Principal) -> bool:
    with store.read() as reader:
        return password_of(reader, person) is not None


def _owner_of(namesakes: dict[Principal, str], password: str) -> tuple[Principal, str]:
    from argon2.exceptions import VerificationError

    with _hashing:
        for user, hashed in list(namesakes.items())[:_NAMESAKES_TRIED]:
            try:
                _hasher().verify(hashed, _as_typed(password))
            except VerificationError:
                continue
            return user, hashed
        if not namesakes:
            _hasher().hash(_as_typed(password))  # so that the time taken does not tell which names exist
    raise Unauthenticated("the name or the password is wrong")


def replace_password(store: Store, user: Principal, password: str, by: Principal) -> str:
    """Set a user's password and end their sessions. Returns the new hash."""
    hashed = hash_password(password)
    with store.write() as transaction:
        if password_of(transaction, user) is None:
            raise NotFound(f"the user `{user.name}` has been removed")
        save_password(transaction, user, hashed)
        remove_sessions(transaction, user.project, user.name)
        transaction.record("user.password_changed", user.project, by.name, {"name": user.name})
    return hashed


def hash_password(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise InvalidInput(f"a password needs {SHORTEST_PASSWORD} to {LONGEST_PASSWORD:,} characters")
    with _hashing:
        return _hasher().hash(_as_typed(password))


def _as_typed(password: str) -> bytes:
    """Normalise a password, since keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", password[: LONGEST_PASSWORD + 1]).encode(errors="replace")


@cache
def _hasher() -> "PasswordHasher":
    from argon2 import PasswordHasher  # only a hub with users loads it

    return PasswordHasher()


def set_passphrase(home: Home, passphrase: str) -> None:
    if len(passphrase) < SHORTEST_PASSPHRASE:
        raise InvalidInput(f"a passphrase needs at least {SHORTEST_PASSPHRASE} characters")
    salt = secrets.token_hex(16)
    write_atomically(home.passphrase, f"scrypt {salt} {_hash(passphrase, salt)}\n".encode())


def check_passphrase(home: Home, given: str | None) -> None:
    """Raise unless the passphrase is right or none is set."""
    if not home.passphrase.exists():
        return
    if given is None:
        raise Forbidden("this needs the passphrase of the hub's user")
    salt, _, expected = home.passphrase.read_text().removeprefix("scrypt ").strip().partition(" ")
    if not hmac.compare_digest(_hash(given, salt).encode(), expected.encode()):
        raise Forbidden("the passphrase is wrong")


def _hash(passphrase: str, salt: str) -> str:
    secret = unicodedata.normalize("NFKC", passphrase).encode(errors="replace")
    return hashlib.scrypt(secret, salt=salt.encode(), n=1 << 15, r=8, p=3, maxmem=64 << 20).hex()
