"""The hub's side of satellites. No workflow waits for one: an attempt that is away is a lease's row."""

from keryx.hub.fleet._dispatch import Dispatch, call_for_work, follow_fleet
from keryx.hub.fleet._leases import Leases
from keryx.hub.fleet._placement import placement_of
from keryx.hub.fleet._roster import Roster, revoke_lapsed
from keryx.hub.fleet._transfers import Transfers

__all__ = [
    "Dispatch",
    "Leases",
    "Roster",
    "Transfers",
    "call_for_work",
    "follow_fleet",
    "placement_of",
    "revoke_lapsed",
]
