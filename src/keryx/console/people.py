"""The pages about access: signing in and out, passwords, and OAuth's consent."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from functools import partial

from fastapi import Request, Response

from keryx.access.limits import MAX_KEYS, RateLimit
from keryx.access.sign_in import (
    browser_mark,
    change_own_password,
    end_session,
    follow_link,
    has_password,
    sign_in,
    sign_in_as,
    start_session,
    user_of_browser,
)
from keryx.app.web import address_of
from keryx.console.pages import COOKIE, FORM_ACTION_SELF, PageContext, Site, redirect, render, set_cookie
from keryx.core.errors import InvalidInput, KeryxError, TooMany, Unauthenticated
from keryx.core.principals import SESSION_SECONDS, Principal

SIGN_INS_A_MINUTE = 10
_BROWSER_COOKIE, _BROWSER_SECONDS = "keryx_browser", 365 * 86_400
_CHECKS_AT_ONCE, _MAX_WAITING = 2, 64
_POLICY = "Content-Security-Policy"


class SignIn:
    def __init__(self, site: Site) -> None:
        self._site, self._store = site, site.hub.store
        self._sessions = RateLimit("sign-ins", SIGN_INS_A_MINUTE)
        self._bad_tokens = RateLimit("failed sign-ins", SIGN_INS_A_MINUTE)
        self._attempts = PasswordAttempts()

    async def form(self, request: Request) -> Response:
        return _form(request, {"next": request.query_params.get("next", "")})

    async def submit(self, request: Request) -> Response:
        given: dict[str, str] = {}
        try:
            given = await self._site.same_site_form(request)
            if "token" in given:
                session = await self._by_token(request, given["token"])
                return _with_session(request, _own_path(given.get("next")), session)
            session = await self._by_password(request, given)
        except KeryxError as error:
            return _form(request, given, error)
        return await self._with_session_and_mark(request, _own_path(given.get("next")), session)

    async def follow_link(self, request: Request, code: str) -> Response:
        """Sign in by a one-time link, which only the home's owner can make. No other GET changes anything."""
        try:
            ports = (request.client.port if request.client else 0, request.scope["server"][1])
            session = await asyncio.to_thread(follow_link, self._store, code, ports)
        except KeryxError as error:
            return _form(request, {}, error)
        return _with_session(request, _own_path(request.query_params.get("next")), session)

    async def account(self, context: PageContext, problem: KeryxError | None = None) -> Response:
        is_user = await asyncio.to_thread(has_password, self._store, context.person)
        return context.page("account.html", problem=problem, has_password=is_user)

    async def change_password(self, context: PageContext) -> Response:
        old, new, again = (context.form.get(name, "") for name in ("old", "new", "again"))
        try:
            if new != again:
                raise InvalidInput("the two new passwords differ")
            session = await self._attempts.from_known_browser(
                context.person, lambda: change_own_password(self._store, context.person, old, new)
            )
        except KeryxError as error:
            return await self.account(context, error)
        return await self._with_session_and_mark(context.request, "/account?changed=1", session)

    async def sign_out(self, context: PageContext) -> Response:
        await asyncio.to_thread(end_session, self._store, context.session)
        response = redirect("/sign-in")
        response.delete_cookie(COOKIE)
        return response

    async def _by_token(self, request: Request, token: str) -> str:
        try:
            person = self._site.hub.authenticate(f"Bearer {token}")
        except Unauthenticated:  # only failures count: behind a tunnel, everyone has the same address
            self._bad_tokens.take(address_of(request))
            raise
        self._sessions.take(person.key)
        return await asyncio.to_thread(start_session, self._store, token)

    async def _by_password(self, request: Request, given: dict[str, str]) -> str:
        name, project = given.get("name", "").strip()[:100], given.get("project", "").strip()[:100]
        password = given.get("password", "")
        try:
            return await self._attempts.from_unknown_browser(
                address_of(request), name, lambda: sign_in(self._store, name, password, project or None)
            )
        except TooMany:
            user = await asyncio.to_thread(user_of_browser, self._store, request.cookies.get(_BROWSER_COOKIE, ""))
            if user is None or not user.goes_by(name) or project not in ("", user.project):
                raise
            return await self._attempts.from_known_browser(user, partial(sign_in_as, self._store, user, password))

    async def _with_session_and_mark(self, request: Request, path: str, session: str) -> Response:
        response = _with_session(request, path, session)
        if mark := await asyncio.to_thread(browser_mark, self._store, session):
            set_cookie(request, response, _BROWSER_COOKIE, mark, _BROWSER_SECONDS)
        return response


