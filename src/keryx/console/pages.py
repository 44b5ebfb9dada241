"""What every page shares: the signed-in person, security headers, and protection from forged forms."""

import asyncio
import contextlib
import hashlib
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.exceptions import HTTPException

from keryx.access.sign_in import session_holder
from keryx.app.hub import Hub
from keryx.app.web import form_body
from keryx.core.errors import Forbidden, KeryxError, NotFound
from keryx.core.operations import Operation
from keryx.core.principals import GRANTS, Caller, Principal
from keryx.core.records import Record
from keryx.tasks.views.operations import INBOX_COUNT, InboxCount

Out = TypeVar("Out", bound=Record)
COOKIE = "keryx_session"
FORM_ACTION_SELF = "; form-action 'self'"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    f"connect-src 'self'; base-uri 'none'; frame-ancestors 'none'{FORM_ACTION_SELF}",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass
class PageContext:
    """A signed-in person's request."""

    site: "Site"
    request: Request
    person: Principal
    session: str
    inbox_count: InboxCount = field(default_factory=lambda: InboxCount(count=0, cursor=0))
    form: dict[str, str] = field(default_factory=dict)

    @property
    def caller(self) -> Caller:
        return Caller(principal=self.person, signed_in=True)

    @property
    def csrf(self) -> str:
        return hmac.new(self.session.encode(), b"csrf", hashlib.sha256).hexdigest()

    def path_parameter(self, name: str) -> str:
        return str(self.request.path_params[name])

    def query(self, *names: str) -> dict[str, str]:
        """Return those of the named query parameters that are not empty."""
        return {name: value for name in names if (value := self.request.query_params.get(name, "").strip())}

    def form_field(self, name: str) -> str:
        return self.form.get(name, "").replace("\r\n", "\n")

    def is_stale(self, seen: str) -> bool:
        """Whether a live page is refreshing, and the subject of its form has changed since it was shown."""
        return "HX-Request" in self.request.headers and self.query("seen").get("seen", seen) != seen

    async def call(self, operation: Operation[Out], **arguments: Any) -> Out:
        return operation.output.model_validate(await self.site.hub.call(operation, self.caller, arguments))

    def page(self, template: str, **values: Any) -> Response:
        shared = {"person": self.person, "may": GRANTS[self.person.role], "csrf": self.csrf, "needs": self.inbox_count}
        return render(template, request=self.request, typed=self.form, **shared, **values)

    def stale_notice(self) -> Response:
        """Return a notice in place of a refresh, so that a form never changes while a person decides."""
        response = self.page("stale.html")
        response.headers.update({"HX-Retarget": "#stale", "HX-Reselect": "#stale > *"})
        return response


Page = Callable[[PageContext], Awaitable[Response]]


@dataclass(frozen=True)
class Site:
    hub: Hub

    def require_sign_in(self, page: Page) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            session = request.cookies.get(COOKIE, "")
            if (person := await asyncio.to_thread(session_holder, self.hub.store, session)) is None:
                return _to_sign_in(request)
            context = PageContext(self, request, person, session)
            try:
                # This comes first, so that its cursor is older than all that the page shows.
                context.inbox_count = await context.call(INBOX_COUNT)
                if request.method == "POST":
                    context.form = await self.same_site_form(request)
                    if not hmac.compare_digest(context.form.get("csrf", "").encode(), context.csrf.encode()):
                        raise Forbidden("this form is from another session; open the page again")
                return await page(context)
            except KeryxError as error:
                return context.page("problem.html", problem=error)

        return endpoint

    async def error_page(self, request: Request, error: Exception) -> Response:
        """Show an error that no page caught, such as an unknown address."""
        if isinstance(error, HTTPException):
            problem: KeryxError = NotFound("there is no page at this address")
        else:
            problem = KeryxError(f"internal error ({type(error).__name__}); see the hub's log")
        with contextlib.suppress(Exception):  # the fault may be the database's, and the page must still come
            session = request.cookies.get(COOKIE, "")
            if person := await asyncio.to_thread(session_holder, self.hub.store, session):
                context = PageContext(self, request, person, session)
                context.inbox_count = await context.call(INBOX_COUNT)
                return context.page("problem.html", problem=problem)
        return render("problem.html", request=request, problem=problem)

    async def same_site_form(self, request: Request) -> dict[str, str]:
        origin = request.headers.get("Origin")
        own = (request.headers.get("Host"), urlsplit(self.hub.public_url).netloc)
        if origin is not None and origin.partition("://")[2] not in own:
            raise Forbidden("this form was sent from another site")
        return await form_body(request)


def _to_sign_in(request: Request) -> Response:
    wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    path = f"/sign-in?{urlencode({'next': wanted})}"
    return (
        Response(status_code=401, headers={"HX-Redirect": path}) if "HX-Request" in request.headers else redirect(path)
    )


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303, HEADERS)


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int, path: str = "/") -> None:
    is_secure = request.headers.get("Origin", str(request.url)).startswith("https:")
    # Lax, so that a link in a notification opens signed in.
    response.set_cookie(name, value, seconds, path=path, secure=is_secure, httponly=True, samesite="lax")


def download(text: str, name: str, media_type: str = "text/plain") -> Response:
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text, headers=headers, media_type=media_type)


def render(template: str, **values: Any) -> Response:
    """Render a page. One that shows a `problem` has that error's status."""
    from keryx.console.rendering import templates  # a hub that shows no page never loads Jinja

    status = problem.http_status if (problem := values.get("problem")) else 200
    return HTMLResponse(templates.get_template(template).render(values), status, HEADERS)
