"""The operations on tasks, with their inputs and outputs."""

from typing import Annotated, Literal

from pydantic import Field

from keryx.core.errors import FailureClass
from keryx.core.events import Event
from keryx.core.operations import MAX_WAIT_SECONDS, Operation
from keryx.core.records import ONE_OR_MANY, Excerpt, Line, Lines, Nothing, Prose, Record
from keryx.tasks import summaries
from keryx.tasks.budget_records import Budget, RenewingBudget
from keryx.tasks.records import Status, Task
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import Placement
from keryx.verify.checks.registry import Check
from keryx.verify.requirements import Require

Wait = Annotated[
    float,
    Field(ge=0, description=f"How long to wait for the end, at most {MAX_WAIT_SECONDS}. The work goes on regardless."),
]
Part = Literal["diff", "log", "claims", "checks", "receipt", "summary", "atif", "plan", "context", "to_approve", "exam"]
VIEW_NOTICE = "# This is a view, not an exact patch"
"""Begins a `diff` that `git apply` would not turn into the result."""
Colour = Literal["green", "yellow", "red"]
MISSIONS_TOOLSET = "missions"


class TaskRun(TaskSpec):
    wait_seconds: Wait = 45
    idempotency_key: str | None = Field(None, min_length=1, max_length=200)
    """A repeat with the same key returns the same task."""


class TaskRef(Record):
    task_id: Line


class TaskGet(TaskRef):
    wait_seconds: Wait = 0


class TaskReply(TaskRef):
    message: Prose
    wait_seconds: Wait = 45


class TaskPatch(TaskRef):
    attempt: int | None = Field(None, ge=1)
    """The default is the latest."""


class TaskEvidence(TaskRef):
    part: Part = "diff"
    """The change; the tool log; the report's claims, graded; the checks' output; the signed receipt;
    a Markdown summary; the transcript as ATIF; a mission's file; pinned text; changed tests; the exam."""
    attempt: int | None = Field(None, ge=1)
    """The default is the latest; for `log` and `atif`, all."""
    offset: int = Field(0, ge=0)
    limit: int = Field(20_000, ge=1, le=1_000_000)
    """In characters."""


class EvidencePage(Record):
    task_id: str
    part: Part
    text: str
    total: int
    next_offset: int | None


class TaskEvents(TaskGet):
    after: int = Field(0, ge=0, lt=2**63)
    """The `seq` of the last event seen."""


class Progress(Record):
    event: Event
    text: str
    """A line for people. Empty if the event is not worth one."""


class ProgressPage(Record):
    progress: tuple[Progress, ...]
    task: Task
    more: bool
    idle_seconds: float = 0
    """Since the task last changed, by the hub's clock."""


class TaskApply(TaskRef):
    force: bool = False
    """Apply it unjudged, even if it is not verified or a person rejected it."""
    to: Line | None = None
    """A folder to write to in place of the task's workspace, as a task with none needs."""
    result: Line | None = None
    """The snapshot that was looked at. Another one is refused."""


class Applied(Record):
    task_id: str
    workspace: str
    paths: tuple[str, ...]
    receipt: str | None = None
    """Of the merged tree, if the folder had moved on."""


class TaskRecheck(TaskRef):
    checks: Annotated[tuple[Check, ...], Field(max_length=100), ONE_OR_MANY] | None = None
    """In place of the task's own, as for the next three. The project's and the hub's stay."""
    setup: Lines | None = None
    """Commands run before the checks, with network."""
    may_change: Lines | None = None
    """Globs of existing tests and test configuration that the work may alter."""
    require: Require | None = None
    """`proof` or `no-regression`."""
    approve: bool = False
    """For a person: allow exactly the changes in `to_approve`."""
    strike: Lines = ()
    """For a person: tests of the exam, numbers of its requirements, or `all`, which are no longer to count."""
    result: Line | None = None
    """The snapshot that was looked at. Another one is refused."""
    wait_seconds: Wait = 45


class TaskAccept(TaskRef):
    decision: Literal["accepted", "rejected", "undecided"] = "accepted"
    """`undecided` takes a rejection back, and accepts nothing."""
    note: str = Field("", max_length=2_000)
    result: Line | None = None
    """The snapshot that was looked at. Another one is refused."""


class TaskReview(TaskRef):
    opinion: Literal["pass", "fail"]
    reason: str = Field("", max_length=2_000)
    result: Line
    """The snapshot that was reviewed. Another one is refused."""


