"""Running one command in a copy, and reading its tests."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from keryx.core.errors import Unavailable
from keryx.core.records import Record, printable, shorten
from keryx.sandbox.browser.program import check_program
from keryx.sandbox.launch import Launch, Mount, OwnNetwork
from keryx.sandbox.network.settings import RefusedConnection
from keryx.sandbox.plugin_call import PluginAnswer, PluginCall, host_of
from keryx.sandbox.process import Sink
from keryx.sandbox.toolchains import program_mounts
from keryx.shell.syntax import hides_its_status
from keryx.snapshots.working_copy import WorkingCopy
from keryx.verify.checks import BrowserCheck, CommandCheck, PluginCheck, ProcessCheck
from keryx.verify.reports.collector import PROBES, Collector
from keryx.verify.reports.results import Selection, TestResults
from keryx.verify.request import VerifierResources, VerifyRequest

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
        self._resources, self._request, self._copy, self._mounts = resources, request, copy, mounts
        self.selection: Selection | None = None
        """Set for a trial of altered source, in which linters are skipped too: they would only object to that."""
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
        if isinstance(check, PluginCheck):
            return self._plugin_check(check)
        if isinstance(check, BrowserCheck):
            return self._browser_check(check)
        python = Path(sys.executable).resolve()
        request = check.model_dump_json(include={"url", "start", "status", "contains", "timeout_seconds"})
        argv = [str(python), "-I", "-S", str(self._seen(PROBES, "probes") / "http_probe.py"), request]
        timeout = 2 * check.timeout_seconds + 5
        return self._run(argv, check, timeout, observe=False, needs=list(map(Mount.read, program_mounts(python))))

    def _browser_check(self, check: BrowserCheck) -> Run:
        try:
            child = check_program(self._resources.sandbox.config.browser, isolated=self._copy.placement.isolated)
        except Unavailable as lack:
            return Run(exit_code=1, seconds=0, output=f"keryx: {lack}")
        seconds, png = 2 * check.timeout_seconds + (len(check.steps) + 2) * check.step_seconds + 30, bytearray()
        talk = check.model_dump_json().encode(), png.extend
        run = self._run(child.argv, check, seconds, observe=False, needs=child.mounts, talk=talk)
        return run.changed(screenshot=self._resources.blobs.put(bytes(png))) if png and not run.limit else run

    def _plugin_check(self, check: PluginCheck) -> Run:
        if (found := self._resources.sandbox.config.offers("check").get(check.name)) is None:
            return Run(exit_code=1, seconds=0, output=f"keryx: no enabled plugin has the check {check.name}")
        host, answer = host_of(found[0], isolated=self._copy.placement.isolated), PluginAnswer()
        call, needs = PluginCall.to(*found, check.arguments), [*host.mounts, *map(Mount.read, found[0].settings.mounts)]
        run = self._run(
            host.argv, check, check.timeout_seconds, observe=False, needs=needs, talk=(call.line, answer.hear)
        )
        if run.limit:
            return run
        # The status alone is not enough: the result's own code, which it may import, could end the process with 0.
        answer.close(f"it ended with {run.exit_code} before it had answered")
        if answer.error is None:
            return run.changed(exit_code=int(answer.result is not True or run.exit_code != 0))
        fault = self._resources.redactor.text(f"keryx: {' '.join(answer.error.split())}")
        return run.changed(exit_code=1, output=f"{fault}\n{run.output}")

    def _environment(self, check: ProcessCheck | None, asking: dict[str, str]) -> dict[str, str]:
        """`asking` is what makes test runners report. It is added to the task's own variables."""
        env = {"CI": "true", "NO_COLOR": "1", **self._copy.import_env(self._request.path)}
        has_venv = ".venv" in self._copy.base.environment or (self._copy.folder / ".venv").exists()
        if check and not check.network and has_venv:
            env["UV_NO_SYNC"] = "1"  # `uv run` would rebuild the project, for which it needs an index
        env |= self._resources.check_env | self._request.criteria.env
        command = check.run if isinstance(check, CommandCheck) else ""
        for name, value in asking.items():
            if name == "GOFLAGS" and re.search(r"\bgo (run|build|vet)\b", command) and "go test" not in command:
                continue  # -v would add to their output
            env[name] = (os.pathsep if name == "PYTHONPATH" else " ").join(filter(None, [value, env.get(name)]))
        return env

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
        needs: Sequence[Mount] = (),
        talk: tuple[bytes, Sink] | None = None,
    ) -> Run:
        """Without a `check`, it is a setup command. `talk` is a request, and what takes the standard output."""
        copy = self._copy
        self._started += 1
        collector = Collector(copy.root / f"reports-{self._started}", report)
        pipes, probes = self._seen(collector.folder, "reports"), self._seen(PROBES, "probes")
        asking = collector.environment(pipes, probes) if observe and ask else {}
        path = copy.search_path(self._request.path)
        if self.selection is not None:
            for name, value in self.selection.environment().items():
                asking[name] = f"{asking.get(name, '')} {value}".strip()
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
            env=self._environment(check, asking),
            mounts=[*copy.mounts(), Mount(collector.folder, pipes), Mount(PROBES, probes), *self._mounts, *needs],
        )
        with contextlib.closing(collector), tempfile.TemporaryFile(dir=copy.root) as spool:
            process = self._resources.sandbox.start(launch, merge_output=talk is None)
            request, hear = talk or (b"", spool.write)
            sinks = {(process.stderr or process.stdout).fileno(): spool.write, process.stdout.fileno(): hear}
            ended = process.communicate(request, sinks | collector.sinks, timeout, self._request.stop)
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
            output=self._resources.redactor.text(collector.without_traces(output)),
            tests=tests,
            refused=tuple(process.network.take_refused()) if process.network else (),
        )
