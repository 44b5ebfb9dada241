"""Tasks and costs as CSV."""

from collections.abc import Iterable

from keryx.core.display import as_csv
from keryx.tasks.operations import ListedTask
from keryx.tasks.views.operations import Costs, Spend

_TASK_COLUMNS = ("id", "project", "status", "verdict", "runner", "attempts", "title", "workspace")
_COST_COLUMNS = ("usd", "known_usd", "basis", "tokens")


def tasks_csv(tasks: Iterable[ListedTask]) -> str:
    rows = [
        (
            *(getattr(task, name) for name in _TASK_COLUMNS),
            task.created_at.isoformat(timespec="seconds"),
            *(getattr(task.cost, name) for name in _COST_COLUMNS),
            task.delivered,
        )
        for task in tasks
    ]
    return as_csv([(*_TASK_COLUMNS, "created_at", *_COST_COLUMNS, "delivered"), *rows])


def costs_csv(costs: Costs) -> str:
    names = ("runner", "model", *Spend.model_fields)
    return as_csv([names, *([getattr(worker, name) for name in names] for worker in costs.workers)])
