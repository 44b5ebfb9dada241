"""Pruning a home. Old tasks keep their record and their receipts, and lose their files, logs and events."""

import base64
import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TypeVar

from keryx.actions.queries import list_actions
from keryx.actions.records import OPEN
from keryx.app.config import open_store, read_config
from keryx.app.upkeep.journal import journal_problem, signer_of
from keryx.app.upkeep.retention import (
    NAMES,
    Survey,
    first_entry_of,
    head_at,
    last_decisions,
    last_entry_before,
    mark_pruned,
    projects_with_memory,
    remove_entries,
    remove_tool_calls,
    survey_tasks,
    tasks_with_tool_calls,
)
from keryx.core.errors import Conflict, DatabaseLost, DiskFull, InvalidInput
from keryx.core.events import PRUNED, STILL_REJECTED
from keryx.core.files import is_abandoned, remove_tree, take_lock
from keryx.core.home import SCRATCH_PREFIX, Home, keep_reserve
from keryx.core.principals import DEFAULT_PROJECT
from keryx.core.records import Record, first_line, now
from keryx.core.redaction import Redactor
from keryx.db.journal import events_after, last_pruned_entry
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.db.workflows import forget_workflows
from keryx.extras.knowledge.memory import Memory
from keryx.extras.plugins.subscriptions import list_failed_deliveries, list_subscriptions
from keryx.runners.pool import copy_in
from keryx.snapshots.history_packs import unused_history
from keryx.snapshots.kept_copies import kept_checkouts, remove_checkout
from keryx.snapshots.store import SnapshotStore, unused_files
from keryx.tasks.crash_recovery import owner_of
from keryx.tasks.queries import find_task, get_task, list_tasks
from keryx.tasks.records import Task

T = TypeVar("T")
_RECEIPT = b'{"payloadType": "application/vnd.in-toto+json"'
_GRACE = timedelta(minutes=10)  # what a running hub wrote just now may not be in a row yet
_WAIT_SECONDS = 30
_AT_ONCE = 100


class Unapplied(Record):
    id: str
    outcome: str
    goal: str


class Pruned(Record):
    applied: bool
    before: datetime
    tasks: int
    events: int
    files: int = 0
    bytes: int = 0
    unapplied: tuple[Unapplied, ...] = ()
    """Old tasks that are kept, because their work is nowhere else."""
    notes: tuple[str, ...] = ()


def prune(home: Home, days: float, *, apply: bool, discard: Sequence[str] = ()) -> Pruned:
    """Prune what is older than `days`. `discard` names tasks that may go although their results were never applied."""
    had_reserve = home.reserve.exists()
    try:
        return _prune(home, now() - timedelta(days=days), discard, apply=apply)
    finally:
        if had_reserve:
            keep_reserve(home)


def _prune(home: Home, before: datetime, discard: Sequence[str], *, apply: bool) -> Pruned:
    """Remove the files and then the rows, in that order because deleting rows takes disk space."""
    store = _with_room(home, lambda: open_store(home))
    if problem := journal_problem(home, store):
        raise Conflict(f"nothing is pruned, since that would hide a break in the journal: {problem}")
    with store.read() as reader:
        survey = _survey_discarding(reader, before, discard)
        through, held_back = _end_of_cut(home, reader, survey, before)
        events = max(0, through - last_pruned_entry(reader).seq)
    notes = [held_back, store.postgres and "On PostgreSQL, the snapshots and blobs that hubs share are kept."]
    sizes = [_size(path) for path in home.abandoned_scratch()]
    sizes += [] if home.hub_pid() else map(_size, unused_copies(home))
    kept = kept_checkouts(home)
    sizes += map(_size, kept)
    if not apply:
        sizes += map(_size, _files(home, store, survey, before))
    else:
        home.clear_abandoned_scratch()
        clear_copies(home)
        for checkout in kept:
            remove_checkout(checkout)
        if not _remove_tasks(home, store, survey.due, before, sizes):
            notes.append(
                "The hub was busy throughout, so no task's files were removed. Run this again when it is idle."
            )
        _with_room(home, lambda: _remove_rows(home, store, before))
    return Pruned(
        applied=apply,
        before=before,
        tasks=sum(map(len, survey.due)),
        events=events,
        files=len(sizes),
        bytes=sum(sizes),
        unapplied=tuple(
            Unapplied(id=task.id, outcome=task.outcome, goal=first_line(task.goal, 60)) for task in survey.unapplied
        ),
        notes=tuple(filter(None, notes)),
    )


