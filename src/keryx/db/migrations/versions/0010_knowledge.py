"""Documents, notes and relations, with a full-text index of the database's own."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_FOR_SQLITE = (
    "CREATE VIRTUAL TABLE notes_text USING fts5(words, content=notes, content_rowid=id, tokenize='porter unicode61')",
    "CREATE TRIGGER notes_added AFTER INSERT ON notes BEGIN "
    "INSERT INTO notes_text (rowid, words) VALUES (new.id, new.words); END",
    "CREATE TRIGGER notes_removed AFTER DELETE ON notes BEGIN "
    "INSERT INTO notes_text (notes_text, rowid, words) VALUES ('delete', old.id, old.words); END",
)
_FOR_POSTGRES = (
    "ALTER TABLE notes ADD COLUMN lexemes tsvector GENERATED ALWAYS AS (to_tsvector('english', words)) STORED",
    "CREATE INDEX notes_text ON notes USING gin (lexemes)",
)


def upgrade() -> None:
    op.create_table(
        "knowledge_heads",
        sa.Column("project", sa.String, primary_key=True),
        sa.Column("collection", sa.String, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("first_id", "last_id", "removed", "cursor")),
        sa.Column("model", sa.String),
    )
    op.create_table(
        "documents",
        sa.Column("project", sa.String, primary_key=True),
        sa.Column("path", sa.String, primary_key=True),
        sa.Column("stamp", sa.String, nullable=False),
        sa.Column("sha256", sa.String, nullable=False),
        sa.Column("passages", sa.Integer, nullable=False),
        sa.Column("problem", sa.Text),
    )
    op.create_table(
        "notes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("project", sa.String, nullable=False),
        sa.Column("source", sa.String, nullable=False),
        sa.Column("vector_id", sa.BigInteger),
        sa.Column("vector", sa.LargeBinary),
        sa.Column("note", sa.Text, nullable=False),
        sa.Column("words", sa.Text, nullable=False),
        sa.Index("notes_by_source", "project", "source"),
        sa.Index("notes_by_vector", "vector_id", "id"),
    )
    op.create_table(
        "relations",
        *(
            sa.Column(name, sa.String, nullable=False)
            for name in ("project", "source", "subject", "relation", "object")
        ),
        sa.Index("relations_by_source", "project", "source"),
    )
    for statement in _FOR_SQLITE if op.get_bind().dialect.name == "sqlite" else _FOR_POSTGRES:
        op.execute(statement)
