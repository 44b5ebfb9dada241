"""Waiting for a task while telling the client how it goes."""

import itertools
import time
from collections.abc import Mapping
from typing import Any

from keryx.mcp._visitor import Context, Visitor
from keryx.model.documents import validate
from keryx.model.errors import KeryxError
from keryx.model.task import ACTIVE, Task
from keryx.operations import TASK_EVENTS, Operation
from keryx.operations.shapes import MAX_WAIT_SECONDS, ProgressPage

_QUIET_SECONDS = 10


async def with_progress(
    visitor: Visitor, context: Context, operation: Operation[Any], arguments: Mapping[str, Any]
) -> Any:
    wanted: float = validate(operation.input, arguments).model_dump()["wait_seconds"]
    deadline = time.monotonic() + min(wanted, MAX_WAIT_SECONDS)
    answer = await visitor.call(operation, {**arguments, "wait_seconds": 0})
    began, count, cursor, more = Task.model_validate(answer), itertools.count(1), 0, False
    # The id comes first, so that a client which is cut off can still ask for the task.
    await context.session.report_progress(next(count), message=f"task {began.id} is {began.status}")
    while (more or answer["status"] in ACTIVE) and (left := deadline - time.monotonic()) > 0:
        asked = {"task_id": began.id, "after": cursor, "wait_seconds": min(left, _QUIET_SECONDS)}
        try:
            seen = await visitor.call(TASK_EVENTS, asked)
        except KeryxError:
            break  # the task was taken, and a refusal would say that it was not
        page, answer = ProgressPage.model_validate(seen), seen["task"]
        lines = [each.text.strip() for each in page.progress if each.text and each.event.at > began.updated_at]
        for line in lines if page.progress else [f"task {began.id} is {page.task.status}"]:
            await context.session.report_progress(next(count), message=line)
        cursor, more = page.progress[-1].event.seq if page.progress else cursor, page.more
    return answer | {"repeated": began.repeated}
