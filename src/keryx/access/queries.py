"""The queries on principals, their tokens and their passwords."""

import time
from collections.abc import Collection
from typing import Literal

import sqlalchemy as sa

from keryx.core.principals import Principal, Token
from keryx.db.schema import leases, oauth_grants, places, principals, satellites, tokens, untrusted_restore, users
from keryx.db.transaction import Reader, Transaction, fetch, has_row, within

CredentialKind = Literal["bearer", "session", "link"]
_CREDENTIALS = (
    sa.select(principals, tokens.c.token_ids)
    .join(tokens, (tokens.c.project == principals.c.project) & (tokens.c.principal == principals.c.name))
    .where(tokens.c.kind == sa.bindparam("kind"))
)
_IS_USABLE = (tokens.c.distrusted == sa.false()) & (
    tokens.c.expires_at.is_(None) | (tokens.c.expires_at > sa.bindparam("now"))
)
_HOLDER = _CREDENTIALS.where(tokens.c.sha256 == sa.bindparam("sha256"), _IS_USABLE)
_USABLE_IDS = sa.select(tokens.c.token_ids).where(
    tokens.c.token_ids.in_(sa.bindparam("ids", expanding=True)), tokens.c.kind == "bearer", _IS_USABLE
)
_USERS = sa.select(principals, users.c.password).join(
    users, (users.c.project == principals.c.project) & (users.c.name == principals.c.name)
)


def get_principal(reader: Reader, project: str, name: str) -> Principal | None:
    """Find a principal by name, ignoring case.

    If an older home has two that differ only in case, the exact one wins.
    """
    found = _principals_where(reader, principals.c.project == project, sa.func.lower(principals.c.name) == name.lower())
    return min(found, key=lambda each: each.name != name, default=None)


def list_principals(reader: Reader, project: str | None = None) -> list[Principal]:
    return _principals_where(reader, within(principals, project))


def principal_of_credential(reader: Reader, sha256: str, kind: CredentialKind = "bearer") -> Principal | None:
    rows = fetch(reader.connection, _HOLDER, sha256=sha256, kind=kind, now=time.time())
    for project, name, role, local, level, own, token_ids in rows:
        return Principal(
            id=own, project=project, name=name, role=role, local=local, level=level, token_ids=token_ids.split()
        )
    return None


def unrevoked_principal(reader: Reader, principal_id: str, token_ids: Collection[str] = ()) -> Principal | None:
    """Return the principal as it is now, or None if it or one of those tokens was revoked.

    A token that has only expired still counts: what it asked for may be decided on later.
    """
    known = sa.select(tokens.c.token_ids).where(tokens.c.token_ids.in_(token_ids), tokens.c.kind == "bearer")
    if token_ids and set(token_ids) != set(reader.connection.scalars(known)):
        return None
    return next(iter(_principals_where(reader, principals.c.id == principal_id)), None)


def usable_token_ids(reader: Reader, token_ids: Collection[str]) -> set[str]:
    """Return those of these bearer tokens that would be let in now."""
    return set(reader.connection.scalars(_USABLE_IDS, {"ids": list(token_ids), "now": time.time()}))


def expiry_of(reader: Reader, sha256: str) -> float | None:
    return reader.connection.scalars(sa.select(tokens.c.expires_at).where(tokens.c.sha256 == sha256)).first()


def list_tokens(reader: Reader, project: str | None, name: str | None = None) -> list[Token]:
    """List the bearer tokens, expired ones too, by holder and then oldest first."""
    own = (tokens.c.sha256, tokens.c.created_at, tokens.c.expires_at, tokens.c.distrusted)
    query = _CREDENTIALS.with_only_columns(*principals.c, *own).where(within(principals, project))
    query = query if name is None else query.where(principals.c.name == name)
    query = query.order_by(principals.c.project, principals.c.name, tokens.c.created_at)
    return [
        Token(
            id=token_id(row["sha256"]),
            holder=Principal(**{column.name: row[column.name] for column in principals.c}),
            created_at=row["created_at"],
            expires_at=row["expires_at"],
            distrusted=row["distrusted"],
        )
        for row in reader.connection.execute(query, {"kind": "bearer"}).mappings()
    ]


def _principals_where(reader: Reader, *conditions: sa.ColumnElement[bool]) -> list[Principal]:
    query = sa.select(principals).where(*conditions).order_by(principals.c.project, principals.c.name)
    return [Principal.model_validate(dict(row)) for row in reader.connection.execute(query).mappings()]


def set_principal(transaction: Transaction, principal: Principal) -> None:
    """Add a principal, or replace the one with its id."""
    remove_principal(transaction, principal)
    transaction.connection.execute(principals.insert().values(**principal.model_dump(include=set(principals.c.keys()))))


def remove_principal(transaction: Transaction, principal: Principal) -> None:
    transaction.connection.execute(principals.delete().filter_by(id=principal.id))


