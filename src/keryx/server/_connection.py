"""Uvicorn's HTTP connection, with the time limit that it lacks."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

HEADER_SECONDS = 20


class Connection(H11Protocol):
    """Closes when, with no request being answered, the next one's headers have not ended in time.

    That covers a client that sends nothing, one that trickles its headers, and the rest of a body that the answer
    did not wait for. A request that is being answered is left alone: its handler limits the body and the wait.
    """

    _timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(HEADER_SECONDS, self._close_if_idle)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        if not self.transport.is_closing():
            self._timer = self.loop.call_later(HEADER_SECONDS, self._close_if_idle)
        super().on_response_complete()

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._timer.cancel()
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()  # an answer that is still being sent is sent first
