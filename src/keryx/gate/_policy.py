"""The Cedar policy. `forbid` denies, `@outcome("ask") forbid` holds for a person, `permit` allows, silence asks."""

import bisect
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import cedarpy

from keryx.gate._cedar_types import cedar_schema, cedar_value, idle_tests, parameter_types
from keryx.gate._declarations import Declaration
from keryx.model.gate_config import MAX_EXPIRY_SECONDS
from keryx.model.policy import Question, Ruling, denial

_ANNOTATIONS = {
    "id": (r".*", "a name"),
    "reason": (r"(?s).*", "a sentence"),
    "outcome": (r"ask", '"ask"'),
    "approvers": (r"[12]", '"1" or "2"'),
    "expires": (r"[1-9]\d{0,6}[smhd]", 'a time such as "90s", "30m", "8h" or "2d"'),
}
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}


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
    """Cedar's own error has no position, so find the first rule with which the text no longer parses."""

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
        """Raises ValueError, with the cause, unless the text parses and fits the declared actions."""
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

    def rule_on(self, question: Question, declaration: Declaration) -> Ruling:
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
