"""Finding whether the tests that the worker added or extended fail on the base's source, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from keryx.snapshots.records import Entry
from keryx.snapshots.store import SnapshotStore
from keryx.verify.compare import Comparison
from keryx.verify.harness.kinds import kind_by_name
from keryx.verify.harness.split import Split
from keryx.verify.proof.trials import EVERY_TEST, Runs, SuiteChecks, among, names_its_tests, newly_failing
from keryx.verify.reports.selection import Selection
from keryx.verify.run import CheckRun
from keryx.verify.syntax.edit import SourceEdit, edits_of
from keryx.verify.syntax.mentions import Mentions, is_code, is_prose, is_vendored
from keryx.verify.syntax.source import Function, is_test_named

_ON_THE_OLD_SOURCE = "the new tests on the old source"


@dataclass
class OwnTests:
    store: SnapshotStore
    result: str
    split: Split
    edits: Sequence[SourceEdit]
    checks: SuiteChecks
    failing: set[str] = field(default_factory=set)
    """The tests that pass on the result, and not on the base's source."""
    idle: set[str] = field(default_factory=set)
    """The new tests that pass on both."""
    ran_only_changed: bool = False
    """Then `failing` may lack a test whose data changed, or have one that only needs another to run first."""
    _on_base: tuple[str, Runs] | None = None

    @property
    def exist(self) -> bool:
        split = self.split
        harness = {*split.first_tests, *split.allowed, *(path for path, kind in split.kinds.items() if kind != "other")}
        return bool(harness or self._added or any(edit.changed_tests for edit in self.edits))

    @property
    def files(self) -> set[str]:
        return {path for path, (_, after) in self.split.tests.items() if after and is_code(path)}

    @property
    def assert_something(self) -> bool:
        texts = [each.statement.text or b"" for each in self._changed]
        return any(b"assert" in text for text in texts) or any("should_panic" in each.header for each in self._changed)

    def run_on_the_base(self, *, only_changed: bool = False) -> None:
        """Run the tests on the base's source. `only_changed` leaves out the others, if they are many and have names."""
        tree, on_result = self.store.edit(self.result, self.split.without_work), self.checks.on_result
        are_named = all(run.tests is None or names_its_tests(run) for run in on_result)
        are_few = 0 < 2 * len(self._brought) < sum(len(run.passing) for run in on_result)
        self.ran_only_changed = only_changed and are_named and are_few and tree != self.result
        self.idle = set()
        self._run_on(tree, self._brought if self.ran_only_changed else set())
        if self.ran_only_changed and (seen := self.failing) and not self._brought <= seen:
            self._run_on(tree, seen)  # as they will run on the result, since another new test may have made them fail
            if self.failing != seen:
                self.run_on_the_base()

    def _run_on(self, tree: str, only: set[str]) -> None:
        selection, overlaps = Selection.of(only, self.files) if only else EVERY_TEST, self.checks.suite.overlaps
        runs = self.checks.on_result if tree == self.result else self.checks.on(tree, selection, _ON_THE_OLD_SOURCE)
        # Beside another run a test may fail for want of a core, so that must not be the only evidence.
        self._on_base, self.failing = (tree, runs) if self.checks.suite.overlaps == overlaps else None, set()
        for trial, run in zip(self.checks.trials, runs, strict=True):
            if trial.reach.only_reads:
                continue
            if not names_its_tests(trial.result):
                self.failing |= newly_failing([trial.result], [run]) - (trial.base.failing if trial.base else set())
                continue
            # A file that does not load takes its old tests down too, and those are not the worker's.
            self.failing |= (trial.result.passing - run.passing - run.failing) & (only or self._brought)
            self.failing |= trial.result.passing & run.failing - (trial.base.failing if trial.base else set())
            self.idle |= self._added & run.passing

    def needing_the_new_functions(self, selection: Selection, controls: Runs) -> tuple[set[str], bool]:
        """Return the tests that fail with the old function bodies put back, and whether any test ran."""
        versions = {edit.path: edit.with_old_functions() for edit in self.edits}
        runs = self._run_with(self._entries(versions), selection)
        return among(newly_failing(controls, runs), self.failing), any(run.passing or _failed(run) for run in runs)

    def needing_the_rest(self, selection: Selection, controls: Runs) -> set[str]:
        """Return the tests that fail when all is reverted but the functions, the prose and unused names."""
        adds_names = any(edit.adds_names for edit in self.edits)
        versions = {edit.path: edit.with_old_declarations(self._is_used, adds_names=adds_names) for edit in self.edits}
        whole = [edit.path for edit in self.edits if versions[edit.path] == edit.before.content != edit.now.content]
        others = (each for path, each in self.split.work.items() if path not in versions and not is_prose(path))
        whole += (each.path for each in others if each.old or not is_vendored(each.path))
        edits = self._entries(versions) | {path: self.split.without_work[path] for path in whole}
        edits = {path: entry for path, entry in edits.items() if entry != self.split.work[path].new}
        return among(newly_failing(controls, self._run_with(edits, selection)), self.failing) if edits else set()

    def _run_with(self, edits: dict[str, Entry | None], selection: Selection) -> Runs:
        tree = self.store.edit(self.result, edits)
        if self._on_base and tree == self._on_base[0]:
            return self._on_base[1]
        return self.checks.on(tree, selection, _ON_THE_OLD_SOURCE)

    def _entries(self, versions: dict[str, bytes]) -> dict[str, Entry | None]:
        present = ((path, self.split.work[path].new, text) for path, text in versions.items())
        return {path: Entry(entry.mode, self.store.write(text)) for path, entry, text in present if entry}

    def _is_used(self, name: str) -> bool:
        """Whether code outside the tests uses the name."""
        mentions = Mentions(self.store, self.result, [name])
        users = [path for path in mentions.of(name) if path not in self.split.tests and kind_by_name(path) is None]
        return any(mentions.is_used_in(path, name) for path in users)

    @cached_property
    def _brought(self) -> set[str]:
        """The tests that the worker added or edited, and that pass."""
        passing = {name for run in self.checks.on_result for name in run.passing}
        pairs = ((name, each) for each in self._changed for name in passing if each.short_name in name)
        return self._added | {name for name, function in pairs if is_test_named(name, function)}

    @cached_property
    def _added(self) -> set[str]:
        compared = ((Comparison.of(trial.base, trial.result), trial.result) for trial in self.checks.trials)
        return {name for tests, run in compared for name in tests.added & run.passing}

    @cached_property
    def _changed(self) -> list[Function]:
        in_tests = edits_of(self.split.tests)
        inline = [function for edit in (*in_tests, *self.edits) for function in edit.changed_tests]
        return [*(each.now for edit in in_tests for each in edit.changed), *inline]


def _failed(run: CheckRun) -> bool:
    return bool(run.tests and run.tests.named("failed"))
