"""An MCP tool in another tool's shape."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from keryx.core.operations import Operation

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
