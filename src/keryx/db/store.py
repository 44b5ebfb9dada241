"""Opening and migrating the database, and starting its transactions."""

import contextlib
import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from keryx.core.errors import Conflict, DatabaseLost, Unavailable
from keryx.core.events import Event
from keryx.core.home import CURE, Home
from keryx.db.blobs import SharedFiles
from keryx.db.dump import dump_postgres, dump_sqlite
from keryx.db.journal import events_after
from keryx.db.settings import DatabaseSettings
from keryx.db.transaction import MOVE_HEAD, Reader, Transaction, run

if TYPE_CHECKING:
    from keryx.db.postgres import Postgres


_MIGRATIONS = Path(__file__).with_name("migrations")


@dataclass(frozen=True)
class Hooks:
    """What the hub adds to every transaction. Other processes that open the database have none."""

    before_write: list[Callable[[], None]] = field(default_factory=list)
    """Each shares the files that the transaction may refer to."""
    before_commit: list[Callable[[Transaction], None]] = field(default_factory=list)
    """Each adds the work that the transaction's events call for."""
    on_event: list[Callable[[Event], None]] = field(default_factory=list)
    """Each hears of every event once it is committed."""


class Store:
    def __init__(self, home: Home, config: DatabaseSettings, url: str | None = None) -> None:
        """Open the configured database. `url` names another, or is empty for the home's SQLite file."""
        self.hooks = Hooks()
        self._write_lock = threading.Lock()  # there is one writer, and SQLite would make the others sleep and retry
        self.postgres: Postgres | None = None
        self.shared: SharedFiles | None = None
        is_configured = url is None
        if url := config.database_url if url is None else url:
            from keryx.db import postgres as driver  # which is slow to load

            self.postgres = postgres = driver.Postgres(url, config.lease_seconds)
            self.url, self._engine, self.shared = postgres.url, postgres.engine, driver.DatabaseFiles(postgres)
            self._migrate(home, postgres.name, left_behind=is_configured and home.database.exists())
            return
        self.url = f"sqlite:///{home.database}"
        home.database.touch(mode=0o600)
        self._engine = sa.create_engine(self.url, max_overflow=-1, connect_args={"timeout": 30})
        sa.event.listen(self._engine, "connect", _configure)
        sa.event.listen(self._engine, "handle_error", lambda context: _name_a_full_disk(context.original_exception))
        with (home.root / "migration.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._migrate(home, str(home.database))

    @contextlib.contextmanager
    def read(self) -> Iterator[Reader]:
        """Give a reader. Each of its queries sees all that was committed before that query."""
        if self.postgres is None and _is_main_thread():  # the event loop's, which reads for every request
            yield self._main_reader
        else:
            with self._connection() as connection:
                yield Reader(connection)

    @cached_property
    def _main_reader(self) -> Reader:
        return Reader(self._engine.connect())

    @contextlib.contextmanager
    def write(self) -> Iterator[Transaction]:
        """Give a transaction. What is read in it cannot change before it commits."""
        _call(self.hooks.before_write)
        with self._write_lock, self._connection() as connection, connection.begin():
            self.postgres.begin(connection) if self.postgres else connection.exec_driver_sql("BEGIN IMMEDIATE")
            transaction = Transaction(connection)
            yield transaction
            _call(self.hooks.before_commit, transaction)
            _call(self.hooks.before_write)
            if self.postgres and transaction.events:
                self.postgres.announce(transaction)
            elif transaction.events:
                run(connection, MOVE_HEAD, **transaction.head()._asdict())
        for event in transaction.events:
            _call(self.hooks.on_event, event)
        for follow_up in transaction.after_commit:
            follow_up()

    @contextlib.contextmanager
    def beside_the_journal(self) -> Iterator[Reader]:
        """Give a connection for changes that record no event, and each of which is right whatever else is written.

        On PostgreSQL each commits by itself, and takes no turn among the writers. SQLite has only one writer.
        """
        if self.postgres:
            with self._connection() as connection:
                yield Reader(connection)
        else:
            with self._write_lock, self._connection() as connection, connection.begin():
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield Reader(connection)

    def follow_other_hubs(self, on_gap: Callable[[], None]) -> None:
        """Pass the other hubs' events to the `on_event` hooks too, and call `on_gap` when some may have been missed."""

        def pass_on(first: int, last: int) -> None:
            with self.read() as reader:
                for event in events_after(reader, first - 1, None, until=last):
                    _call(self.hooks.on_event, event)

        if self.postgres:
            threading.Thread(
                target=self.postgres.listen, args=(pass_on, on_gap), name="keryx-news", daemon=True
            ).start()

    def dump(self, to: Path) -> None:
        dump_postgres(self.url, to) if self.postgres else dump_sqlite(Path(self._engine.url.database or ""), to)

    def owns(self, engine: sa.Engine | None) -> bool:
        return engine is self._engine

    def close(self) -> None:
        if reader := vars(self).pop("_main_reader", None):
            reader.connection.close()
        self._engine.dispose()

    def _connection(self) -> contextlib.AbstractContextManager[sa.Connection]:
        if self.postgres:
            return self.postgres.connection(self._engine, may_wait=not _is_main_thread())
        return _sqlite_connection(self._engine)

    def _migrate(self, home: Home, name: str, *, left_behind: bool = False) -> None:
        *earlier, newest = revisions()
        try:
            with self.write() as transaction:
                before = revision_of(transaction.connection)
                if before not in (None, *earlier, newest):
                    raise Unavailable(
                        f"{name if self.postgres else home.root} was written by a newer Keryx; upgrade this one"
                    )
                if before in earlier and home.hub_pid() not in (None, os.getpid()):
                    raise Unavailable("a hub of an older Keryx is running in this home; end it with `keryx stop`")
                if before in earlier and not self.postgres:
                    self.dump(home.folder("backups") / f"keryx-before-migrating-{before}.db")
                if before != newest:
                    upgrade(transaction.connection, home.root)
                if left_behind and transaction.head().seq == 0 and _holds_history(home):
                    raise Conflict(f"{name} is empty, and {home.database} is not; `keryx db copy` moves it there")
                if self.postgres and before != newest:
                    self.postgres.after_migrating(transaction, was_empty=before is None)
        except sa.exc.DatabaseError as error:
            raise Unavailable(f"cannot open {name}: {error.orig}") from None


def is_full_disk(error: BaseException) -> bool:
    """Whether SQLite failed for want of room. It reports an I/O error when the index of its log does not fit."""
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))


