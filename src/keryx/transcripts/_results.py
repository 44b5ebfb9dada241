"""The outcome of a call, from a result whose only form is the text that the model saw."""

import re

from keryx.model.transcript import ToolCall
from keryx.transcripts._hermes_call import hermes_call
from keryx.transcripts._json import as_integer, as_object, as_text, embedded
from keryx.transcripts._tools import Status, tool_call

_EXIT_KEYS = ("returncode", "exit_code", "exitCode", "return_code")
_OUTPUT_KEYS = ("output", "output_head", "output_tail", "stdout", "stderr", "exception_info", "error")
_EXIT_FIRST = re.compile(r"(?:Error: )?Exit code:? (-?\d{1,4})\b|<returncode>(-?\d{1,4})<")
_EXIT_NOTE = re.compile(r"(?:Command|Process) (?:exited|finished) with (?:exit )?code (-?\d{1,4})\b")
_TOOL_ERROR = re.compile(r"<tool_use_error>|Error\b|Could not find|Validation failed", re.IGNORECASE)
_REFUSAL = re.compile(
    r"requested permissions to|user doesn't want to proceed|Permission to use .{1,300} has been denied"
    r"|(?:requires|needs) approval|user rejected permission|specified a rule which prevents"
)
_EDGE = 400


def is_refusal(message: str) -> bool:
    """Whether a tool's error message is Claude Code's or OpenCode's word that it was not allowed to run."""
    return _REFUSAL.search(message[:_EDGE]) is not None


def stated_exit_code(text: str) -> int | None:
    found = _EXIT_FIRST.match(text) or _EXIT_NOTE.search(text[-_EDGE:]) or _EXIT_NOTE.search(text[:_EDGE])
    return int(found[found.lastindex or 1]) if found else None


def with_result(call: ToolCall, text: str) -> ToolCall:
    """`call` completed by `text`. A command with no stated exit code keeps an unknown outcome."""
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
    if exit_code is None and len(text) < 2 * _EDGE and is_refusal(text):
        status = "blocked"
    elif call.command is None and _TOOL_ERROR.match(text):
        status = "error"
    return tool_call(call.id, call.name, call.arguments, text, status, exit_code)
