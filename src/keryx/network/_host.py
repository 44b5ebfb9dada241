"""What the host's own network looks like. It is read anew each time, since a laptop moves between networks."""

import contextlib
import socket
import struct
from collections.abc import Iterator
from ipaddress import ip_address, ip_network
from pathlib import Path

import psutil

from keryx.model.network import Address
from keryx.network._rule import Subnet, unwrapped

_LISTENING = "0A"


def own_subnets() -> list[Subnet]:
    """This machine's addresses. An IPv6 one stands for its /64, since the local network has public addresses too."""
    prefixes = {socket.AF_INET: 32, socket.AF_INET6: 64}
    return [
        ip_network((each.address.partition("%")[0], prefixes[each.family]), strict=False)
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family in prefixes
    ]


def listening() -> set[tuple[Address, int]]:
    """Where the host's TCP servers listen. psutil would read the descriptors of every process for this."""
    found = set()
    for _, local, _, state, *_ in (*_rows("/proc/thread-self/net/tcp")[1:], *_rows("/proc/thread-self/net/tcp6")[1:]):
        if state == _LISTENING:
            address, port = local.split(":")
            words = struct.iter_unpack("!I", bytes.fromhex(address))
            found.add((unwrapped(ip_address(b"".join(struct.pack("=I", *word) for word in words))), int(port, 16)))
    return found


def hosts_file() -> Iterator[tuple[str, Address]]:
    for address, *names in _rows("/etc/hosts"):
        if address != "0.0.0.0":  # a block list, which can be very long
            with contextlib.suppress(ValueError):
                yield from ((name.lower(), ip_address(address)) for name in names)


def name_servers() -> list[str]:
    return _resolver_setting("nameserver")[:3] or ["127.0.0.1"]


def search_domains() -> list[str]:
    return [each.lower().strip(".") for each in _resolver_setting("search") + _resolver_setting("domain")]


def _resolver_setting(name: str) -> list[str]:
    return [value for key, *values in _rows("/etc/resolv.conf") if key == name for value in values]


def _rows(path: str) -> list[list[str]]:
    try:
        lines = Path(path).read_text(errors="replace").splitlines()
    except OSError:
        return []
    return [words for line in lines if (words := line.partition("#")[0].split())]
