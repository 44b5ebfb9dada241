"""Running the checks on altered trees, and finding which tests then fail."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from keryx.verify.check_copies import ReadyCopy
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.judge_run import CheckTrial
from keryx.verify.reports.selection import Selection
from keryx.verify.run import CheckRun
from keryx.verify.suite import Suite

WHOLE_CHECK = ""
"""Stands for the tests of a check that does not name them."""
EVERY_TEST = Selection()
_NOT_RUN = CheckRun(exit_code=None, seconds=0)
_SLOWER_BY, _MORE_SECONDS = 3, 10

Runs = Sequence[CheckRun]
"""One for each check."""


@dataclass(frozen=True)
class SuiteChecks:
    """The checks that share a copy, with their runs on the result."""

    suite: Suite
    trials: Sequence[CheckTrial]

    @property
    def on_result(self) -> Runs:
        return [trial.result for trial in self.trials]

    @property
    def run_code(self) -> bool:
        return any(not trial.reach.only_reads for trial in self.trials)

    def on(self, tree: str, selection: Selection = EVERY_TEST, about: str = "an altered copy") -> Runs:
        """Run the checks in a new copy of `tree`, without their linters."""
        with self.suite.copies.ready(tree, about, selection=selection) as ready:
            return self.again(ready, selection)

    def again(self, ready: ReadyCopy, selection: Selection, like: Runs | None = None) -> Runs:
        """Run the checks in an existing copy. One that takes much longer than in `like` is ended."""
        if ready.failed_setup:
            return [_NOT_RUN.changed(output=ready.failed_setup[1].output)] * len(self.trials)
        runs = []
        for trial, earlier in zip(self.trials, like or self.on_result, strict=True):
            ready.executor.selection = replace(selection, linters=trial.reach.linters)
            if trial.reach.only_reads and trial.reach.lints:
                runs.append(trial.result)
            else:
                runs.append(_with_shorter_timeout(trial.check, earlier, bool(like)).execute(ready.executor))
        return runs


def _with_shorter_timeout(check: ProcessCheck, earlier: CheckRun, is_built: bool) -> ProcessCheck:
    """Shorten a check's timeout, since altered code may never end. A copy's first run gets time to compile."""
    seconds = _SLOWER_BY * earlier.seconds + _MORE_SECONDS * (1 if is_built else 6)
    return check.changed(timeout_seconds=min(check.timeout_seconds, seconds))


def names_its_tests(run: CheckRun) -> bool:
    return bool(run.passing) and run.tests is not None and not run.tests.unnamed_passed


def newly_failing(controls: Runs, runs: Runs) -> set[str]:
    """Return the tests that pass in the control runs and not in the others.

    Those that fail by name are preferred, since a crash also takes down unrelated tests.
    """
    found: set[str] = set()
    for control, run in zip(controls, runs, strict=True):
        skipped = run.tests.named("skipped") if run.tests else set()
        failed = (run.tests.named("failed") if run.tests else set()) - control.failing
        if names_its_tests(control):
            found |= failed & control.passing or control.passing - run.passing - skipped
        elif failed or (not run.green and (control.green or _passed(run) < _passed(control))):
            found |= failed or {WHOLE_CHECK}
    return found


def among(failing_now: set[str], tests: Iterable[str]) -> set[str]:
    """Return those of `tests` that are in `failing_now`. If either side has no names, any failure counts for all."""
    wanted = set(tests)
    return wanted if failing_now and WHOLE_CHECK in wanted | failing_now else wanted & failing_now


def ran(runs: Runs) -> bool:
    """Whether any of these runs passed something."""
    return any(run.green or _passed(run) for run in runs)


def _passed(run: CheckRun) -> int:
    return run.tests.passed if run.tests else 0
