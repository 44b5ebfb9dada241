"""Trying a runner for `keryx doctor`. An agent that Keryx knows takes a scripted turn, which costs nothing."""

import contextlib
import json
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from keryx.runners.failures import AttemptFailed
from keryx.runners.pool import AgentInstance, Runners
from keryx.runners.protocol import AgentTurn, Assignment, GateAccess, Runner, SilentObserver
from keryx.runners.scripted import Json, answer, tool_results_in
from keryx.transcripts.records import ToolCall

_SECONDS = 120
_WORD, _MARK = "keryx-doctor", "ran-unasked"
_HARMLESS = f"echo {_WORD}"
_HELD = f"touch {_MARK}; git push {_WORD}"  # there is no such remote, so it does no harm if the gate lets it by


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
    agent.session.take_turn(AgentTurn("Try the gate.", "", "", False, {}, _SECONDS, threading.Event(), log, gate))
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
