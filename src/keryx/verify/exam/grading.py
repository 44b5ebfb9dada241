"""Each requirement with its evidence, and the doubts that follow. An exam alone never refutes."""

from collections.abc import Iterator, Sequence

from keryx.core.errors import InvalidInput
from keryx.snapshots.records import Entry
from keryx.snapshots.store import SnapshotStore
from keryx.verify.compare import is_listed
from keryx.verify.exam.names import TestIndex, files_with, parents_of
from keryx.verify.exam.running import WHOLE_COMMAND, ExamRun, sources_of
from keryx.verify.findings import Finding, count, some
from keryx.verify.proof.trials import WHOLE_CHECK
from keryx.verify.records import MAX_NAMES, ExamTest, RequirementEvidence, RequirementResult
from keryx.verify.reports.failures import short_name
from keryx.verify.reports.results import WHOLE_RUN
from keryx.verify.requirements import Criteria, Exam
from keryx.verify.syntax.nodes import text_of
from keryx.verify.syntax.source import is_test_named, language_of, parse

WHOLE_EXAM = "all"
_ALL_TESTS = "the examiner's tests"
_MAX_FAILURES = 10


def graded(criteria: Criteria, run: ExamRun | None, *, is_reviewed: bool) -> list[RequirementResult]:
    """List the acceptance bullets, the examiner's requirements, and one for each test that neither names."""
    exam = criteria.exam or Exam()
    tests = _counted_tests(exam, run) if run else {}
    index = TestIndex([*tests, *exam.passed_before])
    behind: dict[str, list[str]] = {text: [] for text in criteria.bullets}
    for each in exam.requirements:
        found = (test for name in each.tests for test in index.find(name))
        behind[each.text] = [test for test in dict.fromkeys(found) if test in tests]
    listed = {test for its in behind.values() for test in its}
    listed |= {each for each in parents_of(listed) if each in tests and tests[each].outcome == "passed"}
    for test in (each for each in tests if each not in listed):
        behind.setdefault(short_name(test), []).append(test)

    def result(text: str, its: list[ExamTest]) -> RequirementResult:
        is_bullet = text in criteria.bullets
        return RequirementResult(
            text=text,
            by="asker" if is_bullet else "examiner",
            evidence=_evidence(its, is_struck=text in exam.struck, is_bullet=is_bullet, is_reviewed=is_reviewed),
            tests=tuple(sorted(its, key=lambda each: each.outcome != "failed")[:MAX_NAMES]),
        )

    return [result(text, [tests[name] for name in its]) for text, its in behind.items()]


def proving_tests(criteria: Criteria, run: ExamRun) -> set[str]:
    """Return the tests that failed without the work and pass with it, as `run` names them."""
    standing = (each for each in graded(criteria, run, is_reviewed=False) if each.evidence != "struck")
    passed = {test.name for each in standing for test in each.tests if test.outcome == "passed"}
    return {name if name in run.passed else WHOLE_CHECK for name in passed}


def _counted_tests(exam: Exam, run: ExamRun) -> dict[str, ExamTest]:
    """Grade the tests that did not pass on the base. One that the base's run did not get to shows nothing."""
    named_before = {name for name in exam.failed_before if name != WHOLE_RUN and not name.startswith(WHOLE_COMMAND)}
    has_unnamed = len(named_before) < len(exam.failed_before)
    passed = {name for name in run.passed if has_unnamed or name in named_before}
    failures = dict.fromkeys(run.skipped, "It was skipped.") | run.failed
    unseen = _unseen(exam, run, named_before, has_unnamed=has_unnamed)
    if has_unnamed and run.passed_commands.issuperset(exam.failed_before):
        passed |= unseen or {_ALL_TESTS}
    elif unseen:
        failures |= dict.fromkeys(unseen, next(iter(run.unnamed_failures.values()), "It was never reached."))
    else:
        failures |= run.unnamed_failures
    tests = [ExamTest(name=name, outcome="passed") for name in sorted(passed)]
    tests += (ExamTest(name=name, outcome="failed", observed=run.observed(failures[name])) for name in sorted(failures))
    return {
        each.name: each.changed(outcome="struck", observed="") if each.name in exam.struck else each
        for each in tests
        if each.name not in exam.passed_before
    }


def _unseen(exam: Exam, run: ExamRun, named_before: set[str], *, has_unnamed: bool) -> set[str]:
    """Return the tests that the run says nothing of. Those that the base's run did not name are known from the list."""
    seen = {*run.passed, *run.skipped, *run.failed}
    unseen = named_before - seen - parents_of(seen)
    known = TestIndex([*seen, *unseen, *exam.passed_before])
    listed = (name for each in exam.requirements for name in each.tests if has_unnamed)
    return unseen | {name for name in listed if not known.find(name) and files_with(name, run.sources)}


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
        message = "The exam was not run: it needs a change that passes the checks as they were."
        yield Finding(kind="exam_not_run", message=message, effect="doubts")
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
    files = {path: run.sources[path] for path in files_with(test, run.sources)}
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
    """Return the exam's files, but for those with a test that failed or was struck. None if no test passed."""
    if exam is None or exam.tree is None or not any(each.evidence == "test" for each in requirements):
        return {}
    sources = sources_of(store, exam.tree)
    bad = (
        test for each in requirements for test in each.tests if test.outcome != "passed" or each.evidence == "struck"
    )
    left_out = {path for test in bad for path in files_with(test.name, sources) or sources}
    return {path: entry for path, entry in store.entries(exam.tree).items() if path not in left_out}
