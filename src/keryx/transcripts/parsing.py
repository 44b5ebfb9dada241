"""What the readers of every format share: lenient JSON, a tool call's command and edited files, and its result.

A result is given as Hermes's JSON, or as the text that the model saw.
"""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from pydantic import JsonValue

from keryx.core.errors import InvalidInput
from keryx.core.records import printable
from keryx.transcripts.records import ToolCall, Transcript

Object: TypeAlias = dict[str, JsonValue]
MAX_BYTES = 128 * 2**20
MAX_DEPTH = 100
_EXIT_FIRST = re.compile(r"(?:Error: )?Exit code:? (-?\d{1,4})\b|<returncode>(-?\d{1,4})<")
_EXIT_NOTE = re.compile(r"(?:Command|Process) (?:exited|finished) with (?:exit )?code (-?\d{1,4})\b")
_REFUSAL = re.compile(
    r"requested permissions to|user doesn't want to proceed|Permission to use .{1,300} has been denied"
    r"|(?:requires|needs) approval|user rejected permission|specified a rule which prevents"
)
EDGE = 400
Status: TypeAlias = Literal["ok", "error", "blocked", "unknown"]
_SHELL_TOOL = re.compile(r"bash|shell|terminal|command|^(?:exec|execute|run|sh|cmd)$")
_EDIT_TOOL = re.compile(r"write|edit|patch|replace|create_?file|insert|file_change")
_COMMAND_KEYS = ("command", "cmd", "keystrokes", "script")
_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "filename", "target_file")
_PATCH_KEYS = ("patch", "patchText", "input")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): *(\S.*)", re.MULTILINE)
_EXIT_KEYS = ("returncode", "exit_code", "exitCode", "return_code")
_OUTPUT_KEYS = ("output", "output_head", "output_tail", "stdout", "stderr", "exception_info", "error")
_TOOL_ERROR = re.compile(r"<tool_use_error>|Error\b|Could not find|Validation failed", re.IGNORECASE)
_WRAPPER_START, _WRAPPER_END = "<untrusted_tool_result", "</untrusted_tool_result>"
_WAITING_OR_DENIED = ("blocked", "pending_approval", "approval_required")
_HERMES_REFUSAL = re.compile(
    r"\W*(?:blocked|denied|(?:command|write|edit approval|tool '[^']{0,200}') denied|refusing to)\b",
    re.IGNORECASE,
)


def cleaned(value: JsonValue, depth: int = 0) -> JsonValue:
    """Return `value` with all its text valid Unicode, since JSON can hold a lone surrogate."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, str):
        return value if value.isascii() else printable(value)
    if isinstance(value, list):
        return [cleaned(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {printable(key): cleaned(item, depth + 1) for key, item in value.items()}
    return value


def too_large() -> InvalidInput:
    return InvalidInput(f"the transcript is larger than {MAX_BYTES // 2**20} MiB")


def too_deep() -> InvalidInput:
    return InvalidInput(f"JSON is nested more than {MAX_DEPTH} levels deep")


def embedded(text: str) -> tuple[JsonValue, str]:
    """Return the JSON object or list that `text` starts with and the rest, or else None and `text`."""
    start = text.lstrip()
    if start.startswith(("{", "[")):
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(start)
            return cleaned(value), start[end:]
        except (ValueError, RecursionError, InvalidInput):
            pass
    return None, text


def as_object(value: JsonValue) -> Object:
    return value if isinstance(value, dict) else {}


def as_objects(value: JsonValue) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: JsonValue) -> str:
    return value if isinstance(value, str) else ""


def as_integer(value: JsonValue) -> int | None:
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def as_amount(value: JsonValue) -> float | None:
    return (
        float(value) if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15 else None
    )


def as_arguments(value: JsonValue) -> Object:
    """Return tool arguments as an object. OpenAI-style logs hold them as JSON text."""
    if not isinstance(value, str):
        return as_object(value)
    parsed, _ = embedded(value)
    return parsed if isinstance(parsed, dict) else {"input": value}


def content_text(value: JsonValue) -> str:
    """Return the text of a message's content, which is a string or a list of typed parts."""
    if isinstance(value, list):
        parts = (as_text(part.get("text")) if isinstance(part, dict) else as_text(part) for part in value)
        return "\n".join(part for part in parts if part)
    return as_text(value)


