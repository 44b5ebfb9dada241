"""Listing and calling the tools of a caller's toolsets: operations, configured actions, and other programs' tools.

A call is answered at once, with progress reports, or with a handle of MCP's tasks extension.
"""

import itertools
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcp import MCPError, Method, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import to_json

from keryx.actions.operations import ACTION_GET, ACTION_PROPOSE, proposal_from
from keryx.app.config import read_config
from keryx.app.operations import OPERATIONS
from keryx.compat.foreign_tool import Call, ForeignTool
from keryx.compat.hermes_gpt.tools import contract_tools
from keryx.compat.hermes_satellite.tools import TOOLS as SATELLITE_TOOLS
from keryx.core.documents import refuse_crowded, validate
from keryx.core.errors import Conflict, InvalidInput, KeryxError, NotFound
from keryx.core.home import Home
from keryx.core.operations import MAX_WAIT_SECONDS, Operation
from keryx.core.principals import Principal
from keryx.core.records import printable
from keryx.extras.operations import PICTURE_URI, QUICK, TOOL_CALL, TOOL_LIST, TOOLSETS, ListedTool, ToolAnswer, ToolList
from keryx.runners.instructions import ActionTool
from keryx.tasks.operations import TASK_CANCEL, TASK_EVENTS, TASK_GET, TASK_REPLY, TASK_RUN, ProgressPage
from keryx.tasks.records import ACTIVE, ENDED, Task

FOREIGN_TOOLS = (*SATELLITE_TOOLS, *contract_tools(lambda: read_config(Home.from_environment())))
DEFAULT_TOOLSETS = ("tasks", "actions", "events")
_TOOLSETS = (
    {each.toolset for each in OPERATIONS if each.toolset} | {each.toolset for each in FOREIGN_TOOLS} | {*TOOLSETS}
)
Context = ServerRequestContext[Any, Any]
MAX_DEFAULT_TOOLS, MAX_DEFAULT_BYTES = 15, 12_000
_OWN = {operation.name: operation for operation in OPERATIONS if operation.toolset}
_FOREIGN = {tool.name: tool for tool in FOREIGN_TOOLS}
ToolResult = dict[str, Any]
_QUIET_SECONDS = 10
EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_MILLISECONDS = 1_000


@dataclass(frozen=True)
class McpCaller:
    principal: Principal
    toolsets: Sequence[str] | None
    """None for the default."""
    call: Call
    action_tools: Callable[[], Awaitable[Sequence[ActionTool]]]
    hub_is_up: bool = True
    """No hub is started for a listing, since clients list as they start and do not wait long."""

    def has(self, toolset: str | None) -> bool:
        return toolset in (self.toolsets or DEFAULT_TOOLSETS)

    def offers(self, operation: Operation[Any]) -> bool:
        """Whether this tool is offered. `action_get` comes with toolsets whose changes can wait for a person."""
        return self.has(operation.toolset) or (
            operation is ACTION_GET and (self.has("operator") or self.has("desktop"))
        )

    @property
    def toolsets_of_the_hub(self) -> str:
        return ",".join(filter(self.has, TOOLSETS))

    async def typed_actions(self) -> Sequence[ActionTool]:
        offered = self.has(ACTION_PROPOSE.toolset) and ACTION_PROPOSE.is_open_to(self.principal)
        return await self.action_tools() if offered else ()


CallerOf = Callable[[Context], Awaitable[McpCaller]]


def chosen_toolsets(names: str | None) -> list[str] | None:
    chosen = [name.strip() for name in names.split(",")] if names else None
    if unknown := set(chosen or ()) - _TOOLSETS:
        raise InvalidInput(f"there is no toolset {min(unknown)[:50]!r}; there is: {', '.join(sorted(_TOOLSETS))}")
    return chosen


