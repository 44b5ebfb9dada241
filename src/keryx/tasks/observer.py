"""Recording what a running agent does and spends."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from keryx.core.cost import Cost, Usage, total, total_usage
from keryx.core.events import EventData
from keryx.core.records import printable, shorten
from keryx.runners.failures import AttemptFailed
from keryx.tasks.budgets import charge
from keryx.tasks.queries import add_tool_call, save_task
from keryx.tasks.retries import with_reply
from keryx.tasks.writer import TaskWriter
from keryx.transcripts.records import ToolCall

_MAX_DENIALS_LISTED = 20
_REPLY_SECONDS = 0.5
_ROOM_FOR_ESCAPES = 6  # a runner counts its log as the agent wrote it


@dataclass
class AttemptObserver:
    writer: TaskWriter
    on_spent: Callable[[], None] = lambda: None
    total: Cost | None = None
    usage: Usage | None = None
    refused: list[str] = field(default_factory=list)
    _passed_on: Counter[str] = field(default_factory=Counter)
    """The unread replies that the runner has been given."""
    _next_look: float = 0

    @classmethod
    def going_on(cls, writer: TaskWriter, spent: Cost | None) -> Self:
        attempt = writer.load()[0].last_attempt
        return cls(writer, total=spent, usage=attempt.usage, refused=list(attempt.denied))

    def tool_called(self, call: ToolCall) -> None:
        line, limit = json.dumps(self.writer.redactor.json(call.model_dump(mode="json"))), self.writer.config.limits
        with self.writer.changing() as (transaction, task, _):
            offset = add_tool_call(transaction, task, line)
            if offset > _ROOM_FOR_ESCAPES * (limit.output_mb << 20):
                raise AttemptFailed(f"the tool log grew past {limit.output_mb} MB")
            data: EventData = {"attempt": len(task.attempts), "offset": offset, "bytes": len(line)}
            data |= {"sha256": hashlib.sha256(line.encode()).hexdigest(), "status": call.status}
            save_task(
                transaction,
                task.with_last_attempt(task.last_attempt.changed(tool_calls=task.last_attempt.tool_calls + 1)),
                "tool.called",
                data,
            )

    def denied(self, request: str) -> None:
        self.refused.append(shorten(self.writer.redactor.text(request), 1_000))
        data: EventData = {"sha256": hashlib.sha256(request.encode()).hexdigest()}
        with self.writer.changing() as (transaction, task, _):
            task = task.with_last_attempt(task.last_attempt.changed(denied=tuple(self.refused[:_MAX_DENIALS_LISTED])))
            save_task(transaction, task, "action.denied", {"attempt": len(task.attempts), **data})

    def cut_short(self, what: str) -> None:
        with self.writer.changing() as (transaction, task, _):
            listed = (*task.last_attempt.cut_short, shorten(self.writer.redactor.text(what), 1_000))
            task = task.with_last_attempt(
                task.last_attempt.changed(cut_short=tuple(dict.fromkeys(listed))[:_MAX_DENIALS_LISTED])
            )
            save_task(transaction, task, "attempt.cut_short", {"attempt": len(task.attempts)})

    def unreachable(self, message: str) -> None:
        with self.writer.changing() as (transaction, task, _):
            listed = (*task.last_attempt.unreachable, shorten(self.writer.redactor.text(printable(message)), 1_000))
            task = task.with_last_attempt(
                task.last_attempt.changed(unreachable=tuple(dict.fromkeys(listed))[:_MAX_DENIALS_LISTED])
            )
            save_task(transaction, task, "connection.refused", {"attempt": len(task.attempts)})

    def new_replies(self) -> list[str]:
        if time.monotonic() < self._next_look:
            return []
        self._next_look = time.monotonic() + _REPLY_SECONDS
        new = Counter(self.writer.load()[0].unread_replies) - self._passed_on
        self._passed_on += new
        return list(new.elements())

    def reply_read(self, reply: str) -> None:
        self._passed_on -= Counter([reply])
        with self.writer.changing() as (transaction, task, state):
            if reply in (unread := list(task.unread_replies)):
                unread.remove(reply)
                state = with_reply(state, reply)
                save_task(transaction, task.changed(unread_replies=tuple(unread)), "reply.read", {}, state)

    def used(self, usage: Usage) -> None:
        self.usage = total_usage([self.usage, usage] if self.usage else [usage])

    def spent(self, cost: Cost) -> None:
        self.total = total([self.total, cost] if self.total else [cost])
        if cost != Cost():  # which an attempt begins with
            with self.writer.changing() as (transaction, task, _):
                charge(transaction, self.writer.config, task, cost)
                data: EventData = {"attempt": len(task.attempts), "tokens": cost.tokens, "usd": cost.usd}
                save_task(
                    transaction,
                    task.with_last_attempt(task.last_attempt.changed(cost=self.total, usage=self.usage)),
                    "attempt.spent",
                    data,
                )
            self.on_spent()
