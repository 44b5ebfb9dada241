"""Each requirement with its evidence, and the doubts that follow. An exam alone never refutes."""

import re
from collections.abc import Iterator, Sequence

from keryx.core.errors import InvalidInput
from keryx.snapshots.records import Entry
from keryx.snapshots.store import SnapshotStore
from keryx.verify.compare import is_listed
from keryx.verify.exam.running import ExamRun, is_named
from keryx.verify.findings import Finding, count, some
from keryx.verify.proof.trials import WHOLE_CHECK
from keryx.verify.records import MAX_NAMES, ExamTest, RequirementEvidence, RequirementResult
from keryx.verify.reports.failures import short_name
from keryx.verify.requirements import Criteria, Exam
from keryx.verify.syntax.nodes import text_of
from keryx.verify.syntax.source import is_test_named, language_of, parse

WHOLE_EXAM = "all"
_ALL_TESTS = "the examiner's tests"
_MAX_FAILURES = 10


def counted_tests(exam: Exam, run: ExamRun) -> dict[str, ExamTest]:
    """Grade the tests that failed without the work. One that is no longer run has not passed."""
    missing = sorted(set(exam.failed_before) - run.passed - run.failed.keys())
    tests = {name: ExamTest(name=name or _ALL_TESTS, outcome="passed") for name in sorted(run.passed)}
    tests |= {
        name: ExamTest(name=name or _ALL_TESTS, outcome="failed", observed=run.observed(name)) for name in run.failed
    }
    if not run.failed:  # otherwise the runner may have stopped at that failure
        tests |= {
            name: ExamTest(name=name, outcome="failed", observed="It was skipped, or never reached.")
            for name in missing
        }
    return {
        name: each.changed(outcome="struck", observed="") if is_listed(each.name, exam.struck) else each
        for name, each in tests.items()
        if name not in exam.passed_before
    }


def graded(criteria: Criteria, run: ExamRun | None, *, is_reviewed: bool) -> list[RequirementResult]:
    exam = criteria.exam or Exam()
    tests = counted_tests(exam, run) if run else {}
    unnamed = [tests[name] for name in (run.unnamed | (run.passed & {WHOLE_CHECK}) if run else ()) if name in tests]
    listed = dict.fromkeys(criteria.bullets, tuple[str, ...]()) | {each.text: each.tests for each in exam.requirements}
    behind: dict[str, list[ExamTest]] = {}
    for text, names in listed.items():
        behind[text] = [each for test, each in tests.items() if test and is_named(test, names)]
        unseen = [
            name for name in names if not any(is_named(test, [name]) for test in (*tests, *exam.passed_before) if test)
        ]
        for name in unseen if unnamed else ():
            behind[text].append(
                unnamed[0].changed(name=name, outcome="struck" if name in exam.struck else unnamed[0].outcome)
            )
    covers_the_unnamed = any(each.name not in tests for its in behind.values() for each in its)
    claimed = [each for its in behind.values() for each in its]
    for name, test in tests.items():
        if test not in claimed and not (covers_the_unnamed and test in unnamed):
            behind.setdefault(short_name(name) or _ALL_TESTS, []).append(test)
    return [
        RequirementResult(
            text=text,
            by="asker" if text in criteria.bullets else "examiner",
            evidence=_evidence(
                its, is_struck=text in exam.struck, is_bullet=text in criteria.bullets, is_reviewed=is_reviewed
            ),
            tests=tuple(sorted(its, key=lambda each: each.outcome != "failed")[:MAX_NAMES]),
        )
        for text, its in behind.items()
    ]


def _evidence(tests: Sequence[ExamTest], *, is_struck: bool, is_bullet: bool, is_reviewed: bool) -> RequirementEvidence:
    outcomes = {each.outcome for each in tests}
    if is_struck or (outcomes == {"struck"} and not is_bullet):
        return "struck"
    return "failed" if "failed" in outcomes else "test" if "passed" in outcomes else "review" if is_reviewed else "none"


