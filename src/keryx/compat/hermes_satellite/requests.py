"""The handlers behind the `hermes-satellite` toolset, with the transcripts and stop callbacks that they send.

The work itself is an ordinary task, or a reply to one.
"""

import contextlib
import json
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa
from pydantic import JsonValue

from keryx.compat.hermes_satellite.operations import (
    SATELLITE_GET,
    SATELLITE_LIST,
    SATELLITE_SUBMIT,
    SATELLITE_TRANSCRIPT,
    RequestPage,
    RequestQuery,
    SessionExport,
    SessionRef,
    Submission,
)
from keryx.compat.hermes_satellite.records import (
    OPEN,
    CostSnapshot,
    Request,
    RequestStatus,
    RequestSummary,
    ends_that_fit,
)
from keryx.compat.services import CompatServices
from keryx.core.cost import Usage, total_usage
from keryx.core.documents import validate
from keryx.core.errors import KeryxError, NotFound
from keryx.core.events import Event
from keryx.core.files import write_atomically
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Reach
from keryx.core.records import shorten
from keryx.db.reach import Scope, in_reach
from keryx.db.schema import satellite_requests as requests
from keryx.db.schema import tasks
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.db.workflows import Workflows
from keryx.notify.outbox import OutboundMessage, check_callback, enqueue_message, post_callback
from keryx.runners.hermes import HermesRunnerConfig
from keryx.runners.hermes.profile import Profile
from keryx.tasks.commands import TaskCommands
from keryx.tasks.duplicate_calls import McpCall
from keryx.tasks.loop import TaskLoop
from keryx.tasks.operations import TaskRef, TaskReply, TaskRun
from keryx.tasks.queries import get_state, get_task, list_tool_calls
from keryx.tasks.records import Status, Task
from keryx.tasks.runner_input import assignment_of, task_folder
from keryx.tasks.state import TaskState
from keryx.tasks.visibility import seen_by
from keryx.transcripts.read import read_transcript
from keryx.transcripts.records import ToolCall
from keryx.verify.findings import Finding
from keryx.verify.records import Judgement

_PROMPT_LISTED = 200
_MOVES_A_REQUEST = ("attempt.started", "attempt.session", "task.finished", "task.failed", "task.cancelled")
_ENDINGS: dict[Status, RequestStatus] = {"finished": "completed", "failed": "failed", "cancelled": "cancelled"}
_MAX_TEXT = 20_000
_SUMMARY_CHARACTERS = 1_000
Message = dict[str, JsonValue]
Step = list[Message]
"""Messages that stay or go together, as a call and its result do."""


