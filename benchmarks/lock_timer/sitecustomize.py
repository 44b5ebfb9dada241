"""Makes a hub on PostgreSQL log each turn at the journal's lock, from its grant to the end of the commit.

Each line of `lock-turns` in its home has the seconds, the thread's CPU seconds and the kinds of the turn's events.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

thread = threading.local()


def time_the_lock(log: Path) -> None:
    from keryx.db.postgres import Postgres
    from keryx.db.store import Store

    begin, connection, write, file = Postgres.begin, Postgres.connection, Store.write, log.open("a", buffering=1)

    def timed_begin(self: Postgres, connection: Any, subject: str = "journal") -> Any:
        begun = begin(self, connection, subject)
        if subject == "journal":
            thread.turn = connection, time.perf_counter(), time.thread_time()
        return begun

    @contextlib.contextmanager
    def timed_connection(self: Postgres, *arguments: Any, **options: Any) -> Iterator[Any]:
        with connection(self, *arguments, **options) as opened:
            yield opened
            if (turn := getattr(thread, "turn", None)) and turn[0] is opened:
                wall, cpu = time.perf_counter() - turn[1], time.thread_time() - turn[2]
                print(wall, cpu, *(event.kind for event in thread.transaction.events), file=file)
                thread.turn = None

    @contextlib.contextmanager
    def noted_write(self: Store) -> Iterator[Any]:
        with write(self) as thread.transaction:
            yield thread.transaction

    for owner, name, timed in (
        (Postgres, "begin", timed_begin),
        (Postgres, "connection", timed_connection),
        (Store, "write", noted_write),
    ):
        setattr(owner, name, timed)


if "serve" in sys.orig_argv and "KERYX_HOME" in os.environ:
    del os.environ["PYTHONPATH"]
    time_the_lock(Path(os.environ["KERYX_HOME"], "lock-turns"))
