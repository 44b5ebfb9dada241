"""The .git of a working copy, which has its tree, the base's history, and nothing else of the user's repository."""

import re
import shutil
import tempfile
from collections import deque
from functools import lru_cache
from pathlib import Path

from keryx.sandbox.launch import Mount
from keryx.snapshots.git import GitError, run_git
from keryx.snapshots.history import why_no_history
from keryx.snapshots.history_packs import View, borrow_objects, find_view
from keryx.snapshots.kept_copies import KeptCheckout
from keryx.snapshots.records import SUBMODULE, Base
from keryx.snapshots.store import EMPTY_TREE, PACK_QUICKLY, SnapshotStore, init_repository, parse_changes

_HISTORY_IN_SANDBOX = Path("/run/keryx/history")
_GIT_CONFIG = """\
[core]
repositoryformatversion = 0
filemode = true
[user]
name = Keryx agent
email = agent@localhost
"""
# A clone ignores replacements, and so would test the workspace's commit. Offered no HEAD, it checks out `master`.
_WITH_A_REPLACED_HEAD = """\
[uploadpack]
hideRefs = HEAD
hideRefs = refs/heads/main
[log]
excludeDecoration = refs/replace/
"""
_MESSAGE = "Snapshot by Keryx"
_COMPARE = ("diff-tree", "-r", "-t", "-z", "--no-renames")
_whole_trees: deque[tuple[str, tuple[str, ...]]] = deque(maxlen=64)
"""Trees that were found to have all their objects in these packs of a history."""


