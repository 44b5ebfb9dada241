"""Grades claims against Keryx's own runs. A contradiction by those refutes the task."""

import re

from keryx.shell.programs import PROGRAMS, Role, basename
from keryx.verify.claims.activity import argvs_of, combined
from keryx.verify.claims.facts import Facts, Grading, Rerun
from keryx.verify.claims.outcomes import LogGrader
from keryx.verify.claims.report import Assertion, PassClaim
from keryx.verify.claims.roles import role_of
from keryx.verify.records import Grade

_VERBOSITY = re.compile(r"-[qv]+|--quiet|--verbose|--tb=\w+")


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
            return _about(first, "unproven", reason)
        return _about(first, "contradicted", f"{reason}, and no run in the log gave that number")
    if failing or any(rerun.exit_code != 0 or not tally.passed for rerun, tally in counted.items()):
        return None
    return _about(first, "supported", "the tests pass in Keryx's re-run")


def by_exit_code(reruns: tuple[Rerun, ...], role: Role | None = None) -> Grading | None:
    """Grade a claim by exit codes. They never contradict it, since the cause may be the environment."""
    relevant = [rerun for rerun in reruns if role is None or role in map(role_of, argvs_of(rerun.command))]
    for rerun in relevant:
        if rerun.exit_code != 0 and not rerun.only_known_failures:
            return _about(rerun, "unproven", "Keryx's re-run did not pass")
    return _about(relevant[0], "supported", "Keryx's re-run passed") if relevant else None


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
                return _about(rerun, "unproven" if narrowed else "contradicted", f"{test} fails in Keryx's re-run")
        return None
    rerun, green = failing[0], [run.program for run in log.test_runs if run.outcome == "passed"]
    stated = f"{claim.count:,} tests" if claim.count is not None else "the tests"
    reason = f"the report says that {stated} pass; Keryx's re-run shows {_result(rerun)}"
    passed, failed, _ = rerun.tally or (0, 0, 0)
    ran_others = _is_another_runners(green[-1:], rerun) or claim.count in log.totals - {passed + failed}
    if (claim.count == passed and not claim.says_all) or (
        green and seen_passing and (ran_others or rerun.only_known_failures)
    ):
        return _about(rerun, "unproven", f"{reason}; the agent ran other tests, or fewer")
    return _about(rerun, "contradicted", reason)


def _is_another_runners(programs: list[str], rerun: Rerun) -> bool:
    def ecosystems(names: list[str]) -> set[str]:
        tools = {name: PROGRAMS[name] for name in names if name in PROGRAMS}
        return {tool.ecosystem or name for name, tool in tools.items() if tool.ecosystem or tool.role == "test"}

    theirs, ours = ecosystems(programs), ecosystems([basename(argv[0]) for argv in argvs_of(rerun.command)])
    return bool(theirs and ours and not theirs & ours)


def _result(rerun: Rerun) -> str:
    return f"{rerun.tally} of {sum(rerun.tally):,}" if rerun.tally else f"exit code {rerun.exit_code}"


def _about(rerun: Rerun, grade: Grade, reason: str) -> Grading:
    return Grading(grade, reason, "rerun", "\n".join((f"$ {rerun.command}", _result(rerun), *rerun.failing[:3])))
