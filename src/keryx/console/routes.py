"""The console's routes."""

from functools import partial
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from keryx.app.hub import Hub
from keryx.app.web import CONSENT_PATH, HttpGuard
from keryx.console import admin
from keryx.console.actions import action, actions, decide, dismiss_landing, inbox
from keryx.console.lists import costs, costs_as_csv, journal, live_updates, machines, set_authority, tasks, tasks_as_csv
from keryx.console.pages import Page, Site, redirect
from keryx.console.people import SignIn, consent
from keryx.console.tasks import decisions, new, page
from keryx.core.errors import NotFound

_STATIC = Path(__file__).with_name("static")
_FOR_PROGRAMS = ("/v1/", "/api/", "/events/", "/.well-known/", "/static/")


def console_routes(hub: Hub, guard: HttpGuard) -> APIRouter:
    router, site = APIRouter(include_in_schema=False), Site(hub)
    sign_in = SignIn(site)
    pages: dict[str, tuple[Page | None, Page | None]] = {  # for GET, and for POST
        "/inbox": (inbox, dismiss_landing),
        "/actions": (actions, None),
        "/actions/{action_id}": (action, decide),
        "/tasks": (tasks, None),
        "/tasks.csv": (tasks_as_csv, None),
        "/tasks/new": (new.form, new.submit),
        "/tasks/{task_id}": (page.task, decisions.act),
        "/tasks/{task_id}/change": (page.change, None),
        "/tasks/{task_id}/files/{key}": (page.file, None),
        "/tasks/{task_id}/conversation": (page.conversation, None),
        "/tasks/{task_id}/failures/{failures}/{number}": (page.failure, None),
        "/tasks/{task_id}/log": (page.log, None),
        "/tasks/{task_id}/patch": (page.patch, None),
        "/tasks/{task_id}/evidence/{part}": (page.evidence, None),
        "/tasks/{task_id}/artifacts/{name}": (page.artifact, None),
        "/tasks/{task_id}/key": (page.public_key, None),
        "/machines": (machines, set_authority),
        "/journal": (journal, None),
        "/costs": (costs, None),
        "/costs.csv": (costs_as_csv, None),
        "/admin": (admin.front, None),
        "/admin/": (admin.front, None),
        "/admin/{section}": (admin.show, admin.change),
        "/account": (sign_in.account, sign_in.change_password),
        "/sign-out": (None, sign_in.sign_out),
        "/live": (partial(live_updates, guard), None),
        CONSENT_PATH: (consent, consent),
    }
    for path, handlers in pages.items():
        for method, handler in zip(("GET", "POST"), handlers, strict=True):
            if handler:
                router.add_api_route(path, site.require_sign_in(handler), methods=[method])
    router.add_api_route("/sign-in", sign_in.form, methods=["GET"])
    router.add_api_route("/sign-in", sign_in.submit, methods=["POST"])
    router.add_api_route("/sign-in/{code}", sign_in.follow_link, methods=["GET"])

    @router.get("/")
    async def front() -> Response:
        return redirect("/inbox")

    @router.get("/static/{name}")
    async def static(name: str) -> Response:
        if name not in {file.name for file in _STATIC.iterdir()}:
            raise NotFound("there is no such file")
        return FileResponse(
            _STATIC / name, headers={"Cache-Control": "max-age=86400", "X-Content-Type-Options": "nosniff"}
        )

    return router


async def refuse_with_a_page(hub: Hub, guard: HttpGuard, request: Request, error: Exception) -> Response:
    """Answer an unknown address or an internal error: with a page for a browser, and with JSON for a program."""
    is_a_browser = request.scope["type"] == "http" and "text/html" in request.headers.get("Accept", "")
    if is_a_browser and not request.url.path.startswith(_FOR_PROGRAMS):
        return await Site(hub).error_page(request, error)
    return await guard.refuse(request, error)
