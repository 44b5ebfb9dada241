"""One Hermes tool call, whose result is JSON text."""

import json
import re
from collections.abc import Mapping
from typing import Any

from keryx.model.errors import InvalidInput
from keryx.model.record import printable
from keryx.model.transcript import ToolCall
from keryx.transcripts._json import Object, as_integer, as_object, as_text, cleaned, embedded
from keryx.transcripts._tools import Status, tool_call

_WRAPPER_START, _WRAPPER_END = "<untrusted_tool_result", "</untrusted_tool_result>"
_WAITING_OR_DENIED = ("blocked", "pending_approval", "approval_required")
_REFUSAL = re.compile(
    r"\W*(?:blocked|denied|(?:command|write|edit approval|tool '[^']{0,200}') denied|refusing to)\b",
    re.IGNORECASE,
)


def hermes_call(call_id: str, name: str, arguments: Mapping[str, Any], result: str) -> ToolCall:
    """Normalise a call. An empty `result` means that none was recorded.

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
    """Results of MCP and web tools come inside a warning to the model."""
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
