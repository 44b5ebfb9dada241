"""The command that lists tasks."""

import sys
from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from keryx.cli.output import AsCsv, AsJson, Limit, client, print_json, require_one_format
from keryx.cli.table import Column, show_table
from keryx.core.display import inert
from keryx.core.records import Verdict
from keryx.tasks.summaries import TASK_LIST, ListedTask, Status


def tasks(
    *,
    status: Annotated[Status | None, Parameter(alias="-s")] = None,
    verdict: Verdict | None = None,
    runner: str | None = None,
    search: str = "",
    paused: bool = False,
    limit: Limit = 20,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first.

    Args:
        status: Only those with this status.
        verdict: Only those with this verdict.
        runner: Only those of this runner.
        search: Only those with these words in their id, workspace or the start of their goal.
        paused: Only those that a pause holds.
    """
    require_one_format(as_csv, as_json)
    filters = {"status": status, "verdict": verdict, "runner": runner, "search": search, "paused": paused}
    wanted = {name: value for name, value in filters.items() if value}
    found = client().call(TASK_LIST, **wanted, limit=limit).tasks
    if as_json:
        print_json(found)
    elif as_csv:
        from keryx.tasks.views.spreadsheets import tasks_csv  # which loads every view's records

        sys.stdout.write(tasks_csv(found))
    elif found:
        _show_tasks(found)
    elif wanted:
        print(f"No task is {status}." if wanted.keys() == {"status"} else "No task matches.")
    else:
        print('No tasks yet. Start one with: keryx run "GOAL" --check "COMMAND"')


def _show_tasks(tasks: Sequence[ListedTask]) -> None:
    show_table(
        Column("id", [task.id for task in tasks]),
        Column("status", [task.state for task in tasks]),
        Column("result", [task.delivered or "" for task in tasks]),
        Column("runner", [inert(task.runner) for task in tasks], drop_order=1),
        Column("started", [f"{task.created_at.astimezone():%b %d %H:%M}" for task in tasks], drop_order=2),
        Column("cost", [_cost_of(task) for task in tasks], drop_order=3),
        Column("title", [task.title for task in tasks]),
    )


def _cost_of(task: ListedTask) -> str:
    if task.counted_in_mission:
        return "in mission"
    return task.cost.in_short() if task.attempts or task.cost.known_usd else ""
