"""The page of a task or a mission, its evidence, and what a person can do about it."""

import hashlib

from fastapi import Response
from fastapi.responses import FileResponse

from keryx import operations
from keryx.console._pages import HEADERS, Visit, download, see
from keryx.model.budget import DIMENSIONS
from keryx.model.errors import Conflict, InvalidInput, KeryxError
from keryx.model.task import ENDED, Task
from keryx.operations import missions, views
from keryx.operations.web import streamed

_CALLS_SHOWN, _CALLS_A_PAGE, _QUESTIONS_SHOWN = 15, 100, 3
_SUFFIXES = {"receipt": "json", "claims": "json", "atif": "json", "summary": "md", "plan": "yaml"}
_PLAIN_COMMANDS = {
    "cancel": operations.TASK_CANCEL,
    "pause": missions.TASK_PAUSE,
    "resume": missions.TASK_RESUME,
    "retry": missions.TASK_RETRY,
    "start": missions.TASK_START,
}
_SAFE_WHEN_STALE = ("cancel", "pause", "resume")


async def task(visit: Visit, problem: KeryxError | None = None) -> Response:
    view = await visit.call(views.TASK_VIEW, task_id=visit.part_of_path("task_id"))
    task, seen = view.task, _state_of(view.task)
    if seen and visit.is_behind(seen):
        return visit.stale_notice()
    steps = (
        await visit.call(missions.TASK_STEPS, task_id=task.id, **asked) if (asked := visit.asked("offset")) else None
    )
    return visit.page(
        "task.html",
        problem.http_status if problem else 200,
        problem=problem,
        view=view,
        seen=seen,
        steps=steps.steps if steps else task.tasks,
        why=None if task.status in ENDED else await visit.call(missions.TASK_WHY, task_id=task.id),
        log=await visit.call(views.TASK_LOG, task_id=task.id, limit=_CALLS_SHOWN),
        questions=[await visit.call(views.QUESTION, action_id=each) for each in task.waiting_for[:_QUESTIONS_SHOWN]],
    )


def _state_of(task: Task) -> str | None:
    """Stands for all that a decision on it would be about. None while there is nothing to decide."""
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


async def act(visit: Visit) -> Response:
    shown = await visit.call(operations.TASK_GET, task_id=visit.part_of_path("task_id"))
    try:
        await _carry_out(visit, shown, visit.form.get("decision", ""))
    except KeryxError as error:
        return await task(visit, error)
    return see(f"/tasks/{shown.id}")


async def _carry_out(visit: Visit, task: Task, decision: str) -> None:
    result, note = visit.form.get("result") or None, visit.typed("note")
    is_stale = (result, visit.form.get("seen") or None) != (task.result, _state_of(task))
    if is_stale and decision not in _SAFE_WHEN_STALE:
        raise Conflict("this task has changed since you opened the page; look at it again")
    if decision in _PLAIN_COMMANDS:
        await visit.call(_PLAIN_COMMANDS[decision], task_id=task.id)
    elif decision in ("accept", "reject") and task.awaits_review:
        opinion = "pass" if decision == "accept" else "fail"
        await visit.call(operations.TASK_REVIEW, task_id=task.id, opinion=opinion, reason=note, result=result)
    elif decision in ("accept", "reject"):
        await visit.call(operations.TASK_ACCEPT, task_id=task.id, decision=f"{decision}ed", note=note, result=result)
    elif decision == "reply":
        await visit.call(operations.TASK_REPLY, task_id=task.id, message=visit.typed("message"), wait_seconds=0)
    elif decision == "apply":
        await visit.call(operations.TASK_APPLY, task_id=task.id, result=result)
    elif decision == "budget":
        limits = {name: visit.form[name] for name in (*DIMENSIONS, "allow_unknown") if visit.form.get(name)}
        await visit.call(missions.TASK_BUDGET, task_id=task.id, **limits)
    else:
        raise InvalidInput("choose one of the page's buttons")


async def log(visit: Visit) -> Response:
    task = await visit.call(operations.TASK_GET, task_id=visit.part_of_path("task_id"))
    page = await visit.call(views.TASK_LOG, task_id=task.id, limit=_CALLS_A_PAGE, **visit.asked("start"))
    return visit.page("log.html", task=task, log=page, size=_CALLS_A_PAGE)


async def evidence(visit: Visit) -> Response:
    asked = {"task_id": visit.part_of_path("task_id"), "part": visit.part_of_path("part"), "limit": 1_000_000}
    pages = [await visit.call(operations.TASK_EVIDENCE, **asked)]
    while pages[-1].next_offset:
        pages.append(await visit.call(operations.TASK_EVIDENCE, **asked, offset=pages[-1].next_offset))
    name = f"{pages[0].task_id}-{pages[0].part}.{_SUFFIXES.get(pages[0].part, 'txt')}"
    return download("".join(page.text for page in pages), name)


async def patch(visit: Visit) -> Response:
    task = await visit.call(operations.TASK_GET, task_id=visit.part_of_path("task_id"))
    file = await visit.site.service.patch(visit.caller, {"task_id": task.id})
    return streamed(file, HEADERS | {"Content-Disposition": f'attachment; filename="{task.id}.patch"'})


async def artifact(visit: Visit) -> Response:
    name = visit.part_of_path("name")
    file = visit.site.service.artifact(visit.caller, visit.part_of_path("task_id"), name)
    return FileResponse(file, filename=name, media_type="application/octet-stream", headers=HEADERS)
