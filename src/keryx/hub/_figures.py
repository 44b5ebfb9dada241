"""What work has come to: spend, false claims, outcomes, and how the runners fare."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from keryx.hub._kit import Kit, Kits
from keryx.hub._titles import Titles
from keryx.model.action import NEEDS_A_PERSON
from keryx.model.errors import KeryxError
from keryx.model.failure import RunnerHealth
from keryx.model.principal import Caller
from keryx.model.snapshot import Toolchain
from keryx.model.tally import Tally
from keryx.model.task import ACTIVE
from keryx.operations import view_shapes as shapes
from keryx.operations.shapes import Nothing
from keryx.runners import Assignment
from keryx.snapshots import capture_base
from keryx.store import Reader, Store
from keryx.store._accounts import failing_runners
from keryx.store._actions import count_actions
from keryx.store._listing import count_outcomes, lately_ended
from keryx.store._tallies import tallies_by_hour, tallies_by_worker
from keryx.store._tasks import list_tasks

_HOUR, _LATELY_LISTED = 3_600, 8


@dataclass(frozen=True)
class Figures:
    store: Store
    kits: Kits
    titles: Titles

    def costs(self, caller: Caller, request: shapes.CostsQuery) -> shapes.Costs:
        today, scope = datetime.now().astimezone().date(), caller.principal.scope
        days = {today - timedelta(back): list[Tally]() for back in reversed(range(request.days))}
        first_hour = -int(-time.mktime(min(days).timetuple()) // _HOUR)
        with self.store.read() as reader:
            hours, workers = tallies_by_hour(reader, scope, first_hour), _workers(reader, scope, first_hour)
        for hour, tally in hours.items():
            days[min(today, date.fromtimestamp(hour * _HOUR))].append(tally)
        by_day = tuple(shapes.DaySpend(**_spend(tallies).model_dump(), day=day) for day, tallies in days.items())
        return shapes.Costs(total=_spend(hours.values()), days=by_day, workers=workers)

    def lately(self, caller: Caller, request: Nothing) -> shapes.Lately:
        since, reach = time.time() - 24 * _HOUR, caller.principal.reach
        with self.store.read() as reader:
            active = [task for task in list_tasks(reader, reach, ACTIVE, 10 * _LATELY_LISTED) if not task.step]
            return shapes.Lately(
                outcomes=count_outcomes(reader, reach, since),
                spend=_spend(tallies_by_hour(reader, reach.project, int(since // _HOUR)).values()),
                tasks=tuple(
                    self.titles.listed(reader, *each) for each in lately_ended(reader, reach, since, _LATELY_LISTED)
                ),
                under_way=tuple(self.titles.of(reader, task) for task in active[:_LATELY_LISTED]),
            )

    def totals(self, caller: Caller, request: Nothing) -> shapes.Totals:
        reach = caller.principal.reach
        with self.store.read() as reader:
            actions = {str(status): count_actions(reader, reach, [status]) for status in sorted(NEEDS_A_PERSON)}
            return shapes.Totals(
                tasks=count_outcomes(reader, reach), actions=actions, workers=_workers(reader, reach.project)
            )

    def runners(self, caller: Caller, request: Nothing) -> shapes.RunnerList:
        kit = self.kits.latest_usable()
        with self.store.read() as reader:
            failing = sorted(failing_runners(reader, caller.principal.scope), key=lambda each: each[2].failures)
        worst = {runner: health for _, runner, health in failing}
        if caller.principal.is_limited:  # a cause may be of any task
            worst = {runner: health.changed(cause="") for runner, health in worst.items()}
        rows = [_runner(kit, name, worst.get(name)) for name in kit.config.runners]
        return shapes.RunnerList(runners=tuple(sorted(rows, key=lambda row: (row.health == "unavailable", row.name))))


def _runner(kit: Kit, name: str, health: RunnerHealth | None) -> shapes.RunnerRow:
    offer = kit.offer_of(name)
    row = shapes.RunnerRow(name=name, kind=offer.kind, isolated=offer.isolated, health="healthy")
    try:
        if not offer.is_remote:
            kit.runners.get(name).prepare(
                Assignment(name, capture_base(kit.snapshots, None), Toolchain.of_this_process())
            )
    except KeryxError as problem:
        return row.changed(health="unavailable", detail=str(problem))
    if health is None:
        return row
    detail = f"Failed attempts in a row: {health.failures}. {health.cause}"
    return row.changed(health="resting" if health.rests_until else "failing", detail=detail)


def _workers(reader: Reader, scope: str | None, first_hour: int = 0) -> tuple[shapes.WorkerSpend, ...]:
    rows = [
        shapes.WorkerSpend(**_spend([tally]).model_dump(), runner=runner, model=model or None)
        for (runner, model), tally in tallies_by_worker(reader, scope, first_hour).items()
    ]
    return tuple(sorted(rows, key=lambda row: (-row.known_usd, -row.attempts)))


def _spend(tallies: Iterable[Tally]) -> shapes.Spend:
    whole = Tally(*map(sum, zip(*tallies, strict=True)))
    return shapes.Spend(**{name: getattr(whole, name) for name in shapes.Spend.model_fields})
