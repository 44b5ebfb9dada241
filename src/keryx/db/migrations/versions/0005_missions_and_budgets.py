"""The steps of missions, what has been spent, and how runners fare."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "steps",
        sa.Column("task_id", sa.String, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("project", "mission_id", "name", "standing")),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("position", "unmet")),
    )
    op.create_index("steps_by_name", "steps", ["mission_id", "name"], unique=True)
    op.create_index("steps_by_position", "steps", ["mission_id", "position"])
    op.create_index("steps_by_standing", "steps", ["mission_id", "standing", "unmet", "position"])
    op.create_table(
        "needs",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("task_id", "needed_id")),
        sa.Column("project", sa.String, nullable=False),
    )
    op.create_index("needs_by_needed", "needs", ["needed_id"])
    op.create_table(
        "accounts",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("project", "scope")),
        sa.Column("account", sa.Text, nullable=False),
    )
    op.create_table(
        "runner_health",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("project", "runner")),
        sa.Column("health", sa.Text, nullable=False),
    )
