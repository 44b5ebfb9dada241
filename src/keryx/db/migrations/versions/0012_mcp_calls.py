"""The MCP calls that set a task going, by which a call that is sent twice acts once."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "mcp_calls",
        sa.Column("digest", sa.String, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("project", "task_id")),
        sa.Column("made_the_task", sa.Boolean, nullable=False),
        sa.Column("closed_at", sa.BigInteger),
    )
    op.create_index("mcp_calls_by_task", "mcp_calls", ["task_id"])
