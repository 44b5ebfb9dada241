"""A working copy of a snapshot, as an agent or a check sees it."""

import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from keryx.model.files import has_plain_parents
from keryx.model.mount import Mount
from keryx.model.record import printable
from keryx.model.snapshot import Base
from keryx.snapshots import _environment
from keryx.snapshots._capture import capture_result, scan_result
from keryx.snapshots._folder_lock import folder_lock
from keryx.snapshots._store import EMPTY_TREE, SnapshotStore, init_repository

_NO_WORKSPACE = Path("/workspace")
_MAX_OVERLAYS = 64
_MAX_LEFT_OUT = 200
_FEW_FILES = 10
_PROGRAM_FOLDERS = (".venv/bin", "venv/bin", "node_modules/.bin")
_GIT_CONFIG = """\
[core]
repositoryformatversion = 0
filemode = true
[user]
name = Keryx agent
email = agent@localhost
"""


@dataclass(frozen=True)
class Placement:
    isolated: bool
    """The sandbox shows the copy at the workspace's own path, so absolute paths resolve to it."""
    overlays: bool
    in_place: bool = False
    writable: bool = True


class Copy:
    """Lives in `root`. It can be mounted before it is filled, so an agent can be started ahead of need."""

    def __init__(self, store: SnapshotStore, root: Path, base: Base, placement: Placement) -> None:
        self.root = root
        self.base = base
        self.placement = placement
        self._store = store
        self._workspace = Path(base.workspace) if base.workspace else _NO_WORKSPACE
        self._index = root / "index"
        self._lent = _environment.present(base)
        self.folder = self._workspace if placement.in_place else root / "work"
        self.seen_at = self._workspace if placement.isolated else self.folder
        self.folder.mkdir(parents=True, exist_ok=True)

    def mounts(self) -> list[Mount]:
        """The copy, and the environment over it. Mount points are made here, where a link can be refused."""
        mounts = [Mount(self.folder, self.seen_at, "write" if self.placement.writable else "read")]
        for number, path in enumerate(self._mounted()):
            source, target = self._workspace / path, self.seen_at / path
            if self.placement.overlays and source.is_dir() and number < _MAX_OVERLAYS:
                mounts.append(Mount(source, target, "overlay", self._layer(path)))
            else:
                mounts.append(Mount(source, target))
            if not self.placement.in_place:
                (self.folder / path).mkdir(parents=True, exist_ok=True)
        return mounts + self._masks()

    def _masks(self) -> list[Mount]:
        """In place, the withheld files are really there, and no snapshot could bring them back."""
        if not (self.placement.in_place and self.placement.isolated):
            return []
        (self.root / "empty").mkdir(exist_ok=True)
        (self.root / "empty-file").touch()
        secrets = [self._workspace / path for path in self.base.withheld if path not in self.base.environment]
        present = [path for path in secrets if path.exists() and not path.is_symlink()]
        return [Mount(self.root / ("empty" if path.is_dir() else "empty-file"), path) for path in present]

    def _mounted(self) -> list[str]:
        if not self.placement.isolated:
            return []
        lent = [path for path in self._lent if not (self._workspace / path).is_symlink()]
        if self.placement.in_place:  # the user's hooks and installed packages stay as they are
            return [*repositories_in(self.base), *lent]
        folders = [path for path in lent if (self._workspace / path).is_dir()]
        usable = [path for path in folders if has_plain_parents(self.folder, f"{path}/file")]
        return usable[:_MAX_OVERLAYS] if self.placement.overlays else []

    def fill(self, tree: str, head: str | None = None) -> None:
        """Check out `tree`, with the environment and a .git of its own whose one commit is `head`."""
        if self.placement.in_place:
            with folder_lock(self._store, self.folder):  # an apply to it may be under way
                return
        if tree != EMPTY_TREE:  # to git, a missing index is an empty one
            self.switch(tree)
        mounted = set(self._mounted())
        for path in self._lent:
            if path not in mounted and has_plain_parents(self.folder, path) and not os.path.lexists(self.folder / path):
                self._borrow(path)
        self._make_repository(head or tree, same_as_checkout=head in (None, tree))

    def switch(self, tree: str) -> None:
        """Make the tracked files those of `tree`. Git replaces a link in the way; it never writes through one."""
        self._store.git("read-tree", "--reset", "-u", tree, work=self.folder, index=self._index)

    def capture(self) -> str:
        if self._is_empty():
            return EMPTY_TREE
        return capture_result(self._store, self.folder, self.base, None if self.placement.in_place else self._index)

    def left_out(self) -> tuple[str, ...]:
        """The first ignored paths that were made or changed in this copy, apart from caches and installed packages."""
        if self._is_empty():
            return ()
        index = None if self.placement.in_place else self._index
        _, ignored = scan_result(self._store, self.folder, self.base, index, list_ignored=True)
        old = self.base.environment + self.base.withheld
        new = [path for path in ignored if not any(f"{each}/".startswith(f"{path}/") for each in old)]
        paths = [path for path in new if not _environment.is_installed(self.folder / path)]
        paths = [each for path in paths for each in self._files_in(path)]
        if not self.placement.in_place:
            folders = [path for path in ignored if path not in new and path not in self._lent]  # lent in part
            paths += (each for path in {*self._lent, *folders} for each in self._written_over(path))
        return tuple(sorted({printable(path) for path in paths if not _environment.is_cache(path)})[:_MAX_LEFT_OUT])

    def _files_in(self, path: str) -> list[str]:
        """A folder's few files by name. One with many goes by its own."""
        walked = () if (self.folder / path).is_symlink() else os.walk(self.folder / path)
        files = (os.path.relpath(f"{parent}/{name}", self.folder) for parent, _, names in walked for name in names)
        first = list(itertools.islice(files, _FEW_FILES + 1))
        return first if 0 < len(first) <= _FEW_FILES else [path]

    def _written_over(self, lent: str) -> Iterator[str]:
        """The files at or below a borrowed path that are not as the workspace has them."""
        if _environment.is_installed(self._workspace / lent) or not has_plain_parents(self.folder, lent):
            return
        top = upper if (upper := self._layer(lent) / "upper").exists() else self.folder / lent
        walked = () if top.is_symlink() else os.walk(top)
        for file in [top] if top.is_file() else (Path(parent, name) for parent, _, names in walked for name in names):
            path = Path(lent) / file.relative_to(top)
            if _stamp(file) != _stamp(self._workspace / path):
                yield str(path)

    def _is_empty(self) -> bool:
        return [each.name for each in self.folder.iterdir()] == [".git"] and not self.placement.in_place

    def _layer(self, lent: str) -> Path:
        return self.root / "layers" / hashlib.sha256(lent.encode()).hexdigest()[:16]

    def search_path(self, path: str) -> str:
        """The submitter's PATH, led by the project's own environment and pointed at the copy."""
        own = [self._workspace / each for each in _PROGRAM_FOLDERS]
        entries = [*own, *(Path(entry) for entry in path.split(os.pathsep) if entry.startswith("/"))]
        # Last, so that the sandbox has the interpreter of an environment that a check names by its path.
        entries += [
            self._workspace / each / "bin" for each in self._lent if (self._workspace / each / "pyvenv.cfg").exists()
        ]
        return os.pathsep.join(dict.fromkeys(str(self._in_copy(entry)) for entry in entries))

    def import_env(self, path: str) -> dict[str, str]:
        """A PYTHONPATH that makes editable installs resolve to a copy which is not at the original path."""
        if self.seen_at == self._workspace or self.base.workspace is None:
            return {}
        roots = _environment.editable_roots(self._workspace, _environment.python_prefixes(self.base, path))
        return {"PYTHONPATH": os.pathsep.join(str(self._in_copy(root)) for root in roots)} if roots else {}

    def _in_copy(self, path: Path) -> Path:
        return self.seen_at / path.relative_to(self._workspace) if path.is_relative_to(self._workspace) else path

    def _borrow(self, path: str) -> None:
        source, target = self._workspace / path, self.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() or (source.is_file() and os.access(source, os.R_OK)):
            shutil.copy2(source, target, follow_symlinks=False)
        elif source.is_dir():
            (_environment.copy_folder if self.placement.isolated else _environment.link_folder)(source, target)

    def _make_repository(self, head: str, *, same_as_checkout: bool) -> None:
        """It holds this one commit, and nothing else of the store or of the user's repository."""
        git_dir = self.folder / ".git"
        init_repository(git_dir, _GIT_CONFIG)
        if head == EMPTY_TREE:
            for name, content in _empty_commit(self._store).items():
                (git_dir / name).write_bytes(content)
        else:
            _commit(self._store, head, git_dir)
        (git_dir / "info/exclude").write_bytes(self._store.ignore_rules(self.base.ignore_rules) + b"__pycache__\n")
        if head != EMPTY_TREE and same_as_checkout:
            shutil.copy2(self._index, git_dir / "index")
        elif head != EMPTY_TREE:
            self._store.git("read-tree", head, index=git_dir / "index")


