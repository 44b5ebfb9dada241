"""The way of a change: preview, proposal, and making it once the gate has let it through."""

from typing import Any

from keryx.hub._kit import Kit
from keryx.hub._proposals import propose_change
from keryx.hub.tools._errands import Message, Started
from keryx.hub.tools._registry import chosen, level_of
from keryx.hub.tools._session_turn import turn_of
from keryx.hub.tools._visit import Visit
from keryx.model.action import Action, ActionStatus, Decision, Effect, Outcome, Parameters
from keryx.model.documents import validate
from keryx.model.errors import Conflict, Forbidden, KeryxError
from keryx.model.operator import OPERATOR_SYSTEM
from keryx.model.record import Record
from keryx.model.task import Task
from keryx.operations.tool import Tool
from keryx.operator import Change, is_undone, make
from keryx.store._actions import get_terms
from keryx.store._principals import get_principal, submitter_of
from keryx.store._tasks import get_state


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
    visit: Visit, tool: Tool, arguments: dict[str, Any], change: Change, *, dry_run: bool
) -> ChangeAnswer | tuple[Action, bool]:
    """A preview; or the action, with whether it is a repeat."""
    kit, who = visit.kit, visit.who
    if (change := change.without_idle_writes()).is_idle:
        return ChangeAnswer(dry_run=dry_run, done=not dry_run, next="It is so already, and nothing needs to change.")
    effect = _effect(visit, tool, change)
    if not dry_run:
        _require_real_changes(visit)
    change.rehearse()
    if dry_run:
        return _preview(visit, effect)
    call = validate(_Call, {"name": tool.name, "arguments": arguments, "by": who.name})

    def still_holds(earlier: Action) -> bool:
        """Where the files' state calls for the change again, the earlier one is no longer in effect."""
        return change.is_repeatable and not is_undone(kit.home, earlier.id)

    return propose_change(kit, visit.as_asker().who, effect, call.model_dump(), still_holds)


def send(visit: Visit, tool: Tool, message: Message) -> ChangeAnswer | Started:
    """Preview a message to a session, or start its task unless the turn could never be added."""
    preview = _preview(visit, _effect(visit, tool, message.preview))
    if message.dry_run:
        return preview
    _require_real_changes(visit)
    if preview.decision == "deny":
        raise Forbidden(f"the message was not sent. {' '.join(preview.reasons)}")
    return message.start(tool.name)


def propose_turn(kit: Kit, task: Task, tool_name: str) -> Action:
    """Propose, for whoever sent the message, to add it and Hermes's answer to the session."""
    with kit.store.read() as reader:
        who, token_ids = submitter_of(reader, task), get_state(reader, task.id).token_ids
    if who is None:
        raise Forbidden(f"the token of `{task.submitted_by}` was revoked")
    visit = Visit.of(kit, who.changed(token_ids=token_ids), {})
    effect = _effect(visit, chosen(visit, (), tool_name, only_reads=False), turn_of(visit, task.id))
    call = _Call(name=tool_name, arguments={}, by=who.name, job_id=task.id)
    return propose_change(kit, visit.as_asker().who, effect, call.model_dump(), lambda earlier: True)[0]


def make_change(kit: Kit, action: Action) -> Outcome:
    """It is worked out anew, with its asker's present level, and made only if it is exactly what was let through."""
    with kit.store.read() as reader:
        call = _Call.model_validate(get_terms(reader, action.id).envelope)
        who = get_principal(reader, action.project, call.by)
    assert who is not None
    try:
        visit = Visit.of(kit, who, {})
        visit.learn_secrets()
        _require_real_changes(visit)
        tool = chosen(visit, (), call.name, only_reads=False)
        change = turn_of(visit, call.job_id) if call.job_id else _worked_out(visit, tool, call.arguments)
        if _effect(visit, tool, change) != action.action:
            raise Conflict(
                "what it would change is no longer as the diff showed, or this is another machine; ask again"
            )
    except (KeryxError, OSError) as error:
        return Outcome(status="failed", output=f"Nothing was done: {error}")
    return make(change, visit, change.level_above(tool.level or "owner"), action.id)


def _worked_out(visit: Visit, tool: Tool, given: Parameters) -> Change:
    arguments = tool.checked(given)
    del arguments["dry_run"]
    change: Change = tool.function(visit, **arguments)
    return change.without_idle_writes()


def _preview(visit: Visit, effect: Effect) -> ChangeAnswer:
    with visit.kit.store.read() as reader:
        ruling = visit.kit.judge.proposal(reader, visit.as_asker().who, effect, None).ruling
    advice = "This hub allows only dry runs." if visit.settings.dry_run_only else "Repeat the call with dry_run=false."
    return ChangeAnswer(
        dry_run=True,
        parameters=effect.parameters,
        decision=ruling.decision,
        reasons=ruling.reasons,
        next=f"Nothing was done. {advice}",
    )


def _effect(visit: Visit, tool: Tool, change: Change) -> Effect:
    visit.require(level := change.level_above(level_of(visit, tool) or "owner"), "this change")
    named = {"target_system": OPERATOR_SYSTEM, "operation": tool.name.removeprefix("hermes_")}
    return validate(Effect, {**named, "parameters": change.parameters(visit, level)})


def _require_real_changes(visit: Visit) -> None:
    if visit.settings.dry_run_only:
        raise Forbidden("this hub allows only dry runs: `[operator] dry_run_only`, or HERMES_GPT_OPERATOR_APPLY_MODE")
