"""Telling the agent's work from what git brought in during its turn, by a pull, a merge or a change of branch."""

import re
from itertools import takewhile
from pathlib import Path

from keryx.app.guard.records import Turn
from keryx.snapshots.git import GitError, ask_repository, users_setting
from keryx.snapshots.merge import merge, version_of
from keryx.snapshots.records import Entry
from keryx.snapshots.revision import base_from_revision
from keryx.snapshots.store import SnapshotStore

_ONLY_MOVES = re.compile(r"(?:checkout|reset|Branch):|[^:]*(?:\((?:start|finish|abort)\):|: Fast-forward$)")
"""The reflog's entries that make no commit. Any other one counts as the agent's."""
_REWRITES = re.compile(r"[^:]*\((?:amend|pick|reword|edit|squash|fixup|continue)\):")
_MAX_ENTRIES = 2_000


def commit_of(workspace: Path, name: str = "HEAD") -> str | None:
    try:
        return ask_repository(workspace, "rev-parse", "--quiet", "--verify", f"{name}^{{commit}}").decode().strip()
    except GitError:
        return None


def last_move(workspace: Path) -> str:
    return "".join(_reflog(workspace, 1))


def with_incoming_commits(store: SnapshotStore, workspace: Path, turn: Turn, result: str) -> str:
    """Return the turn's first tree, with those changes of `result` that come from commits which it did not make."""
    head, merging = commit_of(workspace), commit_of(workspace, "MERGE_HEAD")
    if head is None or turn.head is None or (head == turn.head and merging is None):
        return turn.tree
    heads = [head, *filter(None, [merging])]
    made = dict.fromkeys(_made_elsewhere(workspace, heads, turn), "") | _commits_made(workspace, head, turn)
    is_rewritten = any(map(_REWRITES.match, made.values()))
    has_left = not is_rewritten and _merge_base(workspace, turn.head, head) != turn.head
    start, foreign = turn.tree, dict[str, Entry]()
    for tip in sorted(_foundations(workspace, heads, made)):
        ancestor = turn.head if has_left else _merge_base(workspace, turn.head, tip)
        if tip != ancestor:
            old, new = (base_from_revision(store, workspace, each)[0].tree for each in (ancestor or turn.head, tip))
            start = _merged(store, old, start, new)
            foreign |= dict(store.entries(new).items() & store.entries(result).items())
    merged = store.entries(start)
    paths = (each.path for each in store.changes(turn.tree, result))
    return store.edit(turn.tree, {path: foreign.get(path) or merged.get(path) for path in paths})


def branches_left(workspace: Path, turn: Turn) -> list[str]:
    """List the branches that were committed to here during the turn, and whose commits are not checked out."""
    if turn.head is None or (head := commit_of(workspace)) is None:
        return []
    made = _commits_made(workspace, head, turn)
    tips = _ask(
        workspace, "for-each-ref", f"--no-merged={head}", "--format=%(objectname) %(refname:short)", "refs/heads"
    )
    return [name for commit, _, name in (each.partition(" ") for each in tips.splitlines()) if commit in made]


def _made_elsewhere(workspace: Path, heads: list[str], turn: Turn) -> list[str]:
    """List the commits made in the user's name during the turn, as in a subagent's worktree or by a forge's merge."""
    if (email := users_setting(workspace, "user.email")) is None:
        return []
    theirs = (f"--max-age={int(turn.began)}", "--fixed-strings", "--regexp-ignore-case", f"--author=<{email[1]}>")
    return _ask(workspace, "rev-list", *theirs, *heads, f"^{turn.head}").split()


def _commits_made(workspace: Path, head: str, turn: Turn) -> dict[str, str]:
    """Map the commits that were made here during the turn to their entries in the reflog."""
    entries = _reflog(workspace, _MAX_ENTRIES)
    if not entries or not entries[0].startswith(head):  # without a reflog, nothing shows that another made them
        return dict.fromkeys(_ask(workspace, "rev-list", head, f"^{turn.head}").split(), "")
    recent = (each.split(" ", 2) for each in takewhile(lambda each: each != turn.last_move, entries))
    return {commit: words for commit, _, words in recent if not _ONLY_MOVES.match(words)}


def _reflog(workspace: Path, limit: int) -> list[str]:
    """Return the latest entries for HEAD, each as its commit, its time and its words."""
    form = ("--no-show-signature", "--date=unix", "--format=%H %gd %gs", "-z")
    try:
        return _ask(workspace, "log", "--walk-reflogs", f"--max-count={limit}", *form, "HEAD", "--").split("\0")[:-1]
    except GitError:
        return []


def _foundations(workspace: Path, heads: list[str], made: dict[str, str]) -> list[str]:
    """Return the latest commits behind `heads` that were not made in the turn."""
    rows = [line.split() for line in _ask(workspace, "rev-list", "--no-walk", "--parents", *heads, *made).splitlines()]
    parents, found, waiting = {row[0]: row[1:] for row in rows if row[0] in made}, set(), list(heads)
    while waiting:
        if (commit := waiting.pop()) in made:
            waiting += parents.pop(commit, [])
        else:
            found.add(commit)
    return _ask(workspace, "merge-base", "--independent", *found).split() if found else []


def _merge_base(workspace: Path, one: str, other: str) -> str | None:
    try:
        return _ask(workspace, "merge-base", one, other).strip()
    except GitError:
        return None


def _merged(store: SnapshotStore, ancestor: str, ours: str, theirs: str) -> str:
    """Merge three trees. A conflict is decided for `theirs`, so that resolving it is the agent's work."""
    root = version_of(store, ancestor)
    version, clashes = merge(store, version_of(store, ours, [root]), version_of(store, theirs, [root]))
    return store.edit(version.tree, {each.path: store.entries(theirs).get(each.path) for each in clashes})


def _ask(workspace: Path, *arguments: str) -> str:
    return ask_repository(workspace, *arguments).decode(errors="replace")
