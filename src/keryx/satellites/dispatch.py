"""Beginning an attempt here, sending it away or leaving it to wait for a place, and calling for those that wait."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta

from keryx.core.errors import InvalidInput, KeryxError, Stopped
from keryx.core.events import Event, EventData, EventKind
from keryx.core.principals import Principal
from keryx.core.records import now
from keryx.db.transaction import Reader, Transaction
from keryx.runners.protocol import Assignment
from keryx.satellites.placement import FleetStatus, choose_placement, has_a_choice, placement_of
from keryx.satellites.queries import (
    add_lease,
    add_unplaced,
    first_satellites,
    get_lease,
    get_satellite,
    has_satellites,
    idle_leases,
    lease_of,
    oldest_unplaced,
    projects_with_satellites,
    remove_lease,
    satellite_kinds,
    save_lease,
    update_load,
)
from keryx.satellites.records import Demand, Lease, Satellite
from keryx.tasks.admission import hub_load, remove_unplaced, send_away
from keryx.tasks.event_handlers import ENDS_AN_ATTEMPT, MAY_CHANGE_WHO_WAITS
from keryx.tasks.intake import may_leave_sandbox, offer_of, require_a_sandbox_for_checks, require_runnable_here
from keryx.tasks.queries import get_state, get_task
from keryx.tasks.records import Hold, Task
from keryx.tasks.services import NotHere, TaskServices
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import HUB, Placement, RunnerOffer, TaskState
from keryx.tasks.transitions import put_on_hold, queue_for_a_satellite, requeue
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
        with self.writer.changing() as (transaction, task, stored):
            state = state.changed(messages=stored.messages)  # a reply may have come since `state` was read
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
        add_lease(transaction, lease, self.services.config.lease_seconds)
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
            queue_for_a_satellite(transaction, task, state, hold)
        _list_as_unplaced(transaction, task, state)


def call_for_work(services: TaskServices, transaction: Transaction, project: str, name: str) -> None:
    """Queue as many waiting tasks as the satellite has room for, oldest first. Each is then placed afresh."""
    if not (waiting := oldest_unplaced(transaction, project, [name])):
        return
    if (seen := get_satellite(transaction, project, name)) is None:
        return
    status, unfit, room = FleetStatus.of(services, transaction, project), set[str](), seen.room
    while room > 0 and (first := next((each for each in waiting if each[0] not in unfit), None)):
        task, state = get_task(transaction, first[1]), get_state(transaction, first[1])
        demand = Demand.of(task, state)
        if status.objection(demand, seen) or status.keeper(transaction, project, demand) not in (None, name):
            unfit.add(first[0])
            continue
        remove_unplaced(transaction, task.id)
        if task.status == "queued" and state.next_turn:
            requeue(transaction, task, state, "task.called", {"by": name})
            room -= 1
        waiting = oldest_unplaced(transaction, project, [name])


def follow_lease_event(services: TaskServices, transaction: Transaction, event: Event) -> None:
    """End an attempt's lease with the attempt, and offer the room that a waiting agent leaves to other tasks."""
    if event.task_id is None or event.action_id:
        return
    if event.kind == "attempt.started":
        remove_unplaced(transaction, event.task_id)
    if event.kind not in MAY_CHANGE_WHO_WAITS:
        return
    lease = lease_of(transaction, event.task_id)
    if lease and event.kind == "task.cancelled" and lease.holder:  # its files are still awaited
        save_lease(transaction, lease.changed(halt=Hold(reason="paused", message="It was cancelled.")))
        record_lease(transaction, lease, "lease.halted")
        update_load(transaction, lease.project, lease.satellite)
    elif lease and event.kind in ENDS_AN_ATTEMPT:
        end_lease(services, transaction, lease)
    elif lease:
        update_load(transaction, lease.project, lease.satellite)
    idle = idle_leases(transaction) if lease or has_satellites(transaction, event.project) else []
    for project, name in {(each.project, each.satellite) for each in idle}:
        update_load(transaction, project, name)
        call_for_work(services, transaction, project, name)


def end_lease(services: TaskServices, transaction: Transaction, lease: Lease) -> None:
    remove_lease(transaction, lease)
    record_lease(transaction, lease, "lease.ended")
    call_for_work(services, transaction, lease.project, lease.satellite)


def record_lease(transaction: Transaction, lease: Lease, kind: EventKind) -> None:
    """Record an event about a lease. It names the satellite, which wakes its poll."""
    data: EventData = {"satellite": lease.satellite, "fence": lease.fence}
    transaction.record(kind, lease.project, "hub", data, lease.task_id)


def _list_as_unplaced(transaction: Transaction, task: Task, state: TaskState) -> None:
    assert state.unplaced_since is not None
    add_unplaced(transaction, task.id, task.project, Demand.of(task, state), state.unplaced_since)


