"""The Cedar policy. `forbid` denies, `@outcome("ask") forbid` holds for a person, `permit` allows, silence asks."""

import bisect
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import cedarpy

from keryx.actions.declarations import Declaration
from keryx.actions.records import PolicyQuestion, Ruling, denial
from keryx.actions.settings import MAX_EXPIRY_SECONDS

_ANNOTATIONS = {
    "id": (r".*", "a name"),
    "reason": (r"(?s).*", "a sentence"),
    "outcome": (r"ask", '"ask"'),
    "approvers": (r"[12]", '"1" or "2"'),
    "expires": (r"[1-9]\d{0,6}[smhd]", 'a time such as "90s", "30m", "8h" or "2d"'),
}
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
CedarType = dict[str, Any]
_STRING: CedarType = {"type": "String"}
_BOOLEAN: CedarType = {"type": "Boolean"}
_SCALARS: dict[str, CedarType] = {
    "string": _STRING,
    "boolean": _BOOLEAN,
    "integer": {"type": "Long"},
    "number": {"type": "Extension", "name": "decimal"},
}
_NAMES: CedarType = {"type": "Set", "element": _STRING}


@dataclass(frozen=True)
class _Rule:
    name: str
    reason: str | None
    asks: bool
    approvers: int
    expires_seconds: int | None

    @classmethod
    def of(cls, policy_id: str, effect: str, notes: Mapping[str, str | None]) -> "_Rule":
        name = f"rule `{notes['id']}`" if notes.get("id") else f"rule {int(policy_id.removeprefix('policy')) + 1}"
        for key, value in notes.items():
            if key not in _ANNOTATIONS:
                raise ValueError(f"{name}: there is no @{key}; there is @{', @'.join(_ANNOTATIONS)}")
            if not re.fullmatch(_ANNOTATIONS[key][0], value or ""):
                raise ValueError(f"{name}: @{key} takes {_ANNOTATIONS[key][1]}")
        asks = "outcome" in notes
        if (asks and effect != "forbid") or (not asks and notes.keys() & {"approvers", "expires"}):
            raise ValueError(f'{name}: a rule that asks a person is written `@outcome("ask") forbid (...)`')
        seconds = int(expires[:-1]) * _SECONDS[expires[-1]] if (expires := notes.get("expires")) else None
        if seconds and seconds > MAX_EXPIRY_SECONDS:
            raise ValueError(f"{name}: @expires is past the limit of {MAX_EXPIRY_SECONDS // 86_400} days")
        return cls(name, notes.get("reason"), asks, int(notes.get("approvers") or 1), seconds)

    def says(self, what: str) -> str:
        return self.reason or f"The policy's {self.name} {what}."


def _covers(rule: Mapping[str, Any], action: str) -> bool:
    def admits(scope: Mapping[str, Any], name: str) -> bool:
        named = scope.get("entities") or ([scope["entity"]] if "entity" in scope else None)
        return named is None or name in [each["id"] for each in named]

    return admits(rule["action"], action) and admits(rule["resource"], action.partition(".")[0])


def _lines_at_fault(text: str) -> str:
    """Find the first rule with which the text no longer parses, since Cedar's own error has no position."""

    def is_broken(end: int) -> bool:
        try:
            cedarpy.PolicySet.from_str("\n".join(lines[:end]))
        except ValueError:
            return True
        return False

    lines = text.rstrip().split("\n")
    ends = [0, *(number for number, line in enumerate(lines[:-1], 1) if re.search(r";\s*(//.*)?$", line)), len(lines)]
    at = min(bisect.bisect_left(ends, True, 1, key=is_broken), len(ends) - 1)
    return f"line {ends[at]}" if ends[at] == ends[at - 1] + 1 else f"lines {ends[at - 1] + 1} to {ends[at]}"


