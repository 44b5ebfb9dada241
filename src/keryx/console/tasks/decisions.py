"""What each button on a task's page does. A reply takes along the person's comments on lines of the diff."""

import textwrap
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

from fastapi import Response
from pydantic import Field

from keryx.console.pages import PageContext, redirect
from keryx.console.tasks import page
from keryx.console.tasks.criteria import amendments
from keryx.core.documents import parse_record
from keryx.core.errors import Conflict, InvalidInput, KeryxError
from keryx.core.operations import Operation
from keryx.core.records import Line, Record, first_line
from keryx.landing.operations import TASK_LAND
from keryx.missions.operations import TASK_REPLAN, TASK_START
from keryx.tasks.budget_records import DIMENSIONS
from keryx.tasks.operations import (
    PROJECT_BUDGET,
    TASK_ACCEPT,
    TASK_APPLY,
    TASK_BUDGET,
    TASK_CANCEL,
    TASK_GET,
    TASK_PAUSE,
    TASK_RECHECK,
    TASK_REPLY,
    TASK_RESUME,
    TASK_RETRY,
    TASK_REVIEW,
)
from keryx.tasks.records import Task
from keryx.tasks.views.task_operations import TASK_VIEW

_SAFE_WHEN_STALE = ("cancel", "pause", "resume")

_QUOTED_CHARACTERS = 200


async def act(context: PageContext) -> Response:
    task = await context.call(TASK_GET, task_id=context.path_parameter("task_id"))
    decision = context.form.get("decision", "")
    try:
        if decision not in _DECISIONS:
            raise InvalidInput("choose one of the page's buttons")
        shown = (context.form.get("result") or None, context.form.get("seen") or None)
        if shown != (task.result, page.decision_digest(task)) and decision not in _SAFE_WHEN_STALE:
            raise Conflict("this task has changed since you opened the page; look at it again")
        await _DECISIONS[decision](context, task)
    except KeryxError as error:
        return await page.task(context, error)
    return redirect(f"/tasks/{task.id}?decided={decision}")


async def _command(operation: Operation[Task], context: PageContext, task: Task) -> None:
    await context.call(operation, task_id=task.id)


async def _judge(context: PageContext, task: Task, *, is_good: bool) -> None:
    note, about = context.form_field("note"), {"task_id": task.id, "result": task.result}
    if task.awaits_review:
        await context.call(TASK_REVIEW, **about, opinion="pass" if is_good else "fail", reason=note)
    else:
        await context.call(TASK_ACCEPT, **about, decision="accepted" if is_good else "rejected", note=note)


async def _take_rejection_back(context: PageContext, task: Task) -> None:
    await context.call(TASK_ACCEPT, task_id=task.id, result=task.result, decision="undecided")


async def _reply(context: PageContext, task: Task) -> None:
    message = with_comments(context.form_field("message"), context.form_field("comments"))
    await context.call(TASK_REPLY, task_id=task.id, message=message, wait_seconds=0)


async def _apply(context: PageContext, task: Task) -> None:
    await context.call(TASK_APPLY, task_id=task.id, result=task.result)


async def _land(context: PageContext, task: Task, *, pr: bool) -> None:
    names = ("onto", "branch", "with_exam")
    given = {name: value for name in names if (value := context.form_field(name).strip())}
    to = {"onto": task.branch} | given  # the page names that branch, so no other may stand in if it is gone
    await context.call(TASK_LAND, task_ids=[task.id], results={task.id: task.result}, pr=pr, **to)


async def _check_again(context: PageContext, task: Task, **changes: object) -> None:
    await context.call(TASK_RECHECK, task_id=task.id, result=task.result, wait_seconds=0, **changes)


async def _recheck(context: PageContext, task: Task) -> None:
    view = await context.call(TASK_VIEW, task_id=task.id)
    await _check_again(context, task, **amendments(view.asked, context.form))


async def _strike(context: PageContext, task: Task) -> None:
    await _check_again(context, task, strike=[context.form_field("strike")])


async def _set_budget(context: PageContext, task: Task) -> None:
    """Change the budget that holds the task, which may be its mission's or its project's."""
    limits = {name: context.form[name] for name in (*DIMENSIONS, "allow_unknown") if context.form.get(name)}
    budget = (await context.call(TASK_VIEW, task_id=task.id)).moves.budget
    if budget is None or context.form_field("owner") != (budget.task_id or ""):
        raise Conflict("that budget holds this task no longer; look at it again")
    if budget.task_id:
        await context.call(TASK_BUDGET, task_id=budget.task_id, **limits)
    else:
        await context.call(PROJECT_BUDGET, project=task.project, **limits)


_DECISIONS: dict[str, Callable[[PageContext, Task], Awaitable[None]]] = {
    "start": partial(_command, TASK_START),
    "pause": partial(_command, TASK_PAUSE),
    "resume": partial(_command, TASK_RESUME),
    "cancel": partial(_command, TASK_CANCEL),
    "retry": partial(_command, TASK_RETRY),
    "replan": partial(_command, TASK_REPLAN),
    "accept": partial(_judge, is_good=True),
    "reject": partial(_judge, is_good=False),
    "unreject": _take_rejection_back,
    "reply": _reply,
    "apply": _apply,
    "land": partial(_land, pr=False),
    "pr": partial(_land, pr=True),
    "approve": partial(_check_again, approve=True),
    "recheck": _recheck,
    "strike": _strike,
    "budget": _set_budget,
}


class _Comment(Record):
    path: Line
    side: Literal["old", "new"]
    line: int = Field(ge=1)
    code: str
    text: str


class _Comments(Record):
    comments: tuple[_Comment, ...] = Field(max_length=500)


def with_comments(message: str, document: str) -> str:
    """Add the comments that the page's script has written down as JSON.

    Each quotes its line, since the numbers may have moved by the time that the agent reads it.
    """
    comments = parse_record(_Comments, document.encode(), "comments.json").comments if document else ()
    parts = [
        f"{first_line(each.path, 1_000)}, line {each.line}{' before your change (removed)' * (each.side == 'old')}:\n"
        f"> {first_line(each.code, _QUOTED_CHARACTERS)}\n{textwrap.dedent(each.text).strip()}"
        for each in sorted(comments, key=lambda each: (each.path, each.line))
        if each.text.strip()
    ]
    if not (parts or message.strip()):
        raise InvalidInput("write a reply, or comment on a line of the change")
    return "\n\n".join([message.strip(), "Comments on lines of your change:", *parts]).strip() if parts else message
