"""Holding the agent's report against what Keryx saw for itself."""

import re
from collections import Counter
from collections.abc import Sequence

from keryx.model.claims import Audit
from keryx.model.globs import matcher
from keryx.model.snapshot import Change
from keryx.model.verdict import Finding
from keryx.snapshots import SnapshotStore, has_commit
from keryx.verify._case import Case
from keryx.verify._compare import Comparison, is_listed
from keryx.verify._judge_run import Trial
from keryx.verify.claims import Facts, Rerun, audit, steps_passed_over

_OWN_SOURCES = ("rerun", "diff", "gate")
_MAX_FINDINGS = 10


def judge_report(
    store: SnapshotStore, case: Case, changes: Sequence[Change], trials: Sequence[tuple[Trial, list[Finding]]]
) -> tuple[Audit, list[Finding]]:
    assert case.transcript is not None
    rules = store.ignore_rules(case.base.ignore_rules).decode(errors="replace").splitlines()
    facts = Facts(
        workspace=case.base.workspace or "/workspace",
        files=frozenset(store.entries(case.result)),
        changed={change.path: change.kind for change in changes},
        reruns=tuple(_rerun(trial) for trial, findings in trials if _speaks_for_the_work(trial, findings)),
        denied=case.denied,
        denied_lately=case.denied_lately,
        not_done=case.not_done,
        is_ignored=lambda path: matcher([rule for rule in rules if not rule.endswith("\\")])(path),
        has_commit=lambda name: has_commit(store, list(case.checkouts), name),
    )
    graded = audit(case.transcript, facts)
    findings = []
    for claim in graded.claims:
        if claim.grade != "supported":
            refutes = claim.grade == "contradicted" and claim.source in _OWN_SOURCES
            finding = Finding(
                kind="false_claim" if refutes else "doubtful_claim",
                message=f'Claim "{claim.text}": {claim.reason}.',
                effect="refutes" if refutes else "notes",
                detail=claim.evidence,
                correctable=refutes,
            )
            findings.append(finding)
    findings = sorted(findings, key=lambda finding: finding.effect == "notes")[:_MAX_FINDINGS]
    if steps := steps_passed_over(case.transcript, facts):
        fact = f"The report does not say that {'; '.join(steps[:5])}."
        advice = "Finish what was cut short. Do not retry or work round a denial. Say in your report what was not done."
        findings.append(
            Finding(
                kind="step_not_done",
                message=fact,
                correction=f"{fact} {advice}",
                effect="doubts",
                correctable=not case.has_unknown_outcome,
            )
        )
    elif case.not_done:
        findings.append(
            Finding(kind="step_not_done", message=f"Not finished: {'; '.join(case.not_done[:5])}.", effect="notes")
        )
    if case.transcript.truncated:
        message = f"The transcript is incomplete: {case.transcript.truncated}."
        findings.append(Finding(kind="transcript_truncated", message=message, effect="doubts"))
    return graded, findings


def _speaks_for_the_work(trial: Trial, findings: list[Finding]) -> bool:
    """A hidden check must not leak through a claim, and a flaky or broken run contradicts nobody."""
    unreliable = any(finding.kind in ("flaky", "broken_environment", "connection_refused") for finding in findings)
    return not (trial.check.hidden or trial.result.limit or unreliable)


def _rerun(trial: Trial) -> Rerun:
    run, tests = trial.result, trial.result.tests
    compared = Comparison.of(trial.base, run)
    by_file = Counter(re.split("::| > ", name)[0] for name in run.passing if "::" in name or " > " in name)
    return Rerun(
        command=trial.check.label,
        exit_code=run.exit_code,
        passed=tests.passed if tests else None,
        failed=len(tests.failing) if tests else None,
        skipped=tests.skipped if tests else None,
        subtotals=frozenset({len(compared.added), len(compared.fixed), *by_file.values()} - {0}),
        failing=tuple(sorted(run.failing)),
        known_failing=tuple(sorted(name for name in run.failing if is_listed(name, trial.known_failures))),
    )
