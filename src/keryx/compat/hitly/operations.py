"""The operations behind HITL_y's routes, with their inputs and outputs."""

from datetime import datetime

from pydantic import Field, JsonValue

from keryx.actions.operations import ActionRef
from keryx.actions.records import Action, Actor, Callback, Choice
from keryx.core.operations import Operation
from keryx.core.records import Label, Parameters, Record


class ApprovalOpen(Record):
    key: Label | None = None
    """A repeat returns the same request while that one is open."""
    name: Label
    arguments: Parameters = {}
    actor: Actor = Field(default_factory=Actor)
    context: str = ""
    expires_at: datetime | None = None
    choices: tuple[Choice, ...]
    editable: dict[str, Parameters] = {}
    callback: Callback | None = None
    envelope: Parameters


class ApprovalGet(ActionRef):
    after_callback: bool = False
    """Wait until a callback that is under way has been tried."""


class ApprovalList(Record):
    open: bool | None = None


class Approval(Record):
    action: Action
    envelope: Parameters
    callback_error: str | None
    replayed: bool = False

    @property
    def is_open(self) -> bool:
        return self.action.status == "waiting" or self.callback_error is not None


class Approvals(Record):
    approvals: tuple[Approval, ...]


APPROVAL_OPEN = Operation(
    "approval_open", "POST", None, ApprovalOpen, Approval, "submit",
    "Ask a person on behalf of another system, which acts itself and is told the answer at its callback.",
)  # fmt: skip
APPROVAL_GET = Operation(
    "approval_get", "GET", None, ApprovalGet, Approval, "read",
    "Such a request, with the state of its callback.",
)  # fmt: skip
APPROVAL_LIST = Operation(
    "approval_list", "GET", None, ApprovalList, Approvals, "decide",
    "Such requests, newest first.",
)  # fmt: skip
APPROVAL_RESEND = Operation(
    "approval_resend", "POST", None, ActionRef, Approval, "decide",
    "Try a failed callback again now.",
)  # fmt: skip


def answer_for_origin(action: Action, envelope: Parameters) -> dict[str, JsonValue]:
    """Return the decision in HITL_y's terms, for a poll or a callback. It is empty while there is none."""
    if (decision := action.answer_given) is None:
        return {}
    origin = envelope.get("origin")
    if decision == "respond" and isinstance(origin, dict) and origin["plugin"] == "hermes":
        decision = "reject"  # that plugin reads `respond` as an approval
    words = " ".join(action.reasons) if action.status == "denied" else action.answers[-1].note if action.answers else ""
    answer: dict[str, JsonValue] = {"decision": decision, **({"response": words} if words else {})}
    return answer | ({"editedArgs": action.action.parameters} if decision == "edit" else {})
