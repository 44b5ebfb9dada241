"""Calls that wait for something to change. The commit of an event wakes them; nothing polls."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from keryx.core.events import Event
from keryx.core.operations import MAX_WAIT_SECONDS

T = TypeVar("T")
ANY_EVENT = "*"


def news_for(project: str, satellite: str) -> str:
    return f"{project}/{satellite}"


class Waiters:
    def __init__(self) -> None:
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self._loop = asyncio.get_running_loop()

    def notify(self, event: Event) -> None:
        """Wake the calls that wait for this event. Any thread may call this, after the commit."""
        self._loop.call_soon_threadsafe(self._wake, event)

    def notify_all(self) -> None:
        """Wake every waiting call, since events may have been missed."""
        self._loop.call_soon_threadsafe(self._wake_all)

    def _wake_all(self) -> None:
        for waiter in set[asyncio.Event]().union(*self._waiting.values()):
            waiter.set()

    def _wake(self, event: Event) -> None:
        satellite = news_for(event.project, str(event.data["satellite"])) if "satellite" in event.data else None
        for subject in (event.task_id, event.action_id, satellite, ANY_EVENT):
            for waiter in self._waiting.get(subject or "", ()):
                waiter.set()

    async def until(self, subject: str, seconds: float, look: Callable[[], T], enough: Callable[[T], bool]) -> T:
        """Call `look` at each event of a task or an action, until `enough`.

        The waiter is in place first, so none is missed.
        """
        with self.watching(subject) as news, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, MAX_WAIT_SECONDS)):
                while not enough(seen := look()):
                    await news.wait()
                    news.clear()
        return seen

    @contextlib.contextmanager
    def watching(self, subject: str) -> Iterator[asyncio.Event]:
        """Give a flag that each event of the subject sets."""
        news = asyncio.Event()
        waiters = self._waiting.setdefault(subject, set())
        waiters.add(news)
        try:
            yield news
        finally:
            waiters.discard(news)
            if not waiters:
                del self._waiting[subject]
