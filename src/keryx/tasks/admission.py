"""The line in which tasks wait for room, and the one rule that admits them.

A round of a task is admitted, oldest first, when every cap on it has room at once: its folder if it writes in place,
its mission, its project, its runner, and the hub. Until then it holds nothing, so it keeps no other task waiting.
A landing counts only against its repository, which takes one at a time: that is the merge queue.
"""

import functools
import secrets
import socket
import time
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import sqlalchemy as sa

from keryx.db.schema import admissions, unplaced
from keryx.db.transaction import Reader, Transaction, fetch, run
from keryx.tasks.queries import agents_waiting
from keryx.tasks.records import Task
from keryx.tasks.settings import TaskSettings
from keryx.tasks.state import TaskState

Stage = Literal["waiting", "placing", "working", "away"]
"""`placing` only chooses between a hub and a satellite, `working` has room on a hub, and `away` is on a satellite."""
_line = admissions.c
_NO_RUNNER = ""
"""The runner of a landing."""
_FIRST_DUE = sa.select(sa.func.min(_line.not_before)).where(
    _line.stage == sa.literal_column("'waiting'"), _line.not_before >= sa.bindparam("after")
)


class LineEntry(NamedTuple):
    """One round of a task, in the line or admitted."""

    task_id: str
    round: int
    project: str
    runner: str
    mission_id: str | None = None
    mission_cap: int | None = None
    folder: str | None = None
    may_leave: bool = False
    stage: Stage = "waiting"
    hub: str | None = None
    is_idle: bool = False
    """Its agent waits for a person, so it counts against no cap but its folder's."""


class Cap(NamedTuple):
    column: Literal["folder", "mission_id", "project", "runner", "stage"]
    value: str
    limit: int


_ENTRIES = sa.select(*(_line[name] for name in LineEntry._fields))
_WITH_TICKET = _ENTRIES.filter_by(ticket=sa.bindparam("ticket"))
_AWAY = _ENTRIES.filter_by(task_id=sa.bindparam("task_id"), stage="away")
_IDLE = sa.select(_line.task_id).where(_line.stage != "waiting", _line.is_idle == sa.true())
_LINE_UP = admissions.insert()
_ADMIT = admissions.update().filter_by(task_id=sa.bindparam("of_task"), round=sa.bindparam("of_round"))
_RELEASE = admissions.delete().filter_by(ticket=sa.bindparam("ticket"))
_LEAVE = admissions.delete().filter_by(task_id=sa.bindparam("task_id"), stage="waiting")
_RELEASE_AWAY = admissions.delete().filter_by(task_id=sa.bindparam("task_id"), stage="away")
_REMOVE_UNPLACED = unplaced.delete().filter_by(task_id=sa.bindparam("task_id"))
_WORKING = (_line.stage == "working") & _line.hub.is_not_distinct_from(sa.bindparam("hub")) & ~_line.is_idle
_WORKING &= _line.runner != _NO_RUNNER
_DUE_AT_A_HUB = (_line.stage == "waiting") & ~_line.may_leave & (_line.not_before <= sa.bindparam("now"))
_LOAD, _LOAD_WITH_WAITING = (sa.select(sa.func.count()).where(each) for each in (_WORKING, _WORKING | _DUE_AT_A_HUB))


def caps_held_by(entry: LineEntry, config: TaskSettings, hub: str | None) -> Iterator[Cap]:
    """List the caps that an admitted round counts against, as this hub sees them."""
    if entry.folder:
        yield Cap("folder", entry.folder, 1)
    if entry.is_idle or entry.runner == _NO_RUNNER:
        return
    if entry.mission_id and entry.mission_cap:
        yield Cap("mission_id", entry.mission_id, entry.mission_cap)
    if (project := config.projects.get(entry.project)) and project.max_running:
        yield Cap("project", entry.project, project.max_running)
    if (runner := config.runners.get(entry.runner)) and runner.max_running:
        yield Cap("runner", entry.runner, runner.max_running)
    if entry.stage == "working" and entry.hub == hub:
        yield Cap("stage", "working", config.max_running)
    if entry.stage == "placing" and entry.hub == hub:
        yield Cap("stage", "placing", max(4, min(config.max_running, 16)))


