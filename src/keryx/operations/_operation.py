"""What a declaration holds, and what the doors call."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Generic, Literal, Protocol, TypeVar

from pydantic import JsonValue

from keryx.model.config import Config
from keryx.model.documents import MAX_DOCUMENT_BYTES
from keryx.model.errors import Forbidden
from keryx.model.principal import GRANTS, Caller, Permission, Principal, Role
from keryx.model.record import Record
from keryx.operations._schemas import for_a_model, written_out

MAX_REQUEST_BYTES = MAX_DOCUMENT_BYTES
TOOLCHAIN_HEADER = "Keryx-Toolchain"
PASSPHRASE_HEADER = "Keryx-Passphrase"
MCP_HEADER = "Keryx-Over-MCP"
Out = TypeVar("Out", bound=Record)


@dataclass(frozen=True, eq=False)
class Operation(Generic[Out]):
    name: str
    method: Literal["GET", "POST"]
    path: str | None
    """None for one that only the console, or another tool's door, calls."""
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


class Service(Protocol):
    """The hub, as the doors see it."""

    def authenticate(self, authorization: str | None, *, for_mcp: bool = False) -> Principal:
        """A connector's access token is taken only `for_mcp`."""

    async def call(self, operation: Operation[Any], caller: Caller, arguments: object) -> JsonValue:
        """Check the permission and the arguments, do it, and redact the answer."""

    @property
    def config(self) -> Config: ...

    @property
    def public_url(self) -> str: ...

    async def take_in_edits(self) -> None:
        """Bring `config` and `public_url` up to date with config.toml, unless it is broken."""

    def artifact(self, caller: Caller, task_id: str, name: str) -> Path: ...

    async def patch(self, caller: Caller, arguments: object) -> IO[bytes]:
        """A task's exact patch, for whoever may apply it. The file is at its end, and the caller closes it."""

    async def increment(self, caller: Caller, arguments: object) -> IO[bytes]:
        """Towards a satellite. The file is at its end, and the caller closes it."""

    async def take_result(self, caller: Caller, arguments: object, body: AsyncIterator[bytes]) -> None: ...
