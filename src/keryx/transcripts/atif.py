"""Reads and writes version 1 of the Agent Trajectory Interchange Format."""

from pydantic import JsonValue, ValidationError

from keryx.core.errors import InvalidInput
from keryx.transcripts.parsing import (
    Object,
    as_arguments,
    as_integer,
    as_object,
    as_objects,
    as_text,
    content_text,
    tool_call,
    with_result,
)
from keryx.transcripts.records import ToolCall, Transcript

_OWN = "keryx"
"""The key in `extra` for what ATIF has no field for."""
_OWN_FIELDS = {"id", "command", "edited", "exit_code", "status", "subagent"}
_CLOSING_TOOLS = ("finish", "submit", "attempt_completion", "final_answer")


def is_atif(record: Object) -> bool:
    return as_text(record.get("schema_version")).startswith("ATIF") or (
        isinstance(record.get("steps"), list) and "agent" in record
    )


def read_atif(records: list[Object]) -> Transcript:
    trajectory = next(filter(is_atif, records))
    version = as_text(trajectory.get("schema_version"))
    if version and not version.startswith("ATIF-v1."):
        raise InvalidInput(f"{version[:40]!r} is not supported; ATIF-v1 is")
    steps = as_objects(trajectory.get("steps"))
    asked = (content_text(step.get("message")) for step in steps if step.get("source") == "user")
    report = _report(steps)
    own = as_object(as_object(trajectory.get("extra")).get(_OWN))
    truncated = as_text(own.get("truncated")) or None
    if trajectory.get("continued_trajectory_ref"):
        truncated = "the trajectory continues in another file"
    elif not report and not own:
        truncated = "the log ends before the agent's report"
    return Transcript(
        format=as_text(own.get("format")) or "atif",
        goal=next(asked, ""),
        calls=tuple(_calls(trajectory)),
        report=report,
        last_turn=as_integer(own.get("last_turn")) or 0,
        model=as_text(as_object(trajectory.get("agent")).get("model_name")) or None,
        session_id=as_text(trajectory.get("session_id")) or None,
        truncated=truncated,
    )


def _report(steps: list[Object]) -> str:
    """Return the agent's last message, which some agents put in the tool call that ends the run."""
    for step in reversed(steps):
        if step.get("source") != "agent" or as_object(step.get("extra")).get("is_sidechain"):
            continue
        for call in as_objects(step.get("tool_calls")):
            arguments = as_arguments(call.get("arguments"))
            said = as_text(arguments.get("message") or arguments.get("result") or arguments.get("answer"))
            if said and call.get("function_name") in _CLOSING_TOOLS:
                return said.strip()
        if said := content_text(step.get("message")).strip():
            return said
    return ""


def _calls(trajectory: Object) -> list[ToolCall]:
    embedded = as_objects(trajectory.get("subagent_trajectories"))
    subagents = {as_text(child.get("trajectory_id")): child for child in embedded}
    calls: list[ToolCall] = []
    for step in as_objects(trajectory.get("steps")):
        requests = as_objects(step.get("tool_calls"))
        results = as_objects(as_object(step.get("observation")).get("results"))
        by_id = {as_text(result.get("source_call_id")): result for result in results}
        for request in requests:
            # A result that names no call is the screen after the step's last one.
            fallback = by_id.get("") if request is requests[-1] else None
            calls.append(_call(request, by_id.get(as_text(request.get("tool_call_id")), fallback)))
        for result in results:
            for reference in as_objects(result.get("subagent_trajectory_ref")):
                child = subagents.pop(as_text(reference.get("trajectory_id")), {})
                calls += (call.changed(subagent=True) for call in _calls(child))
    return calls


def _call(request: Object, result: Object | None) -> ToolCall:
    name, arguments = as_text(request.get("function_name")), as_arguments(request.get("arguments"))
    output = content_text(result.get("content")) if result else ""
    if own := as_object(as_object(request.get("extra")).get(_OWN)):
        try:
            return ToolCall.model_validate({**own, "name": name, "arguments": arguments, "output": output})
        except ValidationError as error:
            raise InvalidInput(f"a tool call has a malformed extra.{_OWN}") from error
    call = tool_call(as_text(request.get("tool_call_id")), name, arguments)
    return call if result is None else with_result(call, output)


def to_atif(transcript: Transcript) -> dict[str, JsonValue]:
    """Return the transcript as an ATIF-v1.7 document, which `read_transcript` reads back without loss."""
    steps: list[Object] = [{"source": "user", "message": transcript.goal}]
    for number, call in enumerate(transcript.calls, 1):
        # Agents reuse ids, or give none.
        call_id = f"call_{number}"
        request: Object = {
            "tool_call_id": call_id,
            "function_name": call.name,
            "arguments": call.arguments,
            "extra": {_OWN: call.model_dump(mode="json", include=_OWN_FIELDS)},
        }
        observation: Object = {"results": [{"source_call_id": call_id, "content": call.output}]}
        steps.append({"source": "agent", "message": "", "tool_calls": [request], "observation": observation})
    if transcript.report:
        steps.append({"source": "agent", "message": transcript.report})
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": transcript.session_id,
        "agent": {"name": transcript.format, "version": "unknown", "model_name": transcript.model},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "extra": {_OWN: transcript.model_dump(include={"format", "truncated", "last_turn"})},
    }
