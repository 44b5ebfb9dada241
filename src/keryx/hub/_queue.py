"""Durable work on DBOS. State is in the task's or the action's own row; a workflow only sees that it is carried on."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from dbos import DBOS, EnqueueOptions

from keryx.hub._at_work import AtWork, Carry
from keryx.hub._engine import APPLICATION_VERSION, client_of, launch
from keryx.hub._workflows import AGAIN, PLACING, TASKS, UNFINISHED, WRITERS, Bell, Lanes, Workflows, entry
from keryx.model.config import Config
from keryx.model.work import Work
from keryx.store import Store, Transaction
from keryx.store._fleet import has_satellites

FEED = "feed"
_AT_ONCE = 16
# A poll of one queue each second costs 0.3% of a core. Queues are woken when there is work; polls only back that up.
_POLL_SECONDS = 10.0
_SHARED_POLL_SECONDS = 1.0  # what another hub has queued, and has no room for
_DELAYED_SWEEP_SECONDS = 1.0
Step = Literal["act", "keep_time", "deliver"]
"""Each is a workflow of one step, on a queue of its own, so a slow actuator or receiver holds up no expiry."""


class Queue:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._client = client_of(store)
        self.at_work = AtWork()
        self._bell = Bell()
        self._workflows = Workflows(store, self._client, self._bell, self.at_work)
        self._capped = set(_limits(config))
        self._mission_caps: set[int] = set()
        self._max_running = 0

    def start(self, config: Config, hub: str | None, carry: Carry, steps: Mapping[str, Callable[[str], None]]) -> None:
        launch(self._store, hub, partial(self._workflows.register, carry, steps))
        self.configure(config)
        # One workflow at a time for each folder that tasks write in place.
        _register(WRITERS, partition_concurrency=1)
        for name in steps.keys() - {FEED}:
            _register(name, worker_concurrency=_AT_ONCE)
        self._bell.is_heard = True
        self._wake_all()

    def configure(self, config: Config) -> None:
        limits = _limits(config)
        for name, limit in limits.items():
            _register(name, **{"global_concurrency" if self._store.postgres else "worker_concurrency": limit})
        poll = _SHARED_POLL_SECONDS if self._store.postgres else _POLL_SECONDS
        _register(TASKS, poll, worker_concurrency=config.max_running)
        _register(PLACING, worker_concurrency=max(4, min(config.max_running, _AT_ONCE)))
        self._capped, self._max_running = set(limits), config.max_running
        if config.offers("on_event"):
            _register(FEED, partition_concurrency=1)
        for name in (*limits, TASKS):
            self._bell.ring(name)
        self.make_way_for(config.max_running)

    def make_way_for(self, max_parallel: int | None) -> None:
        """Missions with one cap share a queue, each in a partition. It writes, so call it outside a transaction."""
        if max_parallel and max_parallel not in self._mission_caps:
            _register(f"missions:{max_parallel}", partition_concurrency=max_parallel)
            self._mission_caps.add(max_parallel)

    def add(
        self, transaction: Transaction, task_id: str, work: Work, delay: float = 0, *, is_placed: bool = False
    ) -> None:
        """Commits with the task's own change. One that may go to a satellite does not wait for room on a hub."""
        lanes = [[WRITERS, str(work.base.workspace)]] if work.spec.in_place else []
        lanes += self._lanes(work)
        if work.next_turn and not (is_placed or work.spec.in_place) and has_satellites(transaction, work.project):
            lanes.append([PLACING, ""])
        options, arguments = entry(task_id, work.round, lanes)
        if delay > 0:
            options["delay_seconds"] = delay
        self._enqueue(transaction, options, *arguments)

    def add_again(self, transaction: Transaction, task_id: str, work: Work) -> None:
        """Take places again for a round that gave them up. It has kept its folder."""
        options, arguments = entry(task_id, work.round, [*self._lanes(work), [AGAIN, str(work.times_without_a_place)]])
        self._enqueue(transaction, options, *arguments)

    def _lanes(self, work: Work) -> Lanes:
        step = work.step
        lanes = [[f"missions:{step.max_parallel}", step.mission_id]] if step and step.max_parallel else []
        names = (f"project:{work.project}", f"runner:{work.spec.runner}")
        return lanes + [[name, ""] for name in names if name in self._capped]

    def later(self, transaction: Transaction, step: Step, argument: str, delay: float = 0) -> None:
        """Commits with the change that calls for it."""
        options: EnqueueOptions = {"workflow_name": step, "queue_name": step}
        if delay > 0:
            options["delay_seconds"] = delay
        self._enqueue(transaction, options, argument)

    def feed(self, transaction: Transaction, handler: str) -> None:
        """One workflow at a time for each of the plugins' handlers, among all hubs."""
        self._enqueue(transaction, {"workflow_name": FEED, "queue_name": FEED, "queue_partition_key": handler}, handler)

    def in_line(self) -> int:
        """How many tasks have or await room on a hub, up to as many as this one has room for."""
        brief: dict[str, Any] = {"load_input": False, "load_output": False, "limit": self._max_running}
        return len(self._client.list_workflows(queue_name=TASKS, status=list(UNFINISHED), **brief))

    def note_change(self, task_id: str) -> None:
        self._workflows.note_change(task_id)

    def take_over(self, hub: str) -> None:
        DBOS.recover_workflows([hub])
        self._wake_all()

    def _wake_all(self) -> None:
        for each in DBOS.list_queues():
            self._bell.ring_after(each.name, 0, 2 * _DELAYED_SWEEP_SECONDS)

    def _enqueue(self, transaction: Transaction, options: EnqueueOptions, *arguments: object) -> None:
        options["app_version"] = APPLICATION_VERSION
        self._client.enqueue_in_transaction(transaction.connection, options, *arguments)
        queue, delay = options["queue_name"], options.get("delay_seconds")
        if delay is None:
            transaction.after_commit.append(partial(self._bell.ring, queue))
        elif delay < 30 * _POLL_SECONDS:  # DBOS moves it onto its queue at the next sweep, and wakes nobody
            sweeps = [delay + each * _DELAYED_SWEEP_SECONDS for each in (0.6, 1.2, 2.4)]
            transaction.after_commit.append(partial(self._bell.ring_after, queue, *sweeps))


def _limits(config: Config) -> dict[str, int]:
    """The cap of each runner and project that has one, by the name of its queue."""
    caps = {f"runner:{name}": each.max_running for name, each in config.runners.items()}
    caps |= {f"project:{name}": each.max_running for name, each in config.projects.items()}
    return {name: cap for name, cap in caps.items() if cap}


def _register(name: str, poll: float = _POLL_SECONDS, **limits: Any) -> None:
    DBOS.register_queue(name, polling_interval_sec=poll, on_conflict="always_update", **limits)
