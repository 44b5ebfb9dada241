"""The MCP calls that set a task going, and whether each is still open."""

import sqlalchemy as sa

from keryx.model.task import ENDED, Task
from keryx.store._schema import mcp_calls
from keryx.store._transaction import Reader, Transaction


def task_of_open_call(reader: Reader, digest: str, at: int) -> str | None:
    """The id of the task of the call with this digest, if that was open at journal entry `at` or since."""
    is_open = mcp_calls.c.closed_at.is_(None) | (mcp_calls.c.closed_at > at)
    return reader.connection.scalars(sa.select(mcp_calls.c.task_id).filter_by(digest=digest).where(is_open)).first()


def open_mcp_call(transaction: Transaction, digest: str, task: Task, *, made_the_task: bool) -> None:
    transaction.connection.execute(mcp_calls.delete().filter_by(digest=digest))
    row = {"digest": digest, "project": task.project, "task_id": task.id, "made_the_task": made_the_task}
    transaction.connection.execute(mcp_calls.insert(), row)


def close_mcp_calls(transaction: Transaction, task: Task) -> None:
    """Close the calls that steered a task or its mission, and the one that made the task if it has ended."""
    steered = mcp_calls.c.task_id.in_([task.id, task.mission_id or task.id]) & ~mcp_calls.c.made_the_task
    answered = steered | (mcp_calls.c.task_id == task.id) if task.status in ENDED else steered
    closing = mcp_calls.update().where(answered, mcp_calls.c.closed_at.is_(None))
    transaction.connection.execute(closing, {"closed_at": transaction.head().seq})
