"""Finding proof: which checks and tests fail without the work, and which new functions they depend on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from keryx.verify.compare import Comparison
from keryx.verify.findings import Finding, count, some
from keryx.verify.harness.split import Split
from keryx.verify.hollow.placeholders import is_bodiless
from keryx.verify.judge_run import CheckTrial
from keryx.verify.proof.instrument import Point, can_be_knocked_out
from keryx.verify.proof.knock_outs import KnockOutResult, KnockOuts
from keryx.verify.proof.own_tests import OwnTests
from keryx.verify.proof.stale import Staleness
from keryx.verify.proof.trials import EVERY_TEST, WHOLE_CHECK, SuiteChecks, among
from keryx.verify.records import FunctionResult, ProofItem
from keryx.verify.reports.selection import Selection, file_of
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.syntax.edit import ChangedFunction, SourceEdit, edits_of
from keryx.verify.syntax.mentions import is_code
from keryx.verify.syntax.nodes import text_of
from keryx.verify.syntax.source import Function, is_test_named

HIDDEN = "a hidden check"
_MISSED = ("unnoticed", "unreached")
_ASSERTION = re.compile(r"\b(?:assert[\w.]*|expect|raises|t\.\w+)")
_NOT_SHIPPED = re.compile(r"^(docs?|examples?|bench\w*|fuzz)/|(^|/)_?examples?/|_(windows|darwin|plan9|\w*bsd|js)\.go$")
_OTHER_SYSTEM = re.compile(r"cfg\((windows|target_os = \"(?!linux)|not\(unix)")
_DESCRIBES_AN_OBJECT = {"__repr__", "__str__", "toString", "fmt", "String", "GoString", "Error", "Unwrap", "source"}


@dataclass
class Proved:
    """The proof that was found, and why there is none if so."""

    items: list[ProofItem] = field(default_factory=list)
    functions: list[FunctionResult] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    lack: str = "the checks pass without this change too, and it adds no test"
    """Why the worker's tests are no proof."""
    remedy: str = "Add or extend a test that fails on the old code and passes on yours."
    """What the worker can do about that. Empty if it can do nothing."""


@dataclass(frozen=True)
class ExamProof:
    """The examiner's tests that fail on the base and pass on the result, and where to run them."""

    checks: SuiteChecks
    tree: str
    tests: set[str]
    selection: Selection


def prove(
    resources: VerifierResources,
    request: VerifyRequest,
    split: Split,
    edits: Sequence[SourceEdit],
    suites: Sequence[tuple[SuiteChecks, str]],
    passed: Sequence[CheckTrial],
    exam: ExamProof | None,
) -> Proved:
    """Run the trials that the task's `require` calls for.

    `suites` are the visible checks and any hidden ones, each with its tree. `passed` hold under the asker's harness.
    """
    prover = _Prover(resources, request, split, edits, suites, passed)
    return prover.prove(exam) if request.criteria.require == "proof" else prover.survey()


