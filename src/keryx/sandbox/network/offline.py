"""Noting what a process without a network tried to reach. The process sees no difference."""

import contextlib
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from keryx.sandbox.network.namespace import Namespace
from keryx.sandbox.network.refusals import Refusals

_BUFFER_BYTES = 4 << 20


@dataclass(frozen=True)
class Attempts:
    closed_ports: frozenset[int] = frozenset()
    """The ports of its own loopback that it called, and at which nothing ever answered."""
    went_outside: bool = False
    """It sent a packet to another machine, or to a name server."""


class OfflineWatch:
    def __init__(self, pid: int) -> None:
        """Watch the network namespace of process `pid`. Raises OSError if the kernel does not allow that."""
        self._refusals = Refusals()
        with contextlib.ExitStack() as self._resources:
            namespace = self._resources.enter_context(contextlib.closing(Namespace(pid)))
            self._counters = self._resources.enter_context(Path(f"/proc/{pid}/net/snmp").open())
            with namespace.entered() as inside:
                for family in (socket.AF_INET, socket.AF_INET6):
                    with contextlib.suppress(OSError):  # a kernel without IPv6
                        (tap,) = inside.sockets((family, socket.SOCK_RAW, socket.IPPROTO_TCP))
                        self._resources.enter_context(tap)
                        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
                        self._refusals.watch(tap)
            self._resources = self._resources.pop_all()

    def attempts(self) -> Attempts:
        """Return what was tried, once the process has ended."""
        rows = [re.split(r":? ", line) for line in self._counters.read().splitlines()]
        counters = {
            (names[0], name): value
            for names, values in zip(rows[::2], rows[1::2], strict=True)
            for name, value in zip(names, values, strict=True)
        }
        outside = any(counters[key] != "0" for key in (("Ip", "OutNoRoutes"), ("Udp", "NoPorts")))
        return Attempts(frozenset(port for _, port in self._refusals.closed_ports()), outside)

    def close(self) -> None:
        self._resources.close()
