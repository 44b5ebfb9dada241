"""An operation's input as JSON Schema: whole, and in short for a tool."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

_FINE_PRINT = (
    "minLength", "maxLength", "maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "pattern",
    "patternProperties", "propertyNames", "additionalProperties",
)  # fmt: skip
_OF_ANY_PROCESS = ("network", "timeout_seconds")
_TEXT = {"type": "string"}
_OBJECT = {"type": "object", "properties": {"kind": _TEXT}, "additionalProperties": True}


def written_out(shape: type[BaseModel]) -> dict[str, Any]:
    """Without references, since not every client follows them."""
    schema = shape.model_json_schema()
    inlined: dict[str, Any] = _inline(schema, schema.pop("$defs", {}))
    return inlined


def for_a_model(whole: dict[str, Any]) -> dict[str, Any]:
    """A model pays for every byte in every request. The hub still enforces what is left out."""
    schema = _brief(whole)
    if "tasks" in (fields := schema["properties"]):
        fields["checks"]["items"] = _kinds_in_words(fields["checks"]["items"]["anyOf"][1]["anyOf"])
        fields["tasks"]["items"] = _step_in_short(fields["tasks"]["items"]["properties"])
        fields["context"]["items"] = fields["skills"]["items"] = _TEXT
    return schema


def _kinds_in_words(kinds: list[dict[str, Any]]) -> dict[str, Any]:
    lines = []
    for each in kinds:
        keys = ", ".join(name for name in each["properties"] if name not in ("kind", "hidden", *_OF_ANY_PROCESS))
        lines.append(f"{each['properties']['kind']['const']} ({keys}): {each['description']}")
    shared = f"Those that run take {', '.join(_OF_ANY_PROCESS)}."
    words = " ".join(["By `kind`, with `hidden: true` to keep it from the agent.", shared, *lines])
    return {"anyOf": [_TEXT, {**_OBJECT, "description": words}]}


def _step_in_short(fields: dict[str, Any]) -> dict[str, Any]:
    usual = {name: fields[name] for name in ("id", "goal", "needs")} | {
        "checks": {"type": "array", "items": {"anyOf": [_TEXT, _OBJECT]}}
    }
    words = "It may also have the task's other keys, or be `kind: review|approval`, or `action` with `parameters`."
    return {**_OBJECT, "description": words, "properties": usual, "required": ["id"]}


def _brief(schema: dict[str, Any]) -> dict[str, Any]:
    options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if len(options) == 1:
        return _brief({**options[0], **{key: value for key, value in schema.items() if key != "anyOf"}})
    brief = {key: value for key, value in schema.items() if key not in _FINE_PRINT}
    if not brief.get("default"):
        brief.pop("default", None)
    if options:
        brief["anyOf"] = [_brief(each) for each in options]
    if "items" in brief:
        brief["items"] = _brief(brief["items"])
    if "properties" in brief:
        brief["properties"] = {name: _brief(each) for name, each in brief["properties"].items()}
    return brief


def _inline(node: Any, definitions: Mapping[str, Any]) -> Any:
    if isinstance(node, list):
        return [_inline(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        beside = {key: value for key, value in node.items() if key != "$ref"}
        return beside if name == "JsonValue" else _inline(definitions[name], definitions)
    return {
        ("anyOf" if key == "oneOf" else key): _inline(value, definitions)
        for key, value in node.items()
        if key != "discriminator" and not (key == "title" and isinstance(value, str))  # else it is a property
    }