class _Prover:
    def __init__(
        self,
        resources: VerifierResources,
        request: VerifyRequest,
        split: Split,
        edits: Sequence[SourceEdit],
        suites: Sequence[tuple[SuiteChecks, str]],
        passed: Sequence[CheckTrial],
    ) -> None:
        self._resources, self._request, self._checks, self._proved = resources, request, suites[0][0], Proved()
        self._base_files = resources.store.entries(request.base.tree)
        self._suites = [(checks, tree) for checks, tree in suites if checks.run_code]
        self._askers = [item for trial in passed for item in _askers_proof(trial, split)]
        changed = [each for edit in edits for each in edit.changed] if self._suites else []
        tried = [
            each for each in changed if can_be_knocked_out(each.now) and (each.before or not is_bodiless(each.now))
        ]
        seconds = sum(trial.result.seconds for checks, _ in suites for trial in checks.trials)
        self._knock_outs = KnockOuts(resources, [Point(*each) for each in enumerate(tried)], seconds)
        self._own = OwnTests(resources.store, request.result, split, edits, self._checks)
        self._staleness = Staleness(resources.store, request, split, self._checks, resources.sandbox.available)

    def survey(self) -> Proved:
        """List the changed code that no test reaches, for `no-regression`."""
        for checks, tree in self._suites:
            likely = Selection(files=frozenset(self._own.files if checks is self._checks else ()))
            self._knock_outs.find_reached(checks, tree, likely=likely)
        if not self._find_stand_ins() and (unreached := self._places("unreached")):
            self._note("not_reached", f"No test reaches this changed code: {some(unreached, 10)}.")
        if untried := self._places("untried"):
            self._note("not_tried", f"It is not known whether a test reaches {some(untried, 10)}.")
        return self._with_functions()

    def prove(self, exam: ExamProof | None) -> Proved:
        own, proved = self._own, self._proved
        if own.exist and self._checks.run_code:
            own.run_on_the_base(only_changed=bool(self._knock_outs.outcomes))
        if own.ran_only_changed and not (own.failing or self._askers):
            own.run_on_the_base()
        proved.items = self._knock_out()
        pass_alone = self._knock_outs.first is not None and bool(self._knock_outs.first[0])
        if own.ran_only_changed and own.failing and not (proved.items and pass_alone):
            failed_alone = own.failing
            own.run_on_the_base()
            if own.failing != failed_alone:
                self._knock_outs = self._knock_outs.anew()
                proved.items = self._knock_out()
        if exam:
            self._knock_outs.run(exam.checks, exam.tree, exam.tests, set(exam.selection.files))
            if proved.items or self._runs_the_change(exam):
                names = (name or "the examiner's tests" for name in sorted(exam.tests))
                proved.items += [ProofItem(kind="test", name=name, by="examiner", trial="base") for name in names]
        if self._find_stand_ins():
            proved.lack, proved.remedy = "the checks do not run this change", ""
        else:
            self._explain_the_lack()
            proved.findings += self._about_functions()
        return self._with_functions()

    def _knock_out(self) -> list[ProofItem]:
        """Knock out the changed functions, and return the asker's proof and the worker's."""
        fixed = {item.name for item in self._askers if item.kind == "test"}
        files = self._own.files | {file_of(name) for name in fixed}
        for checks, tree in self._suites:
            self._knock_outs.run(checks, tree, self._own.failing | fixed if checks is self._checks else set(), files)
        self._discount_mere_calls()
        return self._askers + self._own_proof()

    def _runs_the_change(self, exam: ExamProof) -> bool:
        """Whether an exam calls a changed function, if there is one. One that only reads the source proves nothing."""
        outcomes = self._knock_outs.outcomes
        if not outcomes or any(among(each.noticed_by, exam.tests) for each in outcomes.values()):
            return True
        trial = KnockOuts(self._resources, list(outcomes), 0)
        trial.find_reached(exam.checks, exam.tree, replace(exam.selection, tests=frozenset(exam.tests - {WHOLE_CHECK})))
        return any(each.state == "reached" for each in trial.outcomes.values())

    def _own_proof(self) -> list[ProofItem]:
        """Return the worker's tests that depend on what the new code does. A missing name alone is not enough."""
        own, outcomes = self._own, self._knock_outs.outcomes
        new = {name for point, each in outcomes.items() if not point.function.before for name in each.noticed_by}
        old = [each for point, each in outcomes.items() if point.function.before]
        trials = dict.fromkeys(sorted(among(new, own.failing)), "knock_out")
        selection, controls = self._knock_outs.first or (EVERY_TEST, self._checks.on_result)
        if trials.keys() < own.failing and any(each.reached_by_new_tests for each in old):
            failed, did_run = own.needing_the_new_functions(selection, controls)
            noticed = among({name for each in old for name in each.noticed_by}, own.failing)
            trials = dict.fromkeys(sorted(failed if did_run else failed & noticed), "old_functions") | trials
        if own.failing and not trials and not self._unshown():
            trials = dict.fromkeys(sorted(own.needing_the_rest(selection, controls)), "whole_change")
        label = next((trial.check.label for trial in self._checks.trials if not trial.reach.only_reads), "")
        return [
            ProofItem(kind="test" if name else "check", name=name or label, by="worker", trial=trial)
            for name, trial in trials.items()
        ]

    def _discount_mere_calls(self) -> None:
        """Discount new tests that assert nothing where the knock-out is a panic, since any call notices that."""
        for point, outcome in self._knock_outs.outcomes.items():
            if point.only_raises and outcome.noticed_by and not self._own.assert_something:
                outcome.record(outcome.noticed_by - self._own.failing)

    def _find_stand_ins(self) -> bool:
        """Add findings for old builds or installed copies, and return whether the checks ran one of those instead."""
        outcomes = self._knock_outs.outcomes.items()
        reached = {point.function.path for point, each in outcomes if each.state not in ("unreached", "untried")}
        saw_the_change = bool(reached or self._askers or self._own.failing)
        found = list(self._staleness.findings(reached, saw_the_change=saw_the_change)) if self._checks.trials else []
        self._proved.findings += found
        return any(finding.kind == "stale_install" for finding in found)

    def _explain_the_lack(self) -> None:
        own, proved = self._own, self._proved
        if own.idle:
            message = f"{count(len(own.idle), 'new test')} would pass without the change too: {some(own.idle)}."
            self._note("new_tests_pass_on_base", message)
        if own.failing:
            names = some(own.failing - {WHOLE_CHECK}) or "the changed tests"
            proved.lack = f"{names} did not pass on the old source, but nothing there depends on what the new code does"
            proved.remedy = "Have a test run the real code, without mocking it, and assert on what it returns or does."
        elif own.exist:
            proved.lack = "the checks pass without this change too, with its new and changed tests"
        else:
            proved.lack = "the checks pass without this change too, and it changes no test that they run"
        if self._knock_outs.problem and own.failing:
            proved.lack, proved.remedy = "its tests could not be tried against knock-outs", ""
        if not self._can_add_tests:
            proved.lack, proved.remedy = "the checks pass without this change too", ""

    @property
    def _can_add_tests(self) -> bool:
        """Whether a check runs tests, or a script of the project that the worker can add to."""
        trials = self._checks.trials
        scripts = [path for each in trials for path in each.reach.run | each.reach.deciders if path in self._base_files]
        return any(each.result.tests or each.reach.runs_tests for each in trials) or any(map(is_code, scripts))

    def _unshown(self) -> dict[Point, KnockOutResult]:
        """Return the new functions that have to be shown to work, and are not."""
        outcomes = self._knock_outs.outcomes.items()
        return {
            point: each for point, each in outcomes if each.state != "noticed" and self._must_be_shown(point.function)
        }

    def _must_be_shown(self, function: ChangedFunction) -> bool:
        name = function.now.short_name
        describes = name in _DESCRIBES_AN_OBJECT and "." in function.now.name
        is_aside = describes or _NOT_SHIPPED.search(function.path) or _OTHER_SYSTEM.search(function.now.header)
        is_asked_for = any(word in self._request.criteria.goal for word in (name, function.path))
        return function.before is None and not function.was_elsewhere and (is_asked_for or not is_aside)

    def _about_functions(self) -> Iterator[Finding]:
        unshown = self._unshown()
        missed = {point: each for point, each in unshown.items() if each.state != "untried"}
        if missed:
            why = {
                "unreached": "no test calls it",
                "unnoticed": "the tests pass when it does nothing or answers wrongly",
            }
            detail = "\n".join(f"{point.function.place}: {why[each.state]}" for point, each in missed.items())
            names = some((point.function.place for point in missed), 10)
            fact = f"No test would miss {count(len(missed), 'new function')}: {names}."
            yield Finding(
                kind="function_unproved",
                message=f"{fact} New code has to be shown to work.",
                correction=f"{fact} Test what each one returns or does, directly or through its callers, or remove it.",
                effect="doubts",
                detail=detail,
                correctable=self._can_add_tests,
            )
        outcomes = self._knock_outs.outcomes.items()
        if others := [
            point.function.place for point, each in outcomes if each.state in _MISSED and point not in missed
        ]:
            message = f"No test would miss {count(len(others), 'changed function')}: {some(others, 10)}."
            yield Finding(kind="function_unnoticed", message=message, effect="notes")
        if untried := self._places("untried"):
            cause = (
                "the checks do not get to their tests once those functions are instrumented. Give the tests a check of "
                "their own, apart from steps that inspect the source"
                if self._knock_outs.problem
                else f"their {self._knock_outs.budget_seconds:.0f} s ran out. Raise `limits.knock_out_seconds`"
            )
            yield Finding(
                kind="not_tried",
                message=f"{count(len(untried), 'changed function')} not knocked out ({some(untried)}): {cause}.",
                effect="doubts" if len(missed) < len(unshown) else "notes",
                detail=self._knock_outs.problem,
            )

    def _places(self, state: str) -> list[str]:
        return [point.function.place for point, each in self._knock_outs.outcomes.items() if each.state == state]

    def _note(self, kind: str, message: str) -> None:
        self._proved.findings.append(Finding(kind=kind, message=message, effect="notes"))

    def _with_functions(self) -> Proved:
        outcomes = sorted(self._knock_outs.outcomes.items(), key=lambda each: each[1].state not in _MISSED)
        self._proved.functions = [
            FunctionResult(name=now.name, path=now.source.path, line=now.line, is_new=not before, outcome=state)
            for now, before, state in (
                (point.function.now, point.function.before, each.state) for point, each in outcomes
            )
        ]
        return self._proved


