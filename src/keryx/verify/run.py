"""Running one command in a sandboxed copy of a tree, and reading its tests."""

import contextlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from keryx.core.records import Record, first_line, printable, shorten
from keryx.sandbox.launch import Launch, Mount, OwnNetwork
from keryx.sandbox.network.host import listening
from keryx.sandbox.network.settings import RefusedConnection
from keryx.sandbox.process import Sink
from keryx.sandbox.sandbox import GIVEN_VARIABLES
from keryx.sandbox.services import USUAL_PORTS
from keryx.sandbox.toolchains import toolchain_mounts
from keryx.snapshots.working_copy import WorkingCopy
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.progress import Progress, Step
from keryx.verify.reports.collector import PROBES, Collector
from keryx.verify.reports.jvm import remove_old_reports
from keryx.verify.reports.results import TestResults
from keryx.verify.reports.selection import Selection
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.side_runs import Turns

_KEPT_OUTPUT_BYTES = 256 << 10
_SETUP_SECONDS = 1_800
# So that package tools use their caches, and do not wait for a network that is not there.
_OFFLINE = {"CARGO_NET_OFFLINE": "true", "UV_OFFLINE": "1", "PIP_RETRIES": "0", "npm_config_fetch_retries": "0"}


class Lack(Record):
    """Something that a check needs and the sandbox does not give it."""

    cause: str
    """A clause that names it, and the cure."""
    is_certain: bool = False
    """No work on the goal is likely to make up for it, so the agent need not go on."""
    passes_with_it: bool = False
    """Tests that fail without it would pass in the user's shell, so their failing on the base is no proof."""
    ports: tuple[int, ...] = ()
    """Where it looked for a service."""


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
    is_repeated_in_part: bool = False
    """Only its failed tests were run again. They would fail then too if they needed others to run first."""
    refused: tuple[RefusedConnection, ...] = ()
    closed_ports: tuple[int, ...] = ()
    """Where it called localhost in vain, and the host has a server or a database usually is. Only seen in a repeat."""
    went_outside: bool = False
    """It tried to reach a network that it did not have. Only seen in a repeat."""
    lack: Lack | None = None
    """Only for a failure on the base."""

    @property
    def failing(self) -> set[str]:
        return self.tests.failing if self.tests else set()

    @property
    def passing(self) -> set[str]:
        return self.tests.named("passed") if self.tests else set()

    @property
    def green(self) -> bool:
        return self.exit_code == 0 and not self.failing


