"""The queries on tasks, their tool logs and their contributors."""

import functools
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import sqlalchemy as sa

from keryx.access.queries import unrevoked_principal
from keryx.core.errors import Conflict, Forbidden, NotFound
from keryx.core.events import EventData, EventKind
from keryx.core.principals import GRANTS, Permission, Principal, Reach
from keryx.core.records import now
from keryx.db.reach import Scope, in_reach, project_of, within_limits
from keryx.db.schema import actions, contributors, mcp_calls, spent_keys, tasks, tool_calls
from keryx.db.transaction import Reader, Transaction, by_prefix, fetch, has_row
from keryx.tasks.listing import add_to_listing, add_to_tally, changes_in_tallies, update_listing
from keryx.tasks.records import ENDED, Attempt, Status, Task
from keryx.tasks.state import TaskState
from keryx.tasks.step_queries import step_named
from keryx.transcripts.records import ToolCall

# Clients poll, and a round reads its task dozens of times: both mostly find the same row.
_parsed = functools.lru_cache(maxsize=32)(Task.model_validate_json)
_parsed_state = functools.lru_cache(maxsize=16)(TaskState.model_validate_json)
_IS_THE_TASK = tasks.c.id == sa.bindparam("task_id")
_TASK, _STATE = (sa.select(column).where(_IS_THE_TASK) for column in (tasks.c.task, tasks.c.work))
_ADD_TASK, _UPDATE_TASK = tasks.insert(), tasks.update().where(_IS_THE_TASK)
_WITH_A_QUESTION = (
    sa.select(tasks.c.task)
    .where(tasks.c.id.in_(sa.select(actions.c.task_id).where(actions.c.status == sa.literal_column("'waiting'"))))
    .order_by(tasks.c.seq)
)
_PAGE = 200


def get_task(reader: Reader, task_id: str) -> Task:
    ((task,),) = fetch(reader.connection, _TASK, task_id=task_id)
    return _parsed(task)


def get_state(reader: Reader, task_id: str) -> TaskState:
    ((state,),) = fetch(reader.connection, _STATE, task_id=task_id)
    return _parsed_state(state)


def find_task(reader: Reader, prefix: str, reach: Reach | None) -> Task:
    """Find a task by its id or the start of it, or as MISSION:STEP. A `reach` of None searches them all."""
    start, colon, name = prefix.partition(":")
    task = _parsed(by_prefix(reader.connection, tasks.c.task, start, project_of(reach), within_limits(tasks, reach)))
    if task.kind == "exam" and reach and not reach.sees_exams:
        raise Forbidden(f"task {task.id} is an examiner's, which only people may read")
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
    """List tasks, newest first."""
    has_status = tasks.c.status.in_(statuses) if statuses else sa.true()
    return _newest_tasks(reader, [_owned_by(scope) if statuses else in_reach(tasks, scope), has_status], limit)


def agents_waiting(reader: Reader) -> list[Task]:
    """List the tasks whose running agent waits for an approval, oldest first."""
    found = (Task.model_validate_json(task) for (task,) in fetch(reader.connection, _WITH_A_QUESTION))
    return [task for task in found if task.waiting_for and task.has_running_attempt]


def ended_tasks_in_inbox(reader: Reader, scope: Scope, offset: int, limit: int) -> list[Task]:
    """List them oldest first."""
    query = sa.select(tasks.c.task).where(tasks.c.awaits_acceptance == sa.true(), _owned_by(scope))
    rows = reader.connection.scalars(query.order_by(tasks.c.seq).offset(offset).limit(limit))
    return [Task.model_validate_json(row) for row in rows]


def count_ended_tasks_in_inbox(reader: Reader, scope: Scope) -> int:
    query = sa.select(sa.func.count()).where(tasks.c.awaits_acceptance == sa.true(), _owned_by(scope))
    return reader.connection.scalars(query).one()


def _newest_tasks(reader: Reader, conditions: list[sa.ColumnElement[bool]], limit: int | None) -> list[Task]:
    query = sa.select(tasks.c.task).where(*conditions).order_by(tasks.c.seq.desc()).limit(limit)
    return [Task.model_validate_json(row) for row in reader.connection.scalars(query)]


