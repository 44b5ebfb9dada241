"""The sandbox's network settings, the destinations that they allow, and the record of a refused one."""

import contextlib
import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from keryx.core.records import ONE_OR_MANY, Line, Record

Address = IPv4Address | IPv6Address
LOCALHOST = "localhost"
_SAME_AS_LOCALHOST = tuple(map(ip_network, ("127.0.0.1", "::1", "0.0.0.0", "::")))
_HOST_NAME = re.compile(r"(\*\.)?([\w-]{1,63}\.)*(?!\d+$)[\w-]{1,63}", re.ASCII)
_HOST_AND_PORT = re.compile(r"(?:\[([^\]]+)\]|([^:]+)):([^:]*)")
_SCHEME_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ssh": 22}
_FORMS = "write a host, `host:port`, `*.corp.example`, a range such as `10.0.0.0/8`, or a URL"


_SCHEME_PORTS |= dict.fromkeys(("socks", "socks4", "socks4a", "socks5", "socks5h"), 1080)


@dataclass(frozen=True)
class Destination:
    """A host or a range of addresses, on one port or on all."""

    host: str | IPv4Network | IPv6Network
    """A name is in lower case, and may start with `*.`."""
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Destination":
        """Parse a host, range or URL. Raises ValueError, whose message leaves out any password in a URL."""
        text, port = text.strip(), None
        if "://" in text:
            url = urlsplit(text)
            host, port = url.hostname or "", _SCHEME_PORTS.get(url.scheme) if url.port is None else url.port
        elif found := _HOST_AND_PORT.fullmatch(text):
            host, port = found[1] or found[2], int(found[3]) if found[3].isdecimal() else 0
        else:
            host = text.removeprefix("[").removesuffix("]")
        if port is not None and not 0 < port < 65_536:
            raise ValueError(f"the port of `{host}` must be a number from 1 to 65535")
        destination = cls(_parse_host(host), port)
        if port is None and destination.is_loopback:
            raise ValueError(f"`{host}` needs a port, as in `localhost:5432`: the other ports are the sandbox's own")
        return destination

    @property
    def is_loopback(self) -> bool:
        return self.host == LOCALHOST if isinstance(self.host, str) else self.host.is_loopback

    def covers(self, address: Address, names: set[str]) -> bool:
        """Whether `address` is this destination's host, given the names that have resolved to it."""
        if not isinstance(self.host, str):
            # A wide range, such as 0.0.0.0/0, does not bring the loopback with it.
            return address in self.host and address.is_loopback == self.is_loopback
        if self.host.startswith("*."):
            return any(name.endswith(self.host[1:]) for name in names)
        return self.host in names


def _parse_host(text: str) -> str | IPv4Network | IPv6Network:
    with contextlib.suppress(ValueError):
        network = ip_network(text, strict=False)
        if network.is_loopback and network.num_addresses > 1:
            return LOCALHOST
        return LOCALHOST if network in _SAME_AS_LOCALHOST else network
    with contextlib.suppress(UnicodeError):
        name = text.lower().removesuffix(".").encode("idna").decode()
        if _HOST_NAME.fullmatch(name):
            return LOCALHOST if name.endswith(f".{LOCALHOST}") else name
    raise ValueError(f"`{text.rpartition('@')[2]}` is not a host: {_FORMS}")


def _parses(text: str) -> str:
    Destination.parse(text)
    return text


class RefusedConnection(Record):
    """A connection that a sandbox was not allowed to make."""

    host: str
    """The name that was looked up, if one was."""
    port: int
    address: str

    @property
    def destination(self) -> str:
        """The host and port, as `allow` takes them."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def sentence(self) -> str:
        """A message for a person: what was refused, and how to allow it."""
        address = ip_address(self.address)
        named = self.destination + ("" if self.host in (LOCALHOST, self.address) else f" ({address})")
        kind = "this machine's loopback" if address.is_loopback else "local and private addresses"
        caution = " On a cloud machine, such an address can hand out credentials." if address.is_link_local else ""
        return (
            f"A connection to {named} was refused, since the sandbox is kept from {kind}. If the task needs it, "
            f'add "{self.destination}" to `allow` under [network] in config.toml.{caution}'
        )


class NetworkConfig(Record):
    """The network of agents, setup commands and checks that have one, in the sandbox."""

    mode: Literal["own", "host"] = "own"
    """`own` reaches the internet, but not loopback or private addresses. `host` shares this machine's network."""
    allow: Annotated[tuple[Annotated[Line, AfterValidator(_parses)], ...], Field(max_length=200), ONE_OR_MANY] = ()
    """More to let through: `localhost:5432`, `db.corp`, `db.corp:5432`, `*.corp.example`, `10.0.0.0/8` or a URL."""
