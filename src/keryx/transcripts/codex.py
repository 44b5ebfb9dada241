"""Reads the rollouts that Codex saves in `$CODEX_HOME/sessions`."""

import re
from dataclasses import dataclass, field
from functools import partial

from keryx.transcripts.parsing import (
    Object,
    Status,
    TranscriptBuilder,
    as_arguments,
    as_integer,
    as_object,
    as_text,
    content_text,
    embedded,
    in_order,
    tool_call,
)
from keryx.transcripts.records import ToolCall, Transcript
from keryx.transcripts.streams import CODEX_STATUS

_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_ADDED_BY_CODEX = re.compile(r"\s*(?:<\w+[ >].*</\w+>\s*\Z|# AGENTS\.md instructions)", re.DOTALL)
_EXITED = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,4})$", re.MULTILINE)
_RUNNING = re.compile(r"^Process running with session ID (\d{1,12})$", re.MULTILINE)
_REJECTED = re.compile(r"rejected by user|Rejected\(|^(?:exec command|patch) rejected")


def is_rollout(record: Object) -> bool:
    return record.get("type") in ("session_meta", "response_item") and isinstance(record.get("payload"), dict)


def spawned_threads(records: list[Object]) -> list[str]:
    """Return the ids of the subagents that this rollout started."""
    payloads = [as_object(record.get("payload")) for record in records]
    spawns = {as_text(each.get("call_id")) for each in payloads if each.get("name") == "spawn_agent"}
    answers = (each.get("output") for each in payloads if as_text(each.get("call_id")) in spawns)
    return [thread for answer in answers if (thread := as_text(as_arguments(answer).get("agent_id")))]


def read_rollout(records: list[Object], subagents: list[list[Object]]) -> Transcript:
    rollout = _Rollout()
    for record, subagent in in_order(records, subagents):
        payload = as_object(record.get("payload"))
        rollout.read_call(payload, subagent)
        if not subagent:
            rollout.read_turn(as_text(payload.get("type") or record.get("type")), payload)
    return rollout.log.transcript(rollout.unfinished)


@dataclass
class _Rollout:
    log: TranscriptBuilder = field(default_factory=lambda: TranscriptBuilder("codex"))
    unfinished: str | None = None
    started: set[str] = field(default_factory=set)
    """A forked subagent's rollout repeats its parent's calls."""
    running: dict[str, str] = field(default_factory=dict)
    """The call that started each process that has not ended, by the process's id."""
    polls: dict[str, str] = field(default_factory=dict)
    """The process that each `write_stdin` call asks about."""

    def read_turn(self, kind: str, payload: Object) -> None:
        log, text = self.log, content_text(payload.get("content"))
        if kind == "session_meta":
            log.session_id = log.session_id or as_text(payload.get("id")) or None
        elif kind == "turn_context":
            log.model = as_text(payload.get("model")) or log.model
        elif kind == "message" and payload.get("role") == "assistant":
            log.report = text
        elif kind == "message" and payload.get("role") == "user" and not _ADDED_BY_CODEX.match(text):
            log.ask(text)
        elif kind == "agent_message":
            log.report = as_text(payload.get("message")) or log.report
        elif kind in ("task_started", "turn_aborted"):
            self.unfinished, log.report = "the last turn did not finish", ""
        elif kind == "task_complete":
            self.unfinished = None

    def read_call(self, payload: Object, subagent: bool) -> None:
        kind, call_id = as_text(payload.get("type")), as_text(payload.get("call_id"))
        if kind in _CALLS and call_id not in self.started:
            self.started.add(call_id)
            arguments = as_arguments(payload.get("arguments") or payload.get("input") or payload.get("action"))
            if payload.get("name") == "write_stdin" and not arguments.get("chars"):
                self.polls[call_id] = str(arguments.get("session_id"))
            else:
                self.log.start(call_id, as_text(payload.get("name")) or "shell", arguments, subagent)
        elif kind.removesuffix("_output") in _CALLS and kind not in _CALLS:
            self._read_output(call_id, content_text(payload.get("output")))
        elif kind == "item_completed":
            self._read_item(as_object(payload.get("item")), subagent)

    def _read_output(self, call_id: str, text: str) -> None:
        call_id = self.running.pop(self.polls.pop(call_id, ""), call_id)
        running = _RUNNING.search(text.partition("Output:\n")[0])
        if running:
            self.running[running[1]] = call_id
        self.log.finish(call_id, partial(_with_output, text), more_follows=bool(running))

    def _read_item(self, item: Object, subagent: bool) -> None:
        """Read Codex's own record of a command or an edit, which is there even if the model never asked for it."""
        call_id, status = as_text(item.get("id")), CODEX_STATUS.get(as_text(item.get("status")), "unknown")
        if item.get("type") == "FileChange":
            name, arguments = (
                "file_change",
                as_object({"changes": [{"path": p} for p in as_object(item.get("changes"))]}),
            )
        elif item.get("type") == "CommandExecution" and as_integer(item.get("exit_code")) is not None:
            name, arguments = "exec_command", {"command": item.get("command")}
        else:
            return
        if call_id not in self.started:
            self.started.add(call_id)
            self.log.start(call_id, name, arguments, subagent)
        output, code = as_text(item.get("aggregated_output") or item.get("stdout")), as_integer(item.get("exit_code"))

        def completed(call: ToolCall) -> ToolCall:
            # The command as the model wrote it reads better than with its shell, but a patch is no command.
            asked = (call.name, call.arguments) if name == "exec_command" and call.command else (name, arguments)
            return tool_call(call_id, *asked, output, status, code)

        self.log.finish(call_id, completed)


def _with_output(text: str, call: ToolCall) -> ToolCall:
    """Add a result to `call`. It is JSON in older versions, and else a header and the output."""
    fields = as_object(embedded(text)[0])
    header, divider, output = text.partition("Output:\n")
    if "metadata" in fields:
        output, code = as_text(fields.get("output")), as_integer(as_object(fields["metadata"]).get("exit_code"))
    else:
        exited = _EXITED.search(header) or _EXITED.match(output)
        output, code = output if divider else text, int(exited[1]) if exited else None
    status: Status = "ok" if call.command is None else "unknown"
    if code is None and not divider and _REJECTED.search(text[:400]):
        status = "blocked"
    elif code is None and text.startswith(("apply_patch verification failed", f"{call.name} failed", "aborted")):
        status = "error"
    return tool_call(call.id, call.name, call.arguments, call.output + output, status, code)
