"""Importing Hermes Satellite's async_bridge.db. All its tasks count as ended, and none as verified.

Satellite added tables and columns over time, so an old file lacks some.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_snake

from keryx.compat.hermes_satellite.records import BRIDGE_PRINCIPAL, CostSnapshot, Request, RequestStatus
from keryx.compat.hermes_satellite.requests import add_request, is_id_taken
from keryx.core.cost import Basis, Cost
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput
from keryx.core.principals import DEFAULT_PROJECT, Toolchain
from keryx.core.records import Record, shorten
from keryx.db.store import Store
from keryx.snapshots.records import Base
from keryx.snapshots.store import EMPTY_TREE
from keryx.tasks.queries import add_task
from keryx.tasks.records import Attempt, Status, Task
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import TaskState
from keryx.verify.findings import Finding
from keryx.verify.requirements import Criteria

Row = dict[str, Any]
Epoch = Annotated[float, Field(ge=0, lt=2**34)]
Count = Annotated[int, Field(ge=0)]
_PER_TRANSACTION = 100  # a running hub waits for each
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


class _Lenient(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class BridgeTaskRow(_Lenient):
    task_id: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")  # it will name a folder
    parent_task_id: str | None = None
    session_id: str | None = None
    profile: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")
    status: str = "pending"
    prompt: str = ""
    result: str | None = None
    error: str | None = None
    caller: str = ""
    created_at: Epoch = 0
    started_at: Epoch | None = None
    completed_at: Epoch | None = None
    followups: str = "[]"


class CostRow(_Lenient):
    task_id: str
    session_id: str | None = None
    loop_index: Count = 0
    provider: str | None = None
    model: str | None = None
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    total_tokens: Count | None = None
    estimated_usd: float | None = Field(None, ge=0)
    cost_source: str | None = None
    billing_provider: str | None = None
    billing_mode: str | None = None
    pricing_version: str | None = None
    cost_unreconciled: bool = False
    expensive_tools_used: tuple[str, ...] = ()
    captured_at: Epoch = 0


class Imported(NamedTuple):
    task: Task
    state: TaskState
    request: Request
    was_unfinished: bool


@dataclass
class History:
    """The tasks of one file, oldest first, and what could not be taken from it."""

    tasks: list[Imported] = field(default_factory=list)
    orphans: dict[str, int] = field(default_factory=dict)
    """By table: the rows about a task that the file no longer has."""
    missing: list[str] = field(default_factory=list)
    """Tables, and columns as `table.column`."""
    unreadable: list[str] = field(default_factory=list)


def read_history(path: Path) -> History:
    if not path.is_file():
        raise InvalidInput(f"{path} is not a file")
    # Even read-only, SQLite would make a write-ahead log beside a file that has none.
    mode = "mode=ro" if Path(f"{path.resolve()}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
            database.text_factory = partial(str, errors="replace")
            database.execute("BEGIN")
            return _read(database, path)
    except sqlite3.Error as error:
        raise InvalidInput(f"{path} is not a readable async_bridge.db ({error})") from None


def _read(database: sqlite3.Connection, path: Path) -> History:
    if not {"task_id", "status", "prompt"} <= _columns(database, "tasks"):
        raise InvalidInput(f"{path} is not an async_bridge.db: it has no table `tasks` with task_id, status and prompt")
    found, tasks, costs = History(), list[BridgeTaskRow](), defaultdict[str, list[CostRow]](list)
    task_rows = _rows(database, "tasks", list(BridgeTaskRow.model_fields), found)
    cost_rows = _rows(database, "task_costs", [*CostRow.model_fields, "snapshot_json"], found)
    known = {row.get("task_id") for row in task_rows}
    others = {table: _rows(database, table, ["task_id"], found) for table in ("task_runs", "mcp_events")}
    for table, rows in {"task_costs": cost_rows, **others}.items():
        found.orphans[table] = sum("task_id" in row and row["task_id"] not in known for row in rows)
    for row in task_rows:
        try:
            tasks.append(validate(BridgeTaskRow, row, f"task {str(row.get('task_id'))[:64]!r}"))
        except InvalidInput as error:
            found.unreadable.append(str(error))
    for row in (each for each in cost_rows if each.get("task_id") in known):
        try:
            cost = validate(CostRow, _with_snapshot(row), f"a cost of task {str(row.get('task_id'))[:64]!r}")
            costs[cost.task_id].append(cost)
        except InvalidInput as error:
            found.unreadable.append(str(error))
    found.tasks = list(_translated(sorted(tasks, key=lambda task: task.created_at), costs))
    readable = {row.task_id for row in tasks}
    parentless = sum((each.request.parent_task_id or each.task.id) not in readable for each in found.tasks)
    found.orphans = {"follow_ups": parentless, **found.orphans}
    return found


def _columns(database: sqlite3.Connection, table: str) -> set[str]:
    """Return a table's column names. A view counts as having none, since it could compute for ever."""
    query = "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name = ?"
    return {name for (name,) in database.execute(query, [table])}


def _rows(database: sqlite3.Connection, table: str, wanted: list[str], found: History) -> list[Row]:
    """Read a table's rows without their empty values, so that those and absent columns both take the default."""
    present = _columns(database, table)
    found.missing += [f"{table}.{name}" for name in wanted if name not in present] if present else [table]
    names = [name for name in wanted if name in present]
    rows = database.execute(f"SELECT {', '.join(names)} FROM {table}") if names else ()
    return [{name: value for name, value in zip(names, row, strict=True) if value not in (None, "")} for row in rows]


def _with_snapshot(row: Row) -> Row:
    """Overlay a cost row with its `snapshot_json`, which clients were shown. The columns fill in for a damaged one."""
    snapshot, tools = json_in(row.get("snapshot_json")), json_in(row.get("expensive_tools_used"))
    shown = {to_snake(name): value for name, value in snapshot.items()} if isinstance(snapshot, dict) else {}
    shown = {name: value for name, value in shown.items() if name not in ("task_id", "captured_at")}
    return {"session_id": shown.get("hermes_session_id"), **row, "expensive_tools_used": tools or (), **shown}


def json_in(text: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(text)
    return None


class ImportSummary(Record):
    imported: int
    unfinished: int
    """Of those, how many had not ended and are now `failed`."""
    already_present: int
    orphans: dict[str, int]
    missing: list[str]
    unreadable: list[str]


def import_history(store: Store, history: History) -> ImportSummary:
    """Store the tasks that are not here yet."""
    tasks, added = history.tasks, []
    for start in range(0, len(tasks), _PER_TRANSACTION):
        with store.write() as transaction:
            for each in tasks[start : start + _PER_TRANSACTION]:
                if not is_id_taken(transaction, each.task.id):
                    add_task(transaction, each.task, each.state, None, {"imported": True, "status": each.task.status})
                    add_request(transaction, each.request, each.task.project, None)
                    added.append(each)
    return ImportSummary(
        imported=len(added),
        unfinished=sum(each.was_unfinished for each in added),
        already_present=len(tasks) - len(added),
        orphans=history.orphans,
        missing=history.missing,
        unreadable=history.unreadable,
    )


def _translated(tasks: list[BridgeTaskRow], costs: dict[str, list[CostRow]]) -> Iterator[Imported]:
    parents = {child: row.task_id for row in tasks for child in _follow_ups(row)}
    spent: dict[str | None, CostSnapshot] = {}
    toolchain = Toolchain.of_this_process()
    for row in tasks:
        rows = sorted(costs.get(row.task_id, []), key=lambda cost: (cost.loop_index, cost.captured_at))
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
