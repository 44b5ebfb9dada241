"""The outcome of each test in one run."""

from dataclasses import dataclass, field
from typing import Literal

from keryx.core.records import printable, shorten

Outcome = Literal["passed", "skipped", "failed", "unloadable"]
"""`unloadable` stands for a whole file or package that could not be imported or built."""
WHOLE_RUN = "(all tests)"
"""The name under which a run is `unloadable` if no one file can be named."""
MAX_FAILURES, MAX_FAILURE_CHARACTERS = 200, 8_000
_SEVERITY: dict[Outcome, int] = {"passed": 0, "skipped": 1, "failed": 2, "unloadable": 3}


@dataclass
class TestResults:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    unnamed_passed: int = 0
    """Some runners only count what passed and what was skipped."""
    unnamed_skipped: int = 0
    damage: str | None = None
    """Why the report cannot be taken as whole."""
    stopped_at_a_failure: bool = False
    """The runner says that it left tests out for that reason."""
    failures: dict[str, str] = field(default_factory=dict)
    """What the report says of each failing test, if it says anything."""

    def record(self, name: str, outcome: Outcome, failure: str = "") -> None:
        """Record a test. One reported twice keeps its worse outcome, so a later report cannot undo a failure."""
        self.outcomes[name] = max(outcome, self.outcomes.get(name, outcome), key=_SEVERITY.__getitem__)
        if failure.strip() and len(self.failures) < MAX_FAILURES:
            self.failures[name] = shorten(printable(failure.strip()), MAX_FAILURE_CHARACTERS)

    def merge(self, other: "TestResults") -> None:
        for name, outcome in other.outcomes.items():
            self.record(name, outcome, other.failures.get(name, ""))
        self.unnamed_passed += other.unnamed_passed
        self.unnamed_skipped += other.unnamed_skipped
        self.damage = self.damage or other.damage
        self.stopped_at_a_failure |= other.stopped_at_a_failure

    def named(self, *outcomes: Outcome) -> set[str]:
        return {name for name, outcome in self.outcomes.items() if outcome in outcomes}

    @property
    def failing(self) -> set[str]:
        return self.named("failed", "unloadable")

    @property
    def passed(self) -> int:
        return len(self.named("passed")) + self.unnamed_passed

    @property
    def skipped(self) -> int:
        return len(self.named("skipped")) + self.unnamed_skipped

    @property
    def executed(self) -> int:
        return self.passed + len(self.named("failed"))


class Namer:
    """Numbers repeated names, for formats in which two tests can share one."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}

    def __call__(self, name: str) -> str:
        self._seen[name] = count = self._seen.get(name, 0) + 1
        return name if count == 1 else f"{name} ({count})"
