"""Who has steered a task or vouched for its result, so that revoking them takes effect on its actions."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "contributors",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("task_id", "part")),
        sa.Column("project", sa.String, nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in ("permission", "name", "principal_id", "token_ids")),
    )
