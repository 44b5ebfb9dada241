"""What every page shares: who is signed in, and forms that only this site can send."""

import asyncio
import hashlib
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from keryx.app.operations import Service
from keryx.app.people import Accounts
from keryx.app.web import form_body
from keryx.core.errors import Forbidden, KeryxError
from keryx.core.operations import Operation
from keryx.core.principals import GRANTS, Caller, Principal
from keryx.core.records import Record
from keryx.tasks.views.operations import INBOX_COUNT, InboxCount

Out = TypeVar("Out", bound=Record)
COOKIE = "keryx_session"
FORMS_STAY_HERE = "; form-action 'self'"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    f"connect-src 'self'; base-uri 'none'; frame-ancestors 'none'{FORMS_STAY_HERE}",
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
    needs: InboxCount = field(default_factory=lambda: InboxCount(count=0, cursor=0))
    form: dict[str, str] = field(default_factory=dict)

    @property
    def caller(self) -> Caller:
        return Caller(principal=self.person, signed_in=True)

    @property
    def csrf(self) -> str:
        return hmac.new(self.session.encode(), b"csrf", hashlib.sha256).hexdigest()

    def part_of_path(self, name: str) -> str:
        return str(self.request.path_params[name])

    def asked(self, *names: str) -> dict[str, str]:
        """Those of the query's fields that are filled in."""
        return {name: value for name in names if (value := self.request.query_params.get(name, "").strip())}

    def typed(self, name: str) -> str:
        return self.form.get(name, "").replace("\r\n", "\n")

    def is_behind(self, seen: str) -> bool:
        """A live page asks for news, and what its form is about has changed."""
        return "HX-Request" in self.request.headers and self.asked("seen").get("seen", seen) != seen

    async def call(self, operation: Operation[Out], **arguments: Any) -> Out:
        return operation.output.model_validate(await self.site.service.call(operation, self.caller, arguments))

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        shared = {"person": self.person, "may": GRANTS[self.person.role], "csrf": self.csrf, "needs": self.needs}
        return render(template, status, request=self.request, typed=self.form, **shared, **values)

    def stale_notice(self) -> Response:
        """What a person is about to decide on never changes under their hand."""
        response = self.page("stale.html")
        response.headers.update({"HX-Retarget": "#stale", "HX-Reselect": "#stale > *"})
        return response


Page = Callable[[PageContext], Awaitable[Response]]


@dataclass(frozen=True)
class Site:
    service: Service
    accounts: Accounts

    def for_a_person(self, page: Page) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            session = request.cookies.get(COOKIE, "")
            if (person := await asyncio.to_thread(self.accounts.holder_of, session)) is None:
                return _to_sign_in(request)
            context = PageContext(self, request, person, session)
            try:
                context.needs = await context.call(
                    INBOX_COUNT
                )  # first, so that its cursor is older than all that is shown
                if request.method == "POST":
                    context.form = await self.own_form(request)
                    if not hmac.compare_digest(context.form.get("csrf", "").encode(), context.csrf.encode()):
                        raise Forbidden("this form is from another session; open the page again")
                return await page(context)
            except KeryxError as error:
                return context.page("problem.html", error.http_status, problem=str(error))

        return endpoint

    async def own_form(self, request: Request) -> dict[str, str]:
        origin = request.headers.get("Origin")
        own = (request.headers.get("Host"), urlsplit(self.service.public_url).netloc)
        if origin is not None and origin.partition("://")[2] not in own:
            raise Forbidden("this form was sent from another site")
        return await form_body(request)


def _to_sign_in(request: Request) -> Response:
    wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    path = f"/sign-in?{urlencode({'next': wanted})}"
    return Response(status_code=401, headers={"HX-Redirect": path}) if "HX-Request" in request.headers else see(path)


def see(path: str) -> Response:
    return RedirectResponse(path, 303, HEADERS)


def download(text: str, name: str, media_type: str = "text/plain") -> Response:
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text, headers=headers, media_type=media_type)


def render(template: str, status: int = 200, **values: Any) -> Response:
    from keryx.console.rendering import templates  # a hub that shows no page never loads Jinja

    return HTMLResponse(templates.get_template(template).render(values), status, HEADERS)
