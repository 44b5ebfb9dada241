"""Beginning an attempt here, sending it away, or leaving it to wait for a place."""

from dataclasses import dataclass
from datetime import timedelta

from keryx.core.errors import Stopped
from keryx.core.events import Event, EventData, EventKind
from keryx.core.records import now
from keryx.db.transaction import Reader, Transaction
from keryx.satellites.placement import FleetStatus, choose_placement, has_a_choice
from keryx.satellites.queries import (
    SatelliteStatus,
    add_lease,
    add_unplaced,
    has_satellites,
    idle_leases,
    lease_of,
    list_satellites,
    oldest_unplaced,
    remove_lease,
    remove_unplaced,
    save_lease,
)
from keryx.satellites.records import Demand, Lease
from keryx.tasks.admission import hub_load, send_away
from keryx.tasks.event_handlers import ENDS_AN_ATTEMPT, MAY_CHANGE_WHO_WAITS
from keryx.tasks.intake import offer_of
from keryx.tasks.placement import HUB, Placement, RunnerOffer
from keryx.tasks.queries import get_state, get_task
from keryx.tasks.records import Hold, Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.tasks.transitions import put_on_hold, requeue, wait_for_a_place
from keryx.tasks.writer import TaskWriter


@dataclass(frozen=True)
class Dispatch:
    services: TaskServices
    writer: TaskWriter
    has_room: bool
    """Its workflow holds one of the hub's own places."""

    def begin(self, state: TaskState, token_sha256: str, *, is_at_work_here: bool) -> tuple[Task, TaskState]:
        """Choose a place for an attempt.

        It returns only if the attempt has begun on this hub, and else raises Stopped.
        """
        with self.writer.changing() as (transaction, task, _):
            placement, begun = self._place(transaction, task, state) if not is_at_work_here else state.placement, None
            if placement is None or placement.chosen == HUB:
                begun = self._begin_here(transaction, task, _placed(transaction, task, state, placement), token_sha256)
            elif placement.runner:
                self._send_away(transaction, _placed(transaction, task, state, placement), placement.runner)
            else:
                self._wait(transaction, task, state, placement)
        if begun is None:
            raise Stopped
        return begun

    def _place(self, transaction: Transaction, task: Task, state: TaskState) -> Placement | None:
        if not has_a_choice(transaction, task, state):
            return None
        return choose_placement(self.services, transaction, task, state, self._load(transaction))

    def _load(self, reader: Reader) -> int:
        """Count the other tasks that stand between this one and room on the hub."""
        if self.has_room:
            return hub_load(reader, self.writer.hub, with_waiting=False) - 1
        return min(hub_load(reader, self.writer.hub, with_waiting=True), self.services.config.max_running)

    def _begin_here(
        self, transaction: Transaction, task: Task, state: TaskState, token: str
    ) -> tuple[Task, TaskState] | None:
        if self.has_room:
            return self.writer.within(transaction).begin_attempt(
                state, offer_of(self.services.runners, task.runner), token
            )
        is_full = self._load(transaction) >= self.services.config.max_running
        state = state.changed(unplaced_since=state.unplaced_since or transaction.head().seq + 1)
        requeue(transaction, task, state, "task.lined_up")
        if is_full:  # a satellite that has room first may still call for it
            _list_as_unplaced(transaction, task, state)
        return None

    def _send_away(self, transaction: Transaction, state: TaskState, runner: RunnerOffer) -> None:
        if (begun := self.writer.within(transaction).begin_attempt(state, runner)) is None:
            return
        task, satellite = begun[0], begun[0].last_attempt.satellite
        assert satellite is not None
        fence = transaction.head().seq + 1
        lease = Lease(fence=fence, task_id=task.id, project=task.project, satellite=satellite, round=state.round)
        add_lease(transaction, lease, transaction.clock() + self.services.config.lease_seconds)
        send_away(transaction, task.id, state.round)
        record_lease(transaction, lease, "lease.granted")

    def _wait(self, transaction: Transaction, task: Task, state: TaskState, placement: Placement) -> None:
        state = state.changed(unplaced_since=state.unplaced_since or transaction.head().seq + 1)
        hold = Hold(reason="place", message=f"It waits for a place ({placement.objections(3)}).")
        demand = Demand.of(task, state)
        if demand.conversation and not demand.is_reply:  # it may move, should that satellite stay silent
            until = now() + timedelta(seconds=self.services.config.lease_seconds)
            put_on_hold(transaction, task, state, hold.changed(until=until))
        else:
            wait_for_a_place(transaction, task, state, hold)
        _list_as_unplaced(transaction, task, state)


