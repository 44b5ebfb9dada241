"""The inputs and outputs of operations."""

from typing import Annotated, Literal

from pydantic import Field

from keryx.model.event import Event
from keryx.model.record import Line, Prose, Record
from keryx.model.task import Acceptance, Status, Task, TaskSpec, TaskSummary
from keryx.model.verdict import Verdict

MAX_WAIT_SECONDS = 50
"""Common MCP clients give up on a call after 60 s."""
Wait = Annotated[
    float,
    Field(ge=0, description=f"How long to wait for the end, at most {MAX_WAIT_SECONDS}. The work goes on regardless."),
]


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


class ListedTask(TaskSummary):
    title: str
    project: str
    step: str | None
    attempts: int
    acceptance: Acceptance | None


class TaskPage(Record):
    tasks: tuple[ListedTask, ...]
    next: str | None


Part = Literal["diff", "log", "claims", "checks", "receipt", "summary", "atif", "plan", "context"]


VIEW_NOTICE = "# This is a view, not an exact patch"
"""Begins a `diff` that `git apply` would not turn into the result."""


class TaskPatch(TaskRef):
    attempt: int | None = Field(None, ge=1)
    """The default is the latest."""


class TaskEvidence(TaskRef):
    part: Part = "diff"
    """The change; the tool log; the report's claims, graded; the checks' output; the signed receipt;
    a Markdown summary; the transcript as ATIF; a mission's file."""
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


FROM_NOW = -1


class EventsRead(Record):
    after: int = Field(0, ge=FROM_NOW, lt=2**63)
    """The last page's `cursor`. -1 starts from now."""
    task_id: Line | None = None
    mission_id: Line | None = None
    """A mission's own events, and those of its steps."""
    kind: str = Field("", max_length=500)
    """Kinds with commas between them, such as `task.finished,action.*`."""
    limit: int = Field(100, ge=1, le=500)
    wait_seconds: float = Field(0, ge=0)


class EventPage(Record):
    events: tuple[Event, ...]
    cursor: int
    more: bool
    """There may be more at once."""


class TaskApply(TaskRef):
    force: bool = False
    """Apply a result that is not verified, or that a person rejected."""
    to: Line | None = None
    """A folder to write to in place of the task's workspace, as a task with none needs."""
    result: Line | None = None
    """The snapshot that was looked at. Another one is refused."""


class Applied(Record):
    task_id: str
    workspace: str
    paths: tuple[str, ...]


class TaskAccept(TaskRef):
    decision: Literal["accepted", "rejected"] = "accepted"
    note: str = Field("", max_length=2_000)
    result: Line | None = None
    """The snapshot that was looked at. Another one is refused."""


class TaskReview(TaskRef):
    opinion: Literal["pass", "fail"]
    reason: str = Field("", max_length=2_000)
    result: Line
    """The snapshot that was reviewed. Another one is refused."""


class Nothing(Record):
    pass


class HubStatus(Record):
    version: str
    sandbox: bool
    warm_agents: int


class EnabledPlugins(Record):
    plugins: tuple[str, ...]
