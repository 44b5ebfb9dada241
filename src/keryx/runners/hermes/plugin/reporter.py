"""Telling the hub what happens in a task.

ACP shortens tool results and passes a model error off as an answer, so the hub hears both from
here: JSON lines on a socket that it handed to the process. Commands that Hermes starts do not
inherit that socket.
"""

import contextlib
import importlib
import json
import os
import socket
import sqlite3
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .tools import kind_of, name_of

_MAX_TEXT = 250_000
_COLUMNS = (
    "input_tokens + output_tokens + cache_read_tokens + cache_write_tokens, "
    "coalesce(nullif(actual_cost_usd, 0), estimated_cost_usd, 0), cost_status, "
    "input_tokens, output_tokens, model, billing_provider, billing_mode, cost_source"
)
_NAMES = ("model", "provider", "billing_mode", "cost_source")


def _bounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _bounded(item) for key, item in value.items()}
    if isinstance(value, str):
        half = _MAX_TEXT // 2
        text = value if len(value) <= _MAX_TEXT else f"{value[:half]}\n[... left out ...]\n{value[-half:]}"
        return text.encode(errors="replace").decode()
    return value


class _Spend:
    """Works out what was added to the running totals that Hermes keeps in state.db."""

    def __init__(self, subagents: set[str]) -> None:
        self._subagents = subagents
        self._sessions: set[str] = set()
        self._reported: dict[tuple[str, str], tuple[int, float, int, int]] = {}

    def follow(self, session: str) -> None:
        """Start counting a session. What it has spent so far belongs to an earlier process."""
        if session not in self._sessions:
            self._sessions.add(session)
            self._added({session})

    def added(self, session: str = "") -> list[dict[str, Any]]:
        self._sessions.add(session)
        return self._added(self._sessions)

    def _added(self, sessions: set[str]) -> list[dict[str, Any]]:
        added = []
        with contextlib.closing(sqlite3.connect(Path(os.environ["HERMES_HOME"], "state.db"), timeout=10)) as db:
            db.execute("BEGIN")  # Hermes writes from a thread, and a call must not show in one table only
            for session in sessions:
                for route, tokens, usd, status, read, written, *names in self._totals(db, session):
                    old_tokens, old_usd, old_read, old_written = self._reported.get((session, route), (0, 0.0, 0, 0))
                    self._reported[session, route] = (tokens, usd, read, written)
                    if tokens > old_tokens:
                        cost = {"tokens": tokens - old_tokens, "usd": max(0.0, usd - old_usd), "status": status}
                        usage = {
                            **{key: str(name)[:200] for key, name in zip(_NAMES, names, strict=True) if name},
                            "input_tokens": max(0, read - old_read),
                            "output_tokens": max(0, written - old_written),
                            "delegated": session in self._subagents,
                        }
                        added.append({**cost, "usage": usage})
        return added

    @staticmethod
    def _totals(db: sqlite3.Connection, session: str) -> list[Any]:
        """Return a session's totals, by model where Hermes has that table, which includes calls such as compression."""
        route = "model || '/' || billing_provider || billing_base_url || billing_mode || '/' || task"
        if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'session_model_usage'").fetchall():
            by_model = f"SELECT {route}, {_COLUMNS} FROM session_model_usage WHERE session_id = ?"
            if rows := db.execute(by_model, [session]).fetchall():
                return rows
        return db.execute(f"SELECT '', {_COLUMNS} FROM sessions WHERE id = ?", [session]).fetchall()


