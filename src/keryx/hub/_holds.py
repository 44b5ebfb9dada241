"""How a task and the actions that its agent asks for bear on each other."""

import time
from functools import partial

from keryx.hub._queue import Queue
from keryx.model.action import UNCLAIMED, Action
from keryx.model.event import Event
from keryx.model.task import Task
from keryx.model.work import PlaceGivenUp
from keryx.store import Transaction
from keryx.store._actions import list_actions, save_action
from keryx.store._tasks import agents_waiting, get_state, get_task, save_state, save_task


def hold_task(transaction: Transaction, action: Action) -> None:
    """A task is `waiting` for as long as any action that its running attempt asked for is."""
    if action.task_id is None or not (task := get_task(transaction, action.task_id)).has_running_attempt:
        return
    held = tuple(each for each in task.waiting_for if each != action.id) + (action.id,) * (action.status == "waiting")
    if held != task.waiting_for:
        work, moment = get_state(transaction, task.id), time.time()
        work = work.changed(waited_seconds=work.waited_by(moment), waiting_since=moment if held else None)
        task = task.changed(status="waiting" if held else "running", waiting_for=held)
        save_task(transaction, task, "task.held" if held else "task.resumed", {"actions": len(held)}, work)


def pass_on_places(transaction: Transaction, queue: Queue, task_id: str, max_waiting: int) -> list[Task]:
    """Give this task a place again if it has stopped waiting, and let those that wait give up theirs. Returns those."""
    task, work = get_task(transaction, task_id), get_state(transaction, task_id)
    if work.waits_without_a_place and not (task.waiting_for and task.has_running_attempt):
        given_up = PlaceGivenUp(round=work.round, times=work.times_without_a_place, is_waiting=False)
        save_state(transaction, task_id, work.changed(place_given_up=given_up))
        if task.is_under_way:
            queue.add_again(transaction, task_id, work)
    waiting = agents_waiting(transaction)
    room = max(0, max_waiting - sum(work.waits_without_a_place for _, work in waiting))
    leaving = [(task, work) for task, work in waiting if not work.waits_without_a_place][:room]
    for task, work in leaving:
        given_up = PlaceGivenUp(round=work.round, times=work.times_without_a_place + 1, is_waiting=True)
        save_state(transaction, task.id, work.changed(place_given_up=given_up))
        transaction.after_commit.append(partial(queue.note_change, task.id))
    return [task for task, _ in leaving]


def withdraw_questions(transaction: Transaction, event: Event) -> None:
    """Nobody is left to use a yes to Hermes's own calls. What the hub would carry out waits on, unless cancelled."""
    for action in list_actions(transaction, None, UNCLAIMED, event.task_id):
        if event.kind == "task.cancelled":
            save_action(transaction, action.moved_to("cancelled", "Its task was cancelled."), by=event.principal)
        elif action.performed_by == "asker":
            save_action(transaction, action.moved_to("cancelled", "The attempt that asked has ended."))
