"""What tasks ask of satellites: whether one could run a task, and where an attempt goes."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from keryx.core.errors import InvalidInput, KeryxError
from keryx.core.principals import Principal
from keryx.db.transaction import Reader
from keryx.runners.protocol import Assignment
from keryx.satellites.dispatch import Dispatch
from keryx.satellites.placement import placement_of
from keryx.satellites.queries import get_lease, list_satellites, projects_with_satellites
from keryx.satellites.records import Demand
from keryx.tasks.intake import may_leave_sandbox, offer_of, require_a_sandbox_for_checks, require_runnable_here
from keryx.tasks.placement import HUB, Placement, RunnerOffer
from keryx.tasks.records import Task
from keryx.tasks.services import NotHere, TaskServices
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import TaskState
from keryx.tasks.writer import TaskWriter


@dataclass(frozen=True)
class SatellitePlacer:
    services: TaskServices

    def why_not_here(self, principal: Principal, project: str, spec: TaskSpec, worker: Assignment | None) -> NotHere:
        return _why_not_here(self.services, principal, project, spec, worker)

    def known_runner(self, project: str, name: str) -> RunnerOffer:
        return _known_runner(self.services, project, name)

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


def _why_not_here(
    services: TaskServices, principal: Principal, project: str, spec: TaskSpec, worker: Assignment | None
) -> NotHere:
    """Say why the hub cannot run a task, and raise if no satellite could either."""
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
                seen.satellite for seen in list_satellites(reader, project) if demand.lack_of(seen.satellite) is None
            ]
        if not able:
            raise
        if members_only and all(each.authority == "guest" for each in able):
            hint = f"{able[0].name} could run it, but a guest gets only tasks that name it: --satellite {able[0].name}"
            raise type(refusal)(f"{refusal}. The satellite {hint}") from None
        require_a_sandbox_for_checks(services, principal)
        return NotHere(str(refusal), members_only)
    return NotHere()


def _known_runner(services: TaskServices, project: str, name: str) -> RunnerOffer:
    if name not in services.config.runners:
        with services.store.read() as reader:
            offers = [seen.satellite.offer for seen in list_satellites(reader, project)]
        for offer in (each for each in offers if each and name in each.runners):
            return offer.runners[name]
    return offer_of(services.runners, name)


def _lacks_profile(services: TaskServices, worker: Assignment | None) -> bool:
    if worker is None or worker.profile is None:
        return False
    try:
        return worker.profile not in services.runners.get(worker.runner).profiles(replace(worker, profile="default"))
    except KeryxError:
        return False


def _require_a_satellite(services: TaskServices, principal: Principal, project: str, demand: Demand) -> None:
    require_a_sandbox_for_checks(services, principal)
    lacks = _lacks(services, project, demand)
    if demand.satellite and demand.satellite not in lacks:
        known = f"these have: {', '.join(list(lacks)[:10])}" if lacks else "`keryx satellite` starts one"
        raise InvalidInput(f"`satellite`: none named {demand.satellite} has connected to this project; {known}")
    if None not in lacks.values():
        reasons = [f"{name}: {lack}" for name, lack in lacks.items() if demand.satellite in (None, name)]
        raise InvalidInput(f"no satellite can run this ({'; '.join(reasons[:5]) or 'none has connected'})")


def _lacks(services: TaskServices, project: str, demand: Demand) -> dict[str, str | None]:
    with services.store.read() as reader:
        return {seen.satellite.name: demand.lack_of(seen.satellite) for seen in list_satellites(reader, project)}
