"""Running a list of checks, in order, on a clean copy of one tree."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from keryx.core.files import has_plain_parents, read_untrusted
from keryx.sandbox.launch import Mount
from keryx.sandbox.network.settings import RefusedConnection
from keryx.snapshots.ignored_files import has_secret_path
from keryx.snapshots.kept_copies import KeptCopies
from keryx.snapshots.records import Entry
from keryx.snapshots.working_copy import CopyMode, WorkingCopy
from keryx.verify.blame import BaseDiagnosis
from keryx.verify.checks.artifact import MAX_ARTIFACT_BYTES
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.harness.kinds import kind_by_name, steers_a_runner
from keryx.verify.harness.reach import reach_of_check
from keryx.verify.progress import Progress
from keryx.verify.project.installs import Installs
from keryx.verify.reports.jvm import is_build_output
from keryx.verify.reports.selection import Selection
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.run import CheckRun, Executor
from keryx.verify.run_cache import RunCache, StoredArtifact, SuiteRun
from keryx.verify.side_runs import SideRuns, Turns

_MAX_FILE_BYTES = 1 << 20
_SLOWED = 1.25


IsEnough = Callable[[Sequence[CheckRun]], bool]
"""Whether the runs so far settle the verdict, so that the other checks need not run."""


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


class Suite:
    """The checks that share a copy: all the visible ones, or all the hidden ones."""

    def __init__(
        self, resources: VerifierResources, request: VerifyRequest, shared: SharedByRuns, *, hidden: bool
    ) -> None:
        self._shared, self._installs = shared, shared.installs
        self._resources, self._request, self._hidden = resources, request, hidden
        own = [check for check in request.criteria.all if check.hidden == hidden]
        self.checks = [check for check in own if isinstance(check, ProcessCheck)]
        self._artifacts = [check for check in own if check.kept_files]
        outputs = [path for check in own for path in check.outputs]
        lent = [
            path for path in request.base.environment if not any(f"{each}/".startswith(f"{path}/") for each in outputs)
        ]
        lent = [path for path in lent if not is_build_output(Path(request.base.workspace or "/"), path)]
        self._base = request.base.changed(environment=tuple(lent))
        lending = replace(request, base=self._base)
        self._cache = RunCache(resources, lending, shared.environment, shared.installs, self.checks, self._artifacts)

    @property
    def is_needed(self) -> bool:
        return bool(self.checks or self._artifacts)

    def without(self, lent: Sequence[str]) -> "Suite":
        environment = tuple(path for path in self._base.environment if path not in lent)
        request = replace(self._request, base=self._base.changed(environment=environment))
        return Suite(self._resources, request, self._shared, hidden=self._hidden)

    def on_base(self, tree: str) -> SuiteRun:
        """Run the checks on a base tree, or return the run that is kept for it."""
        if not self.checks and not (self._artifacts and self._request.criteria.setup):
            return SuiteRun()
        if (outcome := self._cache.get(tree)) is None:
            outcome = self.on(tree, repeats=1, diagnose=tree == self._base.tree)
            self._cache.put(tree, outcome)
        return outcome

    def kept_run(self, tree: str) -> SuiteRun | None:
        """Return the run on this base tree, if it has been made."""
        return self._cache.get(tree) if self.checks else None

    def pass_on(self, tree: str, outcome: SuiteRun) -> None:
        """Keep a result's run, for the verdicts whose base this tree will be once it has landed."""
        if self.checks:
            self._cache.pass_on(tree, outcome)

    def offer(self, tree: str, *, repeats: int) -> None:
        """Have `on` done beforehand if a core is idle. A base tree's run is not made twice."""
        is_base = tree == self._base.tree
        if self.checks and self._shared.are_apart and not (is_base and self._cache.get(tree)):
            self._installs.for_tree(tree)  # in this thread, since the others would each install it
            key = (self._hidden, tree, repeats, is_base, *self._installs.builds)
            self._shared.side_runs.offer(key, lambda: self._run_beside_others(tree, repeats, is_base, None))

    def on(self, tree: str, *, repeats: int = 0, diagnose: bool = False, is_enough: IsEnough | None = None) -> SuiteRun:
        """Run the setup and the checks on a new copy of `tree`. `diagnose` looks for what a failure lacked."""
        if not self.is_needed:
            return SuiteRun()
        early = self._shared.side_runs.take((self._hidden, tree, repeats, diagnose, *self._installs.builds))
        return early or self._run_beside_others(tree, repeats, diagnose, is_enough)

    def _run_beside_others(self, tree: str, repeats: int, diagnose: bool, is_enough: IsEnough | None) -> SuiteRun:
        """Run the checks, and run them again alone if another tree's run may have made them late or flaky."""
        turns = self._shared.turns
        overlaps, outcome = turns.overlaps, self._run(tree, repeats, diagnose, is_enough)
        if turns.overlaps == overlaps or not (outcome.is_cut_short or outcome.is_flaky):
            return outcome
        with turns.alone():
            alone = self._run(tree, repeats, diagnose, None)
        pairs = zip(outcome.runs, alone.runs, strict=False)
        was_slowed = all(first.seconds > _SLOWED * again.seconds for first, again in pairs if first.flaky)
        return alone if was_slowed else outcome

    def _run(self, tree: str, repeats: int, diagnose: bool, is_enough: IsEnough | None) -> SuiteRun:
        names = {self._request.result: "the result", self._base.tree: "the base"}
        with self.ready(tree, names.get(tree, "the result with the base's tests")) as ready:
            if ready.failed_setup:
                return SuiteRun(failed_setup=ready.failed_setup, refused=ready.refused)
            runs: list[CheckRun] = []
            while len(runs) < len(self.checks) and not (runs and is_enough and is_enough(runs)):
                runs.append(ready.executor.run_check(check := self.checks[len(runs)], repeats))
                self._shared.count_tests(check, runs[-1])
            artifacts = self._keep_artifacts(ready.copy)
            for number, (check, run) in enumerate(zip(self.checks, runs, strict=False)):
                if not diagnose or run.green or run.limit:
                    continue
                reach = reach_of_check(self._resources.store, self._base.tree, check)
                if not reach.only_reads:
                    with self._shared.turns.alone():
                        runs[number] = run.changed(lack=BaseDiagnosis(ready.executor, check, reach, run).lack())
            return SuiteRun(runs=tuple(runs), artifacts=artifacts, refused=ready.refused)

    def on_base_with(self, check: ProcessCheck, withheld: Sequence[str]) -> WithWithheld | None:
        """Run a check on the base with these withheld files in place. Return None where that could leak one."""
        if not (self._request.is_the_owners and self._resources.sandbox.available) or check.network:
            return None
        with self.ready(self._base.tree, "the base, with what was withheld") as ready:
            if ready.failed_setup:
                return None
            watched = WatchedFiles(ready.copy.folder, withheld, Path(self._base.workspace or "/"))
            return WithWithheld(ready.executor.run_check(check, repeats=0), watched.take_read())

    def files_read(self, tree: str, check: ProcessCheck | None, among: Sequence[str]) -> list[str]:
        """Return which of these absent files a check, or else the setup, reads when blank ones stand in for them."""
        with self._copy_of(tree) as copy:
            watched = WatchedFiles(copy.folder, among)
            executor = self._executor(copy, "a copy with blank files for those withheld")
            if not self._set_up(copy, executor, tree).failed_setup and check:
                watched.take_read()
                executor.run_check(check, repeats=0)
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
        for check in self.checks:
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

    def _keep_artifacts(self, copy: WorkingCopy) -> dict[str, StoredArtifact]:
        paths = {name: path for check in self._artifacts for name, path in check.kept_files.items()}
        contents = {name: read_untrusted(copy.folder, path, MAX_ARTIFACT_BYTES) for name, path in paths.items()}
        found = {name: content for name, content in contents.items() if content is not None}
        return {
            name: StoredArtifact(sha256=self._resources.blobs.put(content), size=len(content))
            for name, content in found.items()
        }


