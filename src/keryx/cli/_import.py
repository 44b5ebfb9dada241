"""`keryx import`: bringing another tool's history into this home, with no hub."""

from pathlib import Path

from cyclopts import App

from keryx.cli._output import AsJson, print_json
from keryx.model.home import Home
from keryx.model.record import Record
from keryx.model.showing import inert
from keryx.store._bridge import add_request, is_id_taken
from keryx.store._tasks import add_task

import_ = App(name="import", help="Bring in another tool's history. No hub need be running.")
_PER_TRANSACTION = 100  # a running hub waits for each


class Tally(Record):
    imported: int
    unfinished: int
    """Of those, how many had not ended and are now `failed`."""
    already_present: int
    orphans: dict[str, int]
    missing: list[str]
    unreadable: list[str]


@import_.command
def satellite(file: Path, /, *, as_json: AsJson = False) -> None:
    """Import Hermes Satellite's tasks. The file is only read, and a repeat adds only what is new.

    Args:
        file: An async_bridge.db. Stop Satellite first: a task that has not ended comes in as failed.
    """
    from keryx.compat.satellite import read_history
    from keryx.store import Store

    history, added = read_history(file), []
    store = Store(Home.from_environment())
    for start in range(0, len(history.tasks), _PER_TRANSACTION):
        with store.write() as transaction:
            for each in history.tasks[start : start + _PER_TRANSACTION]:
                if not is_id_taken(transaction, each.task.id):
                    add_task(transaction, each.task, each.work, None, {"imported": True, "status": each.task.status})
                    add_request(transaction, each.request, each.task.project, None)
                    added.append(each)
    tally = Tally(
        imported=len(added),
        unfinished=sum(each.was_unfinished for each in added),
        already_present=len(history.tasks) - len(added),
        orphans=history.orphans,
        missing=history.missing,
        unreadable=history.unreadable,
    )
    print_json(tally) if as_json else print(inert(_in_words(tally)))


def _in_words(tally: Tally) -> str:
    lines = [f"Tasks imported: {tally.imported:,}. Already here: {tally.already_present:,}."]
    if tally.unfinished:
        lines.append(f"Not ended in Satellite, and now failed: {tally.unfinished:,}.")
    if orphans := [f"{count:,} in {table}" for table, count in tally.orphans.items() if count]:
        lines.append(f"Rows that name a task which the file no longer has: {', '.join(orphans)}.")
    if tally.missing:
        lines.append(f"An older layout, without: {', '.join(tally.missing)}.")
    return "\n".join([*lines, *(f"Left out: {cause}" for cause in tally.unreadable)])
