"""What the inbox is ordered by, which tasks are paused, and who worked on each mission how often."""

import json
from collections import Counter, defaultdict
from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("actions", sa.Column("expires_at", sa.Float))
    op.add_column("actions", sa.Column("awaits_dismissal", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("listing", sa.Column("paused", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("listing", sa.Column("step_attempts", sa.Integer, nullable=False, server_default="0"))
    for fill in (_fill_expiries, _fill_pauses, _fill_missions):
        fill(op.get_bind())
    op.create_index("actions_by_expiry", "actions", ["status", "project", "expires_at"])
    op.create_index("actions_awaiting_dismissal", "actions", ["awaits_dismissal", "project"])


def _fill_expiries(connection: sa.Connection) -> None:
    update = sa.text("UPDATE actions SET expires_at = :at WHERE seq = :seq")
    for seq, text in connection.exec_driver_sql("SELECT seq, action FROM actions WHERE status = 'waiting'").all():
        if moment := json.loads(text).get("expires_at"):
            connection.execute(update, {"seq": seq, "at": datetime.fromisoformat(moment).timestamp()})


def _fill_pauses(connection: sa.Connection) -> None:
    unended = "SELECT seq, task FROM tasks WHERE status IN ('draft', 'queued', 'running', 'waiting', 'verifying')"
    for seq, text in connection.exec_driver_sql(unended).all():
        task = json.loads(text)
        if task.get("paused") or (task.get("hold") or {}).get("reason") == "paused":
            connection.execute(sa.text("UPDATE listing SET paused = TRUE WHERE seq = :seq"), {"seq": seq})


def _fill_missions(connection: sa.Connection) -> None:
    members = "SELECT task FROM tasks WHERE id IN (SELECT task_id FROM steps UNION SELECT mission_id FROM steps)"
    runners, attempts = defaultdict[str, set[str]](set), Counter[str]()
    for (text,) in connection.exec_driver_sql(members):
        task = json.loads(text)
        mission_id, made = task.get("mission_id") or task["id"], len(task.get("attempts", ()))
        runners[mission_id] |= {task["runner"]} if made or task.get("kind", "task") == "task" else set()
        attempts[mission_id] += made * (mission_id != task["id"])
    update = sa.text(
        "UPDATE listing SET runner = :runner, step_attempts = :attempts "
        "WHERE seq = (SELECT seq FROM tasks WHERE id = :id)"
    )
    for mission_id, names in runners.items():
        connection.execute(
            update, {"id": mission_id, "runner": ", ".join(sorted(names)), "attempts": attempts[mission_id]}
        )
