"""A sandbox's network namespace: sockets in it, and the rules that send its traffic to the relay.

The namespace gets a default route, and rules that redirect what would leave it to the relay's port.

For IPv4 it is what these commands would do. It speaks netlink itself, so that neither program has to be installed.

    nft add table ip keryx
    nft add chain ip keryx out '{ type nat hook output priority 0; }'
    nft add rule ip keryx out udp dport 53 redirect to :RELAY_PORT
    nft add rule ip keryx out tcp dport 53 redirect to :RELAY_PORT
    nft add rule ip keryx out meta l4proto tcp ip daddr != 127.0.0.0/8 ip daddr != OWN redirect to :RELAY_PORT
    ip address add OWN dev lo
    ip route add default dev lo

None of this confines the sandbox. Its namespace has no way out, so without these rules it reaches nothing.
The numbers are those of linux/netlink.h, linux/rtnetlink.h and linux/netfilter/nf_tables.h.
"""

import array
import contextlib
import errno
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from keryx.sandbox.network.settings import Address

Kind = tuple[int, int, int]
"""A socket's family, type and protocol."""
_ANSWER_SECONDS = 30
RELAY_PORT = 1_019
"""Below 1024, where a sandbox can have no server of its own."""
DNS_PORT = 53
NETLINK_ROUTE, NETLINK_NETFILTER = 0, 12
_REQUEST, _ACK, _CREATE, _APPEND, _NESTED = 0x1, 0x4, 0x400, 0x800, 0x8000
_NEW_ADDRESS, _NEW_ROUTE, _LOOPBACK_INDEX = 20, 24, 1
_NFTABLES, _BATCH_BEGIN, _BATCH_END, _NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 10, 16, 17, 0, 3, 6
_OUTPUT_HOOK, _REGISTER, _TRANSPORT_PROTOCOL, _NETWORK_HEADER, _TRANSPORT_HEADER = 3, 1, 16, 1, 2
_SO_ORIGINAL_DST = 80
_TABLE, _CHAIN = b"keryx\0", b"out\0"
_LOOPBACK_UP_SECONDS = 10


class _SocketMaker:
    """The one helper process, started at its first use and again if it has died."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def send(self, request: bytes, descriptors: list[int]) -> None:
        with self._lock:
            if self._running is None or self._running[0].poll() is not None:
                self._running = self._start()
            socket.send_fds(self._running[1], [request], descriptors)

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        if self._running:
            self._running[1].close()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        argv = [sys.executable, "-I", "-S", str(Path(__file__).with_name("socket_maker.py"))]
        with theirs:
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, cwd="/", env={}, start_new_session=True
            )
        return process, ours


_MAKER = _SocketMaker()


class Namespace:
    def __init__(self, pid: int) -> None:
        self._descriptor = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        if os.path.samestat(os.fstat(self._descriptor), Path("/proc/thread-self/ns/net").stat()):
            self.close()
            raise OSError(errno.EINVAL, "the process shares the host's network")

    def entered(self) -> "contextlib.closing[Inside]":
        return contextlib.closing(Inside(self._descriptor))

    def close(self) -> None:
        os.close(self._descriptor)


class Inside:
    """A helper inside a namespace, from the first request until it is closed. Each costs a fork, so share one."""

    def __init__(self, namespace: int) -> None:
        self._namespace = namespace
        self._connection: socket.socket | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def sockets(self, *kinds: Kind) -> list[socket.socket]:
        """Open non-blocking sockets there."""
        if self._connection is None:
            self._connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                _MAKER.send(b"enter", [self._namespace, theirs.fileno()])
            self._connection.settimeout(_ANSWER_SECONDS)
        self._connection.send(json.dumps(kinds).encode())
        room = socket.CMSG_LEN(4 * len(kinds))
        try:  # socket.recv_fds ignores its flags, and the descriptors must not pass to a child
            answer, rights, _, _ = self._connection.recvmsg(16, room, socket.MSG_CMSG_CLOEXEC)
        except TimeoutError:
            self.close()  # or its late answer would pass for that of the next request
            raise
        made = [socket.socket(fileno=each) for _, _, data in rights for each in array.array("i", data)]
        for each in made:
            each.setblocking(False)
        if len(made) == len(kinds):
            return made
        for each in made:
            each.close()
        number = (int(answer) or errno.EMFILE) if answer else errno.ECHILD
        raise OSError(number, os.strerror(number))


@dataclass(frozen=True)
class Family:
    number: socket.AddressFamily
    loopback: Address
    loopback_prefix: bytes
    own: Address
    """The sandbox's address. Resolvers ignore a family of which the machine has none."""
    destination_offset: int
    """The destination address's offset in the IP header."""
    route_type: int
    """Unicast for IPv4. IPv6 rejects whatever is routed to `lo` unless the route is local."""


