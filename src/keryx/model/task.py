"""Tasks, their attempts, and the moves between statuses."""

import hashlib
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from keryx.model.briefing import Context, Labels, ModelName, Pin, ProfileName, SatelliteName, Skills, Toolsets
from keryx.model.budget import Budget
from keryx.model.checks import Requirements
from keryx.model.cost import Cost, Usage, total
from keryx.model.errors import Conflict
from keryx.model.failure import Hold, Pause, Setback
from keryx.model.record import ONE_OR_MANY, Excerpt, Line, Prose, Record, now
from keryx.model.snapshot import Isolation
from keryx.model.step import MAX_STEPS, StepKind, StepSpec
from keryx.model.verdict import Artifact, CheckResult, Evidence, Finding, Proof, Review, Verdict

Status = Literal["draft", "queued", "running", "waiting", "verifying", "finished", "failed", "cancelled"]
ENDED: frozenset[Status] = frozenset({"finished", "failed", "cancelled"})
ACTIVE: frozenset[Status] = frozenset({"queued", "running", "verifying"})
"""The hub has work to do on it, and needs nobody for that."""
MOVES: dict[Status, set[Status]] = {
    "draft": {"queued", "cancelled"},
    "queued": {"draft", "running", "waiting", "verifying", "failed", "cancelled"},
    "running": {"queued", "waiting", "verifying", "finished", "failed", "cancelled"},
    "verifying": {"draft", "queued", "running", "waiting", "finished", "failed", "cancelled"},
    "waiting": {"draft", "queued", "running", "verifying", "finished", "failed", "cancelled"},
    "finished": {"draft", "queued"},  # by a reply or a retry
    "failed": {"draft", "queued"},
    "cancelled": set(),
}
Kind = Literal[StepKind, "mission"]
Standing = Literal["pending", "active", "held", "done", "stopped"]
"""What a step's status, verdict and acceptance come to for its mission."""
Recovery = Literal["auto", "shadow"]
SEARCHED_CHARACTERS = 300
DEFAULT_RUNNER = "default"


class TaskSpec(Requirements):
    goal: Prose
    """What to do. Bullets under `## Acceptance` that begin with `check:` are run as checks."""
    workspace: Line | None = None
    """A folder's absolute path on the hub. The agent works on a copy; with none, in an empty folder."""
    runner: Line = DEFAULT_RUNNER
    """The default is the hub's, else the agent that is installed."""
    model: ModelName | None = None
    profile: ProfileName | None = None
    """A Hermes profile."""
    satellite: SatelliteName | None = None
    """Run there and nowhere else. `hub` is the hub's own machine."""
    labels: Labels = ()
    """Run on a satellite that has them all."""
    max_attempts: int = Field(3, ge=1, le=20)
    """Failures go back to the agent until these are used."""
    timeout_seconds: float | None = Field(None, gt=0, le=86_400)
    """For each attempt. The default is the runner's."""
    in_place: bool = False
    """Work in the folder itself."""
    read_only: bool = False
    """The agent can change no file."""
    never_ask: bool = False
    """Run all commands unasked, a push too. Only in the sandbox."""
    toolsets: Toolsets | None = None
    """The only ones that Hermes may use, beside the gate's tools. The default is all."""
    final_approval: bool | None = None
    """Put the result in the inbox until a person accepts or rejects it. The default for a mission."""
    budget: Budget | None = None
    context: Context = ()
    """Workspace files whose present text the agent is handed."""
    recall: bool = False
    """Hand the agent what the project's knowledge has on the goal."""
    skills: Skills = ()
    """Hermes skills to load."""
    tasks: Annotated[tuple[StepSpec, ...], Field(max_length=MAX_STEPS), ONE_OR_MANY] = ()
    """The steps that make it a mission. `checks` then judge their merged result."""
    max_parallel: int | None = Field(None, ge=1, le=256)
    """How many steps may run at once."""
    replan: bool = False
    """When a step or the mission is refuted, have `runner` add steps, once."""
    recovery: Recovery | None = None
    """`shadow` only records a retry, replan or compensation. The default is the hub's."""

    @property
    def digest(self) -> str:
        """Defaults are left out, so that a release which adds a field does not change it."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()


class Attempt(Record):
    number: int
    reason: Literal["goal", "correction", "reply", "recovery"]
    status: Literal["running", "completed", "failed", "interrupted", "cancelled"] = "running"
    started_at: datetime
    ended_at: datetime | None = None
    satellite: str | None = None
    """Null if it ran on the hub."""
    session_id: str | None = None
    isolation: Isolation | None = None
    tool_calls: int = 0
    denied: tuple[Excerpt, ...] = ()
    """What the agent asked to do and was refused."""
    cut_short: tuple[Excerpt, ...] = ()
    """What stopped before its end: a subagent, or the turn at its limit of steps."""
    unreachable: tuple[Excerpt, ...] = ()
    """The connections that its sandbox refused, each with the cure."""
    result: str | None = None
    verdict: Verdict | None = None
    receipt: str | None = None
    error: Excerpt | None = None
    cost: Cost = Field(default_factory=Cost)
    usage: Usage | None = None
    false_claim: bool | None = None
    """Its report claimed something that Keryx's own evidence contradicts. Null until it is judged."""


