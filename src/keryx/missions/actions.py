"""A mission's actions: those that its file names, the values that they take from earlier steps, and undoing them.

When a mission fails, its actions are compensated through the gate, one at a time, the latest first.
"""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from keryx.actions.operations import ActionPropose, action_tools
from keryx.actions.proposals import propose_for
from keryx.actions.queries import get_action
from keryx.actions.records import NEEDS_A_PERSON, Action, Effect
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput, KeryxError
from keryx.core.events import EventData
from keryx.db.transaction import Reader, Transaction
from keryx.missions.services import MissionServices
from keryx.tasks.holds import record_shadow
from keryx.tasks.queries import get_state
from keryx.tasks.records import Failure, Task
from keryx.tasks.runner_input import as_text, text_in
from keryx.tasks.spec import ActionCall, Inputs, StepSpec
from keryx.tasks.state import Compensation, Ending, TaskState
from keryx.tasks.step_queries import step_named, steps_standing, take_steps_out_of_inbox
from keryx.tasks.transitions import end_after_actions, hold_mission, mark_mission_running
from keryx.verify.findings import Finding


def declared_call(services: MissionServices, project: str, name: str, given: StepSpec | ActionCall) -> ActionCall:
    """Check that a step's action is declared and that its parameters fit. `name` is an action's, or its tool's."""
    tools = action_tools(services.config, project)
    actions = {f"{each.target_system}.{each.operation}": each for each in tools}
    action = next((key for key, each in actions.items() if name in (key, each.name)), None)
    if action is None:
        known = [each.name for each in tools] if isinstance(given, StepSpec) and given.tool else list(actions)
        raise InvalidInput(f"`{name}` is not declared in config.toml. Declared: {', '.join(known[:30]) or 'none'}")
    declaration = services.gate.declarations[action]
    if stray := (given.inputs.keys() - actions[action].parameters) | (given.inputs.keys() & given.parameters.keys()):
        raise InvalidInput(f"the input `{min(stray)}` must be a parameter of {action} that `parameters` does not give")
    call = ActionCall(action=action, parameters=given.parameters, inputs=given.inputs)
    if wrong := declaration.problem or (
        not call.inputs and declaration.checker.mismatch(effect_of(services, call, {}).parameters)
    ):
        raise InvalidInput(wrong)
    return call


def effect_of(services: MissionServices, call: ActionCall, inputs: Mapping[str, str]) -> Effect:
    system, _, operation = call.action.partition(".")
    declaration = services.gate.declarations.get(call.action)
    given = {**call.parameters, **{name: text.strip() for name, text in inputs.items()}}
    parameters = _typed(given, declaration.schema if declaration else {})
    return validate(Effect, {"target_system": system, "operation": operation, "parameters": parameters})


def _typed(value: JsonValue, schema: Any) -> JsonValue:
    """Convert text to numbers and booleans where the action's schema says so.

    YAML's scalars and all inputs come as text.
    """
    if not isinstance(schema, Mapping):
        return value
    if isinstance(value, dict):
        return {name: _typed(each, schema.get("properties", {}).get(name)) for name, each in value.items()}
    if isinstance(value, list):
        return [_typed(each, schema.get("items")) for each in value]
    wanted = [option.get("type", "string") for option in schema.get("anyOf") or [schema]]
    if isinstance(value, str) and not any("string" in each for each in wanted):
        with contextlib.suppress(ValueError, RecursionError):
            parsed: JsonValue = json.loads(value)
            return parsed
    return value


def input_texts(services: MissionServices, reader: Reader, mission_id: str, inputs: Inputs) -> dict[str, str]:
    texts = {}
    for name, source in inputs.items():
        step = step_named(reader, mission_id, source.step)
        assert step is not None
        if source.file is None:
            texts[name] = step.report or "\n".join(review.reason for review in step.reviews)
            continue
        try:
            earlier = get_state(reader, step.id)
            texts[name] = as_text(text_in(services, earlier.tree, earlier.base.in_folder(source.file)))
        except InvalidInput as error:
            raise InvalidInput(f"the input `{name}`, from the step `{source.step}`: {error}") from None
    return texts