async def list_tools(
    caller_of: CallerOf, context: Context, _: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    caller = await caller_of(context)
    who = caller.principal
    tools = [_tool(each) for each in _OWN.values() if caller.offers(each) and each.is_open_to(who)]
    tools += [_foreign_tool(each) for each in FOREIGN_TOOLS if caller.has(each.toolset) and each.like.is_open_to(who)]
    if (toolsets := caller.toolsets_of_the_hub) and TOOL_LIST.is_open_to(who):
        tools += map(_listed_tool, ToolList.model_validate(await caller.call(TOOL_LIST, {"toolsets": toolsets})).tools)
    everything = tools + [_action_tool(each) for each in await caller.typed_actions()]
    return types.ListToolsResult(tools=everything if caller.toolsets or _fits_default_limits(everything) else tools)


async def call_tool(caller_of: CallerOf, context: Context, request: types.CallToolRequestParams) -> Any:
    try:
        return await _call(await caller_of(context), context, request.name, request.arguments or {})
    except KeryxError as error:
        return refusal(str(error))


def answers_at_once(name: object, arguments: object) -> bool:
    """Whether a call only reads, and waits for nothing."""
    operation = _OWN.get(str(name))
    waits = isinstance(arguments, dict) and arguments.get("wait_seconds")
    return str(name) in QUICK or (operation is not None and operation.permission == "read" and not waits)


async def _call(caller: McpCaller, context: Context, name: str, arguments: Mapping[str, Any]) -> Any:
    refuse_crowded(arguments)
    if (operation := _OWN.get(name)) and caller.offers(operation):
        if operation in (TASK_RUN, TASK_REPLY) and takes_task_handles(context):
            return await start_with_handle(caller, operation, arguments)
        if operation in (TASK_RUN, TASK_REPLY, TASK_GET) and "progress_token" in (context.meta or {}):
            return result_of(await with_progress(caller, context, operation, arguments))
        return result_of(await caller.call(operation, arguments))
    if (foreign := _FOREIGN.get(name)) and caller.has(foreign.toolset):
        TASK_GET.require(caller.principal)  # some call no operation; the others refuse in their own shape
        reply = await foreign.run(caller.call, arguments)
        return tool_result(reply.text, reply.structured, is_error=reply.is_error)
    if typed := next((each for each in await caller.typed_actions() if each.name == name), None):
        return result_of(await caller.call(ACTION_PROPOSE, proposal_from(typed, arguments)))
    if (toolsets := caller.toolsets_of_the_hub) and re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
        asked = {"name": name, "toolsets": toolsets, "arguments": arguments}
        return answer_of(ToolAnswer.model_validate(await caller.call(TOOL_CALL, asked)))
    raise NotFound(f"there is no tool {name[:100]!r}")


def _fits_default_limits(tools: Sequence[types.Tool]) -> bool:
    size = sum(len(tool.model_dump_json(exclude_none=True, by_alias=True).encode()) for tool in tools)
    return len(tools) <= MAX_DEFAULT_TOOLS and size <= MAX_DEFAULT_BYTES


def _foreign_tool(tool: ForeignTool) -> types.Tool:
    own = {name: getattr(tool, name) for name in ("name", "description", "input_schema", "output_schema")}
    return _tool(tool.like).model_copy(update=own)


def _listed_tool(tool: ListedTool) -> types.Tool:
    annotations = types.ToolAnnotations(read_only_hint=tool.read_only, destructive_hint=tool.changes)
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.input_schema, annotations=annotations
    )


def _action_tool(tool: ActionTool) -> types.Tool:
    own = {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
    reads = {"annotations": types.ToolAnnotations(read_only_hint=True)} if tool.read_only else {}
    return _tool(ACTION_PROPOSE).model_copy(update=own | reads)


def _tool(operation: Operation[Any]) -> types.Tool:
    annotations = types.ToolAnnotations(
        read_only_hint=operation.permission == "read",
        destructive_hint=operation.destructive,
        idempotent_hint=operation.idempotent,
        open_world_hint=operation.runs_an_agent or operation is ACTION_PROPOSE,
    )
    return types.Tool(
        name=operation.name,
        description=operation.description,
        input_schema=operation.tool_schema,
        annotations=annotations,
    )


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
