"""OAuth's clients, waiting requests, grants and access tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    def text(*names: str) -> list[sa.Column[str]]:
        return [sa.Column(name, sa.String, nullable=False) for name in names]

    op.create_table(
        "oauth_clients",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("expires_at", sa.Float),
        sa.Column("client", sa.Text, nullable=False),
    )
    op.create_table(
        "oauth_asks",
        sa.Column("sha256", sa.String, primary_key=True),
        sa.Column("expires_at", sa.Float, nullable=False),
        sa.Column("ask", sa.Text, nullable=False),
    )
    op.create_table(
        "oauth_grants",
        sa.Column("code_sha256", sa.String, primary_key=True),
        *text("project", "name", "person", "client_id", "resource", "redirect_uri", "code_challenge"),
        sa.Column("client_is_configured", sa.Boolean, nullable=False),
        sa.Column("names_redirect_uri", sa.Boolean, nullable=False),
        sa.Column("family_sha256", sa.String),
        sa.Column("refresh_sha256", sa.String),
        sa.Column("expires_at", sa.Float, nullable=False),
    )
    op.create_index("oauth_grants_by_family", "oauth_grants", ["family_sha256"], unique=True)
    op.create_index("oauth_grants_by_name", "oauth_grants", ["project", "name"], unique=True)
    op.create_table(
        "oauth_tokens",
        sa.Column("sha256", sa.String, primary_key=True),
        *text("project", "code_sha256"),
        sa.Column("expires_at", sa.Float, nullable=False),
    )
