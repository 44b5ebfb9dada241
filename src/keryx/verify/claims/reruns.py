"""Grades claims about tests against Keryx's own runs. A contradiction here refutes the task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from keryx.shell.programs import PROGRAMS, Role, basename, without_module_flag
from keryx.shell.syntax import innermost_commands
from keryx.verify.claims.activity import TestCounts, combined
from keryx.verify.claims.outcomes import LogGrader
from keryx.verify.claims.report import Grading, PassClaim
from keryx.verify.claims.roles import role_of
from keryx.verify.records import Grade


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
    return _about(counted[0], "supported", "the tests pass in Keryx's re-run")


def by_exit_code(reruns: tuple[Rerun, ...], role: Role | None = None) -> Grading | None:
    """Grade a claim by exit codes. They never contradict it, since the cause may be the environment."""
    relevant = [rerun for rerun in reruns if role is None or role in _roles(rerun)]
    for rerun in relevant:
        if rerun.exit_code != 0 and not _only_known_failures(rerun):
            return _about(rerun, "unproven", "Keryx's re-run did not pass")
    return _about(relevant[0], "supported", "Keryx's re-run passed") if relevant else None


def _against_failures(claim: PassClaim, failing: list[Rerun], log: LogGrader) -> Grading | None:
    if claim.subset:
        for rerun in failing:
            for test in rerun.failing:
                if claim.named and all(_is_within(test, name) for name in claim.named):
                    grade: Grade = "unproven" if _is_narrowed(claim, log) else "contradicted"
                    return _about(rerun, grade, f"{test} fails in Keryx's re-run")
        return None
    rerun = next((rerun for rerun in failing if not _only_known_failures(rerun)), failing[0])
    stated = f"{claim.count:,} tests" if claim.count is not None else "the tests"
    reason = f"the report says that {stated} pass; Keryx's re-run shows {_counts(rerun)}"
    if _meant_other_tests(claim, rerun, log):
        return _about(rerun, "unproven", f"{reason}; the agent ran other tests, or fewer")
    return _about(rerun, "contradicted", reason)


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
        return _about(reruns[0], "unproven", reason)
    return _about(reruns[0], "contradicted", f"{reason}, and no run in the log gave that number")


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


def _about(rerun: Rerun, grade: Grade, reason: str) -> Grading:
    result = _counts(rerun) if rerun.passed is not None else f"exit code {rerun.exit_code}"
    return Grading(grade, reason, "rerun", "\n".join((f"$ {rerun.command}", result, *rerun.failing[:3])))
