"""The context that a tool runs in, and the rules for which tools a caller may use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Generic, Self, TypeVar

from keryx.access.tokens import local_principal
from keryx.core.documents import validate
from keryx.core.errors import Forbidden
from keryx.core.events import EventData, EventKind
from keryx.core.home import SCRATCH_PREFIX
from keryx.core.operations import Operation
from keryx.core.principals import GRANTS, Caller, Level, Principal, Toolchain
from keryx.core.records import Record
from keryx.extras.services import ExtrasServices
from keryx.extras.settings import ViewName
from keryx.extras.tools.declare import Tool
from keryx.extras.tools.install import Install
from keryx.extras.tools.variables import with_variables
from keryx.runners.hermes.runner import require_hermes
from keryx.runners.protocol import Assignment
from keryx.snapshots.records import Base
from keryx.snapshots.store import EMPTY_TREE

Out = TypeVar("Out", bound=Record)
Services_co = TypeVar("Services_co", bound=ExtrasServices, covariant=True)
Handlers = Mapping[Operation[Any], Callable[..., Any]]


@dataclass(frozen=True)
class ContextWith(Install, Generic[Services_co]):
    """What a tool is given. The type parameter names the services that its toolset needs."""

    services: Services_co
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


ToolContext = ContextWith[ExtrasServices]


def tool_context(
    services: ExtrasServices, who: Principal, handlers: Handlers, project: str | None = None
) -> ToolContext:
    """Build a caller's context. It is always of the hub's own Hermes, wherever the caller's environment points."""
    if project not in (None, who.project) and who.scope is not None:
        raise Forbidden(f"this token reaches only the project `{who.project}`")
    settings = with_variables(services.config.operator)
    runner, toolchain = (
        require_hermes(services.runners.get(settings.runner), "these tools"),
        Toolchain.of_this_process(),
    )
    nowhere = Base(workspace=None, tree=EMPTY_TREE, ignore_rules="")
    place = Assignment(settings.runner, nowhere, toolchain, "default")
    parts = (services.home, services.sandbox, services.snapshots, services.redactor, SCRATCH_PREFIX)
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
