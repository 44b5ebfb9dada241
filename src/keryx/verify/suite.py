"""Running a list of checks, in order, on a clean copy of one tree."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from keryx import __version__
from keryx.core.files import has_plain_parents, read_untrusted, write_atomically
from keryx.core.records import Record
from keryx.sandbox.launch import Mount
from keryx.sandbox.network.settings import RefusedConnection
from keryx.snapshots.history import history_shown
from keryx.snapshots.ignored_files import has_secret_path
from keryx.snapshots.kept_copies import KeptCopies
from keryx.snapshots.records import Entry
from keryx.snapshots.working_copy import CopyMode, WorkingCopy
from keryx.verify.blame import BaseDiagnosis, is_the_hosts
from keryx.verify.checks.artifact import MAX_ARTIFACT_BYTES
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.harness.kinds import kind_by_name, steers_a_runner
from keryx.verify.harness.reach import reach_of_check
from keryx.verify.project.installs import Installs
from keryx.verify.reports.jvm import is_build_output
from keryx.verify.reports.selection import Selection
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.run import CheckRun, Executor

_MAX_FILE_BYTES = 1 << 20


class StoredArtifact(Record):
    sha256: str
    size: int


class SuiteRun(Record):
    failed_setup: tuple[str, CheckRun] | None = None
    runs: tuple[CheckRun, ...] = ()
    artifacts: dict[str, StoredArtifact] = {}
    refused: tuple[RefusedConnection, ...] = ()
    """The connections that the setup was refused."""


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
        self,
        resources: VerifierResources,
        request: VerifyRequest,
        environment: str,
        installs: Installs,
        *,
        hidden: bool,
    ) -> None:
        self._installs = installs
        self._resources, self._request, self._environment, self._hidden = resources, request, environment, hidden
        own = [check for check in request.criteria.all if check.hidden == hidden]
        self.checks = [check for check in own if isinstance(check, ProcessCheck)]
        self._artifacts = [check for check in own if check.kept_files]
        outputs = [path for check in own for path in check.outputs]
        lent = [
            path for path in request.base.environment if not any(f"{each}/".startswith(f"{path}/") for each in outputs)
        ]
        lent = [path for path in lent if not is_build_output(Path(request.base.workspace or "/"), path)]
        self._base = request.base.changed(environment=tuple(lent))

    @property
    def is_needed(self) -> bool:
        return bool(self.checks or self._artifacts)

    def without(self, lent: Sequence[str]) -> "Suite":
        environment = tuple(path for path in self._base.environment if path not in lent)
        request = replace(self._request, base=self._base.changed(environment=environment))
        return Suite(self._resources, request, self._environment, self._installs, hidden=self._hidden)

    def on_base(self, tree: str) -> SuiteRun:
        """Run the checks on a base tree, or return the cached run for this tree, these checks and this environment."""
        if not self.checks and not (self._artifacts and self._request.criteria.setup):
            return SuiteRun()
        criteria = self._request.criteria
        base, request, resources = self._base, self._request, self._resources
        identity: list[object] = [__version__, tree, base.workspace, base.environment, base.shared, self._environment]
        identity += [base.caches, base.folder, [each.model_dump_json() for each in base.services]]
        identity += [criteria.setup, criteria.hidden_tree, request.outside_state, request.is_the_owners]
        identity += [self._installs.identity(tree), resources.sandbox.fingerprint]
        identity += [] if self._request.outside_state else history_shown(self._resources.store, self._base)
        identity += [check.model_dump_json() for check in [*self.checks, *self._artifacts]]
        identity += [part for check in self.checks for part in check.cache_key(self._resources.sandbox.config)]
        file = self._resources.home.folder("cache") / hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        shared = self._resources.shared if self._request.outside_state else None  # no other hub could run it again
        if (file.exists() or (shared and shared.get(f"cache/{file.name}", file))) and not self._request.fresh:
            return SuiteRun.model_validate_json(file.read_bytes())
        outcome = self.on(tree, repeats=1, diagnose=tree == self._base.tree)
        is_lasting = not (
            outcome.failed_setup or any(run.limit or run.lack or is_the_hosts(run) for run in outcome.runs)
        )
        if self._request.outside_state or is_lasting:
            write_atomically(file, outcome.model_dump_json().encode())
            if shared:
                shared.put(f"cache/{file.name}", file)
        return outcome

    def on(self, tree: str, *, repeats: int = 0, diagnose: bool = False) -> SuiteRun:
        """Run the setup and the checks on a new copy of `tree`. `diagnose` looks for what a failure lacked."""
        if not self.is_needed:
            return SuiteRun()
        with self.ready(tree) as ready:
            if ready.failed_setup:
                return SuiteRun(failed_setup=ready.failed_setup, refused=ready.refused)
            runs = [ready.executor.run_check(check, repeats) for check in self.checks]
            artifacts = self._keep_artifacts(ready.copy)
            for number, (check, run) in enumerate(zip(self.checks, runs, strict=True)):
                if not diagnose or run.green or run.limit:
                    continue
                reach = reach_of_check(self._resources.store, self._base.tree, check)
                if not reach.only_reads:
                    runs[number] = run.changed(lack=BaseDiagnosis(ready.executor, check, reach, run).lack())
            return SuiteRun(runs=tuple(runs), artifacts=artifacts, refused=ready.refused)

    def on_base_with(self, check: ProcessCheck, withheld: Sequence[str]) -> WithWithheld | None:
        """Run a check on the base with these withheld files in place. Return None where that could leak one."""
        if not (self._request.is_the_owners and self._resources.sandbox.available) or check.network:
            return None
        with self.ready(self._base.tree) as ready:
            if ready.failed_setup:
                return None
            watched = WatchedFiles(ready.copy.folder, withheld, Path(self._base.workspace or "/"))
            return WithWithheld(ready.executor.run_check(check, repeats=0), watched.take_read())

    def files_read(self, tree: str, check: ProcessCheck | None, among: Sequence[str]) -> list[str]:
        """Return which of these absent files a check, or else the setup, reads when blank ones stand in for them."""
        with self._copy_of(tree) as copy:
            watched = WatchedFiles(copy.folder, among)
            executor = Executor(self._resources, self._request, copy, self._installs.variables)
            if not self._set_up(copy, executor, tree).failed_setup and check:
                watched.take_read()
                executor.run_check(check, repeats=0)
            return watched.take_read()

    @contextlib.contextmanager
    def ready(self, tree: str, mounts: Sequence[Mount] = (), selection: Selection | None = None) -> Iterator[ReadyCopy]:
        """Yield a copy of `tree` after its setup, in which checks can be run."""
        with self._copy_of(tree) as copy:
            executor = Executor(self._resources, self._request, copy, self._installs.variables, mounts, selection)
            yield self._set_up(copy, executor, tree)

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
