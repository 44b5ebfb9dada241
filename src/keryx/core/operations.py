"""Declaring an operation. Its route, MCP tool, reference entry and permission check all follow from that."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel

from keryx.core.documents import MAX_DOCUMENT_BYTES
from keryx.core.errors import Forbidden
from keryx.core.principals import GRANTS, Permission, Principal, Role
from keryx.core.records import Record

MAX_WAIT_SECONDS = 50
"""Common MCP clients give up on a call after 60 s."""
MAX_REQUEST_BYTES = MAX_DOCUMENT_BYTES
TOOLCHAIN_HEADER = "Keryx-Toolchain"
PASSPHRASE_HEADER = "Keryx-Passphrase"
GIT_HEADER = "Keryx-Git-Variables"
MCP_HEADER = "Keryx-Over-MCP"
Out = TypeVar("Out", bound=Record)
Method = TypeVar("Method", bound=Callable[..., Any])
Services_co = TypeVar("Services_co", covariant=True)
_HANDLED: dict[object, "Operation[Any]"] = {}
_FINE_PRINT = (
    "minLength", "maxLength", "maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "pattern",
    "patternProperties", "propertyNames", "additionalProperties",
)  # fmt: skip
_OF_ANY_PROCESS = ("network", "timeout_seconds")
_TEXT = {"type": "string"}
_OBJECT = {"type": "object", "properties": {"kind": _TEXT}, "additionalProperties": True}


@dataclass(frozen=True, eq=False)
class Operation(Generic[Out]):
    name: str
    method: Literal["GET", "POST"]
    path: str | None
    """None for one that only the console, or another tool's route, calls."""
    input: type[Record]
    output: type[Out]
    permission: Permission
    description: str
    toolset: str | None = None
    """None keeps it from MCP altogether, as for all that only a person may do."""
    idempotent: bool = True
    destructive: bool = False
    runs_an_agent: bool = False

    in_task: bool = False
    """The agent inside a task may call it."""
    holds: bool = False
    """Its route answers 202 while the action that it returns waits for a person."""
    trusts_a_person: bool = False
    """A caller who may decide can do more with it, so the home's owner must give the passphrase."""

    def permits(self, role: Role, *, in_task: bool = False) -> bool:
        return self.permission in GRANTS[role] and (self.in_task or not in_task)

    def is_open_to(self, principal: Principal) -> bool:
        return self.permits(principal.role, in_task=principal.task_id is not None)

    def require(self, who: Principal) -> None:
        if not self.is_open_to(who):
            raise Forbidden(
                f"{'the agent of a task' if who.task_id else f'the role `{who.role}`'} may not call {self.name}"
            )

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        return written_out(self.input)

    @cached_property
    def tool_schema(self) -> dict[str, Any]:
        return for_a_model(self.input_schema)


def written_out(shape: type[BaseModel]) -> dict[str, Any]:
    """Return a JSON Schema with its references inlined, since not every client follows them."""
    schema = shape.model_json_schema()
    inlined: dict[str, Any] = _inline(schema, schema.pop("$defs", {}))
    return inlined


def for_a_model(whole: dict[str, Any]) -> dict[str, Any]:
    """Shorten a schema for an MCP tool, since a model pays for every byte. The hub still enforces what is left out."""
    schema = _brief(whole)
    if "checks" in (fields := schema["properties"]):
        fields["checks"]["items"] = _kinds_in_words(fields["checks"]["items"]["anyOf"][1]["anyOf"])
    if "tasks" in fields:
        fields["tasks"]["items"] = _step_in_short(fields["tasks"]["items"]["properties"])
        fields["context"]["items"] = fields["skills"]["items"] = fields["toolsets"]["items"] = _TEXT
        for limit in fields["budget"]["properties"].values():
            limit.pop("description", None)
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
    usual = {"id": _TEXT, "goal": _TEXT, "needs": fields["needs"]}
    usual["checks"] = {"type": "array", "items": {"anyOf": [_TEXT, _OBJECT]}}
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


class Reloader(Protocol[Services_co]):
    """Gives the services that config.toml shapes. Running work keeps those that it began with."""

    @property
    def current(self) -> Services_co: ...

    def reload(self) -> Services_co:
        """Read config.toml again. Raises if it is broken."""

    def latest_usable(self) -> Services_co:
        """Read config.toml again, and keep the last good services if it is broken."""


def handles(operation: Operation[Any]) -> Callable[[Method], Method]:
    """Mark a method as the handler of an operation. It takes the caller and the validated input."""

    def mark(method: Method) -> Method:
        _HANDLED[method] = operation
        return method

    return mark


def handlers_of(*owners: object) -> dict[Operation[Any], Callable[..., Any]]:
    """Collect these objects' marked methods."""
    return {
        _HANDLED[member]: getattr(owner, name)
        for owner in owners
        for name, member in vars(type(owner)).items()
        if inspect.isfunction(member) and member in _HANDLED
    }
