"""Streams the journal over SSE and a WebSocket.

Each reader pulls its next page only when it has taken the last, so a slow one holds no more than a
page and stalls nobody. Its token is checked for every page.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse
from starlette.requests import HTTPConnection

from keryx.app.operations import Service
from keryx.app.web import HttpGuard
from keryx.core.errors import KeryxError
from keryx.core.principals import Caller
from keryx.tasks.views.operations import EVENTS_READ

_QUIET_SECONDS = 15
_POLICY_VIOLATION = 1008


def add_event_streams(app: FastAPI, service: Service, guard: HttpGuard, openapi: dict[str, Any]) -> None:
    async def page(connection: HTTPConnection, after: object, wait: float) -> Any:
        asked = {**connection.query_params, "wait_seconds": wait} | ({} if after is None else {"after": after})
        found = await service.call(EVENTS_READ, Caller(principal=guard.authenticate(connection)), asked)
        guard.authenticate(connection)  # it may have been revoked during the wait
        return found

    async def pages(connection: HTTPConnection, latest: Any) -> AsyncIterator[Any]:
        while True:
            yield latest
            await asyncio.sleep(0)  # a long backlog must not keep the loop to itself
            latest = await page(connection, latest["cursor"], _QUIET_SECONDS)

    async def as_sse(request: Request, first: Any) -> AsyncIterator[str]:
        try:
            async for each in pages(request, first):
                events = [f"id: {event['seq']}\ndata: {json.dumps(event)}\n\n" for event in each["events"]]
                # With an id, a reader that began from now and is cut off before its first event misses none.
                yield "".join(events) or f": ping\nid: {each['cursor']}\n\n"
        except KeryxError as error:
            yield f"event: error\ndata: {json.dumps({'code': error.code, 'message': str(error)})}\n\n"

    async def counted_stream(connection: HTTPConnection) -> AsyncIterator[None]:
        with guard.stream_of(guard.authenticate(connection)):
            yield

    @app.get("/v1/events/stream", operation_id="events_stream", response_class=StreamingResponse, openapi_extra=openapi)
    async def server_sent(request: Request, _: Annotated[None, Depends(counted_stream)]) -> Response:
        """The events of `GET /v1/events`, with its filters, as server-sent events. It honours Last-Event-ID."""
        first = await page(request, request.headers.get("Last-Event-ID") or None, 0)
        headers = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
        return StreamingResponse(as_sse(request, first), headers=headers, media_type="text/event-stream")

    @app.websocket("/events/ws")
    async def websocket(socket: WebSocket, _: Annotated[None, Depends(counted_stream)]) -> None:
        await guard.check_address(socket)
        first = await page(socket, None, 0)
        start = first["events"][0]["seq"] - 1 if first["events"] else first["cursor"]
        await socket.accept(headers=[(b"Keryx-Cursor", str(start).encode())])

        async def send_all() -> None:
            with contextlib.suppress(WebSocketDisconnect):
                try:
                    async for each in pages(socket, first):
                        for event in each["events"]:
                            await socket.send_json(event)
                except KeryxError as error:
                    await socket.close(_POLICY_VIOLATION, error.code)

        sending = asyncio.create_task(send_all())
        try:
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
        finally:
            sending.cancel()
