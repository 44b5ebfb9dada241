"""Choosing where an attempt runs.

The choice filters, then prefers low load, then a workspace that is already there. It reads only the best few of each
kind of satellite, so it costs the same in a fleet of any size.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from keryx.core.records import now
from keryx.db.transaction import Reader
from keryx.satellites.queries import (
    SatelliteStatus,
    first_satellites,
    get_satellite,
    has_satellites,
    least_loaded,
    oldest_unplaced,
    satellite_kinds,
)
from keryx.satellites.records import Demand
from keryx.tasks.holds import failing_runners, health_key
from keryx.tasks.intake import offer_of
from keryx.tasks.queries import get_state, get_task
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import HUB, PassedOver, Placement, RunnerOffer, TaskState

_LISTED = 20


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

    def keeper(self, reader: Reader, project: str, demand: Demand) -> str | None:
        """Name the place in which the task must stay for its conversation.

        Only a reply waits for a satellite that is gone.
        """
        if demand.conversation in (None, HUB) or demand.is_reply:
            return demand.conversation
        seen = get_satellite(reader, project, demand.conversation or "")
        if seen is None or self.is_gone(seen):
            return None
        is_unfit = demand.lack_of(seen.satellite) or demand.authority_lacked_by(seen.satellite)
        return None if is_unfit else demand.conversation

    def shortlist(
        self, reader: Reader, project: str, demand: Demand, keeper: str | None, workspace: str
    ) -> list[SatelliteStatus]:
        """List by name the satellites that could be chosen or come second, and the first few, to say why not those."""
        found = first_satellites(reader, project, _LISTED + 1)
        if len(found) <= _LISTED:
            return found
        if named := {demand.satellite, keeper} - {None}:
            found += filter(None, (get_satellite(reader, project, name) for name in named if name))
        else:
            since, most = self.moment - self.lease_seconds / 2, 2 + len(self.resting)
            for kind, each in satellite_kinds(reader, project).items():
                if not (demand.lack_of(each) or demand.authority_lacked_by(each)):
                    for having in (None, workspace):
                        found += least_loaded(reader, project, kind, having, seen_after=since, most=most)
        return [seen for _, seen in sorted({seen.satellite.name: seen for seen in found}.items())]


def with_work_waiting(services: TaskServices, reader: Reader, fleet: Iterable[SatelliteStatus]) -> set[tuple[str, str]]:
    """Return the project and name of each of these satellites that could take a task which waits for a place."""
    by_project, wanted = defaultdict[str, list[SatelliteStatus]](list), set[tuple[str, str]]()
    for seen in (each for each in fleet if each.room > 0):
        by_project[seen.satellite.project].append(seen)
    for project, free in by_project.items():
        if not (waiting := oldest_unplaced(reader, project, [each.satellite.name for each in free])):
            continue
        status = FleetStatus.of(services, reader, project)
        for _, task_id in waiting:
            demand = Demand.of(get_task(reader, task_id), get_state(reader, task_id))
            keeper = status.keeper(reader, project, demand)
            able = (seen.satellite.name for seen in free if not status.objection(demand, seen))
            wanted |= {(project, name) for name in able if keeper in (None, name)}
    return wanted


def choose_placement(
    services: TaskServices, reader: Reader, task: Task, state: TaskState, hub_running: int
) -> Placement:
    """Choose the best place for an attempt. The hub has a line, so it is never too full to be chosen."""
    demand = Demand.of(task, state)
    status = FleetStatus.of(services, reader, task.project)
    keeper, places, objections = status.keeper(reader, task.project, demand), list[_Place](), dict[str, str]()
    elsewhere = f"the task's conversation is on {'the hub' if keeper == HUB else keeper}"
    for seen in status.shortlist(reader, task.project, demand, keeper, state.base.workspace or ""):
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
