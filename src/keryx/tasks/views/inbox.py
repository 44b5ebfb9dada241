"""All that needs a person, the most urgent first."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache, partial
from typing import Generic, TypeVar

from keryx.actions.operations import ActionRef
from keryx.actions.queries import (
    awaits_dismissal,
    count_actions,
    count_expiring,
    count_failed_actions,
    failed_actions,
    find_action,
    get_terms,
    list_actions,
    waiting_actions,
)
from keryx.actions.records import NEEDS_A_PERSON, UNCLAIMED, Action, Choice, Terms
from keryx.core.display import title_of
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Principal, Reach
from keryx.core.records import Nothing, now
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.tasks.kinds import as_shown
from keryx.tasks.queries import (
    count_ended_tasks_in_inbox,
    ended_tasks_in_inbox,
    get_state,
    get_task,
    list_tasks,
    reaches_task,
)
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices
from keryx.tasks.views.operations import (
    INBOX,
    INBOX_ACTION,
    INBOX_COUNT,
    INBOX_PAGE,
    CheckSummary,
    Inbox,
    InboxAction,
    InboxCount,
    InboxPage,
    InboxPageQuery,
    InboxQuery,
    InboxTask,
    NamedTask,
    ReceiptSummary,
)
from keryx.verify.receipts import Signer

Item_co = TypeVar("Item_co", covariant=True)
_SOON = timedelta(hours=1)  # no less than an agent's own call waits, so a blocked agent always comes first
_CARDS_A_PAGE, _STEPS_SHOWN = 25, 8


@dataclass(frozen=True)
class _Section(Generic[Item_co]):
    size: int
    read: Callable[[int, int], Sequence[Item_co]]
    """Takes an offset and a limit."""


class _Sections:
    """The parts of the inbox. Each is counted at once, and read only as far as it is shown."""

    def __init__(self, reader: Reader, reach: Reach) -> None:
        soon, held = count_expiring(reader, reach, now() + _SOON), _waiting_for_a_person(reader, reach)
        self.expiring = _Section(soon, partial(waiting_actions, reader, reach))
        self.unknown = _Section(
            count_actions(reader, reach, ["unknown"]),
            lambda offset, limit: list_actions(
                reader, reach, ["unknown"], limit=limit, oldest_first=True, offset=offset
            ),
        )
        self.failed = _Section(count_failed_actions(reader, reach), partial(failed_actions, reader, reach))
        self.held = _Section(len(held), lambda offset, limit: held[offset : offset + limit])
        self.waiting = _Section(
            count_actions(reader, reach, ["waiting"]) - soon,
            lambda offset, limit: waiting_actions(reader, reach, soon + offset, limit),
        )
        self.ended = _Section(count_ended_tasks_in_inbox(reader, reach), partial(ended_tasks_in_inbox, reader, reach))

    @property
    def by_urgency(self) -> list[_Section[Action | Task]]:
        return [self.expiring, self.unknown, self.failed, self.held, self.waiting, self.ended]


def _read(sections: Iterable[_Section[Item_co]], offset: int, limit: int) -> list[Item_co]:
    """Read from the sections as if they were one list."""
    found: list[Item_co] = []
    for section in sections:
        if (wanted := min(section.size - offset, limit - len(found))) > 0:
            found += section.read(offset, wanted)
        offset = max(0, offset - section.size)
    return found


@dataclass(frozen=True)
class InboxQueries:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(INBOX)
    def inbox(self, caller: Caller, request: InboxQuery) -> Inbox:
        with self.store.read() as reader:
            parts = _Sections(reader, caller.principal.reach)
            to_decide = (parts.expiring, parts.unknown, parts.waiting)
            actions, tasks = _read(to_decide, 0, request.limit), _read((parts.held, parts.ended), 0, request.limit)
            tasks.sort(key=lambda task: (task.status == "waiting", task.created_at), reverse=True)
            return Inbox(
                actions=tuple(sorted(actions, key=lambda action: action.created_at, reverse=True)),
                total_actions=sum(each.size for each in to_decide),
                tasks=tuple(self._shown(reader, task) for task in tasks),
                total_tasks=parts.held.size + parts.ended.size,
                failed_actions=tuple(_read([parts.failed], 0, request.limit)),
                total_failed_actions=parts.failed.size,
            )

    @handles(INBOX_COUNT)
    def needs(self, caller: Caller, request: Nothing) -> InboxCount:
        reach = caller.principal.reach
        with self.store.read() as reader:
            cursor = reader.head().seq
            tasks = len(_waiting_for_a_person(reader, reach)) + count_ended_tasks_in_inbox(reader, reach)
            actions = count_actions(reader, reach, NEEDS_A_PERSON) + count_failed_actions(reader, reach)
            return InboxCount(count=tasks + actions, cursor=cursor)

    @handles(INBOX_PAGE)
    def cards(self, caller: Caller, request: InboxPageQuery) -> InboxPage:
        who = caller.principal
        with self.store.read() as reader:
            sections = _Sections(reader, who.reach).by_urgency
            total = sum(each.size for each in sections)
            pages = max(1, math.ceil(total / _CARDS_A_PAGE))
            page = min(request.page, pages)
            offset = (page - 1) * _CARDS_A_PAGE
            cards = tuple(
                self._action_card(reader, who, each) if isinstance(each, Action) else self._task_card(reader, each)
                for each in _read(sections, offset, _CARDS_A_PAGE)
            )
            return InboxPage(cards=cards, page=page, pages=pages, first=offset + 1, total=total)

    @handles(INBOX_ACTION)
    def question(self, caller: Caller, request: ActionRef) -> InboxAction:
        with self.store.read() as reader:
            return self._action_card(reader, caller.principal, find_action(reader, request.action_id, caller.principal))

    def _shown(self, reader: Reader, task: Task) -> Task:
        if task.kind == "approval":  # its goal is the question, of which its record has only the start
            task = task.changed(goal=get_state(reader, task.id).spec.goal)
        return as_shown(self.reloader.current, reader, task, _STEPS_SHOWN)

    def _task_card(self, reader: Reader, task: Task) -> InboxTask:
        task = self._shown(reader, task)
        mission = task if task.kind == "mission" else None
        if task.mission_id:
            mission = self._shown(reader, get_task(reader, task.mission_id))
        checks = get_state(reader, mission.id).criteria.checks if mission else ()
        return InboxTask(task=task, mission=mission, checks=tuple(each.check.label for each in checks))

    def _action_card(self, reader: Reader, who: Principal, action: Action) -> InboxAction:
        services, task_id = self.reloader.current, action.task_id or action.snapshot_of
        declared, terms = services.gate.declaration_of(action.action), get_terms(reader, action.id)
        task = get_task(reader, task_id) if task_id and reaches_task(reader, who.reach, task_id) else None
        schema = {"properties": terms.editable, "required": list(action.action.parameters)}
        choices = _choices_of(who, action, terms)
        return InboxAction(
            action=action,
            description=declared.description if declared else "",
            choices=choices,
            input_schema={} if "edit" not in choices else schema if terms.editable or not declared else declared.schema,
            may_withdraw=action.status in UNCLAIMED and action.is_from(who) and who.may("submit"),
            awaits_dismissal=action.status not in NEEDS_A_PERSON and awaits_dismissal(reader, action.id),
            task=self._named(task) if task else None,
            backing=_summary_of(services.signer, action.receipt) if action.receipt and action.snapshot else None,
        )

    def _named(self, task: Task) -> NamedTask:
        goal = self.reloader.current.redactor.text(task.goal)  # before the cut, which could fall in a secret
        return NamedTask(id=task.id, title=title_of(goal), kind=task.kind, runner=task.runner, step=task.step)


@lru_cache(maxsize=256)  # a live page asks again at every event, and checking a signature is slow
def _summary_of(signer: Signer, digest: str) -> ReceiptSummary | None:
    if (receipt := signer.own_receipt(digest)) is None:
        return None
    checks = tuple(CheckSummary(label=each.label, outcome=each.outcome) for each in receipt.judgement.checks)
    return ReceiptSummary(verdict=receipt.judgement.verdict, checks=checks)


def _choices_of(who: Principal, action: Action, terms: Terms) -> tuple[Choice, ...]:
    if action.status != "waiting" or not who.may("decide") or action.is_from(who):
        return ()
    has_approved = any(map(who.goes_by, action.approvers))
    return tuple(each for each in terms.choices if each != "accept" or not has_approved)


def _waiting_for_a_person(reader: Reader, reach: Reach) -> list[Task]:
    """List the tasks that cannot go on without a person, oldest first. A mission's budget counts once."""
    waiting = list_tasks(reader, reach, ["waiting"])
    held = {(task.id, *task.part_of)[-1]: task for task in waiting if task.hold and task.hold.reason == "budget"}
    asking = (task for task in waiting if task.awaits_review or task.awaits_an_answer)
    return sorted([*asking, *held.values()], key=lambda task: task.created_at)
