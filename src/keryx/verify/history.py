"""Telling the person and the agent that copies go without the project's git history."""

from keryx.snapshots.history import why_no_history
from keryx.snapshots.records import Base
from keryx.snapshots.store import SnapshotStore
from keryx.verify.findings import Finding


def history_notes(store: SnapshotStore, base: Base) -> list[Finding]:
    if (reason := why_no_history(store, base)) is None:
        return []
    message = f"Keryx's copies had one commit and no tags in place of the project's git history, since {reason}."
    return [Finding(kind="no_history", message=message, effect="notes")]


def history_briefing(base: Base) -> str:
    """Return what the agent is told. If only this hub lacks the history, the message of the one commit tells it."""
    if not (base.history and base.history.left_out):
        return ""
    return (
        "Your copy has one commit and no tags in place of the project's git history, "
        f"since {base.history.left_out}. Do not change the project to make up for that."
    )
