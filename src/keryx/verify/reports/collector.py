"""Getting a report out of a run without changing its command."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from keryx.core.files import matcher, read_untrusted
from keryx.sandbox.process import Sink
from keryx.verify.reports import jvm
from keryx.verify.reports.printed import LineReader, line_readers
from keryx.verify.reports.results import TestResults
from keryx.verify.reports.stable_ids import with_stable_ids
from keryx.verify.reports.structured import Tap, read_json, read_junit

PROBES = Path(__file__).with_name("probes")
_MAX_REPORT_BYTES = 32 << 20
_MAX_LINE_BYTES = 2_000
_COLOURS = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_TRACES = re.compile(
    r"^(?:-+ generated xml file|Test results written|JSON report written).{0,500}"
    r"(?:/keryx/reports|/reports-\d+)/.*\n"
    r"|^  stdout ─+\n\n    running 1 test\n    test .* ok\n\n    test result: ok.*\n\n\n",
    re.M,
)
_NOT_SEARCHED = {".git", "node_modules", ".venv", "__pycache__"}


class Collector:
    """Asks runners for their reports through the environment, which passes through make, npm and scripts.

    They write into pipes: several runs in one command do not overwrite each other, and code under
    test cannot take back what was reported.
    """

    def __init__(self, folder: Path, report_glob: str | None, progress: Sink = len) -> None:
        self.folder = folder
        self._glob = report_glob
        self._received = {"junit.xml": bytearray(), "results.json": bytearray()}
        self.sinks: dict[int, Sink] = {}
        folder.mkdir()
        sinks: dict[str, Sink] = {name: buffer.extend for name, buffer in self._received.items()}
        for name, sink in (sinks | {"progress": progress}).items():
            os.mkfifo(folder / name)
            self.sinks[os.open(folder / name, os.O_RDWR | os.O_NONBLOCK)] = sink
            (folder / name).chmod(0o200)  # code under test must not read a report out of the pipe
        # File times come from a coarse clock. After its next tick, every write is later than this.
        self._started = folder.stat().st_ctime_ns
        while folder.stat().st_ctime_ns == self._started:
            time.sleep(0.001)
            os.utime(folder)

    def close(self) -> None:
        for descriptor in self.sinks:
            os.close(descriptor)

    def environment(self, pipes: Path, probes: Path) -> dict[str, str]:
        """Return the variables that make runners report. `pipes` and `probes` are the paths that the child sees."""
        env = {"PYTHONPATH": str(probes), "GOFLAGS": "-v -count=1"}
        env["GRADLE_OPTS"] = "-Dorg.gradle.caching=false"  # its cache would hand back an earlier run's reports
        if self._glob:
            return env
        junit = shlex.quote(f"--junitxml={pipes / 'junit.xml'}")
        return env | {
            "PYTEST_ADDOPTS": f"{junit} -o junit_family=xunit1 --continue-on-collection-errors",
            "NODE_OPTIONS": f'--require "{probes / "node_probe.cjs"}"',
            "KERYX_RESULTS": str(pipes / "results.json"),
            "NEXTEST_STATUS_LEVEL": "skip",
            "NEXTEST_SUCCESS_OUTPUT": "immediate",
        }

    @staticmethod
    def without_traces(output: str) -> str:
        """Remove colours, and the lines that a runner printed only because Keryx asked for a report."""
        return _TRACES.sub("", _COLOURS.sub("", output))

    def results(self, output: IO[bytes], work: Path, seen_at: Path) -> TestResults | None:
        """Return the run's tests, or None if the command showed no sign of running any."""
        found = self._read(output, work, seen_at)
        return with_stable_ids(found) if found else None

    def _read(self, output: IO[bytes], work: Path, seen_at: Path) -> TestResults | None:
        if self._glob:
            return self._from_files(work, matcher([self._glob])) or TestResults()
        families = read_json(bytes(self._received["results.json"]), str(seen_at))
        if junit := self._received["junit.xml"]:
            families["junit"] = read_junit(bytes(junit))
        if jvm.has_a_build(work) and (built := self._from_files(work, jvm.REPORT.fullmatch)):
            families["jvm"] = built
        printed = _read_lines(output, [each for each in line_readers(str(seen_at)) if each.family not in families])
        only_counted = not families and all(not results.named("passed") for results in printed)
        if only_counted and (written := self._from_files(work, _could_be_a_report)):
            return written
        return _merged([*families.values(), *printed])

    def _from_files(self, work: Path, matches: Callable[[str], object]) -> TestResults | None:
        found = []
        for path in self._written_during_run(work, matches):
            content = read_untrusted(work, path, _MAX_REPORT_BYTES) or b""
            if b"<testsuite" in content[:4_000]:
                found.append(read_junit(content, from_jvm=bool(jvm.REPORT.fullmatch(path))))
            elif not path.endswith(".xml"):
                tap = Tap(str(work))
                for line in content.decode("utf-8-sig", errors="replace").splitlines():
                    tap.feed(line[:_MAX_LINE_BYTES])
                found += filter(None, [tap.finish()])
        return _merged(found)

    def _written_during_run(self, work: Path, matches: Callable[[str], object]) -> Iterator[str]:
        """Yield the matching files that this run wrote. A report that the agent left behind does not count."""
        for parent, folders, files in os.walk(work):
            folders[:] = set(folders) - _NOT_SEARCHED
            prefix = os.path.relpath(parent, work)
            for path in (name if prefix == "." else f"{prefix}/{name}" for name in sorted(files)):
                with contextlib.suppress(OSError):
                    if matches(path) and (work / path).lstat().st_ctime_ns > self._started:
                        yield path


def _could_be_a_report(path: str) -> bool:
    return path.endswith((".xml", ".tap")) and not jvm.COPIED_RESOURCE.search(path)


def _read_lines(output: IO[bytes], readers: list[LineReader]) -> list[TestResults]:
    output.seek(0)
    previous = b""
    for raw in iter(lambda: output.readline(_MAX_LINE_BYTES), b""):
        if raw != previous or raw.startswith((b"ok", b"not ok")):  # a flood mostly repeats itself
            line = _COLOURS.sub("", raw.decode(errors="replace")).rstrip("\r\n")
            for reader in readers:
                reader.feed(line)
        previous = raw
    return list(filter(None, (reader.finish() for reader in readers)))


def _merged(parts: list[TestResults]) -> TestResults | None:
    whole = TestResults()
    for part in parts:
        whole.merge(part)
    return whole if parts else None