def _with_room(home: Home, write: Callable[[], T]) -> T:
    """Run `write`, and on a full disk free the reserve and retry. Freed any sooner, a hub might take that room."""
    try:
        return write()
    except DatabaseLost:
        home.reserve.unlink(missing_ok=True)
        return write()


def _survey_discarding(reader: Reader, before: datetime, discard: Sequence[str]) -> Survey:
    named = [find_task(reader, name, None) for name in discard]
    survey = survey_tasks(reader, before, {task.id for task in named})
    for task in named:
        if task.mission_id:
            raise InvalidInput(f"{task.id} is a step, and goes only with its mission: --discard {task.mission_id}")
        if task.id not in survey.gone:
            why = "is newer than --days" if task.updated_at >= before else "is under way, or waits for a person"
            raise Conflict(f"nothing is pruned: task {task.id} cannot be discarded, since it {why}")
    return survey


def _remove_tasks(home: Home, store: Store, due: list[list[Task]], before: datetime, sizes: list[int]) -> bool:
    """Mark tasks as pruned, remove their files and add to `sizes`. Returns False if the hub kept the files locked."""
    while True:
        is_full = False
        try:
            _with_room(home, lambda: _mark(store, due))
        except DatabaseLost:  # the files of those that were marked make room for the rest
            is_full = True
        if (lock := take_lock(home.files_lock, _WAIT_SECONDS)) is None:
            return False
        try:
            files = list(_files(home, store, _what_remains(store, before), before))
            for path in files:
                sizes.append(_size(path))
                remove_tree(path) if path.is_dir() else path.unlink(missing_ok=True)
        finally:
            os.close(lock)
        if not is_full:
            return True
        if not files:
            raise DiskFull(f"the database cannot be written, and nothing can go without it; free 8 MB in {home.root}")


def _mark(store: Store, due: list[list[Task]]) -> None:
    for start in range(0, len(due), _AT_ONCE):
        with store.write() as transaction:
            wanted = {each.snapshot_of for each in list_actions(transaction, None, OPEN)}
            for family in due[start : start + _AT_ONCE]:
                tasks = [get_task(transaction, each.id) for each in family]
                if all(
                    new.updated_at == old.updated_at and new.id not in wanted and not new.pruned
                    for new, old in zip(tasks, family, strict=True)
                ):
                    for task in tasks:
                        mark_pruned(transaction, task)


def _what_remains(store: Store, before: datetime) -> Survey:
    with store.read() as reader:
        return survey_tasks(reader, before, takes_any=False)


def _remove_rows(home: Home, store: Store, before: datetime) -> None:
    survey = _what_remains(store, before)
    with store.read() as reader:
        logged = sorted(survey.gone.intersection(tasks_with_tool_calls(reader)))
    for start in range(0, len(logged), _AT_ONCE):
        with store.write() as transaction:
            remove_tool_calls(transaction, logged[start : start + _AT_ONCE])
    _cut_journal(home, store, survey, before)
    forget_workflows(store, before)


def _end_of_cut(home: Home, reader: Reader, survey: Survey, before: datetime) -> tuple[int, str | None]:
    """Return the last journal entry to remove, and why not more. Only a prefix goes, so the chain stays whole."""
    needs: list[tuple[int | None, str]] = []
    if task := survey.oldest_live:
        needs.append((first_entry_of(reader, task.id), f"task {task.id} is {task.outcome} and is kept"))
    for action in list_actions(reader, None, OPEN, limit=1, oldest_first=True):
        needs.append((first_entry_of(reader, None, action.id), f"action {action.id} is {action.status}"))
    handlers = read_config(home).offers("on_event")
    for name, each in list_subscriptions(reader).items():
        unread = events_after(reader, each.cursor, 1, kinds=handlers[name][1].events) if name in handlers else []
        needs += [(event.seq, f"the handler {name} has yet to get it") for event in unread]
    needs += [(each.seq, f"the handler {each.handler} failed on it") for each in list_failed_deliveries(reader)[:1]]
    through = last_entry_before(reader, before)
    first, why = min(((seq, why) for seq, why in needs if seq), default=(through + 1, ""))
    return (through, None) if first > through else (first - 1, f"The journal is kept from entry {first:,} on: {why}.")


