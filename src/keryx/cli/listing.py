"""Commands that list tasks, events and costs, and the tables that they print."""

import contextlib
import json
import os
import shutil
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from cyclopts import Parameter

from keryx.app.client import Client
from keryx.cli.output import AsCsv, AsJson, Follow, client, print_json
from keryx.cli.watch import call_with_retries
from keryx.core.display import inert, tone_of
from keryx.core.errors import InvalidInput
from keryx.core.events import Event
from keryx.tasks.operations import TASK_GET, TASK_LIST, ListedTask
from keryx.tasks.records import Status
from keryx.tasks.views.operations import COSTS, EVENTS_READ, JOURNAL, Costs
from keryx.tasks.views.spreadsheets import costs_csv, tasks_csv
from keryx.verify.records import Verdict

Limit = Annotated[int, Parameter(alias="-n", help="How many to show.")]
_POLL_SECONDS = 25
_COLOURS = {"good": "1;32", "bad": "1;31", "doubt": "1;33"}
_MIN_LAST_WIDTH = 24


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
    _one_format(as_csv, as_json)
    filters = {"status": status, "verdict": verdict, "runner": runner, "search": search, "paused": paused}
    wanted = {name: value for name, value in filters.items() if value}
    found = client().call(TASK_LIST, **wanted, limit=limit).tasks
    if as_json:
        print_json(found)
    elif as_csv:
        sys.stdout.write(tasks_csv(found))
    elif found:
        _show_tasks(found)
    elif wanted:
        print(f"No task is {status}." if wanted.keys() == {"status"} else "No task matches.")
    else:
        print('No tasks yet. Start one with: keryx run "GOAL" --check "COMMAND"')


def costs(*, days: int = 30, limit: Limit = 10, as_csv: AsCsv = False, as_json: AsJson = False) -> None:
    """Show spend and false claims by runner and model, and what the latest tasks cost.

    Args:
        days: How many days to cover, including today.
    """
    _one_format(as_csv, as_json)
    found = client().call(COSTS, days=days)
    if as_csv:
        sys.stdout.write(costs_csv(found))
        return
    latest = client().call(TASK_LIST, limit=limit).tasks
    if as_json:
        print_json(found.model_dump(mode="json") | {"tasks": latest})
    else:
        _show_costs(found, latest)


def events(
    task_id: Annotated[str | None, Parameter(help="Only this task's. The start of its id is enough.")] = None,
    /,
    *,
    kind: str = "",
    limit: Limit = 25,
    follow: Follow = False,
    as_json: AsJson = False,
) -> None:
    """Show the journal's latest entries, oldest first. With --follow, --json gives an object on each line.

    Args:
        kind: Comma-separated kinds, such as `task.finished,action.*`.
    """
    hub = client()
    task_id = task_id and hub.call(TASK_GET, task_id=task_id).id  # a later task could share the prefix
    pages = [hub.call(JOURNAL, task_id=task_id, kind=kind, limit=limit)]
    while pages[-1].next and (lacking := limit - sum(len(page.events) for page in pages)):
        pages.append(hub.call(JOURNAL, task_id=task_id, kind=kind, limit=lacking, before=pages[-1].next))
    latest = [event for page in pages for event in page.events][::-1]
    if as_json and not follow:
        return print_json(latest)
    if not latest and not follow:
        return print("No entries.")
    for event in latest:
        _print_event(event, as_json)
    with contextlib.suppress(KeyboardInterrupt):
        for event in _later_events(hub, task_id, kind, pages[0].cursor) if follow else ():
            _print_event(event, as_json)
    return None


def _later_events(hub: Client, task_id: str | None, kind: str, cursor: int) -> Iterator[Event]:
    while True:
        asked = {"task_id": task_id, "kind": kind, "after": cursor, "wait_seconds": _POLL_SECONDS}
        page = call_with_retries(hub, EVENTS_READ, **asked)
        cursor = page.cursor
        yield from page.events


def _print_event(event: Event, as_json: bool) -> None:
    line = f"{event.at.astimezone():%b %d %H:%M:%S}  {event.task_id or event.action_id or '-':12}  {event.kind}"
    details = " ".join(f"{name}={value}" for name, value in event.facts().items())
    plain = inert(f"{line}  {' '.join(details.split())}".rstrip())
    print(json.dumps(event.model_dump(mode="json")) if as_json else plain, flush=True)


def _one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise InvalidInput("give --csv or --json, not both")


class Column(NamedTuple):
    name: str
    cells: Sequence[str]
    drop_order: int = 0
    """The order in which a narrow terminal drops columns: highest first, and never 0."""


def _show_tasks(tasks: Sequence[ListedTask]) -> None:
    _show_table(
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


def _show_costs(costs: Costs, latest: Sequence[ListedTask]) -> None:
    period = f"the last {len(costs.days)} days" if len(costs.days) > 1 else "this day"
    if not (workers := costs.workers):
        return print(f"Nothing was spent in {period}.")
    print(f"Spent in {period}: {costs.total.in_short()}\n")
    _show_table(
        Column("spent", [each.in_short() for each in workers]),
        Column("attempts", [f"{each.attempts:,}" for each in workers], drop_order=1),
        Column("tokens", [f"{each.tokens:,}" if each.tokens else "" for each in workers], drop_order=2),
        Column("false claims", [f"{each.false_claims:,} of {each.judged:,}" for each in workers]),
        Column("runner and model", [f"{each.runner} {each.model or ''}" for each in workers]),
    )
    print()
    return _show_table(
        Column("id", [task.id for task in latest]),
        Column("cost", [task.cost.in_short() for task in latest]),
        Column("basis", [task.cost.basis for task in latest], drop_order=1),
        Column("tokens", [f"{task.cost.tokens:,}" if task.cost.tokens else "" for task in latest], drop_order=2),
        Column("title", [task.title for task in latest]),
    )


def _show_table(*columns: Column) -> None:
    """Print a table whose last column takes the remaining width. A pipe gets every column, uncut."""
    *fixed, last = (each for each in columns if each.name != "result" or any(each.cells))
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    widths = {column.name: max(map(len, (column.name, *column.cells))) + 2 for column in fixed}
    for column in sorted(fixed, key=lambda each: -each.drop_order):
        if column.drop_order and room - sum(widths.values()) < _MIN_LAST_WIDTH:
            del widths[column.name]
    shown, room = [column for column in fixed if column.name in widths], room - sum(widths.values())
    print(_painted("".join(name.ljust(width) for name, width in widths.items()) + _cut(last.name, room), "2"))
    for row, text in enumerate(last.cells):
        cells = [(column.cells[row], widths[column.name]) for column in shown]
        start = "".join(_painted(cell.ljust(width), _COLOURS.get(tone_of(cell))) for cell, width in cells)
        print(start + _cut(" ".join(inert(text).split()), room))


def _painted(text: str, colour: str | None) -> str:
    is_wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and is_wanted else text


def _cut(text: str, room: int) -> str:
    widths = [2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text]
    if sum(widths) <= room:
        return text
    while widths and sum(widths) > room - 3:
        widths.pop()
    return text[: len(widths)].rstrip(".") + "..."
