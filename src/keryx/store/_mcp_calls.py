"""The MCP calls that set a task going, and whether each is still open."""

import sqlalchemy as sa

from keryx.model.task import ENDED, Task
from keryx.store._journal import JournalReader
from keryx.store._schema import mcp_calls


class McpCallReader(JournalReader):
    def task_of_open_call(self, digest: str, at: int) -> str | None:
        """The id of the task of the call with this digest, if that was open at journal entry `at` or since."""
        is_open = mcp_calls.c.closed_at.is_(None) | (mcp_calls.c.closed_at > at)
        return self.connection.scalars(sa.select(mcp_calls.c.task_id).filter_by(digest=digest).where(is_open)).first()


class McpCallWriter(McpCallReader):
    def open_call(self, digest: str, task: Task, *, made_the_task: bool) -> None:
        self.connection.execute(mcp_calls.delete().filter_by(digest=digest))
        row = {"digest": digest, "project": task.project, "task_id": task.id, "made_the_task": made_the_task}
        self.connection.execute(mcp_calls.insert(), row)

    def close_calls(self, task: Task) -> None:
        """Close the calls that steered a task or its mission, and the one that made the task if it has ended."""
        steered = mcp_calls.c.task_id.in_([task.id, task.mission_id or task.id]) & ~mcp_calls.c.made_the_task
        answered = steered | (mcp_calls.c.task_id == task.id) if task.status in ENDED else steered
        closing = mcp_calls.update().where(answered, mcp_calls.c.closed_at.is_(None))
        self.connection.execute(closing, {"closed_at": self.head().seq})
