"""What a tool is handed: the Hermes install as its caller may see it, and the hub around that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from keryx.access import local_principal
from keryx.hub._kit import SCRATCH_PREFIX, Kit
from keryx.model.documents import validate
from keryx.model.errors import Forbidden
from keryx.model.event import EventData
from keryx.model.hermes_gpt_gates import with_gates
from keryx.model.principal import Caller, Principal
from keryx.model.record import Record
from keryx.model.snapshot import Base, Toolchain
from keryx.operations import Operation
from keryx.operator import Install
from keryx.runners import Assignment
from keryx.snapshots import EMPTY_TREE

Out = TypeVar("Out", bound=Record)
Handlers = Mapping[Operation[Any], Callable[..., Any]]


@dataclass(frozen=True)
class Visit(Install):
    kit: Kit
    handlers: Handlers
    project: str
    over_mcp: bool = False

    @classmethod
    def of(cls, kit: Kit, who: Principal, handlers: Handlers, project: str | None = None) -> Self:
        """It is always the hub's own Hermes, wherever the caller's environment points."""
        if project not in (None, who.project) and who.scope is not None:
            raise Forbidden(f"this token reaches only the project `{who.project}`")
        settings = with_gates(kit.config.operator)
        runner, toolchain = kit.runners.hermes(settings.runner, "these tools"), Toolchain.of_this_process()
        nowhere = Base(workspace=None, tree=EMPTY_TREE, ignore_rules="")
        place = Assignment(settings.runner, nowhere, toolchain, "default")
        parts = (kit.home, kit.sandbox, kit.snapshots, kit.redactor, SCRATCH_PREFIX)
        return cls(
            who,
            settings,
            runner.profile(place).root,
            lambda: runner.program(place),
            *parts,
            kit,
            handlers,
            project or who.project,
        )

    def as_asker(self) -> Self:
        """Nobody approves their own proposal, so the home's owner asks as their own agent."""
        return replace(self, who=local_principal("agent")) if self.who.scope is None else self

    @property
    def caller(self) -> Caller:
        return Caller(principal=self.who, over_mcp=self.over_mcp)

    def record(self, kind: str, data: EventData) -> None:
        with self.kit.store.write() as transaction:
            transaction.record(kind, self.project, self.who.name, data)

    def ask(self, operation: Operation[Out], *more: object, **arguments: Any) -> Out:
        """One of the hub's own operations that answers without waiting."""
        operation.require(self.who)
        answer: Out = self.handlers[operation](self.caller, validate(operation.input, arguments), *more)
        return answer
