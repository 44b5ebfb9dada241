"""Reading test results from what runners print, line by line."""

import json
import re
from dataclasses import dataclass
from typing import Protocol

from keryx.verify.reports.results import Namer, Outcome, TestResults
from keryx.verify.reports.structured import Tap


class LineReader(Protocol):
    @property
    def family(self) -> str: ...

    def feed(self, line: str) -> None: ...

    def finish(self) -> TestResults | None:
        """Return the results, or None if this runner left no trace."""


class GoTest:
    family = "go"
    _TEST = re.compile(r" *--- (PASS|FAIL|SKIP): (\S+) \(")
    _PACKAGE = re.compile(r"(ok  |FAIL|\?   )\t(\S+)[\t ]?(.*)")

    def __init__(self) -> None:
        self._results: TestResults | None = None
        self._pending: dict[str, Outcome] = {}

    def feed(self, line: str) -> None:
        if line.startswith('{"Time":') and line.endswith("}"):  # go test -json wraps the same lines
            try:
                line = str(json.loads(line).get("Output", "")).rstrip("\n")
            except (ValueError, RecursionError):
                return
        if test := self._TEST.match(line):
            self._pending[test[2]] = "passed" if test[1] == "PASS" else "failed" if test[1] == "FAIL" else "skipped"
        elif package := self._PACKAGE.match(line):
            self._results = self._results or TestResults()
            for name, outcome in self._pending.items():
                self._results.record(f"{package[2]}::{name}", outcome)
            if package[1] == "FAIL" and "failed" not in self._pending.values():
                self._results.record(package[2], "unloadable")
            self._pending = {}

    def finish(self) -> TestResults | None:
        return self._results


class Nextest:
    """Reads one run of cargo-nextest.

    Each test is a process, which passes by exiting with 0. So one that did not print its own result has not passed.
    """

    START = re.compile(r" +Starting \d+ tests? across \d+ binar")
    _STATUS = re.compile(r"(?=.{12} \[) *(?:TRY \d+ )?([A-Z][A-Z0-9 +/-]*) \[[^]]*\] +(?:\([^)]*\) +)?(\S+) +(\S.*)")
    _SUMMARY = re.compile(r" {5}Summary \[[^]]*\] \d+(/\d+)? tests? run: (\d{1,9}) passed")
    _UNDER_WAY = ("START", "SLOW", "RETRY", "DELAY", "TERMINATING", "TRMNTG", "SETUP")

    def __init__(self) -> None:
        self._outcomes: dict[str, Outcome] = {}
        self._last: str | None = None
        self._is_open = self._is_partial = False
        self._left_early: set[str] = set()
        self.passed: int | None = None
        """The count in its summary, once that has come."""

    def feed(self, line: str) -> None:
        if summary := self._SUMMARY.match(line):
            self._close(None)
            self._is_partial, self.passed = bool(summary[1]), int(summary[2])
        elif status := self._STATUS.fullmatch(line):
            word, name = status[1], f"{status[2]}::{status[3]}"
            if word.startswith(self._UNDER_WAY):
                if word == "START":
                    self._close(None)
                return
            self._close(name)
            passed = word in ("PASS", "LEAK", "TMPASS", "TIMEOUT-PASS")
            self._outcomes[name] = "passed" if passed else "skipped" if word == "SKIP" else "failed"
            self._left_early -= set() if passed else {name}
        elif line.strip() == "running 1 test":
            self._is_open = True
        elif line.lstrip().startswith("test result: "):
            self._is_open = False

    def _close(self, following: str | None) -> None:
        """End a test's output. That comes after its status, or with --no-capture before it."""
        name = self._last or following
        if self._is_open and name and self._outcomes.get(name) != "failed":
            self._left_early.add(name)
        self._last, self._is_open = following, False

    def finish(self) -> TestResults:
        named = list(self._outcomes.values()).count("passed")
        results = TestResults(unnamed_passed=max(0, (self.passed or 0) - named), stopped_at_a_failure=self._is_partial)
        for name, outcome in self._outcomes.items():
            results.record(name, "skipped" if name in self._left_early else outcome)
        if self.passed is None or self.passed < named:
            results.damage = "cargo-nextest's summary is missing, or does not agree with its list of tests"
        return results


