"""What differs on PostgreSQL: connections that break, one writer among several hubs, and news of their commits."""

import contextlib
import time
import uuid
import zlib
from collections.abc import Callable, Iterator

import psycopg
import sqlalchemy as sa

from keryx.model.errors import DatabaseLost, InvalidInput, Unavailable
from keryx.store._hubs import live_machines
from keryx.store._schema import metadata
from keryx.store._transaction import Transaction

_CHANNEL = "keryx"
_LOCKS = 0x6B657279
_WITH_A_LOCALE = """\
SELECT table_name, column_name FROM information_schema.columns
WHERE table_schema = current_schema() AND data_type = 'character varying' AND collation_name IS NULL"""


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
        """Writers of one subject take turns. One that is cut off loses its turn after half a lease."""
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

    def announce(self, connection: sa.Connection, first: int, last: int) -> None:
        """It goes out with the commit."""
        connection.execute(sa.select(sa.func.pg_notify(_CHANNEL, f"{self._origin} {first} {last}")))

    def listen(self, on_entries: Callable[[int, int], None], on_gap: Callable[[], None]) -> None:
        """For ever. `on_entries` gets the numbers of the first and the last that another hub has committed."""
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
