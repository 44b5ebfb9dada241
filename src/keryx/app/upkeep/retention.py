"""Which tasks `prune` may take, and what the others still need."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from keryx.actions.queries import list_actions
from keryx.actions.records import OPEN
from keryx.core.events import WORDS_ON_A_RESULT, Event, JournalHead
from keryx.db.journal import events_after, standing_word
from keryx.db.schema import actions, events, knowledge_heads, leases, satellite_requests, satellites, tasks, tool_calls
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.queries import get_state
from keryx.tasks.records import ENDED, Task

NAMES = re.compile(r"\b(?:[0-9a-f]{64}|[0-9a-f]{40})\b")
_PAGE = 500


@dataclass
class Survey:
    due: list[list[Task]] = field(default_factory=list)
    """Each task alone, or a mission with its steps."""
    unapplied: list[Task] = field(default_factory=list)
    """Old enough, and kept because Keryx has the only copy of their work."""
    gone: set[str] = field(default_factory=set)
    """The ids of the tasks that are due, and of those that were pruned before."""
    names: set[str] = field(default_factory=set)
    """The ids of the snapshots and blobs that are still needed."""
    oldest_kept: Task | None = None
    oldest_live: Task | None = None
    """The oldest task kept for being recent or open. An unapplied result needs none of its events."""


def survey_tasks(reader: Reader, before: datetime, discard: Collection[str] = (), *, takes_any: bool = True) -> Survey:
    """Sort the tasks into those to prune and those to keep.

    A mission and its steps go together. Nothing goes that a person, or an open action, has yet to deal with.
    Without `takes_any` none is due, and only those that are marked as pruned are gone.
    """
    wanted = {task_id for each in list_actions(reader, None, OPEN) for task_id in (each.task_id, each.snapshot_of)}
    survey, families, live = Survey(), defaultdict[str, list[Task]](list), set[str]()
    names = defaultdict[str, set[str]](set)
    for task, text in every_task(reader):
        if task.pruned:
            survey.gone.add(task.id)
            continue
        families[family := (task.id, *task.part_of)[-1]].append(task.changed(report=None, findings=(), attempts=()))
        names[family].update(NAMES.findall(text))
        is_open = task.status not in (*ENDED, *["draft"] * bool(task.step)) or task.is_in_the_inbox or task.id in wanted
        if is_open or task.updated_at >= before:
            live.add(family)
    for family, members in families.items():
        head = next(task for task in members if task.id == family)
        if family in live:
            survey.oldest_live = survey.oldest_live or head
        elif family not in discard and _has_unapplied_work(reader, head, members):
            survey.unapplied.append(head)
        elif takes_any:
            survey.due.append(members)
            survey.gone |= {task.id for task in members}
            continue
        survey.names |= names[family]
        survey.oldest_kept = survey.oldest_kept or head
    survey.names |= {name for text in other_references(reader) for name in NAMES.findall(text)}
    return survey


def _has_unapplied_work(reader: Reader, head: Task, members: Sequence[Task]) -> bool:
    """Whether only Keryx has this work, whatever its verdict.

    Work that was done in place or rejected does not count.
    """
    if head.in_place or _is_rejected(head):
        return False
    if result := _changed_tree(reader, head):
        return result not in (head.applied, head.landed)
    # A mission that stopped before its steps were merged has its work only in them.
    steps = [step for step in members if step.step and step.kind == "task" and not _is_rejected(step)]
    return any(_changed_tree(reader, step) not in (None, step.applied) for step in steps)


def _changed_tree(reader: Reader, task: Task) -> str | None:
    """Return the tree that `keryx apply` would write, or None if that is no change."""
    state = get_state(reader, task.id)
    tree = state.tree if task.kind == "task" else task.result
    return None if tree == state.base.tree else tree


def _is_rejected(task: Task) -> bool:
    return task.acceptance is not None and task.acceptance.decision == "rejected"


def every_task(reader: Reader) -> Iterator[tuple[Task, str]]:
    """Yield every task, oldest first, with all the text of its row."""
    query, after = sa.select(tasks.c.seq, tasks.c.task, tasks.c.work).order_by(tasks.c.seq).limit(_PAGE), 0
    while page := reader.connection.execute(query.where(tasks.c.seq > after)).all():
        yield from ((Task.model_validate_json(task), task + state) for _, task, state in page)
        after = page[-1].seq


def other_references(reader: Reader) -> Iterator[str]:
    """Yield the text of the other rows that may name a snapshot or a blob."""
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


def head_at(reader: Reader, seq: int) -> JournalHead:
    return JournalHead(seq, reader.connection.scalars(sa.select(events.c.hash).filter_by(seq=seq)).one())


def last_decisions(reader: Reader) -> list[Event]:
    """Return the decision by a person that stands on each result, in each project."""
    words = defaultdict[object, list[Event]](list)
    for each in events_after(reader, 0, None, kinds=WORDS_ON_A_RESULT):
        words[each.project, each.data["result"]].append(each)
    return list(filter(None, map(standing_word, words.values())))


def tasks_with_tool_calls(reader: Reader) -> Sequence[str]:
    return reader.connection.scalars(sa.select(tool_calls.c.task_id).distinct()).all()


def projects_with_memory(reader: Reader) -> Sequence[str]:
    return reader.connection.scalars(sa.select(knowledge_heads.c.project).filter_by(collection="memory")).all()


def mark_pruned(transaction: Transaction, task: Task) -> None:
    """Mark a task as pruned. No event is written, since it would outlast those that go with the task."""
    row = {"task": task.changed(pruned=True).model_dump_json()}
    transaction.connection.execute(tasks.update().filter_by(id=task.id), row)


def remove_tool_calls(transaction: Transaction, task_ids: Sequence[str]) -> None:
    transaction.connection.execute(tool_calls.delete().where(tool_calls.c.task_id.in_(task_ids)))


def remove_entries(transaction: Transaction, through: int) -> None:
    transaction.connection.execute(events.delete().where(events.c.seq <= through))
