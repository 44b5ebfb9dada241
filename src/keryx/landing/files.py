"""Writing into a user's folder: all or nothing, and put right after a crash."""

import logging
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from keryx.core.errors import Conflict, DatabaseLost
from keryx.core.events import EventData
from keryx.core.files import remove_tree, write_atomically
from keryx.core.records import Record
from keryx.snapshots.apply import Plan, make_edits
from keryx.snapshots.replace import recover_replacement
from keryx.snapshots.store import folder_lock
from keryx.tasks.intake import writers_around
from keryx.tasks.queries import get_task, save_task
from keryx.tasks.services import TaskServices

logger = logging.getLogger(__name__)
_INTENT = "intent.json"
ONE_WRITE_AT_A_TIME = threading.RLock()
"""Whoever holds it finds only dead logs, and folders that no other write of this hub changes."""


class Intent(Record):
    """A write that has begun. It lies in the write's log until the database has the outcome."""

    task_id: str
    folder: str
    result: str | None = None
    """What to record as applied. Null for a landing."""
    by: str = ""
    forced: bool = False
    receipt: str | None = None


def write_files(services: TaskServices, intent: Intent, plan: Callable[[], Plan]) -> list[str]:
    """Make the edits that `plan` returns, and return their paths."""
    folder = Path(intent.folder)
    # A task that comes to write in place after this look waits for the folder's lock.
    with ONE_WRITE_AT_A_TIME, folder_lock(services.snapshots, folder):
        recover_writes(services)
        require_no_writer(services, folder)
        log, paths = Path(tempfile.mkdtemp(dir=services.home.folder("applying"))), None
        try:
            write_atomically(log / _INTENT, intent.model_dump_json().encode())
            return (paths := make_edits(services.snapshots, folder, plan(), log))
        finally:
            _close(services, log, None if paths is None else len(paths))


def require_no_writer(services: TaskServices, folder: Path) -> None:
    with services.store.read() as reader:
        if any(each.verdict is None for each in writers_around(reader, str(folder))):
            raise Conflict(f"another task is writing in place in {folder}; wait for it to end")


def recover_writes(services: TaskServices) -> None:
    """Undo each write that was cut off, and record each that was done but is not in the database."""
    with ONE_WRITE_AT_A_TIME:
        for log in services.home.folder("applying").iterdir():
            _close(services, log, None)


def _close(services: TaskServices, log: Path, files: int | None) -> None:
    """Finish or undo the write of a log, and remove the log. `files` is known only to the hub that wrote them."""
    try:
        if (file := log / _INTENT).exists():
            intent = Intent.model_validate_json(file.read_bytes())
            if recover_replacement(Path(intent.folder), log) and intent.result:
                _record(services, intent, files)
            file.unlink()
        remove_tree(log)
    except (OSError, DatabaseLost) as error:
        logger.warning("cannot finish the write that %s describes, and will try again: %s", log, error)


def _record(services: TaskServices, intent: Intent, files: int | None) -> None:
    with services.store.write() as transaction:
        task = get_task(transaction, intent.task_id)
        if files is not None or task.applied != intent.result:
            data: EventData = {"result": intent.result, "files": files, "forced": intent.forced}
            data |= {"receipt": intent.receipt} if intent.receipt else {}
            save_task(
                transaction,
                task.changed(applied=intent.result).with_landing_dismissed(),
                "task.applied",
                data,
                by=intent.by,
            )
