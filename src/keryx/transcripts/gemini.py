"""Reads the sessions that Gemini CLI saves: one JSON document, or in newer versions a log of changes to it."""

import re

from keryx.transcripts.parsing import (
    Object,
    Status,
    TranscriptBuilder,
    as_object,
    as_objects,
    as_text,
    content_text,
    in_order,
    tool_call,
)
from keryx.transcripts.records import ToolCall, Transcript

_ADDED_BY_GEMINI = ("/", "?", "<session_context>", "<hook_context>")
_STATUS: dict[str, Status] = {"success": "ok", "error": "error", "cancelled": "blocked"}
_OUTPUT = re.compile(r"^(?:Output|Stdout): ", re.MULTILINE)
_FOOTER = ("Error", "Exit Code", "Signal", "Background PIDs", "Process Group PGID")


def is_gemini(record: Object) -> bool:
    return "sessionId" in record and "projectHash" in record


def read_gemini(records: list[Object], subagents: list[list[Object]]) -> Transcript:
    log = TranscriptBuilder("gemini-cli", session_id=as_text(next(filter(is_gemini, records))["sessionId"]))
    seen: set[str] = set()
    for message, subagent in in_order(_messages(records), [_messages(each) for each in subagents]):
        content = message.get("content")
        if isinstance(content, list):
            content = [part for part in content if not as_object(part).get("thought")]
        text = content_text(content).strip()
        if not subagent and message.get("type") == "user" and text and not text.startswith(_ADDED_BY_GEMINI):
            log.ask(text)
        elif not subagent and message.get("type") == "gemini":
            log.model = as_text(message.get("model")) or log.model
            log.report = "" if message.get("toolCalls") or message.get("rewound") else text or log.report
        for call in map(_call, as_objects(message.get("toolCalls"))):
            if not call.id or call.id not in seen:
                log.calls.append(call.changed(subagent=subagent))
            seen.add(call.id)
    return log.transcript()


def _messages(records: list[Object]) -> list[Object]:
    """Return the last version of each message. Those that were rewound or compressed stay, since their calls ran."""
    messages: dict[str, Object] = {}
    for record in records:
        for message in as_objects(record.get("messages") or as_object(record.get("$set")).get("messages")):
            messages.setdefault(as_text(message.get("id")) or str(len(messages)), message)
        if "id" in record:
            messages[as_text(record["id"])] = record
        elif "$rewindTo" in record:
            messages[f"rewind {len(messages)}"] = {"type": "gemini", "rewound": True}
    return list(messages.values())


def _call(record: Object) -> ToolCall:
    parts = as_objects(record.get("result")) or [as_object(record.get("result"))]
    response = as_object(as_object(parts[0].get("functionResponse")).get("response"))
    text = as_text(response.get("output") or response.get("error")) or content_text(record.get("result"))
    text = text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
    name, status, code = as_text(record.get("name")), _STATUS.get(as_text(record.get("status")), "unknown"), None
    if name == "run_shell_command" and (start := _OUTPUT.search(text)):
        lines, footer = text[start.end() :].split("\n"), {}
        while len(lines) > 1 and (pair := lines[-1].partition(": "))[0] in _FOOTER and pair[0] not in footer:
            footer[pair[0]] = lines.pop().partition(": ")[2]
        stated = footer.get("Exit Code", "0")  # Newer versions leave out a zero.
        if footer.get("Signal", "(none)") != "(none)" or not re.fullmatch(r"-?\d{1,4}", stated):
            status = "error"
        elif status == "ok" or stated != "0":
            code = int(stated)
        text = "\n".join(lines + [error for error in [footer.get("Error", "(none)")] if error != "(none)"])
    elif name == "run_shell_command" and text.startswith(("Command was cancelled", "Command was automatically")):
        status = "error"
    elif name == "run_shell_command" and status == "ok":
        status = "unknown"  # It runs in the background.
    return tool_call(as_text(record.get("id")), name, as_object(record.get("args")), text, status, code)
