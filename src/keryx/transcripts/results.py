"""Pairs tool calls with their results, given as Hermes's JSON or as the text that the model saw."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from keryx.core.errors import InvalidInput
from keryx.core.records import printable
from keryx.transcripts.parsing import (
    EDGE,
    Object,
    Status,
    as_integer,
    as_object,
    as_text,
    cleaned,
    embedded,
    is_refusal,
    stated_exit_code,
    tool_call,
)
from keryx.transcripts.records import ToolCall, Transcript

_EXIT_KEYS = ("returncode", "exit_code", "exitCode", "return_code")
_OUTPUT_KEYS = ("output", "output_head", "output_tail", "stdout", "stderr", "exception_info", "error")
_TOOL_ERROR = re.compile(r"<tool_use_error>|Error\b|Could not find|Validation failed", re.IGNORECASE)
_WRAPPER_START, _WRAPPER_END = "<untrusted_tool_result", "</untrusted_tool_result>"
_WAITING_OR_DENIED = ("blocked", "pending_approval", "approval_required")
_REFUSAL = re.compile(
    r"\W*(?:blocked|denied|(?:command|write|edit approval|tool '[^']{0,200}') denied|refusing to)\b",
    re.IGNORECASE,
)


def hermes_call(call_id: str, name: str, arguments: Mapping[str, Any], result: str) -> ToolCall:
    """Build a call from its Hermes result. An empty `result` means that none was recorded.

    A plugin's refusal reaches the log as a bare error. It counts as `blocked` when its message starts
    with "Blocked" or "Denied", and for `terminal`, whose own errors always carry an exit code.
    """
    call_id, name, text = printable(call_id), printable(name), _unwrapped(printable(result))
    try:
        given = as_object(cleaned(dict(arguments)))
    except InvalidInput:
        given = {key: printable(value) for key, value in arguments.items() if isinstance(value, str)}
    fields, _hints = embedded(text)
    if not isinstance(fields, dict):
        return tool_call(call_id, name, given, text, _plain_status(text))

    status = _status(name, fields)
    exit_code = as_integer(fields.get("exit_code"))
    if given.get("background") is True and status == "ok":
        # The zero says that the process started, not how it ended.
        status, exit_code = "unknown", None
    if status == "error" and exit_code == 0:
        exit_code = None
    call = tool_call(call_id, name, given, _output(fields, text), status, exit_code)
    modified = fields.get("files_modified")
    if call.status == "ok" and isinstance(modified, list) and modified:
        return call.changed(edited=tuple(path for path in modified if isinstance(path, str)))
    return call


def _unwrapped(result: str) -> str:
    """Strip the warning to the model that Hermes puts round the results of MCP and web tools."""
    if not result.lstrip().startswith(_WRAPPER_START):
        return result
    _, _, body = result.partition("\n\n")
    return body.partition(_WRAPPER_END)[0].strip()


def _plain_status(text: str) -> Status:
    if not text or text.startswith(("[Tool execution", "<persisted-output>")):
        return "unknown"
    return "error" if text.startswith("Error executing") else "ok"


def _status(name: str, fields: Object) -> Status:
    error = fields.get("error")
    if as_text(error).startswith("BLOCKED: You have"):
        return "error"  # Hermes's guard against repeating a read, which refuses no step of the work.
    refused_by_plugin = name == "terminal" and fields.keys() == {"error"}
    if fields.get("status") in _WAITING_OR_DENIED or refused_by_plugin or _REFUSAL.match(as_text(error)):
        return "blocked"
    if error or fields.get("success") is False or fields.get("status") in ("error", "timeout", "interrupted"):
        return "error"
    return "ok"


def _output(fields: Object, whole: str) -> str:
    if "output" not in fields and not fields.keys() <= {"error", "result", "success"}:
        return whole
    parts = (fields.get(key) for key in ("output", "result", "error"))
    return "\n".join(part if isinstance(part, str) else json.dumps(part) for part in parts if part)


def with_result(call: ToolCall, text: str) -> ToolCall:
    """Return `call` completed by `text`. A command with no stated exit code keeps an unknown outcome."""
    fields = as_object(embedded(text)[0])
    codes = (as_integer(fields.get(key)) for key in _EXIT_KEYS)
    exit_code = next((code for code in codes if code is not None), None)
    if fields and (call.name == "terminal" or exit_code is None) and (call.command is None or "error" in fields):
        return hermes_call(call.id, call.name, call.arguments, text)
    if exit_code is not None:
        text = "\n".join(part for key in _OUTPUT_KEYS if (part := as_text(fields.get(key))))
    elif call.command is not None:
        exit_code = stated_exit_code(text)

    status: Status = "ok" if call.command is None else "unknown"
    if exit_code is None and len(text) < 2 * EDGE and is_refusal(text):
        status = "blocked"
    elif call.command is None and _TOOL_ERROR.match(text):
        status = "error"
    return tool_call(call.id, call.name, call.arguments, text, status, exit_code)


@dataclass
class TranscriptBuilder:
    format: str
    goal: str = ""
    report: str = ""
    model: str | None = None
    session_id: str | None = None
    calls: list[ToolCall] = field(default_factory=list)
    _waiting: dict[str, int] = field(default_factory=dict)

    def ask(self, text: str) -> None:
        """Record a user's message, and forget the agent's earlier text, which does not answer it."""
        self.goal = self.goal or text
        self.report = ""

    def start(self, call_id: str, name: str, arguments: Object, subagent: bool = False) -> None:
        """Record a tool call, and forget the agent's earlier text, which was not its final report."""
        self._waiting[call_id] = len(self.calls)
        self.calls.append(tool_call(call_id, name, arguments).changed(subagent=subagent))
        if not subagent:
            self.report = ""

    def is_waiting(self, call_id: str) -> bool:
        return call_id in self._waiting

    def finish(self, call_id: str, complete: Callable[[ToolCall], ToolCall]) -> None:
        position = self._waiting.pop(call_id, None)
        if position is not None:
            started = self.calls[position]
            self.calls[position] = complete(started).changed(subagent=started.subagent)

    def transcript(self, truncated: str | None = None) -> Transcript:
        if not truncated and not self.report.strip():
            truncated = "the log ends before the agent's report"
        return Transcript(
            format=self.format,
            goal=self.goal,
            calls=tuple(self.calls),
            report=self.report.strip(),
            model=self.model,
            session_id=self.session_id,
            truncated=truncated,
        )
