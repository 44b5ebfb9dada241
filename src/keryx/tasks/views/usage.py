"""Usage reports: spend, false claims, outcomes, and the runners' health."""

import math
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import reduce

from keryx.actions.queries import count_actions
from keryx.actions.records import NEEDS_A_PERSON
from keryx.core.errors import KeryxError
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Toolchain
from keryx.core.records import Nothing
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.runners.protocol import Assignment
from keryx.snapshots.capture import capture_base
from keryx.tasks.holds import failing_runners
from keryx.tasks.intake import offer_of
from keryx.tasks.listing import Tally, count_outcomes, lately_ended, tallies_by_day, tallies_by_worker
from keryx.tasks.queries import list_tasks
from keryx.tasks.records import ACTIVE, RunnerHealth
from keryx.tasks.services import TaskServices
from keryx.tasks.views.operations import (
    COSTS,
    LAST_DAY,
    RUNNERS,
    TOTALS,
    Costs,
    CostsQuery,
    DaySpend,
    LastDay,
    RunnerList,
    RunnerRow,
    Spend,
    Totals,
    WorkerSpend,
)
from keryx.tasks.views.task import Titles

_HOUR, _LATELY_LISTED = 3_600, 8


@dataclass(frozen=True)
class UsageReports:
    store: Store
    reloader: Reloader[TaskServices]
    titles: Titles

    @handles(COSTS)
    def costs(self, caller: Caller, request: CostsQuery) -> Costs:
        today, scope = datetime.now().astimezone().date(), caller.principal.scope
        days = [today - timedelta(back) for back in reversed(range(request.days))]
        first_hours = [math.ceil(time.mktime(day.timetuple()) / _HOUR) for day in days]
        with self.store.read() as reader:
            tallies, workers = tallies_by_day(reader, scope, first_hours), _workers(reader, scope, first_hours[0])
        by_day = tuple(DaySpend(**_figures(tally), day=day) for day, tally in zip(days, tallies, strict=True))
        return Costs(total=Spend(**_figures(reduce(Tally.plus, tallies))), days=by_day, workers=workers)

    @handles(LAST_DAY)
    def lately(self, caller: Caller, request: Nothing) -> LastDay:
        since, reach = time.time() - 24 * _HOUR, caller.principal.reach
        with self.store.read() as reader:
            active = [task for task in list_tasks(reader, reach, ACTIVE, 10 * _LATELY_LISTED) if not task.step]
            return LastDay(
                outcomes=count_outcomes(reader, reach, since),
                spend=Spend(**_figures(tallies_by_day(reader, reach.project, [int(since // _HOUR)])[0])),
                tasks=tuple(
                    self.titles.listed(reader, *each) for each in lately_ended(reader, reach, since, _LATELY_LISTED)
                ),
                under_way=tuple(self.titles.of(reader, task) for task in active[:_LATELY_LISTED]),
            )

    @handles(TOTALS)
    def totals(self, caller: Caller, request: Nothing) -> Totals:
        reach = caller.principal.reach
        with self.store.read() as reader:
            actions = {str(status): count_actions(reader, reach, [status]) for status in sorted(NEEDS_A_PERSON)}
            return Totals(tasks=count_outcomes(reader, reach), actions=actions, workers=_workers(reader, reach.project))

    @handles(RUNNERS)
    def runners(self, caller: Caller, request: Nothing) -> RunnerList:
        services = self.reloader.latest_usable()
        with self.store.read() as reader:
            failing = sorted(failing_runners(reader, caller.principal.scope), key=lambda each: each[2].failures)
        worst = {runner: health for _, runner, health in failing}
        if caller.principal.is_limited:  # a cause may be of any task
            worst = {runner: health.changed(cause="") for runner, health in worst.items()}
        rows = [_runner(services, name, worst.get(name)) for name in services.config.runners]
        return RunnerList(runners=tuple(sorted(rows, key=lambda row: (row.health == "unavailable", row.name))))


def _runner(services: TaskServices, name: str, health: RunnerHealth | None) -> RunnerRow:
    offer = offer_of(services.runners, name)
    row = RunnerRow(name=name, kind=offer.kind, isolated=offer.isolated, health="healthy")
    try:
        if not offer.is_remote:
            services.runners.get(name).prepare(
                Assignment(name, capture_base(services.snapshots, None), Toolchain.of_this_process())
            )
    except KeryxError as problem:
        return row.changed(health="unavailable", detail=str(problem))
    if health is None:
        return row
    detail = f"Failed attempts in a row: {health.failures}. {health.cause}"
    return row.changed(health="resting" if health.rests_until else "failing", detail=detail)


def _workers(reader: Reader, scope: str | None, first_hour: int = 0) -> tuple[WorkerSpend, ...]:
    rows = [
        WorkerSpend(**_figures(tally), runner=runner, model=model or None)
        for (runner, model), tally in tallies_by_worker(reader, scope, first_hour).items()
    ]
    return tuple(sorted(rows, key=lambda row: (-row.known_usd, -row.attempts)))


def _figures(tally: Tally) -> dict[str, float]:
    return {name: getattr(tally, name) for name in Spend.model_fields}
