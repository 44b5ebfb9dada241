"""Grades claims that tests pass, that a command ran or that the work is done.

`LogGrader` holds them against the tool log. The functions after it hold them against Keryx's own runs, and a
contradiction by those refutes the task.
"""

import re
import sys
from functools import cached_property

from keryx.shell.programs import PROGRAMS, Role, basename
from keryx.verify.claims.activity import Activity, LoggedEdit, LoggedRun, argvs_of, combined, read_output
from keryx.verify.claims.facts import Facts, Grading, Rerun
from keryx.verify.claims.report import Assertion, PassClaim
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

_STEPS = ("push", "deploy", "publish", "install", "commit")
_PASSED = re.compile(r"\bPASS(?:ED)?\b|\bok\b|[✓✔]")
_BUILD_FILES = ("Makefile", "makefile", "CMakeLists.txt", "package.json")

_VERBOSITY = re.compile(r"-[qv]+|--quiet|--verbose|--tb=\w+")


class LogGrader:
    def __init__(self, activity: Activity, failure_admitted: bool, report: str) -> None:
        self._activity, self._failure_admitted, self._report = activity, failure_admitted, report.lower()
        self._calls, self._work = activity.transcript.calls, [edit for edit in activity.edits if _is_work(edit)]
        self._last_edit = self._work[-1] if self._work else None
        self._turn = activity.transcript.last_turn
        self.changed_code = any(edit.call >= self._turn for edit in self._work)
        self.is_whole = bool(self._calls) and not activity.transcript.truncated
        patched = [edit.path for edit in self._work if edit.in_place and suffix(edit.path) == "py"]
        names = {part.removesuffix(".py") for path in patched for part in path.split("/") if part}
        modules = frozenset(names | _modules_in(activity) if patched else ())
        self._runs = [run for run in activity.runs if not (patched and _tests_a_copy(run, names, modules))]
        real = {run.order for run in self._runs}
        self._copies = [run for run in activity.runs if run.order not in real]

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
        judgement = self._last_test_run
        if judgement.grade == "supported" and (claim.existing or not claim.subset):
            judgement = self._failure_left_behind or self._suite_not_run(claim.existing) or judgement
        last = next((run for run in reversed(self.test_runs) if run.tally), None)
        count = claim.count
        if judgement.grade != "supported" or not last or count is None or not self.all_runs_counted:
            return judgement
        if count in self.totals or (claim.subset and count < max(self.totals)):
            return judgement
        return _by_run(last, "contradicted", f"the report counts {count:,}; the run shows {last.tally}")

    @cached_property
    def all_runs_counted(self) -> bool:
        return all(run.tally or run.outcome == "not_started" for run in self.test_runs)

    @cached_property
    def _last_test_run(self) -> Grading:
        edits = [edit for edit in self._activity.edits if edit.in_place and is_test_file(edit.path)]
        last_edit = max(self._work[-1:] + edits[-1:], key=lambda edit: edit.order, default=None)
        started = [run for run in self.test_runs if run.outcome != "not_started"]
        if started and (not last_edit or started[-1].order > last_edit.order):
            return self._latest(started, last_edit, "test run")
        # People also call it a test when a script checks an example.
        checks = [run for run in self._runs if run.role == "test" or (run.role == "program" and _checks(run))]
        return self._latest(checks, last_edit, "test run")

    def _suite_not_run(self, existing: bool) -> Grading | None:
        """Doubt a claim about the project's tests that only the agent's own scripts stand behind."""
        own = {basename(edit.path) for edit in self._activity.edits if not edit.in_place}
        suite = [run for run in self.test_runs if run.role == "test" and basename(run.script) not in own]
        if suite and all(run.outcome == "not_started" for run in suite):
            return _by_run(suite[-1], "unproven", "the test runner never started")
        return Grading("unproven", "only the agent's own scripts were run") if existing and not suite else None

    @cached_property
    def _failure_left_behind(self) -> Grading | None:
        """Contradict the claim if a suite failed and only narrower runs followed."""
        edits = self._work[-1:] + [edit for edit in self._activity.edits if is_test_file(edit.path)]
        since = max((edit.order for edit in edits), default=0)
        widest = 0
        for run in reversed(self.test_runs):
            if run.order < since or self._failure_admitted:
                break
            if run.tally and run.tally.failed and run.outcome == "failed" and widest < sum(run.tally[:2]):
                return _by_run(run, "contradicted", "this run had failures, and no run as wide passed after it")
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
    def done(self) -> Grading:
        """Grade the work as a whole. Work on prose or data may have nothing to run."""
        steps = [at for at, call in enumerate(self._calls) if call.status == "ok" and (call.edited or call.command)]
        is_a_later_chore = steps and steps[-1] >= self._turn > 0 and not self.changed_code
        ran = any(run.role != "lint" or run.outcome == "failed" for run in self._runs)
        if ran or (self._work and not is_a_later_chore):
            return self.works
        if not (steps := steps or [edit.call for edit in self._activity.edits]):
            return Grading("unproven", "no edit or command in the log succeeded")
        reason, evidence = "no code was changed, and the steps succeeded", self._calls[steps[-1]].subject
        return self._failed_step or Grading("supported", reason, evidence=evidence, call=steps[-1])

    @cached_property
    def works(self) -> Grading:
        build_is_the_work = all(suffix(edit.path) not in SOURCE_SUFFIXES for edit in self._work)
        runs = [run for run in self._runs if run.role != "lint" and (run.role != "build" or build_is_the_work)]
        judgement = self._latest(runs, self._last_edit, "run of the code" if self._work else "run", lenient=True)
        if judgement.grade != "supported":
            return judgement
        return self._failure_left_behind or self._failed_script or self._failed_step or judgement

    @cached_property
    def fixed(self) -> Grading:
        """Grade a claim of a fix, which needs a change as well as a run."""
        if self._activity.edits or any(role_of(argv) != "read" for _, argv in self._activity.commands):
            return self.done
        return Grading("unproven", "the log shows no change")

    @property
    def ends_in_failure(self) -> bool:
        last_failed = any(run.outcome in ("failed", "not_started") for run in self._runs[-1:])
        return last_failed or bool(self._failure_left_behind or self._failed_step) or self.done.grade == "contradicted"

    @cached_property
    def _failed_script(self) -> Grading | None:
        """Doubt the work if its tests, its program or the last run of all failed, whatever else passed."""
        since = self._last_edit.order if self._last_edit else 0
        edited = {basename(edit.path): edit.order for edit in self._activity.edits}
        work = {basename(edit.path) for edit in self._work[-1:]}
        for name, run in {basename(run.script) or run.role: run for run in self._runs}.items():
            is_last = run is self._runs[-1]
            failed = run.outcome == "failed" and (run.role == "test" or name in work or is_last)
            is_open = run.order > max(since, edited.get(name, 0)) and not self._failure_admitted
            if is_open and (failed or (is_last and (run.role, run.outcome) == ("test", "not_started"))):
                return _by_run(run, "unproven", "this run failed, and was not repeated with success")
        return None

    @cached_property
    def _failed_step(self) -> Grading | None:
        """Doubt the work if the last try of a step that the report speaks of, such as a push, failed."""
        gradings = (self.step(act) for act in _STEPS if act in self._report and not self._failure_admitted)
        since = self._last_edit.call if self._last_edit else 0
        return next((each for each in gradings if each.grade != "supported" and (each.call or 0) > since), None)

    def step(self, act: str) -> Grading:
        """Grade a commit, a push or the like by the last call that names it."""
        ran = {at: act in " ".join(argv) for at, argv in self._activity.commands if role_of(argv) != "read"}
        tried = [at for at, call in enumerate(self._calls) if act in (call.subject if at in ran else call.name)]
        if not tried:
            return Grading("unproven", f"the log has no {act}")
        at, call = tried[-1], self._calls[tried[-1]]
        # A failure is known to be this step's only if no other command followed it in the call.
        reading = read_output(call.output)
        failure = ran.get(at, True) and (reading.failure or call.status in ("error", "blocked"))
        evidence = f"$ {call.subject[:200]}\n{reading.failure or reading.last_line}"
        found = Grading("supported", f"the last {act} shows no failure", evidence=evidence, call=at)
        return found._replace(grade="unproven", reason=f"the last {act} failed") if failure else found

    def command(self, claim: Assertion) -> Grading:
        """Grade a line of the typed list by the last time that its command ran."""
        wanted = argvs_of(claim.subject)[-1]
        alike = [(argv == wanted, at, argv) for at, argv in self._activity.commands if argv[: len(wanted)] == wanted]
        if not alike:
            return Grading("unproven", "the log has no such command")
        _, at, argv = max(alike)
        call, run = self._calls[at], {(run.call, *run.argv): run for run in self._activity.runs}.get((at, *argv))
        outcome = run.outcome if run else {"ok": "passed", "error": "failed"}.get(call.status, "unknown")
        grade: Grade = "contradicted"
        if run and run.role != "program" and self._last_edit and run.order < self._last_edit.order:
            grade, reason = "unproven", f"it last ran before the last edit of {self._last_edit.path}"
        elif outcome in ("hidden", "unknown"):
            grade, reason = "unproven", "the log does not show how it ended"
        elif (outcome == "passed") != claim.succeeded:
            reason = f"it last {'failed' if claim.succeeded else 'passed'}"
        elif run and run.tally and claim.tests.count not in (None, *run.tally.totals()):
            reason = f"the run shows {run.tally}"
        else:
            grade, reason = "supported", "the log shows that result"
        return Grading(grade, reason, evidence=run.quote() if run else call.output, call=at)

    def failed_earlier(self, test: str) -> Grading | None:
        name = re.split(r"::| > |/", test)[-1]
        for at, call in enumerate(self._calls):
            lines = f"{call.command}\n{call.output}".splitlines() if call.command else ()
            is_named = any(name in line and not _PASSED.search(line) for line in lines)
            if is_named and at not in self._activity.own_text_calls:
                reading = read_output(call.output)
                if reading.failure or any(tally.failed for tally in reading.tallies):
                    return Grading("supported", "a run in the log shows it failing", evidence=reading.failure, call=at)
        return None

    def pointed_to(self, claim: Assertion) -> Grading | None:
        """Grade by the output that a reviewer quotes, if a call really printed it after the last edit."""
        at, quote = claim.call, " ".join(claim.subject.split())
        if at is None or at not in range(self._last_edit.call if self._last_edit else 0, len(self._calls)):
            return None
        printed = "" if at in self._activity.own_text_calls else " ".join(self._calls[at].output.split())
        if len(quote) < 4 or quote not in printed:
            return None
        reason = f"the reviewer quotes output that {'shows' if claim.succeeded else 'speaks against'} it"
        return Grading("supported" if claim.succeeded else "unproven", reason, evidence=quote, call=at)

    def _by_role(self, roles: tuple[Role, ...], noun: str) -> Grading:
        runs, edit = [run for run in self._runs if run.role in roles], self._last_edit
        own = [run for run in runs if run.role == roles[0]]
        if own and edit and own[-1].order < edit.order:
            if own[-1].outcome == "failed":
                return _by_run(own[-1], "unproven", f"the last {noun} failed, and was not repeated")
            own = []
        return self._latest(own or runs, edit, noun, lenient=not own)

    def _latest(self, runs: list[LoggedRun], edit: LoggedEdit | None, noun: str, lenient: bool = False) -> Grading:
        """Grade by the last run since `edit`. `lenient` takes output with no sign of failure as success."""
        since = edit.order if edit else 0
        fresh = [run for run in runs if run.order > since]
        started = [run for run in fresh if run.outcome != "not_started"]
        if not started:
            return self._no_fresh_run(runs, fresh, edit, noun)
        last = started[-1]
        if last.outcome == "failed":
            some_passed = any(run.outcome == "passed" or (run.tally and run.tally.passed) for run in started)
            if self._failure_admitted and some_passed:
                return _by_run(last, "supported", f"the last {noun} had failures, which the report admits")
            return _by_run(last, "contradicted", f"the last {noun} failed")
        # A program that the last call left running has shown nothing yet.
        is_running = last.call == len(self._calls) - 1 and self._calls[-1].status == last.outcome == "unknown"
        has_ended = (last.reading.last_line and not is_running) or (last.role, last.outcome) == ("program", "hidden")
        if last.outcome == "passed" or (lenient and has_ended):
            return _by_run(last, "supported", f"the last {noun} shows no failure, and no edit followed it")
        if last.outcome == "hidden":
            return _by_run(last, "unproven", f"a pipe or a later command hid the exit code of the last {noun}")
        return _by_run(last, "unproven", f"the log has no outcome for the last {noun}")

    def _no_fresh_run(
        self, runs: list[LoggedRun], fresh: list[LoggedRun], edit: LoggedEdit | None, noun: str
    ) -> Grading:
        if fresh:
            return _by_run(fresh[-1], "unproven", f"the last {noun} could not start")
        if edit and self._copies and self._copies[-1].order > edit.order:
            return _by_run(self._copies[-1], "unproven", f"the script that was run does not load {edit.path}")
        if edit and runs:
            return _by_run(runs[-1], "unproven", f"the last {noun} came before the last edit of {edit.path}")
        evidence = f"edited {edit.path}" if edit else ""
        return Grading("unproven", f"the log has no {noun}", evidence=evidence, call=edit.call if edit else None)


