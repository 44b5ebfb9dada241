"""JSON lines to and from an agent's process, and JSON-RPC over them."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable, Coroutine
from typing import Any

from pydantic import JsonValue

from keryx.runners.child import Child
from keryx.runners.failures import AttemptFailed
from keryx.sandbox.process import Process
from keryx.transcripts.parsing import Object, as_object, as_text, embedded

_EXIT_SECONDS = 5
_NO_SUCH_METHOD = -32601


class RpcError(AttemptFailed):
    def __init__(self, name: str, error: Object) -> None:
        details = json.dumps(error["data"]) if error.get("data") else ""
        self.cause = f"{as_text(error.get('message'))} {details}".strip()[:1_000]
        super().__init__(f"{name} answered with an error: {self.cause}")


class Wire(Child):
    def __init__(self, name: str, process: Process, max_bytes: int) -> None:
        super().__init__(name, process)
        self._max_bytes = self._room = max_bytes
        self._numbers = itertools.count(1)
        self._answering: dict[str, asyncio.Task[None]] = {}
        self._fault: BaseException | None = None

    def begin_turn(self) -> None:
        self._room = self._max_bytes

    def parse(self, line: bytes, *, counts: bool = True) -> Object | None:
        """None for what is no message, such as a line that a wrapper script printed."""
        self._room -= len(line) * counts
        if self._room < 0:
            raise AttemptFailed(f"{self.name} printed more than {self._max_bytes >> 20} MB")
        text = line.decode(errors="replace")
        message, _ = embedded(text)
        if message is None and text.lstrip().startswith("{"):  # it may have told of a call
            raise AttemptFailed(f"{self.name} sent a message that cannot be read: {text[:200].strip()}")
        return message if isinstance(message, dict) else None

    async def receive(self) -> Object:
        while line := await self.reader.readline():
            await asyncio.sleep(0)  # or an agent that never pauses would keep its limits from being looked at
            if message := self.parse(line):
                return message
        raise ConnectionError

    def send(self, message: Object) -> None:
        self.writer.write(json.dumps(message).encode() + b"\n")

    def request(self, method: str, params: Object) -> int:
        self.send({"jsonrpc": "2.0", "id": (number := next(self._numbers)), "method": method, "params": params})
        return number

    async def call(self, method: str, params: Object, heard: Callable[[Object], None] | None = None) -> Object:
        """`heard` gets the agent's own requests and notifications meanwhile. Without it they are declined."""
        number = self.request(method, params)
        while "method" in (message := await self.receive()) or message.get("id") != number:
            if "method" in message:
                (heard or self.decline)(message)
        if message.get("error"):
            raise RpcError(self.name, as_object(message["error"]))
        return as_object(message.get("result"))

    def answer(self, request: Object, result: Object) -> None:
        self.send({"jsonrpc": "2.0", "id": request.get("id"), "result": result})

    def decline(self, message: Object) -> None:
        if "id" in message:
            error: Object = {"code": _NO_SUCH_METHOD, "message": "Keryx does not offer this"}
            self.send({"jsonrpc": "2.0", "id": message["id"], "error": error})

    def meanwhile(self, request_id: JsonValue, answering: Coroutine[Any, Any, None]) -> None:
        """Answer a request while the agent's other messages are read."""

        def ended(task: asyncio.Task[None]) -> None:
            if self._answering.get(str(request_id)) is task:
                del self._answering[str(request_id)]
            self._fault = self._fault or (None if task.cancelled() else task.exception())

        self.drop(request_id)  # one yes must not be taken for the answer to two requests
        self._answering[str(request_id)] = task = self.loop.create_task(answering)
        task.add_done_callback(ended)

    def drop(self, request_id: JsonValue) -> None:
        """The agent no longer waits for this answer."""
        if task := self._answering.pop(str(request_id), None):
            task.cancel()

    async def drop_all(self) -> None:
        tasks, self._answering = list(self._answering.values()), {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def raise_fault(self) -> None:
        if self._fault:
            raise self._fault

    async def hang_up(self) -> None:
        self.writer.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                while await self.reader.read(1 << 16):
                    pass
