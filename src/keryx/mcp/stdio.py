"""MCP over stdio. The hub does the work, so tasks outlive this process."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
from mcp.server.stdio import stdio_server

from keryx.actions.operations import ACTION_TOOLS, ActionTools, action_tools
from keryx.app.client import Client, running_hub
from keryx.app.config import read_config
from keryx.app.operations import WHOAMI
from keryx.core.errors import InvalidInput, KeryxError
from keryx.core.home import Home
from keryx.core.operations import Operation
from keryx.core.principals import DEFAULT_PROJECT, Principal
from keryx.mcp.server import create_server
from keryx.mcp.tools import Context, McpCaller, chosen_toolsets
from keryx.runners.instructions import ActionTool

_AN_AGENT = Principal(name="", role="agent", project=DEFAULT_PROJECT)


def serve_stdio(toolsets: str | None) -> None:
    client, chosen = Client("agent", over_mcp=True), chosen_toolsets(toolsets)
    holder: Principal | None = None

    async def call(operation: Operation[Any], arguments: Mapping[str, Any]) -> Any:
        if isinstance(workspace := arguments.get("workspace"), str) and workspace and not client.url:
            arguments = {**arguments, "workspace": str(Path(workspace).absolute())}
        return await anyio.to_thread.run_sync(client.call_json, operation, arguments, abandon_on_cancel=True)

    async def tools_of_hub() -> Sequence[ActionTool]:
        return ActionTools.model_validate(await call(ACTION_TOOLS, {})).tools

    async def tools_in_config() -> Sequence[ActionTool]:
        with contextlib.suppress(InvalidInput):  # a call will report the mistake
            return action_tools(read_config(Home.from_environment()), DEFAULT_PROJECT)
        return ()

    async def caller_of(_: Context) -> McpCaller:
        nonlocal holder
        hub_is_up = bool(client.url or running_hub(Home.from_environment()))
        if client.token and hub_is_up and holder is None:
            with contextlib.suppress(KeryxError):  # a call will report it, where a failed listing is only logged
                holder = Principal.model_validate(await call(WHOAMI, {}))
        return McpCaller(
            holder or _AN_AGENT, chosen, call, tools_of_hub if holder and hub_is_up else tools_in_config, hub_is_up
        )

    server = create_server(caller_of)

    async def serve() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(serve)