def add_task(transaction: Transaction, task: Task, state: TaskState, key: str | None, data: EventData) -> None:
    row = {"id": task.id, "project": task.project, "principal": task.submitted_by, "status": task.status}
    row |= {"task": task.model_dump_json(), "work": state.model_dump_json()}
    transaction.connection.execute(_ADD_TASK, {**row, "idempotency_key": key})
    add_to_listing(transaction, task)
    _update_tallies(transaction, (), task)
    transaction.record("task.submitted", task.project, task.submitted_by, data, task.id)


class StatusMove(NamedTuple):
    """A change of status. Only `transitions` makes one."""

    sources: Collection[Status]
    to: Status


def save_task(
    transaction: Transaction,
    task: Task,
    kind: EventKind,
    data: EventData,
    state: TaskState | None = None,
    by: str | None = None,
    move: StatusMove | None = None,
) -> Task:
    """Store a task together with its event. Without a `move`, it keeps the status that is stored."""
    old = get_task(transaction, task.id)
    if move and old.status not in move.sources:
        raise Conflict(f"task {task.id} is {old.status}, and cannot become {move.to} by {kind}")
    if move and move.to != old.status:
        old.require_its_files()
    task = task.changed(status=move.to if move else old.status, updated_at=now())
    if task.checking and kind != "task.checking":
        task = task.changed(checking=None)
    update_listing(transaction, old, task)
    _update_tallies(transaction, old.attempts, task)
    row = {"status": task.status, "task": task.model_dump_json(), "awaits_acceptance": task.is_in_the_inbox}
    if state:
        row["work"] = state.model_dump_json()
    transaction.connection.execute(_UPDATE_TASK, {**row, "task_id": task.id})
    transaction.record(kind, task.project, by or task.submitted_by, data, task.id)
    if task.is_at_rest and (task.status != old.status or not old.is_at_rest):
        close_mcp_calls(transaction, task)
    return task


def save_state(transaction: Transaction, task_id: str, state: TaskState) -> None:
    """Store a task's state alone, for bookkeeping that needs no event."""
    transaction.connection.execute(_UPDATE_TASK, {"work": state.model_dump_json(), "task_id": task_id})


def _update_tallies(transaction: Transaction, old: tuple[Attempt, ...], task: Task) -> None:
    for key, change in changes_in_tallies(old, task).items():
        add_to_tally(transaction, task.project, key, change)


def _owned_by(scope: Scope) -> sa.ColumnElement[bool]:
    """Build the condition on the project as an expression, so that SQLite uses the other condition's index."""
    project = project_of(scope)
    return (sa.true() if project is None else tasks.c.project + "" == project) & within_limits(tasks, scope)


def get_tool_call(reader: Reader, task_id: str, attempt: int, offset: int) -> ToolCall:
    query = sa.select(tool_calls.c.call).filter_by(task_id=task_id, attempt=attempt, offset=offset)
    return ToolCall.model_validate_json(reader.connection.scalars(query).one())


def list_tool_calls(reader: Reader, task_id: str, attempt: int) -> Iterator[ToolCall]:
    query = sa.select(tool_calls.c.offset, tool_calls.c.call).filter_by(task_id=task_id, attempt=attempt)
    query, after = query.order_by(tool_calls.c.offset).limit(_PAGE), -1
    while page := reader.connection.execute(query.where(tool_calls.c.offset > after)).all():
        yield from (ToolCall.model_validate_json(call) for _, call in page)
        after = page[-1].offset


def count_tool_calls(reader: Reader, task_id: str) -> int:
    return reader.connection.scalars(sa.select(sa.func.count()).where(tool_calls.c.task_id == task_id)).one()


def tool_calls_from(reader: Reader, task_id: str, position: int, limit: int) -> Iterator[tuple[int, ToolCall]]:
    """Yield tool calls with their attempts' numbers. `position` counts over all attempts, as claims do."""
    key = (tool_calls.c.attempt, tool_calls.c.offset)
    keys = sa.select(*key).where(tool_calls.c.task_id == task_id).order_by(*key).offset(position).limit(limit)
    for attempt, offset in reader.connection.execute(keys).all():  # one by one, since each may take megabytes
        yield attempt, get_tool_call(reader, task_id, attempt, offset)


