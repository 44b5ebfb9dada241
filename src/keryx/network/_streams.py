"""Making a TCP connection, and copying between two."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Sequence

from keryx.model.network import Address

_CONNECT_SECONDS = 30
_HEAD_START_SECONDS = 0.25
_CHUNK_BYTES = 1 << 18


async def connect_to_first(addresses: Sequence[Address], port: int) -> socket.socket:
    """Each address gets a head start on the next (RFC 8305).

    The client cannot do this itself: to it, the first address that it tries seems to answer.
    """
    waiting, tries = list(addresses), set[asyncio.Task[socket.socket]]()
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            while waiting or tries:
                if waiting:
                    tries.add(asyncio.create_task(_connect(waiting.pop(0), port)))
                patience = _HEAD_START_SECONDS if waiting else None
                for ended in (await asyncio.wait(tries, timeout=patience, return_when=asyncio.FIRST_COMPLETED))[0]:
                    tries.remove(ended)
                    if ended.exception() is None:
                        return ended.result()
        raise ConnectionRefusedError
    finally:
        for loser in tries:
            if not loser.cancel() and not loser.cancelled() and loser.exception() is None:
                loser.result().close()


async def _connect(address: Address, port: int) -> socket.socket:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    server = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        await asyncio.get_running_loop().sock_connect(server, (str(address), port))
    except BaseException:
        server.close()
        raise
    return server


async def join(client: socket.socket, server: socket.socket, sent: asyncio.Event) -> None:
    """Copy both ways until both have ended. `sent` is set once the server has all that the client wrote."""

    async def upload() -> None:
        await _copy(client, server)
        sent.set()

    try:
        async with asyncio.TaskGroup() as directions:
            directions.create_task(upload())
            directions.create_task(_copy(server, client))
    except* OSError:  # a stream that broke must not look complete
        abort(client)
        abort(server)


async def _copy(source: socket.socket, target: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    target.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    while chunk := await loop.sock_recv(source, _CHUNK_BYTES):
        try:
            await loop.sock_sendall(target, chunk)
        except ConnectionError:
            return  # the other direction may still have an early answer to read, such as HTTP's 413
        await asyncio.sleep(0)  # neither call yields while there is data, and other connections must have their turn
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def abort(connection: socket.socket) -> None:
    """Make its closing a reset."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
