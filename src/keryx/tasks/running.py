"""The tasks that this process is working on, one round of each at a time, and how to stop them."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field


class _Stop(threading.Event):
    def __init__(self, has_lapsed: Callable[[], bool]) -> None:
        super().__init__()
        self._has_lapsed = has_lapsed

    def is_set(self) -> bool:
        if self._has_lapsed():
            self.set()
        return super().is_set()


@dataclass
class _Live:
    round: int
    stop: threading.Event
    done: threading.Event = field(default_factory=threading.Event)


class RunningTasks:
    def __init__(self, has_lapsed: Callable[[], bool]) -> None:
        """`has_lapsed` says whether this hub has been out of touch for so long that its work must stop."""
        self.has_lapsed = has_lapsed
        self._live: dict[str, _Live] = {}

    def run(self, task_id: str, round_: int, work: Callable[[threading.Event], None]) -> bool:
        """Call `work` with the round's stop signal, and return whether that was set."""
        while self.has_lapsed():
            time.sleep(0.2)
        mine = _Live(round_, _Stop(self.has_lapsed))
        while (other := self._live.setdefault(task_id, mine)) is not mine:
            other.done.wait()  # the round before is still putting its agent away
        try:
            work(mine.stop)
        finally:
            del self._live[task_id]
            mine.done.set()
        return mine.stop.is_set()

    def stop(self, *task_ids: str) -> None:
        """Stop these tasks, and return when their processes are gone."""
        running = [live for task_id in task_ids if (live := self._live.get(task_id))]
        for live in running:
            live.stop.set()
        for live in running:
            live.done.wait(20)

    def tell_to_stop(self, task_id: str, round_: int) -> None:
        if (live := self._live.get(task_id)) and live.round == round_:
            live.stop.set()

    def rounds(self) -> list[tuple[str, int]]:
        return [(task_id, live.round) for task_id, live in self._live.copy().items()]