def repositories_in(base: Base) -> tuple[str, ...]:
    """Each `.git` in the workspace, outside what is ignored. No snapshot could bring one back."""
    found, ignored = [], {*base.environment, *base.withheld}
    for parent, folders, files in os.walk(base.workspace) if base.workspace else ():
        here = Path(parent).relative_to(base.workspace or "")
        if ".git" in (*folders, *files) and Path(parent, ".git").exists():
            found.append(str(here / ".git"))
        folders[:] = sorted(name for name in folders if name != ".git" and str(here / name) not in ignored)
    return tuple(found)


def _stamp(file: Path) -> tuple[int, int] | None:
    """Its size and time, which a borrowed copy keeps."""
    try:
        return (status := file.lstat()).st_size, status.st_mtime_ns
    except OSError:
        return None


def _commit(store: SnapshotStore, tree: str, git_dir: Path) -> None:
    commit = store.git("commit-tree", "-m", "Snapshot by Keryx", tree)
    quickly = ("-c", "core.fsync=none", "pack-objects", "-q", "--window=0", "--compression=0")
    store.git(*quickly, "--revs", str(git_dir / "objects/pack/pack"), stdin=commit)
    (git_dir / "refs/heads/main").write_bytes(commit)


@lru_cache(maxsize=1)
def _empty_commit(store: SnapshotStore) -> dict[Path, bytes]:
    """Every task without a workspace begins with these same files."""
    with tempfile.TemporaryDirectory(dir=store.folder) as name:
        init_repository(git_dir := Path(name), "")
        _commit(store, EMPTY_TREE, git_dir)
        files = [*git_dir.glob("objects/pack/*"), git_dir / "refs/heads/main"]
        return {file.relative_to(git_dir): file.read_bytes() for file in files}
