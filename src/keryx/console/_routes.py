"""Every address of the console."""

from functools import partial
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from keryx.access import Accounts
from keryx.console import _admin, _inbox, _lists, _new_task, _task
from keryx.console._consent import consent
from keryx.console._live import news
from keryx.console._pages import Page, Site, see
from keryx.console._sign_in import SignIn
from keryx.model.errors import NotFound
from keryx.operations import Service
from keryx.operations.connectors import CONSENT_PATH, Authority
from keryx.operations.web import Edge

_STATIC = Path(__file__).with_name("static")


def console_routes(service: Service, accounts: Accounts, authority: Authority, edge: Edge) -> APIRouter:
    router, site = APIRouter(include_in_schema=False), Site(service, accounts)
    door = SignIn(site)
    pages: dict[str, tuple[Page | None, Page | None]] = {  # for GET, and for POST
        "/inbox": (_inbox.inbox, None),
        "/actions/{action_id}": (_inbox.action, _inbox.decide),
        "/tasks": (_lists.tasks, None),
        "/tasks.csv": (_lists.tasks_as_csv, None),
        "/tasks/new": (_new_task.form, _new_task.submit),
        "/tasks/{task_id}": (_task.task, _task.act),
        "/tasks/{task_id}/log": (_task.log, None),
        "/tasks/{task_id}/patch": (_task.patch, None),
        "/tasks/{task_id}/evidence/{part}": (_task.evidence, None),
        "/tasks/{task_id}/artifacts/{name}": (_task.artifact, None),
        "/machines": (_lists.machines, _lists.set_authority),
        "/journal": (_lists.journal, None),
        "/costs": (_lists.costs, None),
        "/costs.csv": (_lists.costs_as_csv, None),
        "/admin/{section}": (_admin.show, _admin.change),
        "/account": (door.account, door.change_password),
        "/sign-out": (None, door.sign_out),
        "/live": (partial(news, edge), None),
        CONSENT_PATH: (partial(consent, authority),) * 2,
    }
    for path, handlers in pages.items():
        for method, page in zip(("GET", "POST"), handlers, strict=True):
            if page:
                router.add_api_route(path, site.for_a_person(page), methods=[method])
    router.add_api_route("/sign-in", door.form, methods=["GET"])
    router.add_api_route("/sign-in", door.submit, methods=["POST"])
    router.add_api_route("/sign-in/{code}", door.follow_link, methods=["GET"])

    @router.get("/")
    async def front() -> Response:
        return see("/inbox")

    @router.get("/static/{name}")
    async def static(name: str) -> Response:
        if name not in {file.name for file in _STATIC.iterdir()}:
            raise NotFound("there is no such file")
        return FileResponse(
            _STATIC / name, headers={"Cache-Control": "max-age=86400", "X-Content-Type-Options": "nosniff"}
        )

    return router