class Policy:
    def __init__(self, text: str, declarations: Collection[Declaration]) -> None:
        """Raise ValueError, with the cause, unless the text parses and fits the declared actions."""
        self._types = parameter_types(declarations, text)
        try:
            self._policies = cedarpy.PolicySet.from_str(text)
        except ValueError as error:
            raise ValueError(f"{_lines_at_fault(text)}: {error}") from None
        parsed = json.loads(cedarpy.policies_to_json_str(text))
        if parsed["templates"]:
            raise ValueError("it has a template (`?principal` or `?resource`), which nothing would fill in")
        self._rules = {
            policy_id: _Rule.of(policy_id, each["effect"], each.get("annotations", {}))
            for policy_id, each in parsed["staticPolicies"].items()
        }
        schema = json.dumps(cedar_schema(self._types))
        # A policy need not fit the agents' own calls unless it names them. Where a rule fails on one, that is denied.
        systems = {name: name.partition(".")[0] for name in self._types}
        unnamed = {
            system for system in systems.values() if (":" in system or system == "hermes") and system not in text
        }
        named = {name: each for name, each in self._types.items() if systems[name] not in unnamed}
        validated = cedarpy.validate_policies(text, schema)
        if not validated.validation_passed:
            validated = cedarpy.validate_policies(text, json.dumps(cedar_schema(named)))
        if not validated.validation_passed:
            first = min((error.policy_id for error in validated.errors), key=lambda name: (len(name), name))
            causes = {
                re.sub(r"for policy `\w+`, ", "", each.error) for each in validated.errors if each.policy_id == first
            }
            cause = "; ".join(sorted(causes, reverse=True)[:2])
            raise ValueError(f"{self._rules[first].name}: {cause}" if first in self._rules else cause)
        for policy_id, each in parsed["staticPolicies"].items():
            covered = [kind for name, kind in self._types.items() if _covers(each, name)]
            for path in idle_tests(each["conditions"], covered):
                raise ValueError(f"{self._rules[policy_id].name}: no action that it covers declares `{path}`")
        self._schema = cedarpy.Schema.from_json_str(schema)

    def __len__(self) -> int:
        return len(self._rules)

    def rule_on(self, question: PolicyQuestion, declaration: Declaration) -> Ruling:
        try:
            parameters = cedar_value(question.effect.parameters, self._types[declaration.name], "parameters")
        except ValueError as error:
            return denial(f"{error}.")
        context = {"parameters": parameters, "receipt": question.receipt.model_dump(mode="json")}
        if question.task:
            context["task"] = question.task.model_dump()
        asker = {"type": "Principal", "id": question.principal.name}
        attributes = {"role": question.principal.role, "project": question.principal.project}
        request = {
            "principal": asker,
            "action": {"type": "Action", "id": declaration.name},
            "resource": {"type": "System", "id": question.effect.target_system},
            "context": context,
        }
        entities = [{"uid": asker, "attrs": attributes, "parents": []}]
        result = cedarpy.is_authorized(request, self._policies, entities, self._schema)
        # Cedar skips a `forbid` that fails, and may then allow.
        if result.diagnostics.errors or result.decision == cedarpy.Decision.NoDecision:
            return denial(f"The policy could not be evaluated: {'; '.join(result.diagnostics.errors)[:500]}")
        matched = [self._rules[each] for each in sorted(result.diagnostics.reasons, key=lambda name: (len(name), name))]
        if result.allowed:
            return Ruling(decision="allow", reasons=tuple(rule.says("allows this") for rule in matched))
        if forbidding := [rule for rule in matched if not rule.asks]:
            return denial(*(rule.says("forbids this") for rule in forbidding))
        if not matched and declaration.is_read_only:
            return Ruling(decision="allow", reasons=("It has no side effect, and no rule is against it.",))
        if not matched and declaration.performed_by == "asker" and question.stays_in_a_copy:
            return Ruling(decision="allow", reasons=("It can harm only a sandboxed copy, and no rule is against it.",))
        return Ruling(
            decision="needs_approval",
            reasons=tuple(rule.says("asks a person") for rule in matched)
            or ("No rule of the policy allows this, so a person must decide.",),
            approvers=max([declaration.approvers, *(rule.approvers for rule in matched)]),
            expires_seconds=min(filter(None, (rule.expires_seconds for rule in matched)), default=None),
        )


def _record(**attributes: CedarType) -> CedarType:
    return {"type": "Record", "attributes": attributes}


_TASK = _record(id=_STRING, runner=_STRING, workspace=_STRING, submitted_by=_STRING, sandboxed=_BOOLEAN)
_RECEIPT = _record(verified=_BOOLEAN, proved=_BOOLEAN, checks=_NAMES, workspace=_STRING, accepted=_BOOLEAN)
_OPAQUE = _record()
"""For a value that Cedar has no type for: `has` tells the truth about it, and any other use fails validation."""
_PRINCIPAL = _record(role=_STRING, project=_STRING)


def _context(parameters: CedarType) -> CedarType:
    return _record(parameters=parameters, receipt=_RECEIPT, task={**_TASK, "required": False})


