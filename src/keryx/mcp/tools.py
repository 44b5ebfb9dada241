"""Lists and calls tools: operations that have a toolset, configured actions, and other programs' tools."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mcp import types

from keryx.actions.operations import ACTION_PROPOSE, proposal_from
from keryx.app.operations import OPERATIONS
from keryx.compat.foreign_tool import ForeignTool
from keryx.core.documents import refuse_crowded
from keryx.core.errors import KeryxError, NotFound
from keryx.core.operations import Operation
from keryx.extras.operations import QUICK, TOOL_CALL, TOOL_LIST, ListedTool, ToolAnswer, ToolList
from keryx.mcp.caller import FOREIGN_TOOLS, CallerOf, Context, McpCaller
from keryx.mcp.results import (
    answer_of,
    refusal,
    result_of,
    start_with_handle,
    takes_task_handles,
    tool_result,
    with_progress,
)
from keryx.runners.instructions import ActionTool
from keryx.tasks.operations import TASK_GET, TASK_REPLY, TASK_RUN

MAX_DEFAULT_TOOLS, MAX_DEFAULT_BYTES = 15, 12_000
_OWN = {operation.name: operation for operation in OPERATIONS if operation.toolset}
_FOREIGN = {tool.name: tool for tool in FOREIGN_TOOLS}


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
