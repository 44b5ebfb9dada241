"""Copying a database: to a file, from a file, and from SQLite to PostgreSQL."""

import contextlib
import os
import sqlite3
import subprocess
from pathlib import Path

import sqlalchemy as sa

from keryx.core.errors import Conflict, InvalidInput, Unavailable
from keryx.db.schema import actions, events, metadata, tasks
from keryx.db.settings import DatabaseSettings
from keryx.db.transaction import Reader, Transaction

_ROWS_AT_ONCE = 500


def dump_sqlite(source: Path, to: Path) -> None:
    to.touch(0o600)
    try:
        with contextlib.closing(sqlite3.connect(source)) as old, contextlib.closing(sqlite3.connect(to)) as new:
            old.backup(new)
    except sqlite3.Error as error:
        raise Unavailable(f"cannot copy {source}: {error}") from None


def is_sound(sqlite_file: Path) -> bool:
    with contextlib.closing(sqlite3.connect(sqlite_file)) as database:
        try:
            return database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        except sqlite3.Error:
            return False


def dump_postgres(url: str, to: Path) -> None:
    _run("pg_dump", url, "--format=custom", "--compress=0", f"--file={to}")


def load_dump(config: DatabaseSettings, file: Path) -> None:
    """Load a dump into the configured PostgreSQL database, which must be empty."""
    from keryx.db.postgres import Postgres  # the driver is slow to load

    if config.database_url is None:
        raise InvalidInput("this backup is of PostgreSQL; name an empty database with --database-url")
    postgres = Postgres(config.database_url, config.lease_seconds)
    with postgres.connection(postgres.engine, may_wait=False) as connection:
        if sa.inspect(connection).get_table_names():
            raise Conflict(
                f"{postgres.name} is not empty, and a restore drops nothing; name another with --database-url"
            )
    _run("pg_restore", postgres.url, "--single-transaction", "--no-owner", "--no-privileges", str(file))


def _run(program: str, url: str, *words: str) -> None:
    parsed = sa.make_url(url)
    env = os.environ | ({"PGPASSWORD": parsed.password} if parsed.password else {})  # others can read its arguments
    without_password = parsed._replace(password=None).render_as_string()
    try:
        done = subprocess.run(
            [program, "--no-password", f"--dbname={without_password}", *words], env=env, capture_output=True
        )
    except FileNotFoundError:
        raise Unavailable(f"`{program}` is not on PATH; install PostgreSQL's client programs") from None
    if done.returncode:
        raise Unavailable(" ".join(done.stderr.decode(errors="replace").split())[:600])


def copy_rows(source: Reader, target: Transaction) -> dict[str, int]:
    """Copy every row into PostgreSQL, in place of what is there. Returns how many each table has."""
    counts = {}
    for table in (each for each in metadata.sorted_tables if each.name != "shared_files"):
        target.connection.execute(table.delete())
        for rows in source.connection.execute(sa.select(table)).mappings().partitions(_ROWS_AT_ONCE):
            target.connection.execute(table.insert(), [dict(row) for row in rows])
        counts[table.name] = target.connection.scalars(sa.select(sa.func.count()).select_from(table)).one()
    target.forget_head()
    for table in (tasks, actions, events):
        next_number = sa.select(sa.func.coalesce(sa.func.max(table.c.seq), 0) + 1).scalar_subquery()
        sequence = sa.func.pg_get_serial_sequence(table.name, "seq")
        target.connection.execute(sa.select(sa.func.setval(sequence, next_number, False)))
    return counts
