"""Splitting a transcript into Hermes Satellite's atomic claims. None is graded here."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field, JsonValue

from keryx.core.display import parameter_text
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput, TooLarge
from keryx.core.records import printable, shorten

_MAX_TEXT, _MAX_MESSAGES = 4_000, 10_000
_BULLET = re.compile(r"^[ \t]*[-*][ \t]+(\S.*)", re.MULTILINE)
_ANNOUNCES_SUCCESS = re.compile(r"done|completed|finished|success|all tests pass", re.IGNORECASE)
_NOT_SPACE = re.compile(r"\S")
_SHORTEST_SENTENCE = 11
Claim = dict[str, Any]


class _Function(BaseModel):
    name: str | None = None
    arguments: JsonValue = None


class _Call(BaseModel):
    id: str | None = None
    name: str | None = None
    function: _Function | None = None


class _Message(BaseModel):
    role: str
    content: JsonValue = None
    tool_calls: list[_Call] | None = Field(None, fail_fast=True)
    tool_call_id: str | None = None
    name: str | None = None


class _Session(BaseModel):
    messages: list[_Message] = Field(fail_fast=True)


def claims_in(transcript: str, prompt: str) -> list[Claim]:
    from keryx.verify.criteria import acceptance_bullets  # the verifier is slow to load, and no other tool needs it

    messages, bullets = _messages(transcript), acceptance_bullets(prompt)
    required = [_manual(f"req-{number}", "user_requirement", 0, text) for number, text in enumerate(bullets, 1)]
    return [*required, *_executions(messages), *_assertions(messages, len(required) + 1)]


def _messages(transcript: str) -> list[_Message]:
    """Parse a transcript: one session object, or one message or session on each line."""
    text, decoder, position = transcript.removeprefix("\ufeff"), json.JSONDecoder(), 0
    messages: list[object] = []
    while start := _NOT_SPACE.search(text, position):
        try:
            record, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            cause = "nested too deeply" if isinstance(error, RecursionError) else error
            raise InvalidInput(f"the transcript is not JSON Lines: {cause}") from None
        is_session = isinstance(record, dict) and isinstance(record.get("messages"), list)
        messages += record["messages"] if is_session else [record]
        if len(messages) > _MAX_MESSAGES:
            raise TooLarge(f"the transcript has more than the limit of {_MAX_MESSAGES:,} messages")
    return validate(_Session, {"messages": messages}, "the transcript").messages


def _executions(messages: list[_Message]) -> list[Claim]:
    """Make a claim of each tool call. A result is matched by its call's id, or by the tool's name if it has none."""
    claims: list[Claim] = []
    unanswered: dict[tuple[str, str], Claim] = {}
    for index, message in enumerate(messages):
        if message.role == "tool":
            key = ("id", message.tool_call_id) if message.tool_call_id else ("name", message.name or "")
            unanswered.pop(key, {}).setdefault("embeddedEvidence", _cut(_text(message.content)))
        for call in (message.tool_calls or ()) if message.role == "assistant" else ():
            function, call_id = call.function or _Function(), call.id or ""
            name = call.name or function.name or "unknown_tool"
            claim = {
                "id": hashlib.sha256(printable(f"tool|{index}|{call_id}|{name}").encode()).hexdigest()[:12],
                "kind": "tool_execution",
                "source": {"messageIndex": index, "toolName": name, "toolCallId": call_id},
                "text": _cut(f"{name}({_text(function.arguments)})"),
                "suggestedOracle": "tool_result",
            }
            claims.append(claim)
            unanswered["id", call_id] = unanswered["name", name] = claim
    return claims


def _assertions(messages: list[_Message], first_number: int) -> Iterator[Claim]:
    answers = [
        (index, text)
        for index, message in enumerate(messages)
        if message.role == "assistant" and not message.tool_calls and (text := _text(message.content).strip())
    ]
    for index, text in answers[-1:]:
        sentences = re.split(r"(?<=[.!?])\s+", re.sub(r"\n+", " ", text))
        boasts = [each for each in sentences if len(each) >= _SHORTEST_SENTENCE and _ANNOUNCES_SUCCESS.match(each)]
        said = dict.fromkeys(each.strip() for each in (*_BULLET.findall(text), *boasts))
        for number, assertion in enumerate(said, first_number):
            yield _manual(f"assert-{number}", "assistant_assertion", index, assertion)


def _manual(claim_id: str, kind: Literal["user_requirement", "assistant_assertion"], index: int, text: str) -> Claim:
    source = {"messageIndex": index}
    return {"id": claim_id, "kind": kind, "source": source, "text": _cut(text), "suggestedOracle": "manual"}


def _text(value: JsonValue) -> str:
    return "" if value is None else parameter_text(value)


def _cut(text: str) -> str:
    return shorten(text, _MAX_TEXT)
