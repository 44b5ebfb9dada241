"""Recovering from a failed attempt. Only a transient failure is tried again without a person."""

import random
from datetime import datetime, timedelta

from keryx.hub._admission import put_on_hold, record_shadow
from keryx.hub._queue import Queue
from keryx.model.action import UNRELEASED
from keryx.model.config import Config
from keryx.model.event import EventData
from keryx.model.failure import Hold, Setback
from keryx.model.record import now
from keryx.model.task import Task
from keryx.model.work import NextTurn, Work
from keryx.store import Reader, Transaction
from keryx.store._actions import list_actions
from keryx.store._tasks import save_task
from keryx.verify import with_bullets_of

_NOTICE = "Your last turn was cut short"
_LONGEST_WAIT = timedelta(days=8)


def is_long(resets: datetime | None) -> bool:
    """Whether a limit that resets then is a usage limit. A shorter wait is an ordinary rate limit."""
    return resets is not None and resets > now() + timedelta(minutes=2)


def may_have_had_effects(config: Config, task: Task, work: Work) -> bool:
    """Its running attempt works on the host, and no tool log shows that it has done nothing."""
    runner = work.runner_in(config)
    if not task.has_running_attempt or runner is None or not runner.acts_outside:
        return False
    return not runner.is_observed or task.attempts[-1].tool_calls > 0


def retry_later(
    transaction: Transaction, queue: Queue, config: Config, task: Task, work: Work, resets: datetime | None
) -> bool:
    """After a transient failure, or a usage limit that `resets`. False if it has had its retries."""
    if work.retries >= len(config.retry_seconds) or (resets and resets > now() + _LONGEST_WAIT):
        return False
    seconds = config.retry_seconds[work.retries] * random.uniform(1, 1.25)  # or parallel steps would all come at once
    seconds += (resets - now()).total_seconds() if resets else 0
    if work.shadow:
        record_shadow(transaction, task, "retry", {"seconds": round(seconds, 1)})
        return False
    number, cause = work.retries + 1, task.attempts[-1].error
    message = f"Retry {number} of {len(config.retry_seconds)} is to come, after a transient failure: {cause}"
    hold = Hold(reason="backoff", message=message, until=now() + timedelta(seconds=seconds))
    if is_long(resets):
        hold = hold.changed(reason="usage_limit", message=f"{cause} The task goes on then; sooner with `keryx resume`.")
    work = carried_on(transaction, task, work, "a usage limit" if is_long(resets) else "a passing fault")
    put_on_hold(transaction, queue, task, work.changed(retries=number), hold)
    return True


def give_up(transaction: Transaction, task: Task, setback: Setback, work: Work | None = None) -> None:
    """The task could not be run. It goes to the inbox."""
    task = task.with_attempt_cut_off("failed", setback.cause).without_judgement()
    task = task.changed(status="failed", error=setback.cause, report=None, failure=setback, waiting_for=())
    data: EventData = {"attempt": len(task.attempts), "class": setback.kind}
    save_task(transaction, task, "task.failed", data, work)


def carried_on(reader: Reader, task: Task, work: Work, cause: str, *, kept_files: bool = True) -> Work:
    """`work`, set to continue an attempt that was cut short."""
    follow_up = work.next_turn.follow_up.partition(_NOTICE)[0].rstrip() if work.next_turn else ""
    asked = [each for each in list_actions(reader, None, UNRELEASED, task.id, limit=500) if each.performed_by == "hub"]
    listed = "".join(f"\nYou asked for {each.action.name} already: action {each.id}." for each in asked[49::-1])
    files = "as you left them" if kept_files else "as they were before that turn"
    notice = f"{_NOTICE} by {cause}. The files are {files}; look before you repeat a step."
    return work.changed(next_turn=NextTurn(reason="recovery", follow_up=f"{follow_up}\n\n{notice}{listed}".lstrip()))


def with_reply(work: Work, reply: str) -> Work:
    """`work`, with a person's reply after what its turn is told already, so that a turn which is repeated has it."""
    assert work.next_turn is not None
    told, notice, rest = work.next_turn.follow_up.partition(_NOTICE)
    follow_up = "\n\n".join(filter(None, [told.rstrip(), reply, notice + rest]))
    turn = work.next_turn.changed(follow_up=follow_up)
    return work.changed(next_turn=turn, criteria=with_bullets_of(reply, work.criteria))
