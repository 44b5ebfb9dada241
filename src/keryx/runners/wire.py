"""An agent's process and its pipes: JSON lines, and JSON-RPC over them, driven from ordinary threads."""

import asyncio
import contextlib
import itertools
import json
import threading
from collections.abc import Callable, Coroutine
from typing import IO, Any, TypeVar

from pydantic import JsonValue

from keryx.core.errors import Stopped
from keryx.runners.failures import AttemptFailed
from keryx.sandbox.process import Deadline, Process, Tail
from keryx.transcripts.parsing import Object, as_object, as_text, embedded

MAX_LINE_BYTES = 16 << 20
_TICK_SECONDS = 0.05
_LAST_OUTPUT_SECONDS = 1
_EXIT_SECONDS = 5
_NO_SUCH_METHOD = -32601
T = TypeVar("T")
Handler = Callable[[Object], None]


class LineTooLong(ConnectionError):
    def __init__(self) -> None:
        super().__init__(f"sent a message of more than {MAX_LINE_BYTES >> 20} MB")


class _BoundedReader(asyncio.StreamReader):
    async def readuntil(self, separator: Any = b"\n") -> bytes:
        try:
            return await super().readuntil(separator)
        except asyncio.LimitOverrunError:
            raise LineTooLong from None


class RpcError(AttemptFailed):
    def __init__(self, name: str, error: Object) -> None:
        details = json.dumps(error["data"]) if error.get("data") else ""
        self.cause = f"{as_text(error.get('message'))} {details}".strip()[:1_000]
        super().__init__(f"{name} answered with an error: {self.cause}")


