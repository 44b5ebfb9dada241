"""Reads the streams of events that Claude Code, Codex and OpenCode print."""

from functools import partial

from keryx.transcripts.parsing import (
    Object,
    Status,
    TranscriptBuilder,
    as_integer,
    as_object,
    as_objects,
    as_text,
    content_text,
    in_order,
    is_refusal,
    stated_exit_code,
    tool_call,
)
from keryx.transcripts.records import ToolCall, Transcript

CODEX_STATUS: dict[str, Status] = {"completed": "ok", "failed": "error", "declined": "blocked"}
_CODEX_ARGUMENT = {"command_execution": "command", "file_change": "changes", "web_search": "query"}


def is_claude(event: Object) -> bool:
    if event.get("type") in ("user", "assistant"):
        return isinstance(event.get("message"), dict)
    return event.get("type") in ("system", "result") and "session_id" in event


def read_claude(events: list[Object], subagents: list[list[Object]]) -> Transcript:
    """Read Claude Code's `--output-format stream-json`, or the JSONL that it saves for each session."""
    log = TranscriptBuilder("claude-code")
    timeline = [(event, elsewhere) for event, elsewhere in in_order(events, subagents) if is_claude(event)]
    denied = _denied_calls([event for file in (events, *subagents) for event in file])
    is_a_subagents_file = all(event.get("isSidechain") for event, _ in timeline)
    unfinished = None
    for event, elsewhere in timeline:
        log.session_id = as_text(event.get("session_id") or event.get("sessionId")) or log.session_id
        subagent = not is_a_subagents_file and bool(
            elsewhere or event.get("parent_tool_use_id") or event.get("isSidechain")
        )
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
    return log.transcript(unfinished or _missing_subagent([event for event, _ in timeline]))


def _missing_subagent(events: list[Object]) -> str | None:
    """Name a subagent whose file is missing, if it could edit and no command ran after it."""
    present = {as_text(event.get("agentId")) for event in events}
    for result in (as_object(event.get("toolUseResult")) for event in reversed(events)):
        if "stdout" in result:
            break
        agent = as_text(result.get("agentId"))
        if agent and agent not in present and result.get("agentType") not in ("Explore", "Plan"):
            return f"the file of subagent {agent[:100]} is missing"
    return None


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


def is_codex(event: Object) -> bool:
    return as_text(event.get("type")).startswith(("thread.", "turn.", "item."))


def read_codex(events: list[Object]) -> Transcript:
    """Read the events of `codex exec --json`."""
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
    elif kind in _CODEX_ARGUMENT:
        name, arguments = kind, {_CODEX_ARGUMENT[kind]: item.get(_CODEX_ARGUMENT[kind])}
    else:
        return
    if not done or not log.is_waiting(call_id):
        log.start(call_id, name, arguments)
    if done:
        log.finish(call_id, partial(_completed_item, item))


def _completed_item(item: Object, call: ToolCall) -> ToolCall:
    output = (
        as_text(item.get("aggregated_output"))
        or content_text(as_object(item.get("result")).get("content"))
        or as_text(as_object(item.get("error")).get("message"))
    )
    status = CODEX_STATUS.get(as_text(item.get("status")), "unknown")
    return tool_call(call.id, call.name, call.arguments, output, status, as_integer(item.get("exit_code")))


def is_opencode(event: Object) -> bool:
    return "sessionID" in event and ("part" in event or event.get("type") == "error")


def read_opencode(events: list[Object]) -> Transcript:
    """Read the events of `opencode run --format json`."""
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
