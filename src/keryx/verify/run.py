"""Running one command in a sandboxed copy of a tree, and reading its tests."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from keryx.core.records import Record, printable, shorten
from keryx.sandbox.launch import Launch, Mount, OwnNetwork
from keryx.sandbox.network.settings import RefusedConnection
from keryx.sandbox.process import Sink
from keryx.snapshots.working_copy import WorkingCopy
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.reports.collector import PROBES, Collector
from keryx.verify.reports.results import TestResults
from keryx.verify.reports.selection import Selection
from keryx.verify.request import VerifierResources, VerifyRequest

_KEPT_OUTPUT_BYTES = 256 << 10
_SETUP_SECONDS = 1_800
_SLOW_SECONDS = 60


class CheckRun(Record):
    """The outcome of one command on one tree."""

    exit_code: int | None
    seconds: float
    limit: str | None = None
    reason: str = ""
    """Why Keryx ended it, if it did."""
    output: str = ""
    tests: TestResults | None = None
    screenshot: str | None = None
    """The SHA-256 of a PNG file among the blobs."""
    flaky: tuple[str, ...] = ()
    """Tests that both failed and passed here; the check's label if it has no tests."""
    refused: tuple[RefusedConnection, ...] = ()

    @property
    def failing(self) -> set[str]:
        return self.tests.failing if self.tests else set()

    @property
    def passing(self) -> set[str]:
        return self.tests.named("passed") if self.tests else set()

    @property
    def green(self) -> bool:
        return self.exit_code == 0 and not self.failing


class Executor:
    """Runs commands, one after another, in one copy."""

    def __init__(
        self, resources: VerifierResources, request: VerifyRequest, copy: WorkingCopy, mounts: Sequence[Mount] = ()
    ) -> None:
        self.resources, self._request, self._copy, self._mounts = resources, request, copy, mounts
        self.selection: Selection | None = None
        """Set for a trial of altered source, in which linters are skipped too: they would only object to that."""
        self.shell = shutil.which("bash", path="/usr/bin:/bin") or "/bin/sh"
        self._started = 0

    def run_setup(self, command: str) -> CheckRun:
        return self.run([self.shell, "-c", command], None, _SETUP_SECONDS)

    def run_check(self, check: ProcessCheck, repeats: int, tests_only: bool) -> CheckRun:
        """Run a check, and repeat a failure up to `repeats` times to find flaky tests.

        With `tests_only`, a failure that names no test is not repeated.
        """
        first = check.execute(self)
        if first.green or first.limit or (tests_only and not first.failing):
            return first
        flaky: set[str] = set()
        for _ in range(min(repeats, 1) if first.seconds > _SLOW_SECONDS else repeats):
            again = check.execute(self)
            flaky |= first.failing & again.passing | again.failing & first.passing
            if again.green:
                flaky = flaky or first.failing or {check.label}
                break
        return first.changed(flaky=tuple(sorted(flaky)))

    @property
    def is_isolated(self) -> bool:
        return self._copy.placement.isolated

    def path_inside(self, path: Path, name: str) -> Path:
        """Return where a command sees `path`, which is to be mounted under `name`."""
        return Path("/run/keryx", name) if self.is_isolated else path

    def cannot_run(self, why: str) -> CheckRun:
        """Return a failed run that blames the machine, not the result."""
        return CheckRun(exit_code=1, seconds=0, output=f"keryx: {why}")

    def run(
        self,
        argv: Sequence[str],
        check: ProcessCheck | None,
        timeout: float,
        *,
        reads_tests: bool = False,
        asks_for_report: bool = True,
        report: str | None = None,
        mounts: Sequence[Mount] = (),
        stdin: bytes = b"",
        stdout: Sink | None = None,
    ) -> CheckRun:
        """Run a program in the sandbox. Without a `check` it is a setup command, and has the network.

        If `stdout` takes the standard output, the run's output is only the standard error.
        """
        copy = self._copy
        self._started += 1
        collector = Collector(copy.root / f"reports-{self._started}", report)
        pipes, probes = self.path_inside(collector.folder, "reports"), self.path_inside(PROBES, "probes")
        reporting = collector.environment(pipes, probes) if reads_tests and asks_for_report else {}
        path = copy.search_path(self._request.path)
        if self.selection is not None:
            for name, value in self.selection.environment().items():
                reporting[name] = f"{reporting.get(name, '')} {value}".strip()
            has_cargo = shutil.which("cargo", path=self._request.path) is not None
            self.selection.write_programs(collector.folder / "programs", pipes / "programs", has_cargo=has_cargo)
            path = f"{pipes / 'programs'}{os.pathsep}{path}"
        launch = Launch(
            argv,
            cwd=copy.seen_at,
            path=path,
            scratch=copy.root,
            isolated=copy.placement.isolated,
            network=OwnNetwork() if check is None or check.network else False,
            env=self._environment(check, reporting),
            mounts=[*copy.mounts(), Mount(collector.folder, pipes), Mount(PROBES, probes), *self._mounts, *mounts],
        )
        with contextlib.closing(collector), tempfile.TemporaryFile(dir=copy.root) as spool:
            process = self.resources.sandbox.start(launch, merge_output=stdout is None)
            sinks: dict[int, Sink] = {(process.stderr or process.stdout).fileno(): spool.write}
            sinks[process.stdout.fileno()] = stdout or spool.write
            ended = process.communicate(stdin, sinks | collector.sinks, timeout, self._request.stop)
            spool.seek(max(0, spool.tell() - _KEPT_OUTPUT_BYTES))
            output = "[... earlier output left out ...]\n" if spool.tell() else ""
            output += spool.read().decode(errors="replace")
            tests = collector.results(spool, copy.folder, copy.seen_at) if reads_tests and not ended.limit else None
        if tests:
            tests.outcomes = {shorten(printable(name), 500): outcome for name, outcome in tests.outcomes.items()}
        return CheckRun(
            exit_code=ended.code,
            seconds=round(ended.seconds, 3),
            limit=ended.limit,
            reason=ended.reason,
            output=self.resources.redactor.text(collector.without_traces(output)),
            tests=tests,
            refused=tuple(process.network.take_refused()) if process.network else (),
        )

    def _environment(self, check: ProcessCheck | None, reporting: dict[str, str]) -> dict[str, str]:
        """Return a command's variables, with `reporting`, which makes test runners report, joined to them."""
        env = {"CI": "true", "NO_COLOR": "1", **self._copy.import_env(self._request.path)}
        has_venv = ".venv" in self._copy.base.environment or (self._copy.folder / ".venv").exists()
        if check and not check.network and has_venv:
            env["UV_NO_SYNC"] = "1"  # `uv run` would rebuild the project, for which it needs an index
        env |= self.resources.check_env | self._request.criteria.env
        command = (check and check.shell_command) or ""
        for name, value in reporting.items():
            if name == "GOFLAGS" and re.search(r"\bgo (run|build|vet)\b", command) and "go test" not in command:
                continue  # -v would add to their output
            env[name] = (os.pathsep if name == "PYTHONPATH" else " ").join(filter(None, [value, env.get(name)]))
        return env
