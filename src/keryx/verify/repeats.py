"""Running a failed check again, to find flaky tests and what the check tries to reach."""

from collections.abc import Callable
from dataclasses import replace

from keryx.verify.checks.base import ProcessCheck
from keryx.verify.reports.selection import Selection
from keryx.verify.run import CheckRun, Executor

_QUICK_SECONDS, _SLOW_SECONDS = 1, 60
_PASSED_FOR_EACH_FAILURE = 4


def has_few_failures(run: CheckRun) -> bool:
    """Whether repeating only its failed tests would save time."""
    is_long = run.seconds > _QUICK_SECONDS and not run.limit
    return is_long and 0 < _PASSED_FOR_EACH_FAILURE * len(run.failing) <= len(run.passing)


def may_have_mended_itself(run: CheckRun) -> bool:
    """Whether it failed with no failing test and then passed, as a formatter does that fixes what it finds."""
    return bool(run.flaky) and not run.failing


def repeat_all(executor: Executor, check: ProcessCheck, first: CheckRun, repeats: int) -> CheckRun:
    """Repeat the whole check in the same copy."""
    return repeat_with(lambda: run_alone(executor, check), check, first, repeats)


def repeat_with(run_again: Callable[[], CheckRun], check: ProcessCheck, first: CheckRun, repeats: int) -> CheckRun:
    """Repeat a failed check, up to `repeats` times, and return the first run with what that showed."""
    if first.green or first.limit:
        return first
    flaky = set(first.flaky)
    for _ in range(_affordable(repeats, first)):
        first = _with_attempts(first, again := run_again())
        flaky |= first.failing & again.passing | again.failing & first.passing
        if again.green:
            flaky = flaky or first.failing or {check.label}
            break
    return first.changed(flaky=tuple(sorted(flaky)), is_repeated_in_part=False)


def repeat_failed_tests(executor: Executor, check: ProcessCheck, first: CheckRun, repeats: int) -> CheckRun | None:
    """Repeat only the tests that failed. Return None if one never fails alike without the others.

    It leaves the copy with the reports and the coverage of those tests alone, so no check may follow it.
    """
    selecting = replace(executor, selection=Selection.of(first.failing))
    runs = [run_alone(selecting, check)]
    is_cheap = runs[0].seconds < first.seconds / 4
    runs += (run_alone(selecting, check) for _ in range(_affordable(repeats + is_cheap, runs[0]) - 1))
    if not all(any(_error_of(name, each) == _error_of(name, first) for each in runs) for name in first.failing):
        return None
    flaky = sorted({name for each in runs for name in first.failing & each.passing})
    in_part = not first.passing <= runs[0].passing  # some runners cannot select
    return _with_attempts(first, runs[-1]).changed(flaky=tuple(flaky), is_repeated_in_part=in_part)


def run_alone(executor: Executor, check: ProcessCheck) -> CheckRun:
    """Run a check again, with no other run beside it, and watch what it tries to reach."""
    with executor.turns.alone():
        return check.execute(replace(executor, is_watched=True, about=f"{executor.about}, again"))


def _affordable(repeats: int, run: CheckRun) -> int:
    return min(repeats, 1) if run.seconds > _SLOW_SECONDS else repeats


def _with_attempts(first: CheckRun, watched: CheckRun) -> CheckRun:
    return first.changed(closed_ports=watched.closed_ports, went_outside=watched.went_outside)


def _error_of(test: str, run: CheckRun) -> str | None:
    """Return the first word of a test's failure, which is usually the error's type. None if it did not fail."""
    if run.tests is None or run.tests.outcomes.get(test) not in ("failed", "unloadable"):
        return None
    return "".join(run.tests.failures.get(test, "").split(maxsplit=1)[:1])
