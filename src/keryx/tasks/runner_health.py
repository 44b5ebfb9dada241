"""Resting a runner that keeps failing, and trying it again."""

from datetime import timedelta

import sqlalchemy as sa

from keryx.core.events import EventData
from keryx.core.records import now
from keryx.db.schema import runner_health
from keryx.db.transaction import Reader, Transaction, fetch, within
from keryx.tasks.records import Failure, Hold, RunnerHealth, Task
from keryx.tasks.settings import TaskSettings
from keryx.tasks.state import TaskState

_LONGEST_REST = 8
_HEALTH = sa.select(runner_health.c.health).where(
    runner_health.c.project == sa.bindparam("project"), runner_health.c.runner == sa.bindparam("runner")
)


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