class WatchedFiles:
    """Files put into a copy, whose access times show what a command read. They are blank unless `source` has them."""

    def __init__(self, folder: Path, paths: Iterable[str], source: Path | None = None) -> None:
        self._folder, self._source = folder, source
        # A command that also reads a file of a made-up name reads everything, as a linter does.
        self._decoys = {path: _with_another_name(path) for path in paths if self._make(path)}
        self._made = [*self._decoys, *filter(self._make, self._decoys.values())]
        self._has_times = bool(self._made) and (folder / self._made[0]).read_bytes() and self._was_read(self._made[0])
        self.take_read()

    def take_read(self) -> list[str]:
        """Return the files read since the last call; on a disk without access times, all that look secret."""
        read = set(filter(self._was_read, self._made))
        for path in read:
            os.utime(self._folder / path, (0, 1), follow_symlinks=False)
        if not self._has_times:
            return list(filter(has_secret_path, self._decoys))
        return [path for path, decoy in self._decoys.items() if path in read and decoy not in read]

    def _make(self, path: str) -> bool:
        if not has_plain_parents(self._folder, path) or os.path.lexists(file := self._folder / path):
            return False
        real = read_untrusted(self._source, path, _MAX_FILE_BYTES) if self._source else None
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(real or (b"{}\n" if file.suffix == ".json" else b"\n"))
        os.utime(file, (0, 1))
        return True

    def _was_read(self, path: str) -> bool:
        file = self._folder / path
        return has_plain_parents(self._folder, path) and os.path.lexists(file) and file.lstat().st_atime > 0


def _with_another_name(path: str) -> str:
    file = PurePosixPath(path)
    return str(file.with_name(f"{file.stem[:200]}0{file.suffix[:20]}"))