def _cut_journal(home: Home, store: Store, survey: Survey, before: datetime) -> None:
    with store.read() as reader:
        projects = projects_with_memory(reader)
    for project in projects:
        Memory(store, Redactor(), project).take_in_tasks()
    signer = signer_of(home, store)
    with store.write() as transaction:
        if (through := _end_of_cut(home, transaction, survey, before)[0]) <= last_pruned_entry(transaction).seq:
            return
        for decision in last_decisions(transaction):  # or the gate would take a rejected result for a verified one
            if decision.seq <= through and decision.kind != "task.accepted":
                transaction.record(
                    STILL_REJECTED, decision.project, decision.principal, {"result": decision.data["result"]}
                )
        start = head_at(transaction, through)
        remove_entries(transaction, through)
        transaction.record(
            PRUNED, DEFAULT_PROJECT, "hub", {**start._asdict(), "signed": signer.sign_start(start).decode()}
        )


def _files(home: Home, store: Store, survey: Survey, before: datetime) -> Iterator[Path]:
    before = min(before, now() - _GRACE) if home.hub_pid() else before

    def old(paths: Iterable[Path], moment: datetime = before) -> list[Path]:
        return [path for path in paths if path.stat().st_mtime < moment.timestamp()]

    yield from (path for path in home.folder("tasks").iterdir() if path.name in survey.gone)
    yield from old(home.folder("undo").iterdir())
    yield from filter(is_abandoned, home.folder("environments").iterdir())  # an install can be made again
    # A kept task may need a run of its base that cannot be made again.
    yield from old(
        home.folder("cache").iterdir(), min(before, survey.oldest_kept.created_at) if survey.oldest_kept else before
    )
    yield from unused_history(home.folder("snapshots"), survey.names, before.timestamp())
    if store.postgres is None:
        blobs = {path.name: path for path in home.folder("blobs").glob("*/[0-9a-f]*")}
        receipts = {name for name, path in blobs.items() if _is_receipt(path)}
        recent = receipts - {path.name for path in old(blobs[name] for name in receipts)}
        names = survey.names | {each for name in (survey.names & receipts) | recent for each in _named_in(blobs[name])}
        yield from old(blobs[name] for name in blobs.keys() - receipts - names)
        trees = [name for name in names if len(name) == 40]
        yield from unused_files(SnapshotStore(home.folder("snapshots")), trees, before.timestamp())


def _is_receipt(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_RECEIPT)) == _RECEIPT


def _named_in(receipt: Path) -> list[str]:
    with contextlib.suppress(ValueError, KeyError, TypeError):  # an artifact can look like one
        return NAMES.findall(base64.b64decode(json.loads(receipt.read_bytes())["payload"]).decode())
    return []


def _size(path: Path) -> int:
    with contextlib.suppress(FileNotFoundError):  # a task has just taken this kept checkout
        return sum(each.lstat().st_size for each in (path.rglob("*") if path.is_dir() else [path]))
    return 0


def clear_copies(home: Home) -> None:
    """Remove a stopped hub's unused working copies. Agents' conversations and logins stay for the next hub to save."""
    if (lock := take_lock(home.children_lock, 0.1)) is None:
        return
    try:
        for folder in unused_copies(home):
            remove_tree(folder)
    finally:
        os.close(lock)


def unused_copies(home: Home) -> Iterator[Path]:
    """Yield a stopped hub's working copies, except those from which an interrupted attempt will resume."""
    if roots := list(home.folder("scratch").glob(f"{SCRATCH_PREFIX}*")):
        with open_store(home).read() as reader:
            running = {task.id for task in list_tasks(reader, None, ("running", "waiting")) if task.has_running_attempt}
        yield from (folder for root in roots if owner_of(root) not in running for folder in copy_in(root))
