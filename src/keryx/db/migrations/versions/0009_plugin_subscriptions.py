"""The cursors of plugins' event handlers, and what could not be delivered to them."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "subscriptions",
        sa.Column("handler", sa.String, primary_key=True),
        sa.Column("cursor", sa.BigInteger, nullable=False),
        sa.Column("problem", sa.Text),
    )
    op.create_table(
        "failed_deliveries",
        sa.Column("handler", sa.String, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("project", sa.String, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("error", sa.Text, nullable=False),
        sa.Column("is_due", sa.Boolean, nullable=False),
    )
