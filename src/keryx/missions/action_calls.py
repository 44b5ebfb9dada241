"""The actions that a mission's file names, and the values that steps take from earlier ones."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from keryx.actions.operations import action_tools
from keryx.actions.records import Effect
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput
from keryx.db.transaction import Reader
from keryx.missions.services import MissionServices
from keryx.tasks.queries import get_state
from keryx.tasks.runner_input import as_text, text_in
from keryx.tasks.spec import ActionCall, Inputs, StepSpec
from keryx.tasks.step_queries import step_named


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
            texts[name] = as_text(text_in(services, get_state(reader, step.id).tree, source.file))
        except InvalidInput as error:
            raise InvalidInput(f"the input `{name}`, from the step `{source.step}`: {error}") from None
    return texts
