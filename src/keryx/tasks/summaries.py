"""Tasks as a list shows them. This loads none of a whole task's many records, so `keryx tasks` starts quickly."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from keryx.core.cost import Cost
from keryx.core.operations import Operation
from keryx.core.records import Line, Record, Verdict

Status = Literal["draft", "queued", "running", "waiting", "verifying", "finished", "failed", "cancelled"]
StepKind = Literal["task", "review", "approval", "action"]
Kind = Literal[StepKind, "mission", "exam"]


class Acceptance(Record):
    """A person's decision on a result. It stands beside the verdict and does not alter it."""

    decision: Literal["accepted", "rejected"]
    by: str
    at: datetime
    note: str = ""


class TaskSummary(Record):
    id: str
    status: Status
    verdict: Verdict | None = None
    goal: str
    workspace: str | None
    runner: str
    kind: Kind = "task"
    cost: Cost = Field(default_factory=Cost)
    created_at: datetime
    updated_at: datetime

    @property
    def outcome(self) -> str:
        """Its verdict, or else its status."""
        return outcome_of(self.kind, self.status, self.verdict)


def outcome_of(kind: str, status: str, verdict: str | None) -> str:
    """Return the verdict or else the status, but `succeeded` for an action's step, which has no check of its own."""
    return "succeeded" if (kind, status) == ("action", "finished") else verdict or status


class TaskList(Record):
    status: Status | None = None
    limit: int = Field(20, ge=1, le=200)
    before: Line | None = None
    """The `next` of the previous page."""
    idempotency_key: Line | None = None
    """Only the task that was submitted with it."""
    verdict: Verdict | None = None
    runner: Line | None = None
    search: str = Field("", max_length=200, pattern=r"^[^\x00]*$")
    """Words of the id, the workspace or the goal's start. Finds steps too."""
    paused: bool | None = None


class ListedTask(TaskSummary):
    """A mission's `runner` names all that work on it, and its `attempts` and `cost` include its steps'."""

    title: str
    project: str
    step: str | None
    attempts: int
    acceptance: Acceptance | None
    delivered: Literal["landed", "applied", "not landed"] | None = None
    paused: bool = False
    mission_id: str | None = None
    counted_in_mission: bool = False
    """Its mission is in the same list, so a sum must leave this step out."""

    @property
    def state(self) -> str:
        return "paused" if self.paused else self.outcome


class TaskPage(Record):
    tasks: tuple[ListedTask, ...]
    next: str | None


TASK_LIST = Operation(
    "task_list", "GET", "/v1/tasks", TaskList, TaskPage, "read",
    "The project's tasks and missions, newest first.",
    toolset="tasks",
)  # fmt: skip
