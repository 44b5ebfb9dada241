"""Signing in and out, and the admin's powers, as the console is handed them."""

from dataclasses import dataclass

from keryx.access import _passwords, _sessions
from keryx.access._people import People
from keryx.model.principal import Principal
from keryx.store import Store


@dataclass(frozen=True)
class Accounts:
    """Each way of signing in returns a session."""

    _store: Store

    def sign_in(self, name: str, password: str, project: str | None) -> str:
        return _passwords.sign_in(self._store, name, password, project)

    def sign_in_as(self, user: Principal, password: str) -> str:
        return _passwords.sign_in_as(self._store, user, password)

    def browser_mark(self, session: str) -> str | None:
        return _passwords.browser_mark(self._store, session)

    def user_of_browser(self, mark: str) -> Principal | None:
        return _passwords.user_of_browser(self._store, mark)

    def sign_in_by_token(self, token: str) -> str:
        return _sessions.start_session(self._store, token)

    def sign_in_by_link(self, code: str, ports: tuple[int, int]) -> str:
        return _sessions.follow_link(self._store, code, ports)

    def change_password(self, user: Principal, old: str, new: str) -> str:
        return _passwords.change_own_password(self._store, user, old, new)

    def has_password(self, person: Principal) -> bool:
        return _passwords.has_password(self._store, person)

    def holder_of(self, session: str) -> Principal | None:
        return _sessions.session_holder(self._store, session)

    def sign_out(self, session: str) -> None:
        _sessions.end_session(self._store, session)

    def managed_by(self, admin: Principal) -> People:
        return People(self._store, admin)
