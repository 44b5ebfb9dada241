"""Tests before and after, one by one."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from keryx.model.verdict import MAX_NAMES, TestChanges
from keryx.verify._run import Run
from keryx.verify.reports import TestResults


@dataclass(frozen=True)
class Comparison:
    before: TestResults
    after: TestResults

    @classmethod
    def of(cls, before: Run | None, after: Run) -> "Comparison":
        return cls((before.tests if before else None) or TestResults(), after.tests or TestResults())

    @property
    def _absent(self) -> set[str]:
        return self.before.outcomes.keys() - self.after.outcomes.keys()

    @property
    def _explained(self) -> set[str]:
        """Failures that have no name once they pass: a file that now loads, a test that is only counted."""
        loaded = set(filter(self._loads_now, self.before.named("unloadable")))
        counted = self.before.named("failed") if self.after.unnamed_passed > self.before.unnamed_passed else set()
        return self._absent & (loaded | counted)

    def _loads_now(self, unit: str) -> bool:
        # unittest wraps the name of the module or class: loader._FailedTest.NAME, or setUpClass (NAME).
        start = unit.removeprefix("unittest.loader._FailedTest.").rpartition("(")[2].removesuffix(")")
        ran = self.after.named("passed", "failed")
        if any(name.startswith(start) or f".{start}." in name for name in ran):
            return True
        # Node and bare summaries do not say which file a test is in.
        anonymous = self.after.unnamed_passed or (
            unit.endswith(("js", "ts")) and not any(".js >" in name for name in ran)
        )
        return bool(anonymous) and self.after.executed > self.before.executed

    @property
    def fixed(self) -> set[str]:
        return self.before.failing & self.after.named("passed") | self._explained

    @property
    def broken(self) -> set[str]:
        return self.after.failing - self.before.failing

    @property
    def already_failing(self) -> set[str]:
        return self.after.failing & self.before.failing

    @property
    def gone(self) -> set[str]:
        # A module that was skipped as a whole goes by its file's name, until it is no longer skipped.
        return self._absent - self._explained - self.before.named("skipped")

    @property
    def newly_skipped(self) -> set[str]:
        return self.after.named("skipped") & self.before.named("passed", "failed", "unloadable")

    @property
    def added(self) -> set[str]:
        return self.after.outcomes.keys() - self.before.outcomes.keys()

    def summary(self, flaky: Iterable[str]) -> TestChanges:
        lists = ("fixed", "broken", "already_failing", "gone", "newly_skipped", "added")
        return TestChanges(
            passed=self.after.passed,
            failed=len(self.after.failing),
            skipped=self.after.skipped,
            flaky=tuple(sorted(flaky)[:MAX_NAMES]),
            **{name: tuple(sorted(getattr(self, name))[:MAX_NAMES]) for name in lists},
        )


def is_listed(test: str, listed: Iterable[str]) -> bool:
    """Whether `test` is among `listed`: by its whole id, its last parts, its name without parameters, or a glob."""
    forms = {test, test.partition("[")[0]}
    return any(
        form == entry
        or form.endswith(tuple(separator + entry for separator in ("::", " > ", ".", "/")))
        or ("*" in entry and fnmatchcase(form, entry))
        for entry in listed
        for form in forms
    )


def some(names: Iterable[str], limit: int = 5) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:limit]) + (f" and {len(ordered) - limit} more" if len(ordered) > limit else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
