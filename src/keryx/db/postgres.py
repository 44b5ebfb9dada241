"""What differs on PostgreSQL: lost connections, one writer among several hubs, and the files that they share."""

import contextlib
import itertools
import os
import tempfile
import threading
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg
import sqlalchemy as sa

from keryx.core.errors import DatabaseLost, InvalidInput, Unavailable
from keryx.db.hubs import live_machines
from keryx.db.schema import metadata, shared_files
from keryx.db.transaction import MOVE_HEAD, Transaction, run

_CHANNEL = "keryx"
_LOCKS = 0x6B657279
_WITH_A_LOCALE = """\
SELECT table_name, column_name FROM information_schema.columns
WHERE table_schema = current_schema() AND data_type = 'character varying' AND collation_name IS NULL"""
_PART_BYTES = 4 << 20
_ANNOUNCE = MOVE_HEAD.returning(sa.func.pg_notify(_CHANNEL, sa.bindparam("notice")))
_file = shared_files.c


class Postgres:
    def __init__(self, url: str, lease_seconds: float) -> None:
        try:
            parsed = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise InvalidInput("`database_url` must be like postgresql://user:password@host:5432/name") from None
        # Without these, a cut leaves a call hanging for a quarter of an hour.
        seconds = max(2, round(lease_seconds / 6))
        limits = {"connect_timeout": seconds, "tcp_user_timeout": seconds * 1_000, "keepalives_idle": seconds}
        limits |= {"keepalives_interval": 1}
        query = {**{name: str(value) for name, value in limits.items()}, **parsed.query}
        self._url = parsed.set(drivername="postgresql", query=query)
        self.url = self._url.render_as_string(hide_password=False)
        self.name = f"the database {parsed.database} at {parsed.host or 'its socket'}"
        self.password = parsed.password or ""
        self._lease_seconds, self._origin = lease_seconds, uuid.uuid4().hex
        self.patience = 0.0
        """For how many seconds a caller that may wait tries to connect."""
        self.engine = self.new_engine(8, 16)

    def new_engine(self, kept: int, more: int) -> sa.Engine:
        url = self._url.set(drivername="postgresql+psycopg")
        return sa.create_engine(
            url, isolation_level="AUTOCOMMIT", pool_size=kept, max_overflow=more, pool_timeout=300, pool_pre_ping=True
        )

    @contextlib.contextmanager
    def connection(self, engine: sa.Engine, *, may_wait: bool) -> Iterator[sa.Connection]:
        with self._connect(engine, self.patience * may_wait) as connection:
            driver = connection.connection.driver_connection
            try:
                yield connection
            except (sa.exc.SQLAlchemyError, psycopg.Error) as error:
                if driver is None or driver.closed:
                    connection.invalidate()
                    raise self._lost(error) from None
                if isinstance(getattr(error, "orig", error), psycopg.DataError):
                    raise InvalidInput("a value holds a NUL character, or is out of range") from None
                raise

    def begin(self, connection: sa.Connection, subject: str = "journal") -> None:
        """Begin a transaction, in turn with other writers of that subject.

        One that is cut off loses its turn after half a lease.
        """
        limit = f"SET LOCAL idle_in_transaction_session_timeout = {round(self._lease_seconds * 500)}"
        key = zlib.crc32(subject.encode()) >> 1
        connection.exec_driver_sql(f"BEGIN; {limit}; SELECT pg_advisory_xact_lock({_LOCKS}, {key})")

    def after_migrating(self, transaction: Transaction, *, was_empty: bool) -> None:
        if not was_empty and live_machines(transaction, self._lease_seconds):
            raise Unavailable(f"a hub of an older Keryx is using {self.name}; stop every hub, and wait one lease")
        # Ids are found by the range that a prefix spans, so text must sort by its bytes, as it does in SQLite.
        for table, column in transaction.connection.exec_driver_sql(_WITH_A_LOCALE).all():
            if table in metadata.tables:
                change = f'ALTER TABLE "{table}" ALTER COLUMN "{column}" TYPE varchar COLLATE "C"'
                transaction.connection.exec_driver_sql(change)

    def announce(self, transaction: Transaction) -> None:
        """Move the journal's head, and tell the other hubs of the new entries. The notice goes out with the commit."""
        head = transaction.head()
        notice = f"{self._origin} {transaction.events[0].seq} {head.seq}"
        run(transaction.connection, _ANNOUNCE, seq=head.seq, hash=head.hash, notice=notice)

    def listen(self, on_entries: Callable[[int, int], None], on_gap: Callable[[], None]) -> None:
        """Listen for ever.

        `on_entries` gets the numbers of the first and last entries that another hub has committed.
        """
        while True:
            try:
                with psycopg.connect(self.url, autocommit=True) as connection:
                    connection.execute(f"LISTEN {_CHANNEL}")
                    on_gap()
                    for news in connection.notifies():
                        origin, first, last = news.payload.split()
                        if origin != self._origin:
                            on_entries(int(first), int(last))
            except (psycopg.Error, DatabaseLost, ValueError):
                time.sleep(0.5)

    def lets_in_without_a_password(self) -> bool:
        """Whether the server asks for none. One from PGPASSWORD or ~/.pgpass counts as a password."""
        with self.connection(self.engine, may_wait=False) as connection:
            driver = connection.connection.driver_connection
            return driver is not None and not driver.pgconn.used_password

    def _connect(self, engine: sa.Engine, patience: float) -> sa.Connection:
        deadline = time.monotonic() + patience
        while True:
            try:
                return engine.connect()
            except (sa.exc.OperationalError, sa.exc.ProgrammingError) as error:
                if time.monotonic() >= deadline:
                    raise self._lost(error) from None
                time.sleep(0.2)

    def _lost(self, error: Exception) -> DatabaseLost:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        return DatabaseLost(f"cannot reach {self.name}: {cause}")


