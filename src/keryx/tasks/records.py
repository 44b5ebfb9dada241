"""Tasks and their attempts, and why one failed or is on hold."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from keryx.core.cost import Cost, Usage, total
from keryx.core.errors import Conflict, FailureClass
from keryx.core.records import Excerpt, Record, Verdict, now
from keryx.runners.instructions import Pin
from keryx.snapshots.records import Isolation
from keryx.tasks.budget_records import Budget
from keryx.tasks.summaries import Acceptance as Acceptance
from keryx.tasks.summaries import Kind as Kind
from keryx.tasks.summaries import Status as Status
from keryx.tasks.summaries import TaskSummary, outcome_of
from keryx.verify.findings import Artifact, Finding, Review
from keryx.verify.records import CheckResult, Evidence, Proof, RequirementResult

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
ENDED: frozenset[Status] = frozenset({"finished", "failed", "cancelled"})
ACTIVE: frozenset[Status] = frozenset({"queued", "running", "verifying"})
"""The hub has work to do on it, and needs nobody for that."""
Standing = Literal["pending", "active", "held", "done", "stopped"]
"""What a step's status, verdict and acceptance come to for its mission."""
SEARCHED_CHARACTERS = 300


class Failure(Record):
    """Why Keryx gave up on a task."""

    kind: FailureClass
    cause: Excerpt
    recovery: str

    @classmethod
    def of(cls, kind: FailureClass, cause: str) -> "Failure":
        return cls(kind=kind, cause=cause, recovery=RECOVERY[kind])


class Hold(Record):
    """Why a task that could go on does not."""

    reason: Literal["paused", "budget", "backoff", "rest", "steps", "place", "question", "usage_limit", "exam"]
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
    base: str | None = None
    """The snapshot that it was judged against, if the task has moved to a newer one since."""
    cost: Cost = Field(default_factory=Cost)
    usage: Usage | None = None
    false_claim: bool | None = None
    """Its report claimed something that Keryx's own evidence contradicts. Null until it is judged."""


class Landing(Record):
    """How far a result has come on its way to a branch."""

    status: Literal["waiting", "queued", "sent_back", "landed", "stopped"]
    """`waiting` is for a person's approval, and `sent_back` is with its agent after a merge."""
    branch: str
    message: Excerpt
    action_id: str | None = None
    commit: str | None = None
    receipt: str | None = None
    """For the commit's tree, or for the merged tree that was not landed."""
    verdict: Verdict | None = None
    """That receipt's."""
    findings: tuple[Finding, ...] = ()
    """What stood against the merged tree."""
    pull_request: str | None = None
    dismissed: bool = False
    """It has stopped, and somebody has seen that or wanted it."""

    @property
    def is_open(self) -> bool:
        return self.status not in ("landed", "stopped")


class Examination(Record):
    """The examiner's work for a task. Its cost is part of the task's."""

    task_id: str
    """Of the examiner's own task, which only people can read."""
    examiner: str
    status: Literal["running", "done", "failed"] = "running"
    cost: Cost | None = None
    """Of all its tries that have ended."""
    replies: int = 0
    """The task's count when it began. One that failed is started again after the next reply or retry."""


