"""An MCP server with one side effect, to put behind the gate."""

import os
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")


@server.tool()
def deploy(version: str, note: str | None = None) -> str:
    """Roll out a version."""
    with Path(os.environ["LOG"]).open("a") as log:
        log.write(f'{{"version": "{version}"}}\n')
    if version == "crash":
        os._exit(1)
    return f"deployed with {os.environ['SHOP_TOKEN']}"


server.run()
