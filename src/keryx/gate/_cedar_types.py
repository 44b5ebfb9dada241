"""Parameters as Cedar sees them, and the schema that a policy is validated against."""

from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any

from keryx.gate._declarations import Declaration

CedarType = dict[str, Any]
_STRING: CedarType = {"type": "String"}
_BOOLEAN: CedarType = {"type": "Boolean"}
_SCALARS: dict[str, CedarType] = {
    "string": _STRING,
    "boolean": _BOOLEAN,
    "integer": {"type": "Long"},
    "number": {"type": "Extension", "name": "decimal"},
}


def _record(**attributes: CedarType) -> CedarType:
    return {"type": "Record", "attributes": attributes}


_TASK = _record(id=_STRING, runner=_STRING, workspace=_STRING, submitted_by=_STRING, sandboxed=_BOOLEAN)
_NAMES: CedarType = {"type": "Set", "element": _STRING}
_RECEIPT = _record(verified=_BOOLEAN, proved=_BOOLEAN, checks=_NAMES, workspace=_STRING, accepted=_BOOLEAN)


_OPAQUE = _record()
"""For a value that Cedar has no type for: `has` tells the truth about it, and any other use fails validation."""
_PRINCIPAL = _record(role=_STRING, project=_STRING)


def _context(parameters: CedarType) -> CedarType:
    return _record(parameters=parameters, receipt=_RECEIPT, task={**_TASK, "required": False})


def cedar_schema(parameters: Mapping[str, CedarType]) -> dict[str, Any]:
    """`parameters` has the type of each action's."""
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
    """Only what the policy's text mentions: a value that Cedar cannot hold then denies only where it matters."""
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
    """The other option of a field that may be null, which a policy sees as absent."""
    kinds = schema.get("type")
    options = [{**schema, "type": each} for each in kinds] if isinstance(kinds, list) else schema.get("anyOf", ())
    others = [each for each in options if not (isinstance(each, dict) and each.get("type") == "null")]
    return others[0] if len(others) == 1 else None


def idle_tests(node: Any, parameters: Collection[CedarType]) -> Iterator[str]:
    """Each `has` in a rule that is false for all of these actions. Cedar lets such a misspelling pass."""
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
    """`value` has passed its JSON Schema. Raises ValueError where Cedar could hold only an approximation."""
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