def ending_for(services: MissionServices, reader: Reader, mission_id: str, failure: Failure) -> Ending:
    done = [step for step in steps_standing(reader, mission_id, "done") if step.kind == "action"]
    to_undo = []
    for step in sorted(done, key=lambda each: each.updated_at, reverse=True):
        own = get_state(reader, step.id).step
        if own and (call := own.compensation):
            try:
                effect = effect_of(services, call, input_texts(services, reader, mission_id, call.inputs))
                to_undo.append(Compensation(step=step.step, effect=effect))
            except KeryxError as error:
                to_undo.append(Compensation(step=step.step, problem=str(error)))
    return Ending(failure=failure, to_undo=tuple(to_undo))


def undo_next(services: MissionServices, transaction: Transaction, mission: Task, state: TaskState) -> None:
    """Ask for the next compensation, or end the mission.

    It stops at the first that fails, since later ones may depend on it.
    """
    assert state.mission is not None and state.mission.ending is not None
    ending = state.mission.ending
    if not ending.to_undo:
        return _end(transaction, mission, ending)
    first = ending.to_undo[0]
    if state.shadow:
        for each in ending.to_undo:
            record_shadow(transaction, mission, "compensate", {"step": each.step})
        return _end(transaction, mission, ending, "recovery is in shadow mode")
    if first.effect is None:
        return _end(transaction, mission, ending, first.problem)
    if ending.action_id is None and mission.paused:
        hold_mission(transaction, mission, mission.paused.hold_on(mission.id), ())
        return None
    if ending.action_id is None:
        context = f"Mission {mission.id} has failed. This undoes its step `{first.step}`."
        action = propose_for(
            services, transaction, mission.id, mission.project, ActionPropose(action=first.effect, context=context)
        )
        ending = ending.changed(action_id=action.id)
    elif (action := get_action(transaction, ending.action_id)).status == "succeeded":
        message = f"The step `{first.step}` was undone by {action.action.name} (action {action.id})."
        mission = mission.changed(findings=(*mission.findings, Finding(kind="undone", message=message, effect="notes")))
        ending = ending.changed(to_undo=ending.to_undo[1:], action_id=None)
    elif action.is_pending or action.status == "unknown":
        return _wait_for(transaction, mission, action)
    else:
        return _end(transaction, mission, ending, f"action {action.id} is {action.status}")
    state = state.changed(mission=state.as_mission.changed(ending=ending))
    mark_mission_running(transaction, mission.changed(waiting_for=()), "mission.undoing", {"step": first.step}, state)
    return None


def _wait_for(transaction: Transaction, mission: Task, action: Action) -> None:
    held = (action.id,) if action.status in NEEDS_A_PERSON else ()
    if held and held != mission.waiting_for:
        hold_mission(transaction, mission, None, held)
    elif held != mission.waiting_for:
        mark_mission_running(transaction, mission.changed(waiting_for=()), "mission.running", {})


def _end(transaction: Transaction, mission: Task, ending: Ending, hindrance: str | None = None) -> None:
    failure, findings = ending.failure, mission.findings
    if hindrance:
        message = f"Not undone, since {hindrance}: {', '.join(f'`{each.step}`' for each in ending.to_undo)}."
        failure = failure.changed(cause=f"{failure.cause}\n{message}")
        findings = (*findings, Finding(kind="not_undone", message=message, effect="notes"))
    if any(each.kind == "undone" for each in findings):
        failure = failure.changed(recovery="Its actions were undone, so it cannot go on. Submit it again.")
    mission = mission.changed(failure=failure, findings=findings, waiting_for=(), hold=None)
    data: EventData = {"attempt": len(mission.attempts), "class": failure.kind}
    if ending.receipt:
        data |= {"verdict": "refuted", "result": mission.result, "receipt": ending.receipt}
        end_after_actions(transaction, mission.changed(verdict="refuted", receipt=ending.receipt), data)
    else:
        end_after_actions(transaction, mission.changed(error=failure.cause), data)
    take_steps_out_of_inbox(transaction, mission.id)
