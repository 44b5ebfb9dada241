"""A database as a file, at one instant, while it is in use."""

import contextlib
import os
import sqlite3
import subprocess
from pathlib import Path

import sqlalchemy as sa

from keryx.model.config import Config
from keryx.model.errors import Conflict, InvalidInput, Unavailable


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


def load_dump(config: Config, file: Path) -> None:
    """Into the configured PostgreSQL database, which must be empty."""
    from keryx.store._postgres import Postgres  # the driver is slow to load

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
