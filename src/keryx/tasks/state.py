"""What the hub keeps about a task in order to run it. Callers never see it."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from keryx.actions.records import Effect
from keryx.core.principals import Toolchain
from keryx.core.records import Record, now, shorten
from keryx.runners.instructions import ProfileName
from keryx.snapshots.records import Base, Clash, Isolation, Merge, Version
from keryx.tasks.records import Failure, Task
from keryx.tasks.spec import ActionCall, Destination, Inputs, TaskSpec
from keryx.verify.findings import Finding, Review
from keryx.verify.records import Claim
from keryx.verify.requirements import Criteria

if TYPE_CHECKING:  # the command line loads these records, and mostly reads no settings
    from keryx.runners.settings import RunnerSettings
    from keryx.tasks.settings import TaskSettings

Stage = Literal["plan", "draft", "baseline", "steps", "verdict", "undo"]
LANDING_SYSTEM = "keryx:git"
HUB = "hub"
"""As a task's `satellite`, and in a placement: the hub's own machine."""
_MESSAGE_CHARACTERS = 20_000
ShortName = Annotated[str, Field(max_length=64, pattern=r"^[\w .+@-]+$")]  # as `{1,64}`, it takes 6 MB


class NextTurn(Record):
    reason: Literal["goal", "correction", "reply", "recovery"]
    follow_up: str = ""


class Message(Record):
    """A reply to the agent, or the agent's report, kept so that the conversation can be read."""

    by: str | None
    """Who replied. Null for a report."""
    at: datetime
    attempt: int
    """The latest attempt that had begun."""
    text: str


class StepState(Record):
    mission_id: str
    mission_goal: str
    """Its first line."""
    root: Version
    """The mission's base."""
    max_parallel: int | None
    """Null if the mission has too few steps to reach it."""
    inputs: Inputs = {}
    start: Version | None = None
    """What it needs, merged. Null until it begins."""
    keeps_base: bool = False
    """A replan has put steps before it. It is judged against its old base, so that they cannot weaken its checks."""
    clashes: tuple[Clash, ...] = ()
    call: ActionCall | None = None
    compensation: ActionCall | None = None
    ships: bool = False
    """The action waits for the mission's checks, and is handed their receipt."""
    action_id: str | None = None


class Compensation(Record):
    step: str
    effect: Effect | None = None
    problem: str | None = None
    """Why there is no effect to ask for."""


class Ending(Record):
    """How a failed mission will end, once its actions are undone."""

    failure: Failure
    receipt: str | None = None
    """If it is refuted. Without one it is `failed`."""
    to_undo: tuple[Compensation, ...] = ()
    """Latest first."""
    action_id: str | None = None
    """Of the first of them, once it is asked for."""


class MissionState(Record):
    stage: Stage
    plan: str
    """The blob with the whole spec. `Work.spec` lacks the steps, since it is read at every step's event."""
    has_replanned: bool = False
    ending: Ending | None = None


class SingleTurn(Record):
    """A single turn of Hermes that a tool asked for. It takes no reply."""

    session_id: str | None = None
    """The user's own session, which it continues and is added to. Without one, it may ask for no action."""
    sent_by: str = "hermes_session_send"
    """The tool that sent the message to that session."""
    action_id: str | None = None
    """Of the action that adds the turn to that session, once Hermes has answered."""
    tool: str | None = None
    """The one that Hermes is to call."""
    request_id: str | None = None
    """Of the evidence for a finance analysis."""


class LandingRequest(Record):
    """Someone's wish to have the task's result landed."""

    to: Destination
    """With `onto` filled in."""
    asker_id: str
    token_ids: tuple[str, ...] = ()
    result: str | None = None
    """The result that they asked for. Null if the task asks, for each result that is verified."""
    stage: Literal["asked", "due", "committing"] = "asked"
    action_id: str | None = None
    """Of the approval that it rests on."""

    @property
    def branch(self) -> str:
        """The branch that gets the commit."""
        return self.to.branch or self.to.onto or ""


class Rework(Record):
    """A result merged with newer work, from which its agent is to go on."""

    base: Base
    criteria: Criteria
    merge: Merge
    follow_up: str


class Issue(Record):
    url: str
    title: str


class PassedOver(Record):
    name: str
    reason: str


class RunnerOffer(Record):
    """What the hub must know of a runner, wherever that is."""

    kind: ShortName
    isolated: bool
    acts_outside: bool
    """Its work may have effects that no snapshot holds."""
    is_observed: bool
    is_remote: bool = False
    rest_after: int = Field(ge=1)
    rest_seconds: float = Field(gt=0, le=3_600)
    profiles: tuple[ProfileName, ...] = Field((), max_length=256)

    @classmethod
    def of(cls, config: "RunnerSettings", *, isolated: bool) -> Self:
        copied = ("kind", "is_observed", "is_remote", "rest_after", "rest_seconds")
        settings = {name: getattr(config, name) for name in copied}
        return cls(isolated=isolated, acts_outside=config.isolation == "none", **settings)

    @property
    def isolation(self) -> Isolation:
        return "remote" if self.is_remote else "bubblewrap" if self.isolated else "none"


