"""What a task, a project or the hub asks of a result, and the criteria that are fixed from them."""

import hashlib
import shlex
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from keryx.core.files import globs_within
from keryx.core.records import ONE_OR_MANY, AbsolutePath, Lines, Record, VariableName
from keryx.verify.checks.registry import AnyCheck, Check

Require = Literal["proof", "no-regression"]
Origin = Literal["hub", "task", "project", "goal", "found", "landed"]
"""A `landed` check is that of another task, whose work reached the branch or the folder first."""


class Requirements(Record):
    """What a task, or a project's keryx.toml, asks of a result."""

    checks: Annotated[tuple[Check, ...], Field(max_length=100), ONE_OR_MANY] = ()
    """Shell commands, or objects for other kinds. The default is the project's own tests."""
    require: Require | None = None
    """By default a test must fail without the work. `no-regression` is for refactors."""
    setup: Lines = ()
    """Commands run before the checks, with network."""
    may_change: Lines = ()
    """Globs of existing tests and test configuration that the agent may alter."""
    known_failures: Lines = ()
    """Tests that fail already and may go on failing."""
    hidden_files: Lines = ()
    """Globs of workspace files that only hidden checks see."""
    network: bool = False
    """Give every check the network."""
    env: dict[VariableName, Annotated[str, Field(pattern=r"^[^\x00]*$")]] = {}
    """Variables for checks and setup, which get no others."""

    def within(self, folder: str) -> Self:
        """Return the same requirements for the repository's top, given that they were written for this subfolder."""
        if not folder:
            return self
        moved = self.changed(checks=tuple(each.within(folder) for each in self.checks)) if self.checks else self
        return moved.changed(
            setup=tuple(in_folder(folder, command) for command in self.setup),
            may_change=globs_within(folder, self.may_change),
            hidden_files=globs_within(folder, self.hidden_files),
            known_failures=(*self.known_failures, *(f"{folder}/{name}" for name in self.known_failures)),
        )


def in_folder(folder: str, command: str) -> str:
    return f"cd {shlex.quote(f'./{folder}')}; {command}" if folder else command


class FixedCheck(Record):
    check: Check
    origin: Origin


class Amendment(Record):
    """A change to the criteria after the work was done."""

    by: str
    by_a_person: bool
    at: datetime
    replaced: tuple[str, ...] = ()
    """The names of the requirements that were replaced."""
    approved: tuple[str, ...] = ()
    """The tests and settings whose changes were approved."""
    struck: tuple[str, ...] = ()
    """What was taken out of the exam."""


class ExamRequirement(Record):
    text: str
    tests: tuple[str, ...] = ()
    """As the examiner names them."""


class Exam(Record):
    """What an examiner made of the goal."""

    tree: str | None = None
    """A snapshot of the test files that it added."""
    requirements: tuple[ExamRequirement, ...] = ()
    failed_before: tuple[str, ...] = ()
    """Its tests that failed on the base. Those of a file that does not load there are not known by name."""
    passed_before: tuple[str, ...] = ()
    """These show nothing, and do not count."""
    struck: tuple[str, ...] = ()
    """The tests and the requirements that a person has taken out."""
    problem: str = ""
    """Why there is no exam, as a clause."""


class Criteria(Record):
    """The requirements from every source. They are fixed before the first attempt, and only a recheck amends them."""

    goal: str = ""
    checks: tuple[FixedCheck, ...] = ()
    require: Require | None = None
    """Null if passing the checks is all that is asked: of a merge, and in records from before there was proof."""
    hub_requires_proof: bool = False
    bullets: tuple[str, ...] = ()
    """Acceptance bullets that are not commands."""
    setup: tuple[str, ...] = ()
    may_change: tuple[str, ...] = ()
    approved: dict[str, str] = {}
    """The changes to tests and settings that a person has approved: each path's blob, or nothing for a deletion."""
    amendments: tuple[Amendment, ...] = ()
    examiner: str | None = None
    exam: Exam | None = None
    """Null until the examiner has ended."""
    known_failures: tuple[str, ...] = ()
    env: dict[str, str] = {}
    hidden_tree: str | None = None
    """A snapshot of the files that were withheld from the agent."""
    settings_tree: str | None = None
    """A snapshot of the keryx.toml that these come from, if the base has another or none."""
    hides_only_the_askers: bool = False
    """No hidden check or file is from the hub's config or the project's keryx.toml."""
    named: dict[str, str] = {}
    """The hub's named checks that stand here unweakened, each with the digest of its settings."""
    notes: tuple[str, ...] = ()
    """Which checks Keryx found, and where."""
    not_run: dict[str, str] = {}
    """The test commands that it found and left out, each under the globs of the source that only they would test."""

    @property
    def asks_a_question(self) -> bool:
        """Whether the goal is a question, and nobody asked for a check."""
        return self.goal.rstrip().endswith(("?", "\uff1f")) and all(each.origin == "found" for each in self.checks)

    @property
    def all(self) -> tuple[AnyCheck, ...]:
        return tuple(fixed.check for fixed in self.checks)


class NamedChecks(Requirements):
    """Checks that every task in one workspace gets, and that a policy can trust."""

    workspace: AbsolutePath

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()

    @model_validator(mode="after")
    def _has_a_check(self) -> Self:
        if all(check.is_guard for check in self.checks):
            raise ValueError("`checks` needs one that doing nothing could fail, such as a command")
        return self
