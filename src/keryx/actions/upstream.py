"""Upstream MCP servers, which agents reach only through the gate."""

import contextlib
import json
import os
import re
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from keryx.actions.records import Outcome
from keryx.actions.settings import UpstreamConfig
from keryx.core.errors import KeryxError, Unavailable
from keryx.core.variables import expanded

if TYPE_CHECKING:
    from mcp import Client

_LISTING_SECONDS = 120


@contextlib.asynccontextmanager
async def _connected(config: UpstreamConfig) -> AsyncIterator["Client"]:
    import httpx2
    from mcp import Client, StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    async with contextlib.AsyncExitStack() as stack:
        transport: Any
        if config.command:
            program = StdioServerParameters(
                command=config.command[0], args=list(config.command[1:]), env=config.environment(), cwd="/"
            )
            # What it logs could hold its credentials.
            transport = stdio_client(program, errlog=stack.enter_context(Path(os.devnull).open("w")))  # noqa: SIM115
        else:
            headers = {name: expanded(value) for name, value in config.headers.items()}
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
            transport = streamable_http_client(expanded(config.url or ""), http_client=http)
        # With no rounds of input, the SDK never sends a call a second time.
        client = Client(transport, validate_tool_results=False, input_required_max_rounds=0)
        yield await stack.enter_async_context(client)


def call_upstream(
    config: UpstreamConfig, tool: str, arguments: Mapping[str, Any], meta: Mapping[str, str], timeout: float
) -> Outcome:
    import anyio
    from mcp import ConnectionClosedError, MCPError, RequestTimeoutError, types

    outcome: Outcome | None = None
    sent = False

    async def call() -> None:
        nonlocal outcome, sent
        with anyio.fail_after(timeout):
            async with _connected(config) as client:
                sent = True
                try:
                    result = await client.call_tool(tool, dict(arguments), meta=cast(Any, dict(meta)))
                except MCPError as error:
                    refused = error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
                    if isinstance(error, ConnectionClosedError | RequestTimeoutError) or not refused:
                        raise
                    outcome = Outcome(status="failed", output=error.message)
                    return
                texts = [
                    each.text if isinstance(each, types.TextContent) else f"[{each.type}]" for each in result.content
                ]
                text = "\n".join(texts) or json.dumps(result.structured_content)
                outcome = Outcome(status="failed" if result.is_error else "succeeded", output=text)

    try:
        anyio.run(call)
    except Exception as error:
        if not sent:
            raise Unavailable(f"the upstream server did not start or answer: {_cause(error)}") from None
        return outcome or Outcome(status="unknown", output=f"The call was sent, and no result came: {_cause(error)}")
    assert outcome is not None
    return outcome


def upstream_actions(name: str, config: UpstreamConfig) -> dict[str, dict[str, Any]]:
    """Return the settings that would put each of the server's tools behind the gate."""
    import anyio

    async def list_tools() -> dict[str, dict[str, Any]]:
        actions, cursor = {}, None
        with anyio.fail_after(_LISTING_SECONDS):
            async with _connected(config) as client:
                while True:
                    page = await client.list_tools(cursor=cursor)
                    for tool in page.tools:
                        actions[re.sub(r"[^A-Za-z0-9_-]", "_", tool.name).lstrip("_-")] = {
                            "description": (tool.description or "")[:2_000],
                            "upstream": name,
                            "tool": tool.name,
                            "parameters": _without_nulls({"properties": {}, **tool.input_schema}),
                        }
                    if (cursor := page.next_cursor) is None:
                        return actions

    try:
        return anyio.run(list_tools)
    except Exception as error:
        raise Unavailable(f"the upstream `{name}` did not list its tools: {_cause(error)}") from None


def _without_nulls(node: Any) -> Any:
    """Remove the nulls from a schema, since TOML has none. They occur as a default, or in an enumeration."""
    if isinstance(node, dict):
        return {key: _without_nulls(value) for key, value in node.items() if value is not None}
    return [_without_nulls(item) for item in node if item is not None] if isinstance(node, list) else node


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, KeryxError | OSError) and str(error) else repr(error)
