"""The record of the destinations that a sandbox was refused."""

import array
import contextlib
import socket
import struct
from ipaddress import ip_address

from keryx.sandbox.network.host import listening
from keryx.sandbox.network.namespace import IPV4, IPV6
from keryx.sandbox.network.settings import LOCALHOST, Address, RefusedConnection

_MAX_REFUSED = 50
_MAX_CLOSED_PORTS = 1_024
_PACKETS_AT_ONCE = 1_024
_SO_ATTACH_FILTER = 26
_RESET, _ACCEPT = 0x14, 0x12  # TCP's flags in the two answers to a new connection
_TCP_OFFSET = {socket.AF_INET: 20, socket.AF_INET6: 0}  # only IPv4's raw sockets give the IP header


class Refusals:
    """Collects refused connections: those that the relay reports, and loopback ones, seen on a raw socket."""

    def __init__(self) -> None:
        self._refused: dict[tuple[str, int], RefusedConnection] = {}
        self._closed_ports: dict[tuple[Address, int], None] = {}
        self._taps: list[socket.socket] = []

    def add(self, name: str | None, address: Address, port: int) -> None:
        if len(self._refused) < _MAX_REFUSED:
            host = name or str(address)
            self._refused.setdefault((host, port), RefusedConnection(host=host, port=port, address=str(address)))

    def watch(self, tap: socket.socket) -> None:
        """Take a raw TCP socket, and have the kernel give it only the answers to new connections."""
        load_byte, load_word, jump_if_equal, finish = 0x30, 0x20, 0x15, 0x06
        start = _TCP_OFFSET[tap.family]
        steps = [
            (load_byte, 0, 0, start + 13),
            (jump_if_equal, 3, 0, _ACCEPT),
            (jump_if_equal, 0, 3, _RESET),
            (load_word, 0, 0, start + 4),
            (jump_if_equal, 0, 1, 0),  # a reset with another sequence number ends a connection that was made
            (finish, 0, 0, start + 20),
            (finish, 0, 0, 0),
        ]
        program = array.array("B", b"".join(struct.pack("HBBI", *step) for step in steps))
        tap.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(steps), program.buffer_info()[0]))
        self._taps.append(tap)

    def read(self, tap: socket.socket) -> None:
        with contextlib.suppress(OSError):
            for _ in range(_PACKETS_AT_ONCE):
                packet, (source, *_) = tap.recvfrom(64)
                port, flags = struct.unpack_from("!H11xB", packet, _TCP_OFFSET[tap.family])
                if not ip_address(source).is_loopback:
                    continue
                if flags == _ACCEPT:  # it was waiting for a server of its own
                    for address in (ip_address(source), IPV4.loopback, IPV6.loopback):
                        self._closed_ports.pop((address, port), None)
                elif len(self._closed_ports) < _MAX_CLOSED_PORTS:
                    self._closed_ports[ip_address(source), port] = None

    def closed_ports(self) -> list[tuple[Address, int]]:
        """List the places on the sandbox's loopback that were called, and where nothing has answered since."""
        for tap in self._taps:
            self.read(tap)
        return list(self._closed_ports)

    def settle(self) -> None:
        """Record as refused each closed port of the sandbox's loopback at which the host has a server."""
        servers = listening() if self.closed_ports() else set()
        for address, port in self._closed_ports:
            if any(port == other and (bound == address or bound.is_unspecified) for bound, other in servers):
                self.add(LOCALHOST if address in (IPV4.loopback, IPV6.loopback) else None, address, port)
        self._closed_ports.clear()

    def take(self) -> list[RefusedConnection]:
        refused, self._refused = list(self._refused.values()), {}
        return refused
