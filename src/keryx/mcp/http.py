"""MCP over Streamable HTTP, and over the older pair of SSE routes. Every request carries a bearer token."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from keryx.actions.operations import ACTION_TOOLS, ActionTools
from keryx.app.hub import Hub
from keryx.app.web import MCP_PATHS, HttpGuard, request_body
from keryx.compat.hermes_satellite.tools import TOOLSET
from keryx.core.errors import KeryxError, TooMany
from keryx.core.operations import MAX_REQUEST_BYTES, Operation
from keryx.core.principals import Caller
from keryx.mcp.caller import Context, McpCaller, chosen_toolsets
from keryx.mcp.server import create_server
from keryx.mcp.streams import Streams, replay
from keryx.mcp.tools import answers_at_once
from keryx.runners.instructions import ActionTool

_, _SSE_PATH, _MESSAGES_PATH = MCP_PATHS
_STALLED_SECONDS = 1


class McpEndpoint:
    """An ASGI application. It keeps no session, so a client's connection outlives a restart of the hub."""

    def __init__(self, hub: Hub, guard: HttpGuard, default_toolsets: str | None = None) -> None:
        self._hub, self._guard, self._default_toolsets = hub, guard, default_toolsets
        server = create_server(_caller_of)
        # A stream costs twice the CPU of a plain answer, so only what may take a while gets one.
        self._plain = StreamableHTTPSessionManager(server, stateless=True, json_response=True)
        self._streaming = StreamableHTTPSessionManager(server, stateless=True)
        self._streams = Streams()
        self._stalled: Counter[str] = Counter()
        self._sse = SseServerTransport(_MESSAGES_PATH, max_request_body_size=MAX_REQUEST_BYTES)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._plain.run(), self._streaming.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            await self._serve(request, send)
        except KeryxError as error:  # before anything was sent
            await (await self._guard.refuse(request, error))(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _serve(self, request: Request, send: Send) -> None:
        scope, receive = request.scope, request.receive
        await self._guard.check_address(request)
        caller = Caller(principal=self._guard.authenticate(request, for_mcp=True), over_mcp=True)
        wanted = request.query_params.get("toolsets") if scope["query_string"] else None
        scope["keryx.mcp_caller"] = self._mcp_caller(caller, chosen_toolsets(wanted or self._default_toolsets))
        if scope["path"] in (_SSE_PATH, _MESSAGES_PATH):
            await self._serve_sse(request, caller, send)
        elif request.method == "GET" and (last_event_id := request.headers.get("Last-Event-ID")):
            await self._streams.resume(last_event_id, caller.principal)(scope, receive, send)
        else:
            await self._serve_call(request, caller, send)

    async def _serve_call(self, request: Request, caller: Caller, send: Send) -> None:
        scope, body = request.scope, await request_body(request)
        version = request.headers.get("MCP-Protocol-Version", HANDSHAKE_PROTOCOL_VERSIONS[0])
        # Hermes Satellite's watcher reads nothing but `data:` lines.
        if not (scope["keryx.mcp_caller"].has(TOOLSET) or _may_take_a_while(body)):
            await self._plain.handle_request(scope, replay(body, request.receive), send)
        elif version in HANDSHAKE_PROTOCOL_VERSIONS:
            response = await self._streams.start(self._streaming.handle_request, scope, body, caller.principal, version)
            await response(scope, request.receive, send)
        else:  # later revisions have task handles in place of resuming
            await self._streaming.handle_request(scope, replay(body, request.receive), send)

    async def _serve_sse(self, request: Request, caller: Caller, send: Send) -> None:
        scope, who = request.scope, caller.principal
        # With this, the SDK takes messages for a connection only from whoever opened it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=who.key, scopes=[]))
        if scope["path"] == _MESSAGES_PATH or request.method != "GET":
            if self._stalled[who.key]:
                raise TooMany("an SSE stream of yours is not being read, so its answers are piling up")
            await self._sse.handle_post_message(scope, request.receive, send)
            return

        async def watched(message: Message) -> None:
            sending = asyncio.ensure_future(send(message))
            try:
                if not (await asyncio.wait([sending], timeout=_STALLED_SECONDS))[0]:
                    self._stalled[who.key] += 1
                    sending.add_done_callback(lambda _: self._stalled.subtract([who.key]))
                await sending
            finally:
                sending.cancel()

        with self._guard.stream_of(who):
            async with self._sse.connect_sse(scope, request.receive, watched) as (incoming, outgoing):
                opener: McpCaller = scope["keryx.mcp_caller"]  # the toolsets are in this request's address alone

                async def caller_of(_: Context) -> McpCaller:
                    return opener

                server = create_server(caller_of)
                await server.run(incoming, outgoing, server.create_initialization_options())

    def _mcp_caller(self, caller: Caller, toolsets: Sequence[str] | None) -> McpCaller:
        async def call(operation: Operation[Any], arguments: Mapping[str, Any]) -> Any:
            return await self._hub.call(operation, caller, arguments)

        async def action_tools() -> Sequence[ActionTool]:
            return ActionTools.model_validate(await call(ACTION_TOOLS, {})).tools

        return McpCaller(caller.principal, toolsets, call, action_tools)


def _may_take_a_while(body: bytes) -> bool:
    """Whether a request may wait or report progress. An unreadable one is left for the SDK to refuse."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        if (message := from_json(body))["method"] == "tools/call":
            params = message["params"]
            return "progressToken" in (params.get("_meta") or ()) or not answers_at_once(
                params["name"], params.get("arguments")
            )
    return False


async def _caller_of(context: Context) -> McpCaller:
    assert context.request is not None
    mcp_caller: McpCaller = context.request.scope["keryx.mcp_caller"]
    return mcp_caller