@dataclass
class Executor:
    """Runs commands, one after another, in one copy."""

    resources: VerifierResources
    request: VerifyRequest
    copy: WorkingCopy
    variables: dict[str, str]
    """The task's and the user's."""
    mounts: Sequence[Mount] = ()
    selection: Selection | None = None
    """Set for a trial of altered source, in which linters are skipped too: they would only object to that."""
    is_watched: bool = False
    turns: Turns = field(default_factory=Turns)
    progress: Progress = field(default_factory=Progress)
    about: str = ""
    """What its tree is, for a person who follows the progress."""
    test_counts: Mapping[str, int] = field(default_factory=dict)
    """How many tests each check, by its label, has run before."""
    shell: str = shutil.which("bash", path="/usr/bin:/bin") or "/bin/sh"
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def run_setup(self, command: str, *, network: bool = True) -> CheckRun:
        shared = self.resources.sandbox.config.share_with_setup if network else ()
        mounts = [Mount.read(each) for each in shared if each.exists()]
        return self.run([self.shell, "-c", command], None, _SETUP_SECONDS, mounts=mounts, network=network)

    @property
    def is_isolated(self) -> bool:
        return self.copy.placement.isolated

    def path_inside(self, path: Path, name: str) -> Path:
        """Return where a command sees `path`, which is to be mounted under `name`."""
        return Path("/run/keryx", name) if self.is_isolated else path

    def shows(self, path: Path) -> bool:
        """Whether a path of the host is mounted for commands, or lies above or below one that is."""
        mounted = [each.target for each in self.copy.mounts()] + list(self.resources.sandbox.config.mounts)
        mounted += toolchain_mounts(self.copy.search_path(self.request.path))
        return any(path.is_relative_to(each) or each.is_relative_to(path) for each in mounted)

    def given_variables(self) -> set[str]:
        return {*GIVEN_VARIABLES, *self._environment(None, {}, network=False)}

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
        network: bool = False,
    ) -> CheckRun:
        """Run a program in the sandbox. Without a `check` it is a setup command.

        If `stdout` takes the standard output, the run's output is only the standard error.
        """
        copy, network = self.copy, network or (check is not None and check.network)
        if reads_tests:
            remove_old_reports(copy.folder)
        is_hidden = check is not None and check.hidden
        label = first_line(self.resources.redactor.text(check.label if check else argv[-1]), 80)
        step = Step(self.about, "a hidden check" if is_hidden else f"`{label}`")
        step.expected = self.test_counts.get(check.label, 0) if check and not self.selection else 0
        collector = Collector(
            copy.root / f"reports-{next(self._numbers)}", report, len if is_hidden else step.read_probe
        )
        pipes, probes = self.path_inside(collector.folder, "reports"), self.path_inside(PROBES, "probes")
        reporting = collector.environment(pipes, probes) if reads_tests and asks_for_report else {}
        path = copy.search_path(self.request.path)
        if self.selection is not None:
            for name, value in self.selection.environment().items():
                reporting[name] = f"{reporting.get(name, '')} {value}".strip()
            has_cargo = shutil.which("cargo", path=self.request.path) is not None
            self.selection.write_programs(collector.folder / "programs", pipes / "programs", has_cargo=has_cargo)
            path = f"{pipes / 'programs'}{os.pathsep}{path}"
        own = copy.mounts()  # first, since the variables depend on its mount points
        launch = Launch(
            argv,
            cwd=copy.seen_at / (check.folder if check else ""),
            path=path,
            scratch=copy.root,
            isolated=copy.placement.isolated,
            network=OwnNetwork() if network else False,
            env=self._environment(check, reporting, network=network),
            mounts=[*own, Mount(collector.folder, pipes), Mount(PROBES, probes), *self.mounts, *mounts],
            services=copy.services if check else (),
            needs_services=True,
            is_watched=self.is_watched,
        )
        with (
            contextlib.closing(collector),
            tempfile.TemporaryFile(dir=copy.root) as spool,
            contextlib.ExitStack() as stack,
            self.turns.together(),
            self.progress.showing(step),
        ):

            def keep(chunk: bytes) -> None:
                spool.write(chunk)
                step.read_output(b"" if is_hidden else chunk)

            process = self.resources.sandbox.start(launch, merge_output=stdout is None)
            watch = process.watch and stack.enter_context(contextlib.closing(process.watch))
            sinks: dict[int, Sink] = {(process.stderr or process.stdout).fileno(): keep}
            sinks[process.stdout.fileno()] = stdout or keep
            ended = process.communicate(stdin, sinks | collector.sinks, timeout, self.request.stop)
            tried = watch and watch.attempts()
            spool.seek(max(0, spool.tell() - _KEPT_OUTPUT_BYTES))
            output = "[... earlier output left out ...]\n" if spool.tell() else ""
            output += spool.read().decode(errors="replace")
            tests = collector.results(spool, copy.folder, copy.seen_at) if reads_tests and not ended.limit else None
        if tests:
            tests.outcomes = {shorten(printable(name), 500): outcome for name, outcome in tests.outcomes.items()}
            tests.failures = {
                printable(name): self.resources.redactor.text(collector.without_traces(text))
                for name, text in tests.failures.items()
            }
        servers = {*USUAL_PORTS, *(port for _, port in listening())} if tried and tried.closed_ports else set()
        return CheckRun(
            exit_code=ended.code,
            seconds=round(ended.seconds, 3),
            limit=ended.limit,
            reason=ended.reason,
            output=self.resources.redactor.text(collector.without_traces(output)),
            tests=tests,
            refused=tuple(process.network.take_refused()) if process.network else (),
            closed_ports=tuple(sorted(tried.closed_ports & servers)) if tried else (),
            went_outside=bool(tried and tried.went_outside),
        )

    def _environment(self, check: ProcessCheck | None, reporting: dict[str, str], *, network: bool) -> dict[str, str]:
        """Return a command's variables, with `reporting`, which makes test runners report, joined to them."""
        env = {"CI": "true", "SHELL": self.shell, **self.copy.variables(self.request.path)}
        env |= {} if network else _OFFLINE
        if not network and any((self.copy.folder / each / ".venv").exists() for each in self.copy.base.folders_up):
            env["UV_NO_SYNC"] = "1"  # `uv run` would rebuild the project, for which it needs an index
        env |= self.variables
        command = (check and check.shell_command) or ""
        for name, value in reporting.items():
            if name == "GOFLAGS" and re.search(r"\bgo (run|build|vet)\b", command) and "go test" not in command:
                continue  # -v would add to their output
            env[name] = (os.pathsep if name == "PYTHONPATH" else " ").join(filter(None, [value, env.get(name)]))
        return env
