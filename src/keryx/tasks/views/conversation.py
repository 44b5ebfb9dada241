"""A task's conversation: what each attempt reported, what Keryx found, and what people replied."""

import functools
from dataclasses import dataclass

from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.db.store import Store
from keryx.tasks.queries import find_task, get_state
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.tasks.views.change import result_before
from keryx.tasks.views.task_operations import TASK_CONVERSATION, Conversation, ConversationQuery, Exchange
from keryx.verify.claims.typed_list import without_list
from keryx.verify.findings import Finding
from keryx.verify.receipts import Signer

_FINDINGS_SHOWN = 20


@dataclass(frozen=True)
class ConversationViews:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(TASK_CONVERSATION)
    def conversation(self, caller: Caller, request: ConversationQuery) -> Conversation:
        with self.store.read() as reader:
            task = find_task(reader, request.task_id, caller.principal.reach)
            state = get_state(reader, task.id)
        numbers = range(len(task.attempts) + 1)
        if request.attempts and request.attempts < len(task.attempts):
            numbers = numbers[-request.attempts :]
        signer = self.reloader.current.signer
        return Conversation(exchanges=tuple(_exchange(signer, task, state, number) for number in numbers))


def _exchange(signer: Signer, task: Task, state: TaskState, number: int) -> Exchange:
    messages = [each for each in state.messages if each.attempt == number]
    replies = tuple(each for each in messages if each.by)
    if number == 0:
        return Exchange(attempt=0, replies=replies)
    attempt, before = task.attempts[number - 1], result_before(task, number)
    report = next((without_list(each.text) for each in messages if each.by is None), None)
    during = sum(attempt.ended_at is None or each.at < attempt.ended_at for each in replies)
    has_files = task.has_own_agent and not task.pruned and attempt.result is not None
    return Exchange(
        attempt=number,
        report=report or (task.report if number == len(task.attempts) else None),
        findings=_findings(signer, attempt.receipt) if attempt.receipt else (),
        changed_files=has_files and attempt.result != (attempt.base or state.base.tree),
        can_stand_alone=has_files and before not in (None, attempt.result),
        interruptions=replies[:during],
        replies=replies[during:],
    )


@functools.lru_cache(maxsize=256)  # a live page asks again at every event
def _findings(signer: Signer, digest: str) -> tuple[Finding, ...]:
    receipt = signer.own_receipt(digest)
    findings = receipt.judgement.findings if receipt else ()
    return tuple(each for each in findings if each.effect != "notes")[:_FINDINGS_SHOWN]
