"""One line for all caps, in place of a nested workflow for each. Two keys of a task's state get plain names."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"
_OLD_WORKFLOWS = (
    "name IN ('task', 'task_in_lane', 'task_to_place', 'task_again') AND status IN ('DELAYED', 'ENQUEUED', 'PENDING')"
)


def upgrade() -> None:
    admissions = op.create_table(
        "admissions",
        sa.Column("task_id", sa.String, primary_key=True),
        sa.Column("round", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("project", "runner")),
        sa.Column("mission_id", sa.String),
        sa.Column("mission_cap", sa.Integer),
        *(sa.Column(name, sa.String) for name in ("folder", "machine")),
        sa.Column("may_leave", sa.Boolean, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("not_before", sa.Float, nullable=False),
        sa.Column("stage", sa.String, nullable=False),
        *(sa.Column(name, sa.String) for name in ("hub", "ticket")),
        sa.Column("is_idle", sa.Boolean, nullable=False),
    )
    op.create_index("admissions_in_line", "admissions", ["stage", "position"])
    op.create_index("admissions_by_ticket", "admissions", ["ticket"])
    connection = op.get_bind()
    _rename_keys(connection)
    rounds = {key: ("waiting", due) for key, due in _take_queued_rounds(connection).items()}
    for (lease,) in connection.exec_driver_sql("SELECT lease FROM leases").all():
        rounds[json.loads(lease)["task_id"], json.loads(lease)["round"]] = "away", 0
    for position, ((task_id, round_), (stage, due)) in enumerate(rounds.items(), -len(rounds)):
        row = connection.execute(sa.text("SELECT project, work FROM tasks WHERE id = :id"), {"id": task_id}).first()
        if row and ((state := json.loads(row.work)).get("round", 1) == round_ or stage == "away"):
            step, in_place = state.get("step") or {}, state["spec"].get("in_place", False)
            values = {
                "project": row.project,
                "runner": state["spec"]["runner"],
                "mission_id": step.get("mission_id"),
                "mission_cap": step.get("max_parallel"),
                "folder": state["base"]["workspace"] if in_place else None,
                "may_leave": state["next_turn"] is not None and not in_place,
            }
            own = {"task_id": task_id, "round": round_, "position": position, "not_before": due, "stage": stage}
            connection.execute(admissions.insert(), own | values | {"is_idle": False})


def _rename_keys(connection: sa.Connection) -> None:
    page, after = sa.text("SELECT seq, work FROM tasks WHERE seq > :after ORDER BY seq LIMIT 500"), 0
    while rows := connection.execute(page, {"after": after}).all():
        changed = []
        for seq, text in rows:
            state = json.loads(text)
            state |= {"single_turn": state.pop("errand", None), "extra_context": state.pop("material", "")}
            state.pop("place_given_up", None)
            changed.append({"seq": seq, "work": json.dumps(state, ensure_ascii=False, separators=(",", ":"))})
        connection.execute(sa.text("UPDATE tasks SET work = :work WHERE seq = :seq"), changed)
        after = rows[-1].seq


def _take_queued_rounds(connection: sa.Connection) -> dict[tuple[str, int], float]:
    """Cancel the old workflows, and return each one's task and round with its due time, oldest first."""
    schema = None if connection.dialect.name == "sqlite" else "dbos"
    if not sa.inspect(connection).has_table("workflow_status", schema):
        return {}
    table, rounds = f"{schema or 'main'}.workflow_status", dict[tuple[str, int], float]()
    query = f"SELECT workflow_uuid, delay_until_epoch_ms FROM {table} WHERE {_OLD_WORKFLOWS} ORDER BY created_at"
    for workflow_id, due in connection.exec_driver_sql(query).all():
        task_id, round_, *_ = workflow_id.replace("+", "/").split("/")
        rounds.setdefault((task_id, int(round_)), (due or 0) / 1_000)
    connection.exec_driver_sql(f"UPDATE {table} SET status = 'CANCELLED' WHERE {_OLD_WORKFLOWS}")
    return rounds
