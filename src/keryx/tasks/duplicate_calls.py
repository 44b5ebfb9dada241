"""Telling when an MCP call repeats one that is still open. Some clients send every call twice.

A call that makes a task is open until the task ends. One that steers a task is open until the task, or one of its
steps, ends or waits for an answer or a review. The first call is stored in its own transaction, so twins that race on
two sessions or two hubs act once.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

from keryx.core.principals import Caller, Reach
from keryx.core.records import Record
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.queries import get_task, open_mcp_call, reaches_task, task_of_open_call
from keryx.tasks.records import Task


def digest_of(caller: Caller, name: str, *arguments: Record) -> str:
    """Hash who asks for what. How long they wait for the answer makes no difference."""
    given = [each.model_dump(mode="json", exclude={"wait_seconds"}, exclude_defaults=True) for each in arguments]
    return hashlib.sha256(json.dumps([caller.principal.key, name, given], sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class McpCall:
    digest: str | None
    """None for a call by another interface, which is never taken for a repeat."""
    reach: Reach
    arrived_at: int = 0
    """The journal's end as it came in. Its twin's task may end while this call still takes its snapshot."""

    @classmethod
    def of(cls, store: Store, caller: Caller, name: str, *arguments: Record) -> Self:
        if not caller.over_mcp:
            return cls(None, caller.principal.reach)
        with store.read() as reader:
            return cls(digest_of(caller, name, *arguments), caller.principal.reach, reader.head().seq)

    def repeated_task(self, reader: Reader) -> Task | None:
        """Return the task of the open call that this one repeats, if there is one."""
        task_id = task_of_open_call(reader, self.digest, self.arrived_at) if self.digest else None
        return (
            get_task(reader, task_id).changed(repeated=True)
            if task_id and reaches_task(reader, self.reach, task_id)
            else None
        )

    def open(self, transaction: Transaction, task: Task, *, made_the_task: bool = False) -> None:
        if self.digest:
            open_mcp_call(transaction, self.digest, task, made_the_task=made_the_task)
