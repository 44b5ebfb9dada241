"""Beginning an attempt here, sending it away, or leaving it to wait for a place."""

from dataclasses import dataclass
from datetime import timedelta

from keryx.hub._admission import put_on_hold, requeue
from keryx.hub._kit import Kit
from keryx.hub._ledger import Ledger
from keryx.hub._queue import Queue
from keryx.hub.fleet._placement import Survey, choose, has_a_choice
from keryx.model.demand import Demand
from keryx.model.errors import Stopped
from keryx.model.event import Event, EventData
from keryx.model.failure import Hold
from keryx.model.record import now
from keryx.model.satellite import HUB, Lease, Placement, RunnerOffer
from keryx.model.task import Task
from keryx.model.work import Work
from keryx.store import Seen, Transaction
from keryx.store._fleet import (
    add_lease,
    add_unplaced,
    lease_of,
    list_satellites,
    oldest_unplaced,
    remove_lease,
    remove_unplaced,
    save_lease,
)
from keryx.store._tasks import get_state, get_task, save_task


@dataclass(frozen=True)
class Dispatch:
    kit: Kit
    ledger: Ledger
    has_room: bool
    """Its workflow holds one of the hub's own places."""

    def begin(self, work: Work, token_sha256: str, *, is_at_work_here: bool) -> tuple[Task, Work]:
        """Returns only if the attempt has begun on this hub. The choice commits with what follows from it."""
        with self.ledger.changing() as (transaction, task, _):
            placement, begun = self._place(transaction, task, work) if not is_at_work_here else work.placement, None
            if placement is None or placement.chosen == HUB:
                begun = self._begin_here(transaction, task, _placed(transaction, task, work, placement), token_sha256)
            elif placement.runner:
                self._send_away(transaction, _placed(transaction, task, work, placement), placement.runner)
            else:
                self._wait(transaction, task, work, placement)
        if begun is None:
            raise Stopped
        return begun

    def _place(self, transaction: Transaction, task: Task, work: Work) -> Placement | None:
        if not has_a_choice(transaction, task, work):
            return None
        queue = self.ledger.queue
        return choose(
            self.kit, transaction, task, work, queue.at_work.with_room - 1 if self.has_room else queue.in_line()
        )

    def _begin_here(self, transaction: Transaction, task: Task, work: Work, token: str) -> tuple[Task, Work] | None:
        queue = self.ledger.queue
        if self.has_room:
            return self.ledger.within(transaction).begin_attempt(work, self.kit.offer_of(task.runner), token)
        is_full = queue.in_line() >= self.kit.config.max_running
        work = work.changed(unplaced_since=work.unplaced_since or transaction.head().seq + 1)
        requeue(transaction, queue, task, work, "task.lined_up", {}, for_this_hub=True)
        if is_full:  # a satellite that has room first may still call for it
            _list_as_unplaced(transaction, task, work)
        return None

    def _send_away(self, transaction: Transaction, work: Work, runner: RunnerOffer) -> None:
        if (begun := self.ledger.within(transaction).begin_attempt(work, runner)) is None:
            return
        task, satellite = begun[0], begun[0].attempts[-1].satellite
        assert satellite is not None
        fence = transaction.head().seq + 1
        lease = Lease(fence=fence, task_id=task.id, project=task.project, satellite=satellite, round=work.round)
        add_lease(transaction, lease, transaction.clock() + self.kit.config.lease_seconds)
        record_lease(transaction, lease, "lease.granted")

    def _wait(self, transaction: Transaction, task: Task, work: Work, placement: Placement) -> None:
        work = work.changed(unplaced_since=work.unplaced_since or transaction.head().seq + 1)
        hold = Hold(reason="place", message=f"It waits for a place ({placement.objections(3)}).")
        demand = Demand.of(task, work)
        if demand.conversation and not demand.is_reply:  # it may move, should that satellite stay silent
            until = now() + timedelta(seconds=self.kit.config.lease_seconds)
            put_on_hold(transaction, self.ledger.queue, task, work, hold.changed(until=until))
        else:
            work = work.changed(round=work.round + 1)
            save_task(transaction, task.changed(status="queued", hold=hold), "task.unplaced", {}, work)
        _list_as_unplaced(transaction, task, work)


def call_for_work(kit: Kit, transaction: Transaction, queue: Queue, seen: Seen) -> None:
    """Queue as many waiting tasks as the satellite has room for, oldest first. Each is then placed afresh."""
    satellite = seen.satellite
    if not (waiting := oldest_unplaced(transaction, satellite.project)) or satellite.offer is None:
        return
    survey, fleet = Survey.of(kit, transaction, satellite.project), list_satellites(transaction, satellite.project)
    unfit: set[str] = set()
    room = satellite.offer.capacity - seen.running
    while room > 0 and (first := next((each for each in waiting if each[0] not in unfit), None)):
        task, work = get_task(transaction, first[1]), get_state(transaction, first[1])
        demand = Demand.of(task, work)
        if survey.objection(demand, seen) or survey.keeper(demand, fleet) not in (None, satellite.name):
            unfit.add(first[0])
            continue
        remove_unplaced(transaction, task.id)
        if task.status == "queued" and work.next_turn:
            requeue(transaction, queue, task, work, "task.called", {"by": satellite.name})
            room -= 1
        waiting = oldest_unplaced(transaction, satellite.project)


def follow_fleet(kit: Kit, transaction: Transaction, queue: Queue, event: Event, *, ends_an_attempt: bool) -> None:
    """However an attempt ends, its lease ends in the same transaction. Only after a cancel are its files awaited."""
    if event.task_id is None:
        return
    if event.kind in ("attempt.started", "task.cancelled", "task.failed"):
        remove_unplaced(transaction, event.task_id)
    if ends_an_attempt and (lease := lease_of(transaction, event.task_id)):
        if event.kind == "task.cancelled" and lease.holder:
            save_lease(transaction, lease.changed(halt=Hold(reason="paused", message="It was cancelled.")))
            record_lease(transaction, lease, "lease.halted")
        else:
            end_lease(kit, transaction, queue, lease)


def end_lease(kit: Kit, transaction: Transaction, queue: Queue, lease: Lease) -> None:
    remove_lease(transaction, lease.fence)
    record_lease(transaction, lease, "lease.ended")
    for seen in list_satellites(transaction, lease.project, lease.satellite):
        call_for_work(kit, transaction, queue, seen)


def record_lease(transaction: Transaction, lease: Lease, kind: str) -> None:
    """An event that names a satellite wakes its poll."""
    data: EventData = {"satellite": lease.satellite, "fence": lease.fence}
    transaction.record(kind, lease.project, "hub", data, lease.task_id)


def _list_as_unplaced(transaction: Transaction, task: Task, work: Work) -> None:
    assert work.unplaced_since is not None
    add_unplaced(transaction, task.id, task.project, Demand.of(task, work).digest, work.unplaced_since)


def _placed(transaction: Transaction, task: Task, work: Work, placement: Placement | None) -> Work:
    """A conversation cannot follow its task to another place."""
    if placement and (left := Demand.of(task, work).conversation) not in (None, placement.chosen):
        transaction.record("task.moved", task.project, "hub", {"left": left, "to": placement.chosen}, task.id)
        work = work.with_new_conversation(len(task.attempts))
    return work.changed(placement=placement)
