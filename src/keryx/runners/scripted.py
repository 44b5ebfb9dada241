"""A scripted model's answer, in the formats of OpenAI's Chat Completions and Responses and of Anthropic's Messages.

A step holds `say`, or `tool` and `args`. The last two formats are streamed only.
"""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
SCRIPTED_MODEL, SCRIPTED_KEY = "scripted", "dummy"
_USAGE = {"input_tokens": 100, "output_tokens": 10}
_STREAM = "text/event-stream"


def answer(path: str, request: Json, step: Json) -> tuple[str, str] | None:
    """Return the response's body and content type, or None if `path` is not a model's endpoint."""
    path, model = path.partition("?")[0], request.get("model", "")
    if path.endswith("/chat/completions"):
        body = json.dumps(_chat(step, model, is_streamed=bool(request.get("stream"))))
        return (f"data: {body}\n\ndata: [DONE]\n\n", _STREAM) if request.get("stream") else (body, "application/json")
    if path.endswith(("/responses", "/messages")):
        events = _responses(step) if path.endswith("/responses") else _messages(step, model)
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events), _STREAM
    return None


def tool_results_in(message: Json) -> int:
    """Count the tool results in one message of a request, in any of the formats."""
    parts = content if isinstance(content := message.get("content"), list) else []
    is_a_result = message.get("role") == "tool" or message.get("type") == "function_call_output"
    return is_a_result + sum(part.get("type") == "tool_result" for part in parts)


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def _chat(step: Json, model: str, *, is_streamed: bool) -> Json:
    message: Json = {"role": "assistant", "content": step.get("say")}
    if "tool" in step:
        function = {"name": step["tool"], "arguments": json.dumps(step["args"])}
        message["tool_calls"] = [{"index": 0, "id": _new_id("call"), "type": "function", "function": function}]
    finish = "tool_calls" if "tool" in step else "stop"
    return {
        "id": _new_id("chatcmpl"),
        "object": "chat.completion.chunk" if is_streamed else "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "delta" if is_streamed else "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def _responses(step: Json) -> Iterator[Json]:
    item: Json
    if "tool" in step:
        item = {"type": "function_call", "call_id": _new_id("call"), "name": step["tool"]}
        item |= {"arguments": json.dumps(step["args"]), "namespace": step.get("namespace")}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step["say"]}]}
    response = {"id": _new_id("resp"), "usage": _USAGE | {"total_tokens": 110}}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": response}


def _messages(step: Json, model: str) -> Iterator[Json]:
    block: Json
    if "tool" in step:
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": step["tool"], "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(step["args"])}, "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta, stop = {"type": "text_delta", "text": step["say"]}, "end_turn"
    head = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": head | {"content": [], "usage": _USAGE}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": _USAGE}
    yield {"type": "message_stop"}