class Step(Record):
    """A mission's step, in short."""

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
    is_paused: bool = False

    @property
    def outcome(self) -> str:
        if self.is_paused:
            return "paused"
        return self.acceptance.decision if self.acceptance else outcome_of(self.kind, self.status, self.verdict)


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
    checking: str | None = None
    """What a long verdict is running: the tree, the check, and how many tests of how many."""
    evidence: Evidence | None = None
    checks: tuple[CheckResult, ...] = ()
    requirements: tuple[RequirementResult, ...] = ()
    """The goal's acceptance bullets and the examiner's list, each with its evidence."""
    exam: Examination | None = None
    reviews: tuple[Review, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    branch: str | None = None
    """The one that was checked out in the workspace when it began."""
    base: str | None = None
    result: str | None = None
    files_changed: int | None = None
    unchecked_sentences: int = 0
    """How many sentences of the report were not read as a claim, or had no evidence for or against them."""
    isolation: Isolation | None = None
    """`bubblewrap` only if the agent and the checks all ran in it."""
    receipt: str | None = None
    """The SHA-256 of the signed receipt."""
    applied: str | None = None
    """The result that was last written to the workspace."""
    landed: str | None = None
    """The result that was last committed to a branch."""
    landing: Landing | None = None
    can_rework: bool = False
    """It could not be landed or applied, and a retry would have its agent go on from the merge."""
    to_approve: tuple[str, ...] = ()
    """The changed tests and settings that keep it from being verified until a person approves them."""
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
    failure: Failure | None = None
    """Why Keryx gave up on it, and what would help."""
    mission_id: str | None = None
    examines: tuple[str, ...] = ()
    """For an examiner's task: the task that it is for, and that one's mission."""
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
        """The warning for its actions when its submitter has been revoked."""
        return f"Its task was submitted by `{self.submitted_by}`, whose token or account has been revoked since."

    @property
    def has_own_agent(self) -> bool:
        """Whether its result comes from its own attempts. A mission's comes from its steps."""
        return self.kind in ("task", "exam")

    @property
    def part_of(self) -> tuple[str, ...]:
        """The tasks whose budgets it draws on too, the outermost last."""
        return self.examines or ((self.mission_id,) if self.mission_id else ())

    @property
    def is_an_answer(self) -> bool:
        """Whether its report is all there is to it: no file changed, and nothing was to be checked."""
        doubts = {each.kind for each in self.findings if each.effect != "notes"}
        return self.verdict == "unproven" and self.files_changed == 0 and bool(self.report) and doubts == {"no_check"}

    @property
    def is_wanted(self) -> bool:
        """Whether its result may be applied or landed: a person accepted it, or it is verified and not rejected."""
        return self.acceptance.decision == "accepted" if self.acceptance else self.verdict == "verified"

    @property
    def delivered(self) -> Literal["landed", "applied", "not landed"] | None:
        """What has become of its present result."""
        if self.landing and self.landing.status == "stopped":
            return "not landed"
        return (
            None
            if not self.result
            else "landed"
            if self.landed == self.result
            else "applied"
            if self.applied == self.result
            else None
        )

    @property
    def is_proved(self) -> bool:
        return self.verdict == "verified" and self.proof is not None and self.proof.shown

    @property
    def is_under_way(self) -> bool:
        """Whether it is queued or at work, or waits for a decision on an action."""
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
        """Whether it has ended, or waits for an answer or a review. A reply then begins a new turn."""
        return self.status in ENDED or self.awaits_an_answer or self.awaits_review

    @property
    def takes_a_reply(self) -> bool:
        return self.kind == "task" and self.status not in ("draft", "cancelled")

    @property
    def awaits_acceptance(self) -> bool:
        holds_up_a_mission = self.step is not None and self.verdict == "unproven" and self.kind != "action"
        is_open = self.status == "finished" and self.acceptance is None and self.delivered != "landed"
        return (self.final_approval or holds_up_a_mission) and is_open

    @property
    def is_in_the_inbox(self) -> bool:
        """Whether it has ended, and stays in the inbox until a person accepts, rejects or retries it."""
        is_given_up = self.failure is not None and self.acceptance is None and not self.examines
        return self.awaits_acceptance or self.has_stopped_landing or is_given_up

    @property
    def has_stopped_landing(self) -> bool:
        """Whether its landing has stopped, and nobody has dealt with that or dismissed it."""
        is_rejected = self.acceptance is not None and self.acceptance.decision == "rejected"
        return (
            self.landing is not None
            and self.landing.status == "stopped"
            and not (self.landing.dismissed or is_rejected)
        )

    def with_landing_dismissed(self) -> Self:
        return (
            self.changed(landing=self.landing.changed(dismissed=True))
            if self.landing and self.has_stopped_landing
            else self
        )

    @property
    def is_paused(self) -> bool:
        """Whether a pause holds it, which may be its mission's."""
        is_held = self.hold is not None and self.hold.reason == "paused"
        return self.status not in ENDED and (self.paused is not None or is_held)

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
        """Its newest files, judged or not. A mission's own attempts only plan, and do not count."""
        own = (attempt.result for attempt in reversed(self.attempts) if attempt.result)
        return next(own, None) if self.has_own_agent else self.result

    @property
    def last_attempt(self) -> Attempt:
        return self.attempts[-1]

    def with_last_attempt(self, attempt: Attempt) -> Self:
        return self.changed(attempts=(*self.attempts[:-1], attempt)).with_total_cost()

    def with_total_cost(self) -> Self:
        costs = [each.cost for each in self.attempts] + ([self.exam.cost] if self.exam and self.exam.cost else [])
        return self.changed(cost=total(costs)) if self.has_own_agent or self.attempts else self

    def with_attempt_cut_off(
        self, status: Literal["failed", "interrupted", "cancelled"], error: str | None = None
    ) -> Self:
        """End the running attempt, if there is one. A model call may have been under way, so its cost is unknown."""
        if not self.has_running_attempt:
            return self
        cost = total([self.last_attempt.cost, Cost()])
        ended = self.last_attempt.changed(status=status, error=error, ended_at=now(), cost=cost)
        return self.changed(waiting_for=()).with_last_attempt(ended)

    def without_judgement(self) -> Self:
        """Remove what was said of an earlier result, which must not stand beside later work."""
        return self.changed(
            verdict=None, proof=None, findings=(), acceptance=None, evidence=None, checks=(), reviews=(), artifacts=(),
            result=None, files_changed=None, receipt=None, failure=None, hold=None, landing=None, to_approve=(),
            requirements=(), can_rework=False, unchecked_sentences=0,
        )  # fmt: skip


def searched_text(task_id: str, goal: str, workspace: str | None) -> str:
    return f"{task_id} {goal[:SEARCHED_CHARACTERS]} {workspace or ''}".replace("\0", "").casefold()
