"""The pages that list tasks, machines, the journal and costs, and the stream that keeps pages current."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import Response
from fastapi.responses import StreamingResponse

from keryx.access.sign_in import session_holder
from keryx.app.operations import HUB_STATUS
from keryx.app.web import HttpGuard
from keryx.console.pages import HEADERS, PageContext, download, redirect
from keryx.core.errors import KeryxError
from keryx.satellites.operations import FLEET_AUTHORITY, FLEET_LIST
from keryx.satellites.records import AUTHORITY
from keryx.tasks.listing import BETWEEN_RUNNERS
from keryx.tasks.operations import TASK_LIST
from keryx.tasks.views.operations import COSTS, EVENTS_READ, FROM_NOW, JOURNAL, RUNNERS
from keryx.tasks.views.spreadsheets import costs_csv, tasks_csv
from keryx.verify.records import VERDICTS

_TASKS_A_PAGE, _PAGES_EXPORTED = 50, 50
_STATES = (*VERDICTS, "waiting", "running", "verifying", "queued", "paused", "failed", "cancelled", "draft")
_KINDS = {
    "task.*,step.*,mission.*,landing.*": "Tasks and missions",
    "attempt.*,tool.*": "Attempts and tool calls",
    "action.*": "Actions",
    "satellite.*,lease.*,hub.*,runner.*": "Machines",
    "user.*,token.*,session.*,oauth.*": "Access",
}
_QUIET_SECONDS, _PAUSE_SECONDS = 15, 0.7
_CHANGES_OF_STATE = (
    "task.*,action.*,step.*,mission.*,landing.*,satellite.*,runner.*,attempt.started,attempt.completed,attempt.failed"
)
_UPDATE = "data: news\n\n"


def _filters(context: PageContext) -> dict[str, str]:
    filters = context.query("search", "runner", "before")
    for state in context.query("state").values():
        if state in VERDICTS:
            filters["verdict"] = state
        else:  # a paused task is listed as that, whatever its status
            filters |= {"paused": "true"} if state == "paused" else {"status": state, "paused": "false"}
    return filters


async def tasks(context: PageContext) -> Response:
    page = await context.call(TASK_LIST, limit=_TASKS_A_PAGE, **_filters(context))
    query = context.query("search", "runner", "state")
    runners = {*context.site.hub.config.runners, *context.query("runner").values()}
    runners |= {name for each in page.tasks for name in each.runner.split(BETWEEN_RUNNERS) if name}
    return context.page("tasks.html", page=page, query=query, states=_STATES, runners=sorted(runners))


async def tasks_as_csv(context: PageContext) -> Response:
    pages = [await context.call(TASK_LIST, limit=200, **_filters(context))]
    while pages[-1].next and len(pages) < _PAGES_EXPORTED:
        pages.append(await context.call(TASK_LIST, limit=200, **_filters(context) | {"before": pages[-1].next}))
    return download(tasks_csv(task for page in pages for task in page.tasks), "tasks.csv", "text/csv")


async def machines(context: PageContext) -> Response:
    runners, found = await context.call(RUNNERS), await context.call(FLEET_LIST)
    hub = await context.call(HUB_STATUS)
    return context.page("machines.html", hub=hub, runners=runners.runners, fleet=found, levels=AUTHORITY)


async def set_authority(context: PageContext) -> Response:
    await context.call(FLEET_AUTHORITY, **{name: context.form_field(name) for name in ("name", "project", "authority")})
    return redirect("/machines")


async def journal(context: PageContext) -> Response:
    query = context.query("task_id", "kind")
    page = await context.call(JOURNAL, limit=100, **query, **context.query("before"))
    return context.page("journal.html", page=page, query=query, kinds=_KINDS)


async def costs(context: PageContext) -> Response:
    return context.page("costs.html", costs=await context.call(COSTS, **context.query("days")))


async def costs_as_csv(context: PageContext) -> Response:
    return download(costs_csv(await context.call(COSTS, **context.query("days"))), "costs.csv", "text/csv")


async def live_updates(guard: HttpGuard, context: PageContext) -> Response:
    asked = context.query("after", "detail")
    kinds = "" if asked.get("detail") == "all" else _CHANGES_OF_STATE

    async def stream() -> AsyncIterator[str]:
        with contextlib.suppress(KeryxError), guard.stream_of(context.person):
            cursor = context.inbox_count.cursor
            yield "retry: 1000\n\n" + _UPDATE * (asked.get("after") != str(cursor))
            while await asyncio.to_thread(session_holder, context.site.hub.store, context.session):
                page = await context.call(EVENTS_READ, after=cursor, kind=kinds, limit=1, wait_seconds=_QUIET_SECONDS)
                cursor = (await context.call(EVENTS_READ, after=FROM_NOW) if page.events else page).cursor
                yield _UPDATE if page.events else ": ping\n\n"
                await asyncio.sleep(_PAUSE_SECONDS)
            yield _UPDATE  # which leads to the sign-in page

    headers = HEADERS | {"Cache-Control": "no-store, no-transform", "X-Accel-Buffering": "no"}
    return StreamingResponse(stream(), headers=headers, media_type="text/event-stream")
