"""Letting held tasks go on when their project's budget has renewed."""

import logging
import threading
import time

from keryx.hub._admission import requeue
from keryx.hub._budgets import overrun, project_overrun
from keryx.hub._kit import Kits
from keryx.hub._queue import Queue
from keryx.model.config import Config
from keryx.model.errors import DatabaseLost
from keryx.model.task import Task
from keryx.store import Reader, Store
from keryx.store._tasks import get_state, get_task, list_tasks

logger = logging.getLogger(__name__)
_LOOK_SECONDS = 5


def watch_renewals(store: Store, kits: Kits, queue: Queue) -> None:
    """Poll for renewals. A timer could miss one after a restart, a suspend or an edit of the config."""

    def watch() -> None:
        seen = None
        while True:
            time.sleep(_LOOK_SECONDS)
            try:
                if (saved := kits.last_save()) != seen and _holds_any(store):  # the edit may have added `per`
                    kits.latest_usable()
                seen, config = saved, kits.current.config
                for project in (name for name, each in config.projects.items() if each.budget and each.budget.per):
                    _release(store, config, queue, project)
            except DatabaseLost:
                pass
            except Exception:
                logger.exception("renewing budgets")

    threading.Thread(target=watch, name="keryx-renewal", daemon=True).start()


def _holds_any(store: Store) -> bool:
    with store.read() as reader:
        return any(task.hold and task.hold.reason == "budget" for task in list_tasks(reader, None, ["waiting"]))


def _release(store: Store, config: Config, queue: Queue, project: str) -> None:
    with store.read() as reader:
        waiting = [] if project_overrun(reader, config, project) else list_tasks(reader, project, ["waiting"])
        free = [task.id for task in reversed(waiting) if _may_go_on(reader, config, task)]
    for task_id in free:
        with store.write() as transaction:
            if _may_go_on(transaction, config, task := get_task(transaction, task_id)):
                requeue(transaction, queue, task, get_state(transaction, task_id), "task.released", {})


def _may_go_on(reader: Reader, config: Config, task: Task) -> bool:
    if task.status != "waiting" or task.hold is None or task.hold.reason != "budget":
        return False
    return overrun(reader, config, task, reports_nothing=task.hold.runner_reports_nothing) is None
