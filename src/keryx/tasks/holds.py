"""Whether a task may take its next step now, and letting it go on when its budget has renewed."""

import logging
import threading
import time

from keryx.core.errors import DatabaseLost
from keryx.core.files import last_save
from keryx.core.operations import Reloader
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.budgets import overrun, project_overrun
from keryx.tasks.placement import RunnerOffer
from keryx.tasks.queries import get_state, get_task, list_tasks
from keryx.tasks.records import Hold, Task
from keryx.tasks.runner_health import rest_of
from keryx.tasks.services import TaskServices
from keryx.tasks.settings import TaskSettings
from keryx.tasks.state import TaskState
from keryx.tasks.transitions import lift_hold

logger = logging.getLogger(__name__)
_LOOK_SECONDS = 5


def obstacle(
    transaction: Transaction,
    config: TaskSettings,
    task: Task,
    state: TaskState,
    *,
    spends: bool,
    runner: RunnerOffer | None = None,
) -> Hold | None:
    """Return the pause, budget or resting runner that holds the task. `runner` is that of an attempt about to begin."""
    for each in (task, *([get_task(transaction, task.mission_id)] if task.mission_id else [])):
        if each.paused:
            return each.paused.hold_on(each.id)
    if not spends:
        return None
    doer = runner or config.runners.get(task.runner)
    hold = overrun(transaction, config, task, reports_nothing=doer is not None and not doer.is_observed)
    is_here = state.placement is None or state.placement.satellite is None  # placement passes over others that rest
    return hold or (rest_of(transaction, config, task) if runner and is_here and not state.shadow else None)


def watch_renewals(store: Store, reloader: Reloader[TaskServices]) -> None:
    """Poll for renewals. A timer could miss one after a restart, a suspend or an edit of the config."""

    def watch() -> None:
        seen = None
        while True:
            time.sleep(_LOOK_SECONDS)
            try:
                if (saved := last_save(reloader.current.home.config_file)) != seen and _holds_any(
                    store
                ):  # the edit may have added `per`
                    reloader.latest_usable()
                seen, config = saved, reloader.current.config
                for project in (name for name, each in config.projects.items() if each.budget and each.budget.per):
                    _release(store, config, project)
            except DatabaseLost:
                pass
            except Exception:
                logger.exception("renewing budgets")

    threading.Thread(target=watch, name="keryx-renewal", daemon=True).start()


def _holds_any(store: Store) -> bool:
    with store.read() as reader:
        return any(task.hold and task.hold.reason == "budget" for task in list_tasks(reader, None, ["waiting"]))


def _release(store: Store, config: TaskSettings, project: str) -> None:
    with store.read() as reader:
        waiting = [] if project_overrun(reader, config, project) else list_tasks(reader, project, ["waiting"])
        free = [task.id for task in reversed(waiting) if _may_go_on(reader, config, task)]
    for task_id in free:
        with store.write() as transaction:
            if _may_go_on(transaction, config, task := get_task(transaction, task_id)):
                lift_hold(transaction, task, get_state(transaction, task_id))


def _may_go_on(reader: Reader, config: TaskSettings, task: Task) -> bool:
    if task.status != "waiting" or task.hold is None or task.hold.reason != "budget":
        return False
    return overrun(reader, config, task, reports_nothing=task.hold.runner_reports_nothing) is None
