"""Choosing where an attempt runs, and then beginning it here, sending it away or leaving it to wait for a place.

The choice filters, then prefers low load, then a workspace that is already there.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from keryx.core.errors import InvalidInput, KeryxError, Stopped
from keryx.core.events import Event, EventData, EventKind
from keryx.core.principals import Principal
from keryx.core.records import now
from keryx.db.transaction import Reader, Transaction
from keryx.runners.protocol import Assignment
from keryx.satellites.queries import (
    SatelliteStatus,
    add_lease,
    add_unplaced,
    get_lease,
    has_satellites,
    idle_leases,
    lease_of,
    list_satellites,
    oldest_unplaced,
    projects_with_satellites,
    remove_lease,
    save_lease,
)
from keryx.satellites.records import Demand, Lease
from keryx.tasks.admission import hub_load, remove_unplaced, send_away
from keryx.tasks.event_handlers import ENDS_AN_ATTEMPT, MAY_CHANGE_WHO_WAITS
from keryx.tasks.holds import failing_runners, health_key
from keryx.tasks.intake import may_leave_sandbox, offer_of, require_a_sandbox_for_checks, require_runnable_here
from keryx.tasks.queries import get_state, get_task
from keryx.tasks.records import Hold, Task
from keryx.tasks.services import NotHere, TaskServices
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import HUB, PassedOver, Placement, RunnerOffer, TaskState
from keryx.tasks.transitions import put_on_hold, queue_for_a_satellite, requeue
from keryx.tasks.writer import TaskWriter

_LISTED = 20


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
            queue_for_a_satellite(transaction, task, state, hold)
        _list_as_unplaced(transaction, task, state)


def call_for_work(services: TaskServices, transaction: Transaction, seen: SatelliteStatus) -> None:
    """Queue as many waiting tasks as the satellite has room for, oldest first. Each is then placed afresh."""
    satellite = seen.satellite
    if not (waiting := oldest_unplaced(transaction, satellite.project)) or satellite.offer is None:
        return
    status = FleetStatus.of(services, transaction, satellite.project)
    fleet = list_satellites(transaction, satellite.project)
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
                able = [
                    seen.satellite
                    for seen in list_satellites(reader, project)
                    if demand.lack_of(seen.satellite) is None
                ]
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
                offers = [seen.satellite.offer for seen in list_satellites(reader, project)]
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
        lacks = {seen.satellite.name: demand.lack_of(seen.satellite) for seen in list_satellites(reader, project)}
    if demand.satellite and demand.satellite not in lacks:
        known = f"these have: {', '.join(list(lacks)[:10])}" if lacks else "`keryx satellite` starts one"
        raise InvalidInput(f"`satellite`: none named {demand.satellite} has connected to this project; {known}")
    if None not in lacks.values():
        reasons = [f"{name}: {lack}" for name, lack in lacks.items() if demand.satellite in (None, name)]
        raise InvalidInput(f"no satellite can run this ({'; '.join(reasons[:5]) or 'none has connected'})")


class _Place(NamedTuple):
    name: str
    running: int
    capacity: int
    has_workspace: bool
    runner: RunnerOffer

    @property
    def rank(self) -> tuple[float, bool, bool]:
        return self.running / self.capacity, not self.has_workspace, self.name != HUB


@dataclass(frozen=True)
class FleetStatus:
    """A project's satellites at one moment."""

    lease_seconds: float
    moment: float
    resting: frozenset[str]
    """The `health_key` of each runner that rests. Its last failure is not quoted, since that is another task's."""

    @classmethod
    def of(cls, services: TaskServices, reader: Reader, project: str | None) -> "FleetStatus":
        failing = failing_runners(reader, project)
        resting = frozenset(key for _, key, each in failing if each.rests_until and each.rests_until > now())
        return cls(services.config.lease_seconds, reader.clock(), resting)

    def is_healthy(self, seen: SatelliteStatus) -> bool:
        return self.moment - seen.seen_at < self.lease_seconds / 2

    def is_gone(self, seen: SatelliteStatus) -> bool:
        return self.moment - seen.seen_at > self.lease_seconds

    def objection(self, demand: Demand, seen: SatelliteStatus) -> str | None:
        satellite = seen.satellite
        if lack := demand.lack_of(satellite) or demand.authority_lacked_by(satellite):
            return lack
        assert satellite.offer is not None
        if not self.is_healthy(seen):
            return f"it has been silent for {self.moment - seen.seen_at:,.0f} s"
        if health_key(demand.runner, satellite.name) in self.resting:
            return f"its `{demand.runner}` rests after failing; `keryx health` has the cause"
        if seen.running >= satellite.offer.capacity:
            return f"it is full ({seen.running} of {satellite.offer.capacity})"
        return None

    def keeper(self, demand: Demand, fleet: list[SatelliteStatus]) -> str | None:
        """Name the place in which the task must stay for its conversation.

        Only a reply waits for a satellite that is gone.
        """
        if demand.conversation in (None, HUB) or demand.is_reply:
            return demand.conversation
        for seen in (each for each in fleet if each.satellite.name == demand.conversation):
            if not (self.is_gone(seen) or demand.lack_of(seen.satellite) or demand.authority_lacked_by(seen.satellite)):
                return demand.conversation
        return None


