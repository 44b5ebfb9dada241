"""An attempt on a satellite, from its start to its end. Every call may be sent again, and counts once."""

import contextlib
import hashlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from typing import IO, cast

from pydantic import ValidationError

from keryx.actions.operations import action_tools
from keryx.core.errors import Conflict, Forbidden, InvalidInput, KeryxError, NotFound, Stopped, TooLarge
from keryx.core.events import EventData
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.core.records import Nothing, printable, shorten
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.runners.failures import AttemptFailed
from keryx.runners.protocol import MAX_REPORT_CHARACTERS
from keryx.satellites.dispatch import end_lease, record_lease
from keryx.satellites.operations import (
    LEASE_END,
    LEASE_NOTES,
    LEASE_START,
    LeaseEnd,
    LeaseNote,
    LeaseNotes,
    LeaseRef,
    LeaseStart,
    Noted,
    Order,
    ResultQuery,
    SnapshotQuery,
)
from keryx.satellites.queries import get_lease, get_satellite, renew_leases, save_lease, save_satellite
from keryx.satellites.records import Lease
from keryx.snapshots.history import for_a_satellite
from keryx.snapshots.store import EMPTY_TREE
from keryx.snapshots.transfer import MAX_INCREMENT_BYTES, read_increment, write_increment
from keryx.tasks.budgets import overrun
from keryx.tasks.observer import AttemptObserver
from keryx.tasks.queries import get_state, get_task, save_state
from keryx.tasks.retries import lose_attempt
from keryx.tasks.runner_input import assignment_of, instructions_for
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.tasks.transitions import queue_for_verifying
from keryx.tasks.writer import TaskWriter, keep_cancelled_work
from keryx.transcripts.records import ToolCall

_WORKSPACES_REMEMBERED = 32


