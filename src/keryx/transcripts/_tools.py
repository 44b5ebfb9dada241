"""What a call ran and wrote, from the names that agents give to their tools and arguments."""

import re
import shlex
from typing import Literal, TypeAlias

from keryx.model.transcript import ToolCall
from keryx.transcripts._json import Object, as_objects, as_text

Status: TypeAlias = Literal["ok", "error", "blocked", "unknown"]

_SHELL_TOOL = re.compile(r"bash|shell|terminal|command|^(?:exec|execute|run|sh|cmd)$")
_EDIT_TOOL = re.compile(r"write|edit|patch|replace|create_?file|insert|file_change")
_COMMAND_KEYS = ("command", "cmd", "keystrokes", "script")
_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "filename", "target_file")
_PATCH_KEYS = ("patch", "patchText", "input")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): *(\S.*)", re.MULTILINE)


def tool_call(
    call_id: str,
    name: str,
    arguments: Object,
    output: str = "",
    status: Status = "unknown",
    exit_code: int | None = None,
) -> ToolCall:
    """A call with its command and edits worked out. An edit that failed or was denied wrote nothing."""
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
    """The paths that a file tool was asked to write, whether or not it did."""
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
