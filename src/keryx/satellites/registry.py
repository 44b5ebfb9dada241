"""The known satellites: their polls, their authority, and revoking the leases of those that fall silent."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime

from keryx.access.queries import get_principal, unrevoked_principal
from keryx.core.errors import Conflict, Forbidden, NotFound
from keryx.core.events import EventData
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.db.journal import task_of_last
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.db.waiters import Waiters, news_for
from keryx.satellites.dispatch import FleetStatus, call_for_work, placement_of, record_lease
from keryx.satellites.operations import (
    FLEET_AUTHORITY,
    FLEET_LIST,
    FLEET_POLL,
    Fleet,
    FleetQuery,
    News,
    Poll,
    SatelliteRow,
    SetAuthority,
)
from keryx.satellites.queries import (
    SatelliteStatus,
    count_unplaced,
    lapsed_leases,
    leases_on,
    list_satellites,
    remove_lease,
    renew_leases,
    save_lease,
    save_satellite,
)
from keryx.satellites.records import Lease, Satellite
from keryx.tasks.budgets import overrun
from keryx.tasks.queries import find_task, get_state, get_task
from keryx.tasks.retries import lose_attempt
from keryx.tasks.services import TaskServices
from keryx.tasks.state import HUB


@dataclass(frozen=True)
class SatelliteRegistry:
    store: Store
    reloader: Reloader[TaskServices]
    waiters: Waiters

    @handles(FLEET_POLL)
    def check_in(self, caller: Caller, poll: Poll) -> News:
        services, who = self.reloader.latest_usable(), caller.principal
        with self.store.write() as transaction:
            satellite, moment = _arrive(services, transaction, who, poll), transaction.clock()
            held, renewed = {*poll.running, *poll.ending}, []
            for lease in leases_on(transaction, who.project, who.name):
                if lease.holder not in (None, poll.instance):
                    _revoke(services, transaction, lease, f"the satellite {who.name} was restarted")
                elif lease.fence in held:
                    renewed.append(lease.fence)
                    _halt_if_spent(services, transaction, lease)
            renew_leases(transaction, renewed, moment + services.config.lease_seconds)
            call_for_work(services, transaction, list_satellites(transaction, who.project, who.name)[0])
        return News(name=who.name, authority=satellite.authority, lease_seconds=services.config.lease_seconds)

    async def news(self, who: Principal, poll: Poll, blank: News) -> News:
        def look() -> News:
            with self.store.read() as reader:
                leases, held = leases_on(reader, who.project, who.name), {*poll.running, *poll.ending}
                return blank.changed(
                    offered=tuple(each.fence for each in leases if each.fence not in held and each.holder is None),
                    halted=tuple(each.fence for each in leases if each.halt and each.fence in poll.running),
                    gone=tuple(set(poll.running) - {each.fence for each in leases}),
                )

        seconds = blank.lease_seconds / 6 * poll.wait
        news = await self.waiters.until(news_for(who.project, who.name), seconds, look, lambda seen: seen != blank)
        with self.store.read() as reader:
            return news.changed(over=tuple(each for each in poll.kept if not _is_under_way(reader, who, each)))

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
            [seen] = list_satellites(transaction, project, name) or [
                SatelliteStatus(Satellite(name=name, project=project), 0, 0)
            ]
            seen = seen._replace(satellite=seen.satellite.changed(authority=request.authority))
            save_satellite(transaction, seen.satellite, seen.seen_at)
            data: EventData = {"satellite": name, "authority": request.authority}
            transaction.record("satellite.authorised", project, who.name, data)
            call_for_work(services, transaction, seen)
            return _row(FleetStatus.of(services, transaction, project), seen)


def revoke_lapsed(services: TaskServices, store: Store) -> None:
    with store.read() as reader:
        if not lapsed_leases(reader):
            return
    with store.write() as transaction:
        for lease in lapsed_leases(transaction):
            cause = f"the satellite {lease.satellite} was silent for {services.config.lease_seconds:g} s"
            _revoke(services, transaction, lease, cause)


def _arrive(services: TaskServices, transaction: Transaction, who: Principal, poll: Poll) -> Satellite:
    if who.name == HUB:
        raise Forbidden(f"a satellite cannot be named `{HUB}`; make a token with another name")
    if unrevoked_principal(transaction, who.id, who.token_ids) is None:  # since this call came in
        raise Forbidden("the token is revoked")
    new = SatelliteStatus(Satellite(name=who.name, project=who.project), 0, 0)
    [seen], moment = list_satellites(transaction, who.project, who.name) or [new], transaction.clock()
    if (last := seen.satellite.instance) and last != poll.instance:
        is_successor = last.home == poll.instance.home and last.life < poll.instance.life
        if not is_successor and moment - seen.seen_at <= services.config.lease_seconds:
            raise Conflict(f"another satellite is connected as `{who.name}`; each needs a token of its own")
    satellite = seen.satellite.changed(offer=poll.offer, instance=poll.instance)
    save_satellite(transaction, satellite, moment)
    if last != poll.instance:
        data: EventData = {"satellite": who.name, "capacity": poll.offer.capacity, "authority": satellite.authority}
        transaction.record("satellite.connected", who.project, who.name, data)
    return satellite


def _revoke(services: TaskServices, transaction: Transaction, lease: Lease, cause: str) -> None:
    remove_lease(transaction, lease)
    record_lease(transaction, lease, "lease.revoked")
    if get_task(transaction, lease.task_id).status != "cancelled":
        lose_attempt(services.config, transaction, lease.task_id, cause, had_begun=lease.holder is not None)


def _halt_if_spent(services: TaskServices, transaction: Transaction, lease: Lease) -> None:
    """Have the satellite stop an attempt whose budget is used up, by time or by other tasks."""
    if lease.halt is None and (hold := overrun(transaction, services.config, get_task(transaction, lease.task_id))):
        save_lease(transaction, lease.changed(halt=hold))
        record_lease(transaction, lease, "lease.halted")


def _is_under_way(reader: Reader, who: Principal, task_id: str) -> bool:
    with contextlib.suppress(NotFound):
        return find_task(reader, task_id, who.reach).is_under_way
    return False


def _row(status: FleetStatus, seen: SatelliteStatus) -> SatelliteRow:
    return SatelliteRow(
        **{name: getattr(seen.satellite, name) for name in ("name", "project", "authority", "offer")},
        health="healthy" if status.is_healthy(seen) else "offline",
        seen_at=datetime.fromtimestamp(seen.seen_at, UTC) if seen.seen_at else None,
        running=seen.running,
    )
