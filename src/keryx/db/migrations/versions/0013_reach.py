"""The columns that say which tasks and actions an agent's token reaches, filled in for those that exist."""

import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"
_Document = dict[str, Any]


def upgrade() -> None:
    _add("listing", ("workspace", "level"), "SELECT seq, task, work FROM tasks", _of_a_task)
    _add("actions", ("asker_id", "snapshot_of", "level"), "SELECT seq, action FROM actions", _of_an_action)


def _of_a_task(task: _Document, work: _Document) -> _Document:
    errand = work.get("errand")
    return {"workspace": task["workspace"], "level": errand and ("cron" if errand.get("session_id") else "read_only")}


def _of_an_action(action: _Document) -> _Document:
    effect = action["action"]
    level = effect["parameters"].get("level") if effect["target_system"] == "keryx:operator" else None
    return {"asker_id": action["asker_id"], "snapshot_of": action.get("snapshot_of"), "level": level}


def _add(table: str, columns: tuple[str, ...], source: str, values_of: Callable[..., _Document]) -> None:
    for name in columns:
        op.add_column(table, sa.Column(name, sa.String))
    connection, after = op.get_bind(), 0
    page = sa.text(f"{source} WHERE seq > :after ORDER BY seq LIMIT 500")
    update = sa.text(f"UPDATE {table} SET {', '.join(f'{name} = :{name}' for name in columns)} WHERE seq = :seq")
    while rows := connection.execute(page, {"after": after}).all():
        connection.execute(update, [{"seq": seq, **values_of(*map(json.loads, texts))} for seq, *texts in rows])
        after = rows[-1][0]
