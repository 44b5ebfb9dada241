"""Reads the events of `codex exec --json`."""

from functools import partial

from keryx.transcripts.parsing import (
    Object,
    Status,
    TranscriptBuilder,
    as_integer,
    as_object,
    as_text,
    content_text,
    tool_call,
)
from keryx.transcripts.records import ToolCall, Transcript

_STATUS: dict[str, Status] = {"completed": "ok", "failed": "error", "declined": "blocked"}
_ARGUMENT = {"command_execution": "command", "file_change": "changes", "web_search": "query"}


def is_codex(event: Object) -> bool:
    return as_text(event.get("type")).startswith(("thread.", "turn.", "item."))


def read_codex(events: list[Object]) -> Transcript:
    log = TranscriptBuilder("codex")
    unfinished = no_end = "the stream ends before its turn does"
    for event in events:
        kind = event.get("type")
        if kind == "thread.started":
            log.session_id = as_text(event.get("thread_id")) or None
        elif kind == "turn.started":
            unfinished, log.report = no_end, ""
        elif kind == "turn.completed":
            unfinished = ""
        elif kind == "turn.failed":
            unfinished = f"the turn failed: {as_text(as_object(event.get('error')).get('message'))[:200]}"
        elif kind in ("item.started", "item.completed"):
            _read_item(log, as_object(event.get("item")), done=kind == "item.completed")
    return log.transcript(unfinished or None)


def _read_item(log: TranscriptBuilder, item: Object, done: bool) -> None:
    kind, call_id = as_text(item.get("type")), as_text(item.get("id"))
    if kind == "agent_message":
        log.report = as_text(item.get("text"))
        return
    if kind == "mcp_tool_call":
        name = f"mcp__{as_text(item.get('server'))}__{as_text(item.get('tool'))}"
        arguments = as_object(item.get("arguments"))
    elif kind in _ARGUMENT:
        name, arguments = kind, {_ARGUMENT[kind]: item.get(_ARGUMENT[kind])}
    else:
        return
    if not done or not log.is_waiting(call_id):
        log.start(call_id, name, arguments)
    if done:
        log.finish(call_id, partial(_completed, item))


def _completed(item: Object, call: ToolCall) -> ToolCall:
    output = (
        as_text(item.get("aggregated_output"))
        or content_text(as_object(item.get("result")).get("content"))
        or as_text(as_object(item.get("error")).get("message"))
    )
    status = _STATUS.get(as_text(item.get("status")), "unknown")
    return tool_call(call.id, call.name, call.arguments, output, status, as_integer(item.get("exit_code")))
