"""The five decorators. Each makes its function an implementation of one pluggy hook."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, Literal, TypeVar, overload

import pluggy

from keryx.plugins._handed import Delivery, Event, Turn

PROJECT = "keryx"
OPTIONS = "keryx_options"

T = TypeVar("T", bound=Callable[..., Any])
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
