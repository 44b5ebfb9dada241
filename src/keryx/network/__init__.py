"""A sandbox's own network: the internet and listed destinations, but not the host or its private networks.

The kernel redirects each connection that would leave the sandbox to a socket which this process serves.
`keryx.network.relay` does that work; it is imported at its first use, since asyncio is slow to load.
"""

from keryx.network._configured import configured_destinations, with_direct_loopback

__all__ = ["configured_destinations", "with_direct_loopback"]
