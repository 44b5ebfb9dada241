"""Running an exam with the task's own commands, in a copy of its own, and telling its tests from the project's."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from keryx.core.records import first_line
from keryx.snapshots.store import SnapshotStore
from keryx.verify.compare import is_listed
from keryx.verify.proof.trials import EVERY_TEST, WHOLE_CHECK, Runs, SuiteChecks, file_of
from keryx.verify.reports.failures import failure_texts, short_name
from keryx.verify.reports.selection import Selection
from keryx.verify.run import CheckRun

_MAX_LINES_OBSERVED, _MAX_LINE = 5, 160
_MARGIN = re.compile(r"^\s*(?:[>E]\s|(?:>\s*)?\d+\s*\|)?\s*")
_NO_NEWS = re.compile(r"at |File \"|Traceback|Hint: |=== |--- |collection failure|def |\w+Error$|\W*$")


@dataclass(frozen=True)
class ExamRun:
    checks: SuiteChecks
    """With their runs on `tree`."""
    tree: str
    selection: Selection
    sources: Mapping[str, str]
    """The exam's files."""
    passed: frozenset[str]
    failed: Mapping[str, str]
    """Each test with its output."""
    unnamed: frozenset[str]
    """Those of `failed` that stand for any number of tests: a file that does not load, or a check that names none."""

    def observed(self, test: str) -> str:
        """Return the start of a failure's output, without any line of the exam."""
        own = [line.strip() for text in self.sources.values() for line in text.splitlines() if len(line.strip()) > 8]
        names = "|".join(re.escape(path.rpartition("/")[2]) for path in self.sources)
        text = re.sub(rf"\S*(?:{names})[:\d]*", "", self.failed.get(test, ""))
        lines = (_MARGIN.sub("", line).strip() for line in text.splitlines())
        kept = (line for line in lines if not _NO_NEWS.match(line) and not any(each in line for each in own))
        return "\n".join(first_line(line, _MAX_LINE) for line in list(dict.fromkeys(kept))[:_MAX_LINES_OBSERVED])


def run_exam(store: SnapshotStore, checks: SuiteChecks, tree: str, exam_tree: str) -> ExamRun:
    """Add an exam to a tree and run it. `checks` have their runs without it."""
    files = store.entries(exam_tree)
    contents = store.read_many(each.oid for each in files.values())
    sources = {path: contents.get(entry.oid, b"").decode(errors="replace") for path, entry in files.items()}
    tree = store.edit(tree, files)
    checks = SuiteChecks(checks.suite, [each for each in checks.trials if not each.reach.only_reads])
    run = _outcomes(checks, tree, Selection(files=frozenset(files)), sources)
    # A command may not take a selection, or may name its files from another folder.
    return (
        run
        if (run.passed or run.failed) and WHOLE_CHECK not in run.unnamed
        else _outcomes(checks, tree, EVERY_TEST, sources)
    )


def _outcomes(checks: SuiteChecks, tree: str, selection: Selection, sources: Mapping[str, str]) -> ExamRun:
    runs: Runs = checks.on(tree, selection)
    passed, failed, unnamed = set[str](), dict[str, str](), set[str]()
    for trial, run in zip(checks.trials, runs, strict=True):
        if run.tests is None or run.tests.unnamed_passed or not run.tests.outcomes:
            if trial.result.green and not run.green:
                failed[WHOLE_CHECK] = _end_of(run)
                unnamed.add(WHOLE_CHECK)
            elif run.green and not selection:
                passed.add(WHOLE_CHECK)
            continue
        known = trial.base.tests.outcomes if trial.base and trial.base.tests else {}
        own = {name for name in run.tests.outcomes if _is_in(sources, name, is_new=name not in known)}
        unloadable = run.tests.named("unloadable") - (trial.result.failing - own)
        texts = failure_texts(run.tests, run.output)
        passed |= own & run.passing
        failed |= {name: texts.get(name) or _end_of(run) for name in (own & run.failing) | unloadable}
        unnamed |= unloadable
    with_runs = [replace(trial, result=run) for trial, run in zip(checks.trials, runs, strict=True)]
    if passed - {WHOLE_CHECK} or failed:
        passed.discard(WHOLE_CHECK)
    return ExamRun(
        SuiteChecks(checks.suite, with_runs),
        tree,
        selection,
        sources,
        frozenset(passed - failed.keys()),
        failed,
        frozenset(unnamed),
    )


def _is_in(sources: Mapping[str, str], test: str, *, is_new: bool) -> bool:
    """Whether a test is the exam's: by its file, or by its name where ids have no file."""
    if re.search(r"\.(py|[cm]?[jt]sx?)$", file := file_of(test)):
        return any(f"/{path}".endswith(f"/{file}") for path in sources)
    name = re.compile(rf"(?<!\w){re.escape(short_name(test))}(?!\w)")
    return is_new and any(map(name.search, sources.values()))


def _end_of(run: CheckRun) -> str:
    return run.reason or "\n".join(run.output.strip().splitlines()[-2 * _MAX_LINES_OBSERVED :])


def is_named(test: str, names: Iterable[str]) -> bool:
    """Whether a test's id is among names that an examiner or a person wrote, whole or in part."""
    return any(is_listed(test, [name]) or short_name(test) == short_name(name) for name in names)
