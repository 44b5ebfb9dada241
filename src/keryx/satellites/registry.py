"""The known satellites: listing them, their authority, and revoking the leases of those that fall silent."""

from dataclasses import dataclass
from datetime import UTC, datetime

from keryx.access.queries import get_principal
from keryx.core.errors import NotFound
from keryx.core.events import EventData
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.db.journal import task_of_last
from keryx.db.store import Store
from keryx.db.transaction import Transaction
from keryx.satellites.dispatch import call_for_work, record_lease
from keryx.satellites.operations import (
    FLEET_AUTHORITY,
    FLEET_LIST,
    Fleet,
    FleetQuery,
    SatelliteRow,
    SetAuthority,
)
from keryx.satellites.placement import FleetStatus, placement_of
from keryx.satellites.queries import (
    SatelliteStatus,
    claim_lapsed_leases,
    count_unplaced,
    get_satellite,
    has_silent,
    list_satellites,
    remove_lease,
    save_satellite,
    unlist_silent,
)
from keryx.satellites.records import Lease, Satellite
from keryx.tasks.queries import find_task, get_state, get_task
from keryx.tasks.retries import lose_attempt
from keryx.tasks.services import TaskServices


@dataclass(frozen=True)
class SatelliteRegistry:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(FLEET_LIST)
    def list(self, caller: Caller, request: FleetQuery) -> Fleet:
        services, scope = self.reloader.latest_usable(), caller.principal.scope
        with self.store.read() as reader:
            status = FleetStatus.of(services, reader, scope)
            rows = tuple(_row(status, seen) for seen in list_satellites(reader, scope))
            fleet = Fleet(satellites=rows, unplaced=count_unplaced(reader, scope))
            if (task_id := request.task_id or task_of_last(reader, "attempt.placed", caller.principal.reach)) is None:
                return fleet
            task = find_task(reader, task_id, caller.principal.reach)
            return fleet.changed(
                task_id=task.id, placement=placement_of(services, reader, task, get_state(reader, task.id))
            )

    @handles(FLEET_AUTHORITY)
    def set_authority(self, caller: Caller, request: SetAuthority) -> SatelliteRow:
        services, who = self.reloader.latest_usable(), caller.principal
        project, name = request.project or who.project, request.name
        with self.store.write() as transaction:
            holder = get_principal(transaction, project, name) if who.scope in (None, project) else None
            if holder is None or holder.role != "satellite" or holder.name != name:
                raise NotFound(f"no satellite of the project {project[:80]} has a token named {name[:80]!r}")
            seen = get_satellite(transaction, project, name) or SatelliteStatus(
                Satellite(name=name, project=project), 0, 0
            )
            seen = seen._replace(satellite=seen.satellite.changed(authority=request.authority))
            save_satellite(transaction, seen.satellite)
            data: EventData = {"satellite": name, "authority": request.authority}
            transaction.record("satellite.authorised", project, who.name, data)
            call_for_work(services, transaction, project, name)
            return _row(FleetStatus.of(services, transaction, project), seen)


def revoke_lapsed(services: TaskServices, store: Store) -> None:
    seconds = services.config.lease_seconds
    with store.read() as reader:
        if not has_silent(reader, seconds):
            return
    with store.write() as transaction:
        unlist_silent(transaction, seconds)
        for lease in claim_lapsed_leases(transaction):
            revoke(services, transaction, lease, f"the satellite {lease.satellite} was silent for {seconds:g} s")


def revoke(services: TaskServices, transaction: Transaction, lease: Lease, cause: str) -> None:
    remove_lease(transaction, lease)
    record_lease(transaction, lease, "lease.revoked")
    if get_task(transaction, lease.task_id).status != "cancelled":
        lose_attempt(services.config, transaction, lease.task_id, cause, had_begun=lease.holder is not None)


def _row(status: FleetStatus, seen: SatelliteStatus) -> SatelliteRow:
    return SatelliteRow(
        **{name: getattr(seen.satellite, name) for name in ("name", "project", "authority", "offer")},
        health="healthy" if status.is_healthy(seen) else "offline",
        seen_at=datetime.fromtimestamp(seen.seen_at, UTC) if seen.seen_at else None,
        running=seen.running,
    )
