"""Users' passwords, and the passphrase that guards the local user's decisions."""

import hashlib
import hmac
import secrets
import threading
import unicodedata
from functools import cache
from typing import TYPE_CHECKING

from keryx.access.queries import (
    is_distrusted_user,
    list_users,
    password_of,
    principal_of_credential,
    remove_sessions,
    save_password,
    unrevoked_principal,
)
from keryx.access.sessions import open_session
from keryx.access.tokens import DISTRUSTED, digest
from keryx.core.errors import Forbidden, InvalidInput, NotFound, Unauthenticated
from keryx.core.files import write_atomically
from keryx.core.home import Home
from keryx.core.principals import Principal
from keryx.db.store import Store

if TYPE_CHECKING:
    from argon2 import PasswordHasher


SHORTEST_PASSWORD, LONGEST_PASSWORD = 10, 1_000
_NAMESAKES_TRIED = 4
_hashing = threading.Semaphore(2)  # each hash takes 64 MB
SHORTEST_PASSPHRASE = 8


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
