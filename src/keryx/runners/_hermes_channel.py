"""The hub's end of the socket on which the Hermes plugin reports."""

import asyncio
import json
import socket
from collections.abc import Callable
from typing import Literal

from pydantic import Field, JsonValue, ValidationError

from keryx.model.cost import Basis, Cost, Usage
from keryx.model.record import Record
from keryx.model.transcript import SUBAGENT_STOPPED
from keryx.runners._child import MAX_LINE_BYTES
from keryx.runners._protocol import AttemptFailed, Observer
from keryx.transcripts import edit_targets, hermes_call

_BASES: dict[str | None, Basis] = {"actual": "actual", "estimated": "estimated", "included": "subscription"}


class _Message(Record):
    type: Literal[
        "hello", "flushed", "spend", "model_answered", "model_error", "report", "tool",
        "subagent_started", "subagent_stopped", "cleared", "out_of_steps",
    ]  # fmt: skip
    subagent: bool = False
    id: str = ""
    name: str = ""
    arguments: dict[str, JsonValue] = {}
    text: str = ""
    tokens: int = Field(0, ge=0)
    usd: float = Field(0, ge=0, allow_inf_nan=False)
    status: str | None = None
    usage: Usage | None = None


class Channel:
    def __init__(self, ours: socket.socket, max_bytes: int) -> None:
        self._socket = ours
        self._max_bytes = self._room = max_bytes
        self._observer: Observer | None = None
        self._subagents: set[str] = set()
        self._cleared: list[object] = []
        self._flushes_asked = self._flushes_heard = 0
        self._fault: Exception | None = None
        self._news = asyncio.Event()
        self.announced = False
        self.report: str | None = None
        self.model_error: str | None = None

    async def open(self) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._socket, limit=MAX_LINE_BYTES)
        self._listening = asyncio.create_task(self._listen(reader))

    def begin_turn(self, observer: Observer) -> None:
        self._observer, self._room = observer, self._max_bytes
        self.report = self.model_error = None

    async def brief(self, **terms: JsonValue) -> None:
        """Returns once the plugin has taken the turn's terms in."""
        self._cleared.clear()
        await self._flush(terms)

    async def take_clearance(self, request: object) -> bool:
        """Whether the plugin got a yes to this edit, about which Hermes now asks by itself. It holds once."""
        await self._flush()
        if request not in self._cleared:
            return False
        self._cleared.remove(request)
        return True

    async def end_turn(self) -> None:
        """Wait for subagents, which outlive a turn, and then for all that the plugin still has to say."""
        await self._flush()
        if self._subagents:
            await self.until(lambda: not self._subagents)
            await self._flush()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._news.clear()
            await self._news.wait()

    def raise_fault(self) -> None:
        if self._fault:
            raise self._fault

    def close(self) -> None:
        self._socket.close()

    async def _flush(self, terms: dict[str, JsonValue] | None = None) -> None:
        asked = self._flushes_asked = self._flushes_asked + 1
        self._writer.write(json.dumps(terms).encode() + b"\n")
        await self.until(lambda: self._flushes_heard >= asked)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                self._room -= len(line)
                if self._room < 0:
                    raise AttemptFailed(f"Hermes's tool log grew past {self._max_bytes >> 20} MB")
                self._handle(_Message.model_validate_json(line))
                self._news.set()
        except (ValidationError, ValueError):
            self._fault = AttemptFailed("the Keryx plugin in Hermes sent a message that cannot be read")
        except ConnectionError:
            pass  # Hermes died; its watcher says so
        except Exception as error:  # raised again on the turn's own path
            self._fault = error
        finally:
            self._writer.close()

    def _handle(self, message: _Message) -> None:
        match message.type:
            case "hello":
                self.announced = True
            case "flushed":
                self._flushes_heard += 1
            case "cleared":
                self._cleared.append({"tool": message.name, "arguments": message.arguments})
            case "subagent_started":
                self._subagents.add(message.id)
            case "subagent_stopped":
                self._subagents.discard(message.id)
                if message.status != "completed" and self._observer:
                    self._observer.cut_short(SUBAGENT_STOPPED)
            case "out_of_steps" if not message.subagent and self._observer and self.model_error is None:
                self._observer.cut_short("the turn was cut off at Hermes's limit of steps")
            case "model_answered" | "model_error" if not message.subagent:  # an error that was retried is none
                self.model_error = message.text if message.type == "model_error" else None
            case "report" if not message.subagent:
                self.report = message.text
            case "spend" if self._observer:
                basis = _BASES.get(message.status, "unknown")
                priced = basis in ("actual", "estimated")
                usd = message.usd if priced else None
                if message.usage:
                    self._observer.used(message.usage)
                self._observer.spent(Cost(usd=usd, basis=basis, tokens=message.tokens, known_usd=message.usd))
            case "tool" if self._observer:
                call = hermes_call(message.id, message.name, message.arguments, message.text)
                self._observer.tool_called(call.changed(subagent=message.subagent))
                if call.status == "blocked":  # known here, and not over ACP, for subagents too
                    paths = edit_targets(call.name, call.arguments)
                    self._observer.denied(call.command or (f"edit {', '.join(paths)}" if paths else call.name))
