"""A hub's first start after a restore. The backup's work may have been done since, so none resumes without a person."""

from keryx.actions.acting import set_timer
from keryx.actions.queries import get_action, list_actions, record_action, save_action
from keryx.actions.records import UNCLAIMED, Outcome
from keryx.core.events import CARRIED_OVER, RESTORED, EventKind
from keryx.core.principals import DEFAULT_PROJECT
from keryx.db.journal import events_after, last_event_of
from keryx.db.store import Store
from keryx.db.workflows import Workflows
from keryx.tasks.queries import list_tasks, save_task
from keryx.tasks.records import ACTIVE, Pause
from keryx.tasks.revocation import void_revoked

_TAKEN_IN: EventKind = "home.reopened"


def hold_what_may_have_happened(store: Store, workflows: Workflows) -> None:
    """Put a restored home's open actions and tasks on hold for a person. Call it before any workflow runs."""
    with store.write() as transaction:
        void_revoked(transaction, None, "hub")  # by a restore, or before an upgrade
        restored, taken_in = last_event_of(transaction, RESTORED), last_event_of(transaction, _TAKEN_IN)
        if restored is None or (taken_in and taken_in.seq > restored.seq):
            return
        doubt = (
            f"This home was restored from a backup of {restored.data['taken_at']}, and this may have been done since."
        )
        for entry in events_after(transaction, restored.seq, None, kinds=[CARRIED_OVER]):
            action = get_action(transaction, entry.action_id or "")
            if action.status == "waiting":
                set_timer(workflows, transaction, action)
            elif action.task_id:
                record_action(transaction, action, "action.restored", "hub")  # a step follows its action's events
        for action in list_actions(transaction, None, {*UNCLAIMED, "running"}):
            if action.status == "waiting":
                answers = tuple(each.changed(void=True) for each in action.answers)
                save_action(
                    transaction, action.changed(reasons=(doubt, *action.reasons), answers=answers), "action.restored"
                )
            else:
                claimed = action if action.status == "running" else save_action(transaction, action.moved_to("running"))
                unknown = claimed.moved_to("unknown", doubt)
                save_action(transaction, unknown.changed(result=Outcome(status="unknown", output=doubt)))
        for task in () if restored.data["resume"] else list_tasks(transaction, None, {*ACTIVE, "waiting"}):
            if task.step is None and not (task.paused and task.paused.by_a_person):
                save_task(
                    transaction,
                    task.changed(paused=Pause(by="a restore", by_a_person=True)),
                    "task.paused",
                    {},
                    by="hub",
                )
        transaction.record(_TAKEN_IN, DEFAULT_PROJECT, "hub", {})
