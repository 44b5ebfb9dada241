"""The base classes of every kind of runner, and what a runner is given for a turn."""

import contextlib
import os
import shutil
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

from keryx.core.cost import Cost, Usage
from keryx.core.errors import InvalidInput, Stopped
from keryx.core.principals import Toolchain
from keryx.core.redaction import Redactor
from keryx.runners.instructions import GateTools, Instructions
from keryx.runners.settings import RunnerSettings
from keryx.sandbox.process import Process
from keryx.sandbox.sandbox import Sandbox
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
        """Record that part of the turn stopped early, though the agent went on to report."""

    def unreachable(self, message: str) -> None:
        """Record that the sandbox refused a connection. `message` names it and says what to do."""

    def used(self, usage: Usage) -> None:
        """Record token usage. It is called just before `spent`, for the cost that it explains."""

    def spent(self, cost: Cost) -> None: ...

    def new_replies(self) -> list[str]:
        """Return what people have said to the task since the last call. It is cheap enough to call in a loop."""

    def reply_read(self, reply: str) -> None:
        """Record that the model was given a reply. A reply that is never read opens the next turn."""


class SilentObserver:
    """An observer that keeps nothing and has no replies."""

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
    """How long it has waited for approvals. That time does not count against the attempt's limit."""


@dataclass(frozen=True)
class AgentTurn:
    instructions: Instructions
    timeout: float
    stop: threading.Event
    observer: Observer
    gate: GateAccess | None = None
    """Without it, as for a reviewer, whatever is dangerous is denied."""

    def message(self, *more: str) -> str:
        """Return the prompt for an agent that keeps a conversation.

        Its opening keeps a goal like "/reset" plain text.
        """
        given = self.instructions
        opening = [] if given.knows_goal else ["Your task:", given.goal, given.briefing, *more]
        return "\n\n".join(filter(None, [*opening, given.follow_up and f"Follow-up:\n\n{given.follow_up}"]))

    def seconds_waited(self) -> float:
        return self.gate.seconds_waited() if self.gate else 0


class Session(ABC):
    """One conversation with an agent, in one working copy."""

    id: str | None = None
    """The conversation's id, if the agent keeps one."""

    @property
    def alive(self) -> bool:
        return True

    @property
    def unknown_tools(self) -> tuple[str, ...]:
        """The tools that the agent offers its model and that Keryx holds, because it cannot judge them."""
        return ()

    @abstractmethod
    def take_turn(self, turn: AgentTurn) -> str:
        """Run one turn and return the report. Nothing of the agent is running when this returns."""

    def probe(self) -> str:
        """Check what can be checked without a turn, for `keryx doctor`. Return what was seen to work."""
        return "its program is there"

    def close(self) -> None:
        """End whatever outlives a turn."""
        return


@dataclass(frozen=True)
class Runner(ABC):
    """One configured runner. A kind's subclass narrows `config`, and must implement only `start`."""

    name: str
    config: RunnerSettings
    sandbox: Sandbox
    redactor: Redactor
    max_log_bytes: int
    gate_tools: GateTools

    @property
    def is_isolated(self) -> bool:
        return self.config.isolation == "sandbox" and self.sandbox.available

    @property
    def state_files(self) -> tuple[str, ...]:
        """The files, under a copy's root, from which a conversation can be continued. A folder ends in `/`."""
        return ()

    def prepare(self, assignment: Assignment) -> str | None:
        """Raise if it cannot run. A runner that is worth starting early returns a stamp of its settings."""
        return None

    @abstractmethod
    def start(self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event) -> Session:
        """Open a conversation, or continue the one named `resume`. The copy may still be empty."""

    def settle(self, root: Path) -> None:
        """Finish what a session left undone, after it was closed or its hub died."""
        return

    def profiles(self, assignment: Assignment) -> tuple[str, ...]:
        """Return the names of the profiles that a task may choose."""
        return ()

    def trial_steps(self, harmless: str, held: str) -> list[dict[str, Any]]:
        """Return the scripted model's calls that run these two commands. Without any, `keryx doctor` only probes."""
        return []

    def scripted(self, assignment: Assignment, url: str, folder: Path) -> tuple["Runner", str | None]:
        """Return this runner with the scripted model at `url`, and any login that the user's own model lacks."""
        raise NotImplementedError

    @classmethod
    def reachable_credentials(cls, name: str, config: Any, hermes_home: Path) -> dict[str, Mapping[str, str]]:
        """Return the values, beyond `env` and `pass_env`, that the agent can read, by where they are."""
        return {}


def runner_class(config: RunnerSettings) -> type[Runner]:
    """Import and return the class that implements this kind of runner."""
    found: type[Runner] = resolve_name(config.implementation)
    return found


def find_program(name: str, path: str) -> Path | None:
    found = shutil.which(os.path.expanduser(name), path=path)  # noqa: PTH111 (Path's raises for an unknown user)
    return Path(found).absolute() if found else None


def require_sandbox_to_never_ask(assignment: Assignment, copy: WorkingCopy) -> None:
    if assignment.never_ask and not copy.placement.isolated:
        raise InvalidInput(f"`never_ask` needs the sandbox, and the runner `{assignment.runner}` has none here")


def report_refusals(process: Process, observer: Observer) -> None:
    """Tell the observer of the connections that the agent's sandbox has refused."""
    with contextlib.suppress(Stopped):
        for refusal in process.network.take_refused() if process.network else ():
            observer.unreachable(refusal.sentence)


def after_subagents(results: Sequence[tuple[str, str]]) -> str:
    """Return the prompt for an agent whose turn ended before its subagents. Each result is a status and a text."""
    told = (f"A subagent {status}. It said:\n{words or '(nothing)'}" for status, words in results)
    opening = "Your subagents have ended. Take their results into account, finish the task, and report again."
    return "\n\n".join([opening, *told])


def rules_for(copy: WorkingCopy, process: Process) -> Rules:
    placement = copy.placement
    place: Place = "host" if not placement.isolated else "folder" if placement.in_place else "copy"
    return Rules(
        copy.seen_at, place, placement.writable, host_ports=process.network.host_ports if process.network else None
    )
