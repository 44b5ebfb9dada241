"""A tool's result, as text and as data, and the progress that is reported while it is awaited."""

import itertools
import time
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from keryx.core.documents import validate
from keryx.core.errors import KeryxError
from keryx.core.operations import MAX_WAIT_SECONDS, Operation
from keryx.core.records import printable
from keryx.extras.operations import PICTURE_URI, ToolAnswer
from keryx.mcp.caller import Context, McpCaller
from keryx.tasks.operations import TASK_EVENTS, ProgressPage
from keryx.tasks.records import ACTIVE, Task

ToolResult = dict[str, Any]
_QUIET_SECONDS = 10


def tool_result(text: str, structured: Any = None, *, is_error: bool = False) -> ToolResult:
    result = {"content": [{"type": "text", "text": text}], "isError": is_error, "resultType": "complete"}
    return result if structured is None else {**result, "structuredContent": structured}


def result_of(answer: Any) -> ToolResult:
    return tool_result(to_json(answer).decode(), answer)


def answer_of(answer: ToolAnswer) -> ToolResult:
    result = tool_result(to_json(answer.result).decode(), answer.result, is_error=answer.failed)
    if (file := answer.attachment) and file.uri.startswith(PICTURE_URI):
        result["content"].append({"type": "image", "mimeType": file.mime_type, "data": file.blob})
    elif file:
        resource = {"uri": file.uri, "mimeType": file.mime_type, "blob": file.blob}
        result["content"].append({"type": "resource", "resource": resource})
    return result


def refusal(message: str) -> ToolResult:
    return tool_result(printable(message), is_error=True)


async def with_progress(
    mcp_caller: McpCaller, context: Context, operation: Operation[Any], arguments: Mapping[str, Any]
) -> Any:
    wanted: float = validate(operation.input, arguments).model_dump()["wait_seconds"]
    deadline = time.monotonic() + min(wanted, MAX_WAIT_SECONDS)
    answer = await mcp_caller.call(operation, {**arguments, "wait_seconds": 0})
    began, count, cursor, more = Task.model_validate(answer), itertools.count(1), 0, False
    # The id comes first, so that a client which is cut off can still ask for the task.
    await context.session.report_progress(next(count), message=f"task {began.id} is {began.status}")
    while (more or answer["status"] in ACTIVE) and (left := deadline - time.monotonic()) > 0:
        asked = {"task_id": began.id, "after": cursor, "wait_seconds": min(left, _QUIET_SECONDS)}
        try:
            seen = await mcp_caller.call(TASK_EVENTS, asked)
        except KeryxError:
            break  # the task was taken, and a refusal would say that it was not
        page, answer = ProgressPage.model_validate(seen), seen["task"]
        lines = [each.text.strip() for each in page.progress if each.text and each.event.at > began.updated_at]
        for line in lines if page.progress else [f"task {began.id} is {page.task.status}"]:
            await context.session.report_progress(next(count), message=line)
        cursor, more = page.progress[-1].event.seq if page.progress else cursor, page.more
    return answer | {"repeated": began.repeated}
