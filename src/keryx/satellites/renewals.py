"""Renewing leases without the journal's lock, for many polls at once.

A poll that changes nothing but two times needs no turn among the writers. Each of its writes is one statement that
holds only while the session or the lease does, so it can revive neither. Anything else is left to the caller, which
does it under the lock.
"""

import asyncio
import functools
import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import sqlalchemy as sa

from keryx.access.queries import usable_token_ids
from keryx.core.operations import Reloader
from keryx.core.principals import Principal
from keryx.db.schema import leases, places, satellites, tasks
from keryx.db.transaction import Reader
from keryx.satellites.operations import Poll
from keryx.satellites.placement import with_work_waiting
from keryx.satellites.queries import ANY_WORKSPACE, STATUSES, SatelliteStatus, mark_seen, renew_leases
from keryx.satellites.records import Lease, Satellite
from keryx.tasks.budgets import project_overrun
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices

_POLLS_AT_ONCE, _LEASES_AT_ONCE = 100, 500
"""A write's answer must fit in a socket's buffer, or a hub that is cut off could leave its rows locked."""
_LISTED_LOAD = sa.select(places.c.load).where(
    places.c.project == satellites.c.project,
    places.c.satellite == satellites.c.name,
    places.c.workspace == ANY_WORKSPACE,
)
_IN_SESSION = satellites.c.session.in_(sa.bindparam("sessions", expanding=True))
_SATELLITES = STATUSES.add_columns(_LISTED_LOAD.scalar_subquery(), satellites.c.session).where(_IN_SESSION)
_TASK = sa.select(tasks.c.task).where(tasks.c.id == leases.c.task_id).scalar_subquery()
_LEASES = (
    sa.select(satellites.c.session, leases.c.lease, _TASK)
    .where(_IN_SESSION, leases.c.project == satellites.c.project, leases.c.satellite == satellites.c.name)
    .order_by(leases.c.fence)
)


@dataclass(frozen=True)
class Arrival:
    """A poll, and who sent it."""

    who: Principal
    poll: Poll
    held: frozenset[int]
    session: str
    """The same for all polls of one run of one satellite, while its offer stays the same."""
    lease_seconds: float
    """What its answer will promise, whatever becomes of the config meanwhile."""

    @classmethod
    def of(cls, who: Principal, poll: Poll, lease_seconds: float) -> Self:
        stated = f"{who.key} {who.name} {poll.model_dump_json(include={'instance', 'offer'})}"
        session = hashlib.sha256(stated.encode()).hexdigest()
        return cls(who, poll, frozenset((*poll.running, *poll.ending)), session, lease_seconds)


@dataclass
class Renewal:
    """What became of a poll in its batch."""

    seen: SatelliteStatus
    needs_the_lock: bool
    """There is something to record: work to call for, a lease to revoke or an attempt to halt."""
    is_whole: bool = False
    """The satellite is marked as seen, and every lease that it holds is renewed. Until then it must get no answer."""
    leases: list[Lease] = field(default_factory=list)
    with_budgets: list[Task] = field(default_factory=list)
    """Its running tasks that have a budget of their own, or may draw on another task's."""


class Renewals:
    """Gathers polls into batches. Use it only on the event loop's thread."""

    def __init__(self, reloader: Reloader[TaskServices]) -> None:
        self._reloader, self._thread = reloader, ThreadPoolExecutor(1, "keryx-renewals")
        self._pending: list[tuple[Arrival, asyncio.Future[Renewal | None]]] = []
        self._gathering: asyncio.Task[None] | None = None
        self._pause = 0.0

    async def renew(self, arrival: Arrival, pause: float) -> Renewal | None:
        """Renew a poll's leases, or return None if its session is unknown. A new batch gathers for `pause` seconds."""
        self._pending.append((arrival, outcome := asyncio.Future[Renewal | None]()))
        self._pause, self._gathering = pause, self._gathering or asyncio.create_task(self._run())
        return await outcome

    async def _run(self) -> None:
        while self._pending:
            await asyncio.sleep(self._pause if len(self._pending) < _POLLS_AT_ONCE else 0)
            batch, self._pending = self._pending[:_POLLS_AT_ONCE], self._pending[_POLLS_AT_ONCE:]
            work = functools.partial(renew_all, self._reloader.current, [arrival for arrival, _ in batch])
            await asyncio.wait([done := asyncio.get_running_loop().run_in_executor(self._thread, work)])
            for position, (_, outcome) in enumerate(batch):
                if not outcome.cancelled():
                    error = done.exception()
                    outcome.set_exception(error) if error else outcome.set_result(done.result()[position])
        self._gathering = None


def renew_all(services: TaskServices, arrivals: Sequence[Arrival]) -> list[Renewal | None]:
    with services.store.read() as reader:
        renewals = _read(services, reader, arrivals)
    known = [(arrival, renewal) for arrival, renewal in zip(arrivals, renewals, strict=True) if renewal]
    if not known:
        return renewals
    due = [fence for arrival, renewal in known for fence in _own_fences(arrival, renewal.leases)]
    seconds = max(arrival.lease_seconds for arrival, _ in known)
    with services.store.beside_the_journal() as writer:
        seen, renewed = mark_seen(writer, [arrival.session for arrival, _ in known]), set[int]()
        for start in range(0, len(due), _LEASES_AT_ONCE):
            renewed |= renew_leases(writer, due[start : start + _LEASES_AT_ONCE], seconds)
    for arrival, renewal in known:
        renewal.is_whole = arrival.session in seen and renewed.issuperset(_own_fences(arrival, renewal.leases))
    return renewals


def _own_fences(arrival: Arrival, found: Collection[Lease]) -> list[int]:
    return [each.fence for each in found if each.fence in arrival.held and each.holder in (None, arrival.poll.instance)]


def _read(services: TaskServices, reader: Reader, arrivals: Sequence[Arrival]) -> list[Renewal | None]:
    """Read how each poll's satellite stands, in a few queries for all."""
    sessions, moment = {"sessions": [each.session for each in arrivals]}, reader.clock()
    tokens = usable_token_ids(reader, [token for each in arrivals for token in each.who.token_ids])
    statuses, misplaced, held = (
        dict[str, SatelliteStatus](),
        set[str](),
        defaultdict[str, list[tuple[Lease, str]]](list),
    )
    for text, _, running, listed, session in reader.connection.execute(_SATELLITES, sessions):
        statuses[session] = seen = SatelliteStatus(Satellite.model_validate_json(text), moment, running)
        if not seen.satellite.offer or listed != running / seen.satellite.offer.capacity:
            misplaced.add(session)
    for session, lease, task in reader.connection.execute(_LEASES, sessions):
        held[session].append((Lease.model_validate_json(lease), task))
    wanted = with_work_waiting(services, reader, statuses.values())
    is_spent = functools.cache(functools.partial(project_overrun, reader, services.config))

    def renewal_of(arrival: Arrival) -> Renewal | None:
        who = arrival.who
        if arrival.session not in statuses or not tokens.issuperset(who.token_ids):
            return None
        renewal = Renewal(statuses[arrival.session], arrival.session in misplaced or (who.project, who.name) in wanted)
        for lease, text in held[arrival.session]:
            renewal.leases.append(lease)
            renewal.needs_the_lock |= lease.holder not in (None, arrival.poll.instance)
            if lease.fence in arrival.held and lease.halt is None:
                renewal.needs_the_lock |= is_spent(who.project) is not None
                if (task := Task.model_validate_json(text)).budget or task.part_of:
                    renewal.with_budgets.append(task)
        return renewal

    return [renewal_of(each) for each in arrivals]