@dataclass(frozen=True)
class Leases:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(LEASE_START)
    def start(self, caller: Caller, request: LeaseStart) -> Order:
        services = self.reloader.current
        with self._holding(caller, request, has_started=False) as (transaction, writer, lease):
            seen, (task, state) = get_satellite(transaction, lease.project, lease.satellite), writer.load()
            if seen is None or not renew_leases(transaction, [lease.fence], services.config.lease_seconds):
                raise _not_held(lease.fence)  # its satellite's token was revoked
            if request.instance != seen.satellite.instance or lease.holder not in (None, request.instance):
                raise Conflict(f"the lease {lease.fence} is for another run of this satellite")
            if lease.holder is None:
                workspace, known = state.base.workspace or "", dict(seen.satellite.workspaces)
                lease = lease.changed(holder=request.instance, sent_before=known.pop(workspace, None))
                known = dict([*known.items(), (workspace, state.base.tree)][-_WORKSPACES_REMEMBERED:])
                save_satellite(transaction, seen.satellite.changed(workspaces=known), was=seen.satellite)
                save_lease(transaction, lease)
                save_state(transaction, task.id, state.changed(token_sha256=request.token_sha256.lower()))
        worker, is_guest = assignment_of(state), seen.satellite.authority == "guest"
        return Order(
            **{name: getattr(worker, name) for name in ("runner", "profile", "read_only", "never_ask", "model")},
            task_id=task.id,
            isolated=task.last_attempt.isolation == "bubblewrap",
            base=(base := for_a_satellite(state.base)),
            ignore_rules=services.snapshots.read(state.base.ignore_rules).hex(),
            tree=state.tree,
            sent_before=lease.sent_before,
            session_id=state.session_id,
            instructions=instructions_for(services, task, state.changed(base=base)),
            actions=() if is_guest else action_tools(services.config, task.project),
        )

    @handles(LEASE_NOTES)
    def take_notes(self, caller: Caller, request: LeaseNotes) -> Noted:
        if self._cancelled(caller, request):
            return Noted(waited_seconds=0)
        with self._holding(caller, request) as (transaction, writer, lease):
            if request.first > lease.notes:
                raise InvalidInput(f"the notes from {lease.notes} to {request.first} are missing")
            observer = AttemptObserver.going_on(writer, lease.spent)
            for note in (fresh := request.notes[lease.notes - request.first :]):
                _take(writer, observer, note)
            task, state = writer.load()
            if lease.halt is None and (hold := overrun(transaction, writer.config, task)):
                record_lease(transaction, lease := lease.changed(halt=hold), "lease.halted")
            save_lease(transaction, lease.changed(notes=lease.notes + len(fresh), spent=observer.total))
            return Noted(waited_seconds=state.waited_by(time.time()), replies=task.unread_replies)

    @handles(LEASE_END)
    def end(self, caller: Caller, request: LeaseEnd) -> Nothing:
        if self._cancelled(caller, request):
            with self.store.write() as transaction:
                lease = own_lease(transaction, caller.principal, request.fence)
                if lease.result and request.result == lease.result:
                    keep_cancelled_work(transaction, lease.task_id, lease.result)
                end_lease(self.reloader.current, transaction, lease)
            return Nothing()
        with self._holding(caller, request) as (transaction, writer, lease):
            problem = _fault_in(request, lease, writer.load()[1].tree)
            result, text = None if problem else request.result, printable(request.text)
            if result and request.outcome == "completed":
                writer.end_attempt(shorten(text, MAX_REPORT_CHARACTERS), result, request.left_out, request.held_back)
                task, state = writer.load()
                queue_for_verifying(transaction, task, state)
                return Nothing()
            if result:
                writer.keep_partial_work(result)
            if problem:
                writer.fail(AttemptFailed(f"the satellite {lease.satellite} {problem}"))
            elif request.outcome == "failed":
                writer.fail(AttemptFailed(text, request.failure or "environment", request.resets))
            elif lease.halt and result:
                writer.interrupt(lease.halt)
            else:
                cause = f"the satellite {lease.satellite} stopped the agent, having lost touch with the hub"
                lose_attempt(writer.config, transaction, lease.task_id, cause, kept_files=bool(result))
        return Nothing()

    def increment(self, caller: Caller, query: SnapshotQuery) -> IO[bytes]:
        """Return the difference between two of the attempt's snapshots, in a file that the caller closes."""
        services, (lease, state) = self.reloader.current, self._held(caller, query)
        own = (state.base.tree, state.tree)
        if query.new not in own or query.old not in (*own, EMPTY_TREE, lease.sent_before):
            raise Forbidden("that snapshot is not of this attempt")
        with contextlib.ExitStack() as unless_sent:
            file = unless_sent.enter_context(tempfile.TemporaryFile(dir=services.snapshots.folder))
            write_increment(services.snapshots, query.old, query.new, file)
            unless_sent.pop_all()
        return file

    def room_for(self, caller: Caller, query: ResultQuery) -> IO[bytes]:
        """Check a result's stated size before its body is read, and return a file for it, which the caller closes."""
        self._held(caller, query)
        if query.size > MAX_INCREMENT_BYTES:
            raise TooLarge(f"the result is larger than the limit of {MAX_INCREMENT_BYTES >> 30} GB")
        return tempfile.TemporaryFile(dir=self.reloader.current.snapshots.folder)

    def take_result(self, caller: Caller, query: ResultQuery, body: IO[bytes]) -> None:
        """Check and store a satellite's result. One that is refused ends its attempt."""
        with self.reloader.current.home.files_in_use():
            self._take_result(caller, query, body)

    def _take_result(self, caller: Caller, query: ResultQuery, body: IO[bytes]) -> None:
        services, (lease, state) = self.reloader.current, self._held(caller, query)
        size = body.tell()
        try:
            body.seek(0)
            if (size, hashlib.file_digest(cast(BufferedIOBase, body), "sha256").hexdigest()) != (
                query.size,
                query.sha256.lower(),
            ):
                raise InvalidInput("the snapshot is corrupt (it does not match its hash and size)")
            if assignment_of(state).read_only and query.tree != state.tree and state.mission is None:
                raise InvalidInput("the task is read-only, and the snapshot changes it")
            body.seek(0)
            read_increment(services.snapshots, state.tree, query.tree, body, result_of=state.base)
        except (InvalidInput, TooLarge) as refusal:
            cause = f"the result from the satellite {lease.satellite} was refused: {refusal}"
            writer_of(services, lease).fail(KeryxError(cause))
            raise
        with self.store.write() as transaction:
            save_lease(transaction, own_lease(transaction, caller.principal, query.fence).changed(result=query.tree))
            data: EventData = {"fence": lease.fence, "result": query.tree, "bytes": size, "sha256": query.sha256}
            transaction.record("lease.delivered", lease.project, lease.satellite, data, lease.task_id)

    def _held(self, caller: Caller, query: LeaseRef) -> tuple[Lease, TaskState]:
        with self.store.read() as reader:
            lease = own_lease(reader, caller.principal, query.fence)
            return lease, get_state(reader, lease.task_id)

    def _cancelled(self, caller: Caller, request: LeaseRef) -> bool:
        """Whether the lease's task was cancelled.

        The lease then lasts only for the satellite to send the agent's files.
        """
        with self.store.read() as reader:
            return get_task(reader, own_lease(reader, caller.principal, request.fence).task_id).status == "cancelled"

    @contextlib.contextmanager
    def _holding(
        self, caller: Caller, request: LeaseRef, *, has_started: bool = True
    ) -> Iterator[tuple[Transaction, TaskWriter, Lease]]:
        with self.store.write() as transaction:
            lease = own_lease(transaction, caller.principal, request.fence, has_started=has_started)
            try:
                yield transaction, writer_of(self.reloader.current, lease).within(transaction), lease
            except Stopped:
                raise _not_held(lease.fence) from None


def own_lease(reader: Reader, who: Principal, fence: int, *, has_started: bool = True) -> Lease:
    """Return a lease of this satellite. Another's lease gets the same error as one that is over."""
    lease = get_lease(reader, fence)
    if lease is None or (lease.project, lease.satellite) != (who.project, who.name):
        raise _not_held(fence)
    if has_started and lease.holder is None:
        raise Conflict(f"the lease {fence} has not been started")
    return lease


def writer_of(services: TaskServices, lease: Lease) -> TaskWriter:
    return TaskWriter(services.store, services.config, services.redactor, lease.task_id, lease.round)


def _not_held(fence: int) -> NotFound:
    return NotFound(f"this satellite holds no lease {fence}: it has ended, lapsed or been cancelled")


def _take(writer: TaskWriter, observer: AttemptObserver, note: LeaseNote) -> None:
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
        writer.note_session(note.text)
    elif note.cost:
        if note.usage:
            observer.used(note.usage)
        observer.spent(note.cost)


def _fault_in(request: LeaseEnd, lease: Lease, start: str) -> str | None:
    if request.result not in (None, start, lease.result):
        return "named a result that it had not sent"
    if request.outcome == "completed" and request.result is None:
        return "sent no result"
    if request.outcome == "completed" and request.notes != lease.notes:
        return f"made {request.notes:,} notes of its tool log, of which {lease.notes:,} arrived"
    return None
