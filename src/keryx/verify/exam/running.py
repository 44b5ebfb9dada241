"""Running an exam with the task's own commands, in a copy of its own, and telling its tests from the project's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from keryx.core.records import first_line
from keryx.snapshots.store import SnapshotStore
from keryx.verify.checks.command import CommandCheck
from keryx.verify.exam.names import files_with, parents_of
from keryx.verify.judge_run import CheckTrial
from keryx.verify.proof.trials import SuiteChecks
from keryx.verify.reports.failures import failure_texts
from keryx.verify.reports.selection import Selection, file_of
from keryx.verify.run import CheckRun

WHOLE_COMMAND = "all of: "
"""Begins the name that stands for the tests of a command that does not name them."""
_MAX_LINES_OBSERVED, _MAX_LINE = 5, 160
_MARGIN = re.compile(r"^\s*(?:[>E]\s)?\s*")
_NO_NEWS = re.compile(
    r"\W*$|(?:>\s*)?\d+\s*\||at |Hint: "  # blank lines, excerpts of the source, and stacks
    r"|File \"|Traceback|collection failure|def |self = |\w+Error$|Use -v |Full diff:|FAIL: |Ran \d+ test"  # Python
    r"|=== |--- |---- |thread '|note: run with|test .* FAILED$|failures:$"  # Go and Rust
    r"|# Subtest|not ok |error: \|-$|(?:duration_ms|type|location|failureType|code|name|operator|stack): "  # TAP
)
# An exam needs the outcome of each test, so its commands neither stop at a failure nor leave out names.
_EVERY_OUTCOME = (
    (re.compile(r"(\bpytest\b[^;&|]*?) (?:-[qsv]*x[qsv]*|--exitfirst|--maxfail[= ]\d+)(?!\S)"), r"\1"),
    (re.compile(r"(\b(?:go test|unittest)\b[^;&|]*?) (?:-f|--?failfast)(?!\S)"), r"\1"),
    (re.compile(r" --bail(?:[= ]\d+)?(?!\S)"), ""),
    (re.compile(r"(\bcargo test\b[^;&|]*?) (?:-q|--quiet)(?!\S)"), r"\1"),
    (re.compile(r"\bcargo (?:test|nextest run)(?!\S)(?![^;&|]*fail-fast)"), r"\g<0> --no-fail-fast"),
)


class _PastFailures(Selection):
    def environment(self) -> dict[str, str]:
        """Also take back a `-x` in pytest's settings."""
        env = super().environment()
        return env | {"PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} --maxfail=0".strip()}


@dataclass
class ExamRun:
    checks: SuiteChecks
    """With their runs on `tree`."""
    tree: str
    selection: Selection
    sources: Mapping[str, str]
    """The exam's files."""
    passed: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)
    """Each test with its output."""
    unnamed_failures: dict[str, str] = field(default_factory=dict)
    """Each stands for any number of tests: a file that does not load, or a whole command."""
    passed_commands: set[str] = field(default_factory=set)
    """Those that pass, and do not name their tests."""

    def observed(self, output: str) -> str:
        """Return the start of a failure's output, without any line of the exam."""
        own = [line.strip() for text in self.sources.values() for line in text.splitlines() if len(line.strip()) > 8]
        names = "|".join(re.escape(path.rpartition("/")[2]) for path in self.sources)
        lines = (_MARGIN.sub("", line).strip() for line in output.splitlines())
        kept: dict[str, None] = {}
        for line in lines:
            text = re.sub(rf"(?<!\S)\S*(?:{names})[:\d]*", "", line).strip()
            if not (_NO_NEWS.match(text) or any(each in line for each in own)):
                kept[first_line(text, _MAX_LINE)] = None
            if len(kept) == _MAX_LINES_OBSERVED:
                break
        return "\n".join(kept)


def sources_of(store: SnapshotStore, exam_tree: str) -> dict[str, str]:
    files = store.entries(exam_tree)
    contents = store.read_many(each.oid for each in files.values())
    return {path: contents.get(entry.oid, b"").decode(errors="replace") for path, entry in files.items()}


def run_exam(store: SnapshotStore, checks: SuiteChecks, tree: str, exam_tree: str) -> ExamRun:
    """Add an exam to a tree and run it. `checks` have their runs without it."""
    sources, tree = sources_of(store, exam_tree), store.edit(tree, store.entries(exam_tree))
    checks = SuiteChecks(checks.suite, [_for_an_exam(each) for each in checks.trials if not each.reach.only_reads])
    run = _run(checks, tree, _PastFailures(files=frozenset(sources)), sources)
    if run.passed or run.failed or any(not name.startswith(WHOLE_COMMAND) for name in run.unnamed_failures):
        return run
    # A command may not take a selection, or may name its files from another folder.
    return _run(checks, tree, _PastFailures(), sources)


def _for_an_exam(trial: CheckTrial) -> CheckTrial:
    if not isinstance(trial.check, CommandCheck):
        return trial
    command = trial.check.run
    for pattern, replacement in _EVERY_OUTCOME:
        command = pattern.sub(replacement, command)
    return replace(trial, check=trial.check.changed(run=command))


def _run(checks: SuiteChecks, tree: str, selection: Selection, sources: Mapping[str, str]) -> ExamRun:
    runs = list(zip(checks.trials, checks.on(tree, selection, "the exam"), strict=True))
    with_runs = SuiteChecks(checks.suite, [replace(trial, result=run) for trial, run in runs])
    exam = ExamRun(with_runs, tree, selection, sources)
    for trial, run in runs:
        command, tests = WHOLE_COMMAND + trial.check.label, run.tests
        is_named = tests is not None and bool(tests.outcomes) and not tests.unnamed_passed
        if run.green and not is_named:
            exam.passed_commands.add(command)
        elif trial.result.green and not run.green and (not is_named or run.limit or (tests and tests.damage)):
            exam.unnamed_failures[command] = _end_of(run)
        if tests is None or not is_named:
            continue
        own = {name for name in tests.outcomes if _is_the_exams(name, trial, sources)}
        texts, unloadable = failure_texts(tests, run.output), tests.named("unloadable")
        failed = (own & run.failing) - unloadable
        failed -= parents_of(failed)  # those fail only because their subtests do
        exam.passed |= own & run.passing
        exam.skipped |= own & tests.named("skipped")
        exam.failed |= {name: texts.get(name) or _end_of(run) for name in failed}
        exam.unnamed_failures |= {
            name: texts.get(name) or _end_of(run) for name in unloadable - (trial.result.failing - own)
        }
    exam.passed -= exam.failed.keys()
    return exam


def _is_the_exams(test: str, without: CheckTrial, sources: Mapping[str, str]) -> bool:
    """Whether a test is the exam's, and neither the project's nor one that the worker wrote beside its source."""
    if without.base and without.base.tests and test in without.base.tests.outcomes:
        return False
    if re.search(r"\.(py|rs|[cm]?[jt]sx?)$", file := file_of(test)):  # cargo writes a target before the file
        return any(f"/{path}".endswith((f"/{file}", f"/{file.partition(' ')[2]}")) for path in sources)
    known = without.result.tests
    is_new = known is not None and not (known.unnamed_passed or known.stopped_at_a_failure or test in known.outcomes)
    return (is_new and " doc::" not in test) or bool(files_with(test, sources))


def _end_of(run: CheckRun) -> str:
    return run.reason or "\n".join(run.output.strip().splitlines()[-4 * _MAX_LINES_OBSERVED :])
