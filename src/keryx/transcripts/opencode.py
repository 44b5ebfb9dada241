"""Reads the events of `opencode run --format json`."""

from keryx.transcripts.parsing import (
    Object,
    Status,
    TranscriptBuilder,
    as_integer,
    as_object,
    as_text,
    is_refusal,
    tool_call,
)
from keryx.transcripts.records import ToolCall, Transcript


def is_opencode(event: Object) -> bool:
    return "sessionID" in event and ("part" in event or event.get("type") == "error")


def read_opencode(events: list[Object]) -> Transcript:
    log = TranscriptBuilder("opencode")
    unfinished = None
    for event in filter(is_opencode, events):
        kind, part = event.get("type"), as_object(event.get("part"))
        log.session_id = log.session_id or as_text(event["sessionID"])
        if kind == "step_start":
            unfinished, log.report = "the stream ends inside a step", ""
        elif kind == "step_finish":
            unfinished = "the stream ends between steps" if part.get("reason") == "tool-calls" else None
        elif kind == "text":
            log.report += f"\n\n{as_text(part.get('text'))}"
        elif kind == "tool_use":
            log.calls.append(opencode_call(part))
            log.report = ""
        elif kind == "error":
            error = as_object(event.get("error"))
            cause = as_text(as_object(error.get("data")).get("message")) or as_text(error.get("name"))
            unfinished = f"the run ended in an error: {cause[:200]}"
    return log.transcript(unfinished)


def opencode_call(part: Object) -> ToolCall:
    state = as_object(part.get("state"))
    error = as_text(state.get("error"))
    status: Status = "ok" if state.get("status") == "completed" else "unknown"
    if state.get("status") == "error":
        status = "blocked" if is_refusal(error) else "error"
    return tool_call(
        as_text(part.get("callID")),
        as_text(part.get("tool")),
        as_object(state.get("input")),
        as_text(state.get("output")) or error,
        status,
        # A command that failed is still "completed".
        as_integer(as_object(state.get("metadata")).get("exit")),
    )
