"""All that needs a person, and what they need in order to decide."""

from dataclasses import dataclass

from keryx.hub._kit import Kits
from keryx.hub._titles import Titles
from keryx.hub.missions import as_shown
from keryx.model.action import NEEDS_A_PERSON, Action
from keryx.model.principal import Caller
from keryx.model.reach import Reach
from keryx.model.showing import title_of
from keryx.model.task import Task
from keryx.operations import action_shapes, view_shapes
from keryx.operations.shapes import Nothing
from keryx.store import Reader, Store
from keryx.store._actions import count_actions, find_action, get_terms, list_actions
from keryx.store._tasks import count_ended_tasks_in_inbox, ended_tasks_in_inbox, get_task, list_tasks, reaches_task


@dataclass(frozen=True)
class InboxQueries:
    store: Store
    kits: Kits
    titles: Titles

    def inbox(self, caller: Caller, request: action_shapes.InboxQuery) -> action_shapes.Inbox:
        reach = caller.principal.reach
        with self.store.read() as reader:
            return action_shapes.Inbox(
                actions=tuple(list_actions(reader, reach, NEEDS_A_PERSON, limit=request.limit)),
                total_actions=count_actions(reader, reach, NEEDS_A_PERSON),
                tasks=self._tasks(reader, reach, request.limit),
            )

    def needs(self, caller: Caller, request: Nothing) -> view_shapes.Needs:
        reach = caller.principal.reach
        with self.store.read() as reader:
            cursor = reader.head().seq
            tasks = len(_waiting_for_a_word(reader, reach)) + count_ended_tasks_in_inbox(reader, reach)
            return view_shapes.Needs(count=tasks + count_actions(reader, reach, NEEDS_A_PERSON), cursor=cursor)

    def questions(self, caller: Caller, request: view_shapes.QuestionsQuery) -> view_shapes.Questions:
        reach = caller.principal.reach
        with self.store.read() as reader:
            actions = list_actions(reader, reach, NEEDS_A_PERSON, limit=request.limit, oldest_first=True)
            return view_shapes.Questions(
                actions=tuple(self._question(reader, reach, action) for action in actions),
                total_actions=count_actions(reader, reach, NEEDS_A_PERSON),
                tasks=self._tasks(reader, reach, request.limit),
            )

    def question(self, caller: Caller, request: action_shapes.ActionRef) -> view_shapes.Question:
        with self.store.read() as reader:
            return self._question(
                reader, caller.principal.reach, find_action(reader, request.action_id, caller.principal)
            )

    def _tasks(self, reader: Reader, reach: Reach, limit: int) -> tuple[Task, ...]:
        tasks = _waiting_for_a_word(reader, reach) + ended_tasks_in_inbox(reader, reach, limit)
        return tuple(as_shown(self.kits.current, reader, task, 0) for task in tasks[:limit])

    def _question(self, reader: Reader, reach: Reach, action: Action) -> view_shapes.Question:
        kit, task_id = self.kits.current, action.task_id or action.snapshot_of
        declared = kit.config.actions.get(action.action.target_system, {}).get(action.action.operation)
        receipt = kit.signer.own_receipt(action.receipt) if action.receipt and action.snapshot else None
        task = (
            self.titles.of(reader, get_task(reader, task_id))
            if task_id and reaches_task(reader, reach, task_id)
            else None
        )
        return view_shapes.Question(
            action=action,
            description=declared.description if declared else "",
            choices=get_terms(reader, action.id).choices,
            task=task.changed(title=title_of(task.goal)) if task else None,  # a decision rests on no model's gist
            backing=view_shapes.Backing(verdict=receipt.judgement.verdict, checks=receipt.judgement.checks)
            if receipt
            else None,
        )


def _waiting_for_a_word(reader: Reader, reach: Reach) -> list[Task]:
    waiting = list_tasks(reader, reach, ["waiting"])
    held = {task.mission_id or task.id: task for task in waiting if task.hold and task.hold.reason == "budget"}
    return [*(task for task in waiting if task.awaits_review or task.awaits_an_answer), *held.values()]
