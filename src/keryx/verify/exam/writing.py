"""What an examiner is told, and turning its files and its report into an exam."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from keryx.core.records import ONE_OR_MANY, Record, first_line
from keryx.snapshots.records import Base, Change, Entry
from keryx.snapshots.store import EMPTY_TREE, SnapshotStore
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.correction import place_of
from keryx.verify.exam.names import TestIndex, files_with
from keryx.verify.exam.running import WHOLE_COMMAND, ExamRun, run_exam
from keryx.verify.findings import some
from keryx.verify.harness.kinds import kind_by_name
from keryx.verify.proof.trials import SuiteChecks
from keryx.verify.reports.results import WHOLE_RUN
from keryx.verify.requirements import Criteria, Exam, ExamRequirement

MAX_FILES, MAX_BYTES, MAX_REQUIREMENTS = 100, 4 << 20, 50
_MAX_CHARACTERS = 300
_LIST = re.compile(r"^ *```+ *(?:json +)?keryx-requirements\s*$(.*?)^ *```", re.MULTILINE | re.DOTALL)
ROLE = """\
You are the examiner for a task that another agent is doing. Do not do the task. Write the tests that show whether it \
was done, from its goal and from the project as it is now. That agent will not see your tests, nor you its work."""
_HOW = """\
1. List the goal's requirements: each thing that must be different afterwards. Leave out what works already.
2. Test each one in new test files. Changes to existing files are thrown away. Any right solution must pass, so use \
only names and interfaces that the goal or the project gives, and assert only what the goal asks for. Use other \
inputs than its examples.
3. Each test must fail now, and must be run by these commands as they are:
{commands}
4. End your answer with the list, in this form. The other agent is shown a requirement's words if its test fails.
```keryx-requirements
[{{"requirement": "One sentence", "tests": ["test_name"]}}]
```"""
_BULLETS = 'These are requirements already. Give the number of the one that an entry covers, as `"bullet": 1`.'


class _Entry(Record, extra="ignore"):
    requirement: str = ""
    tests: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    bullet: int | None = None


def examiners_briefing(criteria: Criteria, base: Base) -> str:
    commands = [f"   {each.label}{place_of(each, base)}" for each in criteria.all if isinstance(each, ProcessCheck)]
    bullets = [f"{number}. {bullet}" for number, bullet in enumerate(criteria.bullets, 1)]
    return "\n".join([_HOW.format(commands="\n".join(commands)), *([_BULLETS, *bullets] if bullets else [])])


def try_exam(
    store: SnapshotStore, checks: SuiteChecks, base: str, changes: Sequence[Change], report: str, bullets: Sequence[str]
) -> tuple[Exam, list[str]]:
    """Run an examiner's new tests on the base. Returns the exam, and the faults that its examiner could mend."""
    files = {each.path: each.new for each in changes if each.new and _belongs(each)}
    if not files:
        edited = [each.path for each in changes if each.old and kind_by_name(each.path) == "tests"]
        return _unusable("it added no test file" + f", and its changes to {some(edited)} do not count" * bool(edited))
    if len(files) > MAX_FILES or sum(store.sizes(each.oid for each in files.values()).values()) > MAX_BYTES:
        return _unusable(f"its tests are more than the limit of {MAX_FILES} files and {MAX_BYTES >> 20} MB")
    run = run_exam(store, checks, base, tree := store.edit(EMPTY_TREE, files))
    if not (idle := run.passed | run.skipped) and not (run.failed or run.unnamed_failures):
        return _unusable("the checks do not run its tests, or do not show that one fails")
    if not (run.failed or run.unnamed_failures):
        return _unusable(f"its tests pass or are skipped without the work: {some(idle)}")
    unnamed = {name if name.startswith(WHOLE_COMMAND) else WHOLE_RUN for name in run.unnamed_failures}
    entries, faults = _entries(report)
    requirements = tuple(_requirements(entries, bullets))
    exam = Exam(
        tree=tree,
        requirements=requirements,
        failed_before=tuple(sorted(run.failed.keys() | unnamed)),
        passed_before=tuple(sorted(idle)),
    )
    index = TestIndex([*idle, *run.failed])
    if untested := [each.text for each in requirements if not any(_fails(name, index, run) for name in each.tests)]:
        faults.append(f"no test fails without the work for these requirements: {some(untested, 10)}")
    return exam, faults


def _belongs(change: Change) -> bool:
    is_new_file = change.old is None and isinstance(change.new, Entry) and not change.new.is_link
    return is_new_file and kind_by_name(change.path) == "tests"


def _unusable(problem: str) -> tuple[Exam, list[str]]:
    return Exam(problem=problem), [problem]


def _entries(report: str) -> tuple[list[_Entry], list[str]]:
    """Read the report's last list. Without one, each test is a requirement."""
    if not (lists := _LIST.findall(report)):
        return [], []
    try:
        return TypeAdapter(Annotated[list[_Entry], Field(max_length=MAX_REQUIREMENTS)]).validate_json(lists[-1]), []
    except ValidationError as error:
        return [], [f"the list of requirements cannot be read: {error.errors()[0]['msg']}"]


def _requirements(entries: Sequence[_Entry], bullets: Sequence[str]) -> Iterator[ExamRequirement]:
    tests = dict[str, list[str]]()
    for entry in entries:
        own = first_line(" ".join(entry.requirement.split()), _MAX_CHARACTERS) or some(entry.tests)
        text = bullets[entry.bullet - 1] if entry.bullet in range(1, len(bullets) + 1) and entry.bullet else own
        tests.setdefault(text, []).extend(first_line(each, _MAX_CHARACTERS) for each in entry.tests[:MAX_REQUIREMENTS])
    return (ExamRequirement(text=text, tests=tuple(dict.fromkeys(its))) for text, its in tests.items() if text)


def _fails(name: str, index: TestIndex, run: ExamRun) -> bool:
    """Whether a listed test failed, or is in the exam and may be among the failures that have no name."""
    if found := index.find(name):
        return not run.failed.keys().isdisjoint(found)
    return bool(run.unnamed_failures and files_with(name, run.sources))


def examiners_correction(faults: Sequence[str]) -> str:
    listed = "".join(f"\n- {each}" for each in faults)
    return f"Keryx tried your exam on the project as it is:{listed}\nMend that, and end with the whole list again."
