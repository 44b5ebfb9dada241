"""The state machine of a task. Each function is one move, and nothing else sets a status.

    draft -> queued -> running -> verifying -> finished
               ^         |  ^         |
               |         v  +---------+         any of these -> failed or cancelled
               +------ waiting <------+         finished or failed -> queued: reply, retry, recheck, landing

A move states the statuses that it starts from, and raises Conflict from any other. It commits with its event.
"""

from collections.abc import Collection
from typing import Literal

from keryx.core.events import EventData, EventKind
from keryx.core.records import now
from keryx.db.transaction import Transaction
from keryx.tasks.admission import keep_for_machine, leave_line, line_up
from keryx.tasks.queries import StatusMove, save_task
from keryx.tasks.records import Attempt, Failure, Hold, Status, Task
from keryx.tasks.state import TaskState
from keryx.tasks.step_queries import steps_standing
from keryx.verify.claims.typed_list import without_list
from keryx.verify.findings import Finding

_UNDER_WAY: tuple[Status, ...] = ("queued", "running", "verifying", "waiting")
_AT_WORK: tuple[Status, ...] = ("running", "waiting")
_BETWEEN_ATTEMPTS: tuple[Status, ...] = ("queued", "verifying")
_REOPENABLE: tuple[Status, ...] = ("finished", "failed")
_END_OF_LANDING: dict[str, EventKind] = {
    "landed": "task.landed",
    "stopped": "landing.stopped",
    "waiting": "landing.held",
}
_SIBLINGS_COMPARED = 20
RequeueKind = Literal[
    "task.requeued", "task.lined_up", "task.called", "attempt.failed", "mission.concluding", "mission.replanning"
]


# Into the queue


def start_draft(transaction: Transaction, mission: Task, state: TaskState, by: str) -> Task:
    data: EventData = {"base": state.base.tree}
    return save_task(transaction, mission, "task.started", data, state, by, StatusMove(["draft"], "queued"))


def release_step(transaction: Transaction, step: Task, state: TaskState) -> Task:
    """Queue a step whose needs are done."""
    return _queue(transaction, step, state, ["draft"], "task.queued", {})


def take_reply(transaction: Transaction, task: Task, state: TaskState, characters: int, by: str) -> Task:
    return _queue(transaction, task, state, [*_REOPENABLE, "waiting"], "task.replied", {"characters": characters}, by)


def take_retry(transaction: Transaction, task: Task, state: TaskState, by: str) -> Task:
    return _queue(transaction, task, state, _REOPENABLE, "task.retried", {}, by)


def take_review(transaction: Transaction, task: Task, state: TaskState, opinion: str, by: str) -> Task:
    return _queue(
        transaction, task, state, ["waiting"], "task.reviewed", {"opinion": opinion, "result": state.tree}, by
    )


def take_recheck(transaction: Transaction, task: Task, state: TaskState, data: EventData, by: str) -> Task:
    return _queue(transaction, task, state, _REOPENABLE, "task.rechecked", data, by)


def lift_hold(transaction: Transaction, task: Task, state: TaskState, by: str | None = None) -> Task:
    """Queue a task that was on hold. It is looked at again as it starts, and held again if need be."""
    return _queue(transaction, task, state, ["waiting", "queued"], "task.released", {}, by)


def requeue(
    transaction: Transaction,
    task: Task,
    state: TaskState,
    kind: RequeueKind,
    data: EventData | None = None,
    by: str | None = None,
) -> Task:
    """End the present round of a task that is under way, and queue the next."""
    return _queue(transaction, task, state, _UNDER_WAY, kind, data or {}, by)


def queue_for_a_satellite(transaction: Transaction, task: Task, state: TaskState, hold: Hold) -> Task:
    """Mark a task as queued, without a place in the line. It gets one when a satellite has room for it."""
    move = StatusMove(_BETWEEN_ATTEMPTS, "queued")
    return save_task(transaction, task.changed(hold=hold), "task.unplaced", {}, state.in_next_round(), move=move)


def queue_for_a_machine(transaction: Transaction, task: Task, state: TaskState, machine: str, hold: Hold) -> Task:
    """Queue a task for the hubs of one machine."""
    data: EventData = {"reason": hold.reason, "seconds": 0}
    task = _queue(transaction, task, state, _BETWEEN_ATTEMPTS, "task.deferred", data, hold=hold)
    keep_for_machine(transaction, task.id, machine)
    return task


def interrupt_attempt(transaction: Transaction, task: Task, state: TaskState, data: EventData) -> Task:
    data = {"attempt": len(task.attempts), **data}
    return save_task(transaction, task, "attempt.interrupted", data, state, move=StatusMove(_AT_WORK, "queued"))


