"""Applying a task's result to a folder, and putting right an apply that a crash cut off."""

import logging
import tempfile
import threading
from pathlib import Path

from keryx.access.limits import allowed_workspace
from keryx.core.errors import Conflict, DatabaseLost
from keryx.core.events import EventData
from keryx.core.files import remove_tree, write_atomically
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.core.records import Record, printable
from keryx.db.store import Store
from keryx.snapshots.apply import apply
from keryx.snapshots.replace import recover_replacement
from keryx.snapshots.store import folder_lock
from keryx.tasks.evidence import result_of
from keryx.tasks.intake import writers_around
from keryx.tasks.operations import TASK_APPLY, Applied, TaskApply
from keryx.tasks.queries import find_task, get_state, get_task, save_task
from keryx.tasks.records import ENDED, Task
from keryx.tasks.services import TaskServices

logger = logging.getLogger(__name__)
_INTENT = "intent.json"


class _Intent(Record):
    """An apply that has begun. It lies in the apply's log until the database has the outcome."""

    task_id: str
    folder: str
    result: str
    by: str
    forced: bool


class Applying:
    def __init__(self, store: Store, reloader: Reloader[TaskServices]) -> None:
        self._store, self._reloader = store, reloader
        self._one_at_a_time = threading.Lock()  # so every log that `recover` finds is a dead one

    @handles(TASK_APPLY)
    def apply(self, caller: Caller, request: TaskApply) -> Applied:
        services = self._reloader.reload()
        with self._one_at_a_time, services.home.files_in_use():
            self.recover()
            with self._store.write() as transaction:  # only to read both rows at one instant
                task = find_task(transaction, request.task_id, caller.principal.reach)
                state = get_state(transaction, task.id)
            folder = allowed_workspace(
                _target(task, request), caller.principal, services.config.workspaces, services.home
            )
            result = result_of(task, state)
            intent = _Intent(
                task_id=task.id, folder=str(folder), result=result, by=caller.principal.name, forced=request.force
            )
            # A task that comes to write in place after this look waits for the lock.
            with folder_lock(services.snapshots, folder):
                with self._store.read() as reader:
                    if writers_around(reader, str(folder)):
                        raise Conflict(f"another task is writing in place in {folder}; wait for it to end")
                log, paths = Path(tempfile.mkdtemp(dir=services.home.folder("applying"))), None
                try:
                    write_atomically(log / _INTENT, intent.model_dump_json().encode())
                    paths = apply(services.snapshots, folder, state.base.tree, result, task.applied, log=log)
                finally:
                    self._close(log, None if paths is None else len(paths))
        return Applied(task_id=task.id, workspace=str(folder), paths=tuple(map(printable, paths)))

    def recover(self) -> None:
        """Undo each apply that was cut off, and record each that was done but is not in the database."""
        for log in self._reloader.current.home.folder("applying").iterdir():
            self._close(log, None)

    def _close(self, log: Path, files: int | None) -> None:
        """Finish or undo the apply of a log, and remove the log. `files` is known only to the hub that wrote them."""
        try:
            if (file := log / _INTENT).exists():
                intent = _Intent.model_validate_json(file.read_bytes())
                if recover_replacement(Path(intent.folder), log):
                    self._record(intent, files)
                file.unlink()
            remove_tree(log)
        except (OSError, DatabaseLost) as error:
            logger.warning("cannot finish the apply that %s describes, and will try again: %s", log, error)

    def _record(self, intent: _Intent, files: int | None) -> None:
        with self._store.write() as transaction:
            task = get_task(transaction, intent.task_id)
            if files is not None or task.applied != intent.result:
                data: EventData = {"result": intent.result, "files": files, "forced": intent.forced}
                save_task(transaction, task.changed(applied=intent.result), "task.applied", data, by=intent.by)


def _target(task: Task, request: TaskApply) -> str:
    """Return the folder to apply to, or raise if the result may not be applied."""
    task.require_its_files()
    if task.status not in ENDED or not task.latest_result:
        raise Conflict(f"task {task.id} is {task.status}, and has no result to apply")
    if request.result not in (None, task.result):
        raise Conflict(f"task {task.id} has another result now; look at it again")
    if (folder := request.to or (None if task.in_place else task.workspace)) is None:
        raise Conflict(
            f"task {task.id} {'worked in place' if task.in_place else 'has no workspace'}; name a folder with --to"
        )
    rejected = task.acceptance is not None and task.acceptance.decision == "rejected"
    if (rejected or task.verdict != "verified") and not request.force:
        state = "was rejected" if rejected else f"is {task.verdict or task.status}, not verified"
        raise Conflict(f"task {task.id} {state}; use --force to apply it anyway")
    return folder
