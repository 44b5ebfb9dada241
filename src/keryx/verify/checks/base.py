"""The two base classes of a check: one that runs a process, and one that inspects the result."""

import posixpath
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from keryx.core.records import Record, RelativePath
from keryx.verify.findings import Artifact, Finding, Review

if TYPE_CHECKING:
    from keryx.sandbox.settings import SandboxSettings
    from keryx.verify.run import CheckRun, Executor
    from keryx.verify.verifier import Subject


class BaseCheck(Record):
    hidden: bool = False
    """The agent is never shown this check or its output."""

    is_guard: ClassVar[bool] = False
    """Doing nothing passes it, so it can refute a result but never verify one."""
    is_repeatable: ClassVar[bool] = True
    """It can be judged again from the files alone, as for a receipt or a merge."""
    needs_tool_log: ClassVar[bool] = False

    if TYPE_CHECKING:  # each kind declares the field itself, since its place in the JSON goes into stored digests

        @property
        def kind(self) -> str: ...

    @property
    @abstractmethod
    def label(self) -> str:
        """One line that says what must hold, for the agent and the verdict."""

    @property
    def shell_command(self) -> str | None:
        """The command that it runs in the project. The scripts and settings that this reaches count as harness."""
        return None

    @property
    def reviewer(self) -> str | None:
        """Whose opinion decides it. Such a check is judged last."""
        return None

    @property
    def kept_files(self) -> Mapping[str, str]:
        """The paths to store as artifacts once the commands have run, by name."""
        return {}

    @property
    def outputs(self) -> Sequence[str]:
        """The paths that the run must produce itself, and so are not lent from the workspace."""
        return list(self.kept_files.values())

    def within(self, folder: str) -> Self:
        """Return the same check for the repository's top, given that it was written for this subfolder."""
        return self

    def require_well_formed(self) -> None:
        """Raise before any work if it could never be judged. Unlike a validator, this spares stored records."""

    def require_available(self, settings: "SandboxSettings") -> None:
        """Raise at submission if the hub lacks something that it needs."""


class ProcessCheck(BaseCheck):
    """A check that runs in the sandbox, on the base and on the result, and passes by exiting with 0."""

    network: bool = False
    timeout_seconds: float = Field(600, gt=0, le=86_400)
    folder: SkipJsonSchema[RelativePath | Literal[""]] = Field(default="", exclude_if=lambda folder: not folder)
    """Where it runs, if not at the workspace's top. It is written only if set, since stored digests lack it."""

    uses_browser: ClassVar[bool] = False

    def within(self, folder: str) -> Self:
        return self.changed(folder=posixpath.join(folder, self.folder))

    @abstractmethod
    def execute(self, executor: "Executor") -> "CheckRun":
        """Run it once in the executor's copy."""

    @property
    def added_files(self) -> Mapping[str, str]:
        """The text of the files to put into the copy after the setup, by path."""
        return {}

    def cache_key(self, settings: "SandboxSettings") -> Sequence[object]:
        """Return, as JSON values, what a cached run on the base depends on besides this record and the tree."""
        return ()


class Inspection(NamedTuple):
    findings: Sequence[Finding]
    """The check passes if none of them refutes or doubts."""
    passed_before: bool = True
    """Whether the base satisfies it too. A passing check is proof only if it does not."""
    artifacts: Sequence[Artifact] = ()
    reviews: Sequence[Review] = ()


class InspectedCheck(BaseCheck):
    """A check that Keryx judges in its own process, after the commands. It must not run the project's code."""

    @abstractmethod
    def inspect(self, subject: "Subject") -> Inspection | None:
        """Judge the result. Return None if it cannot be judged, which leaves it unproven."""
