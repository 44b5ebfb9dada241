"""The principals who sign in with a password."""

import time

import sqlalchemy as sa

from keryx.model.principal import Principal
from keryx.store._rows import Rows, within
from keryx.store._schema import principals, users

_USERS = sa.select(principals, users.c.password).join(
    users, (users.c.project == principals.c.project) & (users.c.name == principals.c.name)
)


class UserReader(Rows):
    def users(self, project: str | None, name: str | None = None) -> dict[Principal, str]:
        """Each with the hash of their password, oldest first. `name` is matched in whatever case."""
        named = sa.true() if name is None else sa.func.lower(users.c.name) == name.lower()
        rows = self.connection.execute(_USERS.where(within(users, project), named).order_by(users.c.created_at))
        return {Principal(id=row.id, project=row.project, name=row.name, role=row.role): row.password for row in rows}

    def password_of(self, person: Principal) -> str | None:
        """Its hash, if that principal is a user."""
        query = _USERS.with_only_columns(users.c.password).where(principals.c.id == person.id)
        return self.connection.scalars(query).first()


class UserWriter(UserReader):
    def save_password(self, user: Principal, password_hash: str) -> None:
        key = {"project": user.project, "name": user.name}
        update = users.update().filter_by(**key).values(password=password_hash, distrusted=False)
        if not self.connection.execute(update).rowcount:
            self.connection.execute(users.insert(), {**key, "password": password_hash, "created_at": time.time()})

    def remove_password(self, user: Principal) -> None:
        self.connection.execute(users.delete().filter_by(project=user.project, name=user.name))