TASK_RUN = Operation(
    "task_run", "POST", "/v1/tasks", TaskRun, Task, "submit",
    "Hand a goal to a coding agent. Keryx runs the checks itself, sends failures back, and returns the task. Trust "
    "`verdict`, not `report`: `verified` (see `proof`), `refuted` or `unproven` (see `findings`). Until `status` is "
    "finished, failed or cancelled, call task_get with wait_seconds.",
    toolset="tasks", idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_GET = Operation(
    "task_get", "GET", "/v1/tasks/{task_id}", TaskGet, Task, "read",
    "A task as it stands: status, verdict, findings, attempts and cost. Can wait for it to end.",
    toolset="tasks",
)  # fmt: skip
TASK_LIST = summaries.TASK_LIST
TASK_REPLY = Operation(
    "task_reply", "POST", "/v1/tasks/{task_id}/reply", TaskReply, Task, "submit",
    "Answer, steer or continue a task's agent. The result meets the same checks.",
    toolset="tasks", idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_CANCEL = Operation(
    "task_cancel", "POST", "/v1/tasks/{task_id}/cancel", TaskRef, Task, "submit",
    "Stop a task for good, with every process that it started.",
    toolset="tasks", destructive=True,
)  # fmt: skip
TASK_EVIDENCE = Operation(
    "task_evidence", "GET", "/v1/tasks/{task_id}/evidence", TaskEvidence, EvidencePage, "read",
    "What a verdict rests on, a page at a time.",
    toolset="tasks",
)  # fmt: skip
TASK_EVENTS = Operation(
    "task_events", "GET", "/v1/tasks/{task_id}/events", TaskEvents, ProgressPage, "read",
    "A task's events after a cursor. Can wait for the next one.",
)  # fmt: skip
TASK_APPLY = Operation(
    "task_apply", "POST", "/v1/tasks/{task_id}/apply", TaskApply, Applied, "apply",
    "Write a verified or accepted result into its workspace. If that has moved on, the merged tree is judged first.",
)  # fmt: skip
TASK_RECHECK = Operation(
    "task_recheck", "POST", "/v1/tasks/{task_id}/recheck", TaskRecheck, Task, "submit",
    "Judge a finished task's result again, with no agent turn. Only its asker or a person may change what is asked.",
    toolset=MISSIONS_TOOLSET, idempotent=False, trusts_a_person=True,
)  # fmt: skip
TASK_ACCEPT = Operation(
    "task_accept", "POST", "/v1/tasks/{task_id}/acceptance", TaskAccept, Task, "decide",
    "Record that a person accepts or rejects a finished task's result. The verdict stays as it is.",
)  # fmt: skip
TASK_REVIEW = Operation(
    "task_review", "POST", "/v1/tasks/{task_id}/review", TaskReview, Task, "decide",
    "Give the review by a person that a waiting task names as a check.",
)  # fmt: skip


class TaskRetry(TaskRef):
    step: Line | None = None
    """One step of a mission. The default is all that have stopped."""


class TaskBudget(Budget, TaskRef):
    pass


class ProjectBudget(Budget):
    project: Line


class Reason(Record):
    health: Colour
    kind: FailureClass | None
    task_id: str | None = None
    step: str | None = None
    message: Excerpt


class Health(Record):
    health: Colour
    """`yellow`: something waits, or is in doubt. `red`: something will not go on until a person steps in."""
    reasons: tuple[Reason, ...]


class Why(Health):
    task_id: str
    status: Status
    placement: Placement | None = None
    """Where its last attempt ran, or why it has no place. Null in a project with no satellite."""


TASK_PAUSE = Operation(
    "task_pause", "POST", "/v1/tasks/{task_id}/pause", TaskRef, Task, "submit",
    "Let no new attempt or step of a task or a mission start. What is running goes on to its end.",
    toolset=MISSIONS_TOOLSET,
)  # fmt: skip
TASK_RESUME = Operation(
    "task_resume", "POST", "/v1/tasks/{task_id}/resume", TaskRef, Task, "submit",
    "Go on after a pause. Only a person resumes what a person paused.",
    toolset=MISSIONS_TOOLSET, runs_an_agent=True,
)  # fmt: skip
TASK_RETRY = Operation(
    "task_retry", "POST", "/v1/tasks/{task_id}/retry", TaskRetry, Task, "submit",
    "Give a task, or the stopped steps of a mission, fresh attempts. Steps that are done are not redone.",
    toolset=MISSIONS_TOOLSET, idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_WHY = Operation(
    "task_why", "GET", "/v1/tasks/{task_id}/why", TaskRef, Why, "read",
    "What a task or a mission is waiting for, or why it stopped, and what would help.",
    toolset=MISSIONS_TOOLSET,
)  # fmt: skip
HEALTH = Operation(
    "project_health", "GET", "/v1/health", Nothing, Health, "read",
    "Green, yellow or red for the project's work, with the reasons.",
    toolset=MISSIONS_TOOLSET,
)  # fmt: skip
TASK_BUDGET = Operation(
    "task_budget", "POST", "/v1/tasks/{task_id}/budget", TaskBudget, Task, "decide",
    "Change the limits of a task or a mission. What they held goes on.",
)  # fmt: skip
PROJECT_BUDGET = Operation(
    "project_budget", "POST", "/v1/projects/{project}/budget", ProjectBudget, RenewingBudget,
    "decide", "Raise a project's limits above those of config.toml, until its budget renews. What they held goes on.",
)  # fmt: skip
