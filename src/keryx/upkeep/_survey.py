"""Which tasks `prune` may take, and what the others still need."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from keryx.model.action import OPEN
from keryx.model.task import ENDED, Task
from keryx.store import Reader
from keryx.store._actions import list_actions
from keryx.store._retention import every_task, other_references
from keryx.store._tasks import get_state

NAMES = re.compile(r"\b(?:[0-9a-f]{64}|[0-9a-f]{40})\b")


@dataclass
class Survey:
    due: list[list[Task]] = field(default_factory=list)
    """Each task alone, or a mission with its steps."""
    unapplied: list[Task] = field(default_factory=list)
    """Old enough, and kept because Keryx has the only copy of their work."""
    gone: set[str] = field(default_factory=set)
    """The ids of those that are due, and of those that were pruned before."""
    names: set[str] = field(default_factory=set)
    """Of the snapshots and blobs that are still needed."""
    oldest_kept: Task | None = None
    oldest_live: Task | None = None
    """The oldest that is kept for being recent or open. An unapplied result needs none of its events."""


def survey_tasks(reader: Reader, before: datetime, discard: Collection[str] = (), *, takes_any: bool = True) -> Survey:
    """A mission and its steps go together. Nothing goes that a person, or an open action, has yet to deal with.

    Without `takes_any` none is due, and only those that are marked as pruned are gone.
    """
    wanted = {task_id for each in list_actions(reader, None, OPEN) for task_id in (each.task_id, each.snapshot_of)}
    survey, families, live = Survey(), defaultdict[str, list[Task]](list), set[str]()
    names = defaultdict[str, set[str]](set)
    for task, text in every_task(reader):
        if task.pruned:
            survey.gone.add(task.id)
            continue
        families[family := task.mission_id or task.id].append(task.changed(report=None, findings=(), attempts=()))
        names[family].update(NAMES.findall(text))
        is_open = task.status not in (*ENDED, *["draft"] * bool(task.step)) or task.awaits_a_word or task.id in wanted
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
    """Whatever its verdict. Work that was done in place is in its folder, and a person has refused rejected work."""
    if head.in_place or _is_rejected(head):
        return False
    if result := _changed_tree(reader, head):
        return result != head.applied
    # A mission that stopped before its steps were merged has its work only in them.
    steps = [step for step in members if step.step and step.kind == "task" and not _is_rejected(step)]
    return any(_changed_tree(reader, step) not in (None, step.applied) for step in steps)


def _changed_tree(reader: Reader, task: Task) -> str | None:
    """What `keryx apply` would write, unless that is no change."""
    work = get_state(reader, task.id)
    tree = work.tree if task.kind == "task" else task.result
    return None if tree == work.base.tree else tree


def _is_rejected(task: Task) -> bool:
    return task.acceptance is not None and task.acceptance.decision == "rejected"
