"""Whether a home's journal is as it was written."""

from typing import TYPE_CHECKING

from keryx.model.home import Home
from keryx.model.journal import PRUNED, Head
from keryx.model.redaction import Redactor
from keryx.sandbox import Sandbox
from keryx.snapshots import Exchange
from keryx.store._journal import break_in_chain, last_event_of, last_pruned_entry
from keryx.verify._bench import Bench
from keryx.verify._receipt import Signer, open_start

if TYPE_CHECKING:  # `keryx verify` needs no database, and SQLAlchemy is slow to load
    from keryx.store import Store


def signer_of(home: Home, store: "Store") -> Signer:
    exchange = Exchange(home.folder("snapshots"), store.shelf) if store.shelf else None
    return Signer(Bench(home, Sandbox(home, home.read_config()), Redactor(), "cli-", exchange))


def journal_problem(home: Home, store: "Store", witnessed: Head | None = None, key: bytes | None = None) -> str | None:
    """Its beginning may be missing only as far as this home's key, or `key`, has signed for."""
    with store.read() as reader:
        if cut := last_event_of(reader, PRUNED):
            signed = open_start(str(cut.data.get("signed")).encode(), key or signer_of(home, store).public_key)
            if signed != last_pruned_entry(reader):
                return f"entry {cut.seq} says that the journal was pruned, and the key did not sign that"
        return break_in_chain(reader, witnessed)
