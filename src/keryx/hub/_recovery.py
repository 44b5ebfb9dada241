"""Putting the store in order after a hub has died: by its successor in the same home, or by another hub."""

import logging
from pathlib import Path

from keryx.hub._admission import requeue
from keryx.hub._kit import SCRATCH_PREFIX, Kit
from keryx.hub._losses import MAX_INTERRUPTIONS, lose_attempt
from keryx.hub._queue import Queue
from keryx.hub._setbacks import carried_on, give_up
from keryx.model.errors import KeryxError
from keryx.model.failure import Setback
from keryx.model.principal import DEFAULT_PROJECT
from keryx.model.task import Task
from keryx.runners import Workplace
from keryx.snapshots import capture_result, disable_new_repositories, without_lent_files
from keryx.store import Reader, Store
from keryx.store._fleet import lease_of
from keryx.store._hubs import forget_hub, silent_hubs
from keryx.store._tasks import get_state, get_task, list_tasks, save_task

logger = logging.getLogger(__name__)
_OWNER_FILE = "task"


def claim_workplace(workplace: Workplace, task_id: str) -> None:
    """Mark a filled copy as a task's, so that its work can be saved after a crash."""
    (workplace.copy.root / _OWNER_FILE).write_text(task_id)


def owner_of(root: Path) -> str | None:
    """The id of the task whose workplace this scratch folder is."""
    return (root / _OWNER_FILE).read_text() if (root / _OWNER_FILE).exists() else None


def recover(kit: Kit, store: Store, hub: str | None) -> None:
    """Close the attempts that were running here, whose processes are gone. DBOS then starts their workflows again."""
    roots = list(kit.home.folder("scratch").glob(f"{SCRATCH_PREFIX}*"))
    owners = {root: owner for root in roots if (owner := owner_of(root))}
    with store.read() as reader:
        unfinished = _at_work_on(reader, hub)
    for task in unfinished:
        if root := next((root for root, owner in owners.items() if owner == task.id), None):
            kit.runners.save_state(root, kit.task_folder(task.id))
            kit.share_folder(task.id)
        _interrupt(kit, store, task.id, _files_left(kit, task, root), hub)
    for root, task_id in owners.items():  # it died as it was putting an agent away
        if hub is None and all(task.id != task_id for task in unfinished):
            kit.runners.save_state(root, kit.task_folder(task_id))
    for root in roots:
        try:
            kit.runners.clear_away(root)
        except OSError as error:  # an actuator may have left a folder of root's
            logger.warning("cannot remove %s: %s", root, error)


def take_over(kit: Kit, queue: Queue, dead: str) -> None:
    """Its tasks go on in a new round, so it could change none of them even if it were alive."""
    with kit.store.write() as transaction:
        if dead not in silent_hubs(transaction, kit.config.lease_seconds):
            return
        transaction.record("hub.lost", DEFAULT_PROJECT, "hub", {"hub": dead})
        for task in _at_work_on(transaction, dead):
            if task.has_running_attempt:
                lose_attempt(kit.config, transaction, queue, task.id, "its hub fell silent")
            elif task.status == "verifying":
                requeue(transaction, queue, task, get_state(transaction, task.id), "task.requeued", {})
    queue.take_over(dead)
    with kit.store.read() as reader:
        forget_hub(reader, dead, kit.config.lease_seconds)


def _at_work_on(reader: Reader, hub: str | None) -> list[Task]:
    under_way = [task for task in list_tasks(reader, None, ("running", "waiting", "verifying")) if task.is_under_way]
    here = [task for task in under_way if not lease_of(reader, task.id)]
    return [task for task in here if hub is None or get_state(reader, task.id).hub == hub]


def _files_left(kit: Kit, task: Task, root: Path | None) -> str | None:
    if root is None or not task.has_running_attempt:
        return None
    with kit.store.read() as reader:
        base = get_state(reader, task.id).base
    try:
        if task.in_place:
            disable_new_repositories(base, root)
            return None
        tree = capture_result(kit.snapshots, root / "work", base, root / "index")
        return without_lent_files(kit.snapshots, base, tree)[0]
    except (KeryxError, OSError) as loss:
        logger.warning("task %s: the interrupted attempt's files are lost: %s", task.id, loss)
        return None


def _interrupt(kit: Kit, store: Store, task_id: str, tree: str | None, hub: str | None) -> None:
    """`tree` has the files that the attempt left."""
    with store.write() as transaction:
        task, work = get_task(transaction, task_id), get_state(transaction, task_id)
        if hub not in (None, work.hub) or lease_of(transaction, task_id):  # another hub has taken it over just now
            return
        if task.status == "verifying":
            save_task(transaction, task.changed(status="queued"), "task.requeued", {})
            return
        if not task.has_running_attempt:  # a mission, or a step that waits for its action
            return
        if tree and tree != work.tree:
            task, work = task.with_last_attempt(result=tree), work.changed(tree=tree)
        work = carried_on(transaction, task, work, "a restart").changed(interruptions=work.interruptions + 1)
        task = task.with_attempt_cut_off("interrupted", "the hub stopped during this attempt")
        task = task.with_last_attempt(ended_at=task.updated_at)  # the hub's downtime is not the attempt's
        task = save_task(
            transaction, task.changed(status="queued"), "attempt.interrupted", {"attempt": len(task.attempts)}, work
        )
        runner = kit.config.runners.get(work.spec.runner)
        if runner and runner.isolation == "none":
            where = "elsewhere" if runner.is_remote else "on the host"
            error = f"interrupted, and not started again: it works {where} and may have had effects. Reply to go on"
            give_up(transaction, task, Setback.of("ambiguous", error))
        elif work.interruptions > MAX_INTERRUPTIONS:
            error = f"interrupted {work.interruptions} times by a restart of the hub. Reply to go on"
            give_up(transaction, task, Setback.of("environment", error))