def _name_a_full_disk(error: BaseException) -> None:
    if is_full_disk(error):
        raise DatabaseLost(f"cannot write to the database ({error}); is the home's disk full? {CURE}")


@contextlib.contextmanager
def _sqlite_connection(engine: sa.Engine) -> Iterator[sa.Connection]:
    try:
        with engine.connect() as connection:
            yield connection
    except sqlite3.Error as error:  # from a statement that went straight to the driver
        _name_a_full_disk(error)
        raise sa.exc.DatabaseError(None, None, error) from error


def _holds_history(home: Home) -> bool:
    with contextlib.closing(Store(home, DatabaseSettings())) as old, old.read() as reader:
        return reader.head().seq > 0


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _configure(connection: Any, _record: Any) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")  # acknowledged means stored, through a power cut too


def revisions() -> list[str]:
    """List the schema's revisions, oldest first, without loading Alembic, which would keep 11 MB."""
    return sorted(file.name.partition("_")[0] for file in _MIGRATIONS.glob("versions/[0-9]*.py"))


def revision_of(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def upgrade(connection: sa.Connection, home: Path) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    config.attributes.update(connection=connection, home=home)
    command.upgrade(config, "head")


def _call(hooks: Sequence[Callable[..., None]], *arguments: object) -> None:
    for hook in hooks:
        hook(*arguments)
