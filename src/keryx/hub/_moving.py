"""Moving a home from SQLite to PostgreSQL, with its unfinished work."""

import contextlib
import os
import time
from pathlib import Path

from dbos import DBOS, DBOSClient, EnqueueOptions, WorkflowStatus

from keryx.hub._engine import APPLICATION_VERSION, client_of
from keryx.model.errors import Conflict, InvalidInput
from keryx.model.files import take_lock
from keryx.model.home import Home
from keryx.model.record import Record
from keryx.model.shelf import Shelf
from keryx.snapshots import Exchange
from keryx.store import Reader, Store, Transaction, copy_rows
from keryx.store._hubs import live_machines
from keryx.store._tasks import get_state, list_tasks, save_state

_UNFINISHED = ["DELAYED", "ENQUEUED", "PENDING"]


class Moved(Record):
    database: str
    tasks: int
    actions: int
    events: int
    unfinished_workflows: int
    kept_as: Path
    """The SQLite file. It has a new name, so that its approved actions can never run there too."""


def move_to_postgres(home: Home) -> Moved:
    """The rows commit at once, so it can be run again if it is cut short."""
    config = home.read_config()
    if config.database_url is None:
        raise InvalidInput(f"set `database_url` in {home.root / 'config.toml'} to the database to move to")
    if not home.database.exists():
        raise InvalidInput(f"there is no {home.database} to move")
    if (lock := take_lock(home.hub_lock, 0.5)) is None:
        raise Conflict("this home's hub is running; end it with `keryx stop` first")
    os.ftruncate(lock, 0)
    target = Store(home, config.database_url)
    assert target.postgres is not None and target.shelf is not None
    with contextlib.closing(Store(home, "")) as source, source.read() as old:
        with target.read() as new:
            if not (is_there := new.head() == old.head() and old.head().seq > 0):
                _require_empty(new, target.postgres.name, config.lease_seconds)
        counts, workflows = {}, []
        if not is_there:
            _shelve(home, target.shelf)
            DBOS.migrate(source.url)
            DBOS.migrate(target.url)
            old_client, new_client = client_of(source), client_of(target)
            workflows = _unfinished(old_client, new_client)
            old_client.destroy()
            with target.write() as transaction:
                _require_empty(transaction, target.postgres.name, config.lease_seconds)
                counts = copy_rows(old, transaction)
                for task in list_tasks(transaction, None, ("running", "waiting", "verifying")):
                    save_state(transaction, task.id, get_state(transaction, task.id).changed(hub=home.hub_id()))
                for workflow in workflows:
                    _enqueue(new_client, transaction, workflow)
    kept_as = home.database.rename(home.database.with_name(f"keryx-moved-{time.strftime('%Y%m%d-%H%M%S')}.db"))
    for log in home.root.glob(f"{home.database.name}-*"):  # there only if another process has it open
        log.rename(kept_as.with_name(kept_as.name + log.name.removeprefix(home.database.name)))
    numbers = {name: counts.get(name, 0) for name in ("tasks", "actions", "events")}
    return Moved(database=target.postgres.name, unfinished_workflows=len(workflows), kept_as=kept_as, **numbers)


def _require_empty(reader: Reader, name: str, lease_seconds: float) -> None:
    if reader.head().seq or live_machines(reader, lease_seconds):
        raise Conflict(f"{name} is in use already; two histories cannot be merged, so name an empty one")


def _shelve(home: Home, shelf: Shelf) -> None:
    Exchange(home.folder("snapshots"), shelf).give_out()
    for pattern in ("keys/signing.pem", "blobs/*/*", "tasks/*/**/*", "cache/*"):
        for file in filter(Path.is_file, home.root.glob(pattern)):
            shelf.put(str(file.relative_to(home.root)), file, replace=True)


def _unfinished(old: DBOSClient, new: DBOSClient) -> list[WorkflowStatus]:
    """Oldest first, with their queues made ready."""
    for queue in old.list_queues():
        limits = {name: getattr(queue, name) for name in ("worker_concurrency", "partition_concurrency")}
        new.register_queue(queue.name, polling_interval_sec=queue.polling_interval_sec, **limits)
    return old.list_workflows(status=_UNFINISHED, load_output=False)


def _enqueue(client: DBOSClient, transaction: Transaction, old: WorkflowStatus) -> None:
    assert old.queue_name is not None and old.input is not None
    options: EnqueueOptions = {"workflow_name": old.name, "queue_name": old.queue_name, "workflow_id": old.workflow_id}
    options["app_version"] = APPLICATION_VERSION
    if old.priority:
        options["priority"] = old.priority
    if old.queue_partition_key:
        options["queue_partition_key"] = old.queue_partition_key
    if (delay := (old.delay_until_epoch_ms or 0) / 1_000 - time.time()) > 0:
        options["delay_seconds"] = delay
    client.enqueue_in_transaction(transaction.connection, options, *old.input["args"])
