"""Reading structured test reports: JUnit XML, TAP, and the JSON of Jest, Vitest and Keryx's probes."""

import json
import re
from typing import Any
from xml.etree import ElementTree

from keryx.verify.reports.results import WHOLE_RUN, Namer, Outcome, TestResults

_JEST_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}
_POINT = re.compile(r"(not )?ok\b(?: +\d+)?(?: +-)? *(.*)")
_DIRECTIVE = re.compile(r"(?<!\\)# *(?:skip|todo)", re.IGNORECASE)
_PLAN = re.compile(r"1\.\.(\d+)(?: *#.*)?")


def read_junit(content: bytes, *, from_jvm: bool = False) -> TestResults:
    """Read one JUnit XML document, or several in a row. `from_jvm` is for those of Maven and Gradle."""
    results, unique = TestResults(), Namer()
    for document in filter(bytes.strip, re.split(rb"(?=<\?xml version)", content.removeprefix(b"\xef\xbb\xbf"))):
        try:
            if b"<!ENTITY" in document:
                raise ElementTree.ParseError("it declares entities")
            root = ElementTree.fromstring(document)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            results.damage = f"a JUnit report cannot be read: {error}"
            continue
        for suite in (element for element in root.iter() if element.tag in ("testsuite", "testsuites")):
            for case in suite.findall("testcase"):
                if from_jvm and _is_of_a_whole_class(case):
                    outcome = _junit_outcome(case)
                    results.record(case.get("classname", ""), "unloadable" if outcome == "failed" else outcome)
                elif from_jvm:  # the cases of two parameterized tests can have the same title
                    results.record(unique(_junit_name(suite, case)), _junit_outcome(case), _junit_failure(case))
                elif case.get("name"):  # pytest leaves a nameless one for the test that it was stopped in
                    results.record(_junit_name(suite, case), _junit_outcome(case), _junit_failure(case))
            if suite.find("error") is not None or suite.find("failure") is not None:
                results.record(suite.get("name", "suite"), "unloadable")
    return results


def _is_of_a_whole_class(case: ElementTree.Element) -> bool:
    """Whether it stands for a class that could not be set up or torn down, or that is disabled."""
    return case.get("name", "") in ("", case.get("classname"), "initializationError", "executionError", "classMethod")


def _junit_name(suite: ElementTree.Element, case: ElementTree.Element) -> str:
    """Return the id that pytest would print where the report allows it, else class::name."""
    group, name, file = (case.get("classname", suite.get("name", "")), case.get("name", ""), case.get("file", ""))
    module = file.removesuffix(".py").replace("/", ".")
    if file and not group and name == module:
        return file
    if file and f"{group}.".startswith(f"{module}."):
        return "::".join(filter(None, [file, *group.removeprefix(module).split("."), name]))
    if file.endswith(".py") and (inherited := re.fullmatch(r"([a-z_][\w.]*?)\.([A-Z][\w.]*)", group)):
        # `file` is where the test was written; the class that inherits it is in another.
        return "::".join([inherited[1].replace(".", "/") + ".py", *inherited[2].split("."), name])
    return "::".join(filter(None, [group, name]))


def _junit_outcome(case: ElementTree.Element) -> Outcome:
    if (error := case.find("error")) is not None:
        return "unloadable" if error.get("message") == "collection failure" else "failed"
    if case.find("failure") is not None:
        return "failed"
    return "skipped" if case.find("skipped") is not None or case.get("status") == "notrun" else "passed"


def _junit_failure(case: ElementTree.Element) -> str:
    faults = [*case.findall("error"), *case.findall("failure")]
    return "\n\n".join(text for each in faults for text in (each.get("message"), each.text) if text)


def read_json(content: bytes, root: str) -> dict[str, TestResults]:
    """Read JSON documents in a row, and group their tests by the family of runner that wrote them."""
    families: dict[str, TestResults] = {}
    text = content.decode(errors="replace").strip()
    try:
        while text:
            document, end = json.JSONDecoder().raw_decode(text)
            text = text[end:].lstrip()
            if "unittest" in document:
                for name, outcome in document["unittest"].items():
                    families.setdefault("unittest", TestResults()).record(name, outcome)
                families.setdefault("unittest", TestResults())
            elif "runner" in document:
                _read_listened(document, root, families.setdefault(document["runner"], TestResults()))
            else:
                _read_jest(document, root, families.setdefault("jest", TestResults()))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        families["damaged"] = TestResults(damage="a test runner's report was cut off or malformed")
    return families


def _read_listened(document: dict[str, Any], root: str, results: TestResults) -> None:
    """Read what Keryx's listener heard of Mocha or AVA."""
    unique = Namer()
    for path, outcome in document["tests"]:
        name = " > ".join(filter(None, path)).removeprefix(f"{root}/") or WHOLE_RUN
        results.record(name if outcome == "unloadable" else unique(name), outcome)
    if document["stopped"]:
        results.damage = f"{document['runner']} was stopped before its last test"


def _read_jest(document: dict[str, Any], root: str, results: TestResults) -> None:
    unique = Namer()
    for suite in document["testResults"]:
        file = suite["name"].removeprefix(f"{root}/")
        for test in suite["assertionResults"]:
            name = " > ".join(filter(None, [file, *test["ancestorTitles"], test["title"]]))
            failure = "\n".join(test.get("failureMessages") or ())
            results.record(unique(name), _JEST_OUTCOMES.get(test["status"], "skipped"), failure)
        if suite["status"] == "failed" and not any(test["status"] == "failed" for test in suite["assertionResults"]):
            results.record(file, "unloadable", suite.get("message") or "")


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
        self._heading: str | None = None
        """tape names a test in a comment, and its assertions often all alike. None unless a comment comes first."""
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
        elif line.startswith("# ") and (self._heading is not None or self._is_at_the_start):
            self._heading = "" if line.startswith("# Subtest") else f"{line[2:].strip()} > "
        elif point := _POINT.fullmatch(text):
            self._read_point(indent, point[2], failed=bool(point[1]))

    @property
    def _is_at_the_start(self) -> bool:
        return self._announced and self._planned is None and not self._levels

    def _read_point(self, indent: int, description: str, *, failed: bool) -> None:
        name, *directive = _DIRECTIVE.split(description, maxsplit=1)
        name = re.sub(r" # time=.*", "", name).strip().removeprefix(f"{self._root}/") or "test"
        name = name if indent else f"{self._heading or ''}{name}"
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
