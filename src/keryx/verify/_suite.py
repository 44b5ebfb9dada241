"""Running a list of checks, in order, on a clean copy of one tree."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from keryx import __version__
from keryx.blobs import Blobs
from keryx.model.checks import ArtifactCheck, CommandCheck, ProcessCheck
from keryx.model.files import read_untrusted, remove_tree, write_atomically
from keryx.model.home import Home
from keryx.model.mount import Mount
from keryx.model.record import Record, printable, shorten
from keryx.model.redaction import Redactor
from keryx.model.snapshot import Entry
from keryx.sandbox import Launch, Sandbox, program_mounts
from keryx.snapshots import Copy, Placement, SnapshotStore
from keryx.verify._case import Case
from keryx.verify.harness import hides_its_status, kind_by_name, steers_a_runner
from keryx.verify.reports import PROBES, Collector, TestResults

MAX_ARTIFACT_BYTES = 100 << 20
_KEPT_OUTPUT_BYTES = 256 << 10
_SETUP_SECONDS = 1_800
_SLOW_SECONDS = 60


class Run(Record):
    """One command on one tree."""

    exit_code: int | None
    seconds: float
    limit: str | None = None
    reason: str = ""
    """Why Keryx ended it, if it did."""
    output: str = ""
    tests: TestResults | None = None
    flaky: tuple[str, ...] = ()
    """Tests that both failed and passed here; the check's label if it has no tests."""

    @property
    def failing(self) -> set[str]:
        return self.tests.failing if self.tests else set()

    @property
    def passing(self) -> set[str]:
        return self.tests.named("passed") if self.tests else set()

    @property
    def green(self) -> bool:
        return self.exit_code == 0 and not self.failing


class Kept(Record):
    sha256: str
    size: int


class SuiteRun(Record):
    failed_setup: tuple[str, Run] | None = None
    runs: tuple[Run, ...] = ()
    artifacts: dict[str, Kept] = {}


class Suite:
    """The checks that share a copy: all the visible ones, or all the hidden ones."""

    def __init__(self, bench: "Bench", case: Case, environment: str, *, hidden: bool) -> None:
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
        if not self.checks:
            return SuiteRun()
        criteria = self._case.criteria
        identity = [__version__, tree, self._base.workspace, self._base.environment, self._environment, criteria.setup]
        identity += [
            str(criteria.env | self._bench.check_env),
            criteria.hidden_tree,
            self._case.outside_state,
            self._bench.sandbox.fingerprint,
        ]
        identity += [check.model_dump_json() for check in self.checks]
        file = self._bench.home.folder("cache") / hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        if file.exists() and not self._case.fresh:
            return SuiteRun.model_validate_json(file.read_bytes())
        outcome = self.on(tree, repeats=1, tests_only=True)
        if self._case.outside_state or not (outcome.failed_setup or any(run.limit for run in outcome.runs)):
            write_atomically(file, outcome.model_dump_json().encode())
        return outcome

    def on(self, tree: str, *, repeats: int = 0, tests_only: bool = False) -> SuiteRun:
        """A check that fails is run again up to `repeats` times, to tell a flaky test from a broken one."""
        if not self.is_needed:
            return SuiteRun()
        sandbox = self._bench.sandbox
        root = Path(tempfile.mkdtemp(dir=self._bench.home.folder("scratch"), prefix=self._bench.owner))
        try:
            overlays = bool(self._base.environment) and sandbox.has_overlays
            copy = Copy(self._bench.store, root, self._base, Placement(sandbox.available, overlays))
            copy.fill(tree)
            runner = _Runner(self._bench, self._case, copy)
            for command in self._case.criteria.setup:
                if not (run := runner.run_setup(command)).green:
                    return SuiteRun(failed_setup=(command, run))
            self._place_asker_files(copy, tree)
            runs = tuple(runner.run_check(check, repeats, tests_only) for check in self.checks)
            return SuiteRun(runs=runs, artifacts=self._keep_artifacts(copy))
        finally:
            remove_tree(root)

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
            generated = store.changes(tree, built := copy.capture())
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


class Bench:
    """What checks are run with."""

    def __init__(self, home: Home, sandbox: Sandbox, redactor: Redactor, owner: str) -> None:
        """`owner` begins the names of its scratch folders, so that a hub can clear away its own."""
        self.home, self.sandbox, self.redactor, self.owner = home, sandbox, redactor, owner
        self.store = SnapshotStore(home.folder("snapshots"))
        self.blobs = Blobs(home.folder("blobs"))
        self.check_env = {name: os.environ[name] for name in sandbox.config.pass_env if name in os.environ}
        redactor.learn(self.check_env.values())