def cedar_schema(parameters: Mapping[str, CedarType]) -> dict[str, Any]:
    """Build the schema that a policy is validated against. `parameters` has the type of each action's parameters."""
    actions = {
        name: {
            "appliesTo": {
                "principalTypes": ["Principal"],
                "resourceTypes": ["System"],
                "context": _context(each),
            }
        }
        for name, each in parameters.items()
    }
    # As an enumeration, so that a misspelt system is an error and not a rule that never matches.
    systems = {"enum": sorted({name.partition(".")[0] for name in parameters})}
    principals = {"shape": _PRINCIPAL}
    return {"": {"entityTypes": {"Principal": principals, "System": systems}, "actions": actions}}


def parameter_types(declarations: Collection[Declaration], policy: str) -> dict[str, CedarType]:
    """Return the Cedar types of the parameters that the policy mentions.

    A value that Cedar cannot hold then denies only there.
    """
    return {each.name: _OPAQUE if each.problem else _type_of(each.schema, policy) for each in declarations}


def _type_of(schema: Any, policy: str, *, is_field: bool = False) -> CedarType:
    if not isinstance(schema, dict):
        return _OPAQUE
    if is_field and (plain := _without_null(schema)):
        return _type_of(plain, policy) | {"required": False}
    kind = schema.get("type")
    if kind is None and "enum" in schema and all(isinstance(each, str) for each in schema["enum"]):
        return _STRING
    if kind == "array":
        element = _type_of(schema.get("items"), policy)
        return _OPAQUE if element == _OPAQUE else {"type": "Set", "element": element}
    if kind == "object":
        attributes = {
            name: {"required": name in schema.get("required", ()), **_type_of(each, policy, is_field=True)}
            for name, each in schema.get("properties", {}).items()
            if name in policy
        }
        return {"type": "Record", "attributes": attributes}
    return _SCALARS.get(kind, _OPAQUE) if isinstance(kind, str) else _OPAQUE


def _without_null(schema: dict[str, Any]) -> Any:
    """Return the other type of a field that may be null. A policy sees null as absent."""
    kinds = schema.get("type")
    options = [{**schema, "type": each} for each in kinds] if isinstance(kinds, list) else schema.get("anyOf", ())
    others = [each for each in options if not (isinstance(each, dict) and each.get("type") == "null")]
    return others[0] if len(others) == 1 else None


def idle_tests(node: Any, parameters: Collection[CedarType]) -> Iterator[str]:
    """Find each `has` in a rule that is false for all of these actions. Cedar lets such a misspelling pass."""
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from idle_tests(child, parameters)
    if isinstance(node, dict) and isinstance(test := node.get("has"), dict) and (path := _path_of(test.get("left"))):
        path += [test["attr"]] if isinstance(test["attr"], str) else test["attr"]
        if not any(
            _leads_somewhere(_record(context=_context(each), principal=_PRINCIPAL), path) for each in parameters
        ):
            yield ".".join(path)


def _path_of(node: Any) -> list[str]:
    if isinstance(node, dict) and "." in node:
        return [*before, node["."]["attr"]] if (before := _path_of(node["."]["left"])) else []
    return [node["Var"]] if isinstance(node, dict) and "Var" in node else []


def _leads_somewhere(kind: CedarType, path: list[str]) -> bool:
    return not path or (
        path[0] in kind.get("attributes", ()) and _leads_somewhere(kind["attributes"][path[0]], path[1:])
    )


def cedar_value(value: Any, kind: CedarType, place: str) -> Any:
    """Convert a value that has passed its JSON Schema.

    Raises ValueError where Cedar could hold only an approximation.
    """
    match kind["type"]:
        case "Record" if not kind["attributes"]:
            return {}
        case "Record":
            fields = kind["attributes"].items()
            present = [(name, each) for name, each in fields if value.get(name) is not None or each["required"]]
            return {name: cedar_value(value[name], each, f"{place}.{name}") for name, each in present}
        case "Set":
            return [cedar_value(item, kind["element"], place) for item in value]
        case "Long":
            if not -(2**63) <= value < 2**63:
                raise ValueError(f"`{place}` is too large for the policy to compare")
            return int(value)
        case "Extension":
            exact = Decimal(str(value))
            if abs(exact) >= 10**14 or exact != round(exact, 4):
                raise ValueError(f"`{place}` is too large, or has more than the four decimals that a policy compares")
            return {"__extn": {"fn": "decimal", "arg": f"{exact:.4f}"}}
    return value
