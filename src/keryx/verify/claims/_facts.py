"""What Keryx saw for itself. Only this can refute a task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Rerun:
    """One of Keryx's own check runs on the result. Counts are None when it ran no recognisable tests."""

    command: str
    exit_code: int | None
    passed: int | None
    failed: int | None
    skipped: int | None
    failing: tuple[str, ...]
    known_failing: tuple[str, ...] = ()
    """Failures that the task declared as known."""
    subtotals: frozenset[int] = frozenset()
    """Other true counts: the tests that were added, that were fixed, and that each file has."""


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
    denied_lately: tuple[str, ...] = ()
    """The commands and edits that a report of success has to mention."""
    not_done: tuple[str, ...] = ()
    """Other steps that did not come to their end, each as a clause."""
