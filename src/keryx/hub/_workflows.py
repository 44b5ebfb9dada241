"""The DBOS workflows. Their names and arguments are stored, so each must stay for as long as a home may hold it."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from dbos import DBOS, DBOSClient, EnqueueOptions

from keryx.hub._at_work import AtWork, Carry
from keryx.hub._engine import APPLICATION_VERSION, through_outages
from keryx.store import Reader, Store
from keryx.store._fleet import lease_of
from keryx.store._tasks import get_state, get_task

logger = logging.getLogger(__name__)
TASKS, WRITERS, PLACING, AGAIN = "tasks", "writers", "placing", "again"
UNFINISHED = ("ENQUEUED", "PENDING")
Lanes = list[list[str]]
"""The capped queues that a task must have a place in, each as its name and a partition.

The last may instead be PLACING, or AGAIN with the number of times that the round has given up its place.
"""
_LOOK_SECONDS = 5  # for changes by other hubs that no event announces


class Bell:
    """Wakes a queue, which would otherwise wait for its next poll."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.is_heard = False

    def ring(self, queue: str) -> None:
        if self.is_heard:
            DBOS.wake_queue(queue)

    def ring_soon(self, queue: str) -> None:
        """A workflow's place is free only after it has returned."""
        self.ring_after(queue, 0.03, 0.3, 1.5)

    def ring_after(self, queue: str, *delays: float) -> None:
        for delay in delays:
            self._loop.call_soon_threadsafe(self._loop.call_later, delay, self.ring, queue)


class Workflows:
    """A task's workflow holds its places. The work itself has a thread, which goes on if the places are given up."""

    def __init__(self, store: Store, client: DBOSClient, bell: Bell, at_work: AtWork) -> None:
        self._store, self._client, self._bell, self._at_work = store, client, bell, at_work
        self._places_freed: dict[str, threading.Event] = {}
        self._listeners: dict[threading.Event, str] = {}

    def register(self, carry: Carry, steps: Mapping[str, Callable[[str], None]]) -> None:
        self._register_tasks(carry)
        for name, step in steps.items():
            self._register_step(name, step)

    def note_change(self, task_id: str) -> None:
        """Have the task's workflows look again whether they still need their places."""
        for listener, its_task in self._listeners.copy().items():
            if its_task == task_id:
                listener.set()

    def _register_step(self, name: str, work: Callable[[str], None]) -> None:
        @DBOS.step(name=f"{name}_step")
        def step(argument: str) -> None:
            through_outages(partial(work, argument))

        @DBOS.workflow(name=name, max_recovery_attempts=None)
        def workflow(argument: str) -> None:
            try:
                step(argument)
            finally:
                self._bell.ring_soon(name)

    def _register_tasks(self, work: Carry) -> None:
        @DBOS.step(name="carry")
        def carry(task_id: str, round_: int, has_room: bool = True) -> None:
            if not self._read(partial(_has_left, task_id, round_, 0)):  # else it did so just before a crash
                self._carry(work, task_id, round_, 0, has_room=has_room)

        @DBOS.workflow(name="task", max_recovery_attempts=None)
        def task(task_id: str, round_: int) -> None:
            try:
                carry(task_id, round_)
            finally:
                self._leave(TASKS)

        @DBOS.workflow(name="task_to_place", max_recovery_attempts=None)
        def task_to_place(task_id: str, round_: int) -> None:
            try:
                carry(task_id, round_, False)
            finally:
                self._leave(PLACING)

        @DBOS.step(name="carry_again")
        def carry_again(task_id: str, round_: int, waits: int) -> None:
            def is_needed(reader: Reader) -> bool:
                is_here = _is_current(task_id, round_, reader) and not lease_of(reader, task_id)
                return is_here and not _has_left(task_id, round_, waits, reader)

            def is_at_work(reader: Reader) -> bool:
                task = get_task(reader, task_id)
                return is_needed(reader) and (task.has_running_attempt or task.status == "verifying")

            if self._read(is_at_work):
                self._at_work.set_room(task_id, has_room=True)
                self._wait_while(task_id, is_at_work)
                self._at_work.set_room(task_id, has_room=False)
            if self._read(is_needed):  # a restart has ended its thread
                self._carry(work, task_id, round_, waits, has_room=True)

        @DBOS.workflow(name="task_again", max_recovery_attempts=None)
        def task_again(task_id: str, round_: int, waits: int) -> None:
            """Holds a place for a task that had given up its own, and has gone on since."""
            try:
                carry_again(task_id, round_, waits)
            finally:
                self._leave(TASKS)

        @DBOS.step(name="hold_place")  # in a workflow's body, DBOS would record each look as a step of its own
        def hold_place(task_id: str, round_: int, inner: str, lanes: Lanes) -> None:
            def is_unfinished() -> bool:
                return self._client.retrieve_workflow(inner).get_status().status in UNFINISHED

            def is_away(reader: Reader) -> bool:
                """An attempt on a satellite counts against its task's caps."""
                lease, waits = lease_of(reader, task_id), int(lanes[-1][1]) if lanes[-1][0] == AGAIN else 0
                return lease is not None and lease.round == round_ and not _has_left(task_id, round_, waits, reader)

            def is_writing(reader: Reader) -> bool:
                """An agent that works in place keeps its folder while it waits."""
                goes_on = _is_current(task_id, round_, reader) and _has_left(task_id, round_, 0, reader)
                return goes_on or (task_id, round_) in self._at_work.rounds()

            # After a restart, the inner workflow may have ended before anyone listened.
            while not self._places_freed[inner].wait(1) and through_outages(is_unfinished):
                pass
            self._wait_while(task_id, is_writing if lanes[0][0] == WRITERS else is_away)

        @DBOS.workflow(name="task_in_lane", max_recovery_attempts=None)
        def task_in_lane(task_id: str, round_: int, lanes: Lanes) -> None:
            """Holds a place in the first lane while the task goes through the rest."""
            options, arguments = entry(task_id, round_, lanes[1:])
            inner = options["workflow_id"]
            self._places_freed[inner] = threading.Event()
            try:
                self._client.enqueue({**options, "app_version": APPLICATION_VERSION}, *arguments)
                self._bell.ring(options["queue_name"])
                hold_place(task_id, round_, inner, lanes)
            finally:
                del self._places_freed[inner]
                self._leave(lanes[0][0])

    def _carry(self, work: Carry, task_id: str, round_: int, waits: int, *, has_room: bool) -> None:
        """Start the round's thread, and return when it ends or the task gives up its place."""
        done = threading.Event()

        def run() -> None:
            once = partial(self._at_work.carry, work, task_id, round_, has_room)
            try:
                while through_outages(once) and self._store.postgres is not None:
                    pass  # this hub's own silence may be what stopped it
            except Exception:
                logger.exception("Exception encountered in background workflow of task %s", task_id)
            finally:
                done.set()
                self.note_change(task_id)

        with self._listening(task_id) as news:
            threading.Thread(target=run, name=f"keryx-task-{task_id}", daemon=True).start()
            while not done.is_set():
                news.wait(_LOOK_SECONDS)
                news.clear()
                if not done.is_set() and self._read(partial(_has_left, task_id, round_, waits)):
                    self._at_work.set_room(task_id, has_room=False)
                    return

    def _wait_while(self, task_id: str, holds: Callable[[Reader], bool]) -> None:
        with self._listening(task_id) as news:
            while self._read(holds):
                news.wait(_LOOK_SECONDS)
                news.clear()

    @contextlib.contextmanager
    def _listening(self, task_id: str) -> Iterator[threading.Event]:
        self._listeners[news := threading.Event()] = task_id
        try:
            yield news
        finally:
            del self._listeners[news]

    def _read(self, question: Callable[[Reader], bool]) -> bool:
        def ask() -> bool:
            with self._store.read() as reader:
                return question(reader)

        return through_outages(ask)

    def _leave(self, queue: str) -> None:
        if freed := self._places_freed.get(DBOS.workflow_id or ""):
            freed.set()
        self._bell.ring_soon(queue)


