"""The Test Anything Protocol, with subtests as `node --test` indents them."""

import re

from keryx.verify.reports._results import Namer, Outcome, TestResults

_POINT = re.compile(r"(not )?ok\b(?: +\d+)?(?: +-)? *(.*)")
_DIRECTIVE = re.compile(r"(?<!\\)# *(?:skip|todo)", re.IGNORECASE)
_PLAN = re.compile(r"1\.\.(\d+)(?: *#.*)?")


class Tap:
    family = "tap"

    def __init__(self, root: str) -> None:
        self._root = root
        self._announced = False
        self._planned: int | None = None
        self._points = 0
        self._bailed = False
        self._diagnostics_at: int | None = None
        self._last: tuple[str, Outcome] | None = None
        # A parent's line follows its children's, so they wait here, by indentation, for its name.
        self._levels: dict[int, list[tuple[str, Outcome]]] = {}

    def feed(self, line: str) -> None:
        text = line.lstrip(" ")
        indent = len(line) - len(text)
        if self._diagnostics_at is not None:
            self._read_diagnostic(text, indent)
        elif text == "---" and indent and self._last:
            self._diagnostics_at = indent
        elif line.startswith("TAP version"):
            self._announced = True
        elif plan := _PLAN.fullmatch(line):
            self._planned = (self._planned or 0) + int(plan[1][:9])
        elif line.startswith("Bail out!"):
            self._bailed = True
        elif point := _POINT.fullmatch(text):
            self._read_point(indent, point[2], failed=bool(point[1]))

    def _read_point(self, indent: int, description: str, *, failed: bool) -> None:
        name, *directive = _DIRECTIVE.split(description, maxsplit=1)
        name = re.sub(r" # time=.*", "", name).strip().removeprefix(f"{self._root}/") or "test"
        outcome: Outcome = "skipped" if directive else "failed" if failed else "passed"
        children = [child for level in sorted(self._levels) if level > indent for child in self._levels.pop(level)]
        tests = self._levels.setdefault(indent, [])
        tests += [(f"{name} > {child}", result) for child, result in children]
        self._last = (name, outcome)
        if not children or (outcome == "failed" and all(result != "failed" for _, result in children)):
            tests.append(self._last)
        self._points += indent == 0

    def _read_diagnostic(self, text: str, indent: int) -> None:
        if indent != self._diagnostics_at:
            return
        tests = self._levels.get(indent - 2, [])
        if text == "...":
            self._diagnostics_at = None
        elif tests and tests[-1] is self._last:
            if text.startswith("exitCode:"):  # Node names a file that crashed as if it were a test
                tests[-1] = (tests[-1][0], "unloadable")
            elif text == "type: 'suite'" and tests[-1][1] == "passed":
                tests.pop()

    def finish(self) -> TestResults | None:
        if not self._announced and self._planned is None:
            return None
        results, unique = TestResults(), Namer()
        for name, outcome in (test for tests in self._levels.values() for test in tests):
            # Node also passes a file that ran no test at all, under the file's name.
            is_empty = outcome == "passed" and re.fullmatch(r"\S+\.[cm]?[jt]s", name)
            results.record(unique(name), "skipped" if is_empty else outcome)
        if self._bailed or self._planned != self._points:
            planned = "no plan" if self._planned is None else f"a plan of {self._planned}"
            results.damage = f"the TAP output stops early: {self._points} results for {planned}"
        return results
