"""Whether a task may take its next step now: not if it is paused, out of budget, or its runner rests."""

from datetime import timedelta

from keryx.hub._budgets import overrun
from keryx.hub._queue import Queue
from keryx.model.config import Config
from keryx.model.event import EventData
from keryx.model.failure import Hold, RunnerHealth, Setback
from keryx.model.record import now
from keryx.model.satellite import RunnerOffer
from keryx.model.task import Status, Task
from keryx.model.work import Work
from keryx.store import Transaction
from keryx.store._accounts import get_runner_health, save_runner_health
from keryx.store._fleet import remove_unplaced
from keryx.store._steps import steps_standing
from keryx.store._tasks import get_task, save_task

_LONGEST_REST = 8


def obstacle(
    transaction: Transaction, config: Config, task: Task, work: Work, runner: RunnerOffer | None = None
) -> Hold | None:
    """`runner` is that of the attempt which is to begin, if one is."""
    for each in (task, *([get_task(transaction, task.mission_id)] if task.mission_id else [])):
        if each.paused:
            return each.paused.hold_on(each.id)
    if runner is None and task.kind != "review":
        return None
    doer = runner or config.runners.get(task.runner)
    hold = overrun(transaction, config, task, reports_nothing=doer is not None and not doer.is_observed)
    is_here = work.placement is None or work.placement.satellite is None  # placement passes over the others that rest
    return hold or (_rest(transaction, config, task) if runner and is_here and not work.shadow else None)


def health_key(runner: str, satellite: str | None) -> str:
    return f"{runner} on {satellite}" if satellite else runner


def put_on_hold(transaction: Transaction, queue: Queue, task: Task, work: Work, hold: Hold) -> None:
    data: EventData = {"reason": hold.reason}
    if hold.until:
        seconds = (hold.until - now()).total_seconds()
        requeue(transaction, queue, task, work, "task.deferred", data | {"seconds": round(seconds, 1)}, hold=hold)
    else:
        # One notice is enough for all the steps that a mission's budget holds.
        others = steps_standing(transaction, task.mission_id, "held", 20) if task.mission_id else []
        is_news = hold.reason == "budget" and not any(each.hold and each.hold.reason == "budget" for each in others)
        kind = "task.waiting" if is_news or hold.reason == "question" else "task.halted"
        save_task(transaction, task.changed(status="waiting", hold=hold), kind, data, work)


def requeue(
    transaction: Transaction,
    queue: Queue,
    task: Task,
    work: Work,
    kind: str,
    data: EventData,
    *,
    by: str | None = None,
    hold: Hold | None = None,
    status: Status = "queued",
    for_this_hub: bool = False,
) -> Task:
    """A new round, after which no earlier workflow can change the task."""
    work = work.changed(round=work.round + 1)
    delay = (hold.until - now()).total_seconds() if hold and hold.until else 0
    queue.add(transaction, task.id, work, delay, is_placed=for_this_hub)
    remove_unplaced(transaction, task.id)
    return save_task(transaction, task.changed(status=status, hold=hold), kind, data, work, by=by)


def note_failure(transaction: Transaction, config: Config, task: Task, work: Work, setback: Setback) -> None:
    """Health is by project, so that one project's bad goals cannot rest a runner for the others."""
    key = health_key(task.runner, task.attempts[-1].satellite)
    health, runner = get_runner_health(transaction, task.project, key), work.runner_in(config)
    health = health.changed(failures=health.failures + 1, cause=setback.cause)
    if runner and health.failures >= runner.rest_after:
        seconds = runner.rest_seconds * min(2 ** min(health.failures - runner.rest_after, 10), _LONGEST_REST)
        data: EventData = {"runner": key, "failures": health.failures, "seconds": seconds}
        if work.shadow:
            record_shadow(transaction, task, "rest", data)
        else:
            health = health.changed(rests_until=now() + timedelta(seconds=seconds))
            transaction.record("runner.rested", task.project, "hub", data)
    save_runner_health(transaction, task.project, key, health)


def note_success(transaction: Transaction, task: Task) -> None:
    key = health_key(task.runner, task.attempts[-1].satellite)
    if (health := get_runner_health(transaction, task.project, key)).failures:
        save_runner_health(transaction, task.project, key, RunnerHealth())
        if health.rests_until:
            transaction.record("runner.recovered", task.project, "hub", {"runner": key})


def record_shadow(transaction: Transaction, task: Task, would: str, data: EventData) -> None:
    transaction.record("recovery.shadowed", task.project, "hub", {"would": would, **data}, task.id)


def _rest(transaction: Transaction, config: Config, task: Task) -> Hold | None:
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
