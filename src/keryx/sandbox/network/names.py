"""Name lookups of a sandbox: passing them to the host's name servers, and remembering the answers.

The relay sees only addresses. These answers tell it which of them belong to a listed name.
"""

import asyncio
import contextlib
import re
import socket
import struct
from ipaddress import ip_address

from keryx.sandbox.network.host import hosts_file, name_servers, search_domains
from keryx.sandbox.network.namespace import DNS_PORT, IPV4, IPV6
from keryx.sandbox.network.settings import LOCALHOST, Address

_MAX_REMEMBERED = 4_096
_SERVER_SECONDS = 2
_HEADER_BYTES = 12
_SERVER_FAILURE = 0x82
_ADDRESS_RECORDS = {(1, 4), (28, 16)}  # A and AAAA, with their lengths
_LABEL = re.compile(rb"[\w-]+")


class Names:
    """Which names have resolved to which addresses."""

    def __init__(self) -> None:
        self._fixed = [(LOCALHOST, IPV4.loopback), (LOCALHOST, IPV6.loopback), *hosts_file()]
        self._answers: dict[tuple[str, Address], None] = {}

    def learn(self, answer: bytes) -> None:
        with contextlib.suppress(ValueError, IndexError, struct.error):
            name, addresses = addresses_in(answer)
            short = [name.removesuffix(f".{domain}") for domain in search_domains()]
            for pair in ((each, address) for each in (*short, name) for address in addresses):
                self._answers.pop(pair, None)
                self._answers[pair] = None
        while len(self._answers) > _MAX_REMEMBERED:
            del self._answers[next(iter(self._answers))]

    def of(self, address: Address) -> list[str]:
        """List the names that resolved to an address, likeliest first."""
        return [name for name, each in self._pairs() if each == address]

    def alternatives(self, address: Address) -> list[Address]:
        """List `address`, and then the other addresses of its name."""
        name = self.of(address)[:1]
        return list(dict.fromkeys([address, *(each for other, each in self._pairs() if other in name)]))

    def on_loopback(self) -> set[Address]:
        return {address for _, address in self._pairs() if address.is_loopback}

    def _pairs(self) -> list[tuple[str, Address]]:
        return [*self._fixed, *reversed(self._answers)]


def addresses_in(answer: bytes) -> tuple[str, list[Address]]:
    """Parse a DNS answer into the name asked for and its addresses, through any aliases (RFC 1035, 4.1)."""
    (records,) = struct.unpack_from("!H", answer, 6)
    labels, position = _read_name(answer, _HEADER_BYTES)
    if not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("not a host name")
    position, addresses = position + 4, []
    for _ in range(records):
        position = _read_name(answer, position)[1] + 10
        kind, length = struct.unpack_from("!H6xH", answer, position - 10)
        if (kind, length) in _ADDRESS_RECORDS:
            addresses.append(ip_address(struct.unpack_from(f"{length}s", answer, position)[0]))
        position += length
    return b".".join(labels).decode().lower(), addresses


def _read_name(message: bytes, position: int) -> tuple[list[bytes], int]:
    """Read a name's labels up to its end or a pointer. Also returns where the next field starts."""
    labels = []
    while 0 < (length := message[position]) < 64:
        labels.append(message[position + 1 : position + 1 + length])
        position += 1 + length
    return labels, position + (2 if length else 1)


async def look_up(query: bytes, kind: socket.SocketKind) -> bytes | None:
    """Return the first answer from the host's name servers. Only a plain query is passed on, never an update."""
    if len(query) <= _HEADER_BYTES or query[2] & 0xF8 or query[4:6] != b"\0\1":
        return None
    loop, answer = asyncio.get_running_loop(), None
    for server in name_servers():
        with contextlib.suppress(OSError):
            family, _, _, _, address = socket.getaddrinfo(server, DNS_PORT, flags=socket.AI_NUMERICHOST)[0]
            with socket.socket(family, kind | socket.SOCK_NONBLOCK) as upstream:
                async with asyncio.timeout(_SERVER_SECONDS):
                    await loop.sock_connect(upstream, address)
                    await send_message(upstream, query)
                    answer = await receive_message(upstream)
            if answer[3:4] and answer[3] & 0xF in (0, 3):  # found, or known not to exist
                break
    # With no answer at all, the program would wait out its resolver's time limits.
    return answer or query[:2] + bytes([query[2] | 0x80, _SERVER_FAILURE]) + query[4:]


async def send_message(peer: socket.socket, message: bytes) -> None:
    length = struct.pack("!H", len(message)) if peer.type == socket.SOCK_STREAM else b""
    await asyncio.get_running_loop().sock_sendall(peer, length + message)


async def receive_message(peer: socket.socket) -> bytes:
    if peer.type == socket.SOCK_STREAM:
        return await _receive(peer, int.from_bytes(await _receive(peer, 2)))
    return await asyncio.get_running_loop().sock_recv(peer, 1 << 16)


async def _receive(peer: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := await asyncio.get_running_loop().sock_recv(peer, size - len(data))):
            raise ConnectionResetError
        data += chunk
    return data
