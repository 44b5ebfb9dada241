"""The hub's process. It stops as it would crash, so there is one way to recover, and every stop exercises it."""

import asyncio
import contextlib
import gc
import ipaddress
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from types import FrameType
from urllib.parse import urlsplit

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from keryx.app.client import Address
from keryx.app.hub import Hub
from keryx.app.web import HttpGuard
from keryx.compat.hermes_satellite.variables import Bridge
from keryx.core.errors import Conflict, InvalidInput, Unavailable
from keryx.core.files import take_lock, write_atomically
from keryx.core.home import Home
from keryx.sandbox.sandbox import take_children_lock

Application = Callable[[Hub, HttpGuard, Bridge | None], ASGIApp]
"""Puts the HTTP interfaces in front of a hub."""
_OPEN_FILES = 10_240
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
HEADER_SECONDS = 20


def serve(
    home: Home, host: str, port: int, application: Application, *, allow_wildcard: bool, bridge: Bridge | None = None
) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    if (hub_lock := take_lock(home.hub_lock, 0.5)) is None:
        raise Conflict(f"a hub is already running for {home.root}; `keryx stop` ends it")
    os.ftruncate(hub_lock, 0)
    os.write(hub_lock, str(os.getpid()).encode())
    listener = _listen(host, port, allow_wildcard) if port else _listen_anywhere(home, host, allow_wildcard)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # often 1,024, which one principal's waiting calls may fill
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)), hard)
        )
    if (children_lock := take_children_lock(home.children_lock, 30)) is None:
        raise Unavailable(f"a process of the last hub is still alive: it holds {home.children_lock}")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _stop)
    asyncio.run(_serve(home, host, listener, children_lock, application, bridge))


async def _serve(
    home: Home,
    host: str,
    listener: socket.socket,
    children_lock: int,
    make_application: Application,
    bridge: Bridge | None,
) -> None:
    bound, port = listener.getsockname()[:2]
    everywhere = ipaddress.ip_address(bound).is_unspecified
    reachable = _bracketed(("::1" if ":" in bound else "127.0.0.1") if everywhere else bound)
    hub = Hub(home, children_lock, url := f"http://{reachable}:{port}")
    hub.take_bridge_token(bridge.token if bridge else None)
    # Hermes Satellite's clients reach a private address under names that its server was never told.
    any_host = everywhere or (bridge is not None and not ipaddress.ip_address(bound).is_loopback)
    guard = HttpGuard(hub, [*_LOOPBACK_NAMES, bound, host.lower()], any_host=any_host)
    application = make_application(hub, guard, bridge)  # first, so that no recovered task loads modules meanwhile
    await asyncio.to_thread(hub.start)
    tokens = {role: hub.local_token(role) for role in ("admin", "agent")}
    address = Address.model_validate({"url": url, "pid": os.getpid(), "tokens": tokens})
    write_atomically(home.hub_address, address.model_dump_json().encode())
    print(f"Keryx is listening on {address.url} (MCP at /mcp), with its home in {home.root}", file=sys.stderr)
    gc.freeze()  # or each full collection would walk all that was loaded
    settings = uvicorn.Config(
        application, http=TimedHttpProtocol, log_config=None, access_log=False, lifespan="off", ws_max_size=1 << 16
    )
    await _Server(settings).serve([listener])


class _Server(uvicorn.Server):
    async def main_loop(self) -> None:
        """Tick once a second. Uvicorn's own loop wakes ten times a second, to look for a shutdown that never comes."""
        while True:
            await self.on_tick(0)  # sets the Date header
            await asyncio.sleep(1)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        _stop(sig, frame)


def _stop(_number: int, _frame: FrameType | None) -> None:
    """Exit at once. All that was acknowledged is stored, and every child dies with this process."""
    os._exit(0)


def _listen_anywhere(home: Home, host: str, allow_wildcard: bool) -> socket.socket:
    """Listen on the last hub's port if that is free, so that links which were sent still work, or else on any."""
    with contextlib.suppress(OSError, ValueError, Unavailable):
        last = urlsplit(Address.model_validate_json(home.hub_address.read_bytes()).url)
        return _listen(host, last.port or 0, allow_wildcard)
    return _listen(host, 0, allow_wildcard)


def _listen(host: str, port: int, allow_wildcard: bool) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if ipaddress.ip_address(address[0]).is_unspecified and not allow_wildcard:
            raise InvalidInput(f"{host} listens on every network; name one address, or add --allow-wildcard")
        listener = socket.socket(family, kind, protocol)  # with the protocol named, asyncio sets TCP_NODELAY
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(2_048)
    except (OSError, OverflowError) as error:
        raise Unavailable(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}") from None
    return listener


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


class TimedHttpProtocol(H11Protocol):
    """An HTTP connection that closes if the next request's headers do not arrive in time.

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
