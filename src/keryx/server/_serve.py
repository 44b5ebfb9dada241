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
from types import FrameType
from urllib.parse import urlsplit

import uvicorn

from keryx.client import Address
from keryx.compat.satellite import Bridge
from keryx.hub import Hub
from keryx.model.errors import Conflict, InvalidInput, Unavailable
from keryx.model.files import take_lock, write_atomically
from keryx.model.home import Home
from keryx.operations.web import Edge
from keryx.sandbox import take_children_lock
from keryx.server._connection import Connection
from keryx.server._doors import Doors

_OPEN_FILES = 10_240
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


def serve(home: Home, host: str, port: int, *, allow_wildcard: bool, bridge: Bridge | None = None) -> None:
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
    asyncio.run(_serve(home, host, listener, children_lock, bridge))


async def _serve(home: Home, host: str, listener: socket.socket, children_lock: int, bridge: Bridge | None) -> None:
    bound, port = listener.getsockname()[:2]
    everywhere = ipaddress.ip_address(bound).is_unspecified
    reachable = _bracketed(("::1" if ":" in bound else "127.0.0.1") if everywhere else bound)
    hub = Hub(home, children_lock, url := f"http://{reachable}:{port}")
    hub.take_bridge_token(bridge.token if bridge else None)
    await asyncio.to_thread(hub.start)
    # Hermes Satellite's clients reach a private address under names that its server was never told.
    any_host = everywhere or (bridge is not None and not ipaddress.ip_address(bound).is_loopback)
    edge = Edge(hub, [*_LOOPBACK_NAMES, bound, host.lower()], any_host=any_host)
    doors, tokens = Doors(hub, edge, bridge), {role: hub.local_token(role) for role in ("admin", "agent")}
    address = Address.model_validate({"url": url, "pid": os.getpid(), "tokens": tokens})
    write_atomically(home.hub_address, address.model_dump_json().encode())
    print(f"Keryx is listening on {address.url} (MCP at /mcp), with its home in {home.root}", file=sys.stderr)
    gc.freeze()  # or each full collection would walk all that was loaded
    settings = uvicorn.Config(
        doors, http=Connection, log_config=None, access_log=False, lifespan="off", ws_max_size=1 << 16
    )
    await _Server(settings).serve([listener])


class _Server(uvicorn.Server):
    async def main_loop(self) -> None:
        """Uvicorn's own wakes ten times a second, to look for a shutdown that never comes."""
        while True:
            await self.on_tick(0)  # sets the Date header
            await asyncio.sleep(1)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        _stop(sig, frame)


def _stop(_number: int, _frame: FrameType | None) -> None:
    """All that was acknowledged is stored, and every child dies with this process."""
    os._exit(0)


def _listen_anywhere(home: Home, host: str, allow_wildcard: bool) -> socket.socket:
    """On the last hub's port if that is free, so that links which were sent still lead here."""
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
