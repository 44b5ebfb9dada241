"""A tool for each operation that has a toolset."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from keryx import __version__
from keryx.model.errors import InvalidInput, KeryxError, NotFound
from keryx.model.principal import Role
from keryx.model.record import printable
from keryx.operations import OPERATIONS, Operation

DEFAULT_TOOLSETS = ("tasks",)
_INSTRUCTIONS = (
    "Keryx runs a coding agent on a copy of a folder and checks the result itself. Give task_run a narrow goal, an "
    "absolute workspace path, and checks that fail now and pass once the goal is met. Only the verdict `verified` "
    "means done. A person brings a result into the folder with `keryx apply ID`."
)
Context = ServerRequestContext[Any, Any]


@dataclass(frozen=True)
class Visitor:
    """Whoever sent one request."""

    role: Role
    toolsets: Sequence[str]
    call: Callable[[Operation[Any], Mapping[str, Any]], Awaitable[Any]]


def chosen_toolsets(names: str | None) -> list[str]:
    known = {operation.toolset for operation in OPERATIONS if operation.toolset}
    chosen = [name.strip() for name in names.split(",")] if names else list(DEFAULT_TOOLSETS)
    if unknown := set(chosen) - known:
        raise InvalidInput(f"there is no toolset {min(unknown)[:50]!r}; there is: {', '.join(sorted(known))}")
    return chosen


def create_server(visitor_of: Callable[[Context], Visitor]) -> Server[Any]:
    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        visitor = visitor_of(context)
        offered = [each for each in OPERATIONS if each.toolset in visitor.toolsets and each.permits(visitor.role)]
        return types.ListToolsResult(tools=[_tool(operation) for operation in offered])

    async def call_tool(context: Context, request: types.CallToolRequestParams) -> types.CallToolResult:
        visitor = visitor_of(context)
        operation = next(
            (each for each in OPERATIONS if each.name == request.name and each.toolset in visitor.toolsets), None
        )
        try:
            if operation is None:
                raise NotFound(f"there is no tool {request.name[:100]!r}")
            answer = await visitor.call(operation, request.arguments or {})
        except KeryxError as error:
            return types.CallToolResult(content=[types.TextContent(text=printable(str(error)))], is_error=True)
        text = json.dumps(answer, ensure_ascii=False, separators=(",", ":"))
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=answer)

    return Server(
        "keryx", version=__version__, instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )


def _tool(operation: Operation[Any]) -> types.Tool:
    annotations = types.ToolAnnotations(
        read_only_hint=operation.permission == "read",
        destructive_hint=operation.destructive,
        idempotent_hint=operation.idempotent,
        open_world_hint=operation.runs_an_agent,
    )
    return types.Tool(
        name=operation.name,
        description=operation.description,
        input_schema=operation.input_schema,
        annotations=annotations,
    )
