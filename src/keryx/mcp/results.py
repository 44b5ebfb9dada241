"""How a tool call is answered: at once, with progress reports, or with a handle of MCP's tasks extension."""

import itertools
import time
from collections.abc import Mapping
from typing import Any

from mcp import MCPError, Method, types
from mcp.server.lowlevel import Server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import to_json

from keryx.core.documents import validate
from keryx.core.errors import Conflict, KeryxError
from keryx.core.operations import MAX_WAIT_SECONDS, Operation
from keryx.core.records import printable
from keryx.extras.operations import PICTURE_URI, ToolAnswer
from keryx.mcp.caller import CallerOf, Context, McpCaller
from keryx.tasks.operations import TASK_CANCEL, TASK_EVENTS, TASK_GET, ProgressPage
from keryx.tasks.records import ACTIVE, ENDED, Task

ToolResult = dict[str, Any]
_QUIET_SECONDS = 10
EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_MILLISECONDS = 1_000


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
    caller: McpCaller, context: Context, operation: Operation[Any], arguments: Mapping[str, Any]
) -> Any:
    wanted: float = validate(operation.input, arguments).model_dump()["wait_seconds"]
    deadline = time.monotonic() + min(wanted, MAX_WAIT_SECONDS)
    answer = await caller.call(operation, {**arguments, "wait_seconds": 0})
    began, count, cursor, more = Task.model_validate(answer), itertools.count(1), 0, False
    # The id comes first, so that a client which is cut off can still ask for the task.
    await context.session.report_progress(next(count), message=f"task {began.id} is {began.status}")
    while (more or answer["status"] in ACTIVE) and (left := deadline - time.monotonic()) > 0:
        asked = {"task_id": began.id, "after": cursor, "wait_seconds": min(left, _QUIET_SECONDS)}
        try:
            seen = await caller.call(TASK_EVENTS, asked)
        except KeryxError:
            break  # the task was taken, and a refusal would say that it was not
        page, answer = ProgressPage.model_validate(seen), seen["task"]
        lines = [each.text.strip() for each in page.progress if each.text and each.event.at > began.updated_at]
        for line in lines if page.progress else [f"task {began.id} is {page.task.status}"]:
            await context.session.report_progress(next(count), message=line)
        cursor, more = page.progress[-1].event.seq if page.progress else cursor, page.more
    return answer | {"repeated": began.repeated}


class _HandleParams(types.RequestParams):
    task_id: str


class _HandleState(types.Result):
    task_id: str
    status: str
    status_message: str
    created_at: str
    last_updated_at: str
    ttl_ms: int | None
    poll_interval_ms: int
    result: dict[str, Any] | None = None


def takes_task_handles(context: Context) -> bool:
    declared = context.session.client_capabilities
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS and EXTENSION in (
        (declared and declared.extensions) or ()
    )


async def start_with_handle(caller: McpCaller, operation: Operation[Any], arguments: Mapping[str, Any]) -> Any:
    """Start work and return a handle. It names a stored task, so it outlives connections and restarts."""
    validate(operation.input, arguments)
    answer = await caller.call(operation, {**arguments, "wait_seconds": 0})
    if (task := Task.model_validate(answer)).status in ENDED:
        return result_of(answer)
    # A handle that has completed must stay so, and a reply opens the task again: it gets a handle of its own.
    handle = f"{task.id}.{task.replies}" if task.replies else task.id
    return {"resultType": "task", **_state(handle, task, "working").model_dump(by_alias=True, exclude_unset=True)}


def serve_task_handles(server: Server[Any], caller_of: CallerOf) -> None:
    async def call(context: Context, operation: Operation[Any], handle: str) -> Any:
        if not takes_task_handles(context):
            needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"this needs the extension {EXTENSION}", needed)
        try:
            return await (await caller_of(context)).call(operation, {"task_id": handle.partition(".")[0]})
        except Conflict:
            return None  # it had ended already, which is all that a cancel wants
        except KeryxError as error:
            raise MCPError(
                types.INVALID_PARAMS if error.http_status < 429 else types.INTERNAL_ERROR, str(error)
            ) from None

    async def get(context: Context, params: _HandleParams) -> _HandleState:
        handle = params.task_id
        task = Task.model_validate(answer := await call(context, TASK_GET, handle))
        if _was_replied_to(task, handle):
            return _state(handle, task, "completed", refusal(f"a later reply reopened task {task.id}; call task_get"))
        if task.status in ("finished", "failed"):
            return _state(handle, task, "completed", result_of(answer))
        return _state(handle, task, "cancelled" if task.status == "cancelled" else "working")

    async def cancel(context: Context, params: _HandleParams) -> types.Result:
        if not _was_replied_to(Task.model_validate(await call(context, TASK_GET, params.task_id)), params.task_id):
            await call(context, TASK_CANCEL, params.task_id)
        return types.Result()

    async def update(context: Context, params: _HandleParams) -> types.Result:
        """Ignore an update. No task asks its client for input, since an agent may not decide for a person."""
        await call(context, TASK_GET, params.task_id)
        return types.Result()

    server.extensions[EXTENSION] = {}
    server.add_method(Method("tasks/get", _HandleParams, _HandleState, name_param="taskId"), get)
    server.add_method(Method("tasks/cancel", _HandleParams, types.Result, name_param="taskId"), cancel)
    server.add_method(Method("tasks/update", _HandleParams, types.Result, name_param="taskId"), update)


def _was_replied_to(task: Task, handle: str) -> bool:
    return str(task.replies) != (handle.partition(".")[2] or "0")


def _state(handle: str, task: Task, status: str, result: ToolResult | None = None) -> _HandleState:
    message = "waiting for a person" if task.status == "waiting" else task.verdict or task.status
    state = _HandleState(
        task_id=handle,
        status=status,
        status_message=f"task {task.id}: {message}" + ", for an earlier call that this one repeats" * task.repeated,
        created_at=task.created_at.isoformat(),
        last_updated_at=task.updated_at.isoformat(),
        ttl_ms=None,
        poll_interval_ms=_POLL_MILLISECONDS,
    )
    if result:
        state.result = result
    return state
