"""The rules of risk for an agent that runs as a given process, in a given copy."""

from keryx.risks import Place, Rules
from keryx.sandbox import Process
from keryx.snapshots import Copy


def rules_for(copy: Copy, process: Process) -> Rules:
    placement = copy.placement
    place: Place = "host" if not placement.isolated else "folder" if placement.in_place else "copy"
    return Rules(
        copy.seen_at, place, placement.writable, host_ports=process.network.host_ports if process.network else None
    )
