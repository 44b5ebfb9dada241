"""The command that shows the journal."""

import contextlib
import json
from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from keryx.app.client import Client
from keryx.cli.output import AsJson, Follow, Limit, client, print_json
from keryx.cli.watch import call_with_retries
from keryx.core.display import inert
from keryx.core.events import Event
from keryx.tasks.operations import TASK_GET
from keryx.tasks.views.operations import EVENTS_READ, JOURNAL

_POLL_SECONDS = 25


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