def _is_current(task_id: str, round_: int, reader: Reader) -> bool:
    return get_task(reader, task_id).is_under_way and get_state(reader, task_id).round == round_


def _has_left(task_id: str, round_: int, waits: int, reader: Reader) -> bool:
    """Whether the round has given up the place that it took after that many waits."""
    work = get_state(reader, task_id)
    return work.round == round_ and work.times_without_a_place > waits


def entry(task_id: str, round_: int, lanes: Lanes) -> tuple[EnqueueOptions, list[object]]:
    """The workflow that takes a task into the first of these lanes, or, with none left, runs it."""
    waits = int(lanes[-1][1]) if lanes and lanes[-1][0] == AGAIN else 0
    name = f"{task_id}/{round_}" + f"+{waits}" * bool(waits)
    options: EnqueueOptions = {"workflow_name": "task", "queue_name": TASKS, "workflow_id": name}
    arguments: list[object] = [task_id, round_]
    queue, partition = lanes[0] if lanes else (TASKS, "")
    if queue == PLACING:
        options |= {"workflow_name": "task_to_place", "queue_name": PLACING}
    elif queue == AGAIN:
        options["workflow_name"], arguments = "task_again", [*arguments, waits]
    elif lanes:
        options |= {"workflow_name": "task_in_lane", "queue_name": queue, "workflow_id": f"{name}/{len(lanes)}"}
        arguments.append(lanes)
        if partition:
            options["queue_partition_key"] = partition
    if not waits:  # one that is running again already has no priority, which to DBOS comes first
        options["priority"] = 1
    return options, arguments
