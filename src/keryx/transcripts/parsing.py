"""Reads JSON leniently, and finds a tool call's command and edited files, for every format."""

import json
import re
import shlex
from typing import Literal, TypeAlias

from pydantic import JsonValue

from keryx.core.errors import InvalidInput
from keryx.core.records import printable
from keryx.transcripts.records import ToolCall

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
