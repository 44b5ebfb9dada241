"""The pages of a task's change: all its files, and one of them."""

import asyncio

from fastapi import Response

from keryx.console.pages import PageContext
from keryx.console.tasks.page import decision_digest
from keryx.tasks.views.task_operations import TASK_CHANGE, TASK_FILE, TASK_VIEW

_FILES_A_PAGE = 100
_WHICH_CHANGE = ("attempt", "alone", "receipt")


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