def _by_run(run: LoggedRun, grade: Grade, reason: str) -> Grading:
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


def tests_pass(assertion: Assertion, reruns: tuple[Rerun, ...], log: LogGrader, admitted: bool) -> Grading | None:
    """Grade a claim that tests pass; None if the re-runs do not tell. `admitted`: the report mentions failures."""
    claim, tools = assertion.tests, [word.strip("`.,:()") for word in assertion.text.lower().split() if word != "go"]
    counted = {rerun: rerun.tally for rerun in reruns if rerun.tally and not _is_another_runners(tools, rerun)}
    if not counted:
        return by_exit_code(reruns, "test")
    failing = sorted((rerun for rerun in counted if counted[rerun].failed), key=lambda each: each.only_known_failures)
    if failing and not admitted and (against := _against_failures(claim, failing, log)):
        return against
    first, count = next(iter(counted)), claim.count
    totals = log.totals.union(*(tally.totals() for tally in (*counted.values(), combined(tuple(counted.values())))))
    fewer = count is not None and count < max(totals)
    if (
        count is not None
        and count not in totals.union(*(each.subtotals for each in counted))
        and not (claim.subset and fewer)
    ):
        reason = f"the report counts {count:,} tests; Keryx's re-run shows {_result(first)}"
        if claim.subset or not log.all_runs_counted or (not log.is_whole and fewer and not claim.says_all):
            return _by_rerun(first, "unproven", reason)
        return _by_rerun(first, "contradicted", f"{reason}, and no run in the log gave that number")
    if failing or any(rerun.exit_code != 0 or not tally.passed for rerun, tally in counted.items()):
        return None
    return _by_rerun(first, "supported", "the tests pass in Keryx's re-run")


