"""A narrow copy of what lists filter by, so that a search reads megabytes where the tasks take hundreds."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from keryx.core.principals import Level
from keryx.db.reach import Scope, in_reach
from keryx.db.schema import listing, tasks
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.records import Status, Task, searched_text
from keryx.verify.records import Verdict


class TaskFilter(NamedTuple):
    status: Status | None = None
    verdict: Verdict | None = None
    runner: str | None = None
    words: Sequence[str] = ()
    """Case-folded. With any, steps are found too."""


class Listed(NamedTuple):
    task: Task
    gist: str | None


def search_tasks(reader: Reader, scope: Scope, wanted: TaskFilter, before: str | None, limit: int) -> list[Listed]:
    """List the matching tasks, newest first."""
    equal = {name: value for name, value in wanted._asdict().items() if value and name != "words"}
    query = sa.select(listing.c.seq).filter_by(**equal).where(in_reach(listing, scope))
    query = query.where(*(listing.c.words.contains(word, autoescape=True) for word in wanted.words))
    if not wanted.words:
        query = query.where(~listing.c.is_step)
    if before:
        query = query.where(listing.c.seq < _seq_of(before))
    return _with_tasks(reader, query.order_by(listing.c.seq.desc()).limit(limit))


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
    row = {"project": task.project, "runner": task.runner, "is_step": task.step is not None}
    row |= {"workspace": task.workspace, "words": searched_text(task.id, task.goal, task.workspace)}
    transaction.connection.execute(listing.insert().values(seq=_seq_of(task.id), **row, **_state(task)))


def update_listing(transaction: Transaction, task: Task) -> None:
    transaction.connection.execute(listing.update().where(listing.c.seq == _seq_of(task.id)).values(_state(task)))


def save_level(transaction: Transaction, task_id: str, level: Level) -> None:
    """Keep a task from the agents that lack this level."""
    transaction.connection.execute(listing.update().where(listing.c.seq == _seq_of(task_id)).values(level=level))


def save_gist(transaction: Transaction, task_id: str, gist: str) -> None:
    transaction.connection.execute(listing.update().where(listing.c.seq == _seq_of(task_id)).values(gist=gist))


def _state(task: Task) -> dict[str, str | float | None]:
    ended_at = task.updated_at.timestamp() if task.status in ("finished", "failed") else None
    return {"status": task.status, "verdict": task.verdict, "ended_at": ended_at}


def _ended_since(scope: Scope, moment: float) -> tuple[sa.ColumnElement[bool], ...]:
    return listing.c.ended_at >= moment, in_reach(listing, scope), ~listing.c.is_step


def _seq_of(task_id: str) -> sa.ScalarSelect[int]:
    return sa.select(tasks.c.seq).where(tasks.c.id == task_id).scalar_subquery()
