"""Running a list of checks, in order, on one tree: when it runs, what is repeated, and which run is kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from keryx.core.files import read_untrusted
from keryx.snapshots.working_copy import WorkingCopy
from keryx.verify.blame import BaseDiagnosis
from keryx.verify.check_copies import CheckCopies, SharedByRuns
from keryx.verify.checks.artifact import MAX_ARTIFACT_BYTES
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.harness.reach import reach_of_check
from keryx.verify.repeats import (
    has_few_failures,
    may_have_mended_itself,
    repeat_all,
    repeat_failed_tests,
    repeat_with,
    run_alone,
)
from keryx.verify.reports.jvm import is_build_output
from keryx.verify.reports.selection import Selection
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.run import CheckRun, Executor
from keryx.verify.run_cache import RunCache, StoredArtifact, SuiteRun
from keryx.verify.side_runs import with_share_of_waiting

_NOTICEABLE_WAIT = 0.05
_REPEATS_IN_NEW_COPIES = 2


IsEnough = Callable[[Sequence[CheckRun]], bool]
"""Whether the runs so far settle the verdict, so that the other checks need not run."""


class Suite:
    """The checks that share a copy: all the visible ones, or all the hidden ones."""

    def __init__(
        self, resources: VerifierResources, request: VerifyRequest, shared: SharedByRuns, *, hidden: bool
    ) -> None:
        self._shared, self._installs = shared, shared.installs
        self._resources, self._request, self._hidden = resources, request, hidden
        own = [check for check in request.criteria.all if check.hidden == hidden]
        self.checks = [check for check in own if isinstance(check, ProcessCheck)]
        self._artifacts = [check for check in own if check.kept_files]
        outputs = [path for check in own for path in check.outputs]
        lent = [
            path for path in request.base.environment if not any(f"{each}/".startswith(f"{path}/") for each in outputs)
        ]
        lent = [path for path in lent if not is_build_output(Path(request.base.workspace or "/"), path)]
        self._base = request.base.changed(environment=tuple(lent))
        lending = replace(request, base=self._base)
        self._cache = RunCache(resources, lending, shared.environment, shared.installs, self.checks, self._artifacts)
        self.copies = CheckCopies(resources, lending, shared, self.checks, hidden=hidden)

    @property
    def is_needed(self) -> bool:
        return bool(self.checks or self._artifacts)

    @property
    def overlaps(self) -> int:
        """A number that changes whenever one of the verdict's commands runs beside another."""
        return self._shared.turns.overlaps

    def without(self, lent: Sequence[str]) -> "Suite":
        environment = tuple(path for path in self._base.environment if path not in lent)
        request = replace(self._request, base=self._base.changed(environment=environment))
        return Suite(self._resources, request, self._shared, hidden=self._hidden)

    def on_base(self, tree: str) -> SuiteRun:
        """Run the checks on a base tree, or return the run that is kept for it."""
        if not self.checks and not (self._artifacts and self._request.criteria.setup):
            return SuiteRun()
        if (outcome := self._cache.get(tree)) is None:
            outcome = self.on(tree, repeats=1, diagnose=tree == self._base.tree)
            self._cache.put(tree, outcome)
        return outcome

    def kept_run(self, tree: str) -> SuiteRun | None:
        """Return the run on this base tree, if it has been made."""
        return self._cache.get(tree) if self.checks else None

    def pass_on(self, tree: str, outcome: SuiteRun) -> None:
        """Keep a result's run, for the verdicts whose base this tree will be once it has landed."""
        if self.checks:
            self._cache.pass_on(tree, outcome)

    def offer(self, tree: str, *, repeats: int) -> None:
        """Have `on` done beforehand if a core is idle. A base tree's run is not made twice."""
        is_base = tree == self._base.tree and repeats == 1
        if self.checks and self._shared.are_apart and not (is_base and self._cache.get(tree)):
            self._installs.for_tree(tree)  # in this thread, since the others would each install it
            key = (self._hidden, tree, repeats, is_base, *self._installs.builds)
            self._shared.side_runs.offer(key, lambda: self._run_beside_others(tree, repeats, is_base, None))

    def on(self, tree: str, *, repeats: int = 0, diagnose: bool = False, is_enough: IsEnough | None = None) -> SuiteRun:
        """Run the setup and the checks on a new copy of `tree`. `diagnose` looks for what a failure lacked."""
        if not self.is_needed:
            return SuiteRun()
        early = self._shared.side_runs.take((self._hidden, tree, repeats, diagnose, *self._installs.builds))
        return early or self._run_beside_others(tree, repeats, diagnose, is_enough)

    def confirm(self, before: SuiteRun, after: SuiteRun, tree: str, *, repeats: int) -> tuple[SuiteRun, SuiteRun]:
        """Make sure that no test differs between the base and `tree` just by the order that it was run in.

        A test that failed again alone must pass alone on the other tree. If not, its whole check is repeated.
        """
        if not self._pass_alone(tree, after, before):
            before = self._repeated_in_full(self._base.tree, before, 1)
            self._cache.put(self._base.tree, before)
        if not self._pass_alone(self._base.tree, before, after):
            after = self._repeated_in_full(tree, after, repeats)
        return before, after

    def _pass_alone(self, tree: str, own: SuiteRun, other: SuiteRun) -> bool:
        for check, run, others in zip(self.checks, own.runs, other.runs, strict=False):
            if others.is_repeated_in_part and (tests := others.failing & run.passing):
                with self.copies.ready(tree, self._name_of(tree), selection=Selection.of(tests)) as ready:
                    if ready.failed_setup or not tests <= check.execute(ready.executor).passing:
                        return False
        return True

    def _repeated_in_full(self, tree: str, outcome: SuiteRun, repeats: int) -> SuiteRun:
        """Repeat the whole of each check that was repeated in part, in a new copy and after the checks before it."""
        runs = list(outcome.runs)
        with self.copies.ready(tree, self._name_of(tree)) as ready:
            if ready.failed_setup:
                return SuiteRun(failed_setup=ready.failed_setup, refused=ready.refused)
            for number, (check, run) in enumerate(zip(self.checks, outcome.runs, strict=False)):
                if run.is_repeated_in_part:
                    runs[number] = repeat_all(ready.executor, check, run, repeats)
                elif any(each.is_repeated_in_part for each in runs):
                    check.execute(ready.executor)
        return outcome.changed(runs=tuple(runs))

    def _repeated_in_new_copies(self, tree: str, outcome: SuiteRun, used: Executor) -> SuiteRun:
        """Repeat each check that may have passed by rewriting files, on those files as they were."""
        runs = list(outcome.runs)
        for number, (check, run) in enumerate(zip(self.checks, outcome.runs, strict=False)):
            if may_have_mended_itself(run):
                again = partial(self._in_a_new_copy, tree, number, used)
                runs[number] = repeat_with(again, check, run.changed(flaky=()), _REPEATS_IN_NEW_COPIES)
        return outcome.changed(runs=tuple(runs))

    def _in_a_new_copy(self, tree: str, number: int, used: Executor) -> CheckRun:
        """Run one check after those before it. A setup that fails this time is not its fault, so `used` then serves."""
        with self.copies.ready(tree, self._name_of(tree)) as ready:
            if ready.failed_setup:
                return run_alone(used, self.checks[number])
            for earlier in self.checks[:number]:
                earlier.execute(ready.executor)
            return run_alone(ready.executor, self.checks[number])

    def _run_beside_others(self, tree: str, repeats: int, diagnose: bool, is_enough: IsEnough | None) -> SuiteRun:
        """Run the checks. If they were late or flaky while they waited for a core, let a run alone count instead."""
        turns = self._shared.turns
        overlaps = turns.overlaps
        outcome, waited = with_share_of_waiting(lambda: self._run(tree, repeats, diagnose, is_enough))
        is_suspect = waited > _NOTICEABLE_WAIT and any(run.flaky or run.limit == "time" for run in outcome.runs)
        if turns.overlaps == overlaps or not (is_suspect or outcome.failed_setup):
            return outcome
        with turns.alone():
            alone, waited_alone = with_share_of_waiting(lambda: self._run(tree, repeats, diagnose, None))
        return alone if waited > 2 * waited_alone or outcome.failed_setup else outcome

    def _run(self, tree: str, repeats: int, diagnose: bool, is_enough: IsEnough | None) -> SuiteRun:
        with self.copies.ready(tree, self._name_of(tree)) as ready:
            if ready.failed_setup:
                return SuiteRun(failed_setup=ready.failed_setup, refused=ready.refused)
            executor, runs = ready.executor, list[CheckRun]()
            for check in self.checks:
                self._shared.count_tests(check, run := check.execute(executor))
                runs.append(run if has_few_failures(run) else repeat_all(executor, check, run, repeats))
                if is_enough and is_enough(runs):
                    break
            artifacts, has_to_start_over = self._keep_artifacts(ready.copy), False
            for number, (check, run) in enumerate(zip(self.checks, runs, strict=False)):
                if repeats and has_few_failures(run):
                    repeated = repeat_failed_tests(executor, check, run, repeats)
                    if repeated is None and number == len(runs) - 1:
                        repeated = repeat_all(executor, check, run, repeats)
                    runs[number] = repeated or run.changed(is_repeated_in_part=True)
                    has_to_start_over |= repeated is None  # the later checks may have changed the copy
            outcome = SuiteRun(runs=tuple(runs), artifacts=artifacts, refused=ready.refused)
            outcome = self._repeated_in_full(tree, outcome, repeats) if has_to_start_over else outcome
            if any(map(may_have_mended_itself, outcome.runs)) and ready.copy.is_rewritten():
                outcome = self._repeated_in_new_copies(tree, outcome, executor)
            if diagnose:
                pairs = zip(self.checks, outcome.runs, strict=False)
                outcome = outcome.changed(runs=tuple(self._diagnosed(executor, *each) for each in pairs))
            return outcome

    def _diagnosed(self, executor: Executor, check: ProcessCheck, run: CheckRun) -> CheckRun:
        if (
            run.green
            or run.limit
            or (reach := reach_of_check(self._resources.store, self._base.tree, check)).only_reads
        ):
            return run
        with self._shared.turns.alone():
            return run.changed(lack=BaseDiagnosis(executor, check, reach, run).lack())

    def _name_of(self, tree: str) -> str:
        names = {self._request.result: "the result", self._base.tree: "the base"}
        return names.get(tree, "the result with the base's tests")

    def _keep_artifacts(self, copy: WorkingCopy) -> dict[str, StoredArtifact]:
        paths = {name: path for check in self._artifacts for name, path in check.kept_files.items()}
        contents = {name: read_untrusted(copy.folder, path, MAX_ARTIFACT_BYTES) for name, path in paths.items()}
        found = {name: content for name, content in contents.items() if content is not None}
        return {
            name: StoredArtifact(sha256=self._resources.blobs.put(content), size=len(content))
            for name, content in found.items()
        }
