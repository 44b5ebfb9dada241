"""What a person may type for an action's parameter, worked out from its JSON Schema, and what the typed text means."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from keryx.core.display import parameter_text

Schema = Mapping[str, Any]
_MAX_DEPTH = 8
_TYPE_WORDS = {
    "string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false",
    "array": "a JSON list", "object": "a JSON object", "null": "null",
}  # fmt: skip
_BOUND_WORDS = {
    "minimum": "at least {}", "exclusiveMinimum": "more than {}", "maximum": "at most {}",
    "exclusiveMaximum": "less than {}", "multipleOf": "a multiple of {}", "minLength": "{} or more characters",
    "maxLength": "{} or fewer characters", "format": "in the format {}", "pattern": "matching {}",
}  # fmt: skip


@dataclass(frozen=True)
class ParameterField:
    name: str
    value: JsonValue
    is_set: bool
    is_required: bool
    types: tuple[str, ...]
    """Empty if the schema allows any."""
    choices: tuple[JsonValue, ...]
    """Empty unless the schema lists every value."""
    description: str
    bounds: tuple[str, ...]

    @property
    def text(self) -> str:
        """Return its value as it would be typed."""
        if not self.is_set or (self.value is None and "null" in self.types):
            return ""
        return parameter_text(self.value) if self.takes_text else json.dumps(self.value, ensure_ascii=False)

    @property
    def takes_text(self) -> bool:
        """Whether what is typed is a string as it stands. Otherwise it is JSON."""
        if self.value is None:
            return "string" in self.types
        return isinstance(self.value, str) or self.types == ("string",)

    @property
    def rules(self) -> str:
        """Say in words what it takes."""
        kinds = "" if self.choices else " or ".join(_TYPE_WORDS[each] for each in self.types)
        return ", ".join(filter(None, [kinds, *self.bounds, "" if self.is_required else "optional"]))

    def parsed(self, text: str) -> JsonValue:
        if self.takes_text:
            return text
        if not text and "null" in self.types:
            return None
        try:
            value: JsonValue = json.loads(text)
        except (ValueError, RecursionError):
            return text  # its schema says whether text will do
        return value


def field_of(name: str, schema: Schema, parameters: Mapping[str, JsonValue]) -> ParameterField:
    """Describe one property of `schema`. What this does not follow is left to the check of the whole schema."""
    options = _options(schema.get("properties", {}).get(name), schema)
    types = [_types_of(each) for each in options]
    listed = [_values_of(each) for each in options]
    choices = [value for values in listed for value in values] if all(listed) else []
    stated = [each for each in options if _types_of(each) != ["null"]]
    bounds = stated[0] if len(stated) == 1 else {}
    return ParameterField(
        name=name,
        value=parameters.get(name),
        is_set=name in parameters,
        is_required=name in schema.get("required", ()),
        types=tuple(dict.fromkeys(kind for kinds in types for kind in kinds)) if all(types) else (),
        choices=tuple(choices) if choices != [None] else (),
        description=str(options[0].get("description") or options[0].get("title") or ""),
        bounds=tuple(words.format(bounds[key]) for key, words in _BOUND_WORDS.items() if key in bounds),
    )


def _options(node: object, root: Schema, depth: int = 0) -> list[Schema]:
    """List the alternatives that a schema allows, with local references followed."""
    if not isinstance(node, Mapping) or depth > _MAX_DEPTH:
        return [{}]
    for keyword in ("$ref", "allOf", "anyOf", "oneOf"):
        inner = [_target(node[keyword], root)] if keyword == "$ref" and keyword in node else node.get(keyword)
        if isinstance(inner, list) and inner and (keyword != "allOf" or len(inner) == 1):
            own = {key: value for key, value in node.items() if key != keyword}
            return [{**option, **own} for each in inner for option in _options(each, root, depth + 1)]
    return [node]


def _target(reference: object, root: Schema) -> object:
    node: object = root
    for key in str(reference).removeprefix("#/").split("/"):
        node = node.get(key) if isinstance(node, Mapping) else None
    return node


def _types_of(option: Schema) -> list[str]:
    stated = option.get("type")
    if stated is None and (values := _values_of(option)) and all(isinstance(each, str) for each in values):
        return ["string"]
    return [each for each in _TYPE_WORDS if each in (stated if isinstance(stated, list) else [stated])]


def _values_of(option: Schema) -> list[JsonValue]:
    if "const" in option:
        return [option["const"]]
    if isinstance(values := option.get("enum"), list):
        return values
    stated = option.get("type")
    kinds = stated if isinstance(stated, list) else [stated]
    if not all(each in ("boolean", "null") for each in kinds):
        return []
    return [*([True, False] if "boolean" in kinds else []), *([None] if "null" in kinds else [])]
