"""Running the trees of one verdict side by side, on cores that would otherwise be idle."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Generic, TypeVar

import psutil

T = TypeVar("T")
CGROUP = Path("/sys/fs/cgroup")
_LOOK_SECONDS = 0.4  # long enough for a runner to start its workers
_POLL_SECONDS = 0.05
_IDLE_CORES = 0.7
_MEMORY_IN_USE = 70  # per cent
_ONE_AT_A_TIME = threading.Lock()
"""Held while one run looks for room, so that two never count on the same core."""


def has_room(interrupt: threading.Event) -> bool:
    """Watch the machine for a moment, and return whether a core was idle and memory is to spare."""
    before, used = psutil.cpu_times(percpu=True), _of_the_container("cpu.stat", "usage_usec ")
    if interrupt.wait(_LOOK_SECONDS):
        return False
    after = psutil.cpu_times(percpu=True)
    idle = sum(after[core].idle - before[core].idle for core in os.sched_getaffinity(0) if core < len(after))
    if quota := _of_the_container("cpu.max"):
        allowed = _LOOK_SECONDS * quota / _of_the_container("cpu.max", " ")
        idle = min(idle, allowed - (_of_the_container("cpu.stat", "usage_usec ") - used) / 1e6)
    memory = psutil.virtual_memory().percent
    if limit := _of_the_container("memory.max"):
        memory = max(memory, 100 * _of_the_container("memory.stat", "anon ") / limit)
    return idle >= _IDLE_CORES * _LOOK_SECONDS and memory < _MEMORY_IN_USE


def with_share_of_waiting(work: Callable[[], T]) -> tuple[T, float]:
    """Do the work. Also return the share of its time in which some process was ready to run and had no core."""
    began, waited, outcome = time.monotonic(), _seconds_waited(), work()
    return outcome, (_seconds_waited() - waited) / (time.monotonic() - began)


def _seconds_waited() -> float:
    return _number_in(Path("/proc/pressure/cpu"), "total=") / 1e6


def _of_the_container(file: str, after: str = "^") -> int:
    return _number_in(CGROUP / file, after)


def _number_in(file: Path, after: str) -> int:
    """Read a number from a file of the kernel's. It is 0 where there is no such file, or no limit."""
    with contextlib.suppress(OSError):
        return int(found[1]) if (found := re.search(rf"{after}(\d+)", file.read_text())) else 0
    return 0


class Turns:
    """Lets commands run together, and lets one that must not be disturbed run alone."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._together = 0
        self._alone = threading.RLock()
        self.overlaps = 0
        """Grows whenever a command starts or ends beside another."""

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        with self._alone, self._changed:
            self.overlaps += self._together
            self._together += 1
        try:
            yield
        finally:
            with self._changed:
                self._together -= 1
                self.overlaps += self._together
                self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Wait for the others' commands to end, and start none of theirs meanwhile."""
        with self._alone:
            with self._changed:
                self._changed.wait_for(lambda: not self._together)
            yield


class _SideRun(Generic[T]):
    def __init__(self, work: Callable[[], T], after: "_SideRun[T] | None") -> None:
        self._work, self._after, self._outcome = work, after, Future[T]()
        self._is_settled = threading.Event()
        """Set once it has started, or never will."""
        self.thread = threading.Thread(target=self._run, name="keryx-side-run", daemon=True)
        self.thread.start()

    def withdraw(self) -> bool:
        """Keep it from starting, and return whether that was in time."""
        was_in_time = self._outcome.cancel()
        self._is_settled.set()
        return was_in_time

    def take(self) -> T | None:
        return None if self.withdraw() else self._outcome.result()

    def _run(self) -> None:
        while self._after and not self._is_settled.is_set() and not self._after._is_settled.wait(_POLL_SECONDS):
            pass
        while not self._is_settled.is_set():
            if _ONE_AT_A_TIME.acquire(timeout=_POLL_SECONDS):
                with contextlib.ExitStack() as stack:
                    stack.callback(_ONE_AT_A_TIME.release)
                    if has_room(self._is_settled):
                        self._is_settled.set()
        if self._outcome.set_running_or_notify_cancel():
            try:
                self._outcome.set_result(self._work())
            except Exception as error:  # raised again by `take`
                self._outcome.set_exception(error)


class SideRuns(Generic[T]):
    """Work that is likely to be needed. Each piece starts, in order, when there is room for it."""

    def __init__(self) -> None:
        self._all: list[_SideRun[T]] = []
        self._untaken: dict[Hashable, _SideRun[T]] = {}

    def offer(self, key: Hashable, work: Callable[[], T]) -> None:
        if key not in self._untaken:
            self._all.append(_SideRun(work, self._all[-1] if self._all else None))
            self._untaken[key] = self._all[-1]

    def take(self, key: Hashable) -> T | None:
        """Wait for that work's outcome. Return None if it has not started: the caller then does it."""
        return run.take() if (run := self._untaken.pop(key, None)) else None

    def close(self) -> None:
        """Start no more, and wait for those under way, which the caller has told to stop."""
        for run in [each for each in self._all if not each.withdraw()]:
            run.thread.join()
