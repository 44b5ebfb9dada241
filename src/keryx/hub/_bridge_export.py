"""What leaves the hub for a Satellite client as a document: a session's transcript, and the callback."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import JsonValue

from keryx.gate import post_callback
from keryx.hermes import Profile
from keryx.hub._case import assignment_of
from keryx.hub._kit import Kit
from keryx.model.bridge import Request, ends_that_fit
from keryx.model.errors import KeryxError, NotFound
from keryx.model.files import write_atomically
from keryx.model.reach import Reach
from keryx.model.record import shorten
from keryx.model.runner_config import HermesRunnerConfig
from keryx.model.task import Task
from keryx.model.transcript import ToolCall
from keryx.model.work import Work
from keryx.operations.bridge import SessionExport
from keryx.store import Store
from keryx.store._bridge import callback_url_of, get_request, list_requests, requests_of_task
from keryx.store._tasks import get_state, get_task
from keryx.store._tool_calls import list_tool_calls
from keryx.transcripts import read_transcript

_MAX_TEXT = 20_000
_SUMMARY_CHARACTERS = 1_000
Message = dict[str, JsonValue]
Step = list[Message]
"""Messages that stay or go together, as a call and its result do."""


def export_session(kit: Kit, store: Store, session_id: str, reach: Reach) -> SessionExport:
    with store.read() as reader:
        if not (found := list_requests(reader, reach, 1, session_id=session_id)):
            raise NotFound(f"no task has the session {session_id[:100]!r}")
        task, work = get_task(reader, found[0].keryx_task_id), get_state(reader, found[0].keryx_task_id)
        conversation = requests_of_task(reader, task.id)
    kit.runners.learn_secrets(assignment_of(work))
    read = _from_hermes(kit, work, session_id) if work.imported else _from_tool_logs(kit, task, conversation)
    steps = [step for step in read if step]
    kept = ends_that_fit(steps, first=1)
    messages, truncated = [message for step in kept for message in step], len(kept) < len(steps)
    session = {"id": session_id, "session_id": session_id, "source": "keryx", "messages": messages}
    text = json.dumps(session, ensure_ascii=False) + "\n"
    write_atomically(path := kit.task_folder(task.id) / "session.jsonl", text.encode())
    return SessionExport(
        session_id=session_id,
        path=str(path),
        evidence_tier="T1" if truncated else "T2",
        jsonl=text,
        truncated=truncated,
    )


def send_stop_event(kit: Kit, store: Store, request_id: str) -> None:
    with store.read() as reader:
        request, url = get_request(reader, request_id, None), callback_url_of(reader, request_id)
        project = get_task(reader, request.keryx_task_id).project
    export = None
    with contextlib.suppress(KeryxError, OSError):  # the news of the end must go out all the same
        export = export_session(kit, store, request.session_id, Reach(project=project)) if request.session_id else None
    event: Message = {
        "type": "event",
        "name": "stop",
        "taskId": request.task_id,
        "hermesSessionId": request.session_id,
        "status": request.status,
        "timestamp": int((request.completed_at or 0) * 1_000),
        "resultSummary": kit.redactor.text(request.result or "")[:_SUMMARY_CHARACTERS],
        "transcriptPath": export.path if export else None,
        "evidenceTierAvailable": export.evidence_tier if export else "T0",
        "cost": request.latest_cost,
        "verdict": request.verdict,
        "confidence": request.confidence,
    }
    post_callback(url or "", kit.config.callback_urls, json.dumps(kit.redactor.json(event)))


def _from_tool_logs(kit: Kit, task: Task, conversation: list[Request]) -> Iterator[Step]:
    """The hub's own record. Hermes's is a file that the agent can rewrite."""
    ends = [each.first_attempt for each in conversation[1:]] + [len(task.attempts) + 1]
    for request, end in zip(conversation, ends, strict=True):
        yield _said(kit, "user", request.prompt)
        report = request.result
        for attempt in task.attempts[request.first_attempt - 1 : end - 1]:
            if attempt.reason == "reply" and attempt.number != request.first_attempt:  # made with `keryx reply`
                yield _said(kit, "assistant", report)
                report = None
            with kit.store.read() as reader:
                calls = list(list_tool_calls(reader, task.id, attempt.number))
            yield from (_called(kit, call, f"call_{attempt.number}_{position}") for position, call in enumerate(calls))
        yield _said(kit, "assistant", report)


def _from_hermes(kit: Kit, work: Work, session_id: str) -> Iterator[Step]:
    """An imported session is where Satellite left it: in the profile's own state.db."""
    runner = kit.config.runners[work.spec.runner]
    configured = runner.hermes_home if isinstance(runner, HermesRunnerConfig) else None
    home = configured or Path(work.toolchain.hermes_home or "~/.hermes").expanduser()
    transcript = read_transcript(Profile.find(home, work.spec.profile).folder / "state.db", session_id)
    yield _said(kit, "user", transcript.goal)
    yield from (_called(kit, call, f"call_{position}") for position, call in enumerate(transcript.calls))
    yield _said(kit, "assistant", transcript.report)


def _said(kit: Kit, role: str, text: str | None) -> Step:
    return [{"role": role, "content": shorten(kit.redactor.text(text), _MAX_TEXT)}] if text else []


def _called(kit: Kit, call: ToolCall, spare_id: str) -> Step:
    def cut(value: JsonValue) -> JsonValue:
        return shorten(value, _MAX_TEXT) if isinstance(value, str) else value

    call = ToolCall.model_validate(kit.redactor.json(call.model_dump(mode="json")))
    call_id, output = call.id or spare_id, cut(call.output)
    if call.exit_code is not None or call.status != "ok":
        output = json.dumps({"output": output, "exit_code": call.exit_code, "status": call.status}, ensure_ascii=False)
    arguments = json.dumps({name: cut(value) for name, value in call.arguments.items()}, ensure_ascii=False)
    asked: Message = {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": call_id, "tool_name": call.name, "content": output},
    ]
