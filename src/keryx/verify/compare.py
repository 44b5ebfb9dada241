"""Comparing the tests of two runs, one by one."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from keryx.verify.records import MAX_NAMES, TestChanges
from keryx.verify.reports.results import WHOLE_RUN, TestResults
from keryx.verify.reports.stable_ids import renumbered
from keryx.verify.run import CheckRun
from keryx.verify.syntax.nodes import text_of
from keryx.verify.syntax.source import Function, is_test_named, language_of, parse

_MAX_TESTS = 20


@dataclass(frozen=True)
class Comparison:
    before: TestResults
    after: TestResults

    @classmethod
    def of(cls, before: CheckRun | None, after: CheckRun) -> "Comparison":
        """Compare two runs. A test whose index shifted goes by its later id in both."""
        old, new = (before.tests if before else None) or TestResults(), after.tests or TestResults()
        later = renumbered(old, new)
        return cls(replace(old, outcomes={later.get(name, name): each for name, each in old.outcomes.items()}), new)

    @property
    def _absent(self) -> set[str]:
        return self.before.outcomes.keys() - self.after.outcomes.keys()

    @property
    def _explained(self) -> set[str]:
        """Old failures that have no name now that they pass: a file that loads, a test that is only counted."""
        loaded = set(filter(self._loads_now, self.before.named("unloadable")))
        counted = self.before.named("failed") if self.after.unnamed_passed > self.before.unnamed_passed else set()
        return self._absent & (loaded | counted)

    def _loads_now(self, unit: str) -> bool:
        # unittest wraps the name of the module or class: loader._FailedTest.NAME, or setUpClass (NAME).
        start = unit.removeprefix("unittest.loader._FailedTest.").rpartition("(")[2].removesuffix(")")
        ran = self.after.named("passed", "failed")
        if any(unit == WHOLE_RUN or name.startswith(start) or f".{start}." in name for name in ran):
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
        return self.after.failing - self.already_failing

    @property
    def already_failing(self) -> set[str]:
        """The tests that fail in both runs. One that the first run did not get to is not shown to be broken."""
        unreached = self.added if self.before.stopped_at_a_failure else set()
        return self.after.failing & (self.before.failing | unreached)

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


def changed_expectations(broken: Collection[str], files: Mapping[str, tuple[bytes, bytes]]) -> str:
    """Return a diff of each of these tests that was rewritten, or an empty string."""
    parts, shown = [], set[str]()
    for path, old, new in _rewritten(files):
        if names := {name for name in broken if is_test_named(name, old)}:
            before, after = (text_of(each.statement).splitlines() if each else [] for each in (old, new))
            lines = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
            changed = [line for line in lines if not line.startswith("@@")]
            parts.append("\n".join([f"{path}:{(new or old).line}: {old.name}", *changed]))
            shown |= names
    rest = [f"... and {len(parts) - _MAX_TESTS} more"] * (len(parts) > _MAX_TESTS)
    if parts and (others := sorted(set(broken) - shown)):
        rest.append(f"Changed through their data or fixtures: {', '.join(others[:_MAX_TESTS])}")
    return "\n\n".join(parts[:_MAX_TESTS] + rest)


def _rewritten(files: Mapping[str, tuple[bytes, bytes]]) -> Iterator[tuple[str, Function, Function | None]]:
    for path, (before, after) in files.items():
        if language_of(path):
            now = parse(path, after).functions
            for old in parse(path, before).functions:
                namesakes = [each for each in now if each.name == old.name]
                if all(each.statement.text != old.statement.text for each in namesakes):
                    yield path, old, next(iter(namesakes), None)
