"""Principals, tokens, tasks and the journal."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")

    def text(*names: str) -> list[sa.Column[str]]:
        return [sa.Column(name, sa.String, nullable=False) for name in names]

    op.create_table(
        "principals",
        *text("project", "name", "role"),
        sa.Column("local", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("project", "name"),
    )
    op.create_table(
        "tokens",
        *text("sha256", "project", "principal"),
        sa.Column("created_at", sa.Float, nullable=False),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_table(
        "tasks",
        sa.Column("seq", serial, primary_key=True),
        *text("id", "project", "principal", "status"),
        sa.Column("idempotency_key", sa.String),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("work", sa.Text, nullable=False),
    )
    op.create_index("tasks_by_id", "tasks", ["id"], unique=True)
    op.create_index("tasks_by_key", "tasks", ["project", "idempotency_key"], unique=True)
    op.create_index("tasks_by_project", "tasks", ["project", "seq"])
    op.create_index("tasks_by_status", "tasks", ["status", "seq"])
    op.create_table(
        "events",
        sa.Column("seq", serial, primary_key=True),
        sa.Column("at", sa.Float, nullable=False),
        *text("kind", "project", "principal"),
        sa.Column("task_id", sa.String),
        sa.Column("data", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("events_by_task", "events", ["task_id", "seq"])
