"""What follows an attempt that failed or was lost: another attempt, or giving the task up."""

import random
from datetime import datetime, timedelta

from keryx.actions.queries import list_actions
from keryx.actions.records import UNRELEASED
from keryx.core.records import now
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.holds import record_shadow
from keryx.tasks.queries import get_state, get_task
from keryx.tasks.records import Failure, Hold, Task
from keryx.tasks.settings import TaskSettings
from keryx.tasks.state import NextTurn, TaskState
from keryx.tasks.transitions import give_up, interrupt_attempt, put_on_hold, requeue
from keryx.verify.criteria import with_bullets_of

_NOTICE = "Your last turn was cut short"
_LONGEST_WAIT = timedelta(days=8)
MAX_INTERRUPTIONS = 3


def is_long(resets: datetime | None) -> bool:
    """Whether a limit that resets then is a usage limit. A shorter wait is an ordinary rate limit."""
    return resets is not None and resets > now() + timedelta(minutes=2)


def may_have_had_effects(config: TaskSettings, task: Task, state: TaskState) -> bool:
    """Whether the running attempt works on the host, and no tool log shows that it has done nothing."""
    runner = state.runner_in(config)
    if not task.has_running_attempt or runner is None or not runner.acts_outside:
        return False
    return not runner.is_observed or task.last_attempt.tool_calls > 0


def retry_later(
    transaction: Transaction, config: TaskSettings, task: Task, state: TaskState, resets: datetime | None
) -> bool:
    """Queue a retry after a transient failure, or after a usage limit that `resets`. Returns False if none is left."""
    if state.retries >= len(config.retry_seconds) or (resets and resets > now() + _LONGEST_WAIT):
        return False
    seconds = config.retry_seconds[state.retries] * random.uniform(1, 1.25)  # or parallel steps would all come at once
    seconds += (resets - now()).total_seconds() if resets else 0
    if state.shadow:
        record_shadow(transaction, task, "retry", {"seconds": round(seconds, 1)})
        return False
    number, cause = state.retries + 1, task.last_attempt.error
    message = f"Retry {number} of {len(config.retry_seconds)} is to come, after a transient failure: {cause}"
    hold = Hold(reason="backoff", message=message, until=now() + timedelta(seconds=seconds))
    if is_long(resets):
        hold = hold.changed(reason="usage_limit", message=f"{cause} The task goes on then; sooner with `keryx resume`.")
    state = carried_on(transaction, task, state, "a usage limit" if is_long(resets) else "a passing fault")
    put_on_hold(transaction, task, state.changed(retries=number), hold)
    return True


def carried_on(reader: Reader, task: Task, state: TaskState, cause: str, *, kept_files: bool = True) -> TaskState:
    """Return the state with instructions to continue an attempt that was cut short."""
    follow_up = state.next_turn.follow_up.partition(_NOTICE)[0].rstrip() if state.next_turn else ""
    asked = [each for each in list_actions(reader, None, UNRELEASED, task.id, limit=500) if each.performed_by == "hub"]
    listed = "".join(f"\nYou asked for {each.action.name} already: action {each.id}." for each in asked[49::-1])
    files = "as you left them" if kept_files else "as they were before that turn"
    notice = f"{_NOTICE} by {cause}. The files are {files}; look before you repeat a step."
    return state.changed(next_turn=NextTurn(reason="recovery", follow_up=f"{follow_up}\n\n{notice}{listed}".lstrip()))


def with_reply(state: TaskState, reply: str) -> TaskState:
    """Add a person's reply to the next turn's instructions, so that a turn which is repeated has it."""
    assert state.next_turn is not None
    told, notice, rest = state.next_turn.follow_up.partition(_NOTICE)
    follow_up = "\n\n".join(filter(None, [told.rstrip(), reply, notice + rest]))
    turn = state.next_turn.changed(follow_up=follow_up)
    return state.changed(next_turn=turn, criteria=with_bullets_of(reply, state.criteria))


def lose_attempt(
    config: TaskSettings,
    transaction: Transaction,
    task_id: str,
    cause: str,
    *,
    had_begun: bool = True,
    kept_files: bool = False,
) -> None:
    """End an attempt whose satellite or hub fell silent.

    The task goes on in a new round, unless it may have had effects.
    """
    task, state = get_task(transaction, task_id), get_state(transaction, task_id)
    effects = _possible_effects(config, transaction, task, state) if had_begun else None
    if had_begun:
        state = carried_on(transaction, task, state, "a lost connection", kept_files=kept_files or state.spec.in_place)
        state = state.changed(interruptions=state.interruptions + 1)
        if not (kept_files or state.knows_goal(task)):  # a conversation is put by only when a turn ends
            state = state.with_new_conversation(len(task.attempts))
    task = task.with_attempt_cut_off("interrupted", cause)
    task = interrupt_attempt(transaction, task, state, {"lost": task.last_attempt.satellite or "hub"})
    if effects:
        error = f"{cause}, and it is not started again: {effects}, so it may have had effects. Reply to go on"
        give_up(transaction, task, Failure.of("ambiguous", error))
    elif state.interruptions > MAX_INTERRUPTIONS:
        error = f"interrupted {state.interruptions} times; the last time, {cause}. Reply to go on"
        give_up(transaction, task, Failure.of("environment", error))
    else:
        requeue(transaction, task, state, "task.requeued")


def _possible_effects(config: TaskSettings, reader: Reader, task: Task, state: TaskState) -> str | None:
    """Say why a lost attempt may have had effects. What the hub did for the agent is on record, and does not count."""
    runner = state.runner_in(config)
    if runner and runner.acts_outside:
        return "it works outside a sandbox"
    for action in list_actions(reader, None, ["released", "running", "succeeded", "failed", "unknown"], task.id):
        is_outward = action.performed_by == "asker" and action.action.parameters.get("scope") != "copy"
        if is_outward and action.updated_at >= task.last_attempt.started_at:
            return f"it was cleared to carry out {action.action.name} (action {action.id})"
    return None
