"""The graph of each mission. A step's event costs the same few indexed queries, however many steps there are."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from keryx.db.schema import needs, steps, tasks
from keryx.db.transaction import Reader, Transaction, fetch
from keryx.tasks.records import Standing, Task

_PLACE = sa.select(steps.c.mission_id, steps.c.standing).where(steps.c.task_id == sa.bindparam("id"))
_ONE_STANDING = (
    sa.select(steps.c.task_id).filter_by(mission_id=sa.bindparam("id"), standing=sa.bindparam("standing")).limit(1)
)
_SET_STANDING = steps.update().filter_by(task_id=sa.bindparam("id"))


class StepPlace(NamedTuple):
    mission_id: str
    standing: Standing


def step_place(reader: Reader, task_id: str) -> StepPlace | None:
    """Return a step's mission and standing, or None for a task that is no step."""
    return next((StepPlace(*row) for row in fetch(reader.connection, _PLACE, id=task_id)), None)


def list_steps(reader: Reader, mission_id: str, offset: int = 0, limit: int | None = None) -> list[Task]:
    """List a mission's steps, each after those that it needs, except for steps that were added later."""
    return _steps_where(reader, steps.c.mission_id == mission_id, steps.c.position >= offset, limit=limit)


def steps_standing(reader: Reader, mission_id: str, standing: Standing, limit: int | None = None) -> list[Task]:
    conditions = (steps.c.mission_id == mission_id, steps.c.standing == standing)
    return _steps_where(reader, *conditions, limit=limit, in_order=False)


def ready_steps(reader: Reader, mission_id: str) -> list[Task]:
    return _steps_where(reader, steps.c.mission_id == mission_id, steps.c.standing == "pending", steps.c.unmet == 0)


def has_step(reader: Reader, mission_id: str, standing: Standing) -> bool:
    return bool(fetch(reader.connection, _ONE_STANDING, id=mission_id, standing=standing))


def count_steps(reader: Reader, mission_id: str) -> dict[Standing, int]:
    query = sa.select(steps.c.standing, sa.func.count()).where(steps.c.mission_id == mission_id)
    return dict(reader.connection.execute(query.group_by(steps.c.standing)).all())


def step_named(reader: Reader, mission_id: str, name: str) -> Task | None:
    return next(iter(_steps_where(reader, steps.c.mission_id == mission_id, steps.c.name == name)), None)


def needed_by(reader: Reader, task_id: str) -> list[Task]:
    return _steps_where(reader, steps.c.task_id.in_(sa.select(needs.c.needed_id).where(needs.c.task_id == task_id)))


def dependents_of(reader: Reader, task_id: str) -> list[Task]:
    return _steps_where(reader, steps.c.task_id.in_(_dependents(task_id)))


def last_steps(reader: Reader, mission_id: str) -> list[Task]:
    """List the steps that no other needs."""
    return _steps_where(
        reader, steps.c.mission_id == mission_id, ~sa.exists().where(needs.c.needed_id == steps.c.task_id)
    )


def _steps_where(
    reader: Reader, *conditions: sa.ColumnElement[bool], limit: int | None = None, in_order: bool = True
) -> list[Task]:
    query = sa.select(tasks.c.task).join(steps, steps.c.task_id == tasks.c.id).where(*conditions)
    rows = reader.connection.scalars((query.order_by(steps.c.position) if in_order else query).limit(limit))
    return [Task.model_validate_json(row) for row in rows]


def add_step(transaction: Transaction, step: Task, needed_ids: Collection[str]) -> None:
    last = sa.select(sa.func.max(steps.c.position)).where(steps.c.mission_id == step.mission_id)
    position = transaction.connection.scalar(last)
    row = {
        "task_id": step.id,
        "project": step.project,
        "mission_id": step.mission_id,
        "name": step.step,
        "standing": "pending",
    }
    transaction.connection.execute(
        steps.insert(), {**row, "position": 0 if position is None else position + 1, "unmet": 0}
    )
    add_needs(transaction, step, needed_ids)


def add_needs(transaction: Transaction, step: Task, needed_ids: Collection[str]) -> None:
    if needed_ids:
        rows = [{"task_id": step.id, "needed_id": each, "project": step.project} for each in needed_ids]
        transaction.connection.execute(needs.insert(), rows)
        unmet = sa.select(sa.func.count()).where(steps.c.task_id.in_(needed_ids), steps.c.standing != "done")
        _add_unmet(transaction, steps.c.task_id == step.id, transaction.connection.scalars(unmet).one())


def set_standing(transaction: Transaction, task_id: str, old: Standing, new: Standing) -> None:
    transaction.connection.execute(_SET_STANDING, {"id": task_id, "standing": new})
    if change := (old == "done") - (new == "done"):
        _add_unmet(transaction, steps.c.task_id.in_(_dependents(task_id)), change)


def take_steps_out_of_inbox(transaction: Transaction, mission_id: str) -> None:
    stopped = sa.select(steps.c.task_id).where(steps.c.mission_id == mission_id, steps.c.standing != "done")
    transaction.connection.execute(tasks.update().where(tasks.c.id.in_(stopped)).values(awaits_acceptance=False))


def _add_unmet(transaction: Transaction, which: sa.ColumnElement[bool], number: int) -> None:
    transaction.connection.execute(steps.update().where(which).values(unmet=steps.c.unmet + number))


def _dependents(task_id: str) -> sa.Select[str]:
    return sa.select(needs.c.task_id).where(needs.c.needed_id == task_id)
