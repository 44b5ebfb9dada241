"""Keeping a Satellite request in step with its task, until the request ends."""

from keryx.model.bridge import CostSnapshot, Request, RequestStatus
from keryx.model.cost import Usage, total_usage
from keryx.model.event import Event
from keryx.model.task import Status, Task
from keryx.model.verdict import Finding
from keryx.store import Transaction
from keryx.store._bridge import open_request_of, requests_of_task, save_request
from keryx.store._tasks import get_task

_MOVES_A_REQUEST = ("attempt.started", "attempt.session", "task.finished", "task.failed", "task.cancelled")
_ENDINGS: dict[Status, RequestStatus] = {"finished": "completed", "failed": "failed", "cancelled": "cancelled"}


def follow_task(transaction: Transaction, event: Event) -> Request | None:
    """Returns the request that this event ends, if there is one."""
    if event.kind not in _MOVES_A_REQUEST or not (request := open_request_of(transaction, event.task_id or "")):
        return None
    task = get_task(transaction, request.keryx_task_id)
    if own := task.attempts[request.first_attempt - 1 :]:
        request = request.changed(
            status="running",
            started_at=own[0].started_at.timestamp(),
            session_id=own[-1].session_id or request.session_id,
        )
    if task.status in _ENDINGS:
        request = _ended(request, task, requests_of_task(transaction, task.id))
    save_request(transaction, request)
    return request if task.status in _ENDINGS else None


def _ended(request: Request, task: Task, conversation: list[Request]) -> Request:
    caveats = [_caveat(conversation[0])] if request.parent_task_id and task.verdict else []
    return request.changed(
        status=_ENDINGS[task.status],
        completed_at=task.updated_at.timestamp(),
        result=task.report if task.status == "finished" else None,
        error=task.error,
        verdict=task.verdict,
        findings=(*task.findings, *caveats),
        evidence=task.evidence or "none",
        costs=(_snapshot(request, task, len(conversation) - 1),) if request.session_id else (),
    )


def _caveat(first: Request) -> Finding:
    """A client takes this verdict to be about its follow-up."""
    message = f"The verdict is about the checks of {first.task_id}, and not about what else the follow-up asked for."
    return Finding(kind="follow_up", message=message, effect="notes")


def _snapshot(request: Request, task: Task, loop_index: int) -> CostSnapshot:
    usage = total_usage(each.usage for each in task.attempts if each.usage)
    said = usage or Usage()
    return CostSnapshot(
        task_id=request.task_id,
        hermes_session_id=request.session_id,
        loop_index=loop_index,
        provider=said.provider,
        model=said.model,
        prompt_tokens=usage.input_tokens if usage else None,
        completion_tokens=usage.output_tokens if usage else None,
        total_tokens=task.cost.tokens,
        estimated_usd=task.cost.usd,
        expensive_tools_used=("delegate_task",) * said.delegated + ("moa",) * (said.provider == "moa"),
        cost_source=said.cost_source,
        billing_provider=said.provider,
        billing_mode=said.billing_mode,
        cost_unreconciled=task.cost.basis == "unknown",
        captured_at=task.updated_at.replace(microsecond=0),
        basis=task.cost.basis,
    )
