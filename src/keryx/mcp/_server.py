"""The one MCP server behind every transport."""

from functools import partial
from typing import Any

from mcp.server.lowlevel import Server

from keryx import __version__
from keryx.mcp import _resources, _tools
from keryx.mcp._task_handles import serve_task_handles
from keryx.mcp._visitor import VisitorOf

_INSTRUCTIONS = (
    "Keryx runs a coding agent on a copy of a folder and checks the result itself. Give task_run a narrow goal, an "
    "absolute workspace path, and checks: the project's tests, or a command that fails until the goal is met. Only the "
    "verdict `verified` means done. A person brings a result into the folder with `keryx apply ID`."
)


def create_server(visitor_of: VisitorOf) -> Server[Any]:
    server: Server[Any] = Server(
        "keryx",
        version=__version__,
        instructions=_INSTRUCTIONS,
        get_tool_input_schema=lambda _name: None,  # no parameter travels in a header, so a call need not list tools
        on_list_tools=partial(_tools.list_tools, visitor_of),
        on_call_tool=partial(_tools.call_tool, visitor_of),
        on_list_resources=partial(_resources.list_resources, visitor_of),
        on_list_resource_templates=_resources.list_templates,
        on_read_resource=partial(_resources.read_resource, visitor_of),
    )
    server.middleware.clear()  # the SDK's tracing, which nothing here collects
    serve_task_handles(server, visitor_of)
    return server
