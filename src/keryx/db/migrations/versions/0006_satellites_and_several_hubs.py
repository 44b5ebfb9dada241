"""Satellites and their leases; hubs and what they share; tool logs, which move here from the tasks' folders."""

from pathlib import Path

import sqlalchemy as sa
from alembic import context, op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "satellites",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("project", "name")),
        sa.Column("seen_at", sa.Float, nullable=False),
        sa.Column("satellite", sa.Text, nullable=False),
    )
    op.create_table(
        "leases",
        sa.Column("fence", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.String, nullable=False) for name in ("task_id", "project", "satellite")),
        sa.Column("expires_at", sa.Float, nullable=False),
        sa.Column("lease", sa.Text, nullable=False),
    )
    op.create_index("leases_by_task", "leases", ["task_id"], unique=True)
    op.create_index("leases_by_satellite", "leases", ["project", "satellite"])
    op.create_table(
        "unplaced",
        sa.Column("task_id", sa.String, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("project", "demand")),
        sa.Column("since", sa.BigInteger, nullable=False),
    )
    op.create_index("unplaced_by_demand", "unplaced", ["project", "demand", "since"])
    op.create_table(
        "hubs",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("machine", sa.String, nullable=False),
        sa.Column("seen_at", sa.Float, nullable=False),
    )
    op.create_table(
        "shared_files",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.add_column("tokens", sa.Column("hub", sa.String))
    _move_tool_logs(
        op.create_table(
            "tool_calls",
            sa.Column("task_id", sa.String, primary_key=True),
            sa.Column("attempt", sa.Integer, primary_key=True),
            sa.Column("offset", sa.BigInteger, primary_key=True),
            sa.Column("project", sa.String, nullable=False),
            sa.Column("call", sa.Text, nullable=False),
        )
    )


def _move_tool_logs(table: sa.Table) -> None:
    """The files stay where they are, since this may yet be rolled back."""
    connection, home = op.get_bind(), Path(context.config.attributes["home"])
    for task_id, project in connection.exec_driver_sql("SELECT id, project FROM tasks").all():
        for log in (home / "tasks" / task_id).glob("attempt-*.jsonl"):
            row = {"task_id": task_id, "project": project, "attempt": int(log.stem.removeprefix("attempt-"))}
            offset = 0
            for line in log.read_bytes().split(b"\n")[:-1]:  # a crash may have cut the last line short
                connection.execute(table.insert(), {**row, "offset": offset, "call": line.decode()})
                offset += len(line) + 1
