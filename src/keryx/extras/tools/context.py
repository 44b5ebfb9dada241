"""What a tool is handed: the Hermes install as its caller may see it, and the hub around that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from keryx.access.tokens import local_principal
from keryx.core.documents import validate
from keryx.core.errors import Forbidden
from keryx.core.events import EventData, EventKind
from keryx.core.home import SCRATCH_PREFIX
from keryx.core.operations import Operation
from keryx.core.principals import Caller, Principal, Toolchain
from keryx.core.records import Record
from keryx.extras.operator.install import Install
from keryx.extras.operator.settings import with_gates
from keryx.extras.services import ExtrasServices
from keryx.runners.protocol import Assignment
from keryx.snapshots.records import Base
from keryx.snapshots.store import EMPTY_TREE

Out = TypeVar("Out", bound=Record)
Handlers = Mapping[Operation[Any], Callable[..., Any]]


@dataclass(frozen=True)
class ToolContext(Install):
    services: ExtrasServices
    handlers: Handlers
    project: str
    over_mcp: bool = False

    @classmethod
    def of(cls, services: ExtrasServices, who: Principal, handlers: Handlers, project: str | None = None) -> Self:
        """It is always the hub's own Hermes, wherever the caller's environment points."""
        if project not in (None, who.project) and who.scope is not None:
            raise Forbidden(f"this token reaches only the project `{who.project}`")
        settings = with_gates(services.config.operator)
        runner, toolchain = services.runners.hermes(settings.runner, "these tools"), Toolchain.of_this_process()
        nowhere = Base(workspace=None, tree=EMPTY_TREE, ignore_rules="")
        place = Assignment(settings.runner, nowhere, toolchain, "default")
        parts = (services.home, services.sandbox, services.snapshots, services.redactor, SCRATCH_PREFIX)
        return cls(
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

    def as_asker(self) -> Self:
        """Nobody approves their own proposal, so the home's owner asks as their own agent."""
        return replace(self, who=local_principal("agent")) if self.who.scope is None else self

    @property
    def caller(self) -> Caller:
        return Caller(principal=self.who, over_mcp=self.over_mcp)

    def record(self, kind: EventKind, data: EventData) -> None:
        with self.services.store.write() as transaction:
            transaction.record(kind, self.project, self.who.name, data)

    def ask(self, operation: Operation[Out], *more: object, **arguments: Any) -> Out:
        """One of the hub's own operations that answers without waiting."""
        operation.require(self.who)
        answer: Out = self.handlers[operation](self.caller, validate(operation.input, arguments), *more)
        return answer