class CopyRepository:
    """The repository in `folder`, the checkout of the working copy under `root`."""

    def __init__(self, store: SnapshotStore, root: Path, folder: Path, *, isolated: bool) -> None:
        self._store, self._git_dir, self._isolated = store, folder / ".git", isolated
        self._history = root / "history"

    def mounts(self) -> list[Mount]:
        """Return the mount of the folder for the history's packs, which is empty until `create`."""
        if not self._isolated:
            return []
        self._history.mkdir(exist_ok=True)
        return [Mount(self._history, _HISTORY_IN_SANDBOX)]

    def create(self, base: Base, tree: str, head: str | None, index: Path, kept: KeptCheckout | None) -> None:
        """Make the repository for a checkout of `tree` that was made with `index`. HEAD has `head`, or else `tree`."""
        git_dir, committed = self._git_dir, head or tree
        init_repository(git_dir, _GIT_CONFIG)
        if (found := find_view(self._store, base.history)) and base.history and base.history.commit:
            self._show_history(*found)
            self._commit_with_history(base.history.commit, committed, found[0], for_checks=head is None)
        elif head and (reason := why_no_history(self._store, base)):
            self._commit_alone(base, committed, kept, f"{_MESSAGE}, without the project's history\n\nCause: {reason}.")
        elif committed == EMPTY_TREE:
            for name, content in _empty_commit(self._store).items():
                (git_dir / name).write_bytes(content)
        else:
            self._commit_alone(base, committed, kept, _MESSAGE)
        (git_dir / "info/exclude").write_bytes(self._store.ignore_rules(base.ignore_rules) + b"__pycache__\n")
        if committed != EMPTY_TREE and committed == tree:
            shutil.copy2(index, git_dir / "index")
        elif committed != EMPTY_TREE:
            self._store.git("read-tree", committed, index=git_dir / "index")

    def _commit_alone(self, base: Base, tree: str, kept: KeptCheckout | None, message: str) -> None:
        """Make HEAD a first commit. A large tree's objects are mostly in a pack that the base's copies share."""
        if not (kept and kept.share_pack(base.tree, self._history / "pack")):
            return _commit(self._store, tree, self._git_dir, message)
        borrow_objects(self._git_dir, _HISTORY_IN_SANDBOX, ())
        commit = self._store.git("commit-tree", "-m", message, tree)
        own = commit + _new_objects(tree, self._store.git(*_COMPARE, base.tree, tree))
        self._store.git(*PACK_QUICKLY, str(self._git_dir / "objects/pack/pack"), stdin=own)
        return self._set_ref("heads/main", commit.decode().strip())

    def _show_history(self, view: View, packs: list[Path]) -> None:
        (folder := self._history / "pack").mkdir(parents=True, exist_ok=True)
        for file in packs:
            try:
                (folder / f"pack-{file.name}").hardlink_to(file)
            except OSError:  # the scratch folder is on another disk, or on one without hard links
                shutil.copyfile(file, folder / f"pack-{file.name}")
        borrow_objects(self._git_dir, _HISTORY_IN_SANDBOX if self._isolated else self._history, view.shallow)
        tags = "".join(f"{oid} {tag}\n" for tag, oid in view.tags.items())
        (self._git_dir / "packed-refs").write_bytes(tags.encode())

    def _commit_with_history(self, commit: str, tree: str, view: View, *, for_checks: bool) -> None:
        """Make HEAD a commit that has `tree`, given the workspace's `commit`.

        An agent gets one on top, so that `log` and `blame` tell the truth. Checks get `commit` itself with its tree
        replaced, so that every tree is clean and has one version: a verdict must not rest on a difference in either.
        """
        original = self._git("cat-file", "commit", commit, objects=self._history)
        first_line, rest = b"tree %b\n" % tree.encode(), original.partition(b"\n")[2]
        self._set_ref("heads/main", commit)
        self._add_what_history_lacks(tree, original[5:45].decode(), view)
        if original.startswith(first_line):
            return
        date = re.search(rb"(?m)^committer .*> (\d+) ", original)  # an earlier one would end `git log --since` there
        who = b"Keryx <keryx@localhost> %b +0000" % (date[1] if date else b"0")
        on_top = b"parent %b\nauthor %b\ncommitter %b\n\n%b\n" % (commit.encode(), who, who, _MESSAGE.encode())
        self._set_ref("heads/master" if for_checks else "heads/main", self._write_commit(first_line + on_top))
        if for_checks:
            self._set_ref(f"replace/{commit}", self._write_commit(first_line + rest))
            (self._git_dir / "config").write_text(_GIT_CONFIG + _WITH_A_REPLACED_HEAD)

    def _add_what_history_lacks(self, tree: str, committed: str, view: View) -> None:
        if not self._history_has_all_of(committed, view):  # as in a partial clone
            listed = self._store.git("rev-list", "--objects", "--no-object-names", tree, "--")
        elif tree == committed:
            return
        else:
            listed = _new_objects(
                tree, self._git(*_COMPARE, committed, tree, objects=self._history, with_the_stores=True)
            )
        found = self._git("cat-file", "--buffer", "--batch-check=%(objectname)", objects=self._history, stdin=listed)
        if lacking := b"".join(line[:40] + b"\n" for line in found.splitlines() if line.endswith(b" missing")):
            self._store.git(*PACK_QUICKLY, str(self._git_dir / "objects/pack/pack"), stdin=lacking)

    def _history_has_all_of(self, tree: str, view: View) -> bool:
        if (key := (tree, view.packs)) not in _whole_trees:
            try:
                self._git("rev-list", "--quiet", "--objects", tree, "--", objects=self._history)
            except GitError:
                return False
            _whole_trees.append(key)
        return True

    def _write_commit(self, content: bytes) -> str:
        write = ("-c", "core.fsync=none", "hash-object", "-w", "-t", "commit", "--literally", "--stdin")
        return self._git(*write, objects=self._git_dir / "objects", stdin=content).decode().strip()

    def _set_ref(self, name: str, oid: str) -> None:
        (file := self._git_dir / "refs" / name).parent.mkdir(exist_ok=True)
        file.write_text(f"{oid}\n")

    def _git(self, *arguments: str, objects: Path, stdin: bytes = b"", with_the_stores: bool = False) -> bytes:
        """Run git on these objects alone. The store must get no commit whose parents it lacks."""
        env = {"GIT_DIR": str(self._store.git_dir), "GIT_OBJECT_DIRECTORY": str(objects)}
        if with_the_stores:
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = "objects"
        return run_git(*arguments, cwd=self._store.git_dir, env=env, stdin=stdin)


def _new_objects(tree: str, compared: bytes) -> bytes:
    """List a tree and those of its objects that a comparison shows as new, one on each line."""
    new = {each.new.oid for each in parse_changes(compared) if each.new and each.new.mode != SUBMODULE}
    return "".join(f"{oid}\n" for oid in {tree, *new}).encode()


def _commit(store: SnapshotStore, tree: str, git_dir: Path, message: str = _MESSAGE) -> None:
    commit = store.git("commit-tree", "-m", message, tree)
    store.git(*PACK_QUICKLY, "--revs", str(git_dir / "objects/pack/pack"), stdin=commit)
    (git_dir / "refs/heads/main").write_bytes(commit)


@lru_cache(maxsize=1)
def _empty_commit(store: SnapshotStore) -> dict[Path, bytes]:
    """Return the git files of an empty commit, with which every task without a workspace begins."""
    with tempfile.TemporaryDirectory(dir=store.folder) as name:
        init_repository(git_dir := Path(name), "")
        _commit(store, EMPTY_TREE, git_dir)
        files = [*git_dir.glob("objects/pack/*"), git_dir / "refs/heads/main"]
        return {file.relative_to(git_dir): file.read_bytes() for file in files}