class Placement(Record):
    """Where an attempt runs, and why not elsewhere."""

    chosen: str | None
    """A satellite's name, or `hub`. Null while there is no place."""
    reason: str
    passed_over: tuple[PassedOver, ...] = ()
    """The first 20."""
    runner: RunnerOffer | None = None

    @property
    def satellite(self) -> str | None:
        return None if self.chosen == HUB else self.chosen

    def objections(self, most: int) -> str:
        return "; ".join(f"{each.name}: {each.reason}" for each in self.passed_over[:most])


class TaskState(Record):
    request: str
    """A digest of what was asked, to tell a repeat from a conflict."""
    project: str = ""
    token_ids: tuple[str, ...] = ()
    """Of the token that it was submitted with."""
    spec: TaskSpec
    toolchain: Toolchain
    base: Base
    criteria: Criteria
    tree: str
    """The latest state of the agent's files."""
    next_turn: NextTurn | None
    """None while the last attempt awaits its verdict."""
    attempts_left: int
    round: int = 1
    """Counts the times that the task was queued. Each round is one durable workflow."""
    interruptions: int = 0
    session_id: str | None = None
    report: str = ""
    claims: tuple[Claim, ...] = ()
    """Of that report, once it is judged."""
    messages: tuple[Message, ...] = ()
    check_files: tuple[str, ...] = ()
    """As the last judgement found them."""
    persons_review: Review | None = None
    token_sha256: str | None = None
    """Of the token with which the running attempt's agent asks for actions."""
    waited_seconds: float = 0
    """How long that attempt has waited for people. It does not count towards its time limit."""
    waiting_since: float | None = None
    unsandboxed_since: float | None = None
    """When an agent first ran with the user's own environment in its reach."""
    imported: bool = False
    """Another tool ran it. There is no snapshot to go on from."""

    extra_context: str = ""
    """What the agent is handed after its goal, beside what is pinned."""
    earlier_attempts: int = 0
    """How many attempts belong to earlier conversations."""
    retries: int = 0
    """After transient failures, since an attempt was last completed."""
    shadow: bool = False
    """Recovery is only recorded."""
    placement: Placement | None = None
    """Of the last attempt."""
    not_here: str | None = None
    """Why the hub that took it in cannot run it."""
    members_only: bool = False
    """That is for want of a program or a sandbox. The task did not ask to go elsewhere, so no guest gets it."""
    may_leave_sandbox: bool = False
    """Everyone who has set it going may have it run without one."""
    unplaced_since: int | None = None
    """The journal's number when it began to wait for a place, so that it keeps its turn."""
    left_out: tuple[str, ...] = ()
    """The ignored paths that the agent wrote, which no snapshot holds."""
    held_back: tuple[str, ...] = ()
    """The paths whose change was left out of the result, since it carries a lent file."""
    hub: str | None = None
    """The id of the hub that last worked on it."""
    machine: str | None = None
    """The host name of the hub that took it in."""
    step: StepState | None = None
    mission: MissionState | None = None
    single_turn: SingleTurn | None = None
    issue: Issue | None = None
    """The one that the goal names. Its text is pinned."""
    landing: LandingRequest | None = None
    rework: Rework | None = None
    """What a retry starts from, after the result could not be landed or applied."""
    conflict: Merge | None = None
    """The merge whose conflicts the agent has yet to resolve."""
    is_rechecking: bool = False
    examiners_place: tuple[str | None, bool] = (None, False)
    """The `not_here` and `members_only` of its examiner's task."""
    grades_report: bool = True
    """Whether that recheck compares the report with its runs."""
    against_the_report: tuple[Finding, ...] = ()
    """What a recheck could not find again. It stands until there is a new report."""

    @property
    def is_landing(self) -> bool:
        return self.landing is not None and self.landing.stage != "asked"

    @property
    def as_step(self) -> StepState:
        assert self.step is not None
        return self.step

    @property
    def as_mission(self) -> MissionState:
        assert self.mission is not None
        return self.mission

    def at_stage(self, stage: Stage) -> "TaskState":
        return self.changed(mission=self.as_mission.changed(stage=stage))

    def in_next_round(self) -> "TaskState":
        """Start a new round, after which no earlier workflow can change the task."""
        return self.changed(round=self.round + 1)

    def place_of_conversation(self, task: Task) -> str | None:
        """Name the satellite, or `hub`, that has the conversation which the next attempt continues."""
        return (task.last_attempt.satellite or HUB) if self.session_id and task.attempts else None

    def with_message(self, task: Task, text: str, by: str | None = None) -> "TaskState":
        message = Message(by=by, at=now(), attempt=len(task.attempts), text=shorten(text, _MESSAGE_CHARACTERS))
        return self.changed(messages=(*self.messages, message))

    def with_new_conversation(self, attempts_so_far: int) -> "TaskState":
        return self.changed(session_id=None, earlier_attempts=attempts_so_far)

    def knows_goal(self, task: Task) -> bool:
        """Whether an earlier turn of its conversation was completed."""
        return any(attempt.status == "completed" for attempt in task.attempts[self.earlier_attempts :])

    def runner_in(self, config: "TaskSettings") -> RunnerOffer | None:
        """Return the runner of its last attempt, or None if config.toml has it no longer."""
        if self.placement and self.placement.satellite:
            return self.placement.runner
        own = config.runners.get(self.spec.runner)
        return RunnerOffer.of(own, isolated=False) if own else None

    def waited_by(self, moment: float) -> float:
        return self.waited_seconds + (moment - self.waiting_since if self.waiting_since else 0)
