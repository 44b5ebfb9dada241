"""MCP tools that keep another program's names and shapes."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from keryx.core.documents import validate
from keryx.core.operations import Operation
from keryx.core.records import printable

_JSON_AS_TEXT = {"type": "object", "properties": {"result": {"type": "string"}}, "required": ["result"]}
_JSON_TYPES: dict[object, str] = {str: "string", int: "integer", bool: "boolean"}
Arguments = TypeVar("Arguments", bound=BaseModel)
Call = Callable[[Operation[Any], Mapping[str, Any]], Awaitable[Any]]
"""Calls an operation as whoever called the tool. It works over stdio too, so the operation needs a route."""


@dataclass(frozen=True)
class Reply:
    text: str
    structured: dict[str, Any]
    is_error: bool = False


@dataclass(frozen=True)
class ForeignTool:
    name: str
    toolset: str
    description: str
    input_schema: Mapping[str, Any]
    like: Operation[Any]
    """It is listed for those who may call this operation, and has its annotations."""
    run: Callable[[Call, Mapping[str, Any]], Awaitable[Reply]]
    output_schema: Mapping[str, Any] | None = None


def json_text_tool(
    name: str,
    toolset: str,
    description: str,
    shape: type[Arguments],
    like: Operation[Any],
    answer: Callable[[Call, Arguments], Awaitable[dict[str, Any]]],
    unlisted: str = "",
) -> ForeignTool:
    """Build a tool that answers with JSON text. The parameter `unlisted` is accepted, and left out of the schema."""

    async def run(call: Call, arguments: Mapping[str, Any]) -> Reply:
        given = validate(shape, {key: value for key, value in arguments.items() if value is not None})
        text = printable(json.dumps(await answer(call, given), ensure_ascii=False, separators=(",", ":")))
        return Reply(text, {"result": text})

    fields = {key: field for key, field in shape.model_fields.items() if key != unlisted}
    properties = {
        key: {"type": _JSON_TYPES[field.annotation]} | ({} if field.is_required() else {"default": field.default})
        for key, field in fields.items()
    }
    required = [key for key, field in fields.items() if field.is_required()]
    schema = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    return ForeignTool(name, toolset, description, schema, like, run, _JSON_AS_TEXT)
