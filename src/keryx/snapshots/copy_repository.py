"""The .git of a working copy, which has nothing else of the store or of the user's repository."""

import shutil
import tempfile
from functools import lru_cache
from pathlib import Path

from keryx.sandbox.launch import Mount
from keryx.snapshots.records import Base
from keryx.snapshots.store import EMPTY_TREE, SnapshotStore, init_repository

_HISTORY_IN_SANDBOX = Path("/run/keryx/history")
_GIT_CONFIG = """\
[core]
repositoryformatversion = 0
filemode = true
[user]
name = Keryx agent
email = agent@localhost
"""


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

    def create(self, base: Base, tree: str, head: str | None, index: Path) -> None:
        """Make the repository for a checkout of `tree` that was made with `index`. HEAD has `head`, or else `tree`."""
        git_dir, committed = self._git_dir, head or tree
        init_repository(git_dir, _GIT_CONFIG)
        if committed == EMPTY_TREE:
            for name, content in _empty_commit(self._store).items():
                (git_dir / name).write_bytes(content)
        else:
            _commit(self._store, committed, git_dir)
        (git_dir / "info/exclude").write_bytes(self._store.ignore_rules(base.ignore_rules) + b"__pycache__\n")
        if committed != EMPTY_TREE and committed == tree:
            shutil.copy2(index, git_dir / "index")
        elif committed != EMPTY_TREE:
            self._store.git("read-tree", committed, index=git_dir / "index")


def _commit(store: SnapshotStore, tree: str, git_dir: Path) -> None:
    commit = store.git("commit-tree", "-m", "Snapshot by Keryx", tree)
    quickly = ("-c", "core.fsync=none", "pack-objects", "-q", "--window=0", "--compression=0")
    store.git(*quickly, "--revs", str(git_dir / "objects/pack/pack"), stdin=commit)
    (git_dir / "refs/heads/main").write_bytes(commit)


@lru_cache(maxsize=1)
def _empty_commit(store: SnapshotStore) -> dict[Path, bytes]:
    """Return the git files of an empty commit, with which every task without a workspace begins."""
    with tempfile.TemporaryDirectory(dir=store.folder) as name:
        init_repository(git_dir := Path(name), "")
        _commit(store, EMPTY_TREE, git_dir)
        files = [*git_dir.glob("objects/pack/*"), git_dir / "refs/heads/main"]
        return {file.relative_to(git_dir): file.read_bytes() for file in files}
