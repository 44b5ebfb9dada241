"""The settings of the database in config.toml."""

from pydantic import Field

from keryx.core.records import Record


class DatabaseSettings(Record):
    database_url: str | None = Field(None, pattern=r"^postgres(ql)?://", repr=False)
    """A PostgreSQL database, which several hubs may share. The default is SQLite in the home. Read at the start."""
    lease_seconds: float = Field(60, ge=3, le=3_600)
    """How long a satellite or another hub may be silent before its work is taken from it."""
