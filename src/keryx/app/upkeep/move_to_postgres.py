"""Moving a home from SQLite to PostgreSQL, with its unfinished work."""

import contextlib
import os
import time
from pathlib import Path

from keryx.app.config import open_store, read_config
from keryx.core.errors import Conflict, InvalidInput
from keryx.core.files import take_lock
from keryx.core.home import Home
from keryx.core.records import Record
from keryx.db.blobs import SharedFiles
from keryx.db.dump import copy_rows
from keryx.db.hubs import live_machines
from keryx.db.transaction import Reader
from keryx.db.workflows import WorkflowCopy
from keryx.snapshots.exchange import SnapshotExchange
from keryx.tasks.admission import put_back_in_line
from keryx.tasks.queries import get_state, list_tasks, save_state


class Moved(Record):
    database: str
    tasks: int
    actions: int
    events: int
    unfinished_workflows: int
    kept_as: Path
    """The SQLite file. It has a new name, so that its approved actions can never run there too."""


def move_to_postgres(home: Home) -> Moved:
    """Copy a home's database and files to PostgreSQL.

    The rows commit at once, so an interrupted run can be repeated.
    """
    config = read_config(home)
    if config.database_url is None:
        raise InvalidInput(f"set `database_url` in {home.root / 'config.toml'} to the database to move to")
    if not home.database.exists():
        raise InvalidInput(f"there is no {home.database} to move")
    if (lock := take_lock(home.hub_lock, 0.5)) is None:
        raise Conflict("this home's hub is running; end it with `keryx stop` first")
    os.ftruncate(lock, 0)
    target = open_store(home, config.database_url)
    assert target.postgres is not None and target.shared is not None
    with contextlib.closing(open_store(home, "")) as source, source.read() as old:
        with target.read() as new:
            if not (is_there := new.head() == old.head() and old.head().seq > 0):
                _require_empty(new, target.postgres.name, config.lease_seconds)
        counts, unfinished = {}, 0
        if not is_there:
            _share_files(home, target.shared)
            copy = WorkflowCopy(source, target)
            with target.write() as transaction:
                _require_empty(transaction, target.postgres.name, config.lease_seconds)
                counts = copy_rows(old, transaction)
                for task in list_tasks(transaction, None, ("running", "waiting", "verifying")):
                    save_state(transaction, task.id, get_state(transaction, task.id).changed(hub=home.hub_id()))
                unfinished = len(copy.workflows) + put_back_in_line(transaction, None)
                copy.write(transaction)
    kept_as = home.database.rename(home.database.with_name(f"keryx-moved-{time.strftime('%Y%m%d-%H%M%S')}.db"))
    for log in home.root.glob(f"{home.database.name}-*"):  # there only if another process has it open
        log.rename(kept_as.with_name(kept_as.name + log.name.removeprefix(home.database.name)))
    numbers = {name: counts.get(name, 0) for name in ("tasks", "actions", "events")}
    return Moved(database=target.postgres.name, unfinished_workflows=unfinished, kept_as=kept_as, **numbers)


def _require_empty(reader: Reader, name: str, lease_seconds: float) -> None:
    if reader.head().seq or live_machines(reader, lease_seconds):
        raise Conflict(f"{name} is in use already; two histories cannot be merged, so name an empty one")


def _share_files(home: Home, shared: SharedFiles) -> None:
    SnapshotExchange(home.folder("snapshots"), shared).publish()
    for pattern in ("keys/signing.pem", "blobs/*/*", "tasks/*/**/*", "cache/*"):
        for file in filter(Path.is_file, home.root.glob(pattern)):
            shared.put(str(file.relative_to(home.root)), file, replace=True)
