"""The REST API, the console, MCP and OAuth as one ASGI application."""

import asyncio
import gc
import importlib
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from keryx.api.hitly import hitly_routes
from keryx.api.routes import create_app
from keryx.app.hub import Hub
from keryx.app.web import MCP_PATHS, HttpGuard
from keryx.compat.hermes_satellite.tools import TOOLSET
from keryx.compat.hermes_satellite.variables import Bridge
from keryx.console.routes import console_routes

_OAUTH_PATHS = ("/.well-known/", "/authorize", "/token", "/register", "/revoke")


class HubApplication:
    """Routes requests. MCP and OAuth load at their first request: their library takes 25 MB and half a second."""

    def __init__(self, hub: Hub, guard: HttpGuard, bridge: Bridge | None) -> None:
        self._hub, self._guard, self._bridge = hub, guard, bridge
        self._app = app = create_app(hub, guard)
        if bridge:
            app.router.routes.insert(0, bridge.health_route)
        app.include_router(hitly_routes(hub, guard))
        app.include_router(console_routes(hub, guard))
        self._mcp: asyncio.Future[ASGIApp] = asyncio.get_running_loop().create_future()
        self._mcp_task: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_mcp = scope["type"] == "http" and scope["path"] in MCP_PATHS
        if (is_mcp or scope["path"].startswith(_OAUTH_PATHS)) and not self._mcp.done():
            self._mcp_task = self._mcp_task or asyncio.create_task(self._run_mcp())
            either: list[asyncio.Future[Any]] = [self._mcp, self._mcp_task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        # MCP gets the most requests, and needs nothing of FastAPI's.
        await (self._mcp.result() if is_mcp else self._app)(scope, receive, send)

    async def _run_mcp(self) -> None:
        await asyncio.to_thread(importlib.import_module, "keryx.mcp.http")
        from keryx.api.oauth import oauth_routes
        from keryx.mcp.http import McpEndpoint

        self._app.include_router(oauth_routes(self._hub.connectors))
        async with (endpoint := McpEndpoint(self._hub, self._guard, TOOLSET if self._bridge else None)).running():
            gc.freeze()
            self._mcp.set_result(endpoint)
            await asyncio.Event().wait()
