"""Prometheus metrics, for the project of the token that asks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from keryx.app.hub import Hub
from keryx.core.principals import Caller
from keryx.satellites.operations import FLEET_LIST, Fleet
from keryx.tasks.records import Status
from keryx.tasks.views.operations import TOTALS, Totals
from keryx.verify.records import VERDICTS

_OUTCOMES = [each for each in (*VERDICTS, *get_args(Status)) if each != "finished"]
_BY_WORKER = {
    "attempts": ("attempts", "Attempts that were started."),
    "judged": ("judged_attempts", "Attempts that got a verdict."),
    "false_claims": ("false_claims", "Judged attempts whose report Keryx's own evidence contradicts."),
    "known_usd": ("spend_dollars", "The known part of what was spent."),
    "tokens": ("tokens", "Tokens that runners reported."),
    "unpriced": ("unpriced_attempts", "Attempts and model calls of unknown cost."),
}


async def metrics_for(hub: Hub, caller: Caller) -> bytes:
    totals = Totals.model_validate(await hub.call(TOTALS, caller, {}))
    return generate_latest(_ProjectCollector(totals, Fleet.model_validate(await hub.call(FLEET_LIST, caller, {}))))


@dataclass(frozen=True)
class _ProjectCollector(Collector):
    totals: Totals
    fleet: Fleet

    def collect(self) -> Iterator[Metric]:
        health = Counter[str](each.health for each in self.fleet.satellites)
        tasks = dict.fromkeys(_OUTCOMES, 0) | self.totals.tasks
        yield _gauge("tasks", "Tasks and missions, by verdict or else by status.", "state", tasks)
        yield _gauge("open_actions", "Actions that need a person.", "status", self.totals.actions)
        yield _gauge("satellites", "Satellites.", "health", {each: health[each] for each in ("healthy", "offline")})
        yield GaugeMetricFamily("keryx_unplaced_tasks", "Tasks that wait for a place.", self.fleet.unplaced)
        for field, (name, meaning) in _BY_WORKER.items():
            family = CounterMetricFamily(f"keryx_{name}", meaning, labels=["runner", "model"])
            for worker in self.totals.workers:
                family.add_metric([worker.runner, worker.model or ""], getattr(worker, field))
            yield family


def _gauge(name: str, meaning: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"keryx_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
