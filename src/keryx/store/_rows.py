"""What the queries on every table share."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from keryx.model.errors import InvalidInput, NotFound

_SHORTEST_PREFIX = 4


def within(table: sa.Table, project: str | None) -> sa.ColumnElement[bool]:
    """A `project` of None stands for them all."""
    return sa.true() if project is None else table.c.project == project


def fetch(connection: sa.Connection, query: sa.ClauseElement, **parameters: str | float) -> list[Any]:
    """For the few standing queries that every request makes: SQLAlchemy's own way costs ten times the query."""
    text, names, fixed = _compiled(query, connection.dialect)
    parameters = {**fixed, **parameters}
    with contextlib.closing(connection.connection.cursor()) as cursor:
        cursor.execute(text, [parameters[name] for name in names] if names else parameters)
        return list(cursor.fetchall())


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
    """`column` of the one row whose id begins so. The column is named after what the row is."""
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
