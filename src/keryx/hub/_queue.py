"""Durable work on DBOS. A task's state is in its own row; a workflow only sees to it that it is carried on."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from keryx.model.work import Work
from keryx.store import Store, Transaction

# Pinned: by default the version follows the source, and an upgrade would strand unfinished workflows.
_APPLICATION_VERSION = "1"
_TASKS, _WRITERS = "tasks", "writers"


@dataclass
class _Live:
    stop: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)


class Queue:
    def __init__(self, store: Store, carry: Callable[[str, int, threading.Event], None]) -> None:
        self._url, self._carry = store.url, carry
        self._live: dict[str, _Live] = {}

    def start(self, max_running: int) -> None:
        serializer = DBOSPortableJSONSerializer()
        DBOS(
            config={
                "name": "keryx",
                "system_database_url": self._url,
                "application_version": _APPLICATION_VERSION,
                "serializer": serializer,
                "log_level": "WARNING",
            }
        )
        self._register_workflows()
        DBOS.launch()
        self.set_limit(max_running)
        # One workflow at a time for each folder that tasks write in place.
        DBOS.register_queue(_WRITERS, partition_concurrency=1, on_conflict="always_update")
        self._client = DBOSClient(system_database_url=self._url, serializer=serializer, application_name="keryx")

    def set_limit(self, max_running: int) -> None:
        DBOS.register_queue(_TASKS, worker_concurrency=max_running, on_conflict="always_update")

    def add(self, transaction: Transaction, task_id: str, work: Work) -> None:
        """Commits with the task's own change. Call `wake` afterwards."""
        options: EnqueueOptions = {"workflow_name": "task", "queue_name": _TASKS, "app_version": _APPLICATION_VERSION}
        options["workflow_id"] = f"{task_id}/{work.round}"
        if work.spec.in_place:
            options.update(
                {
                    "workflow_name": "task_in_place",
                    "queue_name": _WRITERS,
                    "queue_partition_key": str(work.base.workspace),
                }
            )
        self._client.enqueue_in_transaction(transaction.connection, options, task_id, work.round)

    def wake(self) -> None:
        for name in (_TASKS, _WRITERS):
            DBOS.wake_queue(name)

    def stop_work_on(self, task_id: str) -> None:
        """Returns when the task's processes are gone."""
        if live := self._live.get(task_id):
            live.stop.set()
            live.done.wait(20)

    def _register_workflows(self) -> None:
        @DBOS.step(name="carry")
        def carry(task_id: str, round_: int) -> None:
            mine = _Live()
            while (other := self._live.setdefault(task_id, mine)) is not mine:
                other.done.wait()  # the round before is still putting its agent away
            try:
                self._carry(task_id, round_, mine.stop)
            finally:
                del self._live[task_id]
                mine.done.set()

        @DBOS.workflow(name="task", max_recovery_attempts=None)
        def task(task_id: str, round_: int) -> None:
            carry(task_id, round_)
            self._wake_soon()

        @DBOS.workflow(name="task_in_place", max_recovery_attempts=None)
        def task_in_place(task_id: str, round_: int) -> None:
            handle = DBOS.enqueue_workflow(_TASKS, task, task_id, round_)
            self._wake_soon()
            handle.get_result(polling_interval_sec=0.25)
            self._wake_soon()

    def _wake_soon(self) -> None:
        """A workflow's place is free only after it has returned. Without this, the next waits for a poll."""
        threading.Timer(0.03, self.wake).start()