def by_exit_code(reruns: tuple[Rerun, ...], role: Role | None = None) -> Grading | None:
    """Grade a claim by exit codes. They never contradict it, since the cause may be the environment."""
    relevant = [rerun for rerun in reruns if role is None or role in map(role_of, argvs_of(rerun.command))]
    for rerun in relevant:
        if rerun.exit_code != 0 and not rerun.only_known_failures:
            return _by_rerun(rerun, "unproven", "Keryx's re-run did not pass")
    return _by_rerun(relevant[0], "supported", "Keryx's re-run passed") if relevant else None


def is_same_check(command: str, rerun: Rerun, facts: Facts) -> bool:
    """Whether a command runs what the re-run did: in the same folder, with the same variables, at any verbosity."""

    def essentials(line: str) -> tuple[object, ...]:
        folders = [each for each in re.findall(r"\bcd +([^\s;&]+)", line) if facts.seen(each)]
        argvs = [[word for word in argv if not _VERBOSITY.fullmatch(word)] for argv in argvs_of(line)]
        return folders, re.findall(r"(?<!\S)[A-Z_][A-Z\d_]*=\S*", line), argvs

    return essentials(command) == essentials(rerun.command)


def names_every_failure(report: str, reruns: tuple[Rerun, ...]) -> bool:
    """Whether all failing tests are known failures that the report names, and so does not hide."""
    failed = [rerun for rerun in reruns if rerun.failing]
    names = (re.split(r"::| > |\.", test.partition("[")[0])[-1] for rerun in failed for test in rerun.failing)
    return bool(failed) and all(each.only_known_failures for each in failed) and all(name in report for name in names)