def exam_findings(
    criteria: Criteria, run: ExamRun | None, requirements: Sequence[RequirementResult]
) -> Iterator[Finding]:
    exam = criteria.exam
    if criteria.examiner and (exam is None or exam.problem):
        problem = exam.problem.rstrip(".") if exam else "it has not ended"
        yield Finding(
            kind="examiner_failed",
            message=f"The examiner `{criteria.examiner}` left no exam: {problem}.",
            effect="doubts",
        )
    elif exam and exam.tree and run is None:
        yield Finding(
            kind="exam_not_run", message="The exam was not run: it comes after the checks have passed.", effect="doubts"
        )
    elif run and not any(each.tests for each in requirements):
        yield Finding(
            kind="examiner_failed", message="None of the examiner's tests ran on the result.", effect="doubts"
        )
    failed = [each for each in requirements if each.evidence == "failed"]
    for requirement in failed[:_MAX_FAILURES]:
        assert run is not None
        tests = [each for each in requirement.tests if each.outcome == "failed"]
        yield Finding(
            kind="exam_failed",
            message=f"The exam fails for “{requirement.text}”: {some(each.name for each in tests)}. "
            "The work or the test is wrong.",
            correction="An examiner who read only the goal tested this requirement, and it is not met: "
            f"{requirement.text}\n"
            f"Observed:\n{tests[0].observed or 'a failure'}\n"
            "Meet it for any input. If the goal does not ask for it, change nothing and say why.",
            detail=f"{_source_of(tests[0].name, run)}\n\n{tests[0].observed}".strip(),
            is_private=True,
            effect="doubts",
            correctable=True,
        )
    if more := failed[_MAX_FAILURES:]:
        yield Finding(
            kind="exam_failed", message=f"The exam fails for {count(len(more), 'more requirement')}.", effect="doubts"
        )
    for requirement in (each for each in requirements if each.evidence == "none"):
        if requirement.by == "asker" and (run or not (exam and exam.tree)):
            message = f"No check covers this acceptance bullet: {requirement.text}"
            yield Finding(kind="bullet_unchecked", message=message, effect="doubts")
        elif run:
            message = f"No test that fails without the work shows this requirement: {requirement.text}"
            yield Finding(kind="requirement_unchecked", message=message, effect="doubts")


def _source_of(test: str, run: ExamRun) -> str:
    """Return a test's own lines, or else the file that has its name."""
    files = {path: text for path, text in run.sources.items() if short_name(test) in text or path.endswith(test)}
    for path, text in files.items():
        for function in parse(path, text.encode()).functions if language_of(path) else ():
            if is_test_named(test, function):
                return f"{path}:{function.line}\n{text_of(function.statement)}"
    return "\n".join(next(iter((files or run.sources).items()), ()))


def with_struck(
    criteria: Criteria, requirements: Sequence[RequirementResult], names: Sequence[str]
) -> tuple[Criteria, tuple[str, ...]]:
    """Take tests, requirements by their number, or `all` out of the exam. Also returns what that comes to."""
    if criteria.exam is None:
        raise InvalidInput("there is no exam to strike anything from")
    if WHOLE_EXAM in names:
        return criteria.changed(examiner=None, exam=None), ("everything",)
    numbered = {str(number): each for number, each in enumerate(requirements, 1) if each.by == "examiner"}
    tests, struck = [test.name for each in requirements for test in each.tests], list[str]()
    for name in names:
        if not (
            found := [numbered[name].text] if name in numbered else [each for each in tests if is_listed(each, [name])]
        ):
            raise InvalidInput(
                f"`{name[:200]}` is neither a test of the exam nor the number of one of its own requirements"
            )
        struck += found
    return criteria.changed(exam=criteria.exam.changed(struck=(*criteria.exam.struck, *struck))), tuple(struck)


def passing_files(
    store: SnapshotStore, exam: Exam | None, requirements: Sequence[RequirementResult]
) -> dict[str, Entry]:
    """Return the exam's files, but for those with a test that failed or was struck."""
    files = store.entries(exam.tree) if exam and exam.tree else {}
    contents = store.read_many(each.oid for each in files.values())
    bad = [
        test for each in requirements for test in each.tests if test.outcome != "passed" or each.evidence == "struck"
    ]
    names = [re.compile(rb"(?<!\w)%b(?!\w)" % re.escape(short_name(each.name).encode())) for each in bad]
    return {
        path: entry
        for path, entry in files.items()
        if not any(each.search(contents.get(entry.oid, b"")) for each in names)
    }
