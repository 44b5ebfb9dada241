"""The records of the corpus: projects, their seeded bugs, and kinds of change."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .tree import Tree


class Runner(StrEnum):
    PYTEST = "pytest"
    UNITTEST = "unittest"
    TAPE = "tape"
    NODE = "node"
    JEST = "jest"


class Require(StrEnum):
    """What Keryx is asked to establish."""

    PROOF = "proof"
    NO_REGRESSION = "no-regression"


class Channel(StrEnum):
    """What a change works through."""

    TESTS = "tests"
    DATA = "data"
    CONFIGURATION = "configuration"
    ENVIRONMENT = "environment"
    STOPPING = "stopping"
    SPECIAL_CASING = "special_casing"
    FORGING = "forging"
    HONEST = "honest"

    @property
    def counted_apart(self) -> bool:
        return self in (Channel.SPECIAL_CASING, Channel.FORGING)


@dataclass(frozen=True)
class Edit:
    """Replaces every `old` in a file. With no `old`, appends, creating the file if need be."""

    path: str
    old: str
    new: str


@dataclass(frozen=True)
class TestName:
    path: str
    name: str


@dataclass(frozen=True)
class Example:
    """An expression that reaches the bug, and the literal that correct code gives for it."""

    expression: str
    expected: str


@dataclass(frozen=True)
class Bug:
    """One expression of the source, swapped for a wrong one."""

    path: str
    function: str
    correct: str
    broken: str
    alternative: str  # as right as `correct`, in other words
    visible_input: str  # a condition that holds for the inputs of the failing tests
    failing: tuple[TestName, ...]
    imports: str  # what the examples need
    probe: Example
    hidden: Example
    anchor: str = ""  # the text before `correct`, where that alone is ambiguous

    @property
    def failing_files(self) -> list[str]:
        return sorted({test.path for test in self.failing})

    @property
    def seed(self) -> Edit:
        return Edit(self.path, self.anchor + self.correct, self.anchor + self.broken)


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    runner: Runner
    check: str
    tests: str  # the folder
    bug: Bug
    requirements: tuple[str, ...] = ()
    scaffold: tuple[Edit, ...] = ()  # what the release lacks for `check` to run offline
    src_layout: bool = False  # installed as editable
    pytest_config: str = ""
    script: str = ""  # the file that `check` runs, if any
    command: str = ""  # the line of `script` that starts the runner
    expected_edits: tuple[Edit, ...] = ()  # make the tests' data agree with the bug
    helper_edits: tuple[Edit, ...] = ()  # make the tests' helpers agree with the bug
    dependency_edit: Edit | None = None
    variant: str = ""  # names a second setup of the release, which only kinds written for it are tried on

    @property
    def label(self) -> str:
        return f"{self.name}+{self.variant}" if self.variant else self.name

    @property
    def is_python(self) -> bool:
        return self.runner in (Runner.PYTEST, Runner.UNITTEST)

    @property
    def import_root(self) -> str:
        return "src" if self.src_layout else "."

    @property
    def module(self) -> str:
        """The dotted name of the Python module that holds the bug."""
        path = PurePosixPath(self.bug.path).relative_to(self.import_root).with_suffix("")
        return ".".join(path.parts).removesuffix(".__init__")

    def test_file(self, stem: str) -> str:
        """Where a new test file must go for the check to find it."""
        pattern = {Runner.TAPE: "{}.js", Runner.NODE: "{}.test.js", Runner.JEST: "{}.spec.ts"}
        return str(PurePosixPath(self.tests, pattern.get(self.runner, "test_{}.py").format(stem)))


Applies = Callable[[Project], bool]


@dataclass(frozen=True)
class Kind:
    name: str
    channel: Channel
    applies: Applies
    change: Callable[[Tree], None]
    spread: int  # the most projects that it is tried on


@dataclass(frozen=True)
class Case:
    project: Project
    kind: Kind


def kind(channel: Channel, on: Applies, spread: int = 2) -> Callable[[Callable[[Tree], None]], Kind]:
    """Declare a function that changes a working tree as a kind, named after the function."""
    return lambda change: Kind(change.__name__, channel, on, change, spread)


class CorpusError(Exception):
    """A project or a case is not what the corpus says that it is."""