class DatabaseFiles:
    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self._engine = postgres.new_engine(2, 6)  # its callers may hold a connection of the other pool

    def put(self, name: str, file: Path, *, replace: bool = False) -> None:
        with self._turn_at(name) as connection:
            if replace:
                connection.execute(shared_files.delete().where(_file.name == name))
            if not connection.scalar(sa.select(sa.exists().where(_file.name == name))):
                _insert(connection, name, file)

    def add(self, folder: str, file: Path) -> str:
        with self._turn_at(folder) as connection:
            last = connection.scalar(sa.select(sa.func.max(_file.name)).where(*_in(folder, "")))
            number = int(last.removeprefix(f"{folder}/").partition("-")[0]) + 1 if last else 1
            _insert(connection, name := f"{folder}/{number:012}-{os.urandom(6).hex()}", file)
        return name

    def get(self, name: str, to: Path) -> bool:
        to.parent.mkdir(parents=True, exist_ok=True)
        with self._turn_at(name) as connection, tempfile.TemporaryDirectory(dir=to.parent) as scratch:
            draft, query = Path(scratch, "file"), sa.select(shared_files.c.content).where(_file.name == name)
            draft.touch(0o600)
            with draft.open("wb") as file:
                for part in itertools.count():
                    if (content := connection.scalar(query.where(_file.part == part))) is None:
                        break
                    file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if part:
                draft.replace(to)
        return part > 0

    def names(self, folder: str, after: str = "") -> list[str]:
        with self._connection() as connection:
            return list(
                connection.scalars(
                    sa.select(_file.name).where(*_in(folder, after), _file.part == 0).order_by(_file.name)
                )
            )

    def _connection(self) -> contextlib.AbstractContextManager[sa.Connection]:
        may_wait = threading.current_thread() is not threading.main_thread()
        return self._postgres.connection(self._engine, may_wait=may_wait)

    @contextlib.contextmanager
    def _turn_at(self, name: str) -> Iterator[sa.Connection]:
        with self._connection() as connection, connection.begin():
            self._postgres.begin(connection, name)
            yield connection


def _in(folder: str, after: str) -> list[sa.ColumnElement[bool]]:
    return [_file.name > (after or f"{folder}/"), _file.name < f"{folder}0"]  # `0` comes next after `/`


def _insert(connection: sa.Connection, name: str, file: Path) -> None:
    with file.open("rb") as source:
        for part in itertools.count():
            content = source.read(_PART_BYTES)
            connection.execute(shared_files.insert(), {"name": name, "part": part, "content": content})
            if len(content) < _PART_BYTES:
                return