def choose_placement(
    services: TaskServices, reader: Reader, task: Task, state: TaskState, hub_running: int
) -> Placement:
    """Choose the best place for an attempt. The hub has a line, so it is never too full to be chosen."""
    demand = Demand.of(task, state)
    status = FleetStatus.of(services, reader, task.project)
    fleet = list_satellites(reader, task.project)
    keeper, places, objections = status.keeper(demand, fleet), list[_Place](), dict[str, str]()
    elsewhere = f"the task's conversation is on {'the hub' if keeper == HUB else keeper}"
    for seen in fleet:
        name, offer = seen.satellite.name, seen.satellite.offer
        if objection := elsewhere if keeper not in (None, name) else status.objection(demand, seen):
            objections[name] = objection
        elif offer:
            is_there = (state.base.workspace or "") in seen.satellite.workspaces
            places.append(_Place(name, seen.running, offer.capacity, is_there, offer.runners[demand.runner]))
    if objection := elsewhere if keeper not in (None, HUB) else _objection_to_the_hub(services, demand, state):
        objections = {HUB: objection, **objections}
    elif places and demand.runner in status.resting:
        objections = {HUB: f"its `{demand.runner}` rests after failing; `keryx health` has the cause", **objections}
    else:
        places.append(
            _Place(HUB, hub_running, services.config.max_running, True, offer_of(services.runners, demand.runner))
        )
    places.sort(key=lambda place: place.rank)
    best = places[0] if places else None
    passed = {each.name: _why_second(each, places[0]) for each in places[1:]} | objections
    named_first = sorted(passed.items(), key=lambda each: each[0] not in (demand.satellite, keeper))
    return Placement(
        chosen=best.name if best else None,
        reason=_why_first(best, demand, keeper, len(places)) if best else "no place can take it now",
        passed_over=tuple(PassedOver(name=name, reason=reason) for name, reason in named_first[:_LISTED]),
        runner=best.runner if best else None,
    )


def placement_of(services: TaskServices, reader: Reader, task: Task, state: TaskState) -> Placement | None:
    """Return where the task would run now if it has yet to begin an attempt, or else where it ran."""
    if state.next_turn is None or task.status not in ("draft", "queued"):
        return state.placement
    return choose_placement(services, reader, task, state, 0) if has_a_choice(reader, task, state) else None


def has_a_choice(reader: Reader, task: Task, state: TaskState) -> bool:
    demand = Demand.of(task, state)
    return demand.asks_for_a_satellite or demand.conversation not in (None, HUB) or has_satellites(reader, task.project)


def _objection_to_the_hub(services: TaskServices, demand: Demand, state: TaskState) -> str | None:
    if demand.satellite not in (None, HUB):
        return f"the task names {demand.satellite}"
    if demand.labels:
        return "the task asks for labels, which only satellites have"
    return state.not_here or (
        None if demand.runner in services.config.runners else f"it has no runner `{demand.runner}`"
    )


def _why_first(best: _Place, demand: Demand, keeper: str | None, rivals: int) -> str:
    if demand.satellite:
        return "the task asks for it"
    if keeper:
        return "the task's conversation is there"
    if rivals == 1:
        return "it is the only place that can take it"
    return f"it has the lowest load ({best.running} of {best.capacity})" + ", and the workspace" * best.has_workspace


def _why_second(place: _Place, best: _Place) -> str:
    if place.rank[0] > best.rank[0]:
        return f"it has more load ({place.running} of {place.capacity})"
    return "it does not have the workspace yet" if place.rank[1] > best.rank[1] else "it is no better"
