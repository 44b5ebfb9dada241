"""Deciding which changes in the workspace are the agent's.

All that changed during its turn is, except what git brought in. If the guard did not see the whole turn, or another
session worked in the folder meanwhile, only the files that the agent's own tool log shows it editing are.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keryx.app.guard.git_moves import with_incoming_commits
from keryx.app.guard.records import Session, Turn
from keryx.app.guard.sessions import Sessions
from keryx.app.guard.tool_log import ToolLog
from keryx.snapshots.store import SnapshotStore

_CLAUDES_OWN = (".claude/worktrees/", ".claude/settings.local.json")
"""What Claude Code itself writes into a project: its subagents' checkouts, and the person's answers."""
_LONGEST_TURN_SECONDS = 86_400


class Attribution(NamedTuple):
    base: str
    """The result without the agent's changes."""
    unexplained: list[str]
    """The changed paths that were left out although no log says who changed them."""


def attribute(
    store: SnapshotStore,
    session: Session,
    result: str,
    log: ToolLog,
    *,
    saw_the_turn: bool,
    others: Sequence[Session] = (),
    other_checkout: Path | None = None,
) -> Attribution:
    assert session.turn is not None
    workspace = Path(session.workspace)
    start = with_incoming_commits(store, workspace, session.turn, result)
    changes = {each.path: each.new for each in store.changes(start, result)}
    foreign = {path for path in changes if any(f"/{each}" in f"/{path}" for each in _CLAUDES_OWN)}
    foreign |= {path for path in changes if other_checkout and (workspace / path).is_relative_to(other_checkout)}
    unlogged: list[str] = []
    if others or not saw_the_turn:
        unlogged = [path for path in changes if path not in foreign and not log.has_edited(path)]
    theirs = [_log_since(each, session.turn.began) for each in others]
    return Attribution(
        store.edit(start, {path: changes[path] for path in foreign.union(unlogged)}),
        [path for path in unlogged if not any(each.has_edited(path) for each in theirs)],
    )


def _log_since(other: Session, moment: float) -> ToolLog:
    """Return another session's log, in which only the edits that were judged before that moment count as judged."""
    return ToolLog(other.changed(judged_calls={call: at for call, at in other.judged_calls.items() if at < moment}))


def sessions_at_work(sessions: Sessions, session: Session, turn: Turn) -> list[Session]:
    """List the other guarded sessions that were at work in this workspace during the turn."""

    def was_at_work(other: Session) -> bool:
        if other.turn is None:
            return False
        if other.turn.began >= turn.began:  # it began or stopped since
            return True
        log = Path(other.transcript or "")  # an interrupted turn stays open, but its transcript no longer grows
        written = [each.stat().st_mtime for each in (log, Path(f"{log}-wal")) if each.is_file()]
        return other.turn.is_open and max(written, default=0) >= turn.began

    recent = sessions.saved_since(turn.began - _LONGEST_TURN_SECONDS)
    here = [each for each in recent if each.workspace == session.workspace]
    return [each for each in here if (each.agent, each.id) != (session.agent, session.id) and was_at_work(each)]