class Acceptance(Record):
    """A person's word on a result. It stands beside the verdict and does not alter it."""

    decision: Literal["accepted", "rejected"]
    by: str
    at: datetime
    note: str = ""


class Step(Record):
    """A mission's child, in short."""

    id: str
    task_id: str | None = None
    """Null while the mission is a draft."""
    kind: Kind
    goal: str
    needs: tuple[str, ...]
    runner: str
    status: Status = "draft"
    verdict: Verdict | None = None
    acceptance: Acceptance | None = None
    attempts: int = 0
    cost: Cost = Field(default_factory=Cost)

    @property
    def outcome(self) -> str:
        return self.acceptance.decision if self.acceptance else _outcome(self.kind, self.status, self.verdict)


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
        """One word for how it stands."""
        return _outcome(self.kind, self.status, self.verdict)


class Task(TaskSummary):
    proof: Proof | None = None
    """What the work was shown to do. Read it with the verdict."""
    project: str
    submitted_by: str
    submitter_id: str
    """The id of that principal. Compare this, since a name can be given out again."""
    in_place: bool = False
    findings: tuple[Finding, ...] = ()
    acceptance: Acceptance | None = None
    attempts: tuple[Attempt, ...] = ()
    report: str | None = None
    """The agent's own account. It is a claim, not evidence."""
    error: Excerpt | None = None
    """Why the task is `failed`."""
    evidence: Evidence | None = None
    checks: tuple[CheckResult, ...] = ()
    reviews: tuple[Review, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    base: str | None = None
    result: str | None = None
    files_changed: int | None = None
    isolation: Isolation | None = None
    """`bubblewrap` only if the agent and the checks all ran in it."""
    receipt: str | None = None
    """The SHA-256 of the signed receipt."""
    applied: str | None = None
    """The result that was last written to the workspace."""
    waiting_for: tuple[str, ...] = ()
    """The actions that it has asked for, and on which a person has yet to decide."""
    final_approval: bool = False
    replies: int = 0
    """How often a reply or a retry has opened it again."""
    unread_replies: tuple[str, ...] = ()
    """Sent while it was under way. Its agent gets them at its next chance, and there is no verdict before that."""
    budget: Budget | None = None
    pinned: tuple[Pin, ...] = ()
    """The context and the skills that the agent is handed."""
    hold: Hold | None = None
    paused: Pause | None = None
    failure: Setback | None = None
    """Why Keryx gave up on it, and what would help."""
    mission_id: str | None = None
    step: str | None = None
    """Its `id` in that mission's file."""
    needs: tuple[str, ...] = ()
    tasks: tuple[Step, ...] = ()
    """A mission's first 100 steps."""
    total_steps: int = 0
    pruned: bool = False
    """`keryx prune` has removed its files and its log. Its receipts are kept."""
    repeated: bool = False
    """Only in an answer: the call repeated an earlier one, and nothing was done again."""

    def require_its_files(self) -> None:
        if self.pruned:
            raise Conflict(f"task {self.id} was pruned: only its record and its receipts are kept")

    @property
    def revoked_submitter(self) -> str:
        """The warning for its actions when that is so."""
        return f"Its task was submitted by `{self.submitted_by}`, whose token or account has been revoked since."

    @property
    def is_proved(self) -> bool:
        return self.verdict == "verified" and self.proof is not None and self.proof.shown

    @property
    def is_under_way(self) -> bool:
        """A workflow has it, or soon will."""
        return self.status in ACTIVE or bool(self.waiting_for)

    @property
    def has_running_attempt(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].status == "running"

    @property
    def awaits_review(self) -> bool:
        return self.status == "waiting" and not self.waiting_for and not self.hold

    @property
    def awaits_an_answer(self) -> bool:
        return self.hold is not None and self.hold.reason == "question"

    @property
    def is_at_rest(self) -> bool:
        """It has ended, or waits for an answer or a review. A reply then begins a new turn."""
        return self.status in ENDED or self.awaits_an_answer or self.awaits_review

    @property
    def takes_a_reply(self) -> bool:
        return self.kind == "task" and self.status not in ("draft", "cancelled")

    @property
    def awaits_acceptance(self) -> bool:
        holds_up_a_mission = self.step is not None and self.verdict == "unproven" and self.kind != "action"
        return (self.final_approval or holds_up_a_mission) and self.status == "finished" and self.acceptance is None

    @property
    def awaits_a_word(self) -> bool:
        """It has ended, and stays in the inbox until a person accepts, rejects or retries it."""
        return self.awaits_acceptance or (self.failure is not None and self.acceptance is None)

    @property
    def standing(self) -> Standing:
        if self.status not in ENDED:
            return "pending" if self.status == "draft" else "held" if self.status == "waiting" else "active"
        if self.status != "finished":
            return "stopped"
        if self.acceptance:
            return "done" if self.acceptance.decision == "accepted" else "stopped"
        return "stopped" if self.verdict == "refuted" else "held" if self.awaits_acceptance else "done"

    @property
    def latest_result(self) -> str | None:
        """Judged or not. A mission's own attempts only plan."""
        own = (attempt.result for attempt in reversed(self.attempts) if attempt.result)
        return next(own, None) if self.kind == "task" else self.result

    def with_last_attempt(self, **fields: Any) -> Self:
        attempts = (*self.attempts[:-1], self.attempts[-1].changed(**fields))
        return self.changed(attempts=attempts, cost=total(attempt.cost for attempt in attempts))

    def with_attempt_cut_off(
        self, status: Literal["failed", "interrupted", "cancelled"], error: str | None = None
    ) -> Self:
        """End the running attempt, if there is one. A model call may have been under way, so its cost is unknown."""
        if not self.has_running_attempt:
            return self
        return self.changed(waiting_for=()).with_last_attempt(
            status=status, error=error, ended_at=now(), cost=total([self.attempts[-1].cost, Cost()])
        )

    def without_judgement(self) -> Self:
        """What was said of an earlier result must not stand beside later work."""
        said = (
            "verdict",
            "proof",
            "findings",
            "acceptance",
            "evidence",
            "checks",
            "reviews",
            "artifacts",
            "result",
            "files_changed",
            "receipt",
            "failure",
            "hold",
        )
        return self.changed(**{name: Task.model_fields[name].default for name in said})


def _outcome(kind: str, status: str, verdict: str | None) -> str:
    """An action's step has no check of its own, so its verdict says less than its outcome."""
    return "succeeded" if (kind, status) == ("action", "finished") else verdict or status


def searched_text(task_id: str, goal: str, workspace: str | None) -> str:
    return f"{task_id} {goal[:SEARCHED_CHARACTERS]} {workspace or ''}".replace("\0", "").casefold()
