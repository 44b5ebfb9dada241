"""An agent's process, driven by coroutines from ordinary threads."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import IO, Any, TypeVar

from keryx.core.errors import Stopped
from keryx.runners.failures import AttemptFailed
from keryx.sandbox.process import Deadline, Process, Tail

MAX_LINE_BYTES = 16 << 20
_TICK_SECONDS = 0.05
_LAST_WORDS_SECONDS = 1
T = TypeVar("T")


class LineTooLong(ConnectionError):
    def __init__(self) -> None:
        super().__init__(f"sent a message of more than {MAX_LINE_BYTES >> 20} MB")


class _BoundedReader(asyncio.StreamReader):
    async def readuntil(self, separator: Any = b"\n") -> bytes:
        try:
            return await super().readuntil(separator)
        except asyncio.LimitOverrunError:  # the ACP library would go on gathering the line, without end
            raise LineTooLong from None


class Child:
    """Owns an event loop that runs only inside `wait`, on the caller's thread."""

    def __init__(self, name: str, process: Process) -> None:
        self.name, self.process = name, process
        self.loop = asyncio.new_event_loop()
        self._errors = Tail(2_000)
        self._transports: list[asyncio.BaseTransport] = []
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
        while not (await asyncio.wait([task], timeout=_TICK_SECONDS))[0]:
            if stop.is_set():
                raise Stopped
            if deadline.has_passed():
                raise AttemptFailed(f"timed out: {self.name} did not end within {deadline.seconds:g} s", "capability")
            if excess := self.process.excess():
                raise AttemptFailed(f"{self.name} {excess}")
            # What it wrote before it ended is still to be read.
            if not self.process.alive and not (await asyncio.wait([task], timeout=_LAST_WORDS_SECONDS))[0]:
                raise await self._death()
            tick()
        try:
            return task.result()
        except LineTooLong as error:
            raise AttemptFailed(f"{self.name} {error}") from None
        except (ConnectionError, asyncio.CancelledError):
            raise await self._death() from None

    async def _death(self) -> AttemptFailed:
        await asyncio.wait([self._draining], timeout=_LAST_WORDS_SECONDS)
        last_words = " ".join(self._errors.text().strip().splitlines()[-2:])
        return AttemptFailed(f"{self.name} stopped before it had finished: {last_words or 'it printed nothing'}")

    def close(self) -> None:
        self.process.kill()
        if not self.loop.is_closed():
            self.loop.run_until_complete(self._disconnect())
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
            self.loop.close()

    async def _disconnect(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        for transport in self._transports:
            transport.close()
        await asyncio.gather(*tasks, asyncio.sleep(0), return_exceptions=True)
