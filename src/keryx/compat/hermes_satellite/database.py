"""Reading an async_bridge.db. Satellite added tables and columns over time, so an old file lacks some."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_snake

from keryx.core.documents import validate
from keryx.core.errors import InvalidInput

Row = dict[str, Any]
Epoch = Annotated[float, Field(ge=0, lt=2**34)]
Count = Annotated[int, Field(ge=0)]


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


@dataclass
class Contents:
    tasks: list[BridgeTaskRow] = field(default_factory=list)
    """Oldest first."""
    costs: dict[str, list[CostRow]] = field(default_factory=lambda: defaultdict(list))
    orphans: dict[str, int] = field(default_factory=dict)
    """By table: the rows about a task that the file no longer has."""
    missing: list[str] = field(default_factory=list)
    """Tables, and columns as `table.column`."""
    unreadable: list[str] = field(default_factory=list)


def read_database(path: Path) -> Contents:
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


def _read(database: sqlite3.Connection, path: Path) -> Contents:
    if not {"task_id", "status", "prompt"} <= _columns(database, "tasks"):
        raise InvalidInput(f"{path} is not an async_bridge.db: it has no table `tasks` with task_id, status and prompt")
    found = Contents()
    tasks = _rows(database, "tasks", list(BridgeTaskRow.model_fields), found)
    costs = _rows(database, "task_costs", [*CostRow.model_fields, "snapshot_json"], found)
    known = {row.get("task_id") for row in tasks}
    others = {table: _rows(database, table, ["task_id"], found) for table in ("task_runs", "mcp_events")}
    for table, rows in {"task_costs": costs, **others}.items():
        found.orphans[table] = sum("task_id" in row and row["task_id"] not in known for row in rows)
    for row in tasks:
        try:
            found.tasks.append(validate(BridgeTaskRow, row, f"task {str(row.get('task_id'))[:64]!r}"))
        except InvalidInput as error:
            found.unreadable.append(str(error))
    for row in (each for each in costs if each.get("task_id") in known):
        try:
            cost = validate(CostRow, _with_snapshot(row), f"a cost of task {str(row.get('task_id'))[:64]!r}")
            found.costs[cost.task_id].append(cost)
        except InvalidInput as error:
            found.unreadable.append(str(error))
    found.tasks.sort(key=lambda task: task.created_at)
    return found


def _columns(database: sqlite3.Connection, table: str) -> set[str]:
    """Return a table's column names. A view counts as having none, since it could compute for ever."""
    query = "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name = ?"
    return {name for (name,) in database.execute(query, [table])}


def _rows(database: sqlite3.Connection, table: str, wanted: list[str], found: Contents) -> list[Row]:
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
