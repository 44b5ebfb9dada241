"""Reads Claude Code's `--output-format stream-json`, and the JSONL that it saves for each session."""

from functools import partial

from keryx.transcripts.parsing import (
    Object,
    Status,
    TranscriptBuilder,
    as_object,
    as_objects,
    as_text,
    content_text,
    is_refusal,
    stated_exit_code,
    tool_call,
)
from keryx.transcripts.records import ToolCall, Transcript


def is_claude(event: Object) -> bool:
    if event.get("type") in ("user", "assistant"):
        return isinstance(event.get("message"), dict)
    return event.get("type") in ("system", "result") and "session_id" in event


def read_claude(events: list[Object]) -> Transcript:
    log = TranscriptBuilder("claude-code")
    denied = _denied_calls(events)
    unfinished = None
    for event in filter(is_claude, events):
        log.session_id = as_text(event.get("session_id") or event.get("sessionId")) or log.session_id
        subagent = bool(event.get("parent_tool_use_id") or event.get("isSidechain"))
        if event["type"] == "assistant":
            _read_assistant(log, event, subagent)
        elif event["type"] == "user":
            _read_user(log, event, subagent, denied)
        elif event.get("subtype") == "init":
            unfinished = "the stream has no result event"
        elif event["type"] == "result" and event.get("is_error"):
            cause = as_text(event.get("result")) or as_text(event.get("subtype"))
            unfinished, log.report = f"the run ended in an error: {cause[:200]}", ""
        elif event["type"] == "result":
            unfinished, log.report = None, as_text(event.get("result")) or log.report
    return log.transcript(unfinished)


def _denied_calls(events: list[Object]) -> set[str]:
    notes = [event for event in events if event.get("subtype") == "permission_denied"]
    for event in events:
        notes += as_objects(event.get("permission_denials"))
        if event.get("toolDenialKind"):
            notes += as_objects(as_object(event.get("message")).get("content"))
    return {as_text(note.get("tool_use_id")) for note in notes}


def _read_assistant(log: TranscriptBuilder, event: Object, subagent: bool) -> None:
    message = as_object(event["message"])
    if event.get("isApiErrorMessage"):
        log.report = ""
        return
    if not subagent:
        log.model = log.model or as_text(message.get("model")) or None
        log.report = content_text(message.get("content")).strip() or log.report
    for block in as_objects(message.get("content")):
        if block.get("type") == "tool_use":
            log.start(as_text(block.get("id")), as_text(block.get("name")), as_object(block.get("input")), subagent)


def _read_user(log: TranscriptBuilder, event: Object, subagent: bool, denied: set[str]) -> None:
    content = as_object(event["message"]).get("content")
    results = [block for block in as_objects(content) if block.get("type") == "tool_result"]
    for block in results:
        call_id = as_text(block.get("tool_use_id"))
        log.finish(call_id, partial(claude_result, event, block, call_id in denied))
    text = content_text(content)
    typed_by_user = not (results or subagent or event.get("isMeta") or event.get("isCompactSummary"))
    if typed_by_user and not text.startswith(("<command-", "<local-command-")):
        log.ask(text)


def claude_result(event: Object, result: Object, denied: bool, call: ToolCall) -> ToolCall:
    """Return `call` completed by a `tool_result` block of `event`."""
    details = as_object(event.get("tool_use_result") or event.get("toolUseResult"))
    text = content_text(result.get("content"))
    status: Status = "ok"
    exit_code = None
    if result.get("is_error"):
        exit_code = stated_exit_code(text)
        status = "blocked" if denied or (exit_code is None and is_refusal(text)) else "error"
    elif (
        call.arguments.get("run_in_background")
        or text.startswith("Command running in background")
        or details.get("returnCodeInterpretation")
    ):
        status = "unknown"
    elif call.command is not None:
        exit_code = 0
    return tool_call(call.id, call.name, call.arguments, text, status, exit_code)
