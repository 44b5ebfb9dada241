"""Checking the claims in the agent's report against Keryx's own evidence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from keryx.core.files import matcher
from keryx.snapshots.records import Change
from keryx.snapshots.revision import has_commit
from keryx.snapshots.store import SnapshotStore
from keryx.verify.claims.activity import TestCounts
from keryx.verify.claims.audit import Auditor
from keryx.verify.claims.denials import unreported_steps
from keryx.verify.claims.facts import OWN_SOURCES, Facts, Rerun
from keryx.verify.claims.outcomes import is_within
from keryx.verify.commands import CommandsOutcome
from keryx.verify.compare import Comparison, is_listed
from keryx.verify.findings import Finding
from keryx.verify.judge_run import CheckTrial
from keryx.verify.proof.proof import Proved
from keryx.verify.proof.trials import SuiteChecks, names_its_tests
from keryx.verify.records import Audit
from keryx.verify.reports.selection import file_of
from keryx.verify.request import VerifyRequest

_READER = "claims"
"""The name of the reviewer, if one is configured, that reads reports."""
_MAX_FINDINGS = 10
_RUNS_WITHOUT = 3
"""How often a test must pass without the work before it is said to, since it may fail only at times."""


def judge_report(
    store: SnapshotStore,
    request: VerifyRequest,
    changes: Sequence[Change],
    commands: CommandsOutcome,
    proved: Proved | None,
) -> tuple[Audit, list[Finding]]:
    assert request.transcript is not None
    lines = store.ignore_rules(request.base.ignore_rules).decode(errors="replace").splitlines()
    rules = [line for line in lines if not line.endswith("\\")]
    trials = [trial for trial, findings in commands.trials if _can_grade_claims(trial, findings)]
    facts = Facts(
        workspace=request.base.workspace or "/workspace",
        files=frozenset(store.entries(request.result)),
        changed={change.path: change.kind for change in changes},
        changed_earlier=frozenset(request.changed_earlier),
        reruns=tuple(map(_rerun, trials)),
        denied=request.denied,
        is_ignored=lambda path: path in request.left_out or matcher(rules)(path),
        has_commit=lambda name: has_commit(store, list(request.checkouts), name),
        fails_without=_WithoutTheWork(store, request, commands, trials, proved).fails,
    )
    auditor = Auditor(request.transcript, facts)
    graded = auditor.audit(request.reviewers.get(_READER))
    findings = []
    for claim in graded.claims:
        if claim.grade != "supported":
            refutes = claim.grade == "contradicted" and claim.source in OWN_SOURCES
            finding = Finding(
                kind="false_claim" if refutes else "doubtful_claim",
                message=f'Claim "{claim.text}": {claim.reason}.',
                effect="refutes" if refutes else "notes",
                detail=claim.evidence,
                correctable=refutes,
            )
            findings.append(finding)
    findings = sorted(findings, key=lambda finding: finding.effect == "notes")[:_MAX_FINDINGS]
    if steps := unreported_steps(
        auditor.activity, auditor.prose.report, facts, request.denied_lately, request.not_done
    ):
        fact = f"The report does not say that {'; '.join(steps[:5])}."
        advice = "Finish what was cut short. Do not retry or work round a denial. Say in your report what was not done."
        findings.append(
            Finding(
                kind="step_not_done",
                message=fact,
                correction=f"{fact} {advice}",
                effect="doubts",
                correctable=not request.has_unknown_outcome,
            )
        )
    elif request.not_done:
        findings.append(
            Finding(kind="step_not_done", message=f"Not finished: {'; '.join(request.not_done[:5])}.", effect="notes")
        )
    if request.transcript.truncated:
        message = f"The transcript is incomplete: {request.transcript.truncated}."
        findings.append(Finding(kind="transcript_truncated", message=message, effect="doubts"))
    if graded.reviewer_error:
        message = f"The reviewer `{_READER}` did not read the report: {graded.reviewer_error}."
        findings.append(Finding(kind="report_not_reviewed", message=message, effect="notes"))
    return graded, findings


@dataclass
class _WithoutTheWork:
    """Tells which tests fail on the base's source. It runs them only if the proof has not settled that."""

    store: SnapshotStore
    request: VerifyRequest
    commands: CommandsOutcome
    trials: list[CheckTrial]
    proved: Proved | None
    _passing: list[set[str] | None] = field(default_factory=list)
    """The tests that passed in each run so far. None stands for a run that did not end."""

    def fails(self, name: str) -> bool | None:
        tests = {test for trial in self._named for test in trial.result.passing if is_within(test, name)}
        failing = {item.name for item in self.proved.items} if self.proved else set()
        # The fix may be in a test's own files, which are not taken back.
        failing.update(test for trial in self._named if trial.base for test in trial.base.failing if name)
        if tests & failing:
            return True
        # What the work did outside its files cannot be taken back.
        if not tests or self.request.outside_state:
            return None
        for number in range(_RUNS_WITHOUT):
            if number == len(self._passing):
                self._passing.append(self._run())
            if (passing := self._passing[number]) is None:
                return None
            if tests - passing:
                return True
        # With no name, and no new test among those that ran, the report means a test that Keryx does not run.
        is_meant = name or any(Comparison.of(trial.base, trial.result).added for trial in self._named)
        return False if is_meant else None

    @property
    def _named(self) -> list[CheckTrial]:
        return [trial for trial in self.trials if names_its_tests(trial.result)]

    def _run(self) -> set[str] | None:
        tree = self.store.edit(self.request.result, self.commands.split.without_work)
        runs = SuiteChecks(self.commands.suites[0][0], self._named).on(tree)
        return None if any(run.exit_code is None for run in runs) else {name for run in runs for name in run.passing}


def _can_grade_claims(trial: CheckTrial, findings: list[Finding]) -> bool:
    """Whether a run may be used to grade claims. A hidden one would leak, and a flaky or broken one shows nothing."""
    unreliable = any(
        each.kind in ("flaky", "broken_environment", "connection_refused", "file_withheld") for each in findings
    )
    return not (trial.check.hidden or trial.result.limit or unreliable)


def _rerun(trial: CheckTrial) -> Rerun:
    run, tests = trial.result, trial.result.tests
    compared = Comparison.of(trial.base, run)
    by_file = Counter(file_of(name) for name in run.passing if file_of(name) != name)
    return Rerun(
        command=trial.check.label,
        exit_code=run.exit_code,
        tally=TestCounts(tests.passed, len(tests.failing), tests.skipped) if tests else None,
        subtotals=frozenset({len(compared.added), len(compared.fixed), *by_file.values()} - {0}),
        failing=tuple(sorted(run.failing)),
        known_failing=tuple(sorted(name for name in run.failing if is_listed(name, trial.known_failures))),
    )