class Wire:
    """A process's pipes, on an event loop that runs only inside `wait`, on the caller's thread."""

    def __init__(self, name: str, process: Process, max_bytes: int | None) -> None:
        """`max_bytes` bounds a turn's output. It is None if the agent's log comes by another way, as Hermes's does."""
        self.name, self.process = name, process
        self.loop = asyncio.new_event_loop()
        self._errors = Tail(2_000)
        self._transports: list[asyncio.BaseTransport] = []
        self._max_bytes, self._bytes_read = max_bytes, 0
        self._numbers = itertools.count(1)
        self._responses: dict[int, asyncio.Future[Object]] = {}
        self._listener: asyncio.Task[None] | None = None
        self._answering: dict[str, asyncio.Task[None]] = {}
        self._fault: BaseException | None = None
        self.reader, self.writer = self.loop.run_until_complete(self._open_pipes())

    async def _open_pipes(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        assert self.process.stderr is not None
        reader = await self._reader(self.process.stdout)
        self._draining = self.loop.create_task(self._drain(await self._reader(self.process.stderr)))
        flow = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        transport, _ = await self.loop.connect_write_pipe(lambda: flow, self.process.stdin)
        self._transports.append(transport)
        return reader, asyncio.StreamWriter(transport, flow, None, self.loop)

    async def _reader(self, pipe: IO[bytes]) -> asyncio.StreamReader:
        reader = _BoundedReader(limit=MAX_LINE_BYTES)
        transport, _ = await self.loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        self._transports.append(transport)
        return reader

    async def _drain(self, errors: asyncio.StreamReader) -> None:
        while chunk := await errors.read(1 << 16):
            self._errors(chunk)

    def wait(
        self, work: Coroutine[Any, Any, T], deadline: Deadline, stop: threading.Event, tick: Callable[[], None]
    ) -> T:
        """Run `work` while the process stays alive and within its limits."""
        return self.loop.run_until_complete(self._watch(work, deadline, stop, tick))

    async def _watch(
        self, work: Coroutine[Any, Any, T], deadline: Deadline, stop: threading.Event, tick: Callable[[], None]
    ) -> T:
        task = self.loop.create_task(work)
        # After a stop or a time-out nobody asks how it ended, and asyncio would log that as a fault.
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        while not (await asyncio.wait([task], timeout=_TICK_SECONDS))[0]:
            if stop.is_set():
                raise Stopped
            if deadline.has_passed():
                raise AttemptFailed(f"timed out: {self.name} did not end within {deadline.seconds:g} s", "capability")
            if excess := self.process.excess():
                raise AttemptFailed(f"{self.name} {excess}")
            # What it wrote before it ended is still to be read.
            if not self.process.alive and not (await asyncio.wait([task], timeout=_LAST_OUTPUT_SECONDS))[0]:
                raise await self._exit_error()
            tick()
        try:
            return task.result()
        except LineTooLong as error:
            raise AttemptFailed(f"{self.name} {error}") from None
        except (ConnectionError, asyncio.CancelledError):
            raise await self._exit_error() from None

    async def _exit_error(self) -> AttemptFailed:
        await asyncio.wait([self._draining], timeout=_LAST_OUTPUT_SECONDS)
        last_lines = " ".join(self._errors.text().strip().splitlines()[-2:])
        return AttemptFailed(f"{self.name} stopped before it had finished: {last_lines or 'it printed nothing'}")

    def close(self) -> None:
        self.process.kill()
        if not self.loop.is_closed():
            self.loop.run_until_complete(self._disconnect())
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
            self.loop.close()

    async def _disconnect(self) -> None:
        """End every task of the loop, also those that a cancelled task starts as it ends."""
        for transport in self._transports:
            transport.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.sleep(0)  # the transports close in a callback

    def begin_turn(self) -> None:
        self._bytes_read = 0

    def parse(self, line: bytes, *, counts: bool = True) -> Object | None:
        """Return the message in `line`, or None for other output, such as a line that a wrapper script printed."""
        self._bytes_read += len(line) * counts
        if self._max_bytes is not None and self._bytes_read > self._max_bytes:
            raise AttemptFailed(f"{self.name} printed more than {self._max_bytes >> 20} MB")
        text = line.decode(errors="replace")
        message, _ = embedded(text)
        if message is None and self._max_bytes is not None and text.lstrip().startswith("{"):  # it may log a call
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

    async def call(self, method: str, params: Object, handle: Handler | None = None) -> Object:
        """Send a request and return its result.

        Unless `listen` has been called, this does the reading, and passes the agent's own requests and notifications
        to `handle`. Without one they are declined.
        """
        response = self._responses[self.request(method, params)] = self.loop.create_future()
        while not response.done():
            if self._listener is None:
                self._dispatch(await self.receive(), handle or self.decline)
            elif self._listener.done():
                self._listener.result()  # it ends only by raising
            else:
                await asyncio.wait([response, self._listener], return_when=asyncio.FIRST_COMPLETED)
        if error := response.result().get("error"):
            raise RpcError(self.name, as_object(error))
        return as_object(response.result().get("result"))

    def listen(self, handle: Handler) -> None:
        """Read in the background from now on, so that calls can overlap and the agent is answered between them."""

        async def read() -> None:
            while True:
                self._dispatch(await self.receive(), handle)

        def ended(task: asyncio.Task[None]) -> None:
            error = None if task.cancelled() else task.exception()
            if isinstance(error, LineTooLong):
                error = AttemptFailed(f"{self.name} {error}")
            if not isinstance(error, ConnectionError):  # `wait` reports that, with the process's last output
                self._fault = self._fault or error

        self._listener = self.loop.create_task(read())
        self._listener.add_done_callback(ended)

    def _dispatch(self, message: Object, handle: Handler) -> None:
        if "method" in message:
            handle(message)
        elif isinstance(number := message.get("id"), int) and number in self._responses:
            self._responses.pop(number).set_result(message)

    def answer(self, request: Object, result: Object) -> None:
        self.send({"jsonrpc": "2.0", "id": request.get("id"), "result": result})

    def decline(self, message: Object) -> None:
        if "id" in message:
            error: Object = {"code": _NO_SUCH_METHOD, "message": "Keryx does not offer this"}
            self.send({"jsonrpc": "2.0", "id": message["id"], "error": error})

    def in_background(self, request_id: JsonValue, answering: Coroutine[Any, Any, None]) -> None:
        """Run `answering` in the background while the agent's other messages are read."""

        def ended(task: asyncio.Task[None]) -> None:
            if self._answering.get(str(request_id)) is task:
                del self._answering[str(request_id)]
            self._fault = self._fault or (None if task.cancelled() else task.exception())

        self.drop(request_id)  # one approval must not answer two requests
        self._answering[str(request_id)] = task = self.loop.create_task(answering)
        task.add_done_callback(ended)

    def drop(self, request_id: JsonValue) -> None:
        """Cancel an answer that the agent no longer waits for."""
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
