"""Declaring a plain function as a tool, the context that it runs in, and the rules for which tools a caller may use.

A function's signature is its tool's schema, and its docstring the description.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, create_model

from keryx.access.tokens import local_principal
from keryx.core.documents import validate
from keryx.core.errors import Forbidden
from keryx.core.events import EventData, EventKind
from keryx.core.operations import Operation, written_out
from keryx.core.principals import GRANTS, Caller, Level, Permission, Principal, Toolchain
from keryx.core.records import Record
from keryx.extras.services import ExtrasServices
from keryx.extras.settings import ViewName, with_variables
from keryx.extras.tools.install import Install
from keryx.runners.hermes.runner import require_hermes
from keryx.runners.protocol import Assignment
from keryx.snapshots.records import Base
from keryx.snapshots.store import EMPTY_TREE

Function = Callable[..., Any]
Out = TypeVar("Out", bound=Record)
Handlers = Mapping[Operation[Any], Callable[..., Any]]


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


@dataclass(frozen=True)
class ToolContext(Install):
    """What a tool is given: the Hermes install, and the hub's services and operations."""

    services: ExtrasServices
    handlers: Handlers
    project: str
    over_mcp: bool = False

    def as_proposer(self) -> Self:
        """Return the context to propose in.

        Nobody approves their own proposal, so the owner proposes as their agent.
        """
        return replace(self, who=local_principal("agent")) if self.who.scope is None else self

    @property
    def caller(self) -> Caller:
        return Caller(principal=self.who, over_mcp=self.over_mcp)

    def record(self, kind: EventKind, data: EventData) -> None:
        with self.services.store.write() as transaction:
            transaction.record(kind, self.project, self.who.name, data)

    def ask(self, operation: Operation[Out], *more: object, **arguments: Any) -> Out:
        """Call one of the hub's synchronous operations as the caller."""
        operation.require(self.who)
        answer: Out = self.handlers[operation](self.caller, validate(operation.input, arguments), *more)
        return answer


def tool_context(
    services: ExtrasServices, who: Principal, handlers: Handlers, project: str | None = None
) -> ToolContext:
    """Build a caller's context. It is always of the hub's own Hermes, wherever the caller's environment points."""
    if project not in (None, who.project) and who.scope is not None:
        raise Forbidden(f"this token reaches only the project `{who.project}`")
    settings = with_variables(services.config.operator)
    runner = require_hermes(services.runners.get(settings.runner), "these tools")
    toolchain = Toolchain.of_this_process()
    nowhere = Base(workspace=None, tree=EMPTY_TREE, ignore_rules="")
    place = Assignment(settings.runner, nowhere, toolchain, "default")
    parts = (services.home, services.sandbox, services.snapshots, services.redactor)
    return ToolContext(
        who,
        settings,
        runner.profile(place).root,
        lambda: runner.program(place),
        *parts,
        services.config.workspaces,
        services,
        handlers,
        project or who.project,
    )


def may_see_view(context: ToolContext, view: ViewName) -> bool:
    return context.settings.views is None or view in context.settings.views


def require_usable(context: ToolContext, tool: Tool) -> None:
    """Raise unless the caller's role and level, and the hub's settings, allow this tool."""
    if why := why_unusable(context, tool):
        raise Forbidden(why)
    if level := level_of(context, tool):
        context.require(level, tool.name)


def level_of(context: ToolContext, tool: Tool) -> Level | None:
    return "read_only" if tool.toolset == "sessions" and context.settings.session_control else tool.level


def why_unusable(context: ToolContext, tool: Tool) -> str | None:
    if tool.permission not in GRANTS[context.who.role]:
        return f"the role `{context.who.role}` may not call {tool.name}"
    names = [tool.name, *[f"{tool.name}:write"] * tool.changes]
    if any(fnmatchcase(name, glob) for name in names for glob in context.settings.disabled_tools):
        return f"{tool.name} is turned off by `[operator] disabled_tools`, or by a HERMES_GPT_ENABLE_ variable"
    if tool.view and not may_see_view(context, tool.view):
        return f"the view `{tool.view}` is not among `[operator] views` in the hub's config.toml"
    return None
