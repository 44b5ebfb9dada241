"""A running child and its descendants: output, limits, pausing and killing."""

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import psutil

from keryx.core.errors import Stopped
from keryx.sandbox.settings import Limits

if TYPE_CHECKING:
    from keryx.sandbox.network.offline import OfflineWatch
    from keryx.sandbox.network.relay import NetworkRelay

Sink = Callable[[bytes], object]
_TICK_SECONDS = 0.05
_CENSUS_SECONDS = 0.5
_TRICKLE_BYTES, _TRICKLE_SECONDS = 1_024, 0.01
_HALTED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


@dataclass(frozen=True)
class Exit:
    code: int | None
    """None if Keryx ended the process."""
    seconds: float
    limit: Literal["time", "output", "resources"] | None = None
    reason: str = ""


class Deadline:
    """A time limit that does not count the `excused` seconds, which are asked for only when it seems to have passed."""

    def __init__(self, seconds: float, excused: Callable[[], float] = float) -> None:
        self._plain = self._next_look = time.monotonic() + seconds
        self.seconds, self._excused = seconds, excused

    def has_passed(self) -> bool:
        if (moment := time.monotonic()) < self._next_look:
            return False
        due = self._plain + self._excused()
        self._next_look = max(due, moment + _CENSUS_SECONDS)
        return moment >= due


class EitherSignal(threading.Event):
    """A stop signal that is also set when another one is."""

    def __init__(self, other: threading.Event) -> None:
        super().__init__()
        self._other = other

    def is_set(self) -> bool:
        return super().is_set() or self._other.is_set()


class Tail:
    """A sink that keeps only the last bytes."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._bytes = b""
        self._seen = 0

    def __call__(self, chunk: bytes) -> None:
        self._seen += len(chunk)
        self._bytes = (self._bytes + chunk)[-self._size :]

    def text(self) -> str:
        dropped = self._seen - len(self._bytes)
        note = f"[... {dropped:,} earlier bytes left out ...]\n" if dropped else ""
        return note + self._bytes.decode(errors="replace")


class Process:
    def __init__(self, popen: subprocess.Popen[bytes], lifeline: int | None, limits: Limits) -> None:
        assert popen.stdin and popen.stdout
        self.stdin, self.stdout, self.stderr = popen.stdin, popen.stdout, popen.stderr
        self.network: NetworkRelay | None = None
        """None if it has the host's network, or none."""
        self.watch: OfflineWatch | None = None
        """Set if it has no network and is watched. Whoever started it closes this."""
        self._popen = popen
        self._lifeline = lifeline
        self._limits = limits
        self._next_census = time.monotonic() + _CENSUS_SECONDS
        self._kill_lock = threading.Lock()  # closes the lifeline once

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def communicate(
        self,
        stdin: bytes,
        sinks: Mapping[int, Sink],
        timeout: float,
        stop: threading.Event,
        excused: Callable[[], float] = float,
    ) -> Exit:
        """Feed `stdin`, and hand each descriptor's output to its sink. No process is left afterwards."""
        started = time.monotonic()
        room, deadline = self._limits.output_mb << 20, Deadline(timeout, excused)
        try:
            for size in self._pump(stdin, sinks):
                room -= size
                seconds = time.monotonic() - started
                if stop.is_set():
                    raise Stopped
                if deadline.has_passed():
                    return Exit(None, seconds, "time", f"did not end within {timeout:g} s")
                if room < 0:
                    return Exit(None, seconds, "output", f"printed more than {self._limits.output_mb} MB")
                if excess := self.excess():
                    return Exit(None, seconds, "resources", excess)
            return Exit(self._popen.returncode, time.monotonic() - started)
        finally:
            self.kill()
            for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
                pipe.close()

    def _pump(self, stdin: bytes, sinks: Mapping[int, Sink]) -> Iterator[int]:
        """Move bytes until the process has ended and nothing is left to read. Yields at every step."""
        with selectors.DefaultSelector() as selector:
            for descriptor, sink in sinks.items():
                selector.register(descriptor, selectors.EVENT_READ, sink)
            selector.register(self.stdin, selectors.EVENT_WRITE)
            os.set_blocking(self.stdin.fileno(), False)
            patient_from = time.monotonic() + 1
            while True:
                ended = not self.alive
                at_end_of_output = self.stdout.fileno() not in selector.get_map()
                ready = selector.select(0 if ended else 0.002 if at_end_of_output else _TICK_SECONDS)
                if ended and not ready:
                    return
                size = 0
                for key, _ in ready:
                    if key.fileobj is self.stdin:
                        try:
                            stdin = stdin[os.write(key.fd, stdin) :]
                        except BrokenPipeError:
                            stdin = b""
                        if not stdin:
                            selector.unregister(self.stdin)
                            self.stdin.close()
                    elif chunk := os.read(key.fd, 1 << 16):
                        key.data(chunk)
                        size += len(chunk)
                    else:
                        selector.unregister(key.fd)
                if 0 < size < _TRICKLE_BYTES and not ended and time.monotonic() > patient_from:
                    time.sleep(_TRICKLE_SECONDS)  # or a runner would wake us for each test's dot
                yield size

    def excess(self) -> str | None:
        """Return the limit that the process tree exceeds, if any. It is measured at most twice a second.

        Resource limits would not do: they are per process, root ignores the one on processes,
        and the one on address space breaks Node, Go and Java.
        """
        if time.monotonic() < self._next_census:
            return None
        self._next_census = time.monotonic() + _CENSUS_SECONDS
        family = self._family()
        if len(family) > self._limits.processes:
            return f"started more than {self._limits.processes} processes"
        memory = 0
        for member in family:
            with contextlib.suppress(psutil.Error):
                memory += member.memory_info().rss
        return (
            f"used more than {self._limits.memory_mb} MB of memory" if memory >> 20 > self._limits.memory_mb else None
        )

    def pause(self) -> None:
        """Stop the whole process tree, so that nothing changes its files while the hub reads them."""
        paused: set[psutil.Process] = set()
        while len(paused) <= self._limits.processes and (running := set(self._family()) - paused):
            _signal_all(running, signal.SIGSTOP)
            paused |= running
        deadline = time.monotonic() + 2  # a thread that waits for a paused child or a disk may never show as stopped
        while any(map(_has_a_running_thread, paused)) and time.monotonic() < deadline:
            time.sleep(0.001)

    def resume(self) -> None:
        _signal_all(set(self._family()), signal.SIGCONT)

    def kill(self) -> None:
        """Kill the process tree, and return once it is dead."""
        with self._kill_lock:
            family = set(self._family())
            if self._lifeline is not None:
                os.close(self._lifeline)
                self._lifeline = None
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._popen.wait(10)
            if self.alive:
                os.killpg(self._popen.pid, signal.SIGKILL)
            self._popen.wait()
            deadline = time.monotonic() + 5
            while any(map(_runs, family)) and time.monotonic() < deadline:
                _signal_all(family, signal.SIGKILL)
                time.sleep(0.002)
            if self.network:
                self.network.close()

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self.alive:
                return psutil.Process(self._popen.pid).children(recursive=True)
        return []


def _signal_all(processes: set[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _has_a_running_thread(process: psutil.Process) -> bool:
    """Whether a stop signal has yet to take hold. It reaches the threads one by one, and only Linux shows each."""
    try:
        threads = [psutil.Process(each.id) for each in process.threads()] if psutil.LINUX else [process]
        return any(each.status() not in _HALTED for each in threads)
    except psutil.Error:
        return _runs(process)  # one of its threads has just ended


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
