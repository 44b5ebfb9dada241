"""The rule for which addresses a sandbox may connect to."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from keryx.sandbox.network.settings import Address, Destination

Subnet = IPv4Network | IPv6Network
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_NOT_INTERNET = (
    ip_network("192.0.0.0/24"),  # older Pythons call most of it global
    ip_network("168.63.129.16/32"),  # Azure's agent on each machine's host
)


def unwrapped(address: Address) -> Address:
    """Return the IPv4 address that an IPv6 address stands for, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_internet(address: Address, own: Iterable[Subnet] = ()) -> bool:
    """Whether it is a public address, and not among this machine's `own`."""
    plain = unwrapped(address)
    if any(address in subnet or plain in subnet for subnet in (*_NOT_INTERNET, *own)):
        return False
    return plain.is_global and not plain.is_multicast and (plain in _GLOBAL_UNICAST or plain.version == 4)


def may_reach(
    address: Address, port: int, names: set[str], allowed: Iterable[Destination], own: Iterable[Subnet] = ()
) -> bool:
    """Whether a sandbox may connect there. `names` are those that have resolved to the address."""
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    if address.is_unspecified:  # the kernel would take it for the loopback
        return False
    return is_internet(address, own) or any(
        each.port in (None, port) and each.covers(address, names) for each in allowed
    )
