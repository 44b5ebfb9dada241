"""Grades claims that tests pass, that it builds or that it works, against the tool log and Keryx's own runs.

A contradiction by Keryx's own runs refutes the task.
"""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from keryx.shell.programs import PROGRAMS, Role, basename, without_module_flag
from keryx.shell.syntax import innermost_commands
from keryx.transcripts.parsing import edit_targets
from keryx.verify.claims.activity import Activity, LoggedEdit, LoggedRun, TestCounts, combined
from keryx.verify.claims.report import Grading, PassClaim
from keryx.verify.claims.roles import (
    CONFIG_SUFFIXES,
    SOURCE_SUFFIXES,
    is_helper_script,
    is_test_file,
    role_of,
    stands_alone,
    suffix,
)
from keryx.verify.records import Grade

_BUILD_FILES = ("Makefile", "makefile", "CMakeLists.txt", "package.json")


class LogGrader:
    def __init__(self, activity: Activity, failure_admitted: bool) -> None:
        self._activity = activity
        self._failure_admitted = failure_admitted
        self._work = [edit for edit in activity.edits if _is_work(edit)]
        patched = [edit.path for edit in self._work if edit.in_place and suffix(edit.path) == "py"]
        names = {part.removesuffix(".py") for path in patched for part in path.split("/") if part}
        modules = frozenset(names | _modules_in(activity) if patched else ())
        self._runs = [run for run in activity.runs if not (patched and _tests_a_copy(run, names, modules))]
        real = {run.order for run in self._runs}
        self._copies = [run for run in activity.runs if run.order not in real]

    @property
    def changed_code(self) -> bool:
        return bool(self._work)

    @cached_property
    def totals(self) -> set[int]:
        """Return every count of tests that the log shows, for one run or for consecutive ones together."""
        runs = {(run.call, run.reading.tallies): run for run in self._activity.runs if run.tally}.values()
        totals = {total for run in runs for tally in run.reading.tallies for total in tally.totals()}
        passed = 0
        for tally in filter(None, (run.tally for run in reversed(runs))):
            passed += tally.passed
            totals |= {passed, *tally.totals()}
        return totals

    @cached_property
    def test_runs(self) -> list[LoggedRun]:
        return [run for run in self._runs if run.role == "test" or (run.role == "program" and run.tally)]

    def tests_pass(self, claim: PassClaim) -> Grading:
        judgement = self._tests if not claim.subset else self._some_tests
        last = next((run for run in reversed(self.test_runs) if run.tally), None)
        count = claim.count
        if judgement.grade != "supported" or not last or count is None or not self.all_runs_counted:
            return judgement
        if count in self.totals or (claim.subset and count < max(self.totals)):
            return judgement
        return _about(last, "contradicted", f"the report counts {count:,}; the run shows {last.tally}")

    @cached_property
    def all_runs_counted(self) -> bool:
        return all(run.tally or run.outcome == "not_started" for run in self.test_runs)

    @cached_property
    def _some_tests(self) -> Grading:
        edits = [edit for edit in self._activity.edits if edit.in_place and is_test_file(edit.path)]
        last_edit = max(self._work[-1:] + edits[-1:], key=lambda edit: edit.order, default=None)
        started = [run for run in self.test_runs if run.outcome != "not_started"]
        if started and (not last_edit or started[-1].order > last_edit.order):
            return self._latest(started, last_edit, "test run")
        # People also call it a test when a script checks an example.
        checks = [run for run in self._runs if run.role == "test" or (run.role == "program" and _checks(run))]
        return self._latest(checks, last_edit, "test run")

    @cached_property
    def _tests(self) -> Grading:
        judgement = self._some_tests
        return (self._failure_left_behind if judgement.grade == "supported" else None) or judgement

    @cached_property
    def _failure_left_behind(self) -> Grading | None:
        """Contradict the claim if a suite failed and only narrower runs followed."""
        since = self._work[-1].order if self._work else 0
        since = max([since, *(edit.order for edit in self._activity.edits if is_test_file(edit.path))])
        widest = 0
        for run in reversed(self.test_runs):
            if run.order < since or self._failure_admitted:
                break
            if run.tally and run.tally.failed and run.outcome == "failed" and widest < sum(run.tally[:2]):
                return _about(run, "contradicted", "this run had failures, and no run as wide passed after it")
            widest = max(widest, sum(run.tally[:2]) if run.tally else 0)
        return None

    @cached_property
    def builds(self) -> Grading:
        # Nothing runs without having been built, and many compilers go by names that no list has.
        return self._by_role(("build", "program", "test"), "build")

    @cached_property
    def lint_clean(self) -> Grading:
        return self._by_role(("lint",), "lint or type check")

    @cached_property
    def works(self) -> Grading:
        last_edit = self._work[-1] if self._work else None
        build_is_the_work = all(suffix(edit.path) not in SOURCE_SUFFIXES for edit in self._work)
        roles = ("test", "program", "build") if build_is_the_work else ("test", "program")
        runs = [run for run in self._runs if run.role in roles]
        if not self._work and not runs:
            return self._without_runs()
        own = [run for run in runs if last_edit and basename(run.script) == basename(last_edit.path)]
        if own and all(run.outcome == "failed" for run in own):
            runs = own  # Whatever else ran later, the program itself never worked.
        judgement = self._latest(runs, last_edit, "run of the code" if last_edit else "run", lenient=True)
        return (self._failure_left_behind if judgement.grade == "supported" else None) or judgement

    @cached_property
    def fixed(self) -> Grading:
        """Grade a claim of a fix, which needs a change as well as a run."""
        if not self._activity.edits:
            for position, call in enumerate(self._activity.transcript.calls):
                if edit_targets(call.name, call.arguments):
                    return Grading("unproven", "no edit succeeded", evidence=call.output, call=position)
            if all(role_of(argv) == "read" for _, argv in self._activity.commands):
                return Grading("unproven", "the log shows no change")
        return self.works

    def _by_role(self, roles: tuple[Role, ...], noun: str) -> Grading:
        last_edit = self._work[-1] if self._work else None
        runs = [run for run in self._runs if run.role in roles]
        own = [run for run in runs if run.role == roles[0] and (not last_edit or run.order > last_edit.order)]
        return self._latest(own or runs, last_edit, noun, lenient=not own)

    def _without_runs(self) -> Grading:
        """Grade work on prose or data, where there may be nothing to run."""
        calls = self._activity.transcript.calls
        done = [place for place, call in enumerate(calls) if call.status == "ok" and (call.edited or call.command)]
        done = done or [edit.call for edit in self._activity.edits]
        if not done:
            return Grading("unproven", "no edit or command in the log succeeded")
        call = calls[done[-1]]
        quote = f"$ {call.command}" if call.command else f"{call.name} {' '.join(call.edited)}"
        return Grading("supported", "no code was changed, and the steps succeeded", evidence=quote, call=done[-1])

    def _latest(self, runs: list[LoggedRun], edit: LoggedEdit | None, noun: str, lenient: bool = False) -> Grading:
        """Grade by the last run since `edit`. `lenient` takes output with no sign of failure as success."""
        since = edit.order if edit else 0
        fresh = [run for run in runs if run.order > since]
        started = [run for run in fresh if run.outcome != "not_started"]
        if not started:
            return self._no_fresh_run(runs, fresh, edit, noun)
        last = started[-1]
        if last.outcome == "failed":
            if self._failure_admitted and any(run.outcome == "passed" or _some_passed(run) for run in started):
                return _about(last, "supported", f"the last {noun} had failures, which the report admits")
            return _about(last, "contradicted", f"the last {noun} failed")
        if last.outcome == "passed" or (lenient and (last.reading.last_line or last.role == "program")):
            return _about(last, "supported", f"the last {noun} shows no failure, and no edit followed it")
        if last.outcome == "hidden":
            return _about(last, "unproven", f"a pipe or a later command hid the exit code of the last {noun}")
        return _about(last, "unproven", f"the log has no outcome for the last {noun}")

    def _no_fresh_run(
        self, runs: list[LoggedRun], fresh: list[LoggedRun], edit: LoggedEdit | None, noun: str
    ) -> Grading:
        if fresh:
            return _about(fresh[-1], "unproven", f"the last {noun} could not start")
        if edit and self._copies and self._copies[-1].order > edit.order:
            return _about(self._copies[-1], "unproven", f"the script that was run does not load {edit.path}")
        if edit and runs:
            return _about(runs[-1], "unproven", f"the last {noun} came before the last edit of {edit.path}")
        if edit:
            return Grading("unproven", f"the log has no {noun}", evidence=f"edited {edit.path}", call=edit.call)
        return Grading("unproven", f"the log has no {noun}")


