"""One attempt under one lease: fetch the files, run the agent, send back what it did."""

import contextlib
import hashlib
import json
import logging
import secrets
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pydantic import JsonValue

from keryx.core.cost import Cost, Usage
from keryx.core.documents import with_text
from keryx.core.errors import HubLost, KeryxError, NotFound, Stopped, Unauthenticated
from keryx.core.records import printable, shorten
from keryx.core.redaction import Redactor
from keryx.runners.failures import AttemptFailed
from keryx.runners.pool import AgentInstance
from keryx.runners.protocol import GateAccess
from keryx.satellites.operations import (
    LEASE_END,
    LEASE_NOTES,
    LEASE_START,
    MAX_NOTES_AT_ONCE,
    LeaseEnd,
    LeaseNote,
    LeaseNotes,
    LeaseStart,
    NoteKind,
    Order,
    ResultQuery,
    SnapshotQuery,
)
from keryx.satellites.records import Instance
from keryx.satellites.worker.link import Link
from keryx.satellites.worker.local_runners import LocalRunners
from keryx.snapshots.store import EMPTY_TREE
from keryx.snapshots.transfer import read_increment, write_increment
from keryx.transcripts.records import ToolCall

logger = logging.getLogger(__name__)
T = TypeVar("T")
_MARGIN = 0.9
"""The agent is stopped after this much of a lease, so that it is gone before the hub hands its task on."""
_BATCH_CHARACTERS = 900_000
"""Escaped once more, it must fit in a request."""
_LONGEST_TEXT = 100_000


class _Stop(threading.Event):
    """The stop signal of an attempt, set by the hub or when the lease runs out."""

    def __init__(self) -> None:
        super().__init__()
        self.due = (float("inf"), float("inf"))
        """By two clocks: the steady one stands still while the machine sleeps."""

    def is_set(self) -> bool:
        if time.monotonic() > self.due[0] or time.time() > self.due[1]:
            self.set()
        return super().is_set()


class LeasedAttempt:
    def __init__(
        self, runners_here: LocalRunners, link: Link, gate_url: str, instance: Instance, fence: int, room: int
    ) -> None:
        self._runners_here, self._link, self._gate_url, self._instance = runners_here, link, gate_url, instance
        self.fence, self._room = fence, room
        self.token = f"kx_lease-{fence}-{secrets.token_urlsafe(32)}"
        self.stop, self._gone = _Stop(), threading.Event()
        self._notes, self._sending = Notes(runners_here.redactor), threading.Lock()
        self._fault: KeryxError | None = None
        self._waited = 0.0
        self.is_ending = False

    def renew(self, asked_at: tuple[float, float]) -> None:
        """Extend the lease from when the request was sent. The hub counts from its arrival, which is later."""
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
            self._insist(lambda: self._link.call(LEASE_END, end.changed(notes=self._notes.sent), 30))
            logger.info("task %s: %s", order.task_id, end.outcome)
        except (Stopped, KeryxError) as error:
            logger.info("lease %d is over: %s", self.fence, str(error) or "the hub has taken it back")
        finally:
            self.give_up()

    def _start(self) -> Order:
        asked_at, digest = moment(), hashlib.sha256(self.token.encode()).hexdigest()
        request = LeaseStart(fence=self.fence, instance=self._instance, token_sha256=digest)
        order = self._link.call(LEASE_START, request)
        self.renew(asked_at)
        return order

    def _work(self, order: Order) -> LeaseEnd:
        end, runners_here = LeaseEnd(fence=self.fence, outcome="stopped", notes=0), self._runners_here
        with contextlib.ExitStack() as unless_kept:
            try:
                self._fetch(order)
                agent, assignment = runners_here.open(order, self.stop)
                unless_kept.callback(agent.close)
                end = self._take_turn(order, agent, end)
                self.is_ending = True
                if self._gone.is_set():
                    raise Stopped
                runners_here.save_conversation(order.task_id, agent)
                result = agent.copy.capture()
                left_out = agent.copy.left_out()
                self._send_result(order.tree, result)
            except Stopped:
                return end.changed(outcome="stopped")
            except (KeryxError, OSError) as error:
                return self._failed(end, error if isinstance(error, KeryxError) else KeryxError(str(error)))
            if end.outcome == "completed":
                unless_kept.pop_all()
                runners_here.keep(order.task_id, agent, assignment, result, self._room)
            threading.Timer(1, runners_here.keep_warm, [assignment]).start()  # not while the hub waits for the result
        return end.changed(result=result, left_out=left_out, held_back=agent.copy.held_back)

    def _take_turn(self, order: Order, agent: AgentInstance, end: LeaseEnd) -> LeaseEnd:
        if agent.session.id:
            self._notes.session(agent.session.id)
        gate = GateAccess(self._gate_url, self.token, self._seconds_waited)
        try:
            if not self.stop.is_set():
                report = agent.session.take_turn(agent.turn(order.instructions, self.stop, self._notes, gate))
                return end.changed(outcome="completed", text=self._as_sent(report))
        except AttemptFailed as failure:
            end = self._failed(end, failure)
        except Stopped:
            pass
        agent.session.close()
        return self._failed(end, KeryxError(f"the hub refused its log: {self._fault}")) if self._fault else end

    def _failed(self, end: LeaseEnd, error: KeryxError) -> LeaseEnd:
        return end.changed(outcome="failed", text=self._as_sent(str(error)), failure=error.failure, resets=error.resets)

    def _fetch(self, order: Order) -> None:
        store = self._runners_here.snapshots
        old = order.sent_before if order.sent_before and store.has(order.sent_before) else EMPTY_TREE
        store.write(bytes.fromhex(order.ignore_rules))
        for new in (order.base.tree, order.tree):
            if new != old and not store.has(new):
                with tempfile.TemporaryFile(dir=store.folder) as file:
                    query = SnapshotQuery(fence=self.fence, old=old, new=new)
                    self._insist(partial(self._link.download, query, file))
                    read_increment(store, old, new, file)
            old = new

    def _send_result(self, old: str, new: str) -> None:
        store = self._runners_here.snapshots
        if new != old:
            with tempfile.TemporaryFile(dir=store.folder) as file:
                write_increment(store, old, new, file)
                size = file.tell()
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                query = ResultQuery(fence=self.fence, tree=new, sha256=digest, size=size)
                self._insist(partial(self._link.upload, query, file))

    def _keep_sending(self) -> None:
        while self._notes.news.wait() and not self._gone.is_set():
            self._notes.news.clear()
            with contextlib.suppress(Stopped):
                self._send_notes()

    def _send_notes(self) -> None:
        with self._sending:
            while self._fault is None and (batch := self._notes.next_batch()):
                request = LeaseNotes(fence=self.fence, first=self._notes.sent, notes=batch)
                try:
                    noted = self._insist(partial(self._link.call, LEASE_NOTES, request, 30))
                    self._notes.arrived(len(batch), noted.replies)
                except KeryxError as refusal:
                    self._fault = refusal
                    self.stop.set()

    def _seconds_waited(self) -> float:
        """Ask the hub how long the attempt has waited for people.

        While the hub is unreachable, the time limit stands still.
        """
        try:
            self._waited = self._link.call(LEASE_NOTES, LeaseNotes(fence=self.fence, first=0)).waited_seconds
        except KeryxError:
            return self._waited + self._link.lease_seconds
        return self._waited

    def _insist(self, request: Callable[[], T]) -> T:
        """Repeat a call until the hub answers.

        Only the hub knows whether the lease still holds, since it may have been down.
        """
        while not self._gone.is_set():
            try:
                return request()
            except HubLost:
                self._gone.wait(0.5)
            except (NotFound, Unauthenticated):
                self.give_up()
        raise Stopped

    def _as_sent(self, text: str) -> str:
        return shorten(self._runners_here.redactor.text(printable(text)), 50_000)


