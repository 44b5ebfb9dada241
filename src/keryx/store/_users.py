"""The principals who sign in with a password."""

import time

import sqlalchemy as sa

from keryx.model.principal import Principal
from keryx.store._rows import within
from keryx.store._schema import principals, users
from keryx.store._transaction import Reader, Transaction

_USERS = sa.select(principals, users.c.password).join(
    users, (users.c.project == principals.c.project) & (users.c.name == principals.c.name)
)


def list_users(reader: Reader, project: str | None, name: str | None = None) -> dict[Principal, str]:
    """Each with the hash of their password, oldest first. `name` is matched in whatever case."""
    named = sa.true() if name is None else sa.func.lower(users.c.name) == name.lower()
    rows = reader.connection.execute(_USERS.where(within(users, project), named).order_by(users.c.created_at))
    return {Principal(id=row.id, project=row.project, name=row.name, role=row.role): row.password for row in rows}


def password_of(reader: Reader, person: Principal) -> str | None:
    """Its hash, if that principal is a user."""
    query = _USERS.with_only_columns(users.c.password).where(principals.c.id == person.id)
    return reader.connection.scalars(query).first()


def save_password(transaction: Transaction, user: Principal, password_hash: str) -> None:
    key = {"project": user.project, "name": user.name}
    update = users.update().filter_by(**key).values(password=password_hash, distrusted=False)
    if not transaction.connection.execute(update).rowcount:
        transaction.connection.execute(users.insert(), {**key, "password": password_hash, "created_at": time.time()})


def remove_password(transaction: Transaction, user: Principal) -> None:
    transaction.connection.execute(users.delete().filter_by(project=user.project, name=user.name))