def _about(run: LoggedRun, grade: Grade, reason: str) -> Grading:
    return Grading(grade, reason, "transcript", run.quote(), run.call)


def _is_work(edit: LoggedEdit) -> bool:
    """Whether the edit changes how the product behaves."""
    is_code = suffix(edit.path) in SOURCE_SUFFIXES | CONFIG_SUFFIXES or basename(edit.path) in _BUILD_FILES
    if edit.in_place:
        return is_code and not is_test_file(edit.path)
    return is_code and not is_helper_script(edit.path) and edit.path.rpartition("/")[0] != "/tmp"


def _modules_in(activity: Activity) -> set[str]:
    """Return the Python modules that the log lists or edits, through which a script could reach the change."""
    calls = activity.transcript.calls
    listings = (call.output for call in calls if "Traceback" not in call.output)
    texts = (*listings, *(edit.path for edit in activity.edits))
    names = {name for text in texts for name in re.findall(r"\b(\w{1,80})\.py\b", text[:100_000])}
    return names - sys.stdlib_module_names


def _tests_a_copy(run: LoggedRun, changed_names: set[str], modules: frozenset[str]) -> bool:
    in_python = run.program.startswith("python") or suffix(run.script) == "py"
    is_project = basename(run.script).removesuffix(".py") in changed_names
    return in_python and bool(run.source) and not is_project and stands_alone(run.source, modules)


