"""Checking the claims in the agent's report against Keryx's own evidence."""

import re
from collections import Counter
from collections.abc import Sequence

from keryx.core.files import matcher
from keryx.snapshots.records import Change
from keryx.snapshots.revision import has_commit
from keryx.snapshots.store import SnapshotStore
from keryx.verify.claims.audit import audit, unreported_steps_of
from keryx.verify.claims.outcomes import Facts, Rerun
from keryx.verify.compare import Comparison, is_listed
from keryx.verify.findings import Finding
from keryx.verify.judge_run import CheckTrial
from keryx.verify.records import Audit
from keryx.verify.request import VerifyRequest

_OWN_SOURCES = ("rerun", "diff", "gate")
_MAX_FINDINGS = 10


def judge_report(
    store: SnapshotStore,
    request: VerifyRequest,
    changes: Sequence[Change],
    trials: Sequence[tuple[CheckTrial, list[Finding]]],
) -> tuple[Audit, list[Finding]]:
    assert request.transcript is not None
    rules = store.ignore_rules(request.base.ignore_rules).decode(errors="replace").splitlines()
    facts = Facts(
        workspace=request.base.workspace or "/workspace",
        files=frozenset(store.entries(request.result)),
        changed={change.path: change.kind for change in changes},
        reruns=tuple(_rerun(trial) for trial, findings in trials if _can_grade_claims(trial, findings)),
        denied=request.denied,
        denied_lately=request.denied_lately,
        not_done=request.not_done,
        is_ignored=lambda path: matcher([rule for rule in rules if not rule.endswith("\\")])(path),
        has_commit=lambda name: has_commit(store, list(request.checkouts), name),
    )
    graded = audit(request.transcript, facts)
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
    if steps := unreported_steps_of(request.transcript, facts):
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
    return graded, findings


def _can_grade_claims(trial: CheckTrial, findings: list[Finding]) -> bool:
    """Whether a run may be used to grade claims. A hidden one would leak, and a flaky or broken one shows nothing."""
    unreliable = any(
        each.kind in ("flaky", "broken_environment", "connection_refused", "file_withheld") for each in findings
    )
    return not (trial.check.hidden or trial.result.limit or unreliable)


def _rerun(trial: CheckTrial) -> Rerun:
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
