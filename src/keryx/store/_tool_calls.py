"""The queries on attempts' tool logs. A call's `offset` is the length of the log before it, as JSON lines."""

from collections.abc import Iterator

import sqlalchemy as sa

from keryx.model.task import Task
from keryx.model.transcript import ToolCall
from keryx.store._schema import tool_calls
from keryx.store._transaction import Reader, Transaction

_PAGE = 200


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
    """Counted over all attempts, as claims count them. Each with the number of its attempt."""
    key = (tool_calls.c.attempt, tool_calls.c.offset)
    keys = sa.select(*key).where(tool_calls.c.task_id == task_id).order_by(*key).offset(position).limit(limit)
    for attempt, offset in reader.connection.execute(keys).all():  # one by one, since each may take megabytes
        yield attempt, get_tool_call(reader, task_id, attempt, offset)


def add_tool_call(transaction: Transaction, task: Task, call: str) -> int:
    """To the last attempt's log. `call` is ASCII. Returns its offset."""
    key = {"task_id": task.id, "attempt": len(task.attempts)}
    end = sa.select(tool_calls.c.offset + sa.func.length(tool_calls.c.call) + 1).filter_by(**key)
    offset: int = transaction.connection.scalar(end.order_by(tool_calls.c.offset.desc()).limit(1)) or 0
    transaction.connection.execute(
        tool_calls.insert(), {**key, "offset": offset, "project": task.project, "call": call}
    )
    return offset
