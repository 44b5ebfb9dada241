"""Two narrow tables that stay quick to read however many tasks there are.

`listing` copies what lists filter by, so that a search reads megabytes where the tasks take hundreds. `tallies` has the
totals of attempts by hour, runner and model.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from keryx.core.cost import Cost
from keryx.core.principals import Level
from keryx.core.records import Verdict
from keryx.db.reach import Scope, in_reach
from keryx.db.schema import listing, tallies, tasks
from keryx.db.transaction import Reader, Transaction, fetch, within
from keryx.tasks.records import Attempt, Status, Task, searched_text

_UNITS_A_DOLLAR = 10**8  # whole numbers, so that many small changes add up exactly
BETWEEN_RUNNERS = ", "
_SEQ = sa.select(tasks.c.seq).where(tasks.c.id == sa.bindparam("task_id")).scalar_subquery()
_ADD, _UPDATE = listing.insert().values(seq=_SEQ), listing.update().where(listing.c.seq == _SEQ)
_WORK = sa.select(listing.c.runner, listing.c.step_attempts).where(listing.c.seq == _SEQ)


class TaskFilter(NamedTuple):
    status: Status | None = None
    verdict: Verdict | None = None
    runner: str | None = None
    words: Sequence[str] = ()
    """Case-folded. With any, steps are found too."""
    paused: bool | None = None


class MissionWork(NamedTuple):
    runners: tuple[str, ...]
    """Those that its steps are given to, and its own if that has planned."""
    step_attempts: int


class Listed(NamedTuple):
    task: Task
    gist: str | None


def search_tasks(reader: Reader, scope: Scope, wanted: TaskFilter, before: str | None, limit: int) -> list[Listed]:
    """List the matching tasks, newest first."""
    query = sa.select(listing.c.seq).where(in_reach(listing, scope), *_matching(wanted))
    if before:
        query = query.where(listing.c.seq < _seq_of(before))
    return _with_tasks(reader, query.order_by(listing.c.seq.desc()).limit(limit))


def tasks_matching(reader: Reader, wanted: TaskFilter, task_ids: Collection[str]) -> set[str]:
    """Return those of the ids that a search finds, on whichever of its pages."""
    query = sa.select(tasks.c.id).join(listing, listing.c.seq == tasks.c.seq)
    return set(reader.connection.scalars(query.where(tasks.c.id.in_(task_ids), *_matching(wanted))))


def _matching(wanted: TaskFilter) -> list[sa.ColumnElement[bool]]:
    equal = {"status": wanted.status, "verdict": wanted.verdict, "paused": wanted.paused}
    conditions = [listing.c[name] == value for name, value in equal.items() if value is not None]
    if wanted.runner:
        every = sa.literal(BETWEEN_RUNNERS) + listing.c.runner + BETWEEN_RUNNERS
        one = BETWEEN_RUNNERS + wanted.runner + BETWEEN_RUNNERS
        is_among = listing.c.runner.contains(BETWEEN_RUNNERS) & every.contains(one, autoescape=True)
        conditions.append((listing.c.runner == wanted.runner) | is_among)
    words = [listing.c.words.contains(word, autoescape=True) for word in wanted.words]
    return conditions + (words or [~listing.c.is_step])


def work_on_mission(reader: Reader, mission_id: str) -> MissionWork:
    ((runners, attempts),) = fetch(reader.connection, _WORK, task_id=mission_id)
    return MissionWork(tuple(filter(None, runners.split(BETWEEN_RUNNERS))), attempts)


def lately_ended(reader: Reader, scope: Scope, since: float, limit: int) -> list[Listed]:
    query = sa.select(listing.c.seq).where(*_ended_since(scope, since))
    found = _with_tasks(reader, query.order_by(listing.c.ended_at.desc()).limit(limit))
    return sorted(found, key=lambda each: each.task.updated_at, reverse=True)


def count_outcomes(reader: Reader, scope: Scope, ended_since: float | None = None) -> dict[str, int]:
    """Count tasks by verdict, or else by status. Steps are left out."""
    which = (in_reach(listing, scope), ~listing.c.is_step)
    outcome = sa.func.coalesce(listing.c.verdict, listing.c.status)
    query = sa.select(outcome, sa.func.count()).group_by(outcome)
    query = query.where(*(which if ended_since is None else _ended_since(scope, ended_since)))
    return dict(reader.connection.execute(query).all())


def gist_of(reader: Reader, task_id: str) -> str | None:
    gist: str | None = reader.connection.scalar(sa.select(listing.c.gist).where(listing.c.seq == _seq_of(task_id)))
    return gist


def _with_tasks(reader: Reader, numbers: sa.Select[int]) -> list[Listed]:
    query = sa.select(tasks.c.task, listing.c.gist).join(listing, listing.c.seq == tasks.c.seq)
    query = query.where(tasks.c.seq.in_(reader.connection.scalars(numbers).all())).order_by(tasks.c.seq.desc())
    return [Listed(Task.model_validate_json(task), gist) for task, gist in reader.connection.execute(query)]


def add_to_listing(transaction: Transaction, task: Task) -> None:
    row = {
        "project": task.project,
        "runner": "" if task.kind == "mission" else task.runner,
        "is_step": bool(task.part_of),
    }
    words = "" if task.examines else searched_text(task.id, task.goal, task.workspace)  # only its task leads to it
    row |= {"workspace": task.workspace, "words": words}
    transaction.connection.execute(_ADD, {"task_id": task.id, **row, **_state(task)})
    if task.step and task.mission_id and task.has_own_agent:
        _credit_mission(transaction, task.mission_id, task.runner, len(task.attempts))


def update_listing(transaction: Transaction, old: Task, task: Task) -> None:
    if (task.status, task.verdict, task.is_paused) != (old.status, old.verdict, old.is_paused):
        transaction.connection.execute(_UPDATE, {"task_id": task.id, **_state(task)})
    if added := len(task.attempts) - len(old.attempts):
        if task.kind == "mission":
            _credit_mission(transaction, task.id, task.runner, 0)
        elif task.step and task.mission_id:
            _credit_mission(transaction, task.mission_id, task.runner, added)


def _credit_mission(transaction: Transaction, mission_id: str, runner: str, attempts: int) -> None:
    work = work_on_mission(transaction, mission_id)
    if attempts or runner not in work.runners:
        row = {
            "runner": BETWEEN_RUNNERS.join(sorted({*work.runners, runner})),
            "step_attempts": work.step_attempts + attempts,
        }
        transaction.connection.execute(_UPDATE, {"task_id": mission_id, **row})


def save_level(transaction: Transaction, task_id: str, level: Level) -> None:
    """Keep a task from the agents that lack this level."""
    transaction.connection.execute(_UPDATE, {"task_id": task_id, "level": level})


def save_gist(transaction: Transaction, task_id: str, gist: str) -> None:
    transaction.connection.execute(_UPDATE, {"task_id": task_id, "gist": gist})


def _state(task: Task) -> dict[str, str | float | None]:
    ended_at = task.updated_at.timestamp() if task.status in ("finished", "failed") else None
    return {"status": task.status, "verdict": task.verdict, "ended_at": ended_at, "paused": task.is_paused}


def _ended_since(scope: Scope, moment: float) -> tuple[sa.ColumnElement[bool], ...]:
    return listing.c.ended_at >= moment, in_reach(listing, scope), ~listing.c.is_step


def _seq_of(task_id: str) -> sa.ScalarSelect[int]:
    return sa.select(tasks.c.seq).where(tasks.c.id == task_id).scalar_subquery()


class TallyKey(NamedTuple):
    hour: int
    """Since the epoch."""
    runner: str
    model: str
    """Empty if the runner names none."""

    @classmethod
    def at(cls, moment: datetime, runner: str, model: str | None) -> "TallyKey":
        return cls(int(moment.timestamp() // 3_600), runner, (model or "").replace("\0", ""))


class Tally(NamedTuple):
    attempts: int = 0
    judged: int = 0
    false_claims: int = 0
    """The judged attempts whose report Keryx's own evidence contradicts."""
    money: int = 0
    tokens: int = 0
    unpriced: int = 0
    """The attempts and model calls whose cost is not known in full."""

    @classmethod
    def of_cost(cls, cost: Cost) -> "Tally":
        money = round(cost.known_usd * _UNITS_A_DOLLAR)
        return cls(money=money, tokens=cost.tokens or 0, unpriced=int(cost.basis == "unknown"))

    @classmethod
    def of_attempt(cls, attempt: Attempt) -> "Tally":
        spent = cls.of_cost(attempt.cost)
        return spent._replace(
            attempts=1,
            judged=int(attempt.false_claim is not None),
            false_claims=int(bool(attempt.false_claim)),
            unpriced=spent.unpriced * (attempt.status != "running"),
        )

    @property
    def known_usd(self) -> float:
        return self.money / _UNITS_A_DOLLAR

    def plus(self, other: "Tally", times: int = 1) -> "Tally":
        return Tally(*(own + times * theirs for own, theirs in zip(self, other, strict=True)))


