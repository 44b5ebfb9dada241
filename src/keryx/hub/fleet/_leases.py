"""An attempt on a satellite, from its start to its end. Every call may be sent again, and counts once."""

import contextlib
import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import ValidationError

from keryx.hub._admission import requeue
from keryx.hub._budgets import overrun
from keryx.hub._case import assignment_of, instructions_for
from keryx.hub._kit import Kit, Kits
from keryx.hub._ledger import Ledger, keep_cancelled_work
from keryx.hub._losses import lose_attempt
from keryx.hub._observer import AttemptObserver
from keryx.hub._queue import Queue
from keryx.hub.fleet._dispatch import end_lease, record_lease
from keryx.model.errors import Conflict, InvalidInput, NotFound, Stopped
from keryx.model.principal import Caller, Principal
from keryx.model.record import printable, shorten
from keryx.model.satellite import Lease
from keryx.model.transcript import ToolCall
from keryx.operations import action_tools
from keryx.operations import fleet_shapes as shapes
from keryx.operations.shapes import Nothing
from keryx.runners import MAX_REPORT_CHARACTERS, AttemptFailed
from keryx.store import Reader, Store, Transaction
from keryx.store._fleet import get_lease, list_satellites, renew_leases, save_lease, save_satellite
from keryx.store._tasks import get_task, save_state

_WORKSPACES_REMEMBERED = 32


@dataclass(frozen=True)
class Leases:
    store: Store
    kits: Kits
    queue: Queue

    def start(self, caller: Caller, request: shapes.LeaseStart) -> shapes.Order:
        kit = self.kits.current
        with self._holding(caller, request, has_started=False) as (transaction, ledger, lease):
            [seen], (task, work) = list_satellites(transaction, lease.project, lease.satellite), ledger.load()
            if request.instance != seen.satellite.instance or lease.holder not in (None, request.instance):
                raise Conflict(f"the lease {lease.fence} is for another run of this satellite")
            if lease.holder is None:
                workspace, known = work.base.workspace or "", dict(seen.satellite.workspaces)
                lease = lease.changed(holder=request.instance, sent_before=known.pop(workspace, None))
                known = dict([*known.items(), (workspace, work.base.tree)][-_WORKSPACES_REMEMBERED:])
                save_satellite(transaction, seen.satellite.changed(workspaces=known), seen.seen_at)
                save_lease(transaction, lease)
                save_state(transaction, task.id, work.changed(token_sha256=request.token_sha256.lower()))
            renew_leases(transaction, [lease.fence], transaction.clock() + kit.config.lease_seconds)
        worker, is_guest = assignment_of(work), seen.satellite.authority == "guest"
        return shapes.Order(
            **{name: getattr(worker, name) for name in ("runner", "profile", "read_only", "never_ask", "model")},
            task_id=task.id,
            isolated=task.attempts[-1].isolation == "bubblewrap",
            base=work.base.changed(withheld=()),
            ignore_rules=kit.snapshots.read(work.base.ignore_rules).hex(),
            tree=work.tree,
            sent_before=lease.sent_before,
            session_id=work.session_id,
            instructions=instructions_for(kit, task, work),
            actions=() if is_guest else action_tools(kit.config, task.project),
        )

    def take_notes(self, caller: Caller, request: shapes.LeaseNotes) -> shapes.Noted:
        if self._cancelled(caller, request):
            return shapes.Noted(waited_seconds=0)
        with self._holding(caller, request) as (transaction, ledger, lease):
            if request.first > lease.notes:
                raise InvalidInput(f"the notes from {lease.notes} to {request.first} are missing")
            observer = AttemptObserver.going_on(ledger, lease.spent)
            for note in (fresh := request.notes[lease.notes - request.first :]):
                _take(ledger, observer, note)
            task, work = ledger.load()
            if lease.halt is None and (hold := overrun(transaction, ledger.config, task)):
                record_lease(transaction, lease := lease.changed(halt=hold), "lease.halted")
            save_lease(transaction, lease.changed(notes=lease.notes + len(fresh), spent=observer.total))
            return shapes.Noted(waited_seconds=work.waited_by(time.time()), replies=task.unread_replies)

    def end(self, caller: Caller, request: shapes.LeaseEnd) -> Nothing:
        if self._cancelled(caller, request):
            with self.store.write() as transaction:
                lease = own_lease(transaction, caller.principal, request.fence)
                if lease.result and request.result == lease.result:
                    keep_cancelled_work(transaction, lease.task_id, lease.result)
                end_lease(self.kits.current, transaction, self.queue, lease)
            return Nothing()
        with self._holding(caller, request) as (transaction, ledger, lease):
            problem = _fault_in(request, lease, ledger.load()[1].tree)
            result, text = None if problem else request.result, printable(request.text)
            if result and request.outcome == "completed":
                ledger.end_attempt(shorten(text, MAX_REPORT_CHARACTERS), result, request.left_out, request.held_back)
                task, work = ledger.load()
                requeue(transaction, self.queue, task, work, "task.returned", {}, status="verifying")
                return Nothing()
            if result:
                ledger.keep_partial_work(result)
            if problem:
                ledger.fail(AttemptFailed(f"the satellite {lease.satellite} {problem}"))
            elif request.outcome == "failed":
                ledger.fail(AttemptFailed(text, request.failure or "environment", request.resets))
            elif lease.halt and result:
                ledger.interrupt(lease.halt)
            else:
                cause = f"the satellite {lease.satellite} stopped the agent, having lost touch with the hub"
                lose_attempt(ledger.config, transaction, self.queue, lease.task_id, cause, kept_files=bool(result))
        return Nothing()

    def _cancelled(self, caller: Caller, request: shapes.LeaseRef) -> bool:
        """Such a lease lasts only for the satellite to send the files as its agent left them."""
        with self.store.read() as reader:
            return get_task(reader, own_lease(reader, caller.principal, request.fence).task_id).status == "cancelled"

    @contextlib.contextmanager
    def _holding(
        self, caller: Caller, request: shapes.LeaseRef, *, has_started: bool = True
    ) -> Iterator[tuple[Transaction, Ledger, Lease]]:
        with self.store.write() as transaction:
            lease = own_lease(transaction, caller.principal, request.fence, has_started=has_started)
            try:
                yield transaction, ledger_of(self.kits.current, self.queue, lease).within(transaction), lease
            except Stopped:
                raise _not_held(lease.fence) from None


