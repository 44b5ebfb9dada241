"""The queries by which old work is pruned."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import sqlalchemy as sa

from keryx.model.action import OPEN
from keryx.model.event import Event
from keryx.model.journal import WORDS_ON_A_RESULT, Head
from keryx.model.task import Task
from keryx.store._journal import events_after
from keryx.store._schema import (
    actions,
    events,
    knowledge_heads,
    leases,
    satellite_requests,
    satellites,
    tasks,
    tool_calls,
)
from keryx.store._transaction import Reader, Transaction

_PAGE = 500


def every_task(reader: Reader) -> Iterator[tuple[Task, str]]:
    """Oldest first, each with all the text of its row."""
    query, after = sa.select(tasks.c.seq, tasks.c.task, tasks.c.work).order_by(tasks.c.seq).limit(_PAGE), 0
    while page := reader.connection.execute(query.where(tasks.c.seq > after)).all():
        yield from ((Task.model_validate_json(task), task + work) for _, task, work in page)
        after = page[-1].seq


def other_references(reader: Reader) -> Iterator[str]:
    """The text of the other rows that may name a snapshot or a blob."""
    for column in (leases.c.lease, satellites.c.satellite, satellite_requests.c.request):
        yield from reader.connection.scalars(sa.select(column)).all()
    is_open = actions.c.status.in_(OPEN)
    yield from reader.connection.scalars(sa.select(actions.c.action).where(is_open)).all()


def last_entry_before(reader: Reader, moment: datetime) -> int:
    later = reader.connection.scalar(sa.select(sa.func.min(events.c.seq)).where(events.c.at >= moment.timestamp()))
    return reader.head().seq if later is None else int(later) - 1


def first_entry_of(reader: Reader, task_id: str | None, action_id: str | None = None) -> int | None:
    about = events.c.action_id == action_id if action_id else events.c.task_id == task_id
    first: int | None = reader.connection.scalar(sa.select(sa.func.min(events.c.seq)).where(about))
    return first


def head_at(reader: Reader, seq: int) -> Head:
    return Head(seq, reader.connection.scalars(sa.select(events.c.hash).filter_by(seq=seq)).one())


def last_words(reader: Reader) -> list[Event]:
    """On each result, in each project."""
    words = events_after(reader, 0, None, kinds=WORDS_ON_A_RESULT)
    return list({(each.project, each.data["result"]): each for each in words}.values())


def tasks_with_tool_calls(reader: Reader) -> Sequence[str]:
    return reader.connection.scalars(sa.select(tool_calls.c.task_id).distinct()).all()


def projects_with_memory(reader: Reader) -> Sequence[str]:
    return reader.connection.scalars(sa.select(knowledge_heads.c.project).filter_by(collection="memory")).all()


def mark_pruned(transaction: Transaction, task: Task) -> None:
    """No event is written: it would outlast those that go with the task."""
    row = {"task": task.changed(pruned=True).model_dump_json()}
    transaction.connection.execute(tasks.update().filter_by(id=task.id), row)


def remove_tool_calls(transaction: Transaction, task_ids: Sequence[str]) -> None:
    transaction.connection.execute(tool_calls.delete().where(tool_calls.c.task_id.in_(task_ids)))


def remove_entries(transaction: Transaction, through: int) -> None:
    transaction.connection.execute(events.delete().where(events.c.seq <= through))