def _checks(run: LoggedRun) -> bool:
    text = f"{run.command[:200]} {run.source[-2000:]} {run.reading.last_line}".lower()
    return bool(run.reading.success) or any(word in text for word in ("test", "assert", "verif", "expect"))


def _some_passed(run: LoggedRun) -> bool:
    return run.tally is not None and run.tally.passed > 0


@dataclass(frozen=True)
class Rerun:
    """One of Keryx's own check runs on the result. Counts are None when it ran no recognisable tests."""

    command: str
    exit_code: int | None
    passed: int | None
    failed: int | None
    skipped: int | None
    failing: tuple[str, ...]
    known_failing: tuple[str, ...] = ()
    """Failures that the task declared as known."""
    subtotals: frozenset[int] = frozenset()
    """Other true counts: the tests that were added, that were fixed, and that each file has."""


@dataclass(frozen=True)
class Facts:
    """What Keryx itself knows of a task, to grade its report against."""

    workspace: str
    """The absolute root, as the agent saw it."""
    files: frozenset[str]
    """Relative paths in the result snapshot, which leaves out ignored files."""
    changed: Mapping[str, Literal["added", "modified", "deleted"]]
    reruns: tuple[Rerun, ...]
    denied: tuple[str, ...]
    """What Keryx refused: a command, or `edit PATH, PATH`."""
    is_ignored: Callable[[str], bool]
    has_commit: Callable[[str], bool | None]
    """None when Keryx cannot tell."""
    denied_lately: tuple[str, ...] = ()
    """The commands and edits that a report of success has to mention."""
    not_done: tuple[str, ...] = ()
    """Other steps that did not finish, each as a clause."""


def tests_pass(
    claim: PassClaim, text: str, reruns: tuple[Rerun, ...], log: LogGrader, admitted: bool, log_is_whole: bool
) -> Grading | None:
    """Grade a claim that tests pass; None if the re-runs do not tell. `admitted`: the report mentions failures."""
    counted = [rerun for rerun in reruns if rerun.passed is not None or rerun.failed is not None]
    named_tools = _ecosystems([word.strip("`.,:()") for word in text.lower().split() if word != "go"])
    counted = [rerun for rerun in counted if not _disjoint(named_tools, _ecosystems(_programs(rerun)))]
    if not counted:
        return by_exit_code(reruns, "test")
    failing = [rerun for rerun in counted if rerun.failed]
    if failing and not admitted and (against := _against_failures(claim, failing, log)):
        return against
    if claim.count is not None and (against := _against_count(claim, claim.count, counted, log, log_is_whole)):
        return against
    if failing or any(rerun.exit_code != 0 or not rerun.passed for rerun in counted):
        return None
    return _about_rerun(counted[0], "supported", "the tests pass in Keryx's re-run")


def by_exit_code(reruns: tuple[Rerun, ...], role: Role | None = None) -> Grading | None:
    """Grade a claim by exit codes. They never contradict it, since the cause may be the environment."""
    relevant = [rerun for rerun in reruns if role is None or role in _roles(rerun)]
    for rerun in relevant:
        if rerun.exit_code != 0 and not _only_known_failures(rerun):
            return _about_rerun(rerun, "unproven", "Keryx's re-run did not pass")
    return _about_rerun(relevant[0], "supported", "Keryx's re-run passed") if relevant else None