def changes_in_tallies(old: tuple[Attempt, ...], task: Task) -> dict[TallyKey, Tally]:
    changes: dict[TallyKey, Tally] = {}
    for attempts, times in ((old, -1), (task.attempts, 1)):
        for attempt in attempts:
            key = TallyKey.at(attempt.started_at, task.runner, attempt.usage.model if attempt.usage else None)
            changes[key] = changes.get(key, Tally()).plus(Tally.of_attempt(attempt), times)
    return {key: change for key, change in changes.items() if any(change)}


_SUMS = [sa.cast(sa.func.sum(tallies.c[name]), sa.BigInteger) for name in Tally._fields]
_ADD_TO_TALLY = (
    tallies.update()
    .where(*(tallies.c[name] == sa.bindparam(f"given_{name}") for name in ("project", *TallyKey._fields)))
    .values({name: tallies.c[name] + sa.bindparam(f"given_{name}") for name in Tally._fields})
)


def tallies_by_day(reader: Reader, project: str | None, first_hours: Sequence[int]) -> list[Tally]:
    """Sum the tallies for the days that begin at these hours. The last day takes all that follows.

    One query serves each run of days between two changes of the clocks.
    """
    days = [Tally()] * len(first_hours)
    for _, run in groupby(range(len(days)), lambda day: first_hours[day] - 24 * day):
        first, last = (numbers := list(run))[0], numbers[-1]
        hours = [
            tallies.c.hour >= first_hours[first],
            *(tallies.c.hour < end for end in first_hours[last + 1 : last + 2]),
        ]
        later = ((tallies.c.hour - first_hours[first]) // 24).label("later")
        query = sa.select(later, *_SUMS).where(*hours, within(tallies, project)).group_by(sa.text("later"))
        for offset, *sums in reader.connection.execute(query):
            day = min(first + offset, last)
            days[day] = days[day].plus(Tally(*sums))
    return days


def tallies_by_worker(reader: Reader, project: str | None, first_hour: int = 0) -> dict[tuple[str, str], Tally]:
    """Sum the tallies for each runner and model."""
    names = (tallies.c.runner, tallies.c.model)
    query = sa.select(*names, *_SUMS).where(tallies.c.hour >= first_hour, within(tallies, project))
    rows = reader.connection.execute(query.group_by(*names).order_by(*names))
    return {(runner, model): Tally(*sums) for runner, model, *sums in rows if any(sums)}


def add_to_tally(transaction: Transaction, project: str, key: TallyKey, change: Tally) -> None:
    row = {"project": project, **key._asdict(), **change._asdict()}
    if not transaction.connection.execute(_ADD_TO_TALLY, {f"given_{name}": row[name] for name in row}).rowcount:
        transaction.connection.execute(tallies.insert(), row)
