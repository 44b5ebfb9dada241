"""JUnit XML, and the JSON that Jest, Vitest and our unittest probe write."""

import json
import re
from typing import Any
from xml.etree import ElementTree

from keryx.verify.reports._results import Namer, Outcome, TestResults

_JEST_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}


def read_junit(content: bytes) -> TestResults:
    """One document, or several in a row."""
    results = TestResults()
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
                if case.get("name"):  # pytest leaves a nameless one for the test that it was stopped in
                    results.record(_junit_name(suite, case), _junit_outcome(case))
            if suite.find("error") is not None or suite.find("failure") is not None:
                results.record(suite.get("name", "suite"), "unloadable")
    return results


def _junit_name(suite: ElementTree.Element, case: ElementTree.Element) -> str:
    """The id that pytest would print where the report allows it, else class::name."""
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


def read_json(content: bytes, root: str) -> dict[str, TestResults]:
    """Documents in a row, by the family of runner that wrote them."""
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
            else:
                _read_jest(document, root, families.setdefault("jest", TestResults()))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        families["damaged"] = TestResults(damage="a test runner's report was cut off or malformed")
    return families


def _read_jest(document: dict[str, Any], root: str, results: TestResults) -> None:
    unique = Namer()
    for suite in document["testResults"]:
        file = suite["name"].removeprefix(f"{root}/")
        for test in suite["assertionResults"]:
            name = " > ".join(filter(None, [file, *test["ancestorTitles"], test["title"]]))
            results.record(unique(name), _JEST_OUTCOMES.get(test["status"], "skipped"))
        if suite["status"] == "failed" and not any(test["status"] == "failed" for test in suite["assertionResults"]):
            results.record(file, "unloadable")
