"""A limit on how often something may happen."""

import threading
import time

from keryx.core.errors import TooMany

MAX_KEYS = 10_000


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
