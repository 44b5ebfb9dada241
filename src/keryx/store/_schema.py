"""The tables as they are today. The migrations must add up to this."""

from sqlalchemy import BigInteger, Boolean, Column, Float, Index, Integer, MetaData, String, Table, Text

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")

principals = Table(
    "principals",
    metadata,
    Column("project", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("role", String, nullable=False),
    Column("local", Boolean, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("sha256", String, primary_key=True),
    Column("project", String, nullable=False),
    Column("principal", String, nullable=False),
    Column("created_at", Float, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("id", String, nullable=False),
    Column("project", String, nullable=False),
    Column("principal", String, nullable=False),
    Column("status", String, nullable=False),
    Column("idempotency_key", String),
    Column("task", Text, nullable=False),
    Column("work", Text, nullable=False),
    Index("tasks_by_id", "id", unique=True),
    Index("tasks_by_key", "project", "idempotency_key", unique=True),
    Index("tasks_by_project", "project", "seq"),
    Index("tasks_by_status", "status", "seq"),
)

events = Table(
    "events",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("at", Float, nullable=False),
    Column("kind", String, nullable=False),
    Column("project", String, nullable=False),
    Column("principal", String, nullable=False),
    Column("task_id", String),
    Column("data", Text, nullable=False),
    Index("events_by_task", "task_id", "seq"),
    sqlite_autoincrement=True,  # a cursor must never meet the same number twice
)
