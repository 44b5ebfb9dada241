"""The queries on satellites, their leases, and the tasks that wait for a place.

Polls write `seen_at` and `expires_at` without the journal's lock. So a transaction that acts on either takes the row's
own lock as it reads it: see `lock_satellite`, `claim_lapsed_leases` and `unlist_silent`.
"""

import functools
import hashlib
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import sqlalchemy as sa

from keryx.db.schema import admissions, leases, places, satellites, unplaced
from keryx.db.transaction import Reader, Transaction, fetch, run, within
from keryx.satellites.records import Demand, Lease, Satellite
from keryx.tasks.admission import release_away, remove_unplaced

ANY_WORKSPACE = ""
_parsed = functools.lru_cache(maxsize=256)(Satellite.model_validate_json)  # each placement reads the first ones
_project, _name = sa.bindparam("of_project", type_=sa.String), sa.bindparam("of_name", type_=sa.String)
_fence, _most = sa.bindparam("of_fence", type_=sa.BigInteger), sa.bindparam("most", type_=sa.Integer)
_LEASES = sa.select(leases.c.lease)
_LEASE_OF = _LEASES.where(leases.c.task_id == sa.bindparam("task_id"))
_LEASE = _LEASES.where(leases.c.fence == _fence)
_LEASES_ON = _LEASES.where(leases.c.project == _project, leases.c.satellite == _name).order_by(leases.c.fence)
_IDLE = sa.select(admissions.c.task_id).where(admissions.c.is_idle == sa.true())
_IDLE_LEASES = _LEASES.where(leases.c.task_id.in_(_IDLE)).order_by(leases.c.fence)
_SAVE_LEASE = leases.update().where(leases.c.fence == _fence).values(lease=sa.bindparam("text"))
_REMOVE_LEASE = leases.delete().where(leases.c.fence == _fence)


def _running(project: sa.ColumnElement[str], name: sa.ColumnElement[str]) -> sa.ScalarSelect[int]:
    own = leases.c.project == project, leases.c.satellite == name
    return sa.select(sa.func.count()).where(*own, leases.c.task_id.not_in(_IDLE)).scalar_subquery()


def _distinct(column: sa.Column[str], *only: sa.ColumnElement[bool]) -> sa.CTE:
    """Select a column's values by one step in its index for each. DISTINCT would read every row. The last is NULL."""
    least = sa.select(sa.func.min(column).label("value")).where(*only)
    found = least.cte(recursive=True)
    following = least.where(column > found.c.value).scalar_subquery()
    return found.union_all(sa.select(following).where(found.c.value.is_not(None)))


STATUSES = sa.select(satellites.c.satellite, satellites.c.seen_at, _running(satellites.c.project, satellites.c.name))
_OF_PROJECT = STATUSES.where(satellites.c.project == _project)
_STATUS = _OF_PROJECT.where(satellites.c.name == _name)
_FIRST = _OF_PROJECT.order_by(satellites.c.name).limit(_most)
_PROJECTS = sa.select(_distinct(satellites.c.project))
_kinds, _sample = _distinct(satellites.c.kind, satellites.c.project == _project), satellites.alias()
_KINDS = sa.select(
    _kinds.c.value,
    sa.select(_sample.c.satellite)
    .where(_sample.c.project == _project, _sample.c.kind >= _kinds.c.value)  # with `=`, it might walk the names
    .order_by(_sample.c.kind, _sample.c.name)
    .limit(sa.literal_column("1"))
    .scalar_subquery(),
).where(_kinds.c.value.is_not(None))
_is_its = (satellites.c.project == places.c.project, satellites.c.name == places.c.satellite)
_LEAST_LOADED = (
    sa.select(
        sa.select(satellites.c.satellite).where(*_is_its).scalar_subquery(),
        _seen_at := sa.select(satellites.c.seen_at).where(*_is_its).scalar_subquery(),
        _running(places.c.project, places.c.satellite),
    )
    .where(places.c.project == _project, places.c.workspace == sa.bindparam("workspace"))
    .where(places.c.kind == sa.bindparam("kind"), places.c.load < 1, _seen_at > sa.bindparam("seen_after"))
    .order_by(places.c.load, places.c.satellite)
    .limit(_most)
)
_load = _running(_project, _name) / places.c.capacity
_UPDATE_LOAD = places.update().where(places.c.project == _project, places.c.satellite == _name, places.c.load != _load)
_UPDATE_LOAD = _UPDATE_LOAD.values(load=_load)
_HAS_UNPLACED = sa.select(sa.func.min(unplaced.c.demand)).where(unplaced.c.project == _project)


