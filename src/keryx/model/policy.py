"""What a policy is asked, and what it answers."""

from pydantic import Field

from keryx.model.action import Decision, Effect
from keryx.model.principal import Principal
from keryx.model.record import Record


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


class Question(Record):
    principal: Principal
    effect: Effect
    task: TaskFacts | None = None
    receipt: ReceiptFacts = Field(default_factory=ReceiptFacts)

    @property
    def stays_in_a_copy(self) -> bool:
        """A task's agent says so of a call of its own, and the hub knows that the task is sandboxed."""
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
