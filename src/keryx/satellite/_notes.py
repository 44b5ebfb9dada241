"""What an agent does, kept in order until the hub has it."""

import hashlib
import json
import logging
import threading
from typing import Literal

from pydantic import JsonValue

from keryx.model.cost import Cost, Usage
from keryx.model.record import printable, shorten
from keryx.model.redaction import Redactor
from keryx.model.transcript import ToolCall
from keryx.operations.fleet_shapes import MAX_NOTES_AT_ONCE, Note

_BATCH_CHARACTERS = 900_000
"""Escaped once more, it must fit in a request."""
_LONGEST_TEXT = 100_000


class Notes:
    """A runner's observer. It never waits for the network, so the agent works on through a cut."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor, self._lock = redactor, threading.Lock()
        self._unsent: list[Note] = []
        self._usage: Usage | None = None
        self.sent = 0
        self.news = threading.Event()

    def session(self, session_id: str) -> None:
        self._add("session", session_id)

    def tool_called(self, call: ToolCall) -> None:
        whole, limit = self._redactor.json(call.model_dump(mode="json")), 16 * _LONGEST_TEXT
        while len(text := json.dumps(_cut(whole, limit))) > _BATCH_CHARACTERS:
            limit //= 2
            if limit < 100:  # it is long by the number of its values
                whole = self._redactor.json(
                    call.changed(arguments={}, edited=call.edited[:100]).model_dump(mode="json")
                )
        self._add("call", text)

    def denied(self, request: str) -> None:
        self._add("denied", shorten(self._redactor.text(printable(request)), 1_000))

    def cut_short(self, what: str) -> None:
        self._add("cut_short", shorten(self._redactor.text(printable(what)), 1_000))

    def unreachable(self, sentence: str) -> None:
        logging.getLogger(__name__).warning("%s", self._redactor.text(sentence))

    def used(self, usage: Usage) -> None:
        self._usage = usage

    def spent(self, cost: Cost) -> None:
        self._add("spent", "", cost, self._usage)
        self._usage = None

    def next_batch(self) -> tuple[Note, ...]:
        batch, size = list[Note](), 0
        with self._lock:
            for note in self._unsent[:MAX_NOTES_AT_ONCE]:
                if (size := size + len(json.dumps(note.text)) // 2) > _BATCH_CHARACTERS and batch:
                    break
                batch.append(note)
        return tuple(batch)

    def arrived(self, count: int) -> None:
        with self._lock:
            del self._unsent[:count]
            self.sent += count

    def _add(
        self,
        kind: Literal["session", "call", "denied", "cut_short", "spent"],
        text: str,
        cost: Cost | None = None,
        usage: Usage | None = None,
    ) -> None:
        note = Note(kind=kind, text=text, sha256=hashlib.sha256(text.encode()).hexdigest(), cost=cost, usage=usage)
        with self._lock:
            self._unsent.append(note)
        self.news.set()


def _cut(value: JsonValue, limit: int) -> JsonValue:
    if isinstance(value, dict):
        return {key: _cut(item, limit) for key, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, limit) for item in value]
    return shorten(printable(value), limit) if isinstance(value, str) else value