def interrupt_verifying(transaction: Transaction, task: Task) -> Task:
    return save_task(transaction, task, "task.requeued", {}, move=StatusMove(["verifying"], "queued"))


# Attempts and verdicts


def begin_attempt(transaction: Transaction, task: Task, state: TaskState, attempt: Attempt) -> Task:
    task = task.changed(hold=None, attempts=(*task.attempts, attempt), base=state.base.tree)
    data: EventData = {"attempt": attempt.number, "reason": attempt.reason, "runner": task.runner}
    return save_task(transaction, task, "attempt.started", data, state, move=StatusMove(_BETWEEN_ATTEMPTS, "running"))


def cut_attempt_short(transaction: Transaction, task: Task, state: TaskState) -> Task:
    """Stop an attempt whose checks cannot run, and go on to the verdict that says so."""
    data: EventData = {"attempt": len(task.attempts), "reason": "checks"}
    return save_task(transaction, task, "attempt.interrupted", data, state, move=StatusMove(_AT_WORK, "verifying"))


def end_attempt(transaction: Transaction, task: Task, state: TaskState) -> Task:
    task = task.changed(report=without_list(state.report), result=state.tree, waiting_for=())
    data: EventData = {"attempt": len(task.attempts), "result": state.tree, "report_characters": len(state.report)}
    return save_task(transaction, task, "attempt.completed", data, state, move=StatusMove(_AT_WORK, "verifying"))


def queue_for_verifying(transaction: Transaction, task: Task, state: TaskState) -> Task:
    """Have a hub judge the result that a satellite has sent."""
    line_up(transaction, task, state := state.in_next_round())
    return save_task(transaction, task, "task.returned", {}, state, move=StatusMove(["verifying"], "verifying"))


def begin_verifying(transaction: Transaction, task: Task, state: TaskState) -> Task:
    move = StatusMove(_BETWEEN_ATTEMPTS, "verifying")
    return save_task(transaction, task.changed(hold=None), "task.verifying", {}, state, move=move)


def finish(transaction: Transaction, task: Task, state: TaskState, data: EventData) -> Task:
    return save_task(transaction, task, "task.finished", data, state, move=StatusMove(["verifying"], "finished"))


def give_up(transaction: Transaction, task: Task, failure: Failure, state: TaskState | None = None) -> Task:
    """End a task that could not be run. It goes to the inbox."""
    task = task.with_attempt_cut_off("failed", failure.cause).without_judgement()
    task = task.changed(error=failure.cause, report=None, failure=failure, waiting_for=())
    data: EventData = {"attempt": len(task.attempts), "class": failure.kind}
    return save_task(transaction, task, "task.failed", data, state, move=StatusMove(_UNDER_WAY, "failed"))


def cancel(transaction: Transaction, task: Task, by: str, *notes: Finding) -> Task:
    task = task.with_attempt_cut_off("cancelled").without_judgement().changed(waiting_for=(), findings=notes)
    return save_task(
        transaction, task, "task.cancelled", {}, by=by, move=StatusMove(["draft", *_UNDER_WAY], "cancelled")
    )


def send_exam_back(transaction: Transaction, task: Task, state: TaskState, faults: int) -> Task:
    move = StatusMove(["verifying"], "verifying")
    return save_task(transaction, task, "exam.sent_back", {"faults": faults}, state, move=move)


def finish_exam(transaction: Transaction, task: Task, state: TaskState) -> Task:
    """End an examiner's task. It has no verdict of its own."""
    return save_task(transaction, task, "exam.written", {}, state, move=StatusMove(["verifying"], "finished"))


# Waiting


def await_exam(transaction: Transaction, task: Task, state: TaskState, hold: Hold) -> Task:
    """Mark a task as queued, without a place in the line. It gets one when its examiner has ended."""
    move = StatusMove(_BETWEEN_ATTEMPTS, "queued")
    return save_task(transaction, task.changed(hold=hold), "exam.awaited", {}, state.in_next_round(), move=move)


def put_on_hold(transaction: Transaction, task: Task, state: TaskState, hold: Hold) -> Task:
    """Queue a task for the time at which its hold ends, or have it wait for a person if there is none."""
    data: EventData = {"reason": hold.reason}
    if hold.until:
        data["seconds"] = round((hold.until - now()).total_seconds(), 1)
        return _queue(transaction, task, state, _UNDER_WAY, "task.deferred", data, hold=hold)
    # One notice is enough for all the steps that a mission's budget holds.
    others = steps_standing(transaction, task.mission_id, "held", _SIBLINGS_COMPARED) if task.mission_id else []
    is_news = hold.reason == "budget" and not any(each.hold and each.hold.reason == "budget" for each in others)
    kind: EventKind = "task.waiting" if is_news or hold.reason == "question" else "task.halted"
    return save_task(transaction, task.changed(hold=hold), kind, data, state, move=StatusMove(_UNDER_WAY, "waiting"))


