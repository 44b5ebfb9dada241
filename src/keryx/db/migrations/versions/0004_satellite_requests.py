"""The requests of Hermes Satellite's clients."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "satellite_requests",
        sa.Column("id", sa.String, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("project", "task_id", "status")),
        sa.Column("session_id", sa.String),
        sa.Column("callback_url", sa.String),
        sa.Column("created_at", sa.Float, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
    )
    op.create_index("satellite_requests_by_project", "satellite_requests", ["project", "created_at"])
    op.create_index("satellite_requests_by_session", "satellite_requests", ["session_id"])
    op.create_index("satellite_requests_by_task", "satellite_requests", ["task_id"])
