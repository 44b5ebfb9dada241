"""The SDK for plugins. A plugin is a module of decorated functions, named by an entry point in `keryx.plugins`.

Each decorator returns its function unchanged, so a test calls it as any other. It only marks the function as an
implementation of one pluggy hook.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Concatenate, Literal, TypeVar, overload

import pluggy

__all__ = ["Delivery", "Event", "Refused", "Turn", "actuator", "check", "on_event", "runner", "tool"]

PROJECT = "keryx"
OPTIONS = "keryx_options"

T = TypeVar("T", bound=Callable[..., Any])


class Refused(Exception):
    """Signals that a tool or an actuator had no effect. Any other exception leaves the outcome `unknown`."""


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """The approved action that an actuator carries out."""

    action_id: str
    """Use it as an idempotency key."""
    receipt: str | None = None
    """The SHA-256 of the receipt that the proposal names."""
    snapshot: Path | None = None
    """A folder with exactly the files that the receipt is about. An agent wrote them."""


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One attempt of a runner. No process outlives it."""

    goal: str
    workspace: Path
    """The copy to work in, which is also the working folder."""
    briefing: str = ""
    """How the result will be checked."""
    follow_up: str = ""
    """What was wrong with the last attempt, or a person's reply."""
    _tell: Callable[[str, Mapping[str, object]], None] = field(default=lambda what, facts: None, repr=False)

    def ran(self, command: str, *, exit_code: int, output: str = "") -> None:
        """Put a shell command in the task's log."""
        status = "error" if exit_code else "ok"
        self._tell(
            "call", {"name": "shell", "command": command, "exit_code": exit_code, "output": output, "status": status}
        )

    def edited(self, *paths: str | Path) -> None:
        """Put the writing of files in the task's log."""
        self._tell("call", {"name": "edit", "edited": [str(path) for path in paths], "status": "ok"})

    def spent(self, *, usd: float | None = None, tokens: int | None = None) -> None:
        """Add to the task's cost. Without `usd` the cost is unknown."""
        self._tell(
            "cost",
            {"usd": usd, "known_usd": usd or 0, "tokens": tokens, "basis": "unknown" if usd is None else "actual"},
        )


@dataclass(frozen=True, kw_only=True)
class Event:
    """An entry of the journal."""

    seq: int
    """After a crash an event may come again, with the same number."""
    at: datetime
    kind: str
    project: str
    principal: str
    task_id: str | None = None
    action_id: str | None = None
    data: Mapping[str, str | int | float | bool | None] = field(default_factory=dict)


A = TypeVar("A", bound=Callable[Concatenate[Delivery, ...], Any])
C = TypeVar("C", bound=Callable[Concatenate[Path, ...], Any])
R = TypeVar("R", bound=Callable[[Turn], Any])
H = TypeVar("H", bound=Callable[[Event], Any])

_implements = pluggy.HookimplMarker(PROJECT)


def _marked(function: Any, hook: str, **options: object) -> Any:
    def mark(function: Any) -> Any:
        if hasattr(function, OPTIONS):
            raise TypeError(f"{function.__name__} has two of Keryx's decorators, and can have one")
        setattr(function, OPTIONS, options)
        return _implements(specname=hook)(function)

    return mark if function is None else mark(function)


@overload
def tool(function: T, /) -> T: ...
@overload
def tool(*, read_only: bool = False) -> Callable[[T], T]: ...
def tool(function: Any = None, /, *, read_only: bool = False) -> Any:
    """Declare a tool for MCP clients, agents and missions. A call passes the gate, unless it is `read_only`."""
    return _marked(function, "tool", read_only=read_only)


@overload
def actuator(function: A, /) -> A: ...
@overload
def actuator(*, approvers: Literal[1, 2] = 1) -> Callable[[A], A]: ...
def actuator(function: Any = None, /, *, approvers: Literal[1, 2] = 1) -> Any:
    """Declare a tool with side effects. Its first parameter takes the `Delivery`, with the verified files."""
    return _marked(function, "actuator", approvers=approvers)


def check(function: C, /) -> C:
    """Declare a check, which gets a copy of the result in the sandbox. True passes; False or an `assert` refutes."""
    marked: C = _marked(function, "check")
    return marked


@overload
def runner(function: R, /) -> R: ...
@overload
def runner(*, reports_calls: bool = False, on_host: bool = False) -> Callable[[R], R]: ...
def runner(function: Any = None, /, *, reports_calls: bool = False, on_host: bool = False) -> Any:
    """Declare an agent, which returns its report.

    `reports_calls` promises that it tells its `Turn` of every command and all spend. `on_host` leaves the sandbox.
    """
    return _marked(function, "runner", reports_calls=reports_calls, on_host=on_host)


def on_event(kind: str, /, *more: str) -> Callable[[H], H]:
    """Declare a handler that gets these kinds of event, in order. A kind that ends in `*` matches by prefix."""
    if callable(kind):
        raise TypeError('on_event needs the kinds of event, as in @on_event("task.finished")')
    mark: Callable[[H], H] = _marked(None, "on_event", events=[kind, *more])
    return mark
