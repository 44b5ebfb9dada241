"""The documents sent to a Hermes Satellite client: a session's transcript, and the stop callback."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import JsonValue

from keryx.compat.hermes_satellite.operations import SessionExport
from keryx.compat.hermes_satellite.queries import callback_url_of, get_request, list_requests, requests_of_task
from keryx.compat.hermes_satellite.records import Request, ends_that_fit
from keryx.compat.services import CompatServices
from keryx.core.errors import KeryxError, NotFound
from keryx.core.files import write_atomically
from keryx.core.principals import Reach
from keryx.core.records import shorten
from keryx.db.store import Store
from keryx.notify.senders import post_callback
from keryx.runners.hermes import HermesRunnerConfig
from keryx.runners.hermes.profile import Profile
from keryx.tasks.queries import get_state, get_task, list_tool_calls
from keryx.tasks.records import Task
from keryx.tasks.runner_input import assignment_of, task_folder
from keryx.tasks.state import TaskState
from keryx.transcripts.read import read_transcript
from keryx.transcripts.records import ToolCall

_MAX_TEXT = 20_000
_SUMMARY_CHARACTERS = 1_000
Message = dict[str, JsonValue]
Step = list[Message]
"""Messages that stay or go together, as a call and its result do."""


def export_session(services: CompatServices, store: Store, session_id: str, reach: Reach) -> SessionExport:
    with store.read() as reader:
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


def send_stop_event(services: CompatServices, store: Store, request_id: str) -> None:
    with store.read() as reader:
        request, url = get_request(reader, request_id, None), callback_url_of(reader, request_id)
        project = get_task(reader, request.keryx_task_id).project
    export = None
    with contextlib.suppress(KeryxError, OSError):  # the news of the end must go out all the same
        export = (
            export_session(services, store, request.session_id, Reach(project=project)) if request.session_id else None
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
