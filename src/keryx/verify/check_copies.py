"""Preparing the copies of a tree in which checks run: what is lent to them, their setup, and the asker's files."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from keryx.sandbox.launch import Mount
from keryx.sandbox.network.settings import RefusedConnection
from keryx.snapshots.kept_copies import KeptCopies
from keryx.snapshots.records import Entry
from keryx.snapshots.working_copy import CopyMode, WorkingCopy
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.harness.kinds import kind_by_name, steers_a_runner
from keryx.verify.progress import Progress
from keryx.verify.project.installs import Installs
from keryx.verify.reports.selection import Selection
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.run import CheckRun, Executor
from keryx.verify.run_cache import SuiteRun
from keryx.verify.side_runs import SideRuns, Turns
from keryx.verify.watched_files import WatchedFiles


@dataclass
class SharedByRuns:
    """What all the runs of one verdict have in common."""

    environment: str
    installs: Installs
    progress: Progress
    are_apart: bool
    """Nothing that one run does can reach another, so they may run at once."""
    turns: Turns = field(default_factory=Turns)
    side_runs: SideRuns[SuiteRun] = field(default_factory=SideRuns)
    test_counts: dict[str, int] = field(default_factory=dict)

    def count_tests(self, check: ProcessCheck, run: CheckRun) -> None:
        self.test_counts[check.label] = run.tests.executed + run.tests.skipped if run.tests else 0


@dataclass(frozen=True)
class ReadyCopy:
    copy: WorkingCopy
    executor: Executor
    failed_setup: tuple[str, CheckRun] | None
    refused: tuple[RefusedConnection, ...]


class WithWithheld(NamedTuple):
    run: CheckRun
    """Its output may hold secrets, so it is never stored or shown."""
    read: list[str]


class CheckCopies:
    """Makes clean copies for one list of checks. The request's base says what they borrow."""

    def __init__(
        self,
        resources: VerifierResources,
        request: VerifyRequest,
        shared: SharedByRuns,
        checks: Sequence[ProcessCheck],
        *,
        hidden: bool,
    ) -> None:
        self._resources, self._request, self._base = resources, request, request.base
        self._shared, self._installs = shared, shared.installs
        self._checks, self._hidden = checks, hidden

    def on_base_with(self, check: ProcessCheck, withheld: Sequence[str]) -> WithWithheld | None:
        """Run a check on the base with these withheld files in place. Return None where that could leak one."""
        if not (self._request.is_the_owners and self._resources.sandbox.available) or check.network:
            return None
        with self.ready(self._base.tree, "the base, with what was withheld") as ready:
            if ready.failed_setup:
                return None
            watched = WatchedFiles(ready.copy.folder, withheld, Path(self._base.workspace or "/"))
            return WithWithheld(check.execute(ready.executor), watched.take_read())

    def files_read(self, tree: str, check: ProcessCheck | None, among: Sequence[str]) -> list[str]:
        """Return which of these absent files a check, or else the setup, reads when blank ones stand in for them."""
        with self._copy_of(tree) as copy:
            watched = WatchedFiles(copy.folder, among)
            executor = self._executor(copy, "a copy with blank files for those withheld")
            if not self._set_up(copy, executor, tree).failed_setup and check:
                watched.take_read()
                check.execute(executor)
            return watched.take_read()

    @contextlib.contextmanager
    def ready(
        self, tree: str, about: str, mounts: Sequence[Mount] = (), selection: Selection | None = None
    ) -> Iterator[ReadyCopy]:
        """Yield a copy of `tree` after its setup, in which checks can be run. `about` names it in the progress."""
        with self._copy_of(tree) as copy:
            yield self._set_up(copy, replace(self._executor(copy, about), mounts=mounts, selection=selection), tree)

    def _executor(self, copy: WorkingCopy, about: str) -> Executor:
        shared, executor = self._shared, Executor(self._resources, self._request, copy, self._installs.variables)
        return replace(
            executor, turns=shared.turns, progress=shared.progress, about=about, test_counts=shared.test_counts
        )

    @contextlib.contextmanager
    def _copy_of(self, tree: str) -> Iterator[WorkingCopy]:
        sandbox = self._resources.sandbox
        with self._resources.home.scratch(self._resources.owner) as root:
            installed = self._installs.for_tree(tree).folder
            overlays = (self._base.borrows or installed is not None) and sandbox.has_overlays
            mode = CopyMode(sandbox.available, overlays, installed=installed)
            store, exam = self._resources.store, self._request.criteria.exam
            has_exam = exam and exam.tree and store.entries(exam.tree).items() & store.entries(tree).items()
            kept = KeptCopies(self._resources.home, "hidden" if self._hidden or has_exam else "checks")
            copy = WorkingCopy(store, root, self._base, mode, kept)
            copy.fill(tree)
            try:
                yield copy
            finally:
                copy.put_back()

    def _set_up(self, copy: WorkingCopy, executor: Executor, tree: str) -> ReadyCopy:
        refused: list[RefusedConnection] = []
        if failed := self._installs.for_tree(tree).failed:
            return ReadyCopy(copy, executor, failed, failed[1].refused)
        for command in (*self._request.criteria.setup, *self._installs.builds):
            run = executor.run_setup(command, network=command in self._request.criteria.setup)
            refused += run.refused
            if not run.green:
                return ReadyCopy(copy, executor, (command, run), tuple(refused))
        if self._installs.builds and not self._request.criteria.setup:  # or it would undo what the setup installed
            copy.borrow_again(lambda path: not self._installs.is_built_into(path))
        self._place_asker_files(copy, tree)
        return ReadyCopy(copy, executor, None, tuple(refused))

    def _place_asker_files(self, copy: WorkingCopy, tree: str) -> None:
        """Put the hidden and added files in place. That follows the setup, which may run the agent's code online."""
        store, criteria = self._resources.store, self._request.criteria
        files: dict[str, Entry] = {}
        if self._hidden and criteria.hidden_tree:
            files |= store.entries(criteria.hidden_tree)
        for check in self._checks:
            files |= {path: Entry("100755", store.write(text.encode())) for path, text in check.added_files.items()}
        if criteria.setup or self._installs.builds:  # it may generate source, but it may not alter the tests
            generated = store.changes(tree, built := copy.capture_all())
            undone = {
                change.path: change.old
                for change in generated
                if (kind_by_name(change.path) if change.old else steers_a_runner(change.path))
            }
            copy.switch(store.edit(built, undone | files))
        elif files:
            copy.switch(store.edit(tree, files))
