"""Running the process checks on the base, on the result and under the asker's harness, and judging those runs."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from keryx.core.files import matcher
from keryx.sandbox.process import EitherSignal
from keryx.snapshots.records import Change, Entry
from keryx.verify.blame import Scope, names_a_file, unshared_settings
from keryx.verify.check_copies import SharedByRuns
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.compare import changed_expectations
from keryx.verify.findings import Finding, count, some
from keryx.verify.harness.reach import CheckReach, reach_in_tree, reach_of_check
from keryx.verify.harness.source_doubts import doubts_about_source
from keryx.verify.harness.split import Split, Surroundings, split_change
from keryx.verify.judge_run import OLD_FAILURES, CheckTrial
from keryx.verify.judge_setup import setup_findings
from keryx.verify.progress import Progress
from keryx.verify.project.installs import Installs
from keryx.verify.proof.trials import SuiteChecks
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.requirements import FixedCheck
from keryx.verify.run import CheckRun
from keryx.verify.run_cache import StoredArtifact, SuiteRun
from keryx.verify.suite import Suite
from keryx.verify.syntax.mentions import is_code
from keryx.verify.withheld import WithheldFiles, withheld_files

_REPEATS = 2
_WORTH_SKIPPING_SECONDS = 10
"""Quicker checks run even after a refutation, so that one correction names all that fails."""
_BLOCKING = ("broken_environment", "connection_refused")
_MANIFEST = re.compile(r"(^|/)(pyproject\.toml|setup\.(py|cfg)|package\.json|[^/]*requirements[^/]*\.txt)$")


class BaseTrial(NamedTuple):
    blockers: list[Finding]
    """Why the checks cannot run properly here, whatever the work."""
    trials: list[CheckTrial]
    failed_setup: tuple[str, CheckRun] | None


@dataclass
class CommandsOutcome:
    trials: list[tuple[CheckTrial, list[Finding]]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """The findings that belong to no single check."""
    artifacts: dict[str, StoredArtifact] = field(default_factory=dict)
    split: Split = field(default_factory=Split)
    suites: list[tuple[Suite, str]] = field(default_factory=list)
    """The visible checks and the hidden ones, each with the tree that they judged."""
    base_artifacts: set[str] = field(default_factory=set)
    """The names of the artifacts that the run on the base made too."""
    has_inherited_base: bool = False

    @property
    def check_files(self) -> tuple[str, ...]:
        harness = {path: kind for path, kind in self.split.kinds.items() if kind != "other"}
        return tuple(harness | self.split.allowed | self.split.tests)

    @property
    def to_approve(self) -> tuple[str, ...]:
        """The changes that were taken back, apart from new tests."""
        return tuple(path for path, old in self.split.restored.items() if old or self.split.kinds[path] != "tests")


class CommandRuns(contextlib.ExitStack):
    """The runs of one verdict. Close it once no more trees are tried."""

    def __init__(
        self, resources: VerifierResources, request: VerifyRequest, changes: Sequence[Change], environment: str
    ) -> None:
        super().__init__()
        request = replace(request, stop=EitherSignal(request.stop))
        self._store, self._request, self._changes = resources.store, request, changes
        self._is_unchanged = request.base.tree == request.result and not request.outside_state
        self._shared_settings = resources.sandbox.config.share_with_setup if resources.sandbox.available else None
        reaches = [self._reach(each) for each in request.criteria.all if isinstance(each, ProcessCheck)]
        self.installs = self.enter_context(Installs(resources, request, changes, reaches, environment))
        is_online = any(isinstance(each, ProcessCheck) and each.network for each in request.criteria.all)
        are_apart = resources.sandbox.available and not (request.outside_state or is_online)
        self._shared = SharedByRuns(environment, self.installs, Progress(request.report_progress), are_apart)
        for end in (self._shared.progress.close, self._shared.side_runs.close, request.stop.set):
            self.callback(end)
        self._visible, self._hidden = (Suite(resources, request, self._shared, hidden=each) for each in (False, True))
        self._outcome = CommandsOutcome()
        self._unfinished: Callable[[], None] | None = None
        self._splits: dict[frozenset[str], Split] = {}

    def try_base(self) -> BaseTrial:
        """Run the checks on the base, and find what would keep any result from being verified."""
        base = self._request.base.tree
        run = self._visible.on_base(base)
        self._hidden.on_base(base)
        trials = self._judge(self._visible, Split(), run, run)
        blockers = [each for each in self._outcome.findings if each.effect != "notes"]
        if run.failed_setup and not run.refused and all("withheld" not in each.message for each in blockers):
            sources = [path for path in self._store.entries(base) if is_code(path)]
            sources += re.findall(r"[\w/-]+\.\w+", self._request.criteria.goal)
            blockers = [] if names_a_file(run.failed_setup[1], sources) else blockers  # to mend that may be the goal
        for trial, findings in trials:
            is_certain = trial.lack is None or trial.lack.is_certain
            blockers += (
                each for each in findings if each.kind in _BLOCKING and is_certain and not trial.passed_on_base
            )
        return BaseTrial(blockers, [trial for trial, _ in trials], run.failed_setup)

    def run(self) -> CommandsOutcome:
        """Run and judge the checks. `finish` may add findings, and the caller looks for proof in between."""
        before, after = self._before_and_after()
        if before.failed_setup and after.failed_setup and before.failed_setup[0] in self.installs.builds:
            self.installs.give_up_builds(*before.failed_setup)
            before, after = self._before_and_after()
        result, split = self._request.result, self._split(before)
        self._outcome.split, self._outcome.suites = split, [(self._visible, result)]
        trials = self._judge(self._visible, split, before, after)
        skipped = [] if after.failed_setup else self._visible.checks[len(trials) :]
        if restored := split.restored_for(map(self._reach, self._visible.checks)):
            self._unfinished = partial(self._judge_under_askers_harness, trials, split, restored)
            # Otherwise its outcome decides what is proof, or whether to look for any.
            if not (before.is_green and after.is_green and set(split.kinds.values()) <= {"tests", "other"}):
                self.finish()
        if self._may_skip(self._hidden.kept_run(self._request.base.tree), trials):
            skipped += self._hidden.checks
        elif self._hidden.is_needed:
            self._judge_hidden(split)
        if skipped:
            message = f"Keryx stopped at that failure, and did not run {count(len(skipped), 'slower check')}."
            self._outcome.findings.append(Finding(kind="checks_skipped", message=message, effect="notes"))
        self._outcome.findings += self.installs.findings()
        for trial, findings in self._outcome.trials:
            findings[:] = self._in_view_of_installs(trial, findings)
        if self._outcome.trials:
            ran_tests = any(trial.result.tests for trial, _ in self._outcome.trials)
            may_change = matcher(self._request.criteria.may_change)
            self._outcome.findings += doubts_about_source(split, may_change, ran_tests=ran_tests)
        return self._outcome

    def finish(self) -> None:
        """Judge the result under the asker's harness, if that is still to be done."""
        unfinished, self._unfinished = self._unfinished, None
        if unfinished:
            unfinished()

    def _before_and_after(self) -> tuple[SuiteRun, SuiteRun]:
        visible, base, result = self._visible, self._request.base.tree, self._request.result
        if self._is_unchanged:
            return (run := visible.on(base, repeats=_REPEATS, diagnose=True)), run
        if not self._shared.are_apart or self._request.criteria.setup:
            visible.on_base(base)  # first, since with the network the result's code could make the base fail
        self._offer_side_runs()
        after = visible.on(result, repeats=_REPEATS, is_enough=self._is_certainly_refuted)
        visible.pass_on(result, after)
        return visible.confirm(visible.on_base(base), after, result, repeats=_REPEATS)

    def _offer_side_runs(self) -> None:
        """Offer the other trees that the verdict will need. Until the base has run, the split is a guess."""
        base, result, visible, hidden = self._request.base.tree, self._request.result, self._visible, self._hidden
        kept = visible.kept_run(base)
        for check, run in zip(visible.checks, kept.runs if kept else (), strict=False):
            self._shared.count_tests(check, run)
        self.installs.for_tree(result)
        visible.offer(base, repeats=1)
        split = self._split(kept or SuiteRun())
        if restored := split.restored_for(map(self._reach, visible.checks)):
            visible.offer(self._store.edit(result, restored), repeats=1)
        if hidden.checks and not self._request.criteria.setup:
            hidden.offer(self._for_hidden_checks(split), repeats=_REPEATS)
            hidden.offer(base, repeats=1)

    def _is_certainly_refuted(self, runs: Sequence[CheckRun]) -> bool:
        """Whether the last of these runs refutes the result, and the checks after it take long enough to skip."""
        if runs[-1].green or len(runs) == len(self._visible.checks):
            return False
        before = self._visible.on_base(self._request.base.tree)
        trial = self._trials(self._visible, Split(), before, before, SuiteRun(runs=tuple(runs)))[-1]
        rest, findings = before.changed(runs=before.runs[len(runs) :]), list(trial.findings())
        withheld = WithheldFiles(self._visible.copies, self._request, self._withheld)
        return self._may_skip(rest, [(trial, findings)]) and _is_refuted(
            [(trial, withheld.explain_check(trial, findings))]
        )

    def _may_skip(self, on_base: SuiteRun | None, trials: Sequence[tuple[CheckTrial, list[Finding]]]) -> bool:
        """Whether checks that ran like this on the base are slow, and the trials leave them nothing to decide."""
        seconds = sum(run.seconds for run in on_base.runs) if on_base else 0
        makes_artifacts = any(check.kept_files for check in self._request.criteria.all)
        if seconds <= _WORTH_SKIPPING_SECONDS or makes_artifacts or self._request.held_back:
            return False
        return _is_refuted([(trial, self._in_view_of_installs(trial, findings)) for trial, findings in trials])

    def checks_on_base(self) -> SuiteChecks:
        """Return the visible checks with their runs on the base."""
        run = self._visible.on_base(self._request.base.tree)
        return SuiteChecks(self._visible, [trial for trial, _ in self._judge(self._visible, Split(), run, run)])

    def _in_view_of_installs(self, trial: CheckTrial, findings: list[Finding]) -> list[Finding]:
        """Adjust a check's findings where an install, or a build that could not be made, may explain its outcome."""
        installs, base, hidden = self.installs, trial.base, trial.check.hidden
        effects = installs.effects
        excused = [
            each.changed(effect="doubts", correctable=False) if each.effect == "refutes" else each for each in findings
        ]
        if installs.has_stale_builds and excused != findings:
            message = (
                f"`{trial.check.label}` ran on your old build, since Keryx could not make one. Build it in `setup`."
            )
            return [Finding(kind="broken_environment", message=message, effect="doubts", hidden=hidden), *excused]
        new_failures = trial.result.failing - (base.failing | base.passing if base else set())
        if effects.switched_off and new_failures and new_failures == trial.result.failing:
            doubt = installs.doubt(f"bring hooks that the new tests may need: {some(effects.switched_off)}")
            return [doubt.changed(hidden=hidden), *excused]
        lacked = [name for name in effects.added if self._is_declared(name.replace("-", "_"))]
        if lacked and base and not trial.passed_on_base and (trial.result.green or base.failing & trial.result.passing):
            message = (
                f"`{trial.check.label}` may fail on the base only because your environment lacks {some(lacked)}, "
                "which the base lists already. Install that, and run this again."
            )
            return [Finding(kind="stale_install", message=message, effect="doubts", hidden=hidden), *findings]
        return findings

    def _for_hidden_checks(self, split: Split) -> str:
        restored = split.restored_for(map(self._reach, self._hidden.checks))
        return self._store.edit(self._request.result, restored | split.kept_from_hidden)

    def _judge_hidden(self, split: Split) -> None:
        """Judge the hidden checks, only under the asker's harness, since the agent had no say in them."""
        after = self._hidden.on(tree := self._for_hidden_checks(split), repeats=_REPEATS)
        self._outcome.suites.append((self._hidden, tree))
        allowed = {path: entry for path, entry in split.allowed.items() if path not in split.kept_from_hidden}
        before = after if self._is_unchanged else self._hidden.on_base(self._request.base.tree)
        before, after = self._hidden.confirm(before, after, tree, repeats=_REPEATS)
        self._judge(self._hidden, Split(allowed=allowed, source=split.source), before, after)

    def _judge(
        self, suite: Suite, split: Split, before: SuiteRun, after: SuiteRun
    ) -> list[tuple[CheckTrial, list[Finding]]]:
        self._outcome.artifacts |= after.artifacts
        self._outcome.has_inherited_base |= before.is_inherited
        self._outcome.base_artifacts.update(before.artifacts)
        withheld = WithheldFiles(suite.copies, self._request, self._withheld)
        of_setup = withheld.explain_setup(before, after, list(self._setup_findings(before, after)))
        self._outcome.findings += [each for each in of_setup if each not in self._outcome.findings]
        if after.failed_setup:
            return []
        allowed = self._store.edit(self._request.base.tree, split.allowed)
        expected = suite.on_base(allowed) if split.allowed else before
        trials = self._trials(suite, split, before, expected, after)
        judged = [(trial, withheld.explain_check(trial, list(trial.findings()))) for trial in trials]
        self._outcome.trials += judged
        return judged

    def _trials(
        self, suite: Suite, split: Split, before: SuiteRun, expected: SuiteRun, after: SuiteRun
    ) -> list[CheckTrial]:
        return [
            CheckTrial(
                check=check,
                reach=self._reach(check),
                split=split,
                known_failures=self._request.criteria.known_failures,
                scope=Scope(self._is_in_scope, self._is_declared, self._lacks_new_dependencies),
                is_found=FixedCheck(check=check, origin="found") in self._request.criteria.checks,
                base=_nth(before, number),
                expected=_nth(expected, number),
                result=run,
            )
            for number, (check, run) in enumerate(zip(suite.checks, after.runs, strict=False))
        ]

    def _setup_findings(self, before: SuiteRun, after: SuiteRun) -> Iterator[Finding]:
        failed = after.failed_setup or before.failed_setup
        cure = (
            unshared_settings(failed[0], self._shared_settings) if failed and self._shared_settings is not None else ""
        )
        for each in setup_findings(before, after):
            is_about_it = cure and each.kind != "connection_refused"
            yield each.changed(message=each.message + cure, correction=each.message) if is_about_it else each

    @cached_property
    def _lacks_new_dependencies(self) -> bool:
        has_changed = any(_MANIFEST.search(change.path) for change in self._changes)
        return has_changed and self.installs.for_tree(self._request.result) == self.installs.for_tree(
            self._request.base.tree
        )

    def _is_declared(self, name: str) -> bool:
        """Whether a manifest of the base lists it, other than as the project's own name."""
        files = self._store.entries(self._request.base.tree)
        texts = self._store.read_many(entry.oid for path, entry in files.items() if _MANIFEST.search(path)).values()
        word = re.escape(name.partition("/")[0] if name[0] != "@" else name).replace("_", "[-_]")
        listed = re.compile(rf'(?im)^(?!\s*"?name\b).*?(?<![\w-])(py(thon-)?)?{word}(?![a-z])'.encode())
        return any(map(listed.search, texts))

    @cached_property
    def _withheld(self) -> list[str]:
        hidden = self._store.entries(tree) if (tree := self._request.criteria.hidden_tree) else {}
        return withheld_files(self._request.base, hidden)

    def _judge_under_askers_harness(
        self, trials: list[tuple[CheckTrial, list[Finding]]], split: Split, restored: Mapping[str, Entry | None]
    ) -> None:
        """Run the checks without the agent's changes to the harness, and add to each trial's findings."""
        if not trials or _is_refuted(trials):
            return
        tree = self._store.edit(self._request.result, restored)
        diff = self._store.patch(tree, self._request.result, limit=64 << 10)
        harness = {path: kind for path, kind in split.kinds.items() if kind != "other"}
        only_tests = set(harness.values()) == {"tests"}
        only_added_tests = only_tests and not any(split.restored[path] for path in harness)
        askers = self._visible.on_base(tree) if tree == self._request.base.tree else self._visible.on(tree, repeats=1)
        for number, (trial, findings) in enumerate(trials):
            run, reach = _nth(askers, number), trial.reach
            unseen = {"tests"} if reach.only_reads else set[str]()
            unseen |= {"other"} if reach.takes_no_settings else set()
            if unseen.issuperset(split.kinds.values()) and split.restored.keys().isdisjoint(reach.deciders):
                continue
            if only_added_tests and run and run.passing and not run.failing:
                run = run.changed(exit_code=0)  # such as a coverage floor, which new tests are meant to reach
            if trial.result.green or all(each.effect == "notes" or each.kind in OLD_FAILURES for each in findings):
                broken = run.failing - trial.result.failing if run else set()
                detail = changed_expectations(broken, split.tests | split.source) or diff
                findings[:0] = trial.findings_under_askers_harness(run, detail)
            findings[:] = [
                each.changed(detail=diff) if each.effect == "doubts" and not each.detail else each for each in findings
            ]
        passed = all(finding.effect == "notes" for _, findings in trials for finding in findings)
        if passed and harness and not only_added_tests:
            message = f"Changed {some(harness)}; the result passes under the base's own versions too."
            self._outcome.findings.append(Finding(kind="harness_changed", message=message, effect="notes", detail=diff))

    def _split(self, before: SuiteRun) -> Split:
        tests = frozenset(name for run in before.runs if run.tests for name in run.tests.outcomes)
        if tests not in self._splits:
            self._splits[tests] = self._split_by(tests) if self._visible.checks or self._hidden.checks else Split()
        return self._splits[tests]

    def _split_by(self, tests: frozenset[str]) -> Split:
        base = self._request.base
        reaches = [self._reach(check) for check in self._visible.checks + self._hidden.checks]
        # A setup script is the asker's too, but the project's code that it runs is not.
        reaches += [self._reach_of(command).of_setup() for command in self._request.criteria.setup]
        # A service stands for the world outside, so the project's scripts that it starts are not the work.
        started = [
            self._reach_of(each)
            for service in base.services
            for each in (service.run, service.ready, service.prepare)
            if each
        ]
        started += map(self._reach_of, self.installs.builds)  # nor are the scripts of a build that Keryx chose to run
        reaches += [CheckReach(deciders=each.deciders | each.run) for each in started]
        surroundings = Surroundings.of(
            base, self._request.path, [each.folder for each in self._visible.checks + self._hidden.checks]
        )
        return split_change(self._store, base.tree, self._changes, self._request.criteria, reaches, tests, surroundings)

    def _reach(self, check: ProcessCheck) -> CheckReach:
        return reach_of_check(self._store, self._request.base.tree, check)

    def _reach_of(self, command: str) -> CheckReach:
        return reach_in_tree(self._store, self._request.base.tree, command)

    def _is_in_scope(self, name: str) -> bool:
        """Whether a missing name is the project's or the goal's, and so the agent's to supply."""
        top = name.partition("/")[0]
        paths = [*self._store.entries(self._request.base.tree), *(change.path for change in self._changes)]
        own = re.compile(rf"(^|/){re.escape(top)}(/|\.\w+$|$)")
        in_goal = re.search(rf"\b{re.escape(top)}\b", self._request.criteria.goal) is not None
        is_runner = any(top in self._reach(check).programs for check in self._visible.checks)
        return not is_runner and (in_goal or any(map(own.search, paths)))


def _is_refuted(trials: Sequence[tuple[CheckTrial, list[Finding]]]) -> bool:
    """Whether a failure is certain. Those that the base has too may yet turn out not to be the work's."""
    found = (each for _, findings in trials for each in findings)
    return any(each.effect == "refutes" and each.kind != "tests_failing" for each in found)


def _nth(suite: SuiteRun, number: int) -> CheckRun | None:
    return None if suite.failed_setup else suite.runs[number]
