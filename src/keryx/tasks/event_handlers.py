"""What follows for tasks from an event: waiting for an approval, and settling an attempt that has ended."""

import time

from keryx.actions.queries import action_moved_by, list_actions, save_action
from keryx.actions.records import UNCLAIMED, Action
from keryx.core.events import Event, EventKind
from keryx.db.transaction import Transaction
from keryx.tasks.admission import leave_line, update_idle
from keryx.tasks.budgets import charge_ended_attempt
from keryx.tasks.queries import get_state, get_task
from keryx.tasks.settings import TaskSettings
from keryx.tasks.transitions import set_awaited_actions

ENDS_AN_ATTEMPT: tuple[EventKind, ...] = (
    "attempt.completed", "attempt.interrupted", "attempt.failed", "task.failed", "task.cancelled",
)  # fmt: skip
MAY_CHANGE_WHO_WAITS: tuple[EventKind, ...] = (*ENDS_AN_ATTEMPT, "task.held", "task.resumed")


def follow_task_event(config: TaskSettings, transaction: Transaction, event: Event) -> None:
    if event.task_id is None:
        return
    if event.action_id:
        if action := action_moved_by(transaction, event):
            hold_task(transaction, action)
        return
    if event.kind in ENDS_AN_ATTEMPT:
        _withdraw_questions(transaction, event)
        charge_ended_attempt(transaction, config, get_task(transaction, event.task_id))
    if event.kind in ("task.cancelled", "task.failed"):
        leave_line(transaction, event.task_id)
    if event.kind in MAY_CHANGE_WHO_WAITS:
        update_idle(transaction, config.max_waiting)


def hold_task(transaction: Transaction, action: Action) -> None:
    """Keep a task `waiting` for as long as any action that its running attempt asked for is."""
    if action.task_id is None or not (task := get_task(transaction, action.task_id)).has_running_attempt:
        return
    held = tuple(each for each in task.waiting_for if each != action.id) + (action.id,) * (action.status == "waiting")
    if held != task.waiting_for:
        state, moment = get_state(transaction, task.id), time.time()
        state = state.changed(waited_seconds=state.waited_by(moment), waiting_since=moment if held else None)
        set_awaited_actions(transaction, task, held, state)


def _withdraw_questions(transaction: Transaction, event: Event) -> None:
    """Cancel the open requests for an ended attempt's own calls.

    Actions of the hub wait on, unless the task was cancelled.
    """
    for action in list_actions(transaction, None, UNCLAIMED, event.task_id):
        if event.kind == "task.cancelled":
            save_action(transaction, action.moved_to("cancelled", "Its task was cancelled."), by=event.principal)
        elif action.performed_by == "asker":
            save_action(transaction, action.moved_to("cancelled", "The attempt that asked has ended."))