def _placed(transaction: Transaction, task: Task, state: TaskState, placement: Placement | None) -> TaskState:
    """Store the placement, and start a new conversation if the task has moved, since the old one cannot follow."""
    if placement and (left := Demand.of(task, state).conversation) not in (None, placement.chosen):
        transaction.record("task.moved", task.project, "hub", {"left": left, "to": placement.chosen}, task.id)
        state = state.with_new_conversation(len(task.attempts))
    return state.changed(placement=placement)


@dataclass(frozen=True)
class SatellitePlacer:
    services: TaskServices

    def why_not_here(self, principal: Principal, project: str, spec: TaskSpec, worker: Assignment | None) -> NotHere:
        """Say why the hub cannot run a task, and raise if no satellite could either."""
        services = self.services
        demand = Demand.stated(spec, may_leave_sandbox=may_leave_sandbox(services, principal))
        if (spec.in_place and spec.satellite not in (None, HUB)) or (demand.satellite == HUB and spec.labels):
            raise InvalidInput("a task cannot both work on the hub and ask for a satellite or for labels")
        if demand.asks_for_a_satellite:
            _require_a_satellite(services, principal, project, demand)
            return NotHere("the task asks for a satellite")
        try:
            require_runnable_here(services, principal, spec, worker)
        except KeryxError as refusal:
            members_only = spec.runner in services.config.runners and not _lacks_profile(services, worker)
            with services.store.read() as reader:
                able = _able(reader, project, demand)
            if not able:
                raise
            if members_only and all(each.authority == "guest" for each in able):
                hint = (
                    f"{able[0].name} could run it, but a guest gets only tasks that name it: --satellite {able[0].name}"
                )
                raise type(refusal)(f"{refusal}. The satellite {hint}") from None
            require_a_sandbox_for_checks(services, principal)
            return NotHere(str(refusal), members_only)
        return NotHere()

    def known_runner(self, project: str, name: str) -> RunnerOffer:
        if name not in self.services.config.runners:
            with self.services.store.read() as reader:
                offers = [each.offer for each in _one_of_each_kind(reader, project)]
            for offer in (each for each in offers if each and name in each.runners):
                return offer.runners[name]
        return offer_of(self.services.runners, name)

    def projects_with_satellites(self, reader: Reader) -> Collection[str]:
        return projects_with_satellites(reader)

    def begin(
        self, writer: TaskWriter, state: TaskState, token_sha256: str, *, has_room: bool, stays_here: bool
    ) -> tuple[Task, TaskState]:
        return Dispatch(self.services, writer, has_room).begin(state, token_sha256, is_at_work_here=stays_here)

    def placement_of(self, reader: Reader, task: Task, state: TaskState) -> Placement | None:
        return placement_of(self.services, reader, task, state)

    def task_of_lease(self, reader: Reader, fence: int) -> str | None:
        return lease.task_id if (lease := get_lease(reader, fence)) else None


def _lacks_profile(services: TaskServices, worker: Assignment | None) -> bool:
    if worker is None or worker.profile is None:
        return False
    try:
        return worker.profile not in services.runners.get(worker.runner).profiles(replace(worker, profile="default"))
    except KeryxError:
        return False


def _require_a_satellite(services: TaskServices, principal: Principal, project: str, demand: Demand) -> None:
    require_a_sandbox_for_checks(services, principal)
    with services.store.read() as reader:
        if _able(reader, project, demand):
            return
        named = get_satellite(reader, project, demand.satellite) if demand.satellite else None
        shown = [named] if named else first_satellites(reader, project, 10)
    lacks = {seen.satellite.name: demand.lack_of(seen.satellite) for seen in shown}
    if demand.satellite and not named:
        known = f"these have: {', '.join(lacks)}" if lacks else "`keryx satellite` starts one"
        raise InvalidInput(f"`satellite`: none named {demand.satellite} has connected to this project; {known}")
    reasons = [f"{name}: {lack}" for name, lack in lacks.items()]
    raise InvalidInput(f"no satellite can run this ({'; '.join(reasons[:5]) or 'none has connected'})")


def _able(reader: Reader, project: str, demand: Demand) -> list[Satellite]:
    """List one satellite of each kind whose offer meets the demand, connected or not."""
    if demand.satellite is None:
        return [each for each in _one_of_each_kind(reader, project) if demand.lack_of(each) is None]
    named = get_satellite(reader, project, demand.satellite)
    return [named.satellite] if named and demand.lack_of(named.satellite) is None else []


def _one_of_each_kind(reader: Reader, project: str) -> list[Satellite]:
    return sorted(satellite_kinds(reader, project).values(), key=lambda each: each.name)
