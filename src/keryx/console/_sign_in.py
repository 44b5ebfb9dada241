"""Signing in with a password, a one-time link or an approver's token; changing a password; signing out."""

import asyncio
import re
from collections.abc import Callable

from fastapi import Request, Response

from keryx.console._pages import COOKIE, Site, Visit, render, see
from keryx.model.errors import InvalidInput, KeryxError, Unauthenticated
from keryx.model.principal import SESSION_SECONDS
from keryx.model.rate import RateLimit

SIGN_INS_A_MINUTE, GUESSES_A_MINUTE, GUESSES_OF_AN_ADDRESS = 10, 5, 60


class SignIn:
    def __init__(self, site: Site) -> None:
        self._site, self._accounts = site, site.accounts
        self._sessions = RateLimit("sign-ins", SIGN_INS_A_MINUTE)
        self._bad_tokens = RateLimit("failed sign-ins", SIGN_INS_A_MINUTE)
        self._guesses = RateLimit("wrong passwords for that name", GUESSES_A_MINUTE)
        self._guessers = RateLimit("wrong passwords from this address", GUESSES_OF_AN_ADDRESS)

    async def form(self, request: Request) -> Response:
        return _form(request, {"next": request.query_params.get("next", "")})

    async def submit(self, request: Request) -> Response:
        given: dict[str, str] = {}
        try:
            given = await self._site.own_form(request)
            if "token" in given:
                session = await self._by_token(request, given["token"])
            else:
                name, project = given.get("name", "").strip()[:100], given.get("project", "").strip()[:100]
                password = given.get("password", "")
                session = await self._guess(
                    request, name, lambda: self._accounts.sign_in(name, password, project or None)
                )
        except KeryxError as error:
            return _form(request, given, error)
        return _with_session(request, _own_path(given.get("next")), session)

    async def follow_link(self, request: Request, code: str) -> Response:
        """The one GET that changes something. Only the home's owner can make such a link."""
        try:
            ports = (request.client.port if request.client else 0, request.scope["server"][1])
            session = await asyncio.to_thread(self._accounts.sign_in_by_link, code, ports)
        except KeryxError as error:
            return _form(request, {}, error)
        return _with_session(request, _own_path(request.query_params.get("next")), session)

    async def account(self, visit: Visit, problem: KeryxError | None = None) -> Response:
        has_password = await asyncio.to_thread(self._accounts.has_password, visit.person)
        return visit.page(
            "account.html", problem.http_status if problem else 200, problem=problem, has_password=has_password
        )

    async def change_password(self, visit: Visit) -> Response:
        old, new, again = (visit.form.get(name, "") for name in ("old", "new", "again"))
        try:
            if new != again:
                raise InvalidInput("the two new passwords differ")
            session = await self._guess(
                visit.request, visit.person.name, lambda: self._accounts.change_password(visit.person, old, new)
            )
        except KeryxError as error:
            return await self.account(visit, error)
        return _with_session(visit.request, "/account?changed=1", session)

    async def sign_out(self, visit: Visit) -> Response:
        await asyncio.to_thread(self._accounts.sign_out, visit.session)
        response = see("/sign-in")
        response.delete_cookie(COOKIE)
        return response

    async def _by_token(self, request: Request, token: str) -> str:
        try:
            person = self._site.service.authenticate(f"Bearer {token}")
        except Unauthenticated:  # only failures count: behind a tunnel, everyone has the same address
            self._bad_tokens.take(_address(request))
            raise
        self._sessions.take(person.key)
        return await asyncio.to_thread(self._accounts.sign_in_by_token, token)

    async def _guess(self, request: Request, name: str, attempt: Callable[[], str]) -> str:
        """Counted before it is tried, so that guesses sent side by side count too."""
        self._guessers.take(_address(request))
        self._guesses.take(name)
        session = await asyncio.to_thread(attempt)
        self._guessers.give_back(_address(request))
        self._guesses.give_back(name)
        return session


def _form(request: Request, given: dict[str, str], problem: KeryxError | None = None) -> Response:
    status = problem.http_status if problem else 200
    return render(
        "sign_in.html", status, request=request, next=_own_path(given.get("next")), typed=given, problem=problem
    )


def _with_session(request: Request, path: str, session: str) -> Response:
    response = see(path)
    is_secure = request.headers.get("Origin", str(request.url)).startswith("https:")
    # Lax, so that a link in a notification opens signed in.
    response.set_cookie(COOKIE, session, SESSION_SECONDS, secure=is_secure, httponly=True, samesite="lax")
    return response


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _own_path(wanted: str | None) -> str:
    is_a_page = wanted and re.fullmatch(r"/(?!sign-|live)[a-z][!-\[\]-~]*", wanted)
    return wanted if wanted and is_a_page else "/inbox"
