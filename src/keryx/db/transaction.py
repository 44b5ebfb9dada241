"""A connection that reads, a transaction that writes, and helpers for the queries that take them."""

import contextlib
import functools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from keryx.core.errors import InvalidInput, NotFound
from keryx.core.events import Event, EventData, EventKind, JournalHead, link
from keryx.core.records import now
from keryx.db.schema import events, journal_head

_SHORTEST_PREFIX = 4
_POSTGRES_CLOCK = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Float[float]())
_CLOCK, _HEAD = sa.select(_POSTGRES_CLOCK), sa.select(journal_head)
_ADD_EVENT = events.insert().values({column: sa.bindparam(column.name) for column in events.c}).inline()
MOVE_HEAD = journal_head.update().values(seq=sa.bindparam("seq"), hash=sa.bindparam("hash"))


class Reader:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    @property
    def is_sqlite(self) -> bool:
        return self.connection.dialect.name == "sqlite"

    def clock(self) -> float:
        """Return the database's time, since the clocks of several hubs may differ."""
        if self.is_sqlite:
            return time.time()
        return float(fetch(self.connection, _CLOCK)[0][0])

    def clock_in_sql(self) -> sa.ColumnElement[float]:
        """Return the time at which a statement runs, so that a hub that stalls before it cannot write an old one."""
        return sa.literal(time.time()) if self.is_sqlite else _POSTGRES_CLOCK

    def head(self) -> JournalHead:
        """Return the number and hash of the journal's last entry."""
        return JournalHead(*self.connection.execute(_HEAD).one())


class Transaction(Reader):
    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self.events: list[Event] = []
        self.after_commit: list[Callable[[], None]] = []
        self._head: JournalHead | None = None

    def head(self) -> JournalHead:
        """Return the journal's last entry, this transaction's own included. Its row is written with the commit."""
        self._head = self._head or super().head()
        return self._head

    def forget_head(self) -> None:
        """Read the head again at its next use, since the whole journal has been replaced."""
        self._head = None

    def record(
        self,
        kind: EventKind,
        project: str,
        principal: str,
        data: EventData,
        task_id: str | None = None,
        action_id: str | None = None,
    ) -> None:
        """Add an event to the journal."""
        at, head = now(), self.head()
        about = {"kind": kind, "project": project, "principal": principal, "task_id": task_id, "action_id": action_id}
        row: dict[str, Any] = {**about, "seq": head.seq + 1, "at": at.timestamp(), "data": json.dumps(data)}
        chained = link(head.hash, row)
        run(self.connection, _ADD_EVENT, **row, hash=chained)
        self._head = JournalHead(head.seq + 1, chained)
        self.events.append(Event.model_validate({**row, "at": at, "data": data}))


def within(table: sa.Table, project: str | None) -> sa.ColumnElement[bool]:
    """Build the condition that a row is in a project. None stands for all projects."""
    return sa.true() if project is None else table.c.project == project


def fetch(connection: sa.Connection, query: sa.ClauseElement, **parameters: str | float | None) -> list[Any]:
    """Run a standing query on the driver's cursor.

    For the few that every request makes, SQLAlchemy costs ten times as much.
    """
    with contextlib.closing(connection.connection.cursor()) as cursor:
        cursor.execute(*_bound(query, connection.dialect, parameters))
        return list(cursor.fetchall())


def run(connection: sa.Connection, change: sa.ClauseElement, **parameters: str | float | None) -> None:
    """Run a standing change, as `fetch` does a query."""
    with contextlib.closing(connection.connection.cursor()) as cursor:
        cursor.execute(*_bound(change, connection.dialect, parameters))


def _bound(query: sa.ClauseElement, dialect: sa.Dialect, given: Mapping[str, Any]) -> tuple[str, Any]:
    text, names, fixed = _compiled(query, dialect)
    parameters = {**fixed, **given}
    return text, [parameters[name] for name in names] if names else parameters


@functools.lru_cache(maxsize=512)
def _compiled(query: sa.ClauseElement, dialect: sa.Dialect) -> tuple[str, Sequence[str] | None, Mapping[str, Any]]:
    compiled = query.compile(dialect=dialect)
    return str(compiled), getattr(compiled, "positiontup", None), compiled.params or {}


def by_prefix(
    connection: sa.Connection,
    column: sa.Column[str],
    prefix: str,
    project: str | None,
    only: sa.ColumnElement[bool],
    task_id: str | None = None,
) -> str:
    """Return `column` of the one row whose id begins so. The column is named after what the row is."""
    query = _in_range(column, only)
    rows = fetch(connection, query, low=prefix, high=prefix + "~") if len(prefix) >= _SHORTEST_PREFIX else []
    # Sifted here: given the project, SQLite would walk that index and not the one of ids.
    found: list[str] = [text for text, owner, task in rows if project in (None, owner) and task_id in (None, task)]
    if not found:
        raise NotFound(f"there is no {column.name} {prefix[:40]!r}")
    if len(found) > 1:
        raise InvalidInput(f"more than one {column.name} begins with {prefix}")
    return found[0]


@functools.lru_cache(maxsize=256)
def _in_range(column: sa.Column[str], only: sa.ColumnElement[bool]) -> sa.Select[str, Any, Any]:
    columns = column.table.c
    query = sa.select(column, columns.project, columns.get("task_id", columns.id))
    return query.where(columns.id >= sa.bindparam("low"), columns.id < sa.bindparam("high"), only)


def has_row(reader: Reader, table: sa.Table, **values: str | int) -> bool:
    return reader.connection.execute(sa.select(sa.true()).select_from(table).filter_by(**values)).first() is not None
