"""An attempt whose satellite or hub has fallen silent. Nobody knows how far it got."""

from keryx.hub._admission import requeue
from keryx.hub._queue import Queue
from keryx.hub._setbacks import carried_on, give_up
from keryx.model.config import Config
from keryx.model.event import EventData
from keryx.model.failure import Setback
from keryx.model.task import Task
from keryx.model.work import Work
from keryx.store import Reader, Transaction
from keryx.store._actions import list_actions
from keryx.store._tasks import get_state, get_task, save_task

MAX_INTERRUPTIONS = 3


def lose_attempt(
    config: Config,
    transaction: Transaction,
    queue: Queue,
    task_id: str,
    cause: str,
    *,
    had_begun: bool = True,
    kept_files: bool = False,
) -> None:
    """The task goes on in a new round, unless it may have had effects."""
    task, work = get_task(transaction, task_id), get_state(transaction, task_id)
    effects = _possible_effects(config, transaction, task, work) if had_begun else None
    if had_begun:
        work = carried_on(transaction, task, work, "a lost connection", kept_files=kept_files or work.spec.in_place)
        work = work.changed(interruptions=work.interruptions + 1)
        if not (kept_files or work.knows_goal(task)):  # a conversation is put by only when a turn ends
            work = work.with_new_conversation(len(task.attempts))
    task = task.with_attempt_cut_off("interrupted", cause)
    data: EventData = {"attempt": len(task.attempts), "lost": task.attempts[-1].satellite or "hub"}
    task = save_task(transaction, task.changed(status="queued"), "attempt.interrupted", data, work)
    if effects:
        error = f"{cause}, and it is not started again: {effects}, so it may have had effects. Reply to go on"
        give_up(transaction, task, Setback.of("ambiguous", error))
    elif work.interruptions > MAX_INTERRUPTIONS:
        error = f"interrupted {work.interruptions} times; the last time, {cause}. Reply to go on"
        give_up(transaction, task, Setback.of("environment", error))
    else:
        requeue(transaction, queue, task, work, "task.requeued", {})


def _possible_effects(config: Config, reader: Reader, task: Task, work: Work) -> str | None:
    """What the hub itself did for the agent is on record, and is not done again. What the agent did is not."""
    runner = work.runner_in(config)
    if runner and runner.acts_outside:
        return "it works outside a sandbox"
    for action in list_actions(reader, None, ["released", "running", "succeeded", "failed", "unknown"], task.id):
        is_outward = action.performed_by == "asker" and action.action.parameters.get("scope") != "copy"
        if is_outward and action.updated_at >= task.attempts[-1].started_at:
            return f"it was cleared to carry out {action.action.name} (action {action.id})"
    return None
