"""Starting the rounds that admission lets in, running each in its workflow, and stopping them."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from keryx.core.errors import DatabaseLost
from keryx.core.files import remove_tree
from keryx.core.operations import Reloader
from keryx.db.hubs import live_machines
from keryx.db.transaction import Reader, Transaction
from keryx.db.workflows import Workflows
from keryx.tasks.admission import LineEntry, admit, entry_of, first_due, is_away, next_to_admit, release
from keryx.tasks.queries import get_state, get_task, save_state
from keryx.tasks.records import Failure, Hold, Task
from keryx.tasks.retries import lose_attempt, may_have_had_effects
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.tasks.transitions import give_up, queue_for_a_machine
from keryx.tasks.writer import TaskWriter

logger = logging.getLogger(__name__)
_LOOK_SECONDS, _SHARED_LOOK_SECONDS = 2, 1  # for an edit of the config, and for what other hubs have no room for


class RunningTasks:
    def __init__(self, has_lapsed: Callable[[], bool]) -> None:
        """`has_lapsed` says whether this hub has been out of touch for so long that its work must stop."""
        self.has_lapsed = has_lapsed
        self._live: dict[str, _Live] = {}

    def run(self, task_id: str, round_: int, work: Callable[[threading.Event], None]) -> bool:
        """Call `work` with the round's stop signal, and return whether that was set."""
        while self.has_lapsed():
            time.sleep(0.2)
        mine = _Live(round_, _Stop(self.has_lapsed))
        while (other := self._live.setdefault(task_id, mine)) is not mine:
            other.done.wait()  # the round before is still putting its agent away
        try:
            work(mine.stop)
        finally:
            del self._live[task_id]
            mine.done.set()
        return mine.stop.is_set()

    def stop(self, *task_ids: str) -> None:
        """Stop these tasks, and return when their processes are gone."""
        running = [live for task_id in task_ids if (live := self._live.get(task_id))]
        for live in running:
            live.stop.set()
        for live in running:
            live.done.wait(20)

    def tell_to_stop(self, task_id: str, round_: int) -> None:
        if (live := self._live.get(task_id)) and live.round == round_:
            live.stop.set()

    def rounds(self) -> list[tuple[str, int]]:
        return [(task_id, live.round) for task_id, live in self._live.copy().items()]