class Reporter:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._lock = threading.RLock()  # subagents call hooks from threads of their own; guards channel and spend
        self._subagents: set[str] = set()
        self._unfinished: set[str] = set()
        self._spend = _Spend(self._subagents)
        self._judged: set[str] = set()
        self._replies: list[str] = []
        """Those of a person that were sent to the running turn, and that the model has not yet been given."""
        self._offered: list[str] = []
        self._modules_at_first_turn: set[str] = set()

    def send(self, kind: str, **fields: Any) -> None:
        with self._lock:
            self._channel.sendall(json.dumps({"type": kind, **_bounded(fields)}, default=str).encode() + b"\n")

    def send_spend(self, session: str = "") -> None:
        with self._lock:
            try:
                added = self._spend.added(session)
            except sqlite3.Error:
                added = [{"tokens": 0, "usd": 0.0, "status": "unknown"}]
            for each in added:
                self.send("spend", **each)

    def listen(self, take_terms: Callable[[dict[str, Any]], None]) -> None:
        """Answer each line from the hub, which then knows that it has heard everything before it."""
        for line in self._channel.makefile("rb"):
            message = json.loads(line)
            if "terms" in message:
                self._replies.clear()
                take_terms(message["terms"])
                self._modules_at_first_turn = self._modules_at_first_turn or set(sys.modules)
            elif "load" in message:
                for name in message["load"]:
                    with contextlib.suppress(Exception):
                        importlib.import_module(name)
            elif "reply" in message:
                self._replies.append(message["reply"])
            else:
                self.send_spend()
            self.send("flushed")

    def judged(self, call_id: str, tool: str, arguments: Any, refusal: str | None, fault: str | None) -> bool:
        """Record that the guard saw a call. Return False if the hub can no longer be told."""
        is_first = not self._judged
        self._judged.add(call_id)
        try:
            if is_first:  # so no command of the agent's has had a say in it
                self.send(
                    "loaded", names=[name for name in list(sys.modules) if name not in self._modules_at_first_turn]
                )
            if refusal and not call_id:
                self._send_call("", tool, arguments, {"error": refusal}, "")
            if fault:
                self.send("fault", text=fault)
            else:
                self.send("refused" if refusal else "cleared", id=call_id, name=tool)
        except OSError:
            return False
        return True

    def llm_request(self, request: dict[str, Any], session_id: str = "", **_: Any) -> None:
        """Tell the hub which tools this Hermes offers, and which replies have reached the model."""
        if session_id in self._subagents:
            return
        if (offered := sorted(map(name_of, request.get("tools") or ()))) and offered != self._offered:
            self._offered = offered
            self.send("unknown_tools", names=[name for name in offered if not kind_of(name, in_task=True)])
        if self._replies:
            latest = json.dumps((request.get("messages") or request.get("input") or [])[-3:], default=str)
            for reply in [each for each in self._replies if json.dumps(each.strip())[1:-1] in latest]:
                self._replies.remove(reply)
                self.send("reply_read", text=reply)

    def tool_execution(self, tool_name: str, args: Any, next_call: Callable[[Any], Any], **more: Any) -> Any:
        """Report the calls that a script makes. They have no id, and newer Hermes fires no hook after them."""
        result = next_call(args)
        if not more.get("tool_call_id"):
            self._send_call("", tool_name, args, result, str(more.get("session_id") or ""))
        return result

    def pre_llm_call(self, session_id: str = "", **_: Any) -> None:
        with self._lock:
            self._spend.follow(session_id)

    def post_api_request(self, session_id: str = "", **_: Any) -> None:
        self.send_spend(session_id)
        self._unfinished.discard(session_id)
        self.send("model_answered", subagent=session_id in self._subagents)

    def api_request_error(self, session_id: str = "", status_code: Any = None, error: Any = None, **_: Any) -> None:
        message = str((error or {}).get("message") or "no message")
        text = message if not status_code or str(status_code) in message else f"HTTP {status_code}: {message}"
        self._unfinished.add(session_id)
        self.send("model_error", text=text, subagent=session_id in self._subagents)

    def post_llm_call(self, session_id: str = "", assistant_response: Any = "", **_: Any) -> None:
        self.send("report", text=str(assistant_response), subagent=session_id in self._subagents)

    def post_tool_call(self, tool_name: str = "", args: Any = None, result: Any = "", **more: Any) -> None:
        if call_id := more.get("tool_call_id"):
            self._send_call(str(call_id), tool_name, args, result, str(more.get("session_id") or ""))

    def _send_call(self, call_id: str, name: str, arguments: Any, result: Any, session: str) -> None:
        text = result if isinstance(result, str) else json.dumps(result, default=str)
        call = {"id": call_id, "name": name, "arguments": arguments or {}, "text": text}
        self.send("tool", subagent=session in self._subagents, unjudged=call_id not in self._judged, **call)

    def subagent_start(self, child_session_id: str = "", **_: Any) -> None:
        self._subagents.add(child_session_id)
        self.send("subagent_started", id=str(child_session_id))

    def subagent_stop(self, child_session_id: str = "", child_status: Any = "completed", **more: Any) -> None:
        """Report a subagent's end. Hermes calls it `completed` even after an error or at its limit of steps."""
        is_done = child_status == "completed" and child_session_id not in self._unfinished
        self.send(
            "subagent_stopped",
            id=str(child_session_id),
            status="completed" if is_done else "failed",
            text=str(more.get("child_summary") or ""),
            subagent=more.get("parent_session_id") in self._subagents,
        )

    def on_session_end(self, session_id: str = "", completed: bool = True, **_: Any) -> None:
        """Report a turn that hit the limit of steps, at which Hermes has the model sum up as if all were well."""
        if not completed:
            self._unfinished.add(session_id)
            self.send("out_of_steps", subagent=session_id in self._subagents)


HOOKS = (
    "pre_llm_call", "post_api_request", "api_request_error", "post_llm_call", "post_tool_call", "subagent_start",
    "subagent_stop", "on_session_end",
)  # fmt: skip