class SatelliteStatus(NamedTuple):
    satellite: Satellite
    seen_at: float
    running: int
    """Its attempts, apart from those that wait for a person and have given up their place."""

    @property
    def room(self) -> int:
        return self.satellite.offer.capacity - self.running if self.satellite.offer else 0


def _statuses(rows: Iterable[Any]) -> list[SatelliteStatus]:
    return [SatelliteStatus(_parsed(text), seen_at, running) for text, seen_at, running in rows]


def has_satellites(reader: Reader, project: str) -> bool:
    return project in projects_with_satellites(reader)


def get_satellite(reader: Reader, project: str, name: str) -> SatelliteStatus | None:
    return next(iter(_statuses(fetch(reader.connection, _STATUS, of_project=project, of_name=name))), None)


def list_satellites(reader: Reader, project: str | None) -> list[SatelliteStatus]:
    query = STATUSES.where(within(satellites, project)).order_by(*satellites.primary_key)
    return _statuses(reader.connection.execute(query))


def first_satellites(reader: Reader, project: str, most: int) -> list[SatelliteStatus]:
    return _statuses(fetch(reader.connection, _FIRST, of_project=project, most=most))


def satellite_kinds(reader: Reader, project: str) -> dict[str, Satellite]:
    """Map each kind of satellite in a project to the first of that kind."""
    return {kind: _parsed(text) for kind, text in fetch(reader.connection, _KINDS, of_project=project)}


def least_loaded(
    reader: Reader, project: str, kind: str, workspace: str | None, *, seen_after: float, most: int
) -> list[SatelliteStatus]:
    """List the satellites of a kind that have room and, unless it is None, the workspace."""
    key = ANY_WORKSPACE if workspace is None else _key_of(workspace)
    only = {"of_project": project, "kind": kind, "workspace": key}
    return _statuses(fetch(reader.connection, _LEAST_LOADED, **only, seen_after=seen_after, most=most))


def projects_with_satellites(reader: Reader) -> list[str]:
    return [project for (project,) in fetch(reader.connection, _PROJECTS) if project is not None]


def is_guest(reader: Reader, project: str, satellite: str) -> bool:
    """Whether a satellite has the lowest authority, or none."""
    return (seen := get_satellite(reader, project, satellite)) is None or seen.satellite.authority == "guest"


def lock_satellite(transaction: Transaction, project: str, name: str) -> SatelliteStatus | None:
    """Return a satellite, and let no poll mark it as seen until the commit."""
    transaction.connection.execute(sa.select(satellites.c.name).filter_by(project=project, name=name).with_for_update())
    return get_satellite(transaction, project, name)


def save_satellite(transaction: Transaction, satellite: Satellite, was: Satellite | None = None) -> None:
    """Store a satellite with its places. Those are left alone if they are the same for `was`, which is stored now."""
    if was and was.model_dump_json() == satellite.model_dump_json():  # unlike ==, this sees the workspaces' order
        return
    key = {"project": satellite.project, "name": satellite.name}
    row = {"satellite": satellite.model_dump_json(), "kind": satellite.kind}
    if not transaction.connection.execute(satellites.update().filter_by(**key), row).rowcount:
        transaction.connection.execute(satellites.insert(), {**key, **row, "seen_at": 0})
    if was and _places_of(was) == _places_of(satellite):
        return
    transaction.connection.execute(places.delete().filter_by(project=satellite.project, satellite=satellite.name))
    if rows := _places_of(satellite):
        transaction.connection.execute(places.insert(), rows)
        update_load(transaction, satellite.project, satellite.name)