def own_lease(reader: Reader, who: Principal, fence: int, *, has_started: bool = True) -> Lease:
    """Another's lease gets the same answer as one that is over."""
    lease = get_lease(reader, fence)
    if lease is None or (lease.project, lease.satellite) != (who.project, who.name):
        raise _not_held(fence)
    if has_started and lease.holder is None:
        raise Conflict(f"the lease {fence} has not been started")
    return lease


def ledger_of(kit: Kit, queue: Queue, lease: Lease) -> Ledger:
    return Ledger(kit.store, queue, kit.config, kit.redactor, lease.task_id, lease.round)


def _not_held(fence: int) -> NotFound:
    return NotFound(f"this satellite holds no lease {fence}: it has ended, lapsed or been cancelled")


def _take(ledger: Ledger, observer: AttemptObserver, note: shapes.Note) -> None:
    if hashlib.sha256(note.text.encode()).hexdigest() != note.sha256.lower():
        raise InvalidInput("a note does not match its hash")
    if note.kind == "call":
        try:
            observer.tool_called(ToolCall.model_validate_json(note.text))
        except ValidationError:
            raise InvalidInput("a note is not a tool call") from None
        except AttemptFailed as excess:
            raise InvalidInput(str(excess)) from None
    elif note.kind == "denied":
        observer.denied(note.text)
    elif note.kind == "cut_short":
        observer.cut_short(note.text)
    elif note.kind == "unreachable":
        observer.unreachable(note.text)
    elif note.kind == "reply_read":
        observer.reply_read(note.text)
    elif note.kind == "session":
        if not (note.text.isprintable() and 0 < len(note.text) <= 200):
            raise InvalidInput("a note is not a conversation's id")
        ledger.note_session(note.text)
    elif note.cost:
        if note.usage:
            observer.used(note.usage)
        observer.spent(note.cost)


def _fault_in(request: shapes.LeaseEnd, lease: Lease, start: str) -> str | None:
    if request.result not in (None, start, lease.result):
        return "named a result that it had not sent"
    if request.outcome == "completed" and request.result is None:
        return "sent no result"
    if request.outcome == "completed" and request.notes != lease.notes:
        return f"made {request.notes:,} notes of its tool log, of which {lease.notes:,} arrived"
    return None
