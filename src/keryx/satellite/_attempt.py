"""One attempt under one lease: fetch the files, run the agent, send back what it did."""

import contextlib
import hashlib
import logging
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from keryx.client import HubLost
from keryx.model.errors import KeryxError, NotFound, Stopped, Unauthenticated
from keryx.model.record import printable, shorten
from keryx.model.satellite import Instance
from keryx.operations import fleet
from keryx.operations import fleet_shapes as shapes
from keryx.runners import AttemptFailed, GateAccess, Workplace
from keryx.satellite._link import Link
from keryx.satellite._notes import Notes
from keryx.satellite._station import Station
from keryx.snapshots import EMPTY_TREE, read_increment, write_increment

logger = logging.getLogger(__name__)
T = TypeVar("T")
_MARGIN = 0.9
"""The agent is stopped after this much of a lease, so that it is gone before the hub hands its task on."""


class _Stop(threading.Event):
    """Set by the hub's word, or by its silence."""

    def __init__(self) -> None:
        super().__init__()
        self.due = (float("inf"), float("inf"))
        """By two clocks: the steady one stands still while the machine sleeps."""

    def is_set(self) -> bool:
        if time.monotonic() > self.due[0] or time.time() > self.due[1]:
            self.set()
        return super().is_set()


class Attempt:
    def __init__(self, station: Station, link: Link, gate_url: str, instance: Instance, fence: int, room: int) -> None:
        self._station, self._link, self._gate_url, self._instance = station, link, gate_url, instance
        self.fence, self._room = fence, room
        self.token = f"kx_lease-{fence}-{secrets.token_urlsafe(32)}"
        self.stop, self._gone = _Stop(), threading.Event()
        self._notes, self._sending = Notes(station.redactor), threading.Lock()
        self._fault: KeryxError | None = None
        self._waited = 0.0
        self.is_ending = False

    def renew(self, asked_at: tuple[float, float]) -> None:
        """The hub's lease runs from when it got the request, which is later."""
        seconds = self._link.lease_seconds * _MARGIN
        if not self.stop.is_set():
            self.stop.due = (asked_at[0] + seconds, asked_at[1] + seconds)

    def give_up(self) -> None:
        self._gone.set()
        self.stop.set()
        self._notes.news.set()

    def run(self) -> None:
        try:
            order = self._insist(self._start)
            logger.info("task %s: attempt %s begins", order.task_id, order.instructions.env.get("KERYX_ATTEMPT"))
            threading.Thread(target=self._keep_sending, name="keryx-notes", daemon=True).start()
            end = self._work(order)
            self._send_notes()
            self._insist(lambda: self._link.call(fleet.LEASE_END, end.changed(notes=self._notes.sent), 30))
            logger.info("task %s: %s", order.task_id, end.outcome)
        except (Stopped, KeryxError) as error:
            logger.info("lease %d is over: %s", self.fence, str(error) or "the hub has taken it back")
        finally:
            self.give_up()

    def _start(self) -> shapes.Order:
        asked_at, digest = moment(), hashlib.sha256(self.token.encode()).hexdigest()
        request = shapes.LeaseStart(fence=self.fence, instance=self._instance, token_sha256=digest)
        order = self._link.call(fleet.LEASE_START, request)
        self.renew(asked_at)
        return order

    def _work(self, order: shapes.Order) -> shapes.LeaseEnd:
        end, station = shapes.LeaseEnd(fence=self.fence, outcome="stopped", notes=0), self._station
        with contextlib.ExitStack() as unless_kept:
            try:
                self._fetch(order)
                workplace, assignment = station.open(order, self.stop)
                unless_kept.callback(workplace.close)
                end = self._take_turn(order, workplace, end)
                self.is_ending = True
                if self._gone.is_set():
                    raise Stopped
                station.put_by(order.task_id, workplace)
                result = workplace.copy.capture()
                left_out = workplace.copy.left_out()
                self._send_result(order.tree, result)
            except Stopped:
                return end.changed(outcome="stopped")
            except (KeryxError, OSError) as error:
                return self._failed(end, error if isinstance(error, KeryxError) else KeryxError(str(error)))
            if end.outcome == "completed":
                unless_kept.pop_all()
                station.keep(order.task_id, workplace, assignment, result, self._room)
            threading.Timer(1, station.keep_warm, [assignment]).start()  # not while the hub waits for the result
        return end.changed(result=result, left_out=left_out, held_back=workplace.copy.held_back)

    def _take_turn(self, order: shapes.Order, workplace: Workplace, end: shapes.LeaseEnd) -> shapes.LeaseEnd:
        if workplace.session.id:
            self._notes.session(workplace.session.id)
        gate = GateAccess(self._gate_url, self.token, self._seconds_waited)
        try:
            if not self.stop.is_set():
                report = workplace.session.take_turn(workplace.turn(order.instructions, self.stop, self._notes, gate))
                return end.changed(outcome="completed", text=self._as_sent(report))
        except AttemptFailed as failure:
            end = self._failed(end, failure)
        except Stopped:
            pass
        workplace.session.close()
        return self._failed(end, KeryxError(f"the hub refused its log: {self._fault}")) if self._fault else end

    def _failed(self, end: shapes.LeaseEnd, error: KeryxError) -> shapes.LeaseEnd:
        return end.changed(outcome="failed", text=self._as_sent(str(error)), failure=error.failure, resets=error.resets)

    def _fetch(self, order: shapes.Order) -> None:
        store = self._station.snapshots
        old = order.sent_before if order.sent_before and store.has(order.sent_before) else EMPTY_TREE
        store.write(bytes.fromhex(order.ignore_rules))
        for new in (order.base.tree, order.tree):
            if new != old and not store.has(new):
                with tempfile.TemporaryFile(dir=store.folder) as file:
                    query = shapes.SnapshotQuery(fence=self.fence, old=old, new=new)
                    self._insist(partial(self._link.download, query, file))
                    read_increment(store, old, new, file)
            old = new

    def _send_result(self, old: str, new: str) -> None:
        store = self._station.snapshots
        if new != old:
            with tempfile.TemporaryFile(dir=store.folder) as file:
                write_increment(store, old, new, file)
                size = file.tell()
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                query = shapes.ResultQuery(fence=self.fence, tree=new, sha256=digest, size=size)
                self._insist(partial(self._link.upload, query, file))

    def _keep_sending(self) -> None:
        while self._notes.news.wait() and not self._gone.is_set():
            self._notes.news.clear()
            with contextlib.suppress(Stopped):
                self._send_notes()

    def _send_notes(self) -> None:
        with self._sending:
            while self._fault is None and (batch := self._notes.next_batch()):
                request = shapes.LeaseNotes(fence=self.fence, first=self._notes.sent, notes=batch)
                try:
                    noted = self._insist(partial(self._link.call, fleet.LEASE_NOTES, request, 30))
                    self._notes.arrived(len(batch), noted.replies)
                except KeryxError as refusal:
                    self._fault = refusal
                    self.stop.set()

    def _seconds_waited(self) -> float:
        """Asked only when the time limit seems to have passed. During a cut it stands still, until the lease ends."""
        try:
            self._waited = self._link.call(
                fleet.LEASE_NOTES, shapes.LeaseNotes(fence=self.fence, first=0)
            ).waited_seconds
        except KeryxError:
            return self._waited + self._link.lease_seconds
        return self._waited

    def _insist(self, request: Callable[[], T]) -> T:
        """Until the hub answers. It alone knows whether the lease still holds: it may have been down itself."""
        while not self._gone.is_set():
            try:
                return request()
            except HubLost:
                self._gone.wait(0.5)
            except (NotFound, Unauthenticated):
                self.give_up()
        raise Stopped

    def _as_sent(self, text: str) -> str:
        return shorten(self._station.redactor.text(printable(text)), 50_000)


def moment() -> tuple[float, float]:
    return time.monotonic(), time.time()