def moment() -> tuple[float, float]:
    return time.monotonic(), time.time()


class Notes:
    """Collects what a running agent does, for the hub.

    It never waits for the network, so the agent works on through an outage.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor, self._lock = redactor, threading.Lock()
        self._unsent: list[LeaseNote] = []
        self._usage: Usage | None = None
        self._passed_on: Counter[str] = Counter()
        """The replies that the runner has been given, and that the hub last listed as unread."""
        self._unread: Counter[str] = Counter()
        self.sent = 0
        self.news = threading.Event()

    def session(self, session_id: str) -> None:
        self._add("session", session_id)

    def tool_called(self, call: ToolCall) -> None:
        whole, limit = self._redactor.json(call.model_dump(mode="json")), 16 * _LONGEST_TEXT
        while len(text := json.dumps(_cut(whole, limit))) > _BATCH_CHARACTERS:
            limit //= 2
            if limit < 100:  # it is long by the number of its values
                whole = self._redactor.json(
                    call.changed(arguments={}, edited=call.edited[:100]).model_dump(mode="json")
                )
        self._add("call", text)

    def denied(self, request: str) -> None:
        self._add("denied", shorten(self._redactor.text(printable(request)), 1_000))

    def cut_short(self, what: str) -> None:
        self._add("cut_short", shorten(self._redactor.text(printable(what)), 1_000))

    def unreachable(self, message: str) -> None:
        self._add("unreachable", shorten(self._redactor.text(printable(message)), 1_000))

    def new_replies(self) -> list[str]:
        with self._lock:
            new = self._unread - self._passed_on
            self._passed_on += new
        return list(new.elements())

    def reply_read(self, reply: str) -> None:
        self._add("reply_read", reply)

    def used(self, usage: Usage) -> None:
        self._usage = usage

    def spent(self, cost: Cost) -> None:
        self._add("spent", "", cost, self._usage)
        self._usage = None

    def next_batch(self) -> tuple[LeaseNote, ...]:
        batch, size = list[LeaseNote](), 0
        with self._lock:
            for note in self._unsent[:MAX_NOTES_AT_ONCE]:
                if (size := size + len(json.dumps(note.text)) // 2) > _BATCH_CHARACTERS and batch:
                    break
                batch.append(note)
        return tuple(batch)

    def arrived(self, count: int, unread_replies: tuple[str, ...]) -> None:
        with self._lock:
            self._unread = Counter(unread_replies)
            self._passed_on &= self._unread
            del self._unsent[:count]
            self.sent += count

    def _add(self, kind: NoteKind, text: str, cost: Cost | None = None, usage: Usage | None = None) -> None:
        note = LeaseNote(kind=kind, text=text, sha256=hashlib.sha256(text.encode()).hexdigest(), cost=cost, usage=usage)
        with self._lock:
            self._unsent.append(note)
        self.news.set()


def _cut(value: JsonValue, limit: int) -> object:
    return with_text(value, lambda text: shorten(printable(text), limit))
