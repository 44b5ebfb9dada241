"""The page of a task or a mission, and the form that starts one."""

import hashlib
import secrets

from fastapi import Response
from fastapi.responses import FileResponse

from keryx.app.web import streamed
from keryx.console.pages import HEADERS, PageContext, download, redirect
from keryx.core.errors import Conflict, InvalidInput, KeryxError
from keryx.missions.operations import TASK_START, TASK_STEPS
from keryx.satellites.operations import FLEET_LIST
from keryx.tasks.budget_records import DIMENSIONS
from keryx.tasks.operations import (
    TASK_ACCEPT,
    TASK_APPLY,
    TASK_BUDGET,
    TASK_CANCEL,
    TASK_EVIDENCE,
    TASK_GET,
    TASK_LIST,
    TASK_PAUSE,
    TASK_REPLY,
    TASK_RESUME,
    TASK_RETRY,
    TASK_REVIEW,
    TASK_RUN,
    TASK_WHY,
)
from keryx.tasks.records import ENDED, Task
from keryx.tasks.views.operations import INBOX_ACTION, RUNNERS, TASK_LOG, TASK_VIEW

_CALLS_SHOWN, _CALLS_A_PAGE, _QUESTIONS_SHOWN = 15, 100, 3
_SUFFIXES = {"receipt": "json", "claims": "json", "atif": "json", "summary": "md", "plan": "yaml"}
_PLAIN_COMMANDS = {
    "cancel": TASK_CANCEL,
    "pause": TASK_PAUSE,
    "resume": TASK_RESUME,
    "retry": TASK_RETRY,
    "start": TASK_START,
}
_SAFE_WHEN_STALE = ("cancel", "pause", "resume")


async def task(context: PageContext, problem: KeryxError | None = None) -> Response:
    view = await context.call(TASK_VIEW, task_id=context.path_parameter("task_id"))
    task, seen = view.task, _decision_digest(view.task)
    if seen and context.is_stale(seen):
        return context.stale_notice()
    steps = await context.call(TASK_STEPS, task_id=task.id, **asked) if (asked := context.query("offset")) else None
    return context.page(
        "task.html",
        problem=problem,
        view=view,
        seen=seen,
        steps=steps.steps if steps else task.tasks,
        why=None if task.status in ENDED else await context.call(TASK_WHY, task_id=task.id),
        log=await context.call(TASK_LOG, task_id=task.id, limit=_CALLS_SHOWN),
        questions=[await context.call(INBOX_ACTION, action_id=each) for each in task.waiting_for[:_QUESTIONS_SHOWN]],
    )


def _decision_digest(task: Task) -> str | None:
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


async def act(context: PageContext) -> Response:
    shown = await context.call(TASK_GET, task_id=context.path_parameter("task_id"))
    try:
        await _apply_decision(context, shown, context.form.get("decision", ""))
    except KeryxError as error:
        return await task(context, error)
    return redirect(f"/tasks/{shown.id}")


async def _apply_decision(context: PageContext, task: Task, decision: str) -> None:
    result, note = context.form.get("result") or None, context.form_field("note")
    is_stale = (result, context.form.get("seen") or None) != (task.result, _decision_digest(task))
    if is_stale and decision not in _SAFE_WHEN_STALE:
        raise Conflict("this task has changed since you opened the page; look at it again")
    if decision in _PLAIN_COMMANDS:
        await context.call(_PLAIN_COMMANDS[decision], task_id=task.id)
    elif decision in ("accept", "reject") and task.awaits_review:
        opinion = "pass" if decision == "accept" else "fail"
        await context.call(TASK_REVIEW, task_id=task.id, opinion=opinion, reason=note, result=result)
    elif decision in ("accept", "reject"):
        await context.call(TASK_ACCEPT, task_id=task.id, decision=f"{decision}ed", note=note, result=result)
    elif decision == "reply":
        await context.call(TASK_REPLY, task_id=task.id, message=context.form_field("message"), wait_seconds=0)
    elif decision == "apply":
        await context.call(TASK_APPLY, task_id=task.id, result=result)
    elif decision == "budget":
        limits = {name: context.form[name] for name in (*DIMENSIONS, "allow_unknown") if context.form.get(name)}
        await context.call(TASK_BUDGET, task_id=task.id, **limits)
    else:
        raise InvalidInput("choose one of the page's buttons")


async def log(context: PageContext) -> Response:
    task = await context.call(TASK_GET, task_id=context.path_parameter("task_id"))
    page = await context.call(TASK_LOG, task_id=task.id, limit=_CALLS_A_PAGE, **context.query("start"))
    return context.page("log.html", task=task, log=page, size=_CALLS_A_PAGE)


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


async def form(context: PageContext, problem: KeryxError | None = None) -> Response:
    TASK_RUN.require(context.person)
    here = [each.name for each in (await context.call(RUNNERS)).runners if each.health != "unavailable"]
    offers = [each.offer for each in (await context.call(FLEET_LIST)).satellites if each.offer]
    recent = (await context.call(TASK_LIST)).tasks
    config = context.site.hub.config
    folders = [*(each.workspace for each in recent if each.workspace), *map(str, config.workspaces)]
    return context.page(
        "new_task.html",
        problem=problem,
        runners=sorted({*here, *(name for offer in offers for name in offer.runners)}),
        usual_runner=config.default_runner or (recent[0].runner if recent else next(iter(here), "hermes")),
        folders=list(dict.fromkeys(folders)),
        key=f"console-{secrets.token_hex(8)}",  # a form that is sent twice starts one task
    )


async def submit(context: PageContext) -> Response:
    names = ("workspace", "runner", "max_attempts", "final_approval", "idempotency_key")
    filled = {name: value for name in names if (value := context.form_field(name).strip())}
    checks = [line.strip() for line in context.form_field("checks").split("\n") if line.strip()]
    budget = {"usd": usd} if (usd := context.form_field("usd").strip()) else None
    try:
        task = await context.call(
            TASK_RUN, goal=context.form_field("goal"), checks=checks, budget=budget, wait_seconds=0, **filled
        )
    except KeryxError as error:
        return await form(context, error)
    return redirect(f"/tasks/{task.id}")
