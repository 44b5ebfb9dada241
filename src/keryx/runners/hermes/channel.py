"""The hub's end of the socket on which the Hermes plugin reports."""

import asyncio
import json
import socket
import time
from collections import Counter
from collections.abc import Callable
from typing import Literal

from pydantic import Field, JsonValue, ValidationError

from keryx.core.cost import Basis, Cost, Usage
from keryx.core.records import Record
from keryx.runners.agent.monitor import PendingCall
from keryx.runners.failures import AttemptFailed
from keryx.runners.protocol import Observer
from keryx.runners.wire import MAX_LINE_BYTES
from keryx.transcripts.parsing import hermes_call
from keryx.transcripts.records import SUBAGENT_STOPPED

_BASES: dict[str | None, Basis] = {"actual": "actual", "estimated": "estimated", "included": "subscription"}
_EXIT_SECONDS = 3
"""How long to wait after the plugin hangs up: if Hermes has exited, its last output says more."""
_RUN_COMMANDS = ("terminal", "execute_code")


class _Message(Record):
    type: Literal[
        "hello", "flushed", "spend", "model_answered", "model_error", "report", "tool", "cleared", "refused", "fault",
        "subagent_started", "subagent_stopped", "out_of_steps", "unknown_tools", "reply_read", "loaded",
    ]  # fmt: skip
    unjudged: bool = False
    names: tuple[str, ...] = ()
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
        self._cleared: Counter[tuple[str, str]] = Counter()
        """The calls that the plugin has let through and that have not ended, by id and tool."""
        self._unheard: list[_Message] = []
        """Subagents that ended with no call of their parent's waiting for them."""
        self._flushes_asked = self._flushes_heard = 0
        self._fault: Exception | None = None
        self._news = asyncio.Event()
        self._closed_at = float("inf")
        self.announced = False
        self.unknown_tools: tuple[str, ...] = ()
        self.loaded_late: tuple[str, ...] | None = None
        """The modules that Hermes loaded between its first prompt and its first call."""
        self.report: str | None = None
        self.model_error: str | None = None

    async def open(self) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._socket, limit=MAX_LINE_BYTES)
        self._listening = asyncio.create_task(self._listen(reader))

    def begin_turn(self, observer: Observer) -> None:
        self._observer, self._room = observer, self._max_bytes
        self.report = self.model_error = None

    async def brief(self, **terms: JsonValue) -> None:
        """Send the turn's terms, and wait until the plugin has applied them."""
        self._cleared.clear()
        await self._send({"terms": terms})

    async def load(self, modules: tuple[str, ...]) -> None:
        await self._send({"load": list(modules)})

    async def watch_for(self, reply: str) -> None:
        """Have the plugin say when the model is given this reply."""
        await self._send({"reply": reply})

    async def is_cleared(self, request: object) -> bool:
        """Whether a request of Hermes's own is about a call that the plugin has let through."""
        await self.flush()
        tool = request.get("tool") if isinstance(request, dict) else None
        return any(name == tool if tool else name in _RUN_COMMANDS for _, name in +self._cleared)

    async def subagents_results(self) -> list[tuple[str, str]]:
        """Wait for subagents, which outlive a turn. Return the results that their parent has not seen."""
        await self.flush()
        if self._subagents:
            await self.until(lambda: not self._subagents)
            await self.flush()
        ended, self._unheard = self._unheard, []
        return [(each.status or "ended", each.text) for each in ended]

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._news.clear()
            await self._news.wait()

    def raise_fault(self) -> None:
        if self._fault:
            raise self._fault
        if time.monotonic() > self._closed_at + _EXIT_SECONDS:
            raise AttemptFailed("the gate does not work, so Hermes was stopped: the Keryx plugin hung up")

    def close(self) -> None:
        self._socket.close()

    async def flush(self) -> None:
        """Wait until everything that the plugin has sent so far has been handled."""
        await self._send({})

    async def _send(self, message: dict[str, JsonValue]) -> None:
        asked = self._flushes_asked = self._flushes_asked + 1
        self._writer.write(json.dumps(message).encode() + b"\n")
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
            self._closed_at = time.monotonic()
            self._writer.close()

    def _handle(self, message: _Message) -> None:
        match message.type:
            case "hello":
                self.announced = True
            case "flushed":
                self._flushes_heard += 1
            case "cleared":
                self._cleared[message.id, message.name] += 1
            case "fault":
                raise AttemptFailed(f"the gate does not work, so Hermes was stopped: {message.text[:1_000]}")
            case "unknown_tools":
                self.unknown_tools = message.names
            case "loaded" if self.loaded_late is None:
                self.loaded_late = message.names
            case "reply_read" if self._observer:
                self._observer.reply_read(message.text)
            case "subagent_started":
                self._subagents.add(message.id)
            case "subagent_stopped":
                self._subagents.discard(message.id)
                self._unheard += [] if message.subagent else [message]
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
                self._log(message, self._observer)

    def _log(self, message: _Message, observer: Observer) -> None:
        self._cleared -= Counter([(message.id, message.name)])
        if message.name == "delegate_task":  # if it waited for its subagents, their words are in its result
            self._unheard = [each for each in self._unheard if _as_in_json(each.text[:200]) not in message.text]
        call = hermes_call(message.id, message.name, message.arguments, message.text)
        observer.tool_called(call.changed(subagent=message.subagent))
        summary = PendingCall.of(call).summary
        if call.status == "blocked":  # known here, and not over ACP, for subagents too
            observer.denied(summary)
        elif message.unjudged and (call.status == "ok" or call.exit_code is not None):
            raise AttemptFailed(f"the gate does not work: Hermes made a call without asking it: {summary[:300]}")


def _as_in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
