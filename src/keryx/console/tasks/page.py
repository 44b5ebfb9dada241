"""Showing a task or a mission: its page, the pages of its longer parts, and the files that it offers."""

import asyncio
import hashlib

from fastapi import Response
from fastapi.responses import FileResponse

from keryx.app.web import streamed
from keryx.console.pages import HEADERS, PageContext, download
from keryx.console.tasks.criteria import as_fields
from keryx.console.tasks.graph import graph_of
from keryx.core.errors import KeryxError, NotFound
from keryx.missions.operations import TASK_STEPS
from keryx.tasks.operations import TASK_EVIDENCE, TASK_GET, TASK_WHY
from keryx.tasks.records import ENDED, Task
from keryx.tasks.views.operations import INBOX_ACTION, TASK_LOG
from keryx.tasks.views.task_operations import TASK_CHANGE, TASK_CONVERSATION, TASK_FAILURE, TASK_FILE, TASK_VIEW

_CALLS_SHOWN, _CALLS_A_PAGE, _QUESTIONS_SHOWN, _FILES_SHOWN, _ATTEMPTS_SHOWN = 15, 100, 3, 25, 6

_FILES_A_PAGE = 100
_WHICH_CHANGE = ("attempt", "alone", "receipt")

_SUFFIXES = {"receipt": "json", "claims": "json", "atif": "json", "summary": "md", "plan": "yaml"}


async def task(context: PageContext, problem: KeryxError | None = None) -> Response:
    await context.site.hub.take_in_edits()  # the config says where the person may work
    view = await context.call(TASK_VIEW, task_id=context.path_parameter("task_id"))
    task, seen = view.task, decision_digest(view.task)
    if seen and context.is_stale(seen):
        return context.stale_notice()
    asked = context.query("offset")
    steps = (await context.call(TASK_STEPS, task_id=task.id, **asked)).steps if asked else task.tasks
    landing = [task.landing.action_id] if task.landing and task.landing.status == "waiting" else []
    return context.page(
        "task.html",
        problem=problem,
        view=view,
        seen=seen,
        criteria=as_fields(view.asked),
        steps=steps,
        graph=graph_of(steps) if steps else None,
        why=None if task.status in ENDED else await context.call(TASK_WHY, task_id=task.id),
        change=None if task.pruned else await context.call(TASK_CHANGE, task_id=task.id, limit=_FILES_SHOWN),
        conversation=await context.call(TASK_CONVERSATION, task_id=task.id, attempts=_ATTEMPTS_SHOWN),
        log=await context.call(TASK_LOG, task_id=task.id, limit=_CALLS_SHOWN),
        questions=[
            await context.call(INBOX_ACTION, action_id=each)
            for each in (*task.waiting_for[:_QUESTIONS_SHOWN], *landing)
        ],
    )


def decision_digest(task: Task) -> str | None:
    """Return a digest of all that a decision on the task depends on, or None while there is nothing to decide."""
    if task.status not in ("finished", "failed", "draft") and not task.awaits_review:
        return None
    state = (
        task.status,
        task.result,
        task.receipt,
        len(task.attempts),
        task.replies,
        task.total_steps,
        task.acceptance,
    )
    return hashlib.sha256(repr(state).encode()).hexdigest()[:16]


async def conversation(context: PageContext) -> Response:
    task = await context.call(TASK_GET, task_id=context.path_parameter("task_id"))
    whole = await context.call(TASK_CONVERSATION, task_id=task.id)
    return context.page("task_conversation.html", task=task, conversation=whole)


async def failure(context: PageContext) -> Response:
    asked = {name: context.path_parameter(name) for name in ("task_id", "failures", "number")}
    return context.page("task_failure.html", task_id=asked["task_id"], test=await context.call(TASK_FAILURE, **asked))


async def log(context: PageContext) -> Response:
    task = await context.call(TASK_GET, task_id=context.path_parameter("task_id"))
    page = await context.call(TASK_LOG, task_id=task.id, limit=_CALLS_A_PAGE, **context.query("start"))
    return context.page("log.html", task=task, log=page, size=_CALLS_A_PAGE)


async def change(context: PageContext) -> Response:
    view = await context.call(TASK_VIEW, task_id=context.path_parameter("task_id"))
    query = context.query(*_WHICH_CHANGE, "search", "offset")
    return context.page(
        "task_change.html",
        view=view,
        seen=decision_digest(view.task),
        change=await context.call(TASK_CHANGE, task_id=view.task.id, limit=_FILES_A_PAGE, **query),
        query=query,
        size=_FILES_A_PAGE,
    )


async def file(context: PageContext) -> Response:
    """Show one file. The script takes its lines from here, and a browser without scripts is linked here."""
    from keryx.console.tasks.diff import rows_of  # Pygments is loaded only where a diff is read

    task_id, query = context.path_parameter("task_id"), context.query(*_WHICH_CHANGE, "version", "start")
    diff = await context.call(TASK_FILE, task_id=task_id, key=context.path_parameter("key"), **query)
    rows = await asyncio.to_thread(rows_of, diff)
    return context.page("task_file.html", task_id=task_id, diff=diff, rows=rows, query=query)


async def evidence(context: PageContext) -> Response:
    asked = {"task_id": context.path_parameter("task_id"), "part": context.path_parameter("part"), "limit": 1_000_000}
    pages = [await context.call(TASK_EVIDENCE, **asked)]
    while pages[-1].next_offset:
        pages.append(await context.call(TASK_EVIDENCE, **asked, offset=pages[-1].next_offset))
    name = f"{pages[0].task_id}-{pages[0].part}.{_SUFFIXES.get(pages[0].part, 'txt')}"
    return download("".join(page.text for page in pages), name)


async def patch(context: PageContext) -> Response:
    task = await context.call(TASK_GET, task_id=context.path_parameter("task_id"))
    file = await context.site.hub.patch(context.caller, {"task_id": task.id})
    return streamed(file, HEADERS | {"Content-Disposition": f'attachment; filename="{task.id}.patch"'})


async def artifact(context: PageContext) -> Response:
    name = context.path_parameter("name")
    file = context.site.hub.artifact(context.caller, context.path_parameter("task_id"), name)
    return FileResponse(file, filename=name, media_type="application/octet-stream", headers=HEADERS)


async def public_key(context: PageContext) -> Response:
    view = await context.call(TASK_VIEW, task_id=context.path_parameter("task_id"))
    if view.signature is None:
        raise NotFound(f"task {view.task.id} has no receipt")
    return download(view.signature.public_key, "keryx.pub")
