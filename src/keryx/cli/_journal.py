"""`keryx journal`: checking the hash chain, with no hub."""

from pathlib import Path

from cyclopts import App

from keryx.cli._output import AsJson, print_json
from keryx.cli._receipts import read_file
from keryx.model.errors import Conflict
from keryx.model.home import Home
from keryx.store import Store
from keryx.store._journal import last_pruned_entry
from keryx.verify import journal_problem, open_head, signer_of

journal = App(name="journal", help="Check that the journal has not been altered.")


@journal.command
def verify(*, head: Path | None = None, key: Path | None = None, as_json: AsJson = False) -> int:
    """Look for an entry that was edited or removed. Exits 1 if there is one, and 3 if `--head` was pruned.

    Args:
        head: What `keryx journal head` printed earlier. Only that shows a journal that was rewritten whole.
        key: The public key that signed the head. The default is this home's.
    """
    store = Store(home := Home.from_environment())
    public_key = read_file(key) if key else signer_of(home, store).public_key
    witnessed = open_head(read_file(head), public_key) if head else None
    problem = "the head was altered, or signed with another key" if head and not witnessed else None
    problem = problem or journal_problem(home, store, witnessed, public_key)
    with store.read() as reader:
        last, pruned = reader.head(), last_pruned_entry(reader).seq
    is_too_old = witnessed is not None and witnessed.seq < pruned
    if as_json:
        facts = {"entries": last.seq, "hash": last.hash, "pruned": pruned, "head_was_pruned": is_too_old}
        print_json({"valid": problem is None, "problem": problem, **facts})
    elif problem:
        print(f"not valid: {problem}")
    else:
        as_signed = f", the first {witnessed.seq:,} as signed" if witnessed and not is_too_old else ""
        print(f"valid: {last.seq:,} entries{as_signed}" + f", the first {pruned:,} pruned" * bool(pruned))
        if is_too_old:
            print("unproven: that head is among the pruned entries, so it shows nothing of the rest")
    return 1 if problem else 3 * is_too_old


@journal.command(name="head")
def print_head(*, as_json: AsJson = False) -> None:
    """Print the last entry's number and hash, signed, as JSON. Keep it where this machine cannot change it."""
    store = Store(home := Home.from_environment())
    with store.read() as reader:
        last = reader.head()
    if problem := journal_problem(home, store, last):
        raise Conflict(f"the journal is not signed, since {problem}")
    print(signer_of(home, store).sign_head(last).decode())
