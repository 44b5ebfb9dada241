"""What a task's workflow does: take the task up on this hub, and see it on its way."""

import socket
import threading
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from keryx.hub._admission import put_on_hold
from keryx.hub._journey import Journey
from keryx.hub._kit import Kit, Kits
from keryx.hub._ledger import Ledger
from keryx.hub._losses import lose_attempt
from keryx.hub._queue import Queue
from keryx.hub.missions import MissionJourney, StepJourney
from keryx.model.failure import Hold
from keryx.model.record import now
from keryx.model.task import Task
from keryx.model.work import Work
from keryx.store import Transaction
from keryx.store._fleet import lease_of
from keryx.store._hubs import live_machines
from keryx.store._tasks import get_state, get_task, save_state


@dataclass(frozen=True)
class Carrier:
    kits: Kits
    queue: Queue
    own_url: str
    hub: str | None
    """This one's id, if there may be others."""

    def carry(self, task_id: str, round_: int, stop: threading.Event, has_room: bool) -> None:
        kit = self.kits.current
        with kit.store.write() if self.hub else kit.store.read() as view:
            task, work = get_task(view, task_id), get_state(view, task_id)
            if not task.is_under_way or work.round != round_ or lease_of(view, task_id):
                return
            if isinstance(view, Transaction) and not self._take_up(kit, view, task, work):
                return
        if task.has_running_attempt:  # the round was cut off by a full disk
            with kit.store.write() as transaction:
                if get_task(transaction, task_id).has_running_attempt:
                    lose_attempt(kit.config, transaction, self.queue, task_id, "its hub could not write to its disk")
            return
        ledger = Ledger(kit.store, self.queue, kit.config, kit.redactor, task_id, round_, self.hub)
        journey = MissionJourney if task.kind == "mission" else StepJourney if task.mission_id else Journey
        with kit.home.files_in_use():
            journey(kit, ledger, stop, self.own_url, has_room=has_room).run()

    def _take_up(self, kit: Kit, transaction: Transaction, task: Task, work: Work) -> bool:
        if task.has_running_attempt:
            lose_attempt(kit.config, transaction, self.queue, task.id, "its hub lost touch with the database")
            return False
        if _belongs_elsewhere(kit, work):
            is_up = work.machine in live_machines(transaction, kit.config.lease_seconds)
            message = f"It needs the machine {work.machine}" + ("." if is_up else ", where no hub is running.")
            until = now() + timedelta(seconds=1 if is_up else kit.config.lease_seconds)
            put_on_hold(transaction, self.queue, task, work, Hold(reason="place", message=message, until=until))
            return False
        save_state(transaction, task.id, work.changed(hub=self.hub))
        return True


def _belongs_elsewhere(kit: Kit, work: Work) -> bool:
    """Snapshots travel. The workspace itself, its installed packages and the host do not."""
    if work.machine in (None, socket.gethostname()):
        return False
    runner = kit.config.runners.get(work.spec.runner)
    on_host = runner is not None and runner.works_on_host and work.next_turn is not None and not work.not_here
    lacks_environment = not all(Path(work.base.workspace or "/", each).exists() for each in work.base.environment[:50])
    return work.spec.in_place or on_host or lacks_environment