def _form(request: Request, given: dict[str, str], problem: KeryxError | None = None) -> Response:
    return render("sign_in.html", request=request, next=_own_path(given.get("next")), typed=given, problem=problem)


def _with_session(request: Request, path: str, session: str) -> Response:
    set_cookie(request, response := redirect(path), COOKIE, session, SESSION_SECONDS)
    return response


def _own_path(wanted: str | None) -> str:
    is_a_page = wanted and re.fullmatch(r"/(?!sign-|live)[a-z][!-\[\]-~]*", wanted)
    return wanted if wanted and is_a_page else "/inbox"


class PasswordAttempts:
    """Limits password attempts. Each is counted first, so parallel ones count too. Use it only on the event loop."""

    def __init__(self) -> None:
        self._of_a_pair = RateLimit("wrong passwords for that name from this address", 5, seconds=300)
        self._of_an_address = RateLimit("wrong passwords from this address", 60)
        self._of_a_name = RateLimit("wrong passwords for that name from all addresses", 50, seconds=600)
        self._of_a_user = RateLimit("wrong passwords", 5, seconds=300)
        self._turns, self._waiting = asyncio.Semaphore(_CHECKS_AT_ONCE), 0

    async def from_unknown_browser(self, address: str, name: str, attempt: Callable[[], str]) -> str:
        if self._waiting >= _MAX_WAITING:
            raise TooMany("too many sign-ins at once; try again in a moment")
        name = name.lower()
        # Names share as many counters as a limit keeps, so that a flood of other names cannot push one out.
        counter = str(hash(name) % MAX_KEYS)
        limits = ((self._of_a_pair, f"{address} {name}"), (self._of_an_address, address), (self._of_a_name, counter))
        with contextlib.ExitStack() as refund:  # a guess that is refused untried uses up nothing
            for limit, key in limits:
                limit.take(key)
                refund.callback(limit.give_back, key)
            refund_if_right = refund.pop_all()
        self._waiting += 1
        try:
            async with self._turns:  # here, so that a flood holds no threads
                session = await asyncio.to_thread(attempt)
        finally:
            self._waiting -= 1
        refund_if_right.close()
        return session

    async def from_known_browser(self, user: Principal, attempt: Callable[[], str]) -> str:
        """Try a password from a browser that this user has signed in from. No stranger can use up this allowance."""
        self._of_a_user.take(user.id)
        session = await asyncio.to_thread(attempt)
        self._of_a_user.give_back(user.id)
        return session


async def consent(context: PageContext) -> Response:
    oauth = context.site.hub.connectors
    ask_id, decision = context.path_parameter("ask_id"), context.form.get("decision")
    if context.request.method == "GET":
        ask, client = await asyncio.to_thread(oauth.waiting, ask_id)
        page = context.page("consent.html", ask=ask, client=client, workspaces=context.site.hub.config.workspaces)
        page.headers[_POLICY] = page.headers[_POLICY].removesuffix(FORM_ACTION_SELF)  # its answer leads to the client
        return page
    if decision not in ("allow", "deny"):
        raise InvalidInput("choose Allow or Deny")
    return redirect(await asyncio.to_thread(oauth.answer, ask_id, context.person, allow=decision == "allow"))
