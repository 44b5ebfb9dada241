"""The base class of drivers, each of which speaks one agent's protocol, and what a driver is given."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from keryx.core.files import write_atomically
from keryx.core.records import Record
from keryx.runners.agent.monitor import ToolCallMonitor
from keryx.runners.failures import AttemptFailed
from keryx.runners.logins.loan import OwnSettings
from keryx.runners.protocol import GateAccess
from keryx.runners.wire import Wire
from keryx.sandbox.launch import Mount
from keryx.snapshots.working_copy import WorkingCopy

_REPLY_SECONDS = 0.25
MCP_SERVER = "keryx"
MCP_TIMEOUT_SECONDS = 120
"""Longer than any wait of the hub's."""


class SavedConversation(Record):
    """Keryx's record of a conversation. It is kept beside the agent's state, out of the agent's reach."""

    id: str
    kind: str
    own_id: str | None = None
    """The agent's name for it, once the agent has been given work."""
    usd: float = 0
    """The cost so far, for an agent that reports only a running total."""


@dataclass(frozen=True)
class Folder:
    path: Path
    seen_at: Path

    def write(self, name: str, content: str | bytes) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / name, content.encode() if isinstance(content, str) else content)

    def read_only(self, name: str) -> Mount:
        return Mount(self.path / name, self.seen_at / name)


@dataclass(frozen=True)
class DriverContext:
    """The folders, settings and callbacks for one process of the agent."""

    program: str
    copy: WorkingCopy
    home: Folder
    """Made anew for each process, so that no setting which the agent wrote is ever loaded."""
    state: Folder
    """What lasts from one process to the next."""
    own: OwnSettings
    actions: GateAccess | None
    """None unless the project declares actions."""
    conversation: SavedConversation
    remember: Callable[[SavedConversation], None]
    renew_login: Callable[[], None]
    """Has the hub fetch the lent credentials again."""

    @property
    def action_server(self) -> tuple[str, dict[str, str]] | None:
        """The address and headers of the hub's MCP endpoint."""
        if self.actions is None:
            return None
        return f"{self.actions.url.rstrip('/')}/mcp?toolsets=actions", {"Authorization": f"Bearer {self.actions.token}"}


@dataclass(frozen=True)
class Start:
    argv: list[str]
    env: dict[str, str]
    mounts: list[Mount] = field(default_factory=list)


class Driver(ABC):
    """Speaks an agent's protocol to one process."""

    name: ClassVar[str]
    instruction_files: ClassVar[tuple[str, ...]] = ("AGENTS.md", "CLAUDE.md")
    """The agent is kept from loading anything of the workspace, so Keryx quotes the first of these to it."""
    can_resume = True
    """Whether another process can continue the conversation."""
    wire: Wire

    def __init__(self, place: DriverContext) -> None:
        self.place = place
        self.conversation = place.conversation

    @abstractmethod
    def set_up(self) -> Start:
        """Write the agent's settings into its home, and return how to start it."""

    @abstractmethod
    async def connect(self) -> None:
        """Open the conversation, or load it."""

    @abstractmethod
    async def converse(self, message: str, monitor: ToolCallMonitor) -> str:
        """Run one turn, and return the agent's last message."""

    def pass_on_replies(self, monitor: ToolCallMonitor, send: Callable[[str], Awaitable[None]]) -> None:
        """Until the turn ends, give each of a person's replies to `send`."""

        async def keep_passing() -> None:
            while True:
                await asyncio.sleep(_REPLY_SECONDS)
                for reply in monitor.new_replies():
                    await send(reply)

        self.wire.in_background("keryx-replies", keep_passing())

    async def finish(self) -> None:
        """Let the agent write its state out."""
        await self.wire.hang_up()

    def remember(self, conversation: SavedConversation) -> None:
        if conversation != self.conversation:
            self.conversation = conversation
            self.place.remember(conversation)

    def cannot_continue(self, why: str) -> AttemptFailed:
        return AttemptFailed(f"{self.name} cannot load the conversation ({why[:300]}), so it cannot be continued")

    def server_failed(self, server: str, cause: str) -> AttemptFailed:
        return AttemptFailed(
            f"{self.name} could not use the kept MCP server `{server}` ({cause[:300]}): if it needs more files, add "
            "them to the runner's `mounts`; a login that it got through OAuth is not lent"
        )