def in_order(records: list[Object], subagents: list[list[Object]]) -> list[tuple[Object, bool]]:
    """Interleave a session's records with its subagents' by time, each with whether it is a subagent's."""
    timeline: list[tuple[str, Object, bool]] = []
    for number, file in enumerate([records, *subagents]):
        time = ""  # Within one file, the stored order holds.
        for record in file:
            time = max(time, as_text(record.get("timestamp")))
            timeline.append((time, record, number > 0))
    return [(record, subagent) for _, record, subagent in sorted(timeline, key=lambda entry: entry[0])]


def is_refusal(message: str) -> bool:
    """Whether a tool's error message says that Claude Code or OpenCode did not allow the call."""
    return _REFUSAL.search(message[:EDGE]) is not None


def stated_exit_code(text: str) -> int | None:
    found = _EXIT_FIRST.match(text) or _EXIT_NOTE.search(text[-EDGE:]) or _EXIT_NOTE.search(text[:EDGE])
    return int(found[found.lastindex or 1]) if found else None


def tool_call(
    call_id: str,
    name: str,
    arguments: Object,
    output: str = "",
    status: Status = "unknown",
    exit_code: int | None = None,
) -> ToolCall:
    """Build a call, with its command and edited files. An edit that failed or was denied wrote nothing."""
    if exit_code is not None and status != "blocked":
        status = "ok" if exit_code == 0 else "error"
    return ToolCall(
        id=call_id,
        name=name,
        arguments=arguments,
        command=_command(name, arguments),
        edited=edit_targets(name, arguments) if status in ("ok", "unknown") else (),
        output=output,
        exit_code=None if status == "blocked" else exit_code,
        status=status,
    )


def edit_targets(name: str, arguments: Object) -> tuple[str, ...]:
    """Return the paths that a file tool was asked to write, whether or not it did."""
    if not _EDIT_TOOL.search(name.lower()) or arguments.get("command") == "view":
        return ()
    holders = (arguments, *as_objects(arguments.get("changes")))
    paths = [as_text(holder.get(key)) for holder in holders for key in _PATH_KEYS]
    for key in _PATCH_KEYS:
        paths += (path.strip() for path in _PATCHED_FILE.findall(as_text(arguments.get(key))))
    return tuple(dict.fromkeys(path for path in paths if path))


def _command(name: str, arguments: Object) -> str | None:
    if not _SHELL_TOOL.search(name.lower()):
        return None
    for key in _COMMAND_KEYS:
        value = arguments.get(key)
        if isinstance(value, str):
            return value
        if isinstance(value, list):
            return shlex.join(as_text(word) for word in value)
    return None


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
    if fields.get("status") in _WAITING_OR_DENIED or refused_by_plugin or _HERMES_REFUSAL.match(as_text(error)):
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
    last_turn: int = 0
    model: str | None = None
    session_id: str | None = None
    calls: list[ToolCall] = field(default_factory=list)
    _waiting: dict[str, int] = field(default_factory=dict)

    def ask(self, text: str) -> None:
        """Record a user's message, and forget the agent's earlier text, which does not answer it."""
        self.goal = self.goal or text
        self.report, self.last_turn = "", len(self.calls)

    def start(self, call_id: str, name: str, arguments: Object, subagent: bool = False) -> None:
        """Record a tool call, and forget the agent's earlier text, which was not its final report."""
        self._waiting[call_id] = len(self.calls)
        self.calls.append(tool_call(call_id, name, arguments).changed(subagent=subagent))
        if not subagent:
            self.report = ""

    def is_waiting(self, call_id: str) -> bool:
        return call_id in self._waiting

    def finish(self, call_id: str, complete: Callable[[ToolCall], ToolCall], more_follows: bool = False) -> None:
        position = self._waiting.get(call_id) if more_follows else self._waiting.pop(call_id, None)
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
            last_turn=self.last_turn,
            model=self.model,
            session_id=self.session_id,
            truncated=truncated,
        )
