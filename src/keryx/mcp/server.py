"""The MCP server behind every transport, and its resources."""

import re
from functools import partial
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from keryx import __version__
from keryx.core.errors import KeryxError, NotFound
from keryx.mcp.tools import CallerOf, Context, call_tool, list_tools, serve_task_handles
from keryx.tasks.operations import TASK_EVIDENCE, TASK_LIST, EvidencePage, Part
from keryx.tasks.summaries import TaskPage

_INSTRUCTIONS = (
    "Keryx runs a coding agent on a copy of a folder and checks the result itself. Give task_run a narrow goal, an "
    "absolute workspace path, and checks: the project's tests, or a command that fails until the goal is met. Only the "
    "verdict `verified` means done. A person brings a result into the folder with `keryx apply ID`."
)
PAGE_CHARACTERS = 200_000
_PARTS: dict[str, tuple[Part, str, str]] = {
    "diff": ("diff", "text/x-diff", "The change, against the base"),
    "transcript": ("atif", "application/json", "The agent's tool calls and report, as ATIF"),
    "receipt": ("receipt", "application/json", "The verdict, signed, in a DSSE envelope"),
}
_URI = re.compile(rf"(keryx://tasks/([0-9a-z-]+)/({'|'.join(_PARTS)}))(?:\?offset=([0-9]{{1,12}}))?")
_NOT_FOUND_BEFORE_2026 = -32002


def create_server(caller_of: CallerOf) -> Server[Any]:
    server: Server[Any] = Server(
        "keryx",
        version=__version__,
        instructions=_INSTRUCTIONS,
        get_tool_input_schema=lambda _name: None,  # no parameter travels in a header, so a call need not list tools
        on_list_tools=partial(list_tools, caller_of),
        on_call_tool=partial(call_tool, caller_of),
        on_list_resources=partial(list_resources, caller_of),
        on_list_resource_templates=list_templates,
        on_read_resource=partial(read_resource, caller_of),
    )
    server.middleware.clear()  # the SDK's tracing, which nothing here collects
    serve_task_handles(server, caller_of)
    return server


async def list_templates(
    _context: Context, _: types.PaginatedRequestParams | None
) -> types.ListResourceTemplatesResult:
    templates = [
        types.ResourceTemplate(
            name=name, uri_template=f"keryx://tasks/{{task_id}}/{name}", mime_type=mime, description=what
        )
        for name, (_part, mime, what) in _PARTS.items()
    ]
    return types.ListResourceTemplatesResult(resource_templates=templates)


async def list_resources(
    caller_of: CallerOf, context: Context, params: types.PaginatedRequestParams | None
) -> types.ListResourcesResult:
    """List only the latest verdicts' resources, since clients fetch every page. Templates reach the rest."""
    caller = await caller_of(context)
    if not (caller.hub_is_up and TASK_LIST.is_open_to(caller.principal)):
        return types.ListResourcesResult(resources=[])
    try:
        page = TaskPage.model_validate(await caller.call(TASK_LIST, {"status": "finished"}))
    except KeryxError as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None
    resources = [
        types.Resource(
            uri=f"keryx://tasks/{task.id}/{name}",
            name=f"{task.id}-{name}",
            description=f"{what}. Task {task.id} is {task.verdict}.",
            mime_type=mime,
        )
        for task in page.tasks
        for name, (_part, mime, what) in _PARTS.items()
    ]
    return types.ListResourcesResult(resources=resources)


async def read_resource(
    caller_of: CallerOf, context: Context, params: types.ReadResourceRequestParams
) -> types.ReadResourceResult:
    """Read a resource. A long one comes in pages of plain text, each with a last item that names the next."""
    try:
        if (found := _URI.fullmatch(params.uri)) is None:
            raise NotFound("there is no such resource; see the resource templates")
        (part, mime, _), offset = _PARTS[found[3]], int(found[4] or 0)
        asked = {"task_id": found[2], "part": part, "offset": offset, "limit": PAGE_CHARACTERS}
        page = EvidencePage.model_validate(await (await caller_of(context)).call(TASK_EVIDENCE, asked))
    except KeryxError as error:
        missing = (
            types.INVALID_PARAMS if context.protocol_version in MODERN_PROTOCOL_VERSIONS else _NOT_FOUND_BEFORE_2026
        )
        code = missing if error.http_status < 429 else types.INTERNAL_ERROR
        raise MCPError(code, str(error), {"uri": params.uri[:500]}) from None
    is_whole = len(page.text) == page.total
    contents = [
        types.TextResourceContents(uri=params.uri, mime_type=mime if is_whole else "text/plain", text=page.text)
    ]
    if page.next_offset is not None:
        rest = f"{found[1]}?offset={page.next_offset}"
        contents.append(types.TextResourceContents(uri=rest, mime_type="text/plain", text=f"It goes on at {rest}"))
    return types.ReadResourceResult(contents=list(contents))