def next_to_admit(reader: Reader, config: TaskSettings, hub: str | None, placed: Collection[str]) -> LineEntry | None:
    """Find the oldest round that is due and under no full cap. `placed` names the projects that have satellites."""
    projects = tuple(name for name, each in config.projects.items() if each.max_running)
    runners = tuple(name for name, each in config.runners.items() if each.max_running)
    admitted = fetch(reader.connection, _under_a_cap(projects, runners))
    usage = Counter(cap for row in admitted for cap in caps_held_by(LineEntry(*row), config, hub))
    full = frozenset(cap for cap, number in usage.items() if number >= cap.limit)
    values = {"now": time.time(), "here": socket.gethostname()}
    row = reader.connection.execute(_first_with_room(full, frozenset(placed)), values).first()
    return LineEntry(*row[:-1])._replace(stage=row[-1], hub=hub) if row else None


@functools.lru_cache(maxsize=8)
def _under_a_cap(projects: tuple[str, ...], runners: tuple[str, ...]) -> sa.ClauseElement:
    """Select the admitted rounds that count against a cap. Of the thousands on satellites, most count against none."""
    named = [*(_line.project == each for each in projects), *(_line.runner == each for each in runners)]
    is_capped = sa.or_(_line.mission_cap > sa.literal_column("0"), *named)
    placing, working, away = (_line.stage == sa.literal_column(f"'{each}'") for each in ("placing", "working", "away"))
    return sa.union_all(_ENTRIES.where(placing), _ENTRIES.where(working), _ENTRIES.where(away, is_capped))


@functools.lru_cache(maxsize=32)
def _first_with_room(full: frozenset[Cap], placed: frozenset[str]) -> sa.Executable:
    """Build the query for these full caps. That costs more than running it, and they seldom change."""
    next_stage = sa.case((_line.may_leave & _line.project.in_(sorted(placed)), "placing"), else_="working")
    is_landing = _line.runner == _NO_RUNNER
    has_room = [_line.folder.is_distinct_from(cap.value) for cap in full if cap.column == "folder"]
    if not placed and any(cap[:2] == ("stage", "working") for cap in full):
        has_room.append(is_landing)
    else:
        has_room += [
            is_landing | (next_stage if cap.column == "stage" else _line[cap.column]).is_distinct_from(cap.value)
            for cap in full
            if cap.column != "folder"
        ]
    query = _ENTRIES.add_columns(next_stage).where(_line.stage == "waiting", _line.not_before <= sa.bindparam("now"))
    query = query.where(*has_room, _line.machine.is_(None) | (_line.machine == sa.bindparam("here")))
    return query.order_by(_line.position).limit(1)


def admit(transaction: Transaction, entry: LineEntry) -> str:
    """Give a round its room, and return the ticket by which its workflow finds it."""
    values = {"stage": entry.stage, "hub": entry.hub, "ticket": (ticket := secrets.token_hex(12))}
    transaction.connection.execute(_ADMIT, {"of_task": entry.task_id, "of_round": entry.round, **values})
    return ticket


def line_up(
    transaction: Transaction, task: Task, state: TaskState, not_before: float = 0, *, for_a_hub: bool = False
) -> None:
    """Put the task's present round at the end of the line, in place of any earlier round that still waits."""
    entry = LineEntry(
        task.id,
        state.round,
        task.project,
        state.spec.runner,
        task.mission_id,
        state.step.max_parallel if state.step else None,
        folder=state.base.workspace if state.spec.in_place else None,
        may_leave=state.next_turn is not None and not (for_a_hub or state.spec.in_place),
    )
    if state.is_landing:
        entry = entry._replace(runner=_NO_RUNNER, folder=f"{state.base.main_checkout or state.base.workspace}/.git")
    leave_line(transaction, task.id)
    row = entry._asdict() | {"position": transaction.head().seq, "not_before": not_before}
    transaction.connection.execute(_LINE_UP, row)