@dataclass(frozen=True)
class RequestHandlers:
    store: Store
    reloader: Reloader[CompatServices]
    commands: TaskCommands
    workflows: Workflows

    @handles(SATELLITE_SUBMIT)
    def submit(self, caller: Caller, asked: Submission) -> Request:
        call = McpCall.of(self.store, caller, "satellite", asked)
        config, parent, callback_url = self.reloader.reload().config, None, asked.callback_url
        if asked.parent_task_id:
            with self.store.read() as reader:
                parent = get_request(reader, asked.parent_task_id, caller.principal.reach)
                callback_url = callback_url or callback_url_of(reader, parent.task_id)
        if callback_url:
            check_callback(callback_url, config.callback_urls)
        made: list[Request] = []

        def record(transaction: Transaction, task: Task) -> None:
            request = Request(
                task_id=uuid.uuid4().hex[:12] if parent else task.id,
                keryx_task_id=task.id,
                parent_task_id=asked.parent_task_id,
                session_id=get_state(transaction, task.id).session_id,
                prompt=asked.prompt,
                caller=asked.caller,
                created_at=time.time(),
                first_attempt=len(task.attempts) + 1,
            )
            add_request(transaction, request, task.project, callback_url)
            made.append(request)

        if parent:
            reply = TaskReply(task_id=parent.keryx_task_id, message=asked.prompt)
            task = self.commands.reply(caller, reply, record, call)
        else:
            spec = {"goal": asked.prompt, "profile": asked.profile, **config.satellite.model_dump(mode="json")}
            task = self.commands.run(caller, validate(TaskRun, spec), record, call)
        if not task.repeated:
            return made[0]
        with self.store.read() as reader:
            first = requests_of_task(reader, task.id)[-1 if parent else 0]
        return self.get(caller, TaskRef(task_id=first.task_id)).changed(repeated=True)

    @handles(SATELLITE_GET)
    def get(self, caller: Caller, asked: TaskRef) -> Request:
        with self.store.read() as reader:
            request = get_request(reader, asked.task_id, caller.principal.reach)
            task = seen_by(
                caller.principal, reader, get_task(reader, request.keryx_task_id).changed(findings=request.findings)
            )
        return request.changed(findings=task.findings, waits_for=_waits_for(task) if request.status in OPEN else None)

    @handles(SATELLITE_LIST)
    def newest(self, caller: Caller, asked: RequestQuery) -> RequestPage:
        with self.store.read() as reader:
            found = list_requests(reader, caller.principal.reach, **asked.model_dump())
        redacted = self.reloader.current.redactor.text  # before the cut, which could fall inside a secret
        page = [RequestSummary(**{name: getattr(each, name) for name in RequestSummary.model_fields}) for each in found]
        return RequestPage(requests=tuple(each.changed(prompt=redacted(each.prompt)[:_PROMPT_LISTED]) for each in page))

    @handles(SATELLITE_TRANSCRIPT)
    def transcript(self, caller: Caller, asked: SessionRef) -> SessionExport:
        return export_session(self.reloader.current, asked.session_id, caller.principal.reach)

    def follow_event(self, transaction: Transaction, event: Event) -> None:
        """Keep a request in step with its task, and call its client back when it ends."""
        if (ended := _follow_task(transaction, event)) and callback_url_of(transaction, ended.task_id):
            message = OutboundMessage(kind="stop_event", to=ended.task_id, project=event.project)
            enqueue_message(self.workflows, transaction, message)

    def send_stop_event(self, request_id: str) -> None:
        services = self.reloader.current
        with self.store.read() as reader:
            request, url = get_request(reader, request_id, None), callback_url_of(reader, request_id)
            project = get_task(reader, request.keryx_task_id).project
        export = None
        with contextlib.suppress(KeryxError, OSError):  # the news of the end must go out all the same
            export = (
                export_session(services, request.session_id, Reach(project=project)) if request.session_id else None
            )
        event: Message = {
            "type": "event",
            "name": "stop",
            "taskId": request.task_id,
            "hermesSessionId": request.session_id,
            "status": request.status,
            "timestamp": int((request.completed_at or 0) * 1_000),
            "resultSummary": services.redactor.text(request.result or "")[:_SUMMARY_CHARACTERS],
            "transcriptPath": export.path if export else None,
            "evidenceTierAvailable": export.evidence_tier if export else "T0",
            "cost": request.latest_cost,
            "verdict": request.verdict,
            "confidence": request.confidence,
        }
        post_callback(url or "", services.config.callback_urls, json.dumps(services.redactor.json(event)))


class RequestLoop(TaskLoop):
    """The task loop for a Hermes Satellite client, which reads an agent's question in the result and replies."""

    @classmethod
    def handles(cls, reader: Reader, task: Task, state: TaskState) -> bool:
        return bool(requests_of_task(reader, task.id))

    def _question(self, task: Task, state: TaskState, judgement: Judgement) -> None:
        return None


def _waits_for(task: Task) -> str | None:
    if task.waiting_for:
        return f"a person to decide on an action: keryx action {task.waiting_for[0]}"
    if task.hold:
        return task.hold.message
    return f"a person's review: keryx review {task.id} pass|fail" if task.awaits_review else None


def _follow_task(transaction: Transaction, event: Event) -> Request | None:
    """Update the task's open request from this event. Returns the request if that has now ended."""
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
    """Make the note that the verdict is about the first request's checks, and not about the follow-up."""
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


def export_session(services: CompatServices, session_id: str, reach: Reach) -> SessionExport:
    with services.store.read() as reader:
        if not (found := list_requests(reader, reach, 1, session_id=session_id)):
            raise NotFound(f"no task has the session {session_id[:100]!r}")
        task, state = get_task(reader, found[0].keryx_task_id), get_state(reader, found[0].keryx_task_id)
        conversation = requests_of_task(reader, task.id)
    services.runners.learn_secrets(assignment_of(state))
    read = (
        _from_hermes(services, state, session_id) if state.imported else _from_tool_logs(services, task, conversation)
    )
    steps = [step for step in read if step]
    kept = ends_that_fit(steps, first=1)
    messages, truncated = [message for step in kept for message in step], len(kept) < len(steps)
    session = {"id": session_id, "session_id": session_id, "source": "keryx", "messages": messages}
    text = json.dumps(session, ensure_ascii=False) + "\n"
    write_atomically(path := task_folder(services.home, task.id) / "session.jsonl", text.encode())
    return SessionExport(
        session_id=session_id,
        path=str(path),
        evidence_tier="T1" if truncated else "T2",
        jsonl=text,
        truncated=truncated,
    )


