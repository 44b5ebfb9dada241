"""Actions, with their exact arguments, the policy's ruling, people's answers and the outcome."""

import hashlib
import json
from datetime import datetime
from typing import Literal, Self, cast

from pydantic import Field

from keryx.core.events import EventKind
from keryx.core.principals import Principal
from keryx.core.records import Excerpt, Label, Parameters, Record

Decision = Literal["allow", "deny", "needs_approval"]
Choice = Literal["accept", "reject", "edit", "respond"]
ActionStatus = Literal[
    "waiting", "approved", "running", "succeeded", "failed", "unknown", "released",
    "denied", "rejected", "expired", "cancelled",
]  # fmt: skip
REFUSED: frozenset[ActionStatus] = frozenset({"denied", "rejected", "expired", "cancelled"})
UNCLAIMED: frozenset[ActionStatus] = frozenset({"waiting", "approved"})
OPEN: frozenset[ActionStatus] = frozenset({"waiting", "approved", "running", "unknown"})
ACTED: frozenset[ActionStatus] = frozenset({"running", "succeeded", "failed", "unknown"})
"""The statuses of an action that has had its effect, or may have."""
UNRELEASED: frozenset[ActionStatus] = REFUSED | OPEN | {"succeeded", "failed"}
"""Every status but `released`, of which an agent's routine work makes any number."""
NEEDS_A_PERSON: frozenset[ActionStatus] = frozenset({"waiting", "unknown"})
NEVER_AGAIN = "It is not tried again: find out whether it took effect, and record that with `keryx settle`."
"""The last of an action's reasons while its outcome is unknown."""
ACTION_MOVES: dict[ActionStatus, set[ActionStatus]] = {
    "waiting": {"approved", *REFUSED},
    "approved": {"running", "released", "denied", "expired", "cancelled"},
    "running": {"succeeded", "failed", "unknown"},
    "unknown": {"succeeded", "failed"},
}
"""No move leads back to `approved`, so nothing is claimed twice."""


class Actor(Record):
    """Who the asker says that it is. Only the token is believed."""

    agent_id: Label | None = None
    run_id: Label | None = None


class Effect(Record):
    target_system: Label
    operation: Label
    parameters: Parameters = {}

    @property
    def name(self) -> str:
        return f"{self.target_system}.{self.operation}"

    def digest(self, receipt: str | None) -> str:
        exact = [self.target_system, self.operation, self.parameters, receipt]
        return hashlib.sha256(json.dumps(exact, sort_keys=True).encode()).hexdigest()


class Answer(Record):
    by: str
    by_id: str
    """The id of that principal."""
    token_ids: tuple[str, ...] = ()
    """The ids of the token with which the answer was given."""
    decision: Choice
    at: datetime
    note: str = ""
    digest: str
    """The digest of the arguments that the answer is about."""
    void: bool = False
    """Its giver, or their token or role, was revoked before it was used."""


class Outcome(Record):
    status: Literal["succeeded", "failed", "unknown"]
    output: str = ""
    code: int | None = None
    """The exit status or HTTP status."""
    settled_by: str | None = None
    """The person who found out, after it was `unknown`."""