class _Runner:
    def __init__(self, bench: Bench, case: Case, copy: Copy) -> None:
        self._bench, self._case, self._copy = bench, case, copy
        self._shell = shutil.which("bash", path="/usr/bin:/bin") or "/bin/sh"
        self._started = 0

    def run_setup(self, command: str) -> Run:
        return self._run([self._shell, "-c", command], None, _SETUP_SECONDS, observe=False)

    def run_check(self, check: ProcessCheck, repeats: int, tests_only: bool) -> Run:
        first = self._once(check)
        if first.green or first.limit or (tests_only and not first.failing):
            return first
        flaky: set[str] = set()
        for _ in range(min(repeats, 1) if first.seconds > _SLOW_SECONDS else repeats):
            again = self._once(check)
            flaky |= first.failing & again.passing | again.failing & first.passing
            if again.green:
                flaky = flaky or first.failing or {check.label}
                break
        return first.changed(flaky=tuple(sorted(flaky)))

    def _once(self, check: ProcessCheck) -> Run:
        if isinstance(check, CommandCheck):
            strict = ["-o", "pipefail"] if hides_its_status(check.run) and self._shell.endswith("bash") else []
            command = partial(self._run, [self._shell, *strict, "-c", check.run], check, check.timeout_seconds)
            run = command(report=check.report)
            # A pytest with its JUnit plugin turned off refuses the request for a report.
            return command(ask=False) if "unrecognized arguments: --junitxml" in run.output else run
        python = Path(sys.executable).resolve()
        request = check.model_dump_json(include={"url", "start", "status", "contains", "timeout_seconds"})
        argv = [str(python), "-I", "-S", str(self._seen(PROBES, "probes") / "http_probe.py"), request]
        timeout = 2 * check.timeout_seconds + 5
        return self._run(argv, check, timeout, observe=False, needs=program_mounts(python))

    def _seen(self, folder: Path, name: str) -> Path:
        return Path("/run/keryx", name) if self._copy.placement.isolated else folder

    def _run(
        self,
        argv: Sequence[str],
        check: ProcessCheck | None,
        timeout: float,
        *,
        observe: bool = True,
        ask: bool = True,
        report: str | None = None,
        needs: Sequence[Path] = (),
    ) -> Run:
        """Without a `check`, it is a setup command."""
        copy, network = self._copy, check is None or check.network
        self._started += 1
        collector = Collector(copy.root / f"reports-{self._started}", report)
        pipes, probes = self._seen(collector.folder, "reports"), self._seen(PROBES, "probes")
        path = self._case.path
        env = collector.environment(pipes, probes, copy.import_path(path)) if observe and ask else copy.import_env(path)
        if (
            isinstance(check, CommandCheck)
            and re.search(r"\bgo (run|build|vet)\b", check.run)
            and "go test" not in check.run
        ):
            env.pop("GOFLAGS", None)  # -v would add to their output
        if not network and (copy.folder / ".venv").exists():
            env["UV_NO_SYNC"] = "1"  # `uv run` would rebuild the project, for which it needs an index
        env |= self._bench.check_env | self._case.criteria.env
        launch = Launch(
            argv,
            cwd=copy.seen_at,
            path=copy.search_path(self._case.path),
            scratch=copy.root,
            isolated=copy.placement.isolated,
            network=network,
            env={"CI": "true", "NO_COLOR": "1", **env},
            mounts=[*copy.mounts(), Mount(collector.folder, pipes), Mount(PROBES, probes), *map(Mount.read, needs)],
        )
        with contextlib.closing(collector), tempfile.TemporaryFile(dir=copy.root) as spool:
            process = self._bench.sandbox.start(launch, merge_output=True)
            sinks = {process.stdout.fileno(): spool.write, **collector.sinks}
            ended = process.communicate(b"", sinks, timeout, self._case.stop)
            spool.seek(max(0, spool.tell() - _KEPT_OUTPUT_BYTES))
            output = ("[... earlier output left out ...]\n" if spool.tell() else "") + spool.read().decode(
                errors="replace"
            )
            tests = collector.results(spool, copy.folder, copy.seen_at) if observe and not ended.limit else None
        if tests:
            tests.outcomes = {shorten(printable(name), 500): outcome for name, outcome in tests.outcomes.items()}
        return Run(
            exit_code=ended.code,
            seconds=round(ended.seconds, 3),
            limit=ended.limit,
            reason=ended.reason,
            output=self._bench.redactor.text(collector.without_traces(output)),
            tests=tests,
        )
