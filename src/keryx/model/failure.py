"""Why work stopped or stands still, and the least that would set it going again."""

from datetime import datetime
from typing import Literal

from keryx.model.errors import FailureClass
from keryx.model.record import Excerpt, Record

RECOVERY: dict[FailureClass, str] = {
    "transient": "Use `keryx retry` once the fault has passed.",
    "waiting": "Nobody answered in time. `keryx retry` asks again.",
    "semantic": "The work is wrong. Use `keryx reply` with a hint, `keryx retry`, or for a mission `keryx replan`.",
    "authority": "The task needs a credential or an approval. Grant that, then use `keryx retry`.",
    "capability": "This runner cannot do it within its limits. Change its settings and use `keryx retry`, or split it.",
    "environment": "Repair what is missing or broken, then use `keryx retry`.",
    "ambiguous": "It may have had effects, so it is never dispatched again. See what it did, then use `keryx reply`.",
    "cancelled": "It was stopped on purpose.",
}


class Setback(Record):
    """Why Keryx gave up on a task."""

    kind: FailureClass
    cause: Excerpt
    recovery: str

    @classmethod
    def of(cls, kind: FailureClass, cause: str) -> "Setback":
        return cls(kind=kind, cause=cause, recovery=RECOVERY[kind])


class Hold(Record):
    """Why a task that could go on does not."""

    reason: Literal["paused", "budget", "backoff", "rest", "steps", "place", "question", "usage_limit"]
    message: Excerpt
    until: datetime | None = None
    """When it goes on by itself. Null if it needs a person, a place or a renewed budget."""
    runner_reports_nothing: bool = False
    """A budget holds it because its runner reports no cost, which no renewal changes."""


class Pause(Record):
    by: str
    by_a_person: bool
    """Then only a person may resume it."""

    def hold_on(self, task_id: str) -> Hold:
        return Hold(reason="paused", message=f"Paused by {self.by}. To go on: keryx resume {task_id}")


class RunnerHealth(Record):
    """How one runner has fared lately in one project."""

    failures: int = 0
    """Attempts in a row that it could not carry through."""
    cause: Excerpt = ""
    rests_until: datetime | None = None
