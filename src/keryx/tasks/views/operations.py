"""The operations of the views. Those without a path serve the console alone."""

from datetime import date
from typing import Any, Literal

from pydantic import Field

from keryx.actions.operations import ActionRef
from keryx.actions.records import Action
from keryx.core.cost import Cost
from keryx.core.events import Event
from keryx.core.operations import Operation
from keryx.core.records import Excerpt, Line, Nothing, Record, Verdict
from keryx.tasks.operations import TaskRef
from keryx.tasks.records import Kind, Task
from keryx.tasks.summaries import ListedTask
from keryx.transcripts.records import ToolCall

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


class InboxQuery(Record):
    limit: int = Field(100, ge=1, le=1_000)
    """For the actions, and for the tasks."""


class Inbox(Record):
    actions: tuple[Action, ...]
    """Newest first. If there are more than the limit, these are the most urgent."""
    total_actions: int
    tasks: tuple[Task, ...]
    """If there are more than the limit, those that cannot go on, and then the oldest."""
    total_tasks: int
    failed_actions: tuple[Action, ...]
    """Those that came to nothing after a person's approval, until they are dismissed. Oldest first."""
    total_failed_actions: int


class TaskLog(TaskRef):
    start: int | None = Field(None, ge=0, lt=2**31)
    """A position in the log of all its attempts, from 0. The default gives the last calls."""
    limit: int = Field(50, ge=1, le=200)


class LoggedCall(Record):
    position: int
    attempt: int
    subject: Excerpt
    """The command, or the tool with its arguments."""
    outcome: str
    is_ok: bool
    output: Excerpt

    @classmethod
    def of(cls, position: int, attempt: int, call: ToolCall) -> "LoggedCall":
        shown = {"subject": call.subject, "outcome": call.outcome, "output": call.output}
        return cls(position=position, attempt=attempt, is_ok=call.status == "ok", **shown)


class LogPage(Record):
    calls: tuple[LoggedCall, ...]
    """Each text is cut to 4,000 characters. The evidence `log` has them whole."""
    total: int


class JournalQuery(Record):
    before: int | None = Field(None, ge=1, lt=2**63)
    """The last page's `next`."""
    task_id: Line | None = None
    kind: str = Field("", max_length=500)
    """As for events_read."""
    limit: int = Field(50, ge=1, le=500)


class JournalPage(Record):
    events: tuple[Event, ...]
    next: int | None
    """A page may be short, or empty, and still have a next one."""
    cursor: int
    """Where events_read goes on from."""


class CostsQuery(Record):
    days: int = Field(30, ge=1, le=366)
    """Today and those before it, by the hub's clock."""


class Spend(Record):
    attempts: int
    judged: int
    false_claims: int
    """The judged attempts whose report claimed something that Keryx's own evidence contradicts."""
    known_usd: float
    tokens: int
    unpriced: int
    """The attempts and model calls of unknown cost. With any, `known_usd` is a lower bound."""

    def in_short(self) -> str:
        return Cost(usd=None if self.unpriced else self.known_usd, known_usd=self.known_usd).in_short()


class DaySpend(Spend):
    day: date


class WorkerSpend(Spend):
    runner: str
    model: str | None


class Costs(Record):
    total: Spend
    days: tuple[DaySpend, ...]
    workers: tuple[WorkerSpend, ...]
    """By runner and model, the dearest first."""


class Totals(Record):
    """The counts since the first task."""

    tasks: dict[str, int]
    """By verdict, or else by status."""
    actions: dict[str, int]
    """Those that need a person, by status."""
    workers: tuple[WorkerSpend, ...]


class RunnerRow(Record):
    name: str
    kind: str
    isolated: bool
    health: Literal["healthy", "failing", "resting", "unavailable"]
    detail: Excerpt = ""


class RunnerList(Record):
    runners: tuple[RunnerRow, ...]


class InboxCount(Record):
    """How much waits for a person."""

    count: int
    cursor: int
    """The journal's end, from before the counting."""


class LastDay(Record):
    """The last 24 hours."""

    outcomes: dict[str, int]
    spend: Spend
    tasks: tuple[ListedTask, ...]
    under_way: tuple[ListedTask, ...]


class CheckSummary(Record):
    label: str
    outcome: str


class ReceiptSummary(Record):
    """What the receipt behind an action says."""

    verdict: Verdict
    checks: tuple[CheckSummary, ...]


class NamedTask(Record):
    id: str
    title: str
    """From the goal's own words, since a decision rests on no model's gist."""
    kind: Kind
    runner: str
    step: str | None


class InboxAction(Record):
    """An action, with what a person needs to decide on it."""

    action: Action
    description: str
    choices: tuple[str, ...]
    """The answers that this caller may give now."""
    input_schema: dict[str, Any]
    """Of its parameters, if this caller may edit them."""
    may_withdraw: bool
    awaits_dismissal: bool
    task: NamedTask | None
    """The one that asks, or else the one whose result it is about."""
    backing: ReceiptSummary | None


class InboxTask(Record):
    """A task that needs a person, with what it is part of."""

    task: Task
    mission: Task | None
    """The task itself if it is a mission, or the one that it is a step of, with the first steps."""
    checks: tuple[str, ...]
    """The labels of that mission's own checks."""


class InboxPageQuery(Record):
    page: int = Field(1, ge=1, lt=2**31)


class InboxPage(Record):
    cards: tuple[InboxAction | InboxTask, ...]
    """The most urgent first."""
    page: int
    """The one that was asked for, or the last if there are fewer."""
    pages: int
    first: int
    """The position of its first card, from 1."""
    total: int


TASK_LOG = Operation(
    "task_log", "GET", "/v1/tasks/{task_id}/log", TaskLog, LogPage, "read",
    "A task's tool calls, a page at a time.",
)  # fmt: skip
JOURNAL = Operation(
    "journal_read", "GET", "/v1/journal", JournalQuery, JournalPage, "read",
    "The project's journal, newest first.",
)  # fmt: skip
COSTS = Operation(
    "project_costs", "GET", "/v1/costs", CostsQuery, Costs, "read",
    "Spend and false claims, by day and by runner and model.",
)  # fmt: skip
RUNNERS = Operation("runner_list", "GET", None, Nothing, RunnerList, "read", "The hub's runners, and how they fare.")
TOTALS = Operation("totals", "GET", None, Nothing, Totals, "read", "The counts behind the metrics.")
INBOX_COUNT = Operation("needs", "GET", None, Nothing, InboxCount, "read", "How much is in the inbox.")
LAST_DAY = Operation("lately", "GET", None, Nothing, LastDay, "read", "What the last day came to.")
INBOX_PAGE = Operation("questions", "GET", None, InboxPageQuery, InboxPage, "read", "The inbox, ready for deciding.")
INBOX_ACTION = Operation("question", "GET", None, ActionRef, InboxAction, "read", "One action, ready for deciding.")
EVENTS_READ = Operation(
    "events_read", "GET", "/v1/events", EventsRead, EventPage, "read",
    "The project's journal after a cursor, oldest first. Can wait for the next event.",
    toolset="events",
)  # fmt: skip
INBOX = Operation(
    "inbox", "GET", "/v1/inbox", InboxQuery, Inbox, "read",
    "All that needs a person: waiting, unknown and failed actions, results to review or accept, and stopped work.",
)  # fmt: skip
