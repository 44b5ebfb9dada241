"""Running a list of checks, in order, on a clean copy of one tree."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from keryx import __version__
from keryx.loader import stamp_of
from keryx.model.checks import ArtifactCheck, CommandCheck, PluginCheck, ProcessCheck
from keryx.model.files import read_untrusted, write_atomically
from keryx.model.mount import Mount
from keryx.model.network import Refusal
from keryx.model.record import Record
from keryx.model.snapshot import Entry
from keryx.snapshots import Copy, Placement
from keryx.verify._bench import Bench
from keryx.verify._case import Case
from keryx.verify._run import Executor, Run
from keryx.verify._watched_files import WatchedFiles
from keryx.verify.harness import kind_by_name, steers_a_runner
from keryx.verify.reports import Selection

MAX_ARTIFACT_BYTES = 100 << 20


class Kept(Record):
    sha256: str
    size: int


class SuiteRun(Record):
    failed_setup: tuple[str, Run] | None = None
    runs: tuple[Run, ...] = ()
    artifacts: dict[str, Kept] = {}
    refused: tuple[Refusal, ...] = ()
    """The connections that the setup was refused."""


@dataclass(frozen=True)
class Ready:
    copy: Copy
    executor: Executor
    failed_setup: tuple[str, Run] | None
    refused: tuple[Refusal, ...]


class WithWithheld(NamedTuple):
    run: Run
    """Its output may hold secrets, so it is never stored or shown."""
    read: list[str]


class Suite:
    """The checks that share a copy: all the visible ones, or all the hidden ones."""

    def __init__(self, bench: Bench, case: Case, environment: str, *, hidden: bool) -> None:
        self._bench, self._case, self._environment, self._hidden = bench, case, environment, hidden
        own = [check for check in case.criteria.all if check.hidden == hidden]
        self.checks = [check for check in own if isinstance(check, ProcessCheck)]
        self._artifacts = [check for check in own if isinstance(check, ArtifactCheck)]
        # What the run is meant to produce must not come from the user's own earlier runs.
        outputs = [check.path for check in self._artifacts]
        outputs += [check.report for check in self.checks if isinstance(check, CommandCheck) and check.report]
        lent = [
            path for path in case.base.environment if not any(f"{each}/".startswith(f"{path}/") for each in outputs)
        ]
        self._base = case.base.changed(environment=tuple(lent))

    @property
    def is_needed(self) -> bool:
        return bool(self.checks or self._artifacts)

    def without(self, lent: Sequence[str]) -> "Suite":
        environment = tuple(path for path in self._base.environment if path not in lent)
        case = replace(self._case, base=self._base.changed(environment=environment))
        return Suite(self._bench, case, self._environment, hidden=self._hidden)

    def on_base(self, tree: str) -> SuiteRun:
        """Cached by the tree, the commands and the environment."""
        if not self.checks and not (self._artifacts and self._case.criteria.setup):
            return SuiteRun()
        criteria = self._case.criteria
        identity = [__version__, tree, self._base.workspace, self._base.environment, self._environment, criteria.setup]
        identity += [self._base.shared]
        identity += [
            str(criteria.env | self._bench.check_env),
            criteria.hidden_tree,
            self._case.outside_state,
            self._bench.sandbox.fingerprint,
        ]
        identity += [check.model_dump_json() for check in [*self.checks, *self._artifacts]]
        offered = self._bench.sandbox.config.offers("check")
        used = [offered.get(check.name) for check in self.checks if isinstance(check, PluginCheck)]
        identity += [each and stamp_of(each[0]) for each in used]
        file = self._bench.home.folder("cache") / hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        shelf = self._bench.shelf if self._case.outside_state else None  # no other hub could run it again
        if (file.exists() or (shelf and shelf.get(f"cache/{file.name}", file))) and not self._case.fresh:
            return SuiteRun.model_validate_json(file.read_bytes())
        outcome = self.on(tree, repeats=1, tests_only=True)
        if self._case.outside_state or not (outcome.failed_setup or any(run.limit for run in outcome.runs)):
            write_atomically(file, outcome.model_dump_json().encode())
            if shelf:
                shelf.put(f"cache/{file.name}", file)
        return outcome

    def on(self, tree: str, *, repeats: int = 0, tests_only: bool = False) -> SuiteRun:
        """A check that fails is run again up to `repeats` times, to tell a flaky test from a broken one."""
        if not self.is_needed:
            return SuiteRun()
        with self.ready(tree) as ready:
            if ready.failed_setup:
                return SuiteRun(failed_setup=ready.failed_setup, refused=ready.refused)
            runs = tuple(ready.executor.run_check(check, repeats, tests_only) for check in self.checks)
            return SuiteRun(runs=runs, artifacts=self._keep_artifacts(ready.copy), refused=ready.refused)

    def on_base_with(self, check: ProcessCheck, withheld: Sequence[str]) -> WithWithheld | None:
        """Run a check on the base with these files as the workspace has them. None where that could leak one."""
        if not (self._case.is_the_owners and self._bench.sandbox.available) or check.network:
            return None
        with self.ready(self._base.tree) as ready:
            if ready.failed_setup:
                return None
            watched = WatchedFiles(ready.copy.folder, withheld, Path(self._base.workspace or "/"))
            return WithWithheld(ready.executor.run_check(check, repeats=0, tests_only=False), watched.take_read())

    def files_read(self, tree: str, check: ProcessCheck | None, among: Sequence[str]) -> list[str]:
        """Which of these absent files a check reads if they are there. With no check, which the setup reads."""
        with self._copy_of(tree) as copy:
            watched, executor = WatchedFiles(copy.folder, among), Executor(self._bench, self._case, copy)
            if not self._set_up(copy, executor, tree).failed_setup and check:
                watched.take_read()
                executor.run_check(check, repeats=0, tests_only=False)
            return watched.take_read()

    @contextlib.contextmanager
    def ready(self, tree: str, mounts: Sequence[Mount] = (), selection: Selection | None = None) -> Iterator[Ready]:
        """A copy of `tree` after its setup, in which checks can be run."""
        with self._copy_of(tree) as copy:
            executor = Executor(self._bench, self._case, copy, mounts)
            executor.selection = selection
            yield self._set_up(copy, executor, tree)

    @contextlib.contextmanager
    def _copy_of(self, tree: str) -> Iterator[Copy]:
        sandbox = self._bench.sandbox
        with self._bench.home.scratch(self._bench.owner) as root:
            overlays = bool(self._base.environment) and sandbox.has_overlays
            copy = Copy(self._bench.store, root, self._base, Placement(sandbox.available, overlays))
            copy.fill(tree)
            yield copy

    def _set_up(self, copy: Copy, executor: Executor, tree: str) -> Ready:
        refused: list[Refusal] = []
        for command in self._case.criteria.setup:
            run = executor.run_setup(command)
            refused += run.refused
            if not run.green:
                return Ready(copy, executor, (command, run), tuple(refused))
        self._place_asker_files(copy, tree)
        return Ready(copy, executor, None, tuple(refused))

    def _place_asker_files(self, copy: Copy, tree: str) -> None:
        """After setup, which has the network and may run the agent's code."""
        store, criteria = self._bench.store, self._case.criteria
        files: dict[str, Entry] = {}
        if self._hidden and criteria.hidden_tree:
            files |= store.entries(criteria.hidden_tree)
        for check in self.checks:
            if isinstance(check, CommandCheck):
                files |= {path: Entry("100755", store.write(text.encode())) for path, text in check.files.items()}
        if criteria.setup:  # it may generate source, but it may not alter the tests
            generated = store.changes(tree, built := copy.capture_all())
            undone = {
                change.path: change.old
                for change in generated
                if (kind_by_name(change.path) if change.old else steers_a_runner(change.path))
            }
            copy.switch(store.edit(built, undone | files))
        elif files:
            copy.switch(store.edit(tree, files))

    def _keep_artifacts(self, copy: Copy) -> dict[str, Kept]:
        contents = {
            check.name: read_untrusted(copy.folder, check.path, MAX_ARTIFACT_BYTES) for check in self._artifacts
        }
        found = {name: content for name, content in contents.items() if content is not None}
        return {name: Kept(sha256=self._bench.blobs.put(content), size=len(content)) for name, content in found.items()}
