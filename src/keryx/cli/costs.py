"""The command that shows what was spent."""

import sys
from collections.abc import Sequence

from keryx.cli.output import AsCsv, AsJson, Limit, client, print_json, require_one_format
from keryx.cli.table import Column, show_table
from keryx.tasks.operations import TASK_LIST
from keryx.tasks.summaries import ListedTask
from keryx.tasks.views.operations import COSTS, Costs
from keryx.tasks.views.spreadsheets import costs_csv


def costs(*, days: int = 30, limit: Limit = 10, as_csv: AsCsv = False, as_json: AsJson = False) -> None:
    """Show spend and false claims by runner and model, and what the latest tasks cost.

    Args:
        days: How many days to cover, including today.
    """
    require_one_format(as_csv, as_json)
    found = client().call(COSTS, days=days)
    if as_csv:
        sys.stdout.write(costs_csv(found))
        return
    latest = client().call(TASK_LIST, limit=limit).tasks
    if as_json:
        print_json(found.model_dump(mode="json") | {"tasks": latest})
    else:
        _show_costs(found, latest)


def _show_costs(costs: Costs, latest: Sequence[ListedTask]) -> None:
    period = f"the last {len(costs.days)} days" if len(costs.days) > 1 else "this day"
    if not (workers := costs.workers):
        return print(f"Nothing was spent in {period}.")
    print(f"Spent in {period}: {costs.total.in_short()}\n")
    show_table(
        Column("spent", [each.in_short() for each in workers]),
        Column("attempts", [f"{each.attempts:,}" for each in workers], drop_order=1),
        Column("tokens", [f"{each.tokens:,}" if each.tokens else "" for each in workers], drop_order=2),
        Column("false claims", [f"{each.false_claims:,} of {each.judged:,}" for each in workers]),
        Column("runner and model", [f"{each.runner} {each.model or ''}" for each in workers]),
    )
    print()
    return show_table(
        Column("id", [task.id for task in latest]),
        Column("cost", [task.cost.in_short() for task in latest]),
        Column("basis", [task.cost.basis for task in latest], drop_order=1),
        Column("tokens", [f"{task.cost.tokens:,}" if task.cost.tokens else "" for task in latest], drop_order=2),
        Column("title", [task.title for task in latest]),
    )
