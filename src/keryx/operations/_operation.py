"""What a declaration holds, and what the doors call."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

from pydantic import JsonValue

from keryx.model.documents import MAX_DOCUMENT_BYTES
from keryx.model.principal import GRANTS, Caller, Permission, Principal, Role
from keryx.model.record import Record

MAX_REQUEST_BYTES = MAX_DOCUMENT_BYTES
TOOLCHAIN_HEADER = "Keryx-Toolchain"
Out = TypeVar("Out", bound=Record)


@dataclass(frozen=True)
class Operation(Generic[Out]):
    name: str
    method: Literal["GET", "POST"]
    path: str
    input: type[Record]
    output: type[Out]
    permission: Permission
    description: str
    toolset: str | None = None
    """None keeps it from MCP altogether, as for all that only a person may do."""
    idempotent: bool = True
    destructive: bool = False
    runs_an_agent: bool = False

    def permits(self, role: Role) -> bool:
        return self.permission in GRANTS[role]

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        """With references written out, since not every client follows them."""
        schema = self.input.model_json_schema()
        inlined: dict[str, Any] = _inline(schema, schema.pop("$defs", {}))
        return inlined


def _inline(node: Any, definitions: Mapping[str, Any]) -> Any:
    if isinstance(node, list):
        return [_inline(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inline(definitions[node["$ref"].rpartition("/")[2]], definitions)
    noise = ("title", "discriminator")
    return {
        ("anyOf" if key == "oneOf" else key): _inline(value, definitions)
        for key, value in node.items()
        if key not in noise
    }


class Service(Protocol):
    """The hub, as the doors see it."""

    def authenticate(self, authorization: str | None) -> Principal: ...

    async def call(self, operation: Operation[Any], caller: Caller, arguments: object) -> JsonValue:
        """Check the permission and the arguments, do it, and redact the answer."""

    def artifact(self, caller: Caller, task_id: str, name: str) -> Path: ...
