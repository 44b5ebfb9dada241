"""Checking that a home's journal is as it was written."""

from typing import TYPE_CHECKING

from keryx.app.config import read_config
from keryx.core.events import PRUNED, JournalHead
from keryx.core.home import Home
from keryx.core.redaction import Redactor
from keryx.db.journal import break_in_chain, last_event_of, last_pruned_entry
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.exchange import SnapshotExchange
from keryx.verify.receipts import Signer, open_start
from keryx.verify.request import VerifierResources

if TYPE_CHECKING:  # `keryx verify` needs no database, and SQLAlchemy is slow to load
    from keryx.db.store import Store


def signer_of(home: Home, store: "Store") -> Signer:
    exchange = SnapshotExchange(home.folder("snapshots"), store.shared) if store.shared else None
    return Signer(VerifierResources(home, Sandbox(home, read_config(home)), Redactor(), "cli-", exchange))


def journal_problem(
    home: Home, store: "Store", known_head: JournalHead | None = None, key: bytes | None = None
) -> str | None:
    """Say what is wrong with the journal, or return None.

    Pruning counts only if the home's key, or `key`, signed it.
    """
    with store.read() as reader:
        if cut := last_event_of(reader, PRUNED):
            signed = open_start(str(cut.data.get("signed")).encode(), key or signer_of(home, store).public_key)
            if signed != last_pruned_entry(reader):
                return f"entry {cut.seq} says that the journal was pruned, and the key did not sign that"
        return break_in_chain(reader, known_head)
