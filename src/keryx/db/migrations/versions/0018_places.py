"""Indexes by which a poll, a placement and an admission cost the same with any number of satellites."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("satellites", sa.Column("kind", sa.String, nullable=False, server_default=""))
    op.add_column("satellites", sa.Column("session", sa.String))
    # Each is a kind of its own until its next poll, which also fills its places.
    op.execute("UPDATE satellites SET kind = name")
    op.create_index("satellites_by_kind", "satellites", ["project", "kind", "name"])
    op.create_index("satellites_by_session", "satellites", ["session"])
    op.create_table(
        "places",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("project", "satellite", "workspace")),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("capacity", sa.Float, nullable=False),
        sa.Column("load", sa.Float, nullable=False),
    )
    op.create_index("places_by_load", "places", ["project", "workspace", "kind", "load", "satellite"])
    op.add_column("unplaced", sa.Column("satellite", sa.String))
    op.create_index("admissions_by_cap", "admissions", ["stage", "mission_cap"])
    op.create_index("admissions_by_idleness", "admissions", ["is_idle"])
