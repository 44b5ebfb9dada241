"""Declaring a plain function as a tool. Its signature is its schema, and its docstring its description."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model

from keryx.core.documents import validate
from keryx.core.operations import written_out
from keryx.core.principals import Level, Permission
from keryx.core.records import Record
from keryx.extras.settings import ViewName

Function = Callable[..., Any]


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_default=True, protected_namespaces=())


@dataclass(frozen=True)
class Picture:
    """An answer with an image."""

    about: Record
    png: bytes


@dataclass(frozen=True)
class Tool:
    function: Function
    """Its first parameter takes what the hub hands it, and the others a caller's arguments."""
    name: str
    toolset: str
    level: Level | None
    """The level that a caller needs. None for a tool that does not touch Hermes."""
    permission: Permission
    changes: bool
    """True if it returns a change, which a dry run shows and the gate decides on."""

    view: ViewName | None = None
    """The status view that it shows, which `[operator] views` can hide."""

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @cached_property
    def shape(self) -> type[BaseModel]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        fields: dict[str, Any] = {
            each.name: (each.annotation, ... if each.default is each.empty else each.default) for each in parameters
        }
        if self.changes:
            fields["dry_run"] = bool, True
        return create_model(self.name, __base__=_Arguments, **fields)

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        return written_out(self.shape)

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return vars(validate(self.shape, dict(arguments))).copy()


def tool(
    toolset: str,
    level: Level | None = "read_only",
    *,
    name: str | None = None,
    changes: bool = False,
    acts: bool = False,
) -> Callable[[Function], Tool]:
    """Declare a function as a tool. Set `acts` if it does more than read, such as run an agent, and has no dry run."""
    permission: Permission = "submit" if changes or acts else "read"
    return lambda function: Tool(function, name or function.__name__, toolset, level, permission, changes)


def tools_in(*modules: object) -> tuple[Tool, ...]:
    return tuple(each for module in modules for each in vars(module).values() if isinstance(each, Tool))
