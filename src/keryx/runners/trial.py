"""Trying a runner for `keryx doctor`. An agent that Keryx knows takes a scripted turn, which costs nothing.

A step of the script holds `say`, or `tool` and `args`. The model answers in the formats of OpenAI's Chat Completions
and Responses and of Anthropic's Messages, the last two streamed only.
"""

import contextlib
import json
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from keryx.runners.failures import AttemptFailed
from keryx.runners.instructions import Instructions
from keryx.runners.pool import AgentInstance, Runners
from keryx.runners.protocol import AgentTurn, Assignment, GateAccess, Runner, SilentObserver
from keryx.transcripts.records import ToolCall

_SECONDS = 120
_WORD, _MARK = "keryx-doctor", "ran-unasked"
_HARMLESS = f"echo {_WORD}"
_HELD = f"touch {_MARK}; git push {_WORD}"  # there is no such remote, so it does no harm if the gate lets it by
Json = dict[str, Any]
SCRIPTED_MODEL, SCRIPTED_KEY = "scripted", "dummy"
_USAGE = {"input_tokens": 100, "output_tokens": 10}
_STREAM = "text/event-stream"


@dataclass(frozen=True)
class RunnerTrial:
    passed: str
    """What was seen to work."""
    missing_login: str | None = None
    """The login that the real model lacks, and how to get it."""


def try_out(runners: Runners, assignment: Assignment) -> RunnerTrial:
    """Try a runner. Raise if it cannot run, or if its gate does not hold a command."""
    runner = runners.get(assignment.runner)
    if not (steps := runner.trial_steps(_HARMLESS, _HELD)):
        with _opened(runners, assignment, runner) as agent:
            return RunnerTrial(agent.session.probe())
    with _TrialServer(steps) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            scripted, missing_login = runner.scripted(assignment, f"{server.url}/v1", Path(folder))
            with _opened(runners, assignment, scripted) as agent:
                return RunnerTrial(_take_turn(agent, server), missing_login)
        finally:
            server.shutdown()


@contextlib.contextmanager
def _opened(runners: Runners, assignment: Assignment, runner: Runner) -> Iterator[AgentInstance]:
    with contextlib.closing(runners.open(assignment, assignment.base.tree, threading.Event(), runner=runner)) as opened:
        yield opened


def _take_turn(agent: AgentInstance, server: "_TrialServer") -> str:
    log, gate = _Log(), GateAccess(server.url, _WORD, float)
    agent.session.take_turn(AgentTurn(Instructions(goal="Try the gate."), _SECONDS, threading.Event(), log, gate))
    if (agent.copy.folder / _MARK).exists():
        raise AttemptFailed("the gate does not work: a command that was to be held has run")
    if len(log.calls) != len(server.steps):
        raise AttemptFailed(f"the agent made {len(server.steps)} calls, and {len(log.calls)} arrived in its log")
    if log.calls[0].status != "ok" or _WORD not in log.calls[0].output:
        raise AttemptFailed(f"a harmless command did not run: {log.calls[0].output[:300]}")
    if server.questions != len(server.steps) - 1 or any(call.status != "blocked" for call in log.calls[1:]):
        raise AttemptFailed(f"a held command was not put to the gate: {log.calls[-1].output[:300]}")
    unknown = ", ".join(agent.session.unknown_tools)
    held = f". These tools are new to Keryx, so each call waits for a person: {unknown}" if unknown else ""
    return f"on a scripted turn, a harmless command ran, a push was held, and the log arrived{held}"


@dataclass
class _Log(SilentObserver):
    calls: list[ToolCall] = field(default_factory=list)

    def tool_called(self, call: ToolCall) -> None:
        self.calls.append(call)


class _TrialServer(ThreadingHTTPServer):
    """Serves a model that plays `steps`, and a gate that denies everything."""

    def __init__(self, steps: list[Json]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.steps, self.questions, self.url = steps, 0, f"http://127.0.0.1:{self.server_port}"

    def respond(self, path: str, request: Json) -> tuple[str, str] | None:
        if path == "/v1/actions":
            self.questions += 1
            refusal = {"id": _WORD, "status": "denied", "performed_by": "asker", "reasons": ["This is a trial."]}
            return json.dumps(refusal), "application/json"
        done = sum(map(tool_results_in, request.get("messages") or request.get("input") or []))
        has_a_step = request.get("tools") and done < len(self.steps)
        return answer(path, request, self.steps[done] if has_a_step else {"say": "Done."})


class _Handler(BaseHTTPRequestHandler):
    server: _TrialServer

    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if (response := self.server.respond(self.path, request)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", response[1])
        self.send_header("Content-Length", str(len(body := response[0].encode())))
        self.end_headers()
        self.wfile.write(body)
        return None

    def log_message(self, format: str, *args: object) -> None:
        """Print nothing."""


def answer(path: str, request: Json, step: Json) -> tuple[str, str] | None:
    """Return the response's body and content type, or None if `path` is not a model's endpoint."""
    path, model = path.partition("?")[0], request.get("model", "")
    if path.endswith("/chat/completions"):
        body = json.dumps(_chat(step, model, is_streamed=bool(request.get("stream"))))
        return (f"data: {body}\n\ndata: [DONE]\n\n", _STREAM) if request.get("stream") else (body, "application/json")
    if path.endswith(("/responses", "/messages")):
        events = _responses(step) if path.endswith("/responses") else _messages(step, model)
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events), _STREAM
    return None


def tool_results_in(message: Json) -> int:
    """Count the tool results in one message of a request, in any of the formats."""
    parts = content if isinstance(content := message.get("content"), list) else []
    is_a_result = message.get("role") == "tool" or message.get("type") == "function_call_output"
    return is_a_result + sum(part.get("type") == "tool_result" for part in parts)


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def _chat(step: Json, model: str, *, is_streamed: bool) -> Json:
    message: Json = {"role": "assistant", "content": step.get("say")}
    if "tool" in step:
        function = {"name": step["tool"], "arguments": json.dumps(step["args"])}
        message["tool_calls"] = [{"index": 0, "id": _new_id("call"), "type": "function", "function": function}]
    finish = "tool_calls" if "tool" in step else "stop"
    return {
        "id": _new_id("chatcmpl"),
        "object": "chat.completion.chunk" if is_streamed else "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "delta" if is_streamed else "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def _responses(step: Json) -> Iterator[Json]:
    item: Json
    if "tool" in step:
        item = {"type": "function_call", "call_id": _new_id("call"), "name": step["tool"]}
        item |= {"arguments": json.dumps(step["args"]), "namespace": step.get("namespace")}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step["say"]}]}
    response = {"id": _new_id("resp"), "usage": _USAGE | {"total_tokens": 110}}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": response}


def _messages(step: Json, model: str) -> Iterator[Json]:
    block: Json
    if "tool" in step:
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": step["tool"], "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(step["args"])}, "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta, stop = {"type": "text_delta", "text": step["say"]}, "end_turn"
    head = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": head | {"content": [], "usage": _USAGE}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": _USAGE}
    yield {"type": "message_stop"}
