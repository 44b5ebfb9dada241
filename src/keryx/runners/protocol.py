"""What every runner offers."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from keryx.core.cost import Cost, Usage
from keryx.core.errors import InvalidInput, Stopped
from keryx.core.principals import Toolchain
from keryx.runners.instructions import Toolset
from keryx.runners.settings import RunnerSettings
from keryx.sandbox.process import Process
from keryx.shell.risks import Place, Rules
from keryx.snapshots.records import Base
from keryx.snapshots.working_copy import WorkingCopy
from keryx.transcripts.records import ToolCall

MAX_REPORT_CHARACTERS = 20_000


@dataclass(frozen=True)
class Assignment:
    """Where a runner is to work."""

    runner: str
    base: Base
    toolchain: Toolchain
    profile: str | None = None
    in_place: bool = False
    read_only: bool = False
    project: str = ""
    never_ask: bool = False
    """The agent puts no request of its own to the gate. Only ever set inside the sandbox."""
    with_web: bool = False
    """Hermes gets the profile's search settings and keys. Only for an agent with no tool that could read them."""
    model: str | None = None
    """In place of the model that the agent's settings name."""


class Observer(Protocol):
    def tool_called(self, call: ToolCall) -> None: ...

    def denied(self, request: str) -> None: ...

    def cut_short(self, what: str) -> None:
        """Part of the turn stopped before its end, though the agent went on to report."""

    def unreachable(self, message: str) -> None:
        """The sandbox refused a connection. `message` names it, and the cure."""

    def used(self, usage: Usage) -> None:
        """Comes just before the cost that it explains."""

    def spent(self, cost: Cost) -> None: ...

    def new_replies(self) -> list[str]:
        """What people have said to the task since this was last called. It is cheap enough to call in a loop."""

    def reply_read(self, reply: str) -> None:
        """The model has been given it. A reply that is never read opens the next turn."""


class SilentObserver:
    """Keeps nothing, and has no replies."""

    def tool_called(self, call: ToolCall) -> None: ...

    def denied(self, request: str) -> None: ...

    def cut_short(self, what: str) -> None: ...

    def unreachable(self, message: str) -> None: ...

    def used(self, usage: Usage) -> None: ...

    def spent(self, cost: Cost) -> None: ...

    def new_replies(self) -> list[str]:
        return []

    def reply_read(self, reply: str) -> None: ...


@dataclass(frozen=True)
class GateAccess:
    """How an agent asks for actions, for the length of one attempt."""

    url: str
    token: str
    seconds_waited: Callable[[], float]
    """For people, so far. The attempt's time limit stands still meanwhile."""


@dataclass(frozen=True)
class Turn:
    goal: str
    briefing: str
    """What an agent that can use it is told beside the goal."""
    follow_up: str
    """A correction or a reply. Empty in the first turn."""
    knows_goal: bool
    """An earlier turn of this conversation was completed."""
    env: dict[str, str]
    timeout: float
    stop: threading.Event
    observer: Observer
    gate: GateAccess | None = None
    """Without it, as for a reviewer, whatever is dangerous is denied."""
    toolsets: tuple[Toolset, ...] | None = None

    def message(self, *more: str) -> str:
        """For an agent that keeps a conversation. The first words keep a goal such as "/reset" plain text."""
        opening = [] if self.knows_goal else ["Your task:", self.goal, self.briefing, *more]
        return "\n\n".join(filter(None, [*opening, self.follow_up and f"Follow-up:\n\n{self.follow_up}"]))

    def excused(self) -> float:
        return self.gate.seconds_waited() if self.gate else 0


class Session(Protocol):
    """One conversation with an agent, in one copy."""

    @property
    def id(self) -> str | None:
        """Its name, if the agent keeps a conversation."""

    @property
    def alive(self) -> bool: ...

    def take_turn(self, turn: Turn) -> str:
        """Return the report. Nothing of the agent is running when this returns."""

    def close(self) -> None: ...


class Runner(Protocol):
    @property
    def config(self) -> RunnerSettings: ...

    @property
    def state_files(self) -> tuple[str, ...]:
        """The files, under a copy's root, from which a conversation can be continued. A folder ends in `/`."""

    def prepare(self, assignment: Assignment) -> str | None:
        """Raise if it cannot run. For a runner worth starting early, return a stamp of its settings."""

    def start(self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event) -> Session:
        """The copy may still be empty."""

    def settle(self, root: Path) -> None:
        """Finish what a session left undone, after it was closed or its hub died."""


def require_sandbox_to_never_ask(assignment: Assignment, copy: WorkingCopy) -> None:
    if assignment.never_ask and not copy.placement.isolated:
        raise InvalidInput(f"`never_ask` needs the sandbox, and the runner `{assignment.runner}` has none here")


def report_refusals(process: Process, observer: Observer) -> None:
    """Pass on the connections that the agent's sandbox has refused."""
    with contextlib.suppress(Stopped):
        for refusal in process.network.take_refused() if process.network else ():
            observer.unreachable(refusal.sentence)


def after_subagents(results: Sequence[tuple[str, str]]) -> str:
    """The message for an agent that ended its turn before its subagents. Each result is a status and last words."""
    told = (f"A subagent {status}. It said:\n{words or '(nothing)'}" for status, words in results)
    opening = "Your subagents have ended. Take their results into account, finish the task, and report again."
    return "\n\n".join([opening, *told])


def rules_for(copy: WorkingCopy, process: Process) -> Rules:
    placement = copy.placement
    place: Place = "host" if not placement.isolated else "folder" if placement.in_place else "copy"
    return Rules(
        copy.seen_at, place, placement.writable, host_ports=process.network.host_ports if process.network else None
    )