def _places_of(satellite: Satellite) -> list[dict[str, str | int]]:
    if satellite.offer is None:
        return []
    own: dict[str, str | int] = {"project": satellite.project, "satellite": satellite.name, "kind": satellite.kind}
    own |= {"capacity": satellite.offer.capacity, "load": 0}
    return [own | {"workspace": key} for key in (ANY_WORKSPACE, *sorted(map(_key_of, satellite.workspaces)))]


def _key_of(workspace: str) -> str:
    """Shorten a path, which may be too long for an index."""
    return hashlib.sha256(workspace.encode(errors="replace")).hexdigest()[:32]


def update_load(transaction: Transaction, project: str, name: str) -> None:
    """Count a satellite's load again, after a lease has begun or ended, or an agent's wait for a person has."""
    run(transaction.connection, _UPDATE_LOAD, of_project=project, of_name=name)


def begin_session(transaction: Transaction, satellite: Satellite, session: str) -> None:
    """Mark a satellite as seen, and let polls with this `session` do so without the journal's lock."""
    update = satellites.update().filter_by(project=satellite.project, name=satellite.name)
    transaction.connection.execute(update.values(session=session, seen_at=transaction.clock_in_sql()))


def has_silent(reader: Reader, seconds: float) -> bool:
    """Whether a lease has lapsed, or a satellite that has a session has been silent for so long."""
    lapsed, silent = sa.exists().where(leases.c.expires_at < (moment := reader.clock())), _silent(moment - seconds)
    return bool(reader.connection.scalar(sa.select(lapsed | sa.exists().where(silent))))


def unlist_silent(transaction: Transaction, seconds: float) -> None:
    """End the sessions and remove the places of silent satellites, so that no placement has to step over them."""
    ending = satellites.update().where(_silent(transaction.clock() - seconds)).values(session=None)
    for project, name in transaction.connection.execute(
        ending.returning(satellites.c.project, satellites.c.name)
    ).all():
        transaction.connection.execute(places.delete().filter_by(project=project, satellite=name))


def _silent(since: float) -> sa.ColumnElement[bool]:
    return satellites.c.session.is_not(None) & (satellites.c.seen_at < since)


def idle_leases(reader: Reader) -> list[Lease]:
    """List the leases whose agent waits for a person, and so takes none of its satellite's capacity."""
    return _leases(fetch(reader.connection, _IDLE_LEASES))


def lease_of(reader: Reader, task_id: str) -> Lease | None:
    return next(iter(_leases(fetch(reader.connection, _LEASE_OF, task_id=task_id))), None)


def get_lease(reader: Reader, fence: int) -> Lease | None:
    return next(iter(_leases(fetch(reader.connection, _LEASE, of_fence=fence))), None)


def leases_on(reader: Reader, project: str, satellite: str) -> list[Lease]:
    return _leases(fetch(reader.connection, _LEASES_ON, of_project=project, of_name=satellite))


def voided_fences(reader: Reader, project: str, satellite: str) -> set[int]:
    """Return the leases of an earlier satellite of that name, whose token was revoked."""
    query = sa.select(leases.c.fence).filter_by(project=project, satellite=satellite, expires_at=0)
    return set(reader.connection.scalars(query))


def claim_lapsed_leases(transaction: Transaction) -> list[Lease]:
    """Void and list the leases that have lapsed. A renewal either came first and counts, or finds its lease gone."""
    claim = leases.update().where(leases.c.expires_at < transaction.clock()).values(expires_at=0)
    found = _leases(transaction.connection.execute(claim.returning(leases.c.lease)))
    return sorted(found, key=lambda lease: lease.fence)


