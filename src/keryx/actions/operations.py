"""The operations on actions, and the MCP tool of each configured action."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from keryx.actions.records import Action, ActionStatus, Actor, Choice, Effect
from keryx.actions.settings import ActionConfig, ActionSettings, closed, tool_name
from keryx.core.operations import MAX_WAIT_SECONDS, Operation
from keryx.core.records import Label, Line, Nothing, Parameters, Record, shorten
from keryx.runners.instructions import ActionTool, GateTools

OUTCOME_WAIT_SECONDS = 10
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
NoteText = Annotated[str, Field(max_length=2_000, pattern=r"^[^\x00]*$")]
WaitForPerson = Annotated[
    float, Field(ge=0, description=f"How long to wait for a person and the outcome, at most {MAX_WAIT_SECONDS}.")
]
_BESIDE_PARAMETERS = {
    "proposal_id": {"type": "string", "description": "Keep it for retries: a repeat never acts again."},
    "receipt": {"type": "string", "description": "The receipt of the verified task whose result this ships."},
    "wait_seconds": {"type": "number"},
}
_HOW = "A person may have to approve it. Only the status `succeeded` means done."


class ActionPropose(Record):
    proposal_id: Label | None = None
    """Keep it for retries: a repeat returns the same action and never acts again."""
    actor: Actor = Field(default_factory=Actor)
    action: Effect
    receipt: Digest | None = None
    """The `receipt` of the verified task whose result this ships."""
    context: NoteText = ""
    """Why, for the person who decides."""
    expires_seconds: float | None = Field(None, ge=1)
    """Give up sooner than the policy would."""
    wait_seconds: float | None = Field(None, ge=0)
    """At most 50. The default waits 10 for an allowed action's outcome, and not at all for a person."""


class ActionRef(Record):
    action_id: Line


class ActionGet(ActionRef):
    wait_seconds: WaitForPerson = 0


class ActionList(Record):
    status: ActionStatus | None = None
    task_id: Line | None = None
    limit: int = Field(20, ge=1, le=200)
    before: Line | None = None
    """The `next` of the previous page."""


class ActionPage(Record):
    actions: tuple[Action, ...]
    next: str | None


class ActionDecide(ActionRef):
    decision: Choice
    """`edit` approves other parameters. `respond` sends words back, and never approves."""
    parameters: Parameters | None = None
    """For `edit`: the new values. The policy judges the result again."""
    unset: tuple[Label, ...] = Field((), max_length=500)
    """For `edit`: the optional parameters to leave out."""
    note: NoteText = ""
    """A reason, or the response. The asker sees it."""
    digest: Digest | None = None
    """The `digest` that you were shown. It is needed once anyone has edited the action."""


class ActionClaim(ActionRef):
    will_report: bool = False
    """If no report follows within five minutes, the outcome is `unknown` and goes to a person."""


class ActionOutcome(ActionRef):
    outcome: Literal["succeeded", "failed"]
    note: NoteText = ""


class ActionTools(Record):
    tools: tuple[ActionTool, ...]


def gate_tools(of_project: Callable[[str], tuple[ActionTool, ...]]) -> GateTools:
    """Gather the tools with which an agent inside a task asks for actions."""
    return GateTools(of_project, (ACTION_PROPOSE, ACTION_GET))


def action_tools(config: ActionSettings, project: str) -> tuple[ActionTool, ...]:
    """List the tools of the actions that `project` may ask for."""
    return tuple(
        _tool(system, operation, action)
        for system, operations in config.actions.items()
        for operation, action in operations.items()
        if action.projects is None or project in action.projects
    )


def _tool(system: str, operation: str, action: ActionConfig) -> ActionTool:
    schema = closed(action.parameters)
    extra = {name: each for name, each in _BESIDE_PARAMETERS.items() if name not in schema["properties"]}
    how = "Its answer is `result.output`." if action.read_only else _HOW
    return ActionTool(
        name=tool_name(system, operation),
        target_system=system,
        operation=operation,
        description=f"{action.description.strip().rstrip('.') or f'Ask for {operation} on {system}'}. {how}",
        input_schema=schema | {"properties": schema["properties"] | extra},
        parameters=tuple(schema["properties"]),
        read_only=action.read_only,
    )


def proposal_from(tool: ActionTool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a call of an action's tool into the arguments of `action_propose`."""
    beside = {name: arguments[name] for name in _BESIDE_PARAMETERS.keys() - tool.parameters if name in arguments}
    parameters = {name: value for name, value in arguments.items() if name not in beside}
    action = {"target_system": tool.target_system, "operation": tool.operation, "parameters": parameters}
    return {**beside, "action": action}


ACTION_PROPOSE = Operation(
    "action_propose", "POST", "/v1/actions", ActionPropose, Action, "submit",
    "Ask for a side effect that the hub's config declares; the hub holds the credentials and acts, at most once. "
    "`decision` is allow, deny or needs_approval. While `status` is waiting a person must decide: call action_get, "
    "and do not go round it. Only `succeeded` means done.",
    toolset="actions", idempotent=False, destructive=True, in_task=True, holds=True,
)  # fmt: skip
ACTION_GET = Operation(
    "action_get", "GET", "/v1/actions/{action_id}", ActionGet, Action, "read",
    "An action as it stands: decision, status, reasons and result. Can wait for the decision and the outcome.",
    toolset="actions", in_task=True,
)  # fmt: skip
ACTION_LIST = Operation(
    "action_list", "GET", "/v1/actions", ActionList, ActionPage, "read",
    "The project's actions, newest first.",
)  # fmt: skip
ACTION_TOOLS = Operation(
    "action_tools", "GET", "/v1/action-tools", Nothing, ActionTools, "submit",
    "The declared actions, each with its description and the schema of its parameters.",
    in_task=True,
)  # fmt: skip
ACTION_DECIDE = Operation(
    "action_decide", "POST", "/v1/actions/{action_id}/decision", ActionDecide, Action, "decide",
    "A person's answer to a waiting action. Nobody decides on their own proposal.",
    holds=True,
)  # fmt: skip
ACTION_CANCEL = Operation(
    "action_cancel", "POST", "/v1/actions/{action_id}/cancel", ActionRef, Action, "submit",
    "Withdraw an action that has not been claimed. For its asker, or an approver.",
    in_task=True,
)  # fmt: skip
ACTION_CLAIM = Operation(
    "action_claim", "POST", "/v1/actions/{action_id}/claim", ActionClaim, Action, "submit",
    "Claim an approved action that its asker carries out itself. It succeeds once, and only then may the asker act.",
    in_task=True, idempotent=False,
)  # fmt: skip
ACTION_REPORT = Operation(
    "action_report", "POST", "/v1/actions/{action_id}/outcome", ActionOutcome, Action, "submit",
    "Report how an action went that its asker claimed with `will_report`.",
    in_task=True,
)  # fmt: skip
ACTION_SETTLE = Operation(
    "action_settle", "POST", "/v1/actions/{action_id}/settlement", ActionOutcome, Action, "decide",
    "Record what a person found out about an action whose outcome is `unknown`. Nothing is run again.",
)  # fmt: skip
ACTION_DISMISS = Operation(
    "action_dismiss", "POST", "/v1/actions/{action_id}/dismissal", ActionRef, Action, "decide",
    "Take an action that failed after its approval out of the inbox.",
)  # fmt: skip


def with_own_terms(request: ActionPropose, context: str, expires_seconds: float | None = None) -> ActionPropose:
    """Add terms that the hub states itself, which need not keep to a caller's limits."""
    return request.model_copy(update={"context": shorten(context, 3_900), "expires_seconds": expires_seconds})