def keep_for_machine(transaction: Transaction, task_id: str, machine: str) -> None:
    """Let only the hubs on that machine admit the task's waiting round."""
    transaction.connection.execute(
        admissions.update().filter_by(task_id=task_id, stage="waiting"), {"machine": machine}
    )


def is_in_line(reader: Reader, task_id: str, round_: int) -> bool:
    return reader.connection.execute(_ENTRIES.filter_by(task_id=task_id, round=round_)).first() is not None


def leave_line(transaction: Transaction, task_id: str) -> None:
    """Stop a task's waiting, for room or for a satellite. A round that is admitted keeps its room until it ends."""
    transaction.connection.execute(_LEAVE, {"task_id": task_id})
    remove_unplaced(transaction, task_id)


def remove_unplaced(transaction: Transaction, task_id: str) -> None:
    run(transaction.connection, _REMOVE_UNPLACED, task_id=task_id)


def first_due(reader: Reader, after: float = 0) -> float | None:
    """Return the earliest time, from `after` on, at which a waiting round may start."""
    due: float | None = fetch(reader.connection, _FIRST_DUE, after=after)[0][0]
    return due


def entry_of(reader: Reader, ticket: str) -> LineEntry | None:
    row = reader.connection.execute(_WITH_TICKET, {"ticket": ticket}).first()
    return LineEntry(*row) if row else None


def release(transaction: Transaction, ticket: str) -> None:
    transaction.connection.execute(_RELEASE, {"ticket": ticket})


def put_back_in_line(transaction: Transaction, hub: str | None) -> int:
    """Void the admissions of a hub that has stopped. Its rounds keep their turn. Returns how many there were."""
    own = admissions.update().where(_line.stage.in_(["placing", "working"]), _line.hub.is_not_distinct_from(hub))
    return transaction.connection.execute(
        own, {"stage": "waiting", "hub": None, "ticket": None, "is_idle": False}
    ).rowcount


def send_away(transaction: Transaction, task_id: str, round_: int) -> None:
    """Free a round's room on the hub. It counts against its other caps until `release_away`."""
    values = {"of_task": task_id, "of_round": round_, "stage": "away", "hub": None, "ticket": None}
    transaction.connection.execute(_ADMIT, values)


def release_away(transaction: Transaction, task_id: str) -> None:
    run(transaction.connection, _RELEASE_AWAY, task_id=task_id)


def is_away(reader: Reader, task_id: str) -> bool:
    return bool(fetch(reader.connection, _AWAY, task_id=task_id))


def idle_tasks(reader: Reader) -> set[str]:
    return {task_id for (task_id,) in fetch(reader.connection, _IDLE)}


def update_idle(transaction: Transaction, max_waiting: int) -> None:
    """Let up to `max_waiting` agents that wait for a person count against no cap, those that waited first."""
    before, waiting = idle_tasks(transaction), [task.id for task in agents_waiting(transaction)]
    idle = [each for each in waiting if each in before]
    idle += [each for each in waiting if each not in before][: max(0, max_waiting - len(idle))]
    if set(idle) != before:
        update = admissions.update().where(_line.stage != "waiting", _line.task_id.in_({*idle, *before}))
        transaction.connection.execute(update.values(is_idle=_line.task_id.in_(idle)))


def hub_load(reader: Reader, hub: str | None, *, with_waiting: bool) -> int:
    """Count the rounds that work on this hub and, `with_waiting`, those that wait for room on any."""
    load: int = fetch(reader.connection, _LOAD_WITH_WAITING if with_waiting else _LOAD, hub=hub, now=time.time())[0][0]
    return load
