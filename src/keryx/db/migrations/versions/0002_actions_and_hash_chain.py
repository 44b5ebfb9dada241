"""Actions, the journal's hash chain, sessions and tokens that expire."""

import sqlalchemy as sa
from alembic import op

from keryx.core.events import GENESIS, link

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")

    def text(*names: str) -> list[sa.Column[str]]:
        return [sa.Column(name, sa.String, nullable=False) for name in names]

    op.create_table(
        "actions",
        sa.Column("seq", serial, primary_key=True),
        *text("id", "project", "principal", "status", "request"),
        sa.Column("task_id", sa.String),
        sa.Column("replay_key", sa.String),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("terms", sa.Text, nullable=False),
    )
    op.create_index("actions_by_id", "actions", ["id"], unique=True)
    op.create_index("actions_by_key", "actions", ["project", "replay_key"], unique=True)
    op.create_index("actions_by_request", "actions", ["request", "seq"])
    op.create_index("actions_by_status", "actions", ["status", "project", "seq"])
    op.create_index("actions_by_task", "actions", ["task_id"])
    op.add_column("tasks", sa.Column("awaits_acceptance", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("tasks_awaiting_acceptance", "tasks", ["awaits_acceptance", "seq"])
    op.add_column("tokens", sa.Column("kind", sa.String, nullable=False, server_default="bearer"))
    op.add_column("tokens", sa.Column("expires_at", sa.Float))
    op.add_column("events", sa.Column("action_id", sa.String))
    op.add_column("events", sa.Column("hash", sa.String, nullable=False, server_default=""))
    op.create_index("events_by_kind", "events", ["kind"])
    head = op.create_table("journal_head", sa.Column("seq", sa.BigInteger, nullable=False), *text("hash"))
    connection, seq, previous = op.get_bind(), 0, GENESIS
    for row in connection.execute(sa.text("SELECT * FROM events ORDER BY seq")).mappings().all():
        seq, previous = row["seq"], link(previous, row)
        connection.execute(sa.text("UPDATE events SET hash = :hash WHERE seq = :seq"), {"hash": previous, "seq": seq})
    op.bulk_insert(head, [{"seq": seq, "hash": previous}])