def add_tool_call(transaction: Transaction, task: Task, call: str) -> int:
    """Add a call, as ASCII JSON, to the last attempt's log. Returns its offset, which is the log's length before it."""
    key = {"task_id": task.id, "attempt": len(task.attempts)}
    end = sa.select(tool_calls.c.offset + sa.func.length(tool_calls.c.call) + 1).filter_by(**key)
    offset: int = transaction.connection.scalar(end.order_by(tool_calls.c.offset.desc()).limit(1)) or 0
    transaction.connection.execute(
        tool_calls.insert(), {**key, "offset": offset, "project": task.project, "call": call}
    )
    return offset


def revoked_contributors(reader: Reader, task: Task, permissions: Collection[Permission]) -> list[str]:
    """Name those who used one of these permissions on the task, and have lost it or their token since."""
    own = (contributors.c.task_id == (task.mission_id or task.id), contributors.c.permission.in_(permissions))
    rows = reader.connection.execute(sa.select(contributors).where(*own)).all()
    now = [(row, unrevoked_principal(reader, row.principal_id, row.token_ids.split())) for row in rows]
    return sorted({row.name for row, who in now if who is None or row.permission not in GRANTS[who.role]})


def steered_without(reader: Reader, task: Task, permission: Permission) -> bool:
    """Whether anyone who has steered the task lacks this permission now."""
    own = sa.select(contributors).filter_by(task_id=task.mission_id or task.id, permission="submit")
    now = (
        unrevoked_principal(reader, row.principal_id, row.token_ids.split())
        for row in reader.connection.execute(own).all()
    )
    return not all(who and who.may(permission) for who in now)


def note_steering(transaction: Transaction, task: Task, who: Principal) -> None:
    """Record that `who` has started it, replied to it, or had it tried or planned again."""
    _note_contribution(transaction, task, " ".join(["steered", who.id, *who.token_ids]), "submit", who)


def note_decision(
    transaction: Transaction, task: Task, what: Literal["acceptance", "review", "tests"], who: Principal
) -> None:
    """Record whose decision on it stands, in place of any earlier one of that kind."""
    _note_contribution(transaction, task, f"{what} {task.id}", "decide", who)


def _note_contribution(transaction: Transaction, task: Task, part: str, permission: Permission, who: Principal) -> None:
    key = {"task_id": task.mission_id or task.id, "part": part}
    row = {"permission": permission, "name": who.name, "principal_id": who.id, "token_ids": " ".join(who.token_ids)}
    transaction.connection.execute(contributors.delete().filter_by(**key))
    transaction.connection.execute(contributors.insert(), {**key, **row, "project": task.project})


def task_of_open_call(reader: Reader, digest: str, at: int) -> str | None:
    """Return the id of the task of the call with this digest, if that was open at journal entry `at` or since."""
    is_open = mcp_calls.c.closed_at.is_(None) | (mcp_calls.c.closed_at > at)
    return reader.connection.scalars(sa.select(mcp_calls.c.task_id).filter_by(digest=digest).where(is_open)).first()


def open_mcp_call(transaction: Transaction, digest: str, task: Task, *, made_the_task: bool) -> None:
    transaction.connection.execute(mcp_calls.delete().filter_by(digest=digest))
    row = {"digest": digest, "project": task.project, "task_id": task.id, "made_the_task": made_the_task}
    transaction.connection.execute(mcp_calls.insert(), row)


def close_mcp_calls(transaction: Transaction, task: Task) -> None:
    """Close the calls that steered a task or its mission, and the one that made the task if it has ended."""
    values = {"own": task.id, "whole": task.mission_id or task.id, "closed_at": transaction.head().seq}
    transaction.connection.execute(_closing(has_ended=task.status in ENDED), values)


@functools.cache
def _closing(*, has_ended: bool) -> sa.Update:
    is_own = mcp_calls.c.task_id == (own := sa.bindparam("own", type_=sa.String))
    steered = mcp_calls.c.task_id.in_([own, sa.bindparam("whole")]) & ~mcp_calls.c.made_the_task
    return mcp_calls.update().where(steered | is_own if has_ended else steered, mcp_calls.c.closed_at.is_(None))


def submitter_of(reader: Reader, task: Task) -> Principal | None:
    """Return who submitted the task, or None if they or the token that they used was revoked."""
    return unrevoked_principal(reader, task.submitter_id, get_state(reader, task.mission_id or task.id).token_ids)


def has_task(reader: Reader, task_id: str) -> bool:
    return has_row(reader, tasks, id=task_id)