def _against_failures(claim: PassClaim, failing: list[Rerun], log: LogGrader) -> Grading | None:
    if claim.subset:
        for rerun in failing:
            for test in rerun.failing:
                if claim.named and all(_is_within(test, name) for name in claim.named):
                    grade: Grade = "unproven" if _is_narrowed(claim, log) else "contradicted"
                    return _about_rerun(rerun, grade, f"{test} fails in Keryx's re-run")
        return None
    rerun = next((rerun for rerun in failing if not _only_known_failures(rerun)), failing[0])
    stated = f"{claim.count:,} tests" if claim.count is not None else "the tests"
    reason = f"the report says that {stated} pass; Keryx's re-run shows {_counts(rerun)}"
    if _meant_other_tests(claim, rerun, log):
        return _about_rerun(rerun, "unproven", f"{reason}; the agent ran other tests, or fewer")
    return _about_rerun(rerun, "contradicted", reason)


def _meant_other_tests(claim: PassClaim, rerun: Rerun, log: LogGrader) -> bool:
    tally = _tally(rerun)
    if claim.count == tally.passed and not claim.says_all:
        return True
    green = [run for run in log.test_runs if run.outcome == "passed"]
    if not green or log.tests_pass(claim).grade != "supported":
        return False
    if _disjoint(_ecosystems([green[-1].program]), _ecosystems(_programs(rerun))):
        return True
    return _only_known_failures(rerun) or (claim.count is not None and claim.count in log.totals - {sum(tally[:2])})


def _is_narrowed(claim: PassClaim, log: LogGrader) -> bool:
    """Whether the claim may be about only some of the tests in the file that it names."""
    return not claim.says_all or claim.count is not None or log.tests_pass(claim).grade == "supported"


def _against_count(
    claim: PassClaim, count: int, reruns: list[Rerun], log: LogGrader, log_is_whole: bool
) -> Grading | None:
    tallies = tuple(map(_tally, reruns))
    totals = log.totals.union(*(tally.totals() for tally in (*tallies, combined(tallies))))
    fewer = count < max(totals)
    if count in totals or (claim.subset and fewer) or any(count in rerun.subtotals for rerun in reruns):
        return None
    reason = f"the report counts {count:,} tests; Keryx's re-run shows {_counts(reruns[0])}"
    unseen_run = not log.all_runs_counted or (not log_is_whole and fewer and not claim.says_all)
    if claim.subset or unseen_run:
        return _about_rerun(reruns[0], "unproven", reason)
    return _about_rerun(reruns[0], "contradicted", f"{reason}, and no run in the log gave that number")


def _is_within(test: str, name: str) -> bool:
    parts = set(test.replace("::", "/").replace(".", "/").split("/"))
    return set(name.removesuffix(".py").replace("::", "/").replace(".", "/").split("/")) - {""} <= parts


def _only_known_failures(rerun: Rerun) -> bool:
    known = set(rerun.known_failing)
    return bool(known) and set(rerun.failing) <= known and (rerun.failed or 0) <= len(known)


def _tally(rerun: Rerun) -> TestCounts:
    return TestCounts(rerun.passed or 0, rerun.failed or 0, rerun.skipped or 0)


def _counts(rerun: Rerun) -> str:
    return f"{_tally(rerun)} of {sum(_tally(rerun)):,}"


def _argvs(rerun: Rerun) -> list[list[str]]:
    return [without_module_flag(command.argv) for command in innermost_commands(rerun.command) if command.argv]


def _programs(rerun: Rerun) -> list[str]:
    return [basename(argv[0]) for argv in _argvs(rerun)]


def _roles(rerun: Rerun) -> set[Role]:
    return set(map(role_of, _argvs(rerun)))


def _ecosystems(programs: list[str]) -> set[str]:
    tools = {name: PROGRAMS[name] for name in programs if name in PROGRAMS}
    return {tool.ecosystem or name for name, tool in tools.items() if tool.ecosystem or tool.role == "test"}


def _disjoint(some: set[str], others: set[str]) -> bool:
    return bool(some and others and not some & others)


def _about_rerun(rerun: Rerun, grade: Grade, reason: str) -> Grading:
    result = _counts(rerun) if rerun.passed is not None else f"exit code {rerun.exit_code}"
    return Grading(grade, reason, "rerun", "\n".join((f"$ {rerun.command}", result, *rerun.failing[:3])))
