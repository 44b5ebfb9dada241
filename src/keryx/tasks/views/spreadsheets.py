"""Tasks and costs as CSV."""

from collections.abc import Iterable

from keryx.core.display import as_csv
from keryx.tasks.summaries import ListedTask
from keryx.tasks.views.operations import Costs, Spend

_TASK_COLUMNS = ("id", "project", "status", "verdict", "runner", "attempts", "title", "workspace")
_COST_COLUMNS = ("usd", "known_usd", "basis", "tokens")
_LAST_COLUMNS = ("delivered", "paused", "mission_id", "step")


def tasks_csv(tasks: Iterable[ListedTask]) -> str:
    return as_csv([(*_TASK_COLUMNS, "created_at", *_COST_COLUMNS, *_LAST_COLUMNS), *map(_row, tasks)])


def _row(task: ListedTask) -> list[object]:
    """Write a task's cells. Figures that its mission's row holds are left empty, so that each column adds up."""
    cells = {name: getattr(task, name) for name in _TASK_COLUMNS}
    cells["created_at"] = task.created_at.isoformat(timespec="seconds")
    cells |= {name: getattr(task.cost, name) for name in _COST_COLUMNS}
    cells |= {name: getattr(task, name) for name in _LAST_COLUMNS}
    if task.counted_in_mission:
        cells |= dict.fromkeys(("attempts", *_COST_COLUMNS))
    return list(cells.values())


def costs_csv(costs: Costs) -> str:
    names = ("runner", "model", *Spend.model_fields)
    return as_csv([names, *([getattr(worker, name) for name in names] for worker in costs.workers)])
