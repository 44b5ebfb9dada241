"""Durable background work. This is the only module that knows DBOS.

Each workflow is one step with one text argument, on a queue of its own, so that slow work of one kind holds up no
other. The names and arguments are stored: renaming one takes a migration.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSConfig, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowStatus

from keryx.core.errors import DatabaseLost
from keryx.db.store import Store, is_full_disk
from keryx.db.transaction import Transaction

logger = logging.getLogger(__name__)
T = TypeVar("T")
WorkflowName = Literal["round", "act", "keep_time", "deliver", "feed"]
_IN_TURN: tuple[WorkflowName, ...] = ("feed",)
"""Of each of these, those with the same argument take turns, among all hubs."""
_APPLICATION = "keryx"
_VERSION = "1"  # by default it follows the source, and an upgrade would strand unfinished workflows
_NOT_STARTED, _UNFINISHED = ["DELAYED", "ENQUEUED"], ["DELAYED", "ENQUEUED", "PENDING"]
_WITHOUT_DATA: dict[str, Any] = {"load_input": False, "load_output": False}
_IDLE_POLL_SECONDS = 10.0  # a poll of one queue each second would cost 0.3% of a core
_BUSY_POLL_SECONDS = 0.1
_LONGEST_WATCHED_DELAY = 300


class WorkflowStep(NamedTuple):
    run: Callable[[str], None]
    """It runs at least once, so a second run must find nothing to do."""
    at_once: int | None = None
    """The most that one hub runs at a time."""


class Workflows:
    def __init__(self, store: Store, hub: str | None) -> None:
        """`hub` is this hub's id, if there may be others. Two with one id would run each other's steps."""
        self._store, self._hub, self._client = store, hub, _client_of(store)
        self._steps: Mapping[WorkflowName, WorkflowStep] = {}
        self._waker = _QueueWaker(self._client)
        self._running: set[str] = set()

    def start(self, steps: Mapping[WorkflowName, WorkflowStep]) -> None:
        """Begin to run workflows, those that the last hub left unfinished too."""
        self._steps = steps
        config: DBOSConfig = {
            "name": _APPLICATION,
            "system_database_url": self._store.url,
            "application_version": _VERSION,
            "serializer": DBOSPortableJSONSerializer(),
            "log_level": "WARNING",
        }
        if self._hub:
            config |= {"executor_id": self._hub, "sys_db_pool_size": 8, "db_engine_kwargs": {"pool_pre_ping": True}}
        DBOS(config=config)
        for name, step in steps.items():
            self._register(name, step)
        DBOS.listen_queues([_queue_of(name, self._hub) for name in steps])
        DBOS.launch()
        for name, step in steps.items():
            DBOS.register_queue(
                _queue_of(name, self._hub),
                worker_concurrency=step.at_once,
                partition_concurrency=1 if name in _IN_TURN else None,
                polling_interval_sec=_IDLE_POLL_SECONDS,
                on_conflict="always_update",
            )
        self._waker.start()
        self._watch_unfinished()
        if self._store.postgres is None:
            self._resume_after_a_full_disk()

    def enqueue(self, transaction: Transaction, name: WorkflowName, argument: str, delay: float = 0) -> None:
        """Queue a workflow, which commits with the change that calls for it. A round runs on this hub."""
        queue, workflow_id = _queue_of(name, self._hub), uuid.uuid4().hex
        options: EnqueueOptions = {"workflow_name": name, "queue_name": queue, "workflow_id": workflow_id}
        options["app_version"] = _VERSION
        if delay > 0:
            options["delay_seconds"] = delay
        if name in _IN_TURN:
            options["queue_partition_key"] = argument
        self._client.enqueue_in_transaction(transaction.connection, options, argument)
        transaction.after_commit.append(partial(self._waker.watch, queue, workflow_id, time.time() + delay))

    def take_over(self, hub: str) -> None:
        """Run the workflows that a dead hub had begun. Its rounds stay on its own queue, with tickets that are void."""
        DBOS.recover_workflows([hub])
        self._watch_unfinished()

    def _register(self, name: str, work: WorkflowStep) -> None:
        @DBOS.step(name=f"{name}_step")
        def step(argument: str) -> None:
            through_outages(partial(work.run, argument))

        @DBOS.workflow(name=name, max_recovery_attempts=None)
        def workflow(argument: str) -> None:
            self._running.add(workflow_id := DBOS.workflow_id or "")
            try:
                step(argument)
            finally:
                self._running.discard(workflow_id)

    def _watch_unfinished(self) -> None:
        queues = [_queue_of(name, self._hub) for name in self._steps]
        for each in self._client.list_workflows(queue_name=queues, status=_UNFINISHED, **_WITHOUT_DATA):
            self._waker.watch(each.queue_name or "", each.workflow_id, (each.delay_until_epoch_ms or 0) / 1_000)

    def _resume_after_a_full_disk(self) -> None:
        """Resume workflows once a full disk has room.

        DBOS drops one if it cannot write its rows, until its next start.
        """
        was_full = threading.Event()

        def note(context: sa.engine.ExceptionContext) -> None:
            if is_full_disk(context.original_exception) and not self._store.owns(context.engine):
                was_full.set()

        def idle() -> set[str]:
            begun = self._client.list_workflows(status="PENDING", **_WITHOUT_DATA)
            return {each.workflow_id for each in begun} - self._running

        def resume() -> None:
            while was_full.wait():
                was_full.clear()
                try:
                    dropped = idle()
                    time.sleep(1)  # one that is just starting or ending is idle for a moment
                    for each in self._client.list_workflows(workflow_ids=[*dropped & idle(), ""], **_WITHOUT_DATA):
                        self._client.resume_workflow(
                            each.workflow_id, queue_name=each.queue_name, queue_partition_key=each.queue_partition_key
                        )
                    self._watch_unfinished()
                except sa.exc.DBAPIError:
                    was_full.set()
                    time.sleep(1)

        sa.event.listen(sa.Engine, "handle_error", note)
        threading.Thread(target=resume, name="keryx-resume", daemon=True).start()


class _QueueWaker:
    """Has DBOS poll a queue for as long as a workflow in it is due and has not started.

    DBOS wakes a queue neither when a delay ends nor when a workflow makes room.
    """

    def __init__(self, client: DBOSClient) -> None:
        self._client = client
        self._watched: dict[str, tuple[str, float]] = {}
        """The queue and the due time of each workflow."""
        self._news = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="keryx-waker", daemon=True).start()

    def watch(self, queue: str, workflow_id: str, due: float) -> None:
        if due < time.time() + _LONGEST_WATCHED_DELAY:  # for later ones, the idle poll is exact enough
            self._watched[workflow_id] = queue, due
            self._news.set()

    def _run(self) -> None:
        next_look = 0.0
        while True:
            self._news.clear()
            watched, moment = self._watched.copy(), time.time()
            due = {each: queue for each, (queue, at) in watched.items() if at <= moment}
            for queue in set(due.values()):
                DBOS.wake_queue(queue)
            if not due:
                self._news.wait(min((at - moment for _, at in watched.values()), default=None))
                next_look = time.monotonic() + _BUSY_POLL_SECONDS
            elif not self._news.wait(max(0, next_look - time.monotonic())) or time.monotonic() >= next_look:
                self._forget_started(list(due)[:500])
                next_look = time.monotonic() + _BUSY_POLL_SECONDS

    def _forget_started(self, due: list[str]) -> None:
        try:
            waiting = self._client.list_workflows(workflow_ids=due, status=_NOT_STARTED, **_WITHOUT_DATA)
        except Exception as error:
            logger.warning("cannot read the queues: %s", error)
            time.sleep(1)
            return
        for each in set(due) - {each.workflow_id for each in waiting}:
            del self._watched[each]


def through_outages(work: Callable[[], T]) -> T:
    """Run `work` again until the database is reachable. A workflow that raised would never be run again."""
    while True:
        try:
            return work()
        except DatabaseLost:
            time.sleep(0.5)


def forget_workflows(store: Store, before: datetime) -> None:
    """Delete DBOS's own rows of the workflows that ended before then."""
    DBOS.migrate(store.url)
    client, ended = _client_of(store), ["SUCCESS", "ERROR", "CANCELLED"]
    while found := client.list_workflows(status=ended, end_time=before.isoformat(), limit=500, **_WITHOUT_DATA):
        client.delete_workflows([each.workflow_id for each in found])
    client.destroy()


