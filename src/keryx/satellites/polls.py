"""Answering a satellite's poll: renew its leases, record what has changed if anything has, and wait for news."""

import asyncio
import contextlib
from collections.abc import Sequence

from keryx.access.limits import CallerLimits
from keryx.access.queries import unrevoked_principal, usable_token_ids
from keryx.access.tokens import UNUSABLE
from keryx.core.errors import Conflict, Forbidden, NotFound, Unauthenticated
from keryx.core.events import EventData
from keryx.core.operations import MAX_WAIT_SECONDS, Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.db.waiters import Waiters, news_for
from keryx.satellites.dispatch import call_for_work, record_lease
from keryx.satellites.operations import FLEET_POLL, News, Poll
from keryx.satellites.queries import (
    SatelliteStatus,
    begin_session,
    leases_on,
    lock_satellite,
    renew_leases,
    save_lease,
    save_satellite,
    voided_fences,
)
from keryx.satellites.records import Lease, Satellite
from keryx.satellites.registry import revoke
from keryx.satellites.renewals import Arrival, Renewal, Renewals
from keryx.tasks.budgets import overrun
from keryx.tasks.queries import find_task, get_task
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import HUB

_PAUSE_FOR_EACH_POLL = 0.000_25
"""Polls gather for so many seconds for each that is open, up to a 240th of a lease. So only a large fleet waits."""
_RETRY_SECONDS = (0.02, 0.1, 0.5)


class Polls:
    def __init__(self, store: Store, reloader: Reloader[TaskServices], waiters: Waiters, limits: CallerLimits) -> None:
        self._store, self._reloader, self._waiters, self._limits = store, reloader, waiters, limits
        self._renewals, self._open = Renewals(reloader), 0

    @handles(FLEET_POLL)
    async def answer(self, caller: Caller, poll: Poll) -> News:
        """Answer a poll. This checks the caller's token again, so the caller may be one remembered from the last."""
        who, self._open = caller.principal, self._open + 1
        try:
            with self._waiters.watching(news_for(who.project, who.name)) as woken:  # first, so that none is missed
                news = await self._news(Arrival.of(who, poll, self._reloader.current.config.lease_seconds), woken)
        finally:
            self._open -= 1
        if not poll.kept:
            return news
        with self._store.read() as reader:
            return news.changed(over=tuple(each for each in poll.kept if not _is_under_way(reader, who, each)))

    async def _news(self, arrival: Arrival, woken: asyncio.Event) -> News:
        who, poll, seconds = arrival.who, arrival.poll, arrival.lease_seconds
        pause = min(self._open * _PAUSE_FOR_EACH_POLL, seconds / 240) * poll.wait
        satellite, leases = await self._check_in(arrival, pause)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds / 6 - pause, MAX_WAIT_SECONDS)):
                while not any((found := _changes(arrival, leases)).values()) and poll.wait:
                    await woken.wait()
                    woken.clear()
                    with self._store.read() as reader:
                        leases = leases_on(reader, who.project, who.name)
        return News(name=who.name, authority=satellite.authority, lease_seconds=seconds, **found)

    async def _check_in(self, arrival: Arrival, pause: float) -> tuple[Satellite, list[Lease]]:
        """Renew every lease that the poll names and that holds, and return all of the satellite's leases."""
        renewal = await self._renewals.renew(arrival, pause)
        for delay in _RETRY_SECONDS:
            if renewal and not renewal.is_whole:  # a transaction is changing one of its rows, or has removed it
                await asyncio.sleep(delay)
                renewal = await self._renewals.renew(arrival, 0)
        if renewal and renewal.is_whole and not await self._needs_the_lock(arrival.who, renewal):
            return renewal.seen.satellite, renewal.leases
        return await self._limits.in_thread(arrival.who, self._check_in_under_the_lock, arrival)

    async def _needs_the_lock(self, who: Principal, renewal: Renewal) -> bool:
        if renewal.needs_the_lock or not renewal.with_budgets:
            return renewal.needs_the_lock
        return await self._limits.in_thread(who, self._has_overrun, renewal.with_budgets)

    def _has_overrun(self, tasks: Sequence[Task]) -> bool:
        with self._store.read() as reader:
            return any(overrun(reader, self._reloader.current.config, task) for task in tasks)

    def _check_in_under_the_lock(self, arrival: Arrival) -> tuple[Satellite, list[Lease]]:
        services, who = self._reloader.current, arrival.who
        with self._store.write() as transaction:
            satellite, renewed = _arrive(services, transaction, arrival), []
            voided = voided_fences(transaction, who.project, who.name)
            for lease in leases_on(transaction, who.project, who.name):
                if lease.fence in voided:
                    revoke(services, transaction, lease, f"the token of the satellite {who.name} was revoked")
                elif lease.holder not in (None, arrival.poll.instance):
                    revoke(services, transaction, lease, f"the satellite {who.name} was restarted")
                elif lease.fence in arrival.held:
                    renewed.append(lease.fence)
                    _halt_if_spent(services, transaction, lease)
            renew_leases(transaction, renewed, arrival.lease_seconds)
            call_for_work(services, transaction, who.project, who.name)
            return satellite, leases_on(transaction, who.project, who.name)


def _changes(arrival: Arrival, leases: Sequence[Lease]) -> dict[str, tuple[int, ...]]:
    running = arrival.poll.running
    return {
        "offered": tuple(each.fence for each in leases if each.fence not in arrival.held and each.holder is None),
        "halted": tuple(each.fence for each in leases if each.halt and each.fence in running),
        "gone": tuple(set(running) - {each.fence for each in leases}),
    }


def _arrive(services: TaskServices, transaction: Transaction, arrival: Arrival) -> Satellite:
    who, poll = arrival.who, arrival.poll
    if who.name == HUB:
        raise Forbidden(f"a satellite cannot be named `{HUB}`; make a token with another name")
    is_usable = usable_token_ids(transaction, who.token_ids).issuperset(who.token_ids)
    if not is_usable or unrevoked_principal(transaction, who.id) is None:
        raise Unauthenticated(UNUSABLE)
    new = SatelliteStatus(Satellite(name=who.name, project=who.project), 0, 0)
    seen, moment = lock_satellite(transaction, who.project, who.name) or new, transaction.clock()
    if (last := seen.satellite.instance) and last != poll.instance:
        is_successor = last.home == poll.instance.home and last.life < poll.instance.life
        if not is_successor and moment - seen.seen_at <= services.config.lease_seconds:
            raise Conflict(f"another satellite is connected as `{who.name}`; each needs a token of its own")
    satellite = seen.satellite.changed(offer=poll.offer, instance=poll.instance)
    save_satellite(transaction, satellite)
    begin_session(transaction, satellite, arrival.session)
    if last != poll.instance:
        data: EventData = {"satellite": who.name, "capacity": poll.offer.capacity, "authority": satellite.authority}
        transaction.record("satellite.connected", who.project, who.name, data)
    return satellite


def _halt_if_spent(services: TaskServices, transaction: Transaction, lease: Lease) -> None:
    """Have the satellite stop an attempt whose budget is used up, by time or by other tasks."""
    if lease.halt is None and (hold := overrun(transaction, services.config, get_task(transaction, lease.task_id))):
        save_lease(transaction, lease.changed(halt=hold))
        record_lease(transaction, lease, "lease.halted")


def _is_under_way(reader: Reader, who: Principal, task_id: str) -> bool:
    with contextlib.suppress(NotFound):
        return find_task(reader, task_id, who.reach).is_under_way
    return False
