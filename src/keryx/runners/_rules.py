"""The rules of risk for an agent in a given copy."""

from keryx.risks import Place, Rules
from keryx.snapshots import Copy


def rules_for(copy: Copy) -> Rules:
    placement = copy.placement
    place: Place = "host" if not placement.isolated else "folder" if placement.in_place else "copy"
    return Rules(copy.seen_at, place, placement.writable)
