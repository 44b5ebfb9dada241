"""The journal. Entries are numbered without gaps in the order of their commits, and chained by hash."""

import json
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import Protocol, TypeVar

import sqlalchemy as sa

from keryx.core.events import GENESIS, PRUNED, UNREJECTED, WORDS_ON_A_RESULT, Event, JournalHead, link
from keryx.db.reach import Scope, in_reach
from keryx.db.schema import events, steps
from keryx.db.transaction import Reader


class _Decision(Protocol):
    """An event, or a row of the journal."""

    @property
    def kind(self) -> str: ...
    @property
    def task_id(self) -> str | None: ...


Word = TypeVar("Word", bound=_Decision)


def last_pruned_entry(reader: Reader) -> JournalHead:
    """Return the number and hash of the last entry that was pruned."""
    cut = last_event_of(reader, PRUNED)
    return JournalHead(int(cut.data["seq"] or 0), str(cut.data["hash"])) if cut else JournalHead(0, GENESIS)


def last_event_of(reader: Reader, kind: str) -> Event | None:
    seq = reader.connection.scalar(sa.select(sa.func.max(events.c.seq)).filter_by(kind=kind))
    return events_after(reader, seq - 1, 1)[0] if seq else None


def events_of(reader: Reader, task_id: str, after: int, limit: int, scope: Scope = None) -> list[Event]:
    return events_after(reader, after, limit, project=scope, task_ids=[task_id])


def events_after(
    reader: Reader,
    after: int,
    limit: int | None,
    *,
    project: Scope = None,
    task_ids: Collection[str] = (),
    mission_id: str | None = None,
    kinds: Sequence[str] = (),
    until: int | None = None,
    newest_first: bool = False,
) -> list[Event]:
    """List the events after a cursor. A kind that ends in `*` stands for all that begin so."""
    query = sa.select(events).where(events.c.seq > after, in_reach(events, project))
    if until is not None:
        query = query.where(events.c.seq <= until)
    if task_ids:
        query = query.where(events.c.task_id.in_(task_ids))
    if mission_id:
        is_its_step = sa.exists().where(steps.c.task_id == events.c.task_id, steps.c.mission_id == mission_id)
        query = query.where((events.c.task_id == mission_id) | is_its_step)
    if kinds:
        query = query.where(sa.or_(*map(_is_of_kind, kinds)))
    query = query.order_by(events.c.seq.desc() if newest_first else events.c.seq).limit(limit)
    return [
        Event(
            **{name: row[name] for name in ("seq", "kind", "project", "principal", "task_id", "action_id")},
            at=datetime.fromtimestamp(row["at"], UTC),
            data=json.loads(row["data"]),
        )
        for row in reader.connection.execute(query).mappings()
    ]


def task_of_last(reader: Reader, kind: str, project: Scope) -> str | None:
    query = sa.select(events.c.task_id).where(events.c.kind == kind, in_reach(events, project))
    return reader.connection.scalars(query.order_by(events.c.seq.desc()).limit(1)).first()


def last_word_on(reader: Reader, project: str, result: str, task_id: str | None = None) -> str | None:
    """Return the last decision on a snapshot, `task.accepted` or `task.rejected`, in one task or any of the project."""
    words = sa.select(events.c.seq, events.c.kind, events.c.task_id).where(events.c.kind.in_(WORDS_ON_A_RESULT))
    words = words.filter_by(task_id=task_id) if task_id else words
    found = reader.connection.execute(words.where(events.c.project == project, events.c.data.contains(result))).all()
    last = standing_word(sorted(found))
    return None if last is None else "task.accepted" if last.kind == "task.accepted" else "task.rejected"


def standing_word(words: Sequence[Word]) -> Word | None:
    """Return the last of the decisions on one snapshot that has not been taken back.

    Taking a rejection back clears its own task's decisions, and the copies that name no task. Other tasks' stand.
    """
    cleared = set[str | None]()
    for word in reversed(words):
        if word.kind == UNREJECTED:
            cleared |= {word.task_id, None}
        elif word.task_id not in cleared:
            return word
    return None


def last_accepted_as(reader: Reader, project: str, result: str) -> str | None:
    """Return the id of the task on which this snapshot was last accepted."""
    accepted = (events.c.kind == "task.accepted", events.c.project == project, events.c.data.contains(result))
    found = reader.connection.execute(sa.select(events.c.seq, events.c.task_id).where(*accepted)).all()
    return str(max(found).task_id) if found else None


def break_in_chain(reader: Reader, witnessed: JournalHead | None = None) -> str | None:
    """Describe what shows that the journal was altered, if anything does. `witnessed` is a head from earlier."""
    last, head = last_pruned_entry(reader), reader.head()
    if witnessed and witnessed.seq == last.seq and witnessed != last:
        return f"the entries up to {last.seq} are not those that the signed head was made from"
    for row in _all_rows(reader):
        if row["seq"] != last.seq + 1:
            return _missing(last.seq + 1, row["seq"] - 1)
        last = JournalHead(row["seq"], link(last.hash, row))
        if last.hash != row["hash"]:
            return f"entry {last.seq} was edited"
        if witnessed and witnessed.seq == last.seq and witnessed != last:
            return f"the entries up to {last.seq} are not those that the signed head was made from"
        if head.seq == last.seq and head != last:
            return f"entry {last.seq} is not the one that was written last"
    newest = max(head.seq, witnessed.seq if witnessed else 0)
    if newest > last.seq:
        return _missing(last.seq + 1, newest)
    return f"entry {last.seq} was added from outside" if last.seq > reader.head().seq else None


def _all_rows(reader: Reader) -> Iterator[sa.RowMapping]:
    with reader.connection.execute(sa.select(events).order_by(events.c.seq)) as rows:
        yield from rows.mappings()


def _is_of_kind(kind: str) -> sa.ColumnElement[bool]:
    return events.c.kind.startswith(kind[:-1], autoescape=True) if kind.endswith("*") else events.c.kind == kind


def _missing(first: int, last: int) -> str:
    return f"entry {first} was removed" if first == last else f"entries {first} to {last} were removed"
