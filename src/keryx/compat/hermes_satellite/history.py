"""Converting Hermes Satellite's stored tasks into Keryx's. All count as ended, and none as verified."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from keryx.compat.hermes_satellite.database import BridgeTaskRow, Contents, CostRow, json_in, read_database
from keryx.compat.hermes_satellite.records import BRIDGE_PRINCIPAL, CostSnapshot, Request, RequestStatus
from keryx.core.cost import Basis, Cost
from keryx.core.principals import DEFAULT_PROJECT, Toolchain
from keryx.core.records import shorten
from keryx.snapshots.records import Base
from keryx.snapshots.store import EMPTY_TREE
from keryx.tasks.records import Attempt, Status, Task
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import TaskState
from keryx.verify.findings import Finding
from keryx.verify.requirements import Criteria

_MAX_TEXT = 50_000  # as much of a result as Satellite showed
_ENDINGS: dict[str, tuple[RequestStatus, Status]] = {
    "completed": ("completed", "finished"),
    "failed": ("failed", "failed"),
    "cancelled": ("cancelled", "cancelled"),
}
_UNCHECKED = Finding(
    kind="imported",
    message="Imported from Hermes Satellite, where `completed` meant only that Hermes exited with 0. No check was run.",
    effect="doubts",
)


class Imported(NamedTuple):
    task: Task
    state: TaskState
    request: Request
    was_unfinished: bool


@dataclass(frozen=True)
class History:
    tasks: list[Imported]
    orphans: dict[str, int]
    missing: list[str]
    unreadable: list[str]


def read_history(path: Path) -> History:
    found = read_database(path)
    tasks, known = list(_translated(found)), {row.task_id for row in found.tasks}
    parentless = sum((each.request.parent_task_id or each.task.id) not in known for each in tasks)
    return History(tasks, {"follow_ups": parentless, **found.orphans}, found.missing, found.unreadable)


def _translated(found: Contents) -> Iterator[Imported]:
    parents = {child: row.task_id for row in found.tasks for child in _follow_ups(row)}
    spent: dict[str | None, CostSnapshot] = {}
    toolchain = Toolchain.of_this_process()
    for row in found.tasks:
        rows = sorted(found.costs[row.task_id], key=lambda cost: (cost.loop_index, cost.captured_at))
        request = _request(row, row.parent_task_id or parents.get(row.task_id), tuple(map(_snapshot, rows)))
        cost = _own_cost(request.costs[-1], spent.get(request.session_id)) if request.costs else Cost()
        if request.costs and request.session_id:
            spent[request.session_id] = request.costs[-1]
        yield Imported(_task(row, request, cost), _work(row, request, toolchain), request, row.status not in _ENDINGS)


def _follow_ups(row: BridgeTaskRow) -> list[str]:
    listed = json_in(row.followups)
    return [str(each.get("task_id")) for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _request(row: BridgeTaskRow, parent: str | None, costs: tuple[CostSnapshot, ...]) -> Request:
    status, _ = _ENDINGS.get(row.status, _ENDINGS["failed"])
    unfinished = f"it was `{row.status[:40]}` in Hermes Satellite when it was imported, and was not run again"
    return Request(
        task_id=row.task_id,
        keryx_task_id=row.task_id,
        parent_task_id=parent,
        session_id=row.session_id or next((each.hermes_session_id for each in costs), None),
        status=status,
        prompt=shorten(row.prompt, _MAX_TEXT),
        caller=row.caller[:200],
        created_at=row.created_at,
        started_at=row.started_at,
        completed_at=row.completed_at,
        result=row.result and shorten(row.result, _MAX_TEXT),
        error=(row.error and shorten(row.error, _MAX_TEXT)) if row.status in _ENDINGS else unfinished,
        verdict="unproven" if status == "completed" else None,
        findings=(_UNCHECKED,) if status == "completed" else (),
        evidence="report" if status == "completed" and row.result else "none",
        costs=costs,
    )


def _task(row: BridgeTaskRow, request: Request, cost: Cost) -> Task:
    last_heard = _time(row.completed_at or row.started_at or row.created_at)
    attempt = {
        "number": 1,
        "reason": "reply" if request.parent_task_id else "goal",
        "status": request.status if row.status in _ENDINGS else "interrupted",
        "started_at": _time(row.started_at or row.created_at),
        "ended_at": last_heard,
        "session_id": request.session_id,
        "isolation": "none",
        "verdict": request.verdict,
        "error": request.error,
        "cost": cost,
    }
    ran = row.started_at is not None or row.status not in ("pending", "cancelled")
    return Task(
        id=row.task_id,
        status=_ENDINGS[request.status][1],
        verdict=request.verdict,
        goal=shorten(row.prompt, 2_000),
        workspace=None,
        runner="hermes",
        cost=cost,
        created_at=_time(row.created_at),
        updated_at=last_heard,
        project=DEFAULT_PROJECT,
        submitted_by=BRIDGE_PRINCIPAL,
        submitter_id=BRIDGE_PRINCIPAL,
        findings=request.findings,
        attempts=(Attempt.model_validate(attempt),) if ran else (),
        report=request.result if request.verdict else None,
        error=request.error,
        evidence=request.evidence if request.verdict else None,
        isolation="none",
    )


def _work(row: BridgeTaskRow, request: Request, toolchain: Toolchain) -> TaskState:
    goal = request.prompt.replace("\0", "\ufffd").strip() or "(no prompt)"
    return TaskState(
        request="",
        project=DEFAULT_PROJECT,
        spec=TaskSpec(goal=goal, runner="hermes", profile=row.profile),
        toolchain=toolchain,
        base=Base(workspace=None, tree=EMPTY_TREE, ignore_rules=""),
        criteria=Criteria(goal=goal),
        tree=EMPTY_TREE,
        next_turn=None,
        attempts_left=0,
        session_id=request.session_id,
        report=request.result or "",
        imported=True,
    )


def _snapshot(row: CostRow) -> CostSnapshot:
    """Convert a cost row. Hermes Satellite stored 0 both for an unpriced model and for a subscription."""
    is_priced = bool(row.estimated_usd) and not row.cost_unreconciled
    basis: Basis = (
        "estimated" if is_priced else "subscription" if "subscription" in (row.billing_mode or "") else "unknown"
    )
    return CostSnapshot(
        **row.model_dump(exclude={"session_id", "estimated_usd", "cost_unreconciled", "captured_at"}),
        hermes_session_id=row.session_id,
        estimated_usd=row.estimated_usd if is_priced else None,
        cost_unreconciled=basis == "unknown",
        captured_at=_time(row.captured_at).replace(microsecond=0),
        basis=basis,
    )


def _own_cost(latest: CostSnapshot, before: CostSnapshot | None) -> Cost:
    """Return one task's share of the cost, since a snapshot is the session's running total."""
    usd, tokens = latest.estimated_usd, latest.total_tokens
    if before and usd is not None:
        usd = max(0, round(usd - (before.estimated_usd or 0), 8))
    if before and tokens is not None:
        tokens = max(0, tokens - (before.total_tokens or 0))
    return Cost(usd=usd, basis=latest.basis, tokens=tokens, known_usd=usd or 0)


def _time(epoch: float) -> datetime:
    return datetime.fromtimestamp(epoch, UTC)