class CargoTest:
    """Reads `cargo test`, and hands the lines of cargo-nextest, which quotes the same format, to its own reader."""

    family = "cargo"
    _TARGET = re.compile(r" +(?:Running (?:unittests )?(\S+) \(.*/([^/]+)-[0-9a-f]+\)|Doc-tests (\S+))")
    _TEST = re.compile(r"test (.+) \.\.\. (ok|FAILED|ignored)\b")
    _FAILURE = re.compile(r"---- (.+) stdout ----")
    _SUMMARY = re.compile(r"test result: \w+\. (\d{1,9}) passed; \d+ failed; (\d{1,9}) ignored")

    def __init__(self) -> None:
        self._results = TestResults()
        self._target = ""
        self._binary: dict[str, Outcome] = {}
        self._unique = Namer()
        self._started = self._ended = 0
        self._nextest: list[Nextest] = []

    def feed(self, line: str) -> None:
        if self._nextest and self._nextest[-1].passed is None:
            self._nextest[-1].feed(line)
        elif Nextest.START.match(line):
            self._nextest.append(Nextest())
        elif target := self._TARGET.match(line):
            self._target = f"{target[3]} doc::" if target[3] else f"{target[2]} {target[1]}::"
        elif re.fullmatch(r"running \d+ tests?", line):
            self._started += 1
        elif test := self._TEST.match(line):
            name = test[1].removesuffix(" - should panic")
            self._binary[name] = "passed" if test[2] == "ok" else "failed" if test[2] == "FAILED" else "skipped"
        elif failure := self._FAILURE.fullmatch(line):  # with -q, only failures are named
            self._binary.setdefault(failure[1], "failed")
        elif summary := self._SUMMARY.match(line):
            self._ended += 1
            outcomes = list(self._binary.values())
            self._results.unnamed_passed += max(0, int(summary[1]) - outcomes.count("passed"))
            self._results.unnamed_skipped += max(0, int(summary[2]) - outcomes.count("skipped"))
            for name, outcome in self._binary.items():
                # A doc test is named by its line, which moves with every edit above it.
                self._results.record(self._unique(self._target + re.sub(r" \(line \d+\)", "", name)), outcome)
            self._binary = {}

    def finish(self) -> TestResults | None:
        if self._started > self._ended:
            self._results.damage = "a test binary stopped before it printed its result"
        for run in self._nextest:
            self._results.merge(run.finish())
        return self._results if self._started or self._nextest else None


class NodeSpec:
    """Reads the default reporter of `node --test` from Node 23 on."""

    family = "node"
    _TEST = re.compile(r"( *)([✔✖﹣⚠▶]) (.+?)(?: \([\d.]+ms\))?( # .*)?")

    def __init__(self) -> None:
        self._results = TestResults()
        self._unique = Namer()
        self._suites: list[str] = []
        self._summarised = False

    def feed(self, line: str) -> None:
        if line.startswith("\N{INFORMATION SOURCE} tests "):
            self._summarised = True  # what follows repeats the failures
        elif not self._summarised and (test := self._TEST.fullmatch(line)):
            depth, mark, name = len(test[1]) // 2, test[2], test[3]
            closes_suite = self._suites[depth : depth + 1] == [name]
            del self._suites[depth:]
            if mark == "▶" and not closes_suite:
                self._suites.append(name)
            elif not closes_suite:
                is_file = re.fullmatch(r"\S+\.[cm]?[jt]s", name)  # one that crashed, or that ran no test
                passed: Outcome = "skipped" if is_file else "passed"
                outcome = "skipped" if test[4] else passed if mark == "✔" else "unloadable" if is_file else "failed"
                self._results.record(self._unique(" > ".join([*self._suites, name])), outcome)

    def finish(self) -> TestResults | None:
        return self._results if self._summarised else None


@dataclass
class Summary:
    """Reads counts and the names of failures, for a runner whose own report did not arrive, as under `env -i`."""

    family: str
    totals: str
    failure: str

    def __post_init__(self) -> None:
        self._totals, self._failure = re.compile(self.totals), re.compile(self.failure)
        self._counts: dict[str, int] | None = None
        self._names: list[str] = []

    def feed(self, line: str) -> None:
        if self._totals.match(line):
            counts = self._counts = self._counts or {}
            found = [(word, count) for count, word in re.findall(r"\b(\d{1,9}) ([a-z]+)", line)]
            for word, count in found + re.findall(r"([a-z][a-z ]{0,30})=(\d{1,9})", line):
                counts[word] = counts.get(word, 0) + int(count)
        elif failure := self._failure.match(line):
            self._names.append(failure[1])

    def finish(self) -> TestResults | None:
        if self._counts is None:
            return None
        failed = self._count("failed", "failing", "failures", "error", "errors")
        skipped = self._count("skipped", "pending", "todo", "xfailed", "expected failures")
        ran = self._count("test", "tests")  # unittest gives a total in place of passes
        passed = max(0, ran - failed - skipped) if ran else self._count("passed", "passing", "xpassed")
        names = list(dict.fromkeys(self._names)) if failed else []
        names += [f"unnamed {self.family} failure {number + 1}" for number in range(len(names), min(failed, 10_000))]
        return TestResults(dict.fromkeys(names, "failed"), passed, skipped)

    def _count(self, *words: str) -> int:
        return sum((self._counts or {}).get(word, 0) for word in words)


def line_readers(root: str) -> list[LineReader]:
    return [
        Tap(root),
        GoTest(),
        CargoTest(),
        NodeSpec(),
        Summary(
            "junit",
            r"=* ?(?:no tests ran|\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?)\b.*) in [\d.]+s",
            r"(?:FAILED|ERROR) (\S+\.py\S*)",
        ),
        Summary("unittest", r"Ran \d+ tests? in |(?:OK|FAILED) \(\w", r"(?:FAIL|ERROR): \S+ \((\S+)\)"),
        Summary(
            "jest",
            r"Tests: +\d| +Tests  (?:\d|no tests)|No tests? (?:files )?found",
            r"(?:  ● | FAIL  )(?!Console)(.+)",
        ),
        Summary("mocha", r"  \d+ (?:passing \(|failing$|pending$)", r" {4,}\d+\) (.+)"),
    ]
