"""What Keryx itself knows of a task, and the grade that evidence gives an assertion."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from keryx.verify.claims.activity import TestCounts
from keryx.verify.records import Grade

OWN_SOURCES = ("rerun", "diff", "gate")


class Grading(NamedTuple):
    grade: Grade
    reason: str
    source: Literal["report", "transcript", "rerun", "diff", "gate"] = "transcript"
    evidence: str = ""
    call: int | None = None


@dataclass(frozen=True)
class Rerun:
    """One of Keryx's own check runs on the result."""

    command: str
    exit_code: int | None
    tally: TestCounts | None
    failing: tuple[str, ...] = ()
    known_failing: tuple[str, ...] = ()
    """Failures that the task declared as known."""
    subtotals: frozenset[int] = frozenset()
    """Other true counts: the tests that were added, that were fixed, and that each file has."""

    @property
    def only_known_failures(self) -> bool:
        return bool(self.known_failing) and set(self.failing) <= set(self.known_failing)


@dataclass(frozen=True)
class Facts:
    workspace: str
    """The absolute root, as the agent saw it."""
    files: frozenset[str]
    """Relative paths in the result snapshot, which leaves out ignored files."""
    changed: Mapping[str, Literal["added", "modified", "deleted"]]
    reruns: tuple[Rerun, ...]
    denied: tuple[str, ...]
    """What Keryx refused: a command, or `edit PATH, PATH`."""
    is_ignored: Callable[[str], bool]
    has_commit: Callable[[str], bool | None]
    """None when Keryx cannot tell."""
    fails_without: Callable[[str], bool | None] = lambda name: None
    """Whether a test of that name, or with no name any test, fails with the work taken back."""
    changed_earlier: frozenset[str] = frozenset()
    """Paths that changed before the base, in work that the report may sum up too."""

    def seen(self, path: str) -> str | None:
        """Return `path` relative to the workspace, or None if snapshots do not hold it."""
        root = posixpath.normpath(self.workspace).rstrip("/")
        absolute = posixpath.normpath(posixpath.join(f"{root}/", path))
        if path.startswith("~") or not absolute.startswith(f"{root}/") or ".git" in absolute.split("/"):
            return None
        return None if self.is_ignored(relative := absolute.removeprefix(f"{root}/")) else relative
