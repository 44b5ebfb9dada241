"""Snapshots to and from satellites. One gets only its attempt's files, and is believed about none that it sends."""

import contextlib
import hashlib
import tempfile
from dataclasses import dataclass
from io import BufferedIOBase
from typing import IO, cast

from keryx.hub._case import assignment_of
from keryx.hub._kit import Kits
from keryx.hub._queue import Queue
from keryx.hub.fleet._leases import ledger_of, own_lease
from keryx.model.errors import Forbidden, InvalidInput, KeryxError, TooLarge
from keryx.model.event import EventData
from keryx.model.principal import Caller
from keryx.model.satellite import Lease
from keryx.model.work import Work
from keryx.operations import fleet_shapes as shapes
from keryx.snapshots import EMPTY_TREE, MAX_INCREMENT_BYTES, read_increment, write_increment
from keryx.store import Store
from keryx.store._fleet import save_lease
from keryx.store._tasks import get_state


@dataclass(frozen=True)
class Transfers:
    store: Store
    kits: Kits
    queue: Queue

    def increment(self, caller: Caller, query: shapes.SnapshotQuery) -> IO[bytes]:
        """The caller closes it."""
        kit, (lease, work) = self.kits.current, self._held(caller, query)
        own = (work.base.tree, work.tree)
        if query.new not in own or query.old not in (*own, EMPTY_TREE, lease.sent_before):
            raise Forbidden("that snapshot is not of this attempt")
        with contextlib.ExitStack() as unless_sent:
            file = unless_sent.enter_context(tempfile.TemporaryFile(dir=kit.snapshots.folder))
            write_increment(kit.snapshots, query.old, query.new, file)
            unless_sent.pop_all()
        return file

    def room_for(self, caller: Caller, query: shapes.ResultQuery) -> IO[bytes]:
        """Before any of the body is read. The caller closes it."""
        self._held(caller, query)
        if query.size > MAX_INCREMENT_BYTES:
            raise TooLarge(f"the result is larger than the limit of {MAX_INCREMENT_BYTES >> 30} GB")
        return tempfile.TemporaryFile(dir=self.kits.current.snapshots.folder)

    def take_result(self, caller: Caller, query: shapes.ResultQuery, body: IO[bytes]) -> None:
        """A result that is refused ends its attempt."""
        with self.kits.home.files_in_use():
            self._take_result(caller, query, body)

    def _take_result(self, caller: Caller, query: shapes.ResultQuery, body: IO[bytes]) -> None:
        kit, (lease, work) = self.kits.current, self._held(caller, query)
        size = body.tell()
        try:
            body.seek(0)
            if (size, hashlib.file_digest(cast(BufferedIOBase, body), "sha256").hexdigest()) != (
                query.size,
                query.sha256.lower(),
            ):
                raise InvalidInput("the snapshot is corrupt (it does not match its hash and size)")
            if assignment_of(work).read_only and query.tree != work.tree and work.mission is None:
                raise InvalidInput("the task is read-only, and the snapshot changes it")
            body.seek(0)
            read_increment(kit.snapshots, work.tree, query.tree, body, result_of=work.base)
        except (InvalidInput, TooLarge) as refusal:
            cause = f"the result from the satellite {lease.satellite} was refused: {refusal}"
            ledger_of(kit, self.queue, lease).fail(KeryxError(cause))
            raise
        with self.store.write() as transaction:
            save_lease(transaction, own_lease(transaction, caller.principal, query.fence).changed(result=query.tree))
            data: EventData = {"fence": lease.fence, "result": query.tree, "bytes": size, "sha256": query.sha256}
            transaction.record("lease.delivered", lease.project, lease.satellite, data, lease.task_id)

    def _held(self, caller: Caller, query: shapes.LeaseRef) -> tuple[Lease, Work]:
        with self.store.read() as reader:
            lease = own_lease(reader, caller.principal, query.fence)
            return lease, get_state(reader, lease.task_id)
