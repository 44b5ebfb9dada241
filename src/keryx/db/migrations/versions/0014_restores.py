"""What a restore carries over, and what it does not trust."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    for table in ("tokens", "users", "oauth_grants"):
        op.add_column(table, sa.Column("distrusted", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("actions", sa.Column("unknown_to_task", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_table("untrusted_restore", sa.Column("taken_at", sa.String, nullable=False))
    op.create_table(
        "spent_keys",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("project", "idempotency_key")),
        *(sa.Column(name, sa.String, nullable=False) for name in ("task_id", "action_id")),
    )