class WorkflowCopy:
    """Copies the unfinished workflows of one database to another, apart from rounds, which are admitted again."""

    def __init__(self, source: Store, target: Store) -> None:
        DBOS.migrate(source.url)
        DBOS.migrate(target.url)
        old, self._client = _client_of(source), _client_of(target)
        found = old.list_workflows(status=_UNFINISHED, load_output=False)
        self.workflows: list[WorkflowStatus] = [each for each in found if each.name != "round"]
        old.destroy()

    def write(self, transaction: Transaction) -> None:
        for old in self.workflows:
            assert old.queue_name is not None and old.input is not None
            options: EnqueueOptions = {"workflow_name": old.name, "queue_name": old.queue_name, "app_version": _VERSION}
            options["workflow_id"] = old.workflow_id
            if old.queue_partition_key:
                options["queue_partition_key"] = old.queue_partition_key
            if (delay := (old.delay_until_epoch_ms or 0) / 1_000 - time.time()) > 0:
                options["delay_seconds"] = delay
            self._client.enqueue_in_transaction(transaction.connection, options, *old.input["args"])


def _queue_of(name: str, hub: str | None) -> str:
    return f"round:{hub}" if name == "round" and hub else name


def _client_of(store: Store) -> DBOSClient:
    serializer = DBOSPortableJSONSerializer()
    return DBOSClient(system_database_url=store.url, serializer=serializer, application_name=_APPLICATION)
