"""The way of a change: preview, proposal, and making it once the gate has let it through."""

from typing import Any

from keryx.access.queries import get_principal
from keryx.actions.proposals import propose_change
from keryx.actions.queries import get_terms
from keryx.actions.records import Action, ActionStatus, Decision, Effect, Outcome
from keryx.core.documents import validate
from keryx.core.errors import Conflict, Forbidden, KeryxError
from keryx.core.principals import OPERATOR_SYSTEM
from keryx.core.records import Parameters, Record
from keryx.extras.hermes_turns.session_turn import turn_of
from keryx.extras.hermes_turns.tools import Message, Started
from keryx.extras.operator.change import Change, is_undone, make
from keryx.extras.services import ExtrasServices
from keryx.extras.tools.context import ToolContext
from keryx.extras.tools.declare import Tool
from keryx.extras.tools.registry import chosen, level_of
from keryx.tasks.queries import get_state, submitter_of
from keryx.tasks.records import Task


class _Call(Record):
    """Kept beside the action."""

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


def put_forward(
    context: ToolContext, tool: Tool, arguments: dict[str, Any], change: Change, *, dry_run: bool
) -> ChangeAnswer | tuple[Action, bool]:
    """A preview; or the action, with whether it is a repeat."""
    services, who = context.services, context.who
    if (change := change.without_idle_writes()).is_idle:
        return ChangeAnswer(dry_run=dry_run, done=not dry_run, next="It is so already, and nothing needs to change.")
    effect = _effect(context, tool, change)
    if not dry_run:
        _require_real_changes(context)
    change.rehearse()
    if dry_run:
        return _preview(context, effect)
    call = validate(_Call, {"name": tool.name, "arguments": arguments, "by": who.name})

    def still_holds(earlier: Action) -> bool:
        """Where the files' state calls for the change again, the earlier one is no longer in effect."""
        return change.is_repeatable and not is_undone(services.home, earlier.id)

    return propose_change(services, context.as_asker().who, effect, call.model_dump(), still_holds)


def send(context: ToolContext, tool: Tool, message: Message) -> ChangeAnswer | Started:
    """Preview a message to a session, or start its task unless the turn could never be added."""
    preview = _preview(context, _effect(context, tool, message.preview))
    if message.dry_run:
        return preview
    _require_real_changes(context)
    if preview.decision == "deny":
        raise Forbidden(f"the message was not sent. {' '.join(preview.reasons)}")
    return message.start(tool.name)


def propose_turn(services: ExtrasServices, task: Task, tool_name: str) -> Action:
    """Propose, for whoever sent the message, to add it and Hermes's answer to the session."""
    with services.store.read() as reader:
        who, token_ids = submitter_of(reader, task), get_state(reader, task.id).token_ids
    if who is None:
        raise Forbidden(f"the token of `{task.submitted_by}` was revoked")
    context = ToolContext.of(services, who.changed(token_ids=token_ids), {})
    effect = _effect(context, chosen(context, (), tool_name, only_reads=False), turn_of(context, task.id))
    call = _Call(name=tool_name, arguments={}, by=who.name, job_id=task.id)
    return propose_change(services, context.as_asker().who, effect, call.model_dump(), lambda earlier: True)[0]


def make_change(services: ExtrasServices, action: Action) -> Outcome:
    """It is worked out anew, with its asker's present level, and made only if it is exactly what was let through."""
    with services.store.read() as reader:
        call = _Call.model_validate(get_terms(reader, action.id).envelope)
        who = get_principal(reader, action.project, call.by)
    assert who is not None
    try:
        context = ToolContext.of(services, who, {})
        context.learn_secrets()
        _require_real_changes(context)
        tool = chosen(context, (), call.name, only_reads=False)
        change = turn_of(context, call.job_id) if call.job_id else _worked_out(context, tool, call.arguments)
        if _effect(context, tool, change) != action.action:
            raise Conflict(
                "what it would change is no longer as the diff showed, or this is another machine; ask again"
            )
    except (KeryxError, OSError) as error:
        return Outcome(status="failed", output=f"Nothing was done: {error}")
    return make(change, context, change.level_above(tool.level or "owner"), action.id)


def _worked_out(context: ToolContext, tool: Tool, given: Parameters) -> Change:
    arguments = tool.checked(given)
    del arguments["dry_run"]
    change: Change = tool.function(context, **arguments)
    return change.without_idle_writes()


def _preview(context: ToolContext, effect: Effect) -> ChangeAnswer:
    with context.services.store.read() as reader:
        ruling = context.services.judge.proposal(reader, context.as_asker().who, effect, None).ruling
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


def _effect(context: ToolContext, tool: Tool, change: Change) -> Effect:
    context.require(level := change.level_above(level_of(context, tool) or "owner"), "this change")
    named = {"target_system": OPERATOR_SYSTEM, "operation": tool.name.removeprefix("hermes_")}
    return validate(Effect, {**named, "parameters": change.parameters(context, level)})


def _require_real_changes(context: ToolContext) -> None:
    if context.settings.dry_run_only:
        raise Forbidden("this hub allows only dry runs: `[operator] dry_run_only`, or HERMES_GPT_OPERATOR_APPLY_MODE")
