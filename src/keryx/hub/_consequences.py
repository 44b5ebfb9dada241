"""What an event sets going. It commits with the event, so neither can happen without the other."""

from dataclasses import dataclass

from keryx.gate import HITLY
from keryx.hub._acting import set_timer
from keryx.hub._bridge_outcome import follow_task
from keryx.hub._budgets import charge_ended_attempt
from keryx.hub._feeds import Feeds
from keryx.hub._holds import hold_task, pass_on_places, withdraw_questions
from keryx.hub._post import Post
from keryx.hub._queue import Queue
from keryx.hub.fleet import call_for_work, follow_fleet
from keryx.hub.missions import Conductor
from keryx.model.action import Action
from keryx.model.event import Event
from keryx.store import Transaction
from keryx.store._actions import get_action, get_terms, save_action
from keryx.store._bridge import callback_url_of
from keryx.store._fleet import list_satellites
from keryx.store._tasks import get_task

_ENDS_AN_ATTEMPT = ("attempt.completed", "attempt.interrupted", "attempt.failed", "task.failed", "task.cancelled")


@dataclass(frozen=True)
class Consequences:
    queue: Queue
    post: Post
    conductor: Conductor
    feeds: Feeds

    def add_to(self, transaction: Transaction) -> None:
        """A mission is settled when all that came before is taken in, and what that sets going is taken in next."""
        position, unsettled = 0, set[str | None]()
        while position < len(transaction.events) or unsettled:
            if position < len(transaction.events):
                event, position = transaction.events[position], position + 1
                self._of(transaction, event)
                unsettled.add(self.conductor.follow(transaction, event))
            elif mission_id := unsettled.pop():
                self.conductor.settle(transaction, mission_id)
        self.feeds.announce(transaction)

    def _of(self, transaction: Transaction, event: Event) -> None:
        if event.action_id:
            self._of_an_action(transaction, event, get_action(transaction, event.action_id))
        elif event.kind in _ENDS_AN_ATTEMPT and event.task_id:
            withdraw_questions(transaction, event)
            charge_ended_attempt(transaction, self.post.kits.current.config, get_task(transaction, event.task_id))
        if event.task_id and event.kind in (*_ENDS_AN_ATTEMPT, "task.held", "task.resumed"):
            self._pass_on_places(transaction, event.task_id)
        follow_fleet(
            self.post.kits.current, transaction, self.queue, event, ends_an_attempt=event.kind in _ENDS_AN_ATTEMPT
        )
        if (ended := follow_task(transaction, event)) and callback_url_of(transaction, ended.task_id):
            self.post.tell_of_stop(transaction, ended.task_id, event.project)
        self.post.announce(transaction, event)

    def _pass_on_places(self, transaction: Transaction, task_id: str) -> None:
        kit = self.post.kits.current
        for task in pass_on_places(transaction, self.queue, task_id, kit.config.max_waiting):
            for seen in (
                list_satellites(transaction, task.project, name) if (name := task.attempts[-1].satellite) else ()
            ):
                call_for_work(kit, transaction, self.queue, seen)

    def _of_an_action(self, transaction: Transaction, event: Event, action: Action) -> None:
        if event.kind != f"action.{action.status}":
            return
        hold_task(transaction, action)
        if action.status == "approved" and action.performed_by == "hub":
            self.queue.later(transaction, "act", action.id)
        elif action.status == "approved" and action.action.target_system == HITLY:
            save_action(transaction, action.moved_to("released"))  # such an origin makes no claim
        elif action.status != "approved" or not action.answers:  # else the timer that it had while waiting runs on
            set_timer(self.queue, transaction, action)
        if action.status in ("released", "rejected", "denied") and get_terms(transaction, action.id).callback:
            # The policy's own answer could come before the origin has learnt the id that it is about.
            self.post.call_back(transaction, action, delay=0 if action.answers else 1)
