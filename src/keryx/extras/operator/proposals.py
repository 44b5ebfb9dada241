"""Previewing a change, and proposing it to the gate."""

from typing import Any

from keryx.actions.proposals import propose_change
from keryx.actions.records import Action, ActionStatus, Decision, Effect, Outcome
from keryx.core.documents import validate
from keryx.core.errors import Forbidden
from keryx.core.principals import OPERATOR_SYSTEM
from keryx.core.records import Parameters, Record
from keryx.extras.operator.change import PlannedChange, is_undone
from keryx.extras.tools.context import Tool, ToolContext, level_of


class StoredCall(Record):
    """The tool call behind a change, which is stored with its action."""

    name: str
    arguments: Parameters
    by: str
    job_id: str | None = None
    """For a message to a session: the task whose turn is to be added. It stands in place of the arguments."""


class ChangeAnswer(Record):
    dry_run: bool
    done: bool = False
    parameters: Parameters = {}
    """What the policy and a person decide on, with the diff."""
    decision: Decision | None = None
    reasons: tuple[str, ...] = ()
    action_id: str | None = None
    status: ActionStatus | None = None
    repeated: bool = False
    """The same call was made a moment ago, and this is its action."""
    result: Outcome | None = None
    next: str | None = None

    @classmethod
    def of(cls, action: Action, *, repeated: bool) -> "ChangeAnswer":
        follow = "Call action_get with wait_seconds; only `succeeded` means done."
        ask = f"A person must decide, in the console or with `keryx approve {action.id}`. " * (
            action.status == "waiting"
        )
        return cls(
            dry_run=False,
            done=action.status == "succeeded",
            parameters=action.action.parameters,
            decision=action.decision,
            reasons=action.reasons,
            action_id=action.id,
            status=action.status,
            repeated=repeated,
            result=action.result,
            next=ask + follow if action.is_pending else None,
        )


def preview_or_propose(
    context: ToolContext, tool: Tool, arguments: dict[str, Any], change: PlannedChange, *, dry_run: bool
) -> ChangeAnswer | tuple[Action, bool]:
    """Return a preview for a dry run.

    Otherwise propose the change, and return its action and whether it is a repeat.
    """
    services, who = context.services, context.who
    if (change := change.without_idle_writes()).is_idle:
        return ChangeAnswer(
            dry_run=dry_run, done=not dry_run, next="Nothing needs to change, since it is already as asked."
        )
    effect = effect_of(context, tool, change)
    if not dry_run:
        require_real_changes(context)
    change.rehearse()
    if dry_run:
        return preview_of(context, effect)
    call = validate(StoredCall, {"name": tool.name, "arguments": arguments, "by": who.name})

    def still_holds(earlier: Action) -> bool:
        """Whether an earlier action is still in effect. It is not if the files' state calls for the change again."""
        return change.is_repeatable and not is_undone(services.home, earlier.id)

    return propose_change(services, context.as_proposer().who, effect, call.model_dump(), still_holds)


def preview_of(context: ToolContext, effect: Effect) -> ChangeAnswer:
    with context.services.store.read() as reader:
        ruling = context.services.judge.proposal(reader, context.as_proposer().who, effect, None).ruling
    advice = (
        "This hub allows only dry runs." if context.settings.dry_run_only else "Repeat the call with dry_run=false."
    )
    return ChangeAnswer(
        dry_run=True,
        parameters=effect.parameters,
        decision=ruling.decision,
        reasons=ruling.reasons,
        next=f"Nothing was done. {advice}",
    )


def effect_of(context: ToolContext, tool: Tool, change: PlannedChange) -> Effect:
    context.require(level := change.level_above(level_of(context, tool) or "owner"), "this change")
    named = {"target_system": OPERATOR_SYSTEM, "operation": tool.name.removeprefix("hermes_")}
    return validate(Effect, {**named, "parameters": change.parameters(context, level)})


def require_real_changes(context: ToolContext) -> None:
    if context.settings.dry_run_only:
        raise Forbidden("this hub allows only dry runs: `[operator] dry_run_only`, or HERMES_GPT_OPERATOR_APPLY_MODE")