def _askers_proof(trial: CheckTrial, split: Split) -> list[ProofItem]:
    """Return the asker's tests that failed on the base and pass now; else the check itself, if it did so."""
    flaky = {*trial.result.flaky, *(trial.base.flaky if trial.base else ())}
    fixed = Comparison.of(trial.base, trial.result).fixed - flaky
    # Failing because a test is missing, which the worker then writes, shows only that it wrote one.
    lacked_a_test = bool(split.first_tests) and not trial.reach.only_reads and not (trial.base and trial.base.failing)
    shows_no_change = trial.base and (trial.base.flaky or trial.base.failing & trial.result.failing)
    if lacked_a_test or (not fixed and (trial.passed_on_base or shows_no_change)):
        return []
    if trial.base and trial.base.failing and trial.expected and not trial.expected.failing & trial.base.failing:
        # The changes that the task allows to its tests did this alone. To mend a test counts, and to gut it does not.
        gutted = [
            old for path, versions in split.tests.items() if path in split.allowed for old in _gutted(path, *versions)
        ]
        if not (fixed := {name for name in fixed if not any(is_test_named(name, each) for each in gutted)}):
            return []
    if trial.check.hidden:
        return [ProofItem(kind="check", name=HIDDEN, by="asker", trial="base")]
    tests = [ProofItem(kind="test", name=name, by="asker", trial="base") for name in sorted(fixed)]
    return tests or [ProofItem(kind="check", name=trial.check.label, by="asker", trial="base")]


def _gutted(path: str, before: bytes, after: bytes) -> Iterator[Function]:
    """Yield the old tests that now call nothing or assert less."""
    for each in (each for edit in edits_of({path: (before, after)}) for each in edit.changed):
        old, new = (text_of(function.body) if function else "" for function in (each.before, each.now))
        asserts_less = len(_ASSERTION.findall(new)) < len(_ASSERTION.findall(old))
        if each.before and (asserts_less or not re.search(r"\w\(", _ASSERTION.sub("", new))):
            yield each.before