def call_for_work(services: TaskServices, transaction: Transaction, seen: SatelliteStatus) -> None:
    """Queue as many waiting tasks as the satellite has room for, oldest first. Each is then placed afresh."""
    satellite = seen.satellite
    if not (waiting := oldest_unplaced(transaction, satellite.project)) or satellite.offer is None:
        return
    status, fleet = (
        FleetStatus.of(services, transaction, satellite.project),
        list_satellites(transaction, satellite.project),
    )
    unfit: set[str] = set()
    room = satellite.offer.capacity - seen.running
    while room > 0 and (first := next((each for each in waiting if each[0] not in unfit), None)):
        task, state = get_task(transaction, first[1]), get_state(transaction, first[1])
        demand = Demand.of(task, state)
        if status.objection(demand, seen) or status.keeper(demand, fleet) not in (None, satellite.name):
            unfit.add(first[0])
            continue
        remove_unplaced(transaction, task.id)
        if task.status == "queued" and state.next_turn:
            requeue(transaction, task, state, "task.called", {"by": satellite.name})
            room -= 1
        waiting = oldest_unplaced(transaction, satellite.project)


def follow_lease_event(services: TaskServices, transaction: Transaction, event: Event) -> None:
    """End an attempt's lease with the attempt, and offer the room that a waiting agent leaves to other tasks."""
    if event.task_id is None or event.action_id:
        return
    if event.kind == "attempt.started":
        remove_unplaced(transaction, event.task_id)
    if event.kind in ENDS_AN_ATTEMPT and (lease := lease_of(transaction, event.task_id)):
        if event.kind == "task.cancelled" and lease.holder:  # its files are still awaited
            save_lease(transaction, lease.changed(halt=Hold(reason="paused", message="It was cancelled.")))
            record_lease(transaction, lease, "lease.halted")
        else:
            end_lease(services, transaction, lease)
    if event.kind in MAY_CHANGE_WHO_WAITS and has_satellites(transaction, event.project):
        for project, name in {(each.project, each.satellite) for each in idle_leases(transaction)}:
            for seen in list_satellites(transaction, project, name):
                call_for_work(services, transaction, seen)


def end_lease(services: TaskServices, transaction: Transaction, lease: Lease) -> None:
    remove_lease(transaction, lease)
    record_lease(transaction, lease, "lease.ended")
    for seen in list_satellites(transaction, lease.project, lease.satellite):
        call_for_work(services, transaction, seen)


def record_lease(transaction: Transaction, lease: Lease, kind: EventKind) -> None:
    """Record an event about a lease. It names the satellite, which wakes its poll."""
    data: EventData = {"satellite": lease.satellite, "fence": lease.fence}
    transaction.record(kind, lease.project, "hub", data, lease.task_id)


def _list_as_unplaced(transaction: Transaction, task: Task, state: TaskState) -> None:
    assert state.unplaced_since is not None
    add_unplaced(transaction, task.id, task.project, Demand.of(task, state).digest, state.unplaced_since)


def _placed(transaction: Transaction, task: Task, state: TaskState, placement: Placement | None) -> TaskState:
    """Store the placement, and start a new conversation if the task has moved, since the old one cannot follow."""
    if placement and (left := Demand.of(task, state).conversation) not in (None, placement.chosen):
        transaction.record("task.moved", task.project, "hub", {"left": left, "to": placement.chosen}, task.id)
        state = state.with_new_conversation(len(task.attempts))
    return state.changed(placement=placement)
