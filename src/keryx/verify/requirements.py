"""What a task, a project or the hub asks of a result, and the criteria that are fixed from them."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from keryx.core.records import ONE_OR_MANY, AbsolutePath, Lines, Record, VariableName
from keryx.verify.checks.registry import AnyCheck, Check

Require = Literal["proof", "no-regression"]
Origin = Literal["hub", "task", "project", "goal"]


class Requirements(Record):
    """What a task, or a project's keryx.toml, asks of a result."""

    checks: Annotated[tuple[Check, ...], Field(max_length=100), ONE_OR_MANY] = ()
    """Shell commands, or objects for other kinds. With no check the verdict is `unproven`."""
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


class FixedCheck(Record):
    check: Check
    origin: Origin


class Criteria(Record):
    """The requirements from every source, fixed before the first attempt."""

    goal: str = ""
    checks: tuple[FixedCheck, ...] = ()
    require: Require | None = None
    """Null if passing the checks is all that is asked: of a merge, and in records from before there was proof."""
    hub_requires_proof: bool = False
    bullets: tuple[str, ...] = ()
    """Acceptance bullets that are not commands."""
    setup: tuple[str, ...] = ()
    may_change: tuple[str, ...] = ()
    known_failures: tuple[str, ...] = ()
    env: dict[str, str] = {}
    hidden_tree: str | None = None
    """A snapshot of the files that were withheld from the agent."""
    hides_only_the_askers: bool = False
    """No hidden check or file is from the hub's config or the project's keryx.toml."""
    named: dict[str, str] = {}
    """The hub's named checks that stand here unweakened, each with the digest of its settings."""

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
