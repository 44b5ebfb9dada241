"""What holds a task back: a pause, a budget until it renews, or a runner that rests after failing."""

import logging
import threading
import time
from datetime import timedelta

import sqlalchemy as sa

from keryx.core.errors import DatabaseLost
from keryx.core.events import EventData
from keryx.core.files import last_save
from keryx.core.operations import Reloader
from keryx.core.records import now
from keryx.db.schema import runner_health
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction, fetch, within
from keryx.tasks.budgets import overrun, project_overrun
from keryx.tasks.queries import get_state, get_task, list_tasks
from keryx.tasks.records import Failure, Hold, RunnerHealth, Task
from keryx.tasks.services import TaskServices
from keryx.tasks.settings import TaskSettings
from keryx.tasks.state import RunnerOffer, TaskState
from keryx.tasks.transitions import lift_hold

logger = logging.getLogger(__name__)
_LOOK_SECONDS = 5
_LONGEST_REST = 8
_HEALTH = sa.select(runner_health.c.health).where(
    runner_health.c.project == sa.bindparam("project"), runner_health.c.runner == sa.bindparam("runner")
)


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
    for each in (task, *(get_task(transaction, whole) for whole in task.part_of)):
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


def get_runner_health(reader: Reader, project: str, runner: str) -> RunnerHealth:
    rows = fetch(reader.connection, _HEALTH, project=project, runner=runner)
    return RunnerHealth.model_validate_json(rows[0][0]) if rows else RunnerHealth()


def failing_runners(reader: Reader, project: str | None) -> list[tuple[str, str, RunnerHealth]]:
    """List the failing runners, each with its project and its name."""
    rows = reader.connection.execute(sa.select(runner_health).where(within(runner_health, project)))
    return [(row.project, row.runner, RunnerHealth.model_validate_json(row.health)) for row in rows]


def save_runner_health(transaction: Transaction, project: str, runner: str, health: RunnerHealth) -> None:
    transaction.connection.execute(runner_health.delete().filter_by(project=project, runner=runner))
    if health.failures:
        row = {"project": project, "runner": runner, "health": health.model_dump_json()}
        transaction.connection.execute(runner_health.insert(), row)


def health_key(runner: str, satellite: str | None) -> str:
    return f"{runner} on {satellite}" if satellite else runner


def note_failure(
    transaction: Transaction, config: TaskSettings, task: Task, state: TaskState, failure: Failure
) -> None:
    """Count a failed attempt, and rest the runner if it is due.

    Health is by project, so bad goals in one affect no other.
    """
    key = health_key(task.runner, task.last_attempt.satellite)
    health, runner = get_runner_health(transaction, task.project, key), state.runner_in(config)
    health = health.changed(failures=health.failures + 1, cause=failure.cause)
    if runner and health.failures >= runner.rest_after:
        seconds = runner.rest_seconds * min(2 ** min(health.failures - runner.rest_after, 10), _LONGEST_REST)
        data: EventData = {"runner": key, "failures": health.failures, "seconds": seconds}
        if state.shadow:
            record_shadow(transaction, task, "rest", data)
        else:
            health = health.changed(rests_until=now() + timedelta(seconds=seconds))
            transaction.record("runner.rested", task.project, "hub", data)
    save_runner_health(transaction, task.project, key, health)


def note_success(transaction: Transaction, task: Task) -> None:
    key = health_key(task.runner, task.last_attempt.satellite)
    if (health := get_runner_health(transaction, task.project, key)).failures:
        save_runner_health(transaction, task.project, key, RunnerHealth())
        if health.rests_until:
            transaction.record("runner.recovered", task.project, "hub", {"runner": key})


def rest_of(transaction: Transaction, config: TaskSettings, task: Task) -> Hold | None:
    health, runner = get_runner_health(transaction, task.project, task.runner), config.runners.get(task.runner)
    if health.rests_until is None or runner is None:
        return None
    if now() < health.rests_until:
        message = (
            f"The runner `{task.runner}` rests after {health.failures} failures in a row. The last: {health.cause}"
        )
        return Hold(reason="rest", message=message, until=health.rests_until)
    # This task is the probe. The others wait one more rest, so a probe that is lost holds up nobody for good.
    until = now() + timedelta(seconds=runner.rest_seconds)
    save_runner_health(transaction, task.project, task.runner, health.changed(rests_until=until))
    transaction.record("runner.probed", task.project, "hub", {"runner": task.runner}, task.id)
    return None


def record_shadow(transaction: Transaction, task: Task, would: str, data: EventData) -> None:
    transaction.record("recovery.shadowed", task.project, "hub", {"would": would, **data}, task.id)
