"""All that needs a person, and what they need in order to decide."""

from dataclasses import dataclass

from keryx.actions.operations import ActionRef
from keryx.actions.queries import count_actions, find_action, get_terms, list_actions
from keryx.actions.records import NEEDS_A_PERSON, Action
from keryx.core.display import title_of
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Reach
from keryx.core.records import Nothing
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.tasks.kinds import as_shown
from keryx.tasks.queries import count_ended_tasks_in_inbox, ended_tasks_in_inbox, get_task, list_tasks, reaches_task
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices
from keryx.tasks.views.operations import (
    INBOX,
    INBOX_ACTION,
    INBOX_COUNT,
    INBOX_PAGE,
    Inbox,
    InboxAction,
    InboxCount,
    InboxPage,
    InboxPageQuery,
    InboxQuery,
    ReceiptSummary,
)
from keryx.tasks.views.titles import Titles


@dataclass(frozen=True)
class InboxQueries:
    store: Store
    reloader: Reloader[TaskServices]
    titles: Titles

    @handles(INBOX)
    def inbox(self, caller: Caller, request: InboxQuery) -> Inbox:
        reach = caller.principal.reach
        with self.store.read() as reader:
            return Inbox(
                actions=tuple(list_actions(reader, reach, NEEDS_A_PERSON, limit=request.limit)),
                total_actions=count_actions(reader, reach, NEEDS_A_PERSON),
                tasks=self._tasks(reader, reach, request.limit),
            )

    @handles(INBOX_COUNT)
    def needs(self, caller: Caller, request: Nothing) -> InboxCount:
        reach = caller.principal.reach
        with self.store.read() as reader:
            cursor = reader.head().seq
            tasks = len(_waiting_for_a_person(reader, reach)) + count_ended_tasks_in_inbox(reader, reach)
            return InboxCount(count=tasks + count_actions(reader, reach, NEEDS_A_PERSON), cursor=cursor)

    @handles(INBOX_PAGE)
    def questions(self, caller: Caller, request: InboxPageQuery) -> InboxPage:
        reach = caller.principal.reach
        with self.store.read() as reader:
            actions = list_actions(reader, reach, NEEDS_A_PERSON, limit=request.limit, oldest_first=True)
            return InboxPage(
                actions=tuple(self._question(reader, reach, action) for action in actions),
                total_actions=count_actions(reader, reach, NEEDS_A_PERSON),
                tasks=self._tasks(reader, reach, request.limit),
            )

    @handles(INBOX_ACTION)
    def question(self, caller: Caller, request: ActionRef) -> InboxAction:
        with self.store.read() as reader:
            return self._question(
                reader, caller.principal.reach, find_action(reader, request.action_id, caller.principal)
            )

    def _tasks(self, reader: Reader, reach: Reach, limit: int) -> tuple[Task, ...]:
        tasks = _waiting_for_a_person(reader, reach) + ended_tasks_in_inbox(reader, reach, limit)
        return tuple(as_shown(self.reloader.current, reader, task, 0) for task in tasks[:limit])

    def _question(self, reader: Reader, reach: Reach, action: Action) -> InboxAction:
        services, task_id = self.reloader.current, action.task_id or action.snapshot_of
        declared = services.config.actions.get(action.action.target_system, {}).get(action.action.operation)
        receipt = services.signer.own_receipt(action.receipt) if action.receipt and action.snapshot else None
        task = (
            self.titles.of(reader, get_task(reader, task_id))
            if task_id and reaches_task(reader, reach, task_id)
            else None
        )
        return InboxAction(
            action=action,
            description=declared.description if declared else "",
            choices=get_terms(reader, action.id).choices,
            task=task.changed(title=title_of(task.goal)) if task else None,  # a decision rests on no model's gist
            backing=ReceiptSummary(verdict=receipt.judgement.verdict, checks=receipt.judgement.checks)
            if receipt
            else None,
        )


def _waiting_for_a_person(reader: Reader, reach: Reach) -> list[Task]:
    waiting = list_tasks(reader, reach, ["waiting"])
    held = {task.mission_id or task.id: task for task in waiting if task.hold and task.hold.reason == "budget"}
    return [*(task for task in waiting if task.awaits_review or task.awaits_an_answer), *held.values()]
