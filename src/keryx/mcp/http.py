"""MCP over Streamable HTTP, and over the older pair of SSE routes. Every request carries a bearer token."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keryx.actions.operations import ACTION_TOOLS, ActionTools
from keryx.app.hub import Hub
from keryx.app.web import MCP_PATHS, HttpGuard, request_body
from keryx.compat.hermes_satellite.tools import TOOLSET
from keryx.core.errors import KeryxError, NotFound, TooMany
from keryx.core.operations import MAX_REQUEST_BYTES, Operation
from keryx.core.principals import Caller, Principal
from keryx.mcp.server import create_server
from keryx.mcp.tools import Context, McpCaller, answers_at_once, chosen_toolsets
from keryx.runners.instructions import ActionTool

_, _SSE_PATH, _MESSAGES_PATH = MCP_PATHS
_STALLED_SECONDS = 1
logger = logging.getLogger(__name__)
KEPT_SECONDS, KEPT_STREAMS, KEPT_BYTES = 300, 1_000, 16 << 20
_HEADERS = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
_PING_SECONDS = 15
_FIRST_TO_TAKE_EMPTY_EVENTS = "2025-11-25"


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


@dataclass
class _Stream:
    owner: Principal
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    events: list[bytes] = field(default_factory=list)
    changed: asyncio.Condition = field(default_factory=asyncio.Condition)
    start: Message | None = None
    ended_at: float | None = None

    @property
    def size(self) -> int:
        return sum(map(len, self.events))

    async def take(self, message: Message) -> None:
        """Keep an event that the SDK sent. Each comes in its own message; pings are dropped."""
        if message["type"] == "http.response.start":
            self.start = message
        elif (body := message.get("body")) and not body.startswith(b":"):
            self.events.append(body)
        await self.announce()

    async def announce(self) -> None:
        async with self.changed:
            self.changed.notify_all()

    async def read(self, position: int, *, prime: bool) -> AsyncIterator[bytes]:
        """Yield the events after `position`. The Nth has the id `ID-N`."""
        if prime:
            yield f"id: {self.id}-{position}\r\nretry: 1000\r\ndata:\r\n\r\n".encode()
        while position < len(self.events) or self.ended_at is None:
            if position < len(self.events):
                position += 1
                yield f"id: {self.id}-{position}\r\n".encode() + self.events[position - 1]
            elif not await self._wait_for_change(position):
                yield b": ping\r\n\r\n"

    async def _wait_for_change(self, position: int) -> bool:
        try:
            async with self.changed, asyncio.timeout(_PING_SECONDS):
                return await self.changed.wait_for(lambda: position < len(self.events) or self.ended_at is not None)
        except TimeoutError:
            return False


class Streams:
    """Response streams that a client can resume with Last-Event-ID.

    The SDK resumes only within a session, which a restart of the hub would end, and its event store names streams by
    request id alone, which different clients share. So a call runs on by itself here, and its response is a reader of
    what it has sent so far.
    """

    def __init__(self) -> None:
        self._running: dict[str, tuple[_Stream, asyncio.Task[None]]] = {}
        self._ended: dict[str, _Stream] = {}
        self._bytes = 0

    async def start(self, app: ASGIApp, scope: Scope, body: bytes, owner: Principal, version: str) -> Response:
        stream = _Stream(owner)
        self._running[stream.id] = stream, asyncio.create_task(self._run(app, scope, replay(body), stream))
        async with stream.changed:
            await stream.changed.wait_for(lambda: stream.ended_at is not None or _is_a_stream(stream.start))
        if not _is_a_stream(stream.start):  # the SDK refused the request
            return Response(
                b"".join(stream.events), stream.start["status"] if stream.start else 500, None, "application/json"
            )
        events = stream.read(0, prime=version >= _FIRST_TO_TAKE_EMPTY_EVENTS)
        return StreamingResponse(events, headers=_HEADERS, media_type="text/event-stream")

    def resume(self, last_event_id: str, who: Principal) -> Response:
        self._evict()
        name, _, position = last_event_id.partition("-")
        stream = self._running[name][0] if name in self._running else self._ended.get(name)
        if stream is None or stream.owner != who or position not in map(str, range(len(stream.events) + 1)):
            raise NotFound(
                f"that stream is unknown or expired; streams last {KEPT_SECONDS} s. Its task continues: call task_get"
            )
        return StreamingResponse(
            stream.read(int(position), prime=False), headers=_HEADERS, media_type="text/event-stream"
        )

    async def _run(self, app: ASGIApp, scope: Scope, receive: Receive, stream: _Stream) -> None:
        try:
            await app(scope, receive, stream.take)
        except Exception:
            logger.exception("an MCP call failed")
        finally:
            stream.ended_at = time.monotonic()
            self._ended[stream.id] = self._running.pop(stream.id)[0]
            self._bytes += stream.size
            self._evict()
            await stream.announce()

    def _evict(self) -> None:
        while oldest := next(iter(self._ended.values()), None):
            is_fresh = time.monotonic() - (oldest.ended_at or 0) < KEPT_SECONDS
            if is_fresh and len(self._ended) <= KEPT_STREAMS and self._bytes <= KEPT_BYTES:
                return
            self._bytes -= self._ended.pop(oldest.id).size


def _is_a_stream(start: Message | None) -> bool:
    return start is not None and dict(start["headers"]).get(b"content-type", b"").startswith(b"text/event-stream")


def replay(body: bytes, then: Receive | None = None) -> Receive:
    """Return a receiver for a body that was read already. Without `then`, the client never seems to leave."""
    unread = [body]

    async def receive() -> Message:
        if unread:
            return {"type": "http.request", "body": unread.pop(), "more_body": False}
        return await (then() if then else asyncio.Future())

    return receive
