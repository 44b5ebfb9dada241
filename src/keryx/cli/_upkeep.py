"""Commands that keep a home going."""

from collections.abc import Sequence
from pathlib import Path

from keryx.cli._connection import ask_passphrase, own_home
from keryx.cli._output import AsJson, print_json
from keryx.model.errors import InvalidInput
from keryx.model.showing import inert

_LISTED = 20
_NAMES_SHOWN = 50


def backup(to: Path | None = None, /, *, as_json: AsJson = False) -> None:
    """Write this home to one file, while its hub goes on. The file holds the signing key, so keep it private.

    Args:
        to: A new file, or a folder. The default is `backups` in the home.
    """
    from keryx.upkeep import back_up

    made = back_up(own_home(), to)
    print_json(made) if as_json else print(inert(f"Wrote {made.file} ({made.bytes / 1e6:,.1f} MB)."))


def restore(
    file: Path,
    /,
    *,
    replace: bool = False,
    resume: bool = False,
    database_url: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Make this home what a backup holds. What might run a second time then waits for a person.

    Args:
        replace: Stop this home's hub, put what the home holds aside, and carry over its revocations and actions.
        resume: Let unfinished tasks go on by themselves. Only if no hub has run since the backup.
        database_url: For a backup of PostgreSQL: the empty database to fill. The default is the one that it names.
    """
    from keryx import upkeep

    done = upkeep.restore(own_home(), file, replace=replace, resume=resume, database_url=database_url)
    if as_json:
        return print_json(done)
    lines = [f"Restored the backup of {done.taken_at:%Y-%m-%d %H:%M} UTC; its {done.events:,} events are valid."]
    lines += [f"What was here is in {done.replaced}."] * bool(done.replaced)
    lines += ["Any unfinished task is paused: see `keryx tasks`, then `keryx resume ID`."] * (not resume)
    lines += [f"{name} is the backup's, and differs from the one that was here." for name in done.settings_changed]
    if done.actions_carried_over:
        lines.append(f"Later actions are carried over, so a repeat does not act again: {done.actions_carried_over:,}.")
    if done.forgotten:
        lines.append(f"Tokens and users made since the backup are gone. Make them again for: {_some(done.forgotten)}.")
    if done.untrusted:
        lines += [
            f"The restored hub may allow what was revoked, or repeat what was done, because {done.untrusted}.",
            "So no earlier token, password or connector works, and every action asks a person.",
            "Revoke what should be gone (`keryx token list`, `keryx user list`), and then run: keryx trust-restore",
        ]
    else:
        lines.append("Revocations, removed users, lowered roles and changed passwords are carried over.")
    return print(inert("\n".join(lines)))


def trust_restore(*, as_json: AsJson = False) -> None:
    """After a restore that had no newer home: let the backup's credentials work, and the policy permit actions.

    First revoke what was revoked since the backup. A `proposal_id` that was used since then can act again.
    """
    from keryx import access
    from keryx.store import Store

    home = own_home()
    access.check_passphrase(home, ask_passphrase(home))
    holders = access.trust_restore(Store(home))
    if as_json:
        print_json({"trusted": holders is not None, "holders": holders or []})
    elif holders is None:
        print("No restore is waiting to be trusted.")
    else:
        lines = [f"The earlier credentials of these work again: {_some(holders)}."] * bool(holders)
        print("\n".join([*lines, "The policy permits actions again. Those in `keryx inbox` still wait for a person."]))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)


def prune(
    *,
    days: float = 90,
    apply: bool = False,
    dry_run: bool = False,
    discard: list[str] | None = None,
    as_json: AsJson = False,
) -> None:
    """Show which old tasks' files, logs and events can go. Records, receipts and unapplied results stay.

    Args:
        days: Keep all that is newer.
        apply: Remove them.
        dry_run: Only show it, which is the default.
        discard: A task that is to go although its result was never applied. Give it once for each.
    """
    from keryx import upkeep

    if not 0 <= days <= 36_500 or (apply and dry_run):
        raise InvalidInput("give --apply or --dry-run, not both" if apply and dry_run else "--days takes 0 to 36,500")
    done = upkeep.prune(own_home(), days, apply=apply, discard=discard or ())
    if as_json:
        return print_json(done)
    what = f"the evidence of {done.tasks:,} tasks, {done.events:,} events, and {done.files:,} files"
    what += f" ({done.bytes / 1e6:,.1f} MB)"
    lines = [f"Removed {what}." if apply else f"--apply would remove {what}.", *done.notes]
    if kept := done.unapplied:
        lines.append("Kept, because their results were never applied (`keryx apply ID`, or add `--discard ID`):")
        lines += [f"  {task.id}  {task.outcome:9}  {task.goal}" for task in kept[:_LISTED]]
        lines += [f"  and {len(kept) - _LISTED:,} more, which --json lists"] * (len(kept) > _LISTED)
    return print(inert("\n".join(lines)))


def update(*, apply: bool = False, as_json: AsJson = False) -> None:
    """See whether the folder, wheel or git URL that Keryx was installed from has something newer.

    Args:
        apply: Stop the hub, back the home up, install it, and migrate.
    """
    from keryx.upkeep import apply_update, check_for_update

    plan = check_for_update()
    found = apply_update(own_home(), plan) if apply and plan.update.available else plan.update
    if as_json:
        return print_json(found)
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
    return print(inert("\n".join(lines)))
