"""Response streams that a client can resume with Last-Event-ID.

The SDK resumes only within a session, which a restart of the hub would end, and its event store
names streams by request id alone, which different clients share. So a call runs on by itself here,
and its response is a reader of what it has sent so far.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope

from keryx.core.errors import NotFound
from keryx.core.principals import Principal

logger = logging.getLogger(__name__)
KEPT_SECONDS, KEPT_STREAMS, KEPT_BYTES = 300, 1_000, 16 << 20
_HEADERS = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
_PING_SECONDS = 15
_FIRST_TO_TAKE_EMPTY_EVENTS = "2025-11-25"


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
