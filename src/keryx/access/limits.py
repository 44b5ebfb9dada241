"""The limits on a principal: how often and how much it may call, and which folders it may hand to an agent.

So one that floods the hub leaves it to the others, and an agent's token reaches only the tasks that it could submit.
"""

import asyncio
import contextlib
import functools
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from keryx.core.errors import Forbidden, InvalidInput, TooMany
from keryx.core.home import Home
from keryx.core.operations import Operation
from keryx.core.principals import AgentLimits, Level, Principal, reaches

MAX_KEYS = 10_000
T = TypeVar("T")
CALLS_A_MINUTE, CHANGES_A_MINUTE, CALLS_AT_ONCE = 60_000, 3_000, 1_024
_THREADS, _THREADS_EACH = 64, 8


class RateLimit:
    """A token bucket for each key, in this process's memory. Past `MAX_KEYS`, the stalest is forgotten."""

    def __init__(self, what: str, most: int, seconds: int = 60, cure: str = "") -> None:
        self._most, self._seconds = most, seconds
        self._refusal = f"too many {what}: the limit is {most:,} in {seconds} s" + f"; {cure}" * bool(cure)
        self._buckets: dict[str, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def take(self, key: str = "") -> None:
        if not self._add(key, -1):
            raise TooMany(self._refusal)

    def give_back(self, key: str = "") -> None:
        """Return one token. For a limit on failures, take one before the try and give it back on success."""
        self._add(key, 1)

    def _add(self, key: str, amount: int) -> bool:
        with self._lock:
            moment = time.monotonic()
            level, then = self._buckets.pop(key, (self._most, moment))
            level = min(self._most, level + (moment - then) * self._most / self._seconds)
            enough = level + amount >= 0
            self._buckets[key] = (level + amount * enough, moment)
            if len(self._buckets) > MAX_KEYS:
                del self._buckets[next(iter(self._buckets))]
            return enough


class CallerLimits:
    """Limits each principal's rate, open calls and threads. Use it only on the event loop's thread."""

    def __init__(self) -> None:
        self._calls, self._changes = RateLimit("calls", CALLS_A_MINUTE), RateLimit("changes", CHANGES_A_MINUTE)
        self._open: Counter[str] = Counter()
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="keryx-call")

    @contextlib.contextmanager
    def admit(self, who: Principal, operation: Operation[Any]) -> Iterator[None]:
        key = who.key
        (self._calls if operation.permission in ("read", "work") else self._changes).take(key)
        if self._open[key] >= CALLS_AT_ONCE:
            raise TooMany(f"too many calls at once: the limit is {CALLS_AT_ONCE:,}")
        self._open[key] += 1
        try:
            yield
        finally:
            self._open[key] -= 1
            if not self._open[key]:
                del self._open[key]

    def count_change(self, who: Principal) -> None:
        """Count a call against the rate of changes, once it turns out to be one."""
        self._changes.take(who.key)

    async def in_thread(self, who: Principal, work: Callable[..., T], *arguments: Any) -> T:
        """Run `work` in one of the caller's threads. Its slot is held until it ends, even if the caller hangs up."""
        turns = self._turns.setdefault(who.key, asyncio.Semaphore(_THREADS_EACH))
        await turns.acquire()
        running = asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
        running.add_done_callback(lambda _: turns.release())
        return await asyncio.shield(running)


def allowed_workspace(given: str, principal: Principal, roots: Sequence[Path], home: Home) -> Path:
    """Return the workspace with its links resolved, or raise if the principal may not work there."""
    if not given.startswith("/"):
        raise InvalidInput(f"`workspace` must be an absolute path, not {given[:200]!r}")
    folder = Path(os.path.realpath(given))
    # Before looking at the folder, so that a caller learns nothing about what lies outside.
    if not principal.local and not any(map(folder.is_relative_to, _resolved(roots))):
        allowed = f"only under {', '.join(map(str, roots))}" if roots else "in no folder yet"
        raise Forbidden(f"this token may work {allowed}; see `workspaces` in the hub's config.toml")
    home.check_workspace(folder)
    return folder


def with_limits(agent: Principal, roots: tuple[Path, ...], max_level: Level) -> Principal:
    """Return the agent with the folders and the level that the config gives it now."""
    level = max_level if reaches(agent.level, max_level) else agent.level
    return agent.changed(limits=_limits(roots, level, int(time.monotonic())))


@functools.lru_cache(maxsize=16)
def _limits(roots: tuple[Path, ...], level: Level | None, second: int) -> AgentLimits:
    """Build an agent's limits, cached for a second, so that polling clients do not resolve links on each call."""
    return AgentLimits(folders=_resolved(roots), level=level)


def _resolved(roots: Sequence[Path]) -> tuple[str, ...]:
    return tuple(map(os.path.realpath, roots))