def _leases(rows: Iterable[Any]) -> list[Lease]:
    return [Lease.model_validate_json(text) for (text,) in rows]


def add_lease(transaction: Transaction, lease: Lease, seconds: float) -> None:
    row = lease.model_dump(include={"fence", "task_id", "project", "satellite"}) | {"lease": lease.model_dump_json()}
    transaction.connection.execute(leases.insert().values(expires_at=transaction.clock_in_sql() + seconds), row)
    update_load(transaction, lease.project, lease.satellite)


def save_lease(transaction: Transaction, lease: Lease) -> None:
    run(transaction.connection, _SAVE_LEASE, of_fence=lease.fence, text=lease.model_dump_json())


def renew_leases(writer: Reader, fences: Collection[int], seconds: float) -> set[int]:
    """Renew those of the leases that hold, and return them.

    Outside a transaction it passes over any that a transaction is changing, so it never waits and cannot deadlock.
    """
    if not fences:
        return set()
    holding = sa.select(leases.c.fence).where(leases.c.fence.in_(fences), leases.c.expires_at > 0)
    renewal = leases.update().where(leases.c.fence.in_(_locked(writer, holding)))
    renewal = renewal.values(expires_at=writer.clock_in_sql() + seconds)
    return set(writer.connection.scalars(renewal.returning(leases.c.fence)))


def mark_seen(writer: Reader, sessions: Collection[str]) -> set[str]:
    """Mark the satellites that are in these sessions as seen, and return those. It waits as `renew_leases` does."""
    current = _locked(writer, sa.select(satellites.c.session).where(satellites.c.session.in_(sessions)))
    marking = satellites.update().where(satellites.c.session.in_(current)).values(seen_at=writer.clock_in_sql())
    return set(writer.connection.scalars(marking.returning(satellites.c.session)))


def _locked(writer: Reader, rows: sa.Select[Any]) -> sa.Select[Any]:
    return rows.with_for_update(skip_locked=not isinstance(writer, Transaction)).correlate(None)


def remove_lease(transaction: Transaction, lease: Lease) -> None:
    run(transaction.connection, _REMOVE_LEASE, of_fence=lease.fence)
    release_away(transaction, lease.task_id)
    update_load(transaction, lease.project, lease.satellite)


def oldest_unplaced(reader: Reader, project: str, names: Collection[str]) -> list[tuple[str, str]]:
    """List each kind of demand that tasks wait with, and the task that has waited longest with it.

    Tasks that can go only to a satellite which is not in `names` are left out.
    """
    if fetch(reader.connection, _HAS_UNPLACED, of_project=project)[0][0] is None:
        return []
    oldest = sa.select(sa.func.min(unplaced.c.since)).filter_by(project=project).group_by(unplaced.c.demand)
    oldest = oldest.where(unplaced.c.satellite.is_(None) | unplaced.c.satellite.in_(names))
    query = sa.select(unplaced.c.demand, unplaced.c.task_id).where(unplaced.c.since.in_(oldest))
    return [(demand, task_id) for demand, task_id in reader.connection.execute(query.order_by(unplaced.c.since))]


def count_unplaced(reader: Reader, project: str | None) -> int:
    query = sa.select(sa.func.count()).select_from(unplaced).where(within(unplaced, project))
    return reader.connection.scalars(query).one()


def add_unplaced(transaction: Transaction, task_id: str, project: str, demand: Demand, since: int) -> None:
    """List a task as waiting for a satellite. `since` is a number of the journal, so no two are alike."""
    remove_unplaced(transaction, task_id)
    row = {"task_id": task_id, "project": project, "demand": demand.digest, "since": since}
    transaction.connection.execute(unplaced.insert(), row | {"satellite": demand.only_place})
