"""What an admin does about users, tokens and connected clients. No MCP tool or API route leads here."""

from dataclasses import dataclass
from typing import get_args

import sqlalchemy as sa

from keryx.access.oauth import end_grants, list_connections
from keryx.access.queries import get_principal, list_users, password_of, remove_tokens, save_password, set_principal
from keryx.access.sign_in import hash_password, replace_password
from keryx.access.tokens import check_names, create_token
from keryx.core.errors import Conflict, Forbidden, InvalidInput, NotFound
from keryx.core.principals import DEFAULT_PROJECT, GRANTS, ConnectedClient, Principal, Role, Token, UserRole
from keryx.db.schema import principals, tasks
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.tasks.revocation import end_principal, listed_tokens, revoke_token, revoke_tokens, void_revoked


@dataclass(frozen=True)
class People:
    """The users and tokens that `by` may see and change: an admin those of one project, and the home's owner all."""

    store: Store
    by: Principal

    def __post_init__(self) -> None:
        if "manage" not in GRANTS[self.by.role]:
            raise Forbidden(f"this is for an admin, and `{self.by.name}` has the role `{self.by.role}`")

    def users(self) -> list[Principal]:
        with self.store.read() as reader:
            return sorted(list_users(reader, self.by.scope), key=lambda user: (user.project, user.name.lower()))

    def tokens(self) -> list[Token]:
        with self.store.read() as reader:
            return listed_tokens(reader, self.by.scope)

    def connections(self) -> list[ConnectedClient]:
        with self.store.read() as reader:
            return list_connections(reader, self.by.scope)

    def projects(self) -> set[str]:
        """List the projects that have a user, a token or a task."""
        if self.by.scope is not None:
            return {self.by.scope}
        with self.store.read() as reader:
            used = (reader.connection.scalars(sa.select(each.c.project).distinct()) for each in (principals, tasks))
            return {DEFAULT_PROJECT}.union(*used)

    def add_user(self, name: str, role: str, project: str, password: str) -> Principal:
        check_names(name, self._own(project))
        user, hashed = Principal(name=name, role=_user_role(role), project=project), hash_password(password)
        with self.store.write() as transaction:
            if known := get_principal(transaction, project, name):
                raise Conflict(
                    f"`{project}` has a user `{known.name}` already"
                    if password_of(transaction, known)
                    else f"`{known.name}` is the name of a token in `{project}`; choose another, or revoke that first"
                )
            set_principal(transaction, user)
            save_password(transaction, user, hashed)
            transaction.record("user.created", project, self.by.name, {"name": name, "role": role})
        return user

    def set_password(self, name: str, project: str, password: str) -> None:
        with self.store.read() as reader:
            user = self._user(reader, name, project)
        replace_password(self.store, user, password, self.by)

    def set_role(self, name: str, project: str, role: str) -> bool:
        """Change a user's role, and return whether it was another.

        That revokes their tokens, so that no program that holds one gains a power.
        """
        with self.store.write() as transaction:
            user = self._other_user(transaction, name, project)
            if user.role != role:
                remove_tokens(transaction, project, user.name)
                end_grants(transaction, project, user.name, self.by.name, "role_changed")
                set_principal(transaction, user.changed(role=_user_role(role)))
                transaction.record("user.role_changed", project, self.by.name, {"name": user.name, "role": role})
                void_revoked(transaction, project, self.by.name)
            return user.role != role

    def remove_user(self, name: str, project: str) -> None:
        """Remove a user with their sessions, tokens and clients, and void their open proposals and approvals."""
        with self.store.write() as transaction:
            user = self._other_user(transaction, name, project)
            transaction.record("user.removed", project, self.by.name, {"name": user.name})
            end_principal(transaction, user, self.by.name, "user_removed")
            void_revoked(transaction, project, self.by.name)

    def add_token(self, name: str, role: str, project: str, days: float | None, *, for_user: bool = False) -> str:
        known: dict[str, Role] = {each: each for each in get_args(Role)}
        if role not in known:
            raise InvalidInput(f"the role must be one of {', '.join(known)}")
        if days is not None and not 0 < days <= 3_650:
            raise InvalidInput("the days must be more than 0 and at most 3,650")
        seconds = days and days * 86_400
        return create_token(
            self.store, name, known[role], self._own(project), seconds=seconds, for_user=for_user, by=self.by.name
        )

    def revoke(self, name: str, project: str) -> int:
        """Revoke a principal's tokens, or a connected client."""
        return revoke_tokens(self.store, name, self._own(project), self.by.name)

    def revoke_one(self, token_id: str) -> None:
        revoke_token(self.store, token_id, self.by.scope, self.by.name)

    def _own(self, project: str) -> str:
        if self.by.scope not in (None, project):
            raise Forbidden(f"`{self.by.name}` is an admin of `{self.by.project}` alone")
        return project

    def _user(self, reader: Reader, name: str, project: str) -> Principal:
        user = get_principal(reader, self._own(project), name) if f"{name}{project}".isprintable() else None
        if user is None or password_of(reader, user) is None:
            raise NotFound(f"the project `{project[:80]}` has no user `{name[:80]}`")
        return user

    def _other_user(self, reader: Reader, name: str, project: str) -> Principal:
        if (user := self._user(reader, name, project)).key == self.by.key:
            raise Conflict("you cannot remove yourself or change your own role; another admin can")
        return user


def _user_role(role: str) -> UserRole:
    known: dict[str, UserRole] = {each: each for each in get_args(UserRole)}
    if role not in known:
        raise InvalidInput(f"a user's role must be one of {', '.join(known)}")
    return known[role]