IPV4 = Family(socket.AF_INET, ip_address("127.0.0.1"), b"\x7f", ip_address("192.0.0.8"), 16, 1)
IPV6 = Family(socket.AF_INET6, ip_address("::1"), ip_address("::1").packed, ip_address("fd6b:6572:7978::8"), 24, 2)


def add_rules(netfilter: socket.socket, family: Family) -> None:
    tcp, udp = (_protocol_is(each) for each in (socket.IPPROTO_TCP, socket.IPPROTO_UDP))
    dns = _header_has(_TRANSPORT_HEADER, 2, struct.pack("!H", DNS_PORT))
    outward = b"".join(
        _header_has(_NETWORK_HEADER, family.destination_offset, own, negated=True)
        for own in (family.loopback_prefix, family.own.packed)
    )
    port = _nested(2, _attribute(1, struct.pack("!H", RELAY_PORT)))
    redirect = _expression("immediate", _numbers(_REGISTER), port) + _expression("redir", _numbers(_REGISTER))
    table, hook = _attribute(1, _TABLE), _nested(4, _numbers(_OUTPUT_HOOK, 0))
    changes = [(_NEW_TABLE, table), (_NEW_CHAIN, table + _attribute(3, _CHAIN) + hook + _attribute(7, b"nat\0"))]
    changes += [
        (_NEW_RULE, table + _attribute(2, _CHAIN) + _nested(4, match + redirect))
        for match in (udp + dns, tcp + dns, tcp + outward)
    ]
    head, batch = struct.pack("!BxH", family.number, 0), struct.pack("!xxH", _NFTABLES)
    messages = [_message(_NFTABLES << 8 | kind, _ACK | _CREATE | _APPEND, head + body) for kind, body in changes]
    _request(netfilter, messages, _message(_BATCH_BEGIN, 0, batch), _message(_BATCH_END, 0, batch))


def add_route(routing: socket.socket, family: Family) -> None:
    no_duplicate_detection, main_table, static = 0x2, 254, 4
    route = struct.pack("=8BI", family.number, 0, 0, 0, main_table, static, 0, family.route_type, 0)
    route += _attribute(4, struct.pack("=I", _LOOPBACK_INDEX))
    deadline = time.monotonic() + _LOOPBACK_UP_SECONDS
    while True:  # until bubblewrap has brought `lo` up, which it insists on doing itself
        try:
            _request(routing, [_message(_NEW_ROUTE, _ACK | _CREATE, route)])
            break
        except OSError as error:
            if error.errno != errno.ENETDOWN or time.monotonic() > deadline:
                raise
            time.sleep(0.001)
    address = struct.pack("=4BI", family.number, family.own.max_prefixlen, no_duplicate_detection, 0, _LOOPBACK_INDEX)
    _request(routing, [_message(_NEW_ADDRESS, _ACK | _CREATE, address + _attribute(2, family.own.packed))])


def original_destination(connection: socket.socket) -> tuple[Address, int]:
    """Return where an accepted connection was going before it was redirected."""
    if connection.family == socket.AF_INET:
        port, address = struct.unpack("!2xH4s8x", connection.getsockopt(socket.IPPROTO_IP, _SO_ORIGINAL_DST, 16))
    else:
        port, address = struct.unpack("!2xH4x16s4x", connection.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28))
    return ip_address(address), port


def _protocol_is(protocol: int) -> bytes:
    return _expression("meta", _numbers(_REGISTER, _TRANSPORT_PROTOCOL)) + _compare(bytes([protocol]), negated=False)


def _header_has(header: int, offset: int, value: bytes, *, negated: bool = False) -> bytes:
    return _expression("payload", _numbers(_REGISTER, header, offset, len(value))) + _compare(value, negated=negated)


def _compare(value: bytes, *, negated: bool) -> bytes:
    return _expression("cmp", _numbers(_REGISTER, negated), _nested(3, _attribute(1, value)))


def _expression(name: str, *attributes: bytes) -> bytes:
    return _nested(1, _attribute(1, f"{name}\0".encode()) + _nested(2, b"".join(attributes)))


def _numbers(*values: int) -> bytes:
    """Encode numbers as the netlink attributes 1, 2 and so on."""
    return b"".join(_attribute(kind, struct.pack("!I", value)) for kind, value in enumerate(values, 1))


def _nested(kind: int, attributes: bytes) -> bytes:
    return _attribute(kind | _NESTED, attributes)


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _message(kind: int, flags: int, body: bytes) -> bytes:
    return struct.pack("=IHHII", 16 + len(body), kind, _REQUEST | flags, 0, 0) + body


def _request(netlink: socket.socket, messages: Sequence[bytes], before: bytes = b"", after: bytes = b"") -> None:
    """Send netlink messages, and raise the first error. The kernel has answered them all when `sendto` returns."""
    netlink.sendto(b"".join([before, *messages, after]), (0, 0))
    for _ in messages:
        if number := -struct.unpack_from("=i", netlink.recv(4_096), 16)[0]:
            raise OSError(number, os.strerror(number))