def add_token(
    transaction: Transaction,
    principal: Principal,
    sha256: str,
    kind: CredentialKind = "bearer",
    expires_at: float | None = None,
    hub: str | None = None,
) -> None:
    """Store a credential's hash. Whoever presents it gets `principal.token_ids`."""
    row = {"sha256": sha256, "project": principal.project, "principal": principal.name, "kind": kind}
    row["token_ids"] = " ".join(principal.token_ids)
    transaction.connection.execute(
        tokens.insert().values(**row, created_at=time.time(), expires_at=expires_at, hub=hub)
    )


def remove_tokens(transaction: Transaction, project: str, name: str) -> int:
    """Remove a principal's tokens and sessions. Returns the number of tokens."""
    remove_sessions(transaction, project, name)
    return remove_bearer_tokens(transaction, project, name)


def remove_bearer_tokens(transaction: Transaction, project: str, name: str, hub: str | None = None) -> int:
    """Remove a principal's bearer tokens, and return how many. With `hub`, those of other hubs stay."""
    own = sa.true() if hub is None else tokens.c.hub.is_(None) | (tokens.c.hub == hub)
    removal = tokens.delete().filter_by(project=project, principal=name, kind="bearer").where(own)
    return transaction.connection.execute(removal).rowcount


def remove_sessions(transaction: Transaction, project: str, name: str) -> None:
    removal = tokens.delete().filter_by(project=project, principal=name).where(tokens.c.kind != "bearer")
    transaction.connection.execute(removal)


def remove_token(transaction: Transaction, sha256: str) -> None:
    transaction.connection.execute(tokens.delete().where(tokens.c.sha256 == sha256))


def remove_token_and_its_sessions(transaction: Transaction, token: Token) -> None:
    own = tokens.c.sha256.startswith(token.id) | tokens.c.token_ids.contains(token.id)
    transaction.connection.execute(tokens.delete().where(own, tokens.c.project == token.holder.project))


def token_id(sha256: str) -> str:
    return sha256[:12]


def list_users(reader: Reader, project: str | None, name: str | None = None) -> dict[Principal, str]:
    """Map each user to their password hash, oldest first. `name` is matched ignoring case."""
    named = sa.true() if name is None else sa.func.lower(users.c.name) == name.lower()
    rows = reader.connection.execute(_USERS.where(within(users, project), named).order_by(users.c.created_at))
    return {Principal(id=row.id, project=row.project, name=row.name, role=row.role): row.password for row in rows}


def password_of(reader: Reader, person: Principal) -> str | None:
    """Return the password hash, or None if the principal is no user."""
    query = _USERS.with_only_columns(users.c.password).where(principals.c.id == person.id)
    return reader.connection.scalars(query).first()


def save_password(transaction: Transaction, user: Principal, password_hash: str) -> None:
    key = {"project": user.project, "name": user.name}
    update = users.update().filter_by(**key).values(password=password_hash, distrusted=False)
    if not transaction.connection.execute(update).rowcount:
        transaction.connection.execute(users.insert(), {**key, "password": password_hash, "created_at": time.time()})


def remove_password(transaction: Transaction, user: Principal) -> None:
    transaction.connection.execute(users.delete().filter_by(project=user.project, name=user.name))


def untrusted_restore_date(reader: Reader) -> str | None:
    """Return when the restored backup was taken, or None unless the owner has yet to trust the restore."""
    return reader.connection.scalars(sa.select(untrusted_restore.c.taken_at)).first()


def is_distrusted_token(reader: Reader, sha256: str) -> bool:
    return has_row(reader, tokens, sha256=sha256, distrusted=True)


def is_distrusted_user(reader: Reader, project: str, name: str) -> bool:
    return has_row(reader, users, project=project, name=name, distrusted=True)


def distrusted_holders(reader: Reader) -> list[tuple[str, str]]:
    """List the project and name of each holder of a distrusted token, password or grant."""
    names = (tokens.c.principal, users.c.name, oauth_grants.c.name)
    each = (sa.select(name.table.c.project, name).where(name.table.c.distrusted) for name in names)
    return sorted((project, name) for project, name in reader.connection.execute(sa.union(*each)))


def distrust_credentials(transaction: Transaction, taken_at: str) -> None:
    """Remove sessions and the tokens that a hub renews at start, and suspend all other credentials."""
    transaction.connection.execute(tokens.delete().where((tokens.c.kind != "bearer") | (tokens.c.token_ids == "")))
    _mark_credentials(transaction, distrusted=True)
    transaction.connection.execute(untrusted_restore.insert(), {"taken_at": taken_at})


def trust_credentials(transaction: Transaction) -> None:
    _mark_credentials(transaction, distrusted=False)


def _mark_credentials(transaction: Transaction, *, distrusted: bool) -> None:
    transaction.connection.execute(untrusted_restore.delete())
    for table in (tokens, users, oauth_grants):
        transaction.connection.execute(table.update().values(distrusted=distrusted))


def remove_satellite(transaction: Transaction, project: str, name: str) -> None:
    """Remove a satellite and expire its leases, so that they cannot pass to a new satellite of that name."""
    transaction.connection.execute(satellites.delete().filter_by(project=project, name=name))
    transaction.connection.execute(places.delete().filter_by(project=project, satellite=name))
    transaction.connection.execute(leases.update().filter_by(project=project, satellite=name), {"expires_at": 0})
