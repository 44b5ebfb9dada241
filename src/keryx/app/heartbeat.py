"""Noticing that a satellite, another hub or this hub itself has lost contact."""

import logging
import socket
import threading
import time

from keryx.app.services import ConfigReloader
from keryx.core.errors import DatabaseLost
from keryx.db.hubs import record_heartbeat, silent_hubs
from keryx.db.store import Store
from keryx.db.workflows import Workflows
from keryx.satellites.registry import revoke_lapsed
from keryx.tasks.crash_recovery import take_over
from keryx.tasks.queries import get_state, get_task
from keryx.tasks.rounds import RunningTasks

logger = logging.getLogger(__name__)


class Heartbeat:
    """Renews this hub's row and takes over silent ones' work.

    It ignores any silence during which it was out of touch itself.
    """

    def __init__(
        self, store: Store, reloader: ConfigReloader, workflows: Workflows, running: RunningTasks, hub: str | None
    ) -> None:
        """`hub` is this hub's id, if there may be others."""
        self._store, self._reloader, self._hub = store, reloader, hub
        self._workflows, self._running = workflows, running
        self._last_beat = self._listening_since = time.monotonic()

    def start(self) -> None:
        self._beat()
        threading.Thread(target=self._run, name="keryx-heartbeat", daemon=True).start()

    def has_lapsed(self) -> bool:
        """Whether the other hubs are about to take this one for dead, so that its agents and checks must stop."""
        return self._hub is not None and time.monotonic() - self._last_beat > 0.8 * self._lease_seconds

    @property
    def _lease_seconds(self) -> float:
        return self._reloader.current.config.lease_seconds

    def _run(self) -> None:
        sweep: threading.Thread | None = None
        while True:
            time.sleep(min(1 if self._hub else 2, self._lease_seconds / 10))
            try:
                self._beat()
            except DatabaseLost:
                continue
            except Exception:
                logger.exception("the hub's heartbeat")
                continue
            if time.monotonic() - self._listening_since > self._lease_seconds and not (sweep and sweep.is_alive()):
                sweep = threading.Thread(target=self._sweep, name="keryx-sweep", daemon=True)  # it may have to wait
                sweep.start()

    def _beat(self) -> None:
        began = time.monotonic()
        if self._hub:
            with self._store.read() as reader:
                began = time.monotonic()
                record_heartbeat(reader, self._hub, socket.gethostname())
                for task_id, round_ in self._running.rounds():  # another hub may have cancelled or taken it
                    if not get_task(reader, task_id).is_under_way or get_state(reader, task_id).round != round_:
                        self._running.tell_to_stop(task_id, round_)
        if began - self._last_beat > self._lease_seconds / 3:
            self._listening_since = began
        self._last_beat = began

    def _sweep(self) -> None:
        services = self._reloader.current
        try:
            revoke_lapsed(services, self._store)
            if self._hub:
                with self._store.read() as reader:
                    dead = silent_hubs(reader, self._lease_seconds)
                for hub in dead:
                    take_over(services, self._workflows, hub)
        except DatabaseLost:
            pass
        except Exception:
            logger.exception("revoking leases")
