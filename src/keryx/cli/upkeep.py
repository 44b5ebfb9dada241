"""Commands that maintain a home: backup, restore, pruning, updates, the journal and imports."""

from collections.abc import Sequence
from pathlib import Path

from cyclopts import App

from keryx.app.config import open_store
from keryx.cli.output import AsJson, own_home, print_answer, print_json, unlocked
from keryx.core.documents import read_start
from keryx.core.errors import Conflict, InvalidInput
from keryx.core.home import Home
from keryx.verify.receipts import MAX_RECEIPT_BYTES, open_head

_LISTED = 20
_NAMES_SHOWN = 50
db = App(name="db", help="Move a home to PostgreSQL.")
journal = App(name="journal", help="Check that the journal has not been altered.")
import_ = App(name="import", help="Import another tool's history. No hub need be running.")


def backup(to: Path | None = None, /, *, as_json: AsJson = False) -> None:
    """Back up this home to one file, even while its hub runs. The file holds the signing key, so keep it private.

    Args:
        to: A new file, or a folder. The default is `backups` in the home.
    """
    from keryx.app.upkeep.backup import back_up

    made = back_up(own_home(), to)
    print_answer(as_json, made, f"Wrote {made.file} ({made.bytes / 1e6:,.1f} MB).")


def restore(
    file: Path,
    /,
    *,
    replace: bool = False,
    resume: bool = False,
    database_url: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Restore this home from a backup. Anything that might run a second time then waits for a person.

    Args:
        replace: Stop this home's hub, move its contents aside, and keep its revocations and actions.
        resume: Let unfinished tasks continue. Use it only if no hub has run since the backup.
        database_url: For a backup of PostgreSQL: the empty database to fill. The default is the one that it names.
    """
    from keryx.app.upkeep.backup import restore

    done = restore(own_home(), file, replace=replace, resume=resume, database_url=database_url)
    lines = [f"Restored the backup of {done.taken_at:%Y-%m-%d %H:%M} UTC; its {done.events:,} events are valid."]
    lines += [f"What was here is in {done.replaced}."] * bool(done.replaced)
    lines += ["Any unfinished task is paused: see `keryx tasks`, then `keryx resume ID`."] * (not resume)
    lines += [f"{name} is the backup's, and differs from the one that was here." for name in done.settings_changed]
    if done.actions_carried_over:
        lines.append(f"Later actions are carried over, so a repeat does not act again: {done.actions_carried_over:,}.")
    if done.forgotten:
        lines.append(
            f"Tokens and users made since the backup are gone. Make them again for: {_shortened_list(done.forgotten)}."
        )
    if done.untrusted:
        lines += [
            f"The restored hub may allow what was revoked, or repeat what was done, because {done.untrusted}.",
            "So no earlier token, password or connector works, and every action asks a person.",
            "Revoke what should be gone (`keryx token list`, `keryx user list`), and then run: keryx trust-restore",
        ]
    else:
        lines.append("Revocations, removed users, lowered roles and changed passwords are carried over.")
    print_answer(as_json, done, *lines)


def trust_restore(*, as_json: AsJson = False) -> None:
    """After a restore without a newer home, let the backup's credentials work and the policy permit actions.

    First revoke what was revoked since the backup. A `proposal_id` that was used since then can act again.
    """
    from keryx.app.upkeep.carry_over import trust_restore

    holders = trust_restore(open_store(unlocked(own_home())))
    if as_json:
        print_json({"trusted": holders is not None, "holders": holders or []})
    elif holders is None:
        print("No restore is waiting to be trusted.")
    else:
        lines = [f"The earlier credentials of these work again: {_shortened_list(holders)}."] * bool(holders)
        print("\n".join([*lines, "The policy permits actions again. Those in `keryx inbox` still wait for a person."]))


def _shortened_list(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)


def prune(
    *,
    days: float = 90,
    apply: bool = False,
    dry_run: bool = False,
    discard: list[str] | None = None,
    as_json: AsJson = False,
) -> None:
    """Show or remove old tasks' files, logs and events. Records, receipts and unapplied results are kept.

    Args:
        days: Keep everything newer than this.
        apply: Remove them.
        dry_run: Only show it, which is the default.
        discard: Prune this task although its result was never applied. Can be repeated.
    """
    from keryx.app.upkeep.prune import prune

    if not 0 <= days <= 36_500 or (apply and dry_run):
        raise InvalidInput("give --apply or --dry-run, not both" if apply and dry_run else "--days takes 0 to 36,500")
    done = prune(own_home(), days, apply=apply, discard=discard or ())
    what = f"the evidence of {done.tasks:,} tasks, {done.events:,} events, and {done.files:,} files"
    what += f" ({done.bytes / 1e6:,.1f} MB)"
    lines = [f"Removed {what}." if apply else f"--apply would remove {what}.", *done.notes]
    if kept := done.unapplied:
        lines.append("Kept, because their results were never applied (`keryx apply ID`, or add `--discard ID`):")
        lines += [f"  {task.id}  {task.outcome:9}  {task.goal}" for task in kept[:_LISTED]]
        lines += [f"  and {len(kept) - _LISTED:,} more, which --json lists"] * (len(kept) > _LISTED)
    print_answer(as_json, done, *lines)


def update(*, apply: bool = False, as_json: AsJson = False) -> None:
    """Check for a newer Keryx in the folder, wheel or git URL that it was installed from.

    Args:
        apply: Stop the hub, back the home up, install it, and migrate.
    """
    from keryx.app.upkeep.update import apply_update, check_for_update

    plan = check_for_update()
    found = apply_update(own_home(), plan) if apply and plan.update.available else plan.update
    state = "Updated" if found.applied else "There is an update" if found.available else "Up to date"
    lines = [f"{state}: {found.source}, {found.what}."]
    if found.applied:
        lines += [
            f"The home as it was is in {found.backup}.",
            *["The hub was stopped; any command starts it."] * found.stopped_hub,
        ]
    elif found.available:
        lines.append(
            f"It cannot be applied: {found.obstacle}." if found.obstacle else "To install it: keryx update --apply"
        )
    print_answer(as_json, found, *lines)


@db.command
def copy(*, as_json: AsJson = False) -> None:
    """Move this home's SQLite database and its files to the empty database that `database_url` names."""
    from keryx.app.upkeep.move_to_postgres import move_to_postgres

    moved = move_to_postgres(Home.from_environment())
    what = f"{moved.tasks:,} tasks, {moved.actions:,} actions and {moved.events:,} events"
    print_answer(as_json, moved, f"Moved {what} to {moved.database}.", f"The SQLite file is kept as {moved.kept_as}.")


@journal.command
def verify(*, head: Path | None = None, key: Path | None = None, as_json: AsJson = False) -> int:
    """Look for an entry that was edited or removed. Exits 1 if there is one, and 3 if `--head` was pruned.

    Args:
        head: What `keryx journal head` printed earlier. It is needed to detect a wholly rewritten journal.
        key: The public key that signed the head. The default is this home's.
    """
    from keryx.app.upkeep.journal import journal_problem, signer_of
    from keryx.db.journal import last_pruned_entry

    store = open_store(home := Home.from_environment())
    public_key = read_start(key, MAX_RECEIPT_BYTES) if key else signer_of(home, store).public_key
    signed_head = open_head(read_start(head, MAX_RECEIPT_BYTES), public_key) if head else None
    problem = "the head was altered, or signed with another key" if head and not signed_head else None
    problem = problem or journal_problem(home, store, signed_head, public_key)
    with store.read() as reader:
        last, pruned = reader.head(), last_pruned_entry(reader).seq
    is_too_old = signed_head is not None and signed_head.seq < pruned
    if as_json:
        facts = {"entries": last.seq, "hash": last.hash, "pruned": pruned, "head_was_pruned": is_too_old}
        print_json({"valid": problem is None, "problem": problem, **facts})
    elif problem:
        print(f"not valid: {problem}")
    else:
        as_signed = f", the first {signed_head.seq:,} as signed" if signed_head and not is_too_old else ""
        print(f"valid: {last.seq:,} entries{as_signed}" + f", the first {pruned:,} pruned" * bool(pruned))
        if is_too_old:
            print("unproven: that head is among the pruned entries, so it shows nothing of the rest")
    return 1 if problem else 3 * is_too_old


@journal.command(name="head")
def print_head(*, as_json: AsJson = False) -> None:
    """Print the last entry's number and hash, signed, as JSON. Keep it where this machine cannot change it."""
    from keryx.app.upkeep.journal import journal_problem, signer_of

    store = open_store(home := Home.from_environment())
    with store.read() as reader:
        last = reader.head()
    if problem := journal_problem(home, store, last):
        raise Conflict(f"the journal is not signed, since {problem}")
    print(signer_of(home, store).sign_head(last).decode())


@import_.command
def satellite(file: Path, /, *, as_json: AsJson = False) -> None:
    """Import Hermes Satellite's tasks. The file is only read, and a repeat adds only what is new.

    Args:
        file: An async_bridge.db. Stop Satellite first: a task that has not ended comes in as failed.
    """
    from keryx.compat.hermes_satellite.history import import_history, read_history

    history = read_history(file)
    summary = import_history(open_store(Home.from_environment()), history)
    lines = [f"Tasks imported: {summary.imported:,}. Already here: {summary.already_present:,}."]
    if summary.unfinished:
        lines.append(f"Not ended in Satellite, and now failed: {summary.unfinished:,}.")
    if orphans := [f"{count:,} in {table}" for table, count in summary.orphans.items() if count]:
        lines.append(f"Rows that name a task which the file no longer has: {', '.join(orphans)}.")
    if summary.missing:
        lines.append(f"An older layout, without: {', '.join(summary.missing)}.")
    print_answer(as_json, summary, *lines, *(f"Left out: {cause}" for cause in summary.unreadable))
