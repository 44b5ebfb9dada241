"""A task's verdict in hermes-gpt's words."""

from typing import Literal

from keryx.compat.hermes_gpt._contract import Contract
from keryx.model.record import Record, shorten
from keryx.model.task import ENDED, Task, TaskSpec

Status = Literal["PASS", "FAIL", "UNVERIFIED"]
_KINDS = {
    "artifacts": ("file", "artifact"),
    "tests": ("command", "http", "browser", "plugin"),
    "review": ("review",),
    "forbidden": ("forbidden",),
    "authorization": ("paths",),
}


class Check(Record):
    kind: str
    status: Status
    detail: str


class Validation(Record):
    verdict: Literal["SATISFIED", "NOT_SATISFIED", "INCONCLUSIVE", "INVALID_CONTRACT"]
    checks: tuple[Check, ...] = ()
    rejected_reasons: tuple[str, ...]


def validation_of(contract: Contract, spec: TaskSpec, task: Task | None) -> Validation:
    """`task` must have been made from `spec`."""
    checks = {kind: _gathered(kind, spec, task) for kind in _KINDS}
    if checks["authorization"].status == "PASS":
        checks["authorization"] = _authorization(contract, task)
    every = (_run_state(task), *checks.values())
    reasons = [f"{each.kind} {each.status}: {each.detail}" for each in every if each.status != "PASS"]
    if task is None or task.status not in ENDED:
        return Validation(verdict="INCONCLUSIVE", checks=every, rejected_reasons=reasons[:1])
    if task.verdict == "verified" and not reasons:
        return Validation(verdict="SATISFIED", checks=every, rejected_reasons=())
    reasons += [f"{each.kind}: {shorten(each.message, 500)}" for each in task.findings if each.effect != "notes"]
    return Validation(verdict="NOT_SATISFIED", checks=every, rejected_reasons=reasons)


def _run_state(task: Task | None) -> Check:
    if task is None:
        return Check(kind="run_state", status="UNVERIFIED", detail="no task was made from exactly this contract")
    status: Status = "PASS" if task.status == "finished" else "FAIL" if task.status in ENDED else "UNVERIFIED"
    state = "waits for a person" if task.status == "waiting" else f"is {task.status}"
    detail = f"task {task.id} {state}" + (f": {shorten(task.error, 500)}" if task.error else "")
    return Check(kind="run_state", status=status, detail=detail)


def _gathered(kind: str, spec: TaskSpec, task: Task | None) -> Check:
    results = [each for each in (task.checks if task else ()) if each.kind in _KINDS[kind]]
    if not results:
        is_declared = any(check.kind in _KINDS[kind] for check in spec.checks)
        return Check(
            kind=kind,
            status="UNVERIFIED" if is_declared else "PASS",
            detail="not checked" if is_declared else "none declared",
        )
    outcomes = {
        "failed" if each.tests and each.tests.failed and each.outcome != "passed" else each.outcome for each in results
    }
    status: Status = "FAIL" if "failed" in outcomes else "UNVERIFIED" if "unproven" in outcomes else "PASS"
    detail = "; ".join(f"{'a hidden check' if each.hidden else each.label} ({each.outcome})" for each in results)
    return Check(kind=kind, status=status, detail=shorten(detail, 1_000))


def _authorization(contract: Contract, task: Task | None) -> Check:
    def check(status: Status, detail: str) -> Check:
        return Check(kind="authorization", status=status, detail=detail)

    if task and (word := task.acceptance) and word.decision == "rejected":
        return check("FAIL", f"{word.by} rejected the result")
    if contract.is_high_impact:
        if task and any(step.kind == "approval" and step.verdict == "verified" for step in task.tasks):
            return check("PASS", "a person approved the work in Keryx")
        return check("UNVERIFIED", "no person has approved the work in Keryx")
    if contract.is_unapproved and not (task and task.acceptance):
        return check("FAIL", "the contract is not approved, and no person has accepted the result")
    return check("PASS", f"{contract.authorization.level} needs no further approval")
