"""The operations behind the console's task page and its form for a new task."""

import hashlib
import os
from datetime import datetime
from typing import Literal

from pydantic import Field

from keryx.core.operations import Operation
from keryx.core.records import Excerpt, Line, Record
from keryx.tasks.budget_records import Budget
from keryx.tasks.operations import TaskRef
from keryx.tasks.records import Task
from keryx.tasks.state import Message
from keryx.verify.findings import Finding
from keryx.verify.records import Claim, FunctionResult
from keryx.verify.requirements import Origin, Requirements


def file_key(path: str) -> str:
    """Name a changed file in a URL. Its path may not be UTF-8, or may be masked."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


class Signature(Record):
    is_valid: bool
    issued_at: datetime | None
    public_key: str
    """The hub's, as PEM."""


class ExhaustedBudget(Record):
    """The budget that holds a task, or a mission's steps."""

    task_id: str | None
    """Whose it is. Null for the project's."""
    step: str | None = None
    limits: Budget


class Moves(Record):
    """What the hub would let the caller do with a task as it stands, if their role allows it."""

    reply: bool
    retry: bool
    replan: bool
    recheck: bool
    apply: bool
    """This and the next two hold once the result is verified or accepted."""
    land: bool
    pull_request: bool
    exam_files: tuple[str, ...]
    """Those that a landing can commit too. A file with a failed or struck test is not among them."""
    budget: ExhaustedBudget | None
    refusal: str | None
    """Why the caller may not work in its workspace."""


class TaskView(Record):
    task: Task
    title: str
    claims: tuple[Claim, ...]
    outputs: dict[str, Excerpt]
    """Of the checks, by their SHA-256."""
    failures: dict[str, tuple[str, ...]]
    """The tests that have an output of their own, by the SHA-256 that their check names."""
    asked: Requirements
    """The task's own, without the project's and the hub's."""
    moves: Moves
    signature: Signature | None


class FailureQuery(TaskRef):
    failures: Line
    """The SHA-256 that one of its checks names."""
    number: int = Field(ge=0)


class FailedTest(Record):
    name: str
    output: str


class ChangeRef(TaskRef):
    attempt: int | None = Field(None, ge=1)
    """The default is the latest result."""
    alone: bool = False
    """Compare it with the attempt before, and not with the base."""
    receipt: Line | None = None
    """Show the change that this receipt of the task covers, whatever the task has done since."""


class ChangeQuery(ChangeRef):
    search: str = Field("", max_length=200)
    """A part of the path."""
    offset: int = Field(0, ge=0, lt=2**31)
    limit: int = Field(100, ge=1, le=200)


class ChangedFile(Record):
    key: str
    version: str
    """It differs whenever the file's diff does."""
    path: str
    change: Literal["added", "deleted", "changed"]
    added: int | None
    """Lines. Null for a binary file."""
    removed: int | None
    is_check: bool
    """It decides what is run, or what counts as passing."""
    awaits_approval: bool
    untested: tuple[FunctionResult, ...]
    """Its changed functions that no test would miss."""


class ChangePage(Record):
    files: tuple[ChangedFile, ...]
    """Changes to the checks come first, and then files with untested functions."""
    matching: int
    total: int


class FileQuery(ChangeRef):
    key: Line
    version: Line | None = None
    """The one that was listed. Another is refused."""
    start: int = Field(0, ge=0, lt=2**31)


class DiffLine(Record):
    kind: Literal["hunk", "same", "added", "removed", "remark"]
    old: int | None = None
    new: int | None = None
    text: str
    left_out: int = 0
    """How many more characters it has."""


class FileDiff(Record):
    file: ChangedFile
    notes: tuple[str, ...] = ()
    """What its lines do not show, such as a new mode."""
    lines: tuple[DiffLine, ...] = ()
    next_start: int | None = None
    before: str = ""
    """The whole file, for syntax colours. Empty if it is large."""
    after: str = ""


class ConversationQuery(TaskRef):
    attempts: int | None = Field(None, ge=1)
    """Only that many of the latest."""


class Exchange(Record):
    """One attempt, and the replies that were sent between its start and that of the next."""

    attempt: int
    """0 for the replies before the first."""
    report: str | None = None
    findings: tuple[Finding, ...] = ()
    changed_files: bool = False
    can_stand_alone: bool = False
    """The attempt before it left other files on the same base."""
    interruptions: tuple[Message, ...] = ()
    """The replies that came while it ran."""
    replies: tuple[Message, ...] = ()


class Conversation(Record):
    exchanges: tuple[Exchange, ...]


class WorkspaceQuery(Record):
    workspace: Line
    document: str = ""
    """The text of a task file, to look for."""


class WorkspaceCheck(Record):
    label: str
    origin: Origin


class WorkspaceSurvey(Record):
    checks: tuple[WorkspaceCheck, ...]
    """The visible ones of a task there that names none."""
    copies: tuple[str, ...]
    """The files that hold the document, as globs for `hidden_files`."""


TASK_VIEW = Operation("task_view", "GET", None, TaskRef, TaskView, "read", "A task with its evidence.")
TASK_FAILURE = Operation("task_failure", "GET", None, FailureQuery, FailedTest, "read", "One failing test's output.")
TASK_CHANGE = Operation("task_change", "GET", None, ChangeQuery, ChangePage, "read", "A page of the changed files.")
TASK_FILE = Operation("task_file", "GET", None, FileQuery, FileDiff, "read", "The diff of one file.")
TASK_CONVERSATION = Operation(
    "task_conversation", "GET", None, ConversationQuery, Conversation, "read", "The attempts, and the replies to them."
)
WORKSPACE_SURVEY = Operation(
    "workspace_survey",
    "POST",
    None,
    WorkspaceQuery,
    WorkspaceSurvey,
    "submit",
    "What a new task would find in a folder.",
)
