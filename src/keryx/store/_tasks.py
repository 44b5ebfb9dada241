"""The queries on tasks."""

import functools
from collections.abc import Collection

import sqlalchemy as sa

from keryx.model.errors import Conflict, NotFound
from keryx.model.event import EventData
from keryx.model.reach import Reach
from keryx.model.record import now
from keryx.model.tally import changes_in_tallies
from keryx.model.task import MOVES, Attempt, Status, Task
from keryx.model.work import Work
from keryx.store._listing import add_to_listing, update_listing
from keryx.store._mcp_calls import close_mcp_calls
from keryx.store._reach import Scope, in_reach, project_of, within_limits
from keryx.store._rows import by_prefix, fetch
from keryx.store._schema import actions, spent_keys, tasks
from keryx.store._steps import step_named
from keryx.store._tallies import add_to_tally
from keryx.store._transaction import Reader, Transaction

_parsed = functools.lru_cache(maxsize=32)(Task.model_validate_json)  # clients poll, and mostly find the same row

_WITH_A_QUESTION = (
    sa.select(tasks.c.task, tasks.c.work)
    .where(tasks.c.id.in_(sa.select(actions.c.task_id).where(actions.c.status == sa.literal_column("'waiting'"))))
    .order_by(tasks.c.seq)
)


def get_task(reader: Reader, task_id: str) -> Task:
    return Task.model_validate_json(
        reader.connection.scalars(sa.select(tasks.c.task).where(tasks.c.id == task_id)).one()
    )


def get_state(reader: Reader, task_id: str) -> Work:
    return Work.model_validate_json(
        reader.connection.scalars(sa.select(tasks.c.work).where(tasks.c.id == task_id)).one()
    )


def find_task(reader: Reader, prefix: str, reach: Reach | None) -> Task:
    """By its id or the start of it, or as MISSION:STEP. A `reach` of None searches them all."""
    start, colon, name = prefix.partition(":")
    task = _parsed(by_prefix(reader.connection, tasks.c.task, start, project_of(reach), within_limits(tasks, reach)))
    if not colon:
        return task
    if step := step_named(reader, task.id, name):
        return step
    raise NotFound(f"task {task.id} has no step {name[:80]!r}")


def reaches_task(reader: Reader, reach: Reach, task_id: str) -> bool:
    query = sa.select(tasks.c.seq).where(tasks.c.id == task_id, _owned_by(reach))
    return reader.connection.scalar(query) is not None


def task_by_key(reader: Reader, project: str, key: str) -> Task | None:
    found = reader.connection.scalar(
        sa.select(tasks.c.task).where(tasks.c.project == project, tasks.c.idempotency_key == key)
    )
    spent = sa.select(spent_keys).filter_by(project=project, idempotency_key=key)
    if not found and (lost := reader.connection.execute(spent).first()):
        raise Conflict(
            f"conflict: this idempotency_key was used for task {lost.task_id}, which acted (action "
            f"{lost.action_id}) and which a restore has since removed; to run it again, give another key"
        )
    return Task.model_validate_json(found) if found else None


def list_tasks(reader: Reader, scope: Scope, statuses: Collection[Status] = (), limit: int | None = None) -> list[Task]:
    """Newest first."""
    has_status = tasks.c.status.in_(statuses) if statuses else sa.true()
    return _newest_tasks(reader, [_owned_by(scope) if statuses else in_reach(tasks, scope), has_status], limit)


def agents_waiting(reader: Reader) -> list[tuple[Task, Work]]:
    """The tasks whose running agent waits for a person's yes, oldest first."""
    found = [(Task.model_validate_json(task), work) for task, work in fetch(reader.connection, _WITH_A_QUESTION)]
    return [
        (task, Work.model_validate_json(work)) for task, work in found if task.waiting_for and task.has_running_attempt
    ]


def ended_tasks_in_inbox(reader: Reader, scope: Scope, limit: int) -> list[Task]:
    return _newest_tasks(reader, [tasks.c.awaits_acceptance == sa.true(), _owned_by(scope)], limit)


def count_ended_tasks_in_inbox(reader: Reader, scope: Scope) -> int:
    query = sa.select(sa.func.count()).where(tasks.c.awaits_acceptance == sa.true(), _owned_by(scope))
    return reader.connection.scalars(query).one()


def _newest_tasks(reader: Reader, conditions: list[sa.ColumnElement[bool]], limit: int | None) -> list[Task]:
    query = sa.select(tasks.c.task).where(*conditions).order_by(tasks.c.seq.desc()).limit(limit)
    return [Task.model_validate_json(row) for row in reader.connection.scalars(query)]


def add_task(transaction: Transaction, task: Task, work: Work, key: str | None, data: EventData) -> None:
    row = {"id": task.id, "project": task.project, "principal": task.submitted_by, "status": task.status}
    row |= {"task": task.model_dump_json(), "work": work.model_dump_json()}
    transaction.connection.execute(tasks.insert().values(**row, idempotency_key=key))
    add_to_listing(transaction, task)
    _update_tallies(transaction, (), task)
    transaction.record("task.submitted", task.project, task.submitted_by, data, task.id)


def save_task(
    transaction: Transaction, task: Task, kind: str, data: EventData, work: Work | None = None, by: str | None = None
) -> Task:
    old = get_task(transaction, task.id)
    if task.status != old.status and task.status not in MOVES[old.status]:
        raise Conflict(f"task {task.id} is {old.status}, and cannot become {task.status}")
    if task.status != old.status:
        old.require_its_files()
    task = task.changed(updated_at=now())
    if (task.status, task.verdict) != (old.status, old.verdict):
        update_listing(transaction, task)
    _update_tallies(transaction, old.attempts, task)
    row = {"status": task.status, "task": task.model_dump_json(), "awaits_acceptance": task.awaits_a_word}
    if work:
        row["work"] = work.model_dump_json()
    transaction.connection.execute(tasks.update().where(tasks.c.id == task.id).values(**row))
    transaction.record(kind, task.project, by or task.submitted_by, data, task.id)
    if task.is_at_rest and (task.status != old.status or not old.is_at_rest):
        close_mcp_calls(transaction, task)
    return task


def save_state(transaction: Transaction, task_id: str, work: Work) -> None:
    """For bookkeeping that is no event in the task's life."""
    transaction.connection.execute(tasks.update().filter_by(id=task_id), {"work": work.model_dump_json()})


def _update_tallies(transaction: Transaction, old: tuple[Attempt, ...], task: Task) -> None:
    for key, change in changes_in_tallies(old, task).items():
        add_to_tally(transaction, task.project, key, change)


def _owned_by(scope: Scope) -> sa.ColumnElement[bool]:
    """As an expression, so that SQLite takes the other condition's index and does not walk the whole project."""
    project = project_of(scope)
    return (sa.true() if project is None else tasks.c.project + "" == project) & within_limits(tasks, scope)
