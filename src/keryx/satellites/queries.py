"""The queries on satellites, their leases, and the tasks that wait for a place."""

import functools
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from keryx.db.schema import admissions, leases, satellites, unplaced
from keryx.db.transaction import Reader, Transaction, fetch, within
from keryx.satellites.records import Lease, Satellite
from keryx.tasks.admission import release_away, remove_unplaced

_parsed = functools.lru_cache(maxsize=1_024)(Satellite.model_validate_json)  # each placement reads them all
_LEASE_OF = sa.select(leases.c.lease).where(leases.c.task_id == sa.bindparam("task_id"))
_PROJECTS = sa.select(satellites.c.project).distinct()
_IS_IDLE = sa.exists().where(admissions.c.task_id == leases.c.task_id, admissions.c.is_idle)
_LOAD = (
    sa.select(sa.func.count())
    .where(leases.c.project == satellites.c.project, leases.c.satellite == satellites.c.name, ~_IS_IDLE)
    .scalar_subquery()
)


class SatelliteStatus(NamedTuple):
    satellite: Satellite
    seen_at: float
    running: int
    """Its attempts, apart from those that wait for a person and have given up their place."""


def has_satellites(reader: Reader, project: str) -> bool:
    return project in projects_with_satellites(reader)


def list_satellites(reader: Reader, project: str | None, name: str | None = None) -> list[SatelliteStatus]:
    query = sa.select(satellites.c.satellite, satellites.c.seen_at, _LOAD).where(within(satellites, project))
    query = query.where(satellites.c.name == name) if name else query.order_by(*satellites.primary_key)
    return [SatelliteStatus(_parsed(text), seen_at, load) for text, seen_at, load in reader.connection.execute(query)]


def projects_with_satellites(reader: Reader) -> list[str]:
    return [project for (project,) in fetch(reader.connection, _PROJECTS)]


def idle_leases(reader: Reader) -> list[Lease]:
    """List the leases whose agent waits for a person, and so takes none of its satellite's capacity."""
    return _leases(reader, _IS_IDLE)


def lease_of(reader: Reader, task_id: str) -> Lease | None:
    rows = fetch(reader.connection, _LEASE_OF, task_id=task_id)
    return Lease.model_validate_json(rows[0][0]) if rows else None


def get_lease(reader: Reader, fence: int) -> Lease | None:
    return next(iter(_leases(reader, leases.c.fence == fence)), None)


def leases_on(reader: Reader, project: str, satellite: str) -> list[Lease]:
    return _leases(reader, leases.c.project == project, leases.c.satellite == satellite)


def lapsed_leases(reader: Reader) -> list[Lease]:
    return _leases(reader, leases.c.expires_at < reader.clock())


def oldest_unplaced(reader: Reader, project: str) -> list[tuple[str, str]]:
    """List each kind of demand that tasks wait with, and the task that has waited longest with it."""
    oldest = sa.select(sa.func.min(unplaced.c.since)).filter_by(project=project).group_by(unplaced.c.demand)
    query = sa.select(unplaced.c.demand, unplaced.c.task_id).where(unplaced.c.since.in_(oldest))
    return [(demand, task_id) for demand, task_id in reader.connection.execute(query.order_by(unplaced.c.since))]


def count_unplaced(reader: Reader, project: str | None) -> int:
    query = sa.select(sa.func.count()).select_from(unplaced).where(within(unplaced, project))
    return reader.connection.scalars(query).one()


def _leases(reader: Reader, *conditions: sa.ColumnElement[bool]) -> list[Lease]:
    rows = reader.connection.scalars(sa.select(leases.c.lease).where(*conditions).order_by(leases.c.fence))
    return [Lease.model_validate_json(row) for row in rows]


def save_satellite(transaction: Transaction, satellite: Satellite, seen_at: float) -> None:
    key = {"project": satellite.project, "name": satellite.name}
    row = {"satellite": satellite.model_dump_json(), "seen_at": seen_at}
    if not transaction.connection.execute(satellites.update().filter_by(**key), row).rowcount:
        transaction.connection.execute(satellites.insert(), key | row)


def add_lease(transaction: Transaction, lease: Lease, expires_at: float) -> None:
    row = lease.model_dump(include={"fence", "task_id", "project", "satellite"})
    transaction.connection.execute(leases.insert(), row | {"lease": lease.model_dump_json(), "expires_at": expires_at})


def save_lease(transaction: Transaction, lease: Lease) -> None:
    transaction.connection.execute(leases.update().filter_by(fence=lease.fence), {"lease": lease.model_dump_json()})


def renew_leases(transaction: Transaction, fences: Collection[int], expires_at: float) -> None:
    if fences:
        renewal = leases.update().where(leases.c.fence.in_(fences), leases.c.expires_at > 0)
        transaction.connection.execute(renewal, {"expires_at": expires_at})


def remove_lease(transaction: Transaction, lease: Lease) -> None:
    transaction.connection.execute(leases.delete().filter_by(fence=lease.fence))
    release_away(transaction, lease.task_id)


def add_unplaced(transaction: Transaction, task_id: str, project: str, demand: str, since: int) -> None:
    """List a task as waiting for a satellite. `since` is a number of the journal, so no two are alike."""
    remove_unplaced(transaction, task_id)
    row = {"task_id": task_id, "project": project, "demand": demand, "since": since}
    transaction.connection.execute(unplaced.insert(), row)


def is_guest(reader: Reader, project: str, satellite: str) -> bool:
    """Whether a satellite has the lowest authority, or none."""
    return all(each.satellite.authority == "guest" for each in list_satellites(reader, project, satellite))