class Action(Record):
    id: str
    decision: Decision
    """As it stands now: an approval makes it `allow`; a rejection or expiry, `deny`."""
    status: ActionStatus
    reasons: tuple[Excerpt, ...]
    proposal_id: str | None
    project: str
    authenticated_principal: str
    asker_id: str
    """The id of that principal."""
    token_ids: tuple[str, ...] = ()
    """The ids of the token with which the action was proposed."""
    actor: Actor = Field(default_factory=Actor)
    task_id: str | None = None
    """The task whose agent asks."""
    action: Effect
    digest: str
    """The SHA-256 of the arguments and the receipt. A decision that names another is refused."""
    proposed: Parameters | None = None
    """The parameters as they were before a person edited them."""
    context: Excerpt = ""
    """The asker's own account."""
    receipt: str | None = None
    snapshot: str | None = None
    """The receipt's result, which the actuator is handed."""
    snapshot_of: str | None = None
    """The task that came to that result."""
    performed_by: Literal["hub", "asker"] = "hub"
    approvals_needed: int = 0
    editable: tuple[str, ...] = ()
    answers: tuple[Answer, ...] = ()
    result: Outcome | None = None
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None = None

    @property
    def revoked_asker(self) -> str:
        """Return the reason to give when its asker has been revoked."""
        return f"The token or the role of its asker, `{self.authenticated_principal}`, was revoked."

    @property
    def approvers(self) -> set[str]:
        """Return who has approved since the arguments last changed."""
        edits = [position for position, each in enumerate(self.answers) if each.decision == "edit"]
        return {
            each.by
            for each in self.answers[max(edits, default=0) :]
            if each.decision in ("accept", "edit") and not each.void
        }

    @property
    def is_pending(self) -> bool:
        """Whether it still waits for a person, or for the hub's own actuator."""
        return self.status == "waiting" or (self.performed_by == "hub" and self.status in ("approved", "running"))

    @property
    def answer_given(self) -> Choice | None:
        """Return what the people's answers and the policy's ruling add up to, if there is an answer."""
        if self.decision == "allow":
            return "accept" if self.proposed is None else "edit"
        return self.answers[-1].decision if self.status == "rejected" else "reject" if self.status == "denied" else None

    @property
    def lasting_reasons(self) -> tuple[str, ...]:
        """Return its reasons without the advice on an unknown outcome."""
        return tuple(each for each in self.reasons if each != NEVER_AGAIN)

    def is_from(self, person: Principal) -> bool:
        """Whether this person asked for it.

        People are told apart by name, which is the stricter test: an older home may hold both `anna` and `Anna`.
        """
        return person.project == self.project and person.goes_by(self.authenticated_principal)

    def moved_to(self, status: ActionStatus, *reasons: str) -> Self:
        decision = "needs_approval" if status == "waiting" else "deny" if status in REFUSED else "allow"
        return self.changed(status=status, decision=decision, reasons=reasons or self.reasons)


class Callback(Record):
    """The address at which an asker is told the decision."""

    url: str = Field(max_length=2_000)
    echo: Parameters = {}
    """Sent back as it came."""
    error: str | None = None
    """Why the last try failed."""
    done: bool = False


class Terms(Record):
    """What the hub keeps beside an action.

    Callers never see it, since whoever knows a callback's address can fake an approval.
    """

    request: str
    """The digest of what was first proposed, to tell a repeat from a conflict."""
    remind_at: datetime | None = None
    choices: tuple[Choice, ...] = ("accept", "reject", "edit", "respond")
    editable: dict[str, Parameters] = {}
    """For an action that no config declares: the JSON Schema of each field that a person may change."""
    callback: Callback | None = None
    envelope: Parameters = {}
    """The request in another tool's shape, to show it back in that shape."""


class TaskFacts(Record):
    id: str
    runner: str
    workspace: str
    submitted_by: str
    sandboxed: bool


class ReceiptFacts(Record):
    """What Keryx vouches for. All is false or empty when the action names no receipt."""

    verified: bool = False
    """The verdict is `verified`, agent and checks were sandboxed, and the hub's named checks passed unweakened."""
    proved: bool = False
    """That, and something fails without the work. False under `require: no-regression`."""
    checks: tuple[str, ...] = ()
    """The names of those checks."""
    workspace: str = ""
    accepted: bool = False
    """A person accepted this very snapshot."""


class PolicyQuestion(Record):
    principal: Principal
    effect: Effect
    task: TaskFacts | None = None
    receipt: ReceiptFacts = Field(default_factory=ReceiptFacts)

    @property
    def stays_in_a_copy(self) -> bool:
        """Whether the call can affect only a copy: its agent says so, and the hub knows that the task is sandboxed."""
        return self.task is not None and self.task.sandboxed and self.effect.parameters.get("scope") == "copy"


class Ruling(Record):
    decision: Decision
    reasons: tuple[str, ...]
    approvers: int = 0
    expires_seconds: float | None = None
    broken: bool = False
    """It denies because the policy or the action's settings cannot be used, whatever was asked."""


def denial(*reasons: str, broken: bool = False) -> Ruling:
    return Ruling(decision="deny", reasons=reasons, broken=broken)


def event_of_status(status: ActionStatus) -> EventKind:
    """Name the event that records an action's move to this status."""
    return cast(EventKind, f"action.{status}")