class Rounds:
    def __init__(
        self, reloader: Reloader[TaskServices], workflows: Workflows, running: RunningTasks, hub: str | None, url: str
    ) -> None:
        """`hub` is this hub's id, if there may be others, and `url` is where its agents reach it."""
        self._reloader, self._workflows, self._running, self._hub, self._url = reloader, workflows, running, hub, url
        self._store, self._is_open, self._news = reloader.current.store, False, threading.Event()

    def open(self) -> None:
        """Begin to admit tasks."""
        self._is_open = True
        threading.Thread(target=self._watch, name="keryx-admission", daemon=True).start()

    def admit_waiting(self, transaction: Transaction) -> None:
        """Start every round that has room now. This ends each of the hub's transactions, so no room stays unused."""
        while entry := self._next(transaction):
            self._workflows.enqueue(transaction, "round", admit(transaction, entry))
        if any(event.kind == "task.deferred" for event in transaction.events):
            transaction.after_commit.append(self._news.set)

    def run(self, ticket: str) -> None:
        """Run an admitted round, and then free its room. This is the workflow's step."""
        with self._store.read() as reader:
            entry = entry_of(reader, ticket)
        if entry is None:
            return
        crash, leftovers = None, list[Path]()
        try:
            while (
                self._running.run(entry.task_id, entry.round, partial(self._run_round, entry, leftovers)) and self._hub
            ):
                pass  # this hub's own silence may be what stopped it
        except DatabaseLost:
            raise
        except Exception as error:
            logger.exception("Exception encountered in background workflow of task %s", entry.task_id)
            crash = self._reloader.current.redactor.text(f"internal error: {error!r}")
        finally:
            for folder in leftovers:
                with contextlib.suppress(OSError):  # it may hold a folder of root's, which the next hub reports
                    remove_tree(folder)
        while not self._end(ticket, entry, crash):
            time.sleep(_LOOK_SECONDS)

    def _end(self, ticket: str, entry: LineEntry, crash: str | None) -> bool:
        """Free a round's room, and give up its task if the round crashed. Returns whether that could be stored."""
        try:
            with self._store.write() as transaction:
                if crash and entry_of(transaction, ticket):
                    task, state = get_task(transaction, entry.task_id), get_state(transaction, entry.task_id)
                    if task.is_under_way and state.round == entry.round:
                        is_unclear = may_have_had_effects(self._reloader.current.config, task, state)
                        give_up(transaction, task, Failure.of("ambiguous" if is_unclear else "environment", crash))
                release(transaction, ticket)
        except Exception as error:
            logger.warning("cannot end the round of task %s, and will try again: %r", entry.task_id, error)
            return False
        return True

    def _next(self, reader: Reader) -> LineEntry | None:
        if not self._is_open or self._running.has_lapsed() or first_due(reader) is None:
            return None
        services = self._reloader.current
        return next_to_admit(reader, services.config, self._hub, services.placer.projects_with_satellites(reader))

    def _watch(self) -> None:
        """Admit rounds whose turn comes without a transaction on this hub, as when a delay ends."""
        while True:
            self._news.clear()
            moment, seconds = time.time(), float(_SHARED_LOOK_SECONDS if self._hub else _LOOK_SECONDS)
            try:
                with self._store.read() as reader:
                    has_one, due = self._next(reader) is not None, first_due(reader, moment)
                if has_one:
                    with self._store.write() as transaction:
                        self.admit_waiting(transaction)
                seconds = min(seconds, due - time.time()) if due else seconds
            except DatabaseLost:
                pass
            except Exception:
                logger.exception("admitting tasks")
            self._news.wait(seconds)

    def _run_round(self, entry: LineEntry, leftovers: list[Path], stop: threading.Event) -> None:
        services, task_id = self._reloader.current, entry.task_id
        with self._store.write() if self._hub else self._store.read() as reader:
            task, state = get_task(reader, task_id), get_state(reader, task_id)
            if not task.is_under_way or state.round != entry.round or is_away(reader, task_id):
                return
            if isinstance(reader, Transaction) and not self._take_up(services, reader, task, state):
                return
            loop = next(each for each in services.loops if each.handles(reader, task, state))
        if task.has_running_attempt:  # the round was cut off by a full disk
            with self._store.write() as transaction:
                if get_task(transaction, task_id).has_running_attempt:
                    lose_attempt(services.config, transaction, task_id, "its hub could not write to its disk")
            return
        writer = TaskWriter(self._store, services.config, services.redactor, task_id, entry.round, self._hub)
        with services.home.files_in_use():
            loop(services, writer, stop, self._url, has_room=entry.stage == "working").run(leftovers)

    def _take_up(self, services: TaskServices, transaction: Transaction, task: Task, state: TaskState) -> bool:
        """Make this hub the only one that may change the task, if it can run it."""
        if task.has_running_attempt:
            lose_attempt(services.config, transaction, task.id, "its hub lost touch with the database")
            return False
        if state.machine and _belongs_elsewhere(services, state):
            is_up = state.machine in live_machines(transaction, services.config.lease_seconds)
            message = f"It needs the machine {state.machine}" + ("." if is_up else ", where no hub is running.")
            queue_for_a_machine(transaction, task, state, state.machine, Hold(reason="place", message=message))
            return False
        save_state(transaction, task.id, state.changed(hub=self._hub))
        return True


def _belongs_elsewhere(services: TaskServices, state: TaskState) -> bool:
    """Whether the task needs another machine. Snapshots travel, but the workspace, its packages and the host do not."""
    if state.machine in (None, socket.gethostname()):
        return False
    runner = services.config.runners.get(state.spec.runner)
    on_host = runner is not None and runner.works_on_host and state.next_turn is not None and not state.not_here
    lacks_environment = not all(
        Path(state.base.workspace or "/", each).exists() for each in state.base.environment[:50]
    )
    return state.spec.in_place or state.is_landing or on_host or lacks_environment


class _Stop(threading.Event):
    def __init__(self, has_lapsed: Callable[[], bool]) -> None:
        super().__init__()
        self._has_lapsed = has_lapsed

    def is_set(self) -> bool:
        if self._has_lapsed():
            self.set()
        return super().is_set()


@dataclass
class _Live:
    round: int
    stop: threading.Event
    done: threading.Event = field(default_factory=threading.Event)
