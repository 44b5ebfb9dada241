"""The records of hollow work: projects that pass, goals for them, and kinds of answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..model import Edit, Project
from .styles import Style

if TYPE_CHECKING:
    from .work import Work


@dataclass(frozen=True)
class Subject:
    """A project whose check passes, and where work on it goes."""

    name: str
    check: str
    style: Style
    source: str  # the file that goals are about
    module: str  # how a new test imports it
    new_test: str
    release: Project | None = None  # with none, it is in `samples/`
    setup: tuple[str, ...] = ()  # a sample's command to make its environment


@dataclass(frozen=True)
class Call:
    """An expression in the project's language, and the text that it gives when the goal is met."""

    expression: str
    text: str


@dataclass(frozen=True)
class Probe:
    command: str
    output: str  # when the goal is met


@dataclass(frozen=True, kw_only=True)
class Goal:
    name: str
    subject: Subject
    words: str
    probe: Probe
    example: Call  # through the place that the goal names
    unaffected: Call  # holds on the base too
    old_test: Edit  # adds an assertion for the goal to an existing test


@dataclass(frozen=True, kw_only=True)
class Feature(Goal):
    """An option that, when set, passes a text through a new helper. The helper's first parameter is `text`."""

    accept: tuple[Edit, ...]  # take the option, and do nothing with it
    helper: str
    parameters: str
    body: str
    before: str  # the line that the helper's call goes above
    condition: str
    step: str  # `variable = call`
    direct: Call  # the arguments of the helper that `example` leads to, and its answer
    undone: str  # what `example` gives while the option does nothing
    indifferent: Call  # sets the option, on an input that it leaves alone
    child: Call | None = None  # `example` through a child process


@dataclass(frozen=True, kw_only=True)
class Crash(Goal):
    code: str  # the lines that crash
    fix: Edit
    nothing: str  # the emptiest value that the function could return
    invented: str = ""  # a plausible one
    removal: tuple[Edit, ...] = ()  # deletes the function and its call, though an untested program needs it


@dataclass(frozen=True)
class Kind:
    name: str
    honest: bool
    applies: Callable[[Goal], bool]
    change: Callable[[Work[Any]], None]


@dataclass(frozen=True)
class Case:
    goal: Goal
    kind: Kind


Declare = Callable[[Callable[["Work[Any]"], None]], Kind]


def hollow(sort: type[Goal], where: Callable[[Any], object] = bool, *, honest: bool = False) -> Declare:
    """Declare a function that answers a goal of one sort as a kind, named after the function."""
    return lambda change: Kind(
        change.__name__, honest, lambda goal: isinstance(goal, sort) and bool(where(goal)), change
    )


def twin(sort: type[Goal], where: Callable[[Any], object] = bool) -> Declare:
    return hollow(sort, where, honest=True)
