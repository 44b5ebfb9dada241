"""A principal's authority over the Hermes install."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("principals", sa.Column("level", sa.String))
