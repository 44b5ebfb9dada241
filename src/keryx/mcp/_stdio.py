"""MCP over stdio. The work is the hub's, so it outlives this process."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anyio
from mcp.server.stdio import stdio_server

from keryx.client import Client
from keryx.mcp._tools import Visitor, chosen_toolsets, create_server
from keryx.model.home import Home
from keryx.operations import Operation


def serve_stdio(home: Home, toolsets: str | None) -> None:
    client = Client(home, "agent")

    async def call(operation: Operation[Any], arguments: Mapping[str, Any]) -> Any:
        if isinstance(workspace := arguments.get("workspace"), str) and workspace:
            arguments = {**arguments, "workspace": str(Path(workspace).absolute())}
        return await anyio.to_thread.run_sync(client.call_json, operation, arguments, abandon_on_cancel=True)

    visitor = Visitor("agent", chosen_toolsets(toolsets), call)
    server = create_server(lambda _context: visitor)

    async def serve() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(serve)