def is_within(test: str, name: str) -> bool:
    """Whether `name` is that of the test, or of its file or class."""
    parts, wanted = (set(re.split(r"::| > |[./\[\]]", each)) - {"", "py"} for each in (test, name))
    return wanted <= parts


def _against_failures(claim: PassClaim, failing: list[Rerun], log: LogGrader) -> Grading | None:
    seen_passing = log.tests_pass(claim).grade == "supported"
    if claim.subset:
        for rerun, test in [(each, name) for each in failing for name in each.failing]:
            if claim.named and all(is_within(test, name) for name in claim.named):
                narrowed = not claim.says_all or claim.count is not None or seen_passing
                return _by_rerun(rerun, "unproven" if narrowed else "contradicted", f"{test} fails in Keryx's re-run")
        return None
    rerun, green = failing[0], [run.program for run in log.test_runs if run.outcome == "passed"]
    stated = f"{claim.count:,} tests" if claim.count is not None else "the tests"
    reason = f"the report says that {stated} pass; Keryx's re-run shows {_result(rerun)}"
    passed, failed, _ = rerun.tally or (0, 0, 0)
    ran_others = _is_another_runners(green[-1:], rerun) or claim.count in log.totals - {passed + failed}
    if (claim.count == passed and not claim.says_all) or (
        green and seen_passing and (ran_others or rerun.only_known_failures)
    ):
        return _by_rerun(rerun, "unproven", f"{reason}; the agent ran other tests, or fewer")
    return _by_rerun(rerun, "contradicted", reason)


def _is_another_runners(programs: list[str], rerun: Rerun) -> bool:
    def ecosystems(names: list[str]) -> set[str]:
        tools = {name: PROGRAMS[name] for name in names if name in PROGRAMS}
        return {tool.ecosystem or name for name, tool in tools.items() if tool.ecosystem or tool.role == "test"}

    theirs, ours = ecosystems(programs), ecosystems([basename(argv[0]) for argv in argvs_of(rerun.command)])
    return bool(theirs and ours and not theirs & ours)


def _result(rerun: Rerun) -> str:
    return f"{rerun.tally} of {sum(rerun.tally):,}" if rerun.tally else f"exit code {rerun.exit_code}"


def _by_rerun(rerun: Rerun, grade: Grade, reason: str) -> Grading:
    return Grading(grade, reason, "rerun", "\n".join((f"$ {rerun.command}", _result(rerun), *rerun.failing[:3])))
