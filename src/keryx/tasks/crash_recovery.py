"""Recovering the tasks of a hub that has died, by its successor in the same home or by another hub."""

import logging
from pathlib import Path

from keryx.core.errors import KeryxError
from keryx.core.home import SCRATCH_PREFIX
from keryx.core.principals import DEFAULT_PROJECT
from keryx.db.hubs import forget_hub, silent_hubs
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.db.workflows import Workflows
from keryx.runners.pool import AgentInstance
from keryx.snapshots.capture import capture_result
from keryx.snapshots.lent_copies import without_lent_files
from keryx.snapshots.repositories import disable_new_repositories
from keryx.tasks.admission import is_away, is_in_line, line_up, put_back_in_line
from keryx.tasks.queries import get_state, get_task, list_tasks
from keryx.tasks.records import Failure, Task
from keryx.tasks.retries import MAX_INTERRUPTIONS, carried_on, lose_attempt
from keryx.tasks.runner_input import share_folder, task_folder
from keryx.tasks.services import TaskServices
from keryx.tasks.transitions import give_up, interrupt_attempt, interrupt_verifying, requeue

logger = logging.getLogger(__name__)
_OWNER_FILE = "task"


def record_owning_task(agent: AgentInstance, task_id: str) -> None:
    """Mark a filled copy as a task's, so that its work can be saved after a crash."""
    (agent.copy.root / _OWNER_FILE).write_text(task_id)


def release_copy(root: Path) -> Path:
    """Unmark a copy whose state is saved, so that recovery takes nothing from it."""
    (root / _OWNER_FILE).unlink(missing_ok=True)
    return root


def owner_of(root: Path) -> str | None:
    """Return the id of the task that this scratch folder belongs to."""
    return (root / _OWNER_FILE).read_text() if (root / _OWNER_FILE).exists() else None


def recover(services: TaskServices, store: Store, hub: str | None) -> None:
    """Close the attempts that were running here, whose processes are gone, and put their tasks back in line."""
    roots = list(services.home.folder("scratch").glob(f"{SCRATCH_PREFIX}*"))
    owners = {root: owner for root in roots if (owner := owner_of(root))}
    with store.read() as reader:
        unfinished = _at_work_on(reader, hub)
    for task in unfinished:
        if root := next((root for root, owner in owners.items() if owner == task.id), None):
            services.runners.save_state(root, task_folder(services.home, task.id))
            share_folder(services.store, services.home, task.id)
        _interrupt(services, store, task.id, _files_left(services, task, root), hub)
    with store.write() as transaction:
        put_back_in_line(transaction, hub)
    for root, task_id in owners.items():  # it died as it was putting an agent away
        if hub is None and all(task.id != task_id for task in unfinished):
            services.runners.save_state(root, task_folder(services.home, task_id))
    for root in roots:
        try:
            services.runners.clear_away(root)
        except OSError as error:  # an actuator may have left a folder of root's
            logger.warning("cannot remove %s: %s", root, error)


def take_over(services: TaskServices, workflows: Workflows, dead: str) -> None:
    """Take over a silent hub's tasks.

    They go on in a new round, so it could change none of them even if it were alive.
    """
    with services.store.write() as transaction:
        if dead not in silent_hubs(transaction, services.config.lease_seconds):
            return
        transaction.record("hub.lost", DEFAULT_PROJECT, "hub", {"hub": dead})
        for task in _at_work_on(transaction, dead):
            if task.has_running_attempt:
                lose_attempt(services.config, transaction, task.id, "its hub fell silent")
            elif task.status == "verifying":
                requeue(transaction, task, get_state(transaction, task.id), "task.requeued")
        put_back_in_line(transaction, dead)
    workflows.take_over(dead)
    with services.store.read() as reader:
        forget_hub(reader, dead, services.config.lease_seconds)


def _at_work_on(reader: Reader, hub: str | None) -> list[Task]:
    under_way = [task for task in list_tasks(reader, None, ("running", "waiting", "verifying")) if task.is_under_way]
    here = [task for task in under_way if not is_away(reader, task.id)]
    return [task for task in here if hub is None or get_state(reader, task.id).hub == hub]


def _files_left(services: TaskServices, task: Task, root: Path | None) -> str | None:
    if root is None or not task.has_running_attempt:
        return None
    with services.store.read() as reader:
        base = get_state(reader, task.id).base
    try:
        if task.in_place:
            disable_new_repositories(base, root)
            return None
        tree = capture_result(services.snapshots, root / "work", base, root / "index")
        return without_lent_files(services.snapshots, base, tree)[0]
    except (KeryxError, OSError) as loss:
        logger.warning("task %s: the interrupted attempt's files are lost: %s", task.id, loss)
        return None


def _interrupt(services: TaskServices, store: Store, task_id: str, tree: str | None, hub: str | None) -> None:
    """End a task's attempt or verification that a restart cut off. `tree` has the files that the attempt left."""
    with store.write() as transaction:
        task, state = get_task(transaction, task_id), get_state(transaction, task_id)
        if hub not in (None, state.hub) or is_away(transaction, task_id):  # another hub has taken it over just now
            return
        if (task.status == "verifying" or task.has_running_attempt) and not is_in_line(
            transaction, task_id, state.round
        ):
            line_up(transaction, task, state)  # its workflow had ended before an upgrade
        if task.status == "verifying":
            interrupt_verifying(transaction, task)
            return
        if not task.has_running_attempt:  # a mission, or a step that waits for its action
            return
        if tree and tree != state.tree:
            task, state = task.with_last_attempt(task.last_attempt.changed(result=tree)), state.changed(tree=tree)
        state = carried_on(transaction, task, state, "a restart").changed(interruptions=state.interruptions + 1)
        task = task.with_attempt_cut_off("interrupted", "the hub stopped during this attempt")
        # The hub's downtime is not the attempt's.
        task = task.with_last_attempt(task.last_attempt.changed(ended_at=task.updated_at))
        task = interrupt_attempt(transaction, task, state, {})
        runner = services.config.runners.get(state.spec.runner)
        if runner and runner.isolation == "none":
            where = "elsewhere" if runner.is_remote else "on the host"
            error = f"interrupted, and not started again: it works {where} and may have had effects. Reply to go on"
            give_up(transaction, task, Failure.of("ambiguous", error))
        elif state.interruptions > MAX_INTERRUPTIONS:
            error = f"interrupted {state.interruptions} times by a restart of the hub. Reply to go on"
            give_up(transaction, task, Failure.of("environment", error))