def await_review(transaction: Transaction, task: Task, state: TaskState) -> Task:
    data: EventData = {"result": task.result}
    return save_task(transaction, task, "task.waiting", data, state, move=StatusMove(["verifying"], "waiting"))


def set_awaited_actions(
    transaction: Transaction, task: Task, actions: tuple[str, ...], state: TaskState | None = None
) -> Task:
    """Have a task wait for a person to decide on these actions, or set it running again if there are none."""
    kind: EventKind = "task.held" if actions else "task.resumed"
    move = StatusMove(_AT_WORK, "waiting" if actions else "running")
    return save_task(transaction, task.changed(waiting_for=actions), kind, {"actions": len(actions)}, state, move=move)


# Landing. The task keeps its verdict throughout, unless it goes back to its agent.


def queue_landing(transaction: Transaction, task: Task, state: TaskState, by: str | None = None) -> Task:
    return _queue(transaction, task, state, ["finished"], "landing.queued", {"result": task.result}, by)


def send_back_from_landing(transaction: Transaction, task: Task, state: TaskState, data: EventData) -> Task:
    return _queue(transaction, task, state, ["verifying"], "landing.sent_back", data)


def end_landing(transaction: Transaction, task: Task, state: TaskState, data: EventData, by: str | None = None) -> Task:
    """Leave a task finished again, with its landing done, stopped, or waiting for a person."""
    assert task.landing is not None
    kind = _END_OF_LANDING[task.landing.status]
    leave_line(transaction, task.id)
    move = StatusMove([*_BETWEEN_ATTEMPTS, "waiting", "finished"], "finished")
    return save_task(transaction, task.changed(hold=None), kind, data, state.in_next_round(), by, move)


# Missions and their steps


def keep_as_draft(transaction: Transaction, mission: Task, state: TaskState, data: EventData) -> Task:
    return save_task(transaction, mission, "mission.drafted", data, state, move=StatusMove(_BETWEEN_ATTEMPTS, "draft"))


def put_step_back(transaction: Transaction, step: Task, state: TaskState, data: EventData, by: str | None) -> Task:
    """Have a step wait for its needs again."""
    move = StatusMove(["queued", "waiting", *_REOPENABLE], "draft")
    return save_task(transaction, step, "task.put_back", data, state.in_next_round(), by, move)


def begin_action_step(transaction: Transaction, step: Task, state: TaskState) -> Task:
    """Mark an action's step as running, just before its action is proposed."""
    move = StatusMove(_BETWEEN_ATTEMPTS, "running")
    return save_task(transaction, step.changed(hold=None), "task.asking", {}, state, move=move)


def mark_mission_running(
    transaction: Transaction,
    mission: Task,
    kind: Literal["mission.continued", "mission.running", "mission.ending", "mission.undoing"],
    data: EventData,
    state: TaskState | None = None,
) -> Task:
    """Mark a mission as running, while its steps or the actions that undo them are under way."""
    return save_task(transaction, mission.changed(hold=None), kind, data, state, move=StatusMove(_UNDER_WAY, "running"))


def hold_mission(transaction: Transaction, mission: Task, hold: Hold | None, actions: tuple[str, ...]) -> Task:
    mission = mission.changed(hold=hold, waiting_for=actions)
    return save_task(transaction, mission, "mission.waiting", {}, move=StatusMove(["queued", *_AT_WORK], "waiting"))


def reopen_mission(transaction: Transaction, mission: Task, state: TaskState, by: str) -> Task:
    move = StatusMove([*_AT_WORK, *_REOPENABLE], "queued")
    return save_task(transaction, mission, "mission.continued", {}, state.in_next_round(), by, move)


def end_after_actions(transaction: Transaction, task: Task, data: EventData) -> Task:
    """End an action's step, or a mission that has been undone. It is finished if it has a verdict, and else failed."""
    kind: EventKind = "task.finished" if task.verdict else "task.failed"
    return save_task(transaction, task, kind, data, move=StatusMove(_AT_WORK, "finished" if task.verdict else "failed"))


def _queue(
    transaction: Transaction,
    task: Task,
    state: TaskState,
    sources: Collection[Status],
    kind: EventKind,
    data: EventData,
    by: str | None = None,
    hold: Hold | None = None,
) -> Task:
    state, not_before = state.in_next_round(), hold.until.timestamp() if hold and hold.until else 0
    line_up(transaction, task, state, not_before, for_a_hub=kind == "task.lined_up")
    return save_task(transaction, task.changed(hold=hold), kind, data, state, by, StatusMove(sources, "queued"))