def _from_tool_logs(services: CompatServices, task: Task, conversation: list[Request]) -> Iterator[Step]:
    """Build a transcript from the hub's tool logs, since the agent can rewrite Hermes's own record."""
    ends = [each.first_attempt for each in conversation[1:]] + [len(task.attempts) + 1]
    for request, end in zip(conversation, ends, strict=True):
        yield _said(services, "user", request.prompt)
        report = request.result
        for attempt in task.attempts[request.first_attempt - 1 : end - 1]:
            if attempt.reason == "reply" and attempt.number != request.first_attempt:  # made with `keryx reply`
                yield _said(services, "assistant", report)
                report = None
            with services.store.read() as reader:
                calls = list(list_tool_calls(reader, task.id, attempt.number))
            yield from (
                _called(services, call, f"call_{attempt.number}_{position}") for position, call in enumerate(calls)
            )
        yield _said(services, "assistant", report)


def _from_hermes(services: CompatServices, state: TaskState, session_id: str) -> Iterator[Step]:
    """Build an imported session's transcript from the profile's state.db, where Hermes Satellite left it."""
    runner = services.config.runners[state.spec.runner]
    configured = runner.hermes_home if isinstance(runner, HermesRunnerConfig) else None
    home = configured or Path(state.toolchain.hermes_home or "~/.hermes").expanduser()
    transcript = read_transcript(Profile.find(home, state.spec.profile).folder / "state.db", session_id)
    yield _said(services, "user", transcript.goal)
    yield from (_called(services, call, f"call_{position}") for position, call in enumerate(transcript.calls))
    yield _said(services, "assistant", transcript.report)


def _said(services: CompatServices, role: str, text: str | None) -> Step:
    return [{"role": role, "content": shorten(services.redactor.text(text), _MAX_TEXT)}] if text else []


def _called(services: CompatServices, call: ToolCall, spare_id: str) -> Step:
    def cut(value: JsonValue) -> JsonValue:
        return shorten(value, _MAX_TEXT) if isinstance(value, str) else value

    call = ToolCall.model_validate(services.redactor.json(call.model_dump(mode="json")))
    call_id, output = call.id or spare_id, cut(call.output)
    if call.exit_code is not None or call.status != "ok":
        output = json.dumps({"output": output, "exit_code": call.exit_code, "status": call.status}, ensure_ascii=False)
    arguments = json.dumps({name: cut(value) for name, value in call.arguments.items()}, ensure_ascii=False)
    asked: Message = {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": call_id, "tool_name": call.name, "content": output},
    ]


def get_request(reader: Reader, request_id: str, scope: Scope) -> Request:
    if found := _newest_requests(reader, [requests.c.id == request_id, in_reach(requests, scope)], 1):
        return found[0]
    raise NotFound(f"Task not found: {request_id[:100]}")


def list_requests(
    reader: Reader, scope: Scope, limit: int, *, status: str = "", session_id: str = "", with_session: bool = False
) -> list[Request]:
    """List the matching requests, newest first."""
    conditions = [in_reach(requests, scope)]
    if status:
        conditions.append(requests.c.status == status)
    if session_id:
        conditions.append(requests.c.session_id == session_id)
    if with_session:
        conditions.append(requests.c.session_id.is_not(None))
    return _newest_requests(reader, conditions, limit)


def requests_of_task(reader: Reader, task_id: str) -> list[Request]:
    """List a task's requests, oldest first."""
    return _newest_requests(reader, [requests.c.task_id == task_id], None)[::-1]


def open_request_of(reader: Reader, task_id: str) -> Request | None:
    """Return the task's open request. It has at most one, since a running task takes no reply."""
    return next(iter(_newest_requests(reader, [requests.c.task_id == task_id, requests.c.status.in_(OPEN)], 1)), None)


def callback_url_of(reader: Reader, request_id: str) -> str | None:
    """Return a request's callback address. It may hold a secret, so it is stored apart from the readable request."""
    return reader.connection.scalars(sa.select(requests.c.callback_url).where(requests.c.id == request_id)).first()


def is_id_taken(reader: Reader, wanted: str) -> bool:
    holders = sa.union(*(sa.select(table.c.id).where(table.c.id == wanted) for table in (tasks, requests)))
    return reader.connection.scalar(holders) is not None


def _newest_requests(reader: Reader, conditions: list[sa.ColumnElement[bool]], limit: int | None) -> list[Request]:
    query = sa.select(requests.c.request).where(*conditions).order_by(requests.c.created_at.desc()).limit(limit)
    return [Request.model_validate_json(row) for row in reader.connection.scalars(query)]


def add_request(transaction: Transaction, request: Request, project: str, callback_url: str | None) -> None:
    row = {"id": request.task_id, "project": project, "task_id": request.keryx_task_id, **_changeable(request)}
    transaction.connection.execute(
        requests.insert().values(**row, callback_url=callback_url, created_at=request.created_at)
    )


def save_request(transaction: Transaction, request: Request) -> None:
    transaction.connection.execute(
        requests.update().where(requests.c.id == request.task_id).values(_changeable(request))
    )


def _changeable(request: Request) -> dict[str, str | None]:
    return {"status": request.status, "session_id": request.session_id, "request": request.model_dump_json()}
