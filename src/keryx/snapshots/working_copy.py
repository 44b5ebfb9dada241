"""A working copy of a snapshot, as an agent or a check sees it."""

import hashlib
import itertools
import json
import os
import posixpath
import shutil
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from keryx.core.files import has_plain_parents, remove_tree
from keryx.core.records import printable
from keryx.sandbox.caches import CACHES
from keryx.sandbox.launch import Mount
from keryx.sandbox.services import Service
from keryx.sandbox.toolchains import is_system
from keryx.snapshots.capture import capture_result, ignored_in_copy, scan_result
from keryx.snapshots.copy_repository import CopyRepository
from keryx.snapshots.environment import copy_folder, editable_roots, last_written, link_folder, present, python_prefixes
from keryx.snapshots.ignored_files import is_cache, is_installed
from keryx.snapshots.kept_copies import KeptCheckout, KeptCopies
from keryx.snapshots.lent_copies import without_lent_files
from keryx.snapshots.records import Base
from keryx.snapshots.repositories import (
    disable_new_repositories,
    note_repositories,
    repositories_in,
    settings_without_credentials,
)
from keryx.snapshots.store import EMPTY_TREE, SnapshotStore, folder_lock
from keryx.snapshots.surroundings import links_into_copy

KEPT_PATHS = "paths.json"
_NO_WORKSPACE = Path("/workspace")
_MAX_OVERLAYS = 64
_MAX_LEFT_OUT = 200
_FEW_FILES = 10
_PROGRAM_FOLDERS = (".venv/bin", "venv/bin", "node_modules/.bin")


@dataclass(frozen=True)
class CopyMode:
    isolated: bool
    """True if the sandbox shows the copy at the workspace's own path, so that absolute paths resolve to it."""
    overlays: bool
    in_place: bool = False
    writable: bool = True
    installed: Path | None = None
    """A kept install, whose `project` and `caches` folders stand in for the user's."""
    installs_into: tuple[str, ...] | None = None
    """Set for a copy that an install runs in: the borrowed folders to copy, so that they can be kept afterwards."""


class WorkingCopy:
    """A checkout under `root`. It can be mounted before it is filled, so an agent can be started ahead of need."""

    def __init__(
        self, store: SnapshotStore, root: Path, base: Base, placement: CopyMode, kept: KeptCopies | None = None
    ) -> None:
        """With `kept`, a large checkout is taken from those, and `put_back` returns it.

        That needs the sandbox. Without one, a process can outlive its copy, and write into the next.
        """
        self.root = root
        self.base = base
        self.placement = placement
        self.held_back: tuple[str, ...] = ()
        self._store = store
        self._workspace = Path(base.workspace) if base.workspace else _NO_WORKSPACE
        self._index = root / "index"
        self._sources = {path: base.source_of(path) for path in present(base)} | _kept_folders(placement.installed)
        self._lent = list(self._sources)
        self.folder = self._workspace if placement.in_place else root / "work"
        self.seen_at = self._workspace if placement.isolated else self.folder
        self._repository = CopyRepository(store, root, self.folder, isolated=placement.isolated)
        is_kept = placement.isolated and not placement.in_place
        self._checkout = KeptCheckout(kept, store, root, base.workspace) if kept and is_kept else None
        self.start_at = self.seen_at / base.folder
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def services(self) -> tuple[Service, ...]:
        return self.base.services if self.placement.writable else ()

    def mounts(self) -> list[Mount]:
        """Return the mounts of the copy and its environment.

        Mount points are made here, where a link can be refused.
        """
        if has_plain_parents(self.folder, f"{self.base.folder or '.'}/file"):
            (self.folder / self.base.folder).mkdir(parents=True, exist_ok=True)
        mounts = [Mount(self.folder, self.seen_at, "write" if self.placement.writable else "read")]
        mounts += [Mount(folder, folder, mounts[0].mode) for folder in self._pinned()]
        for number, path in enumerate(self._mounted()):
            source = self._sources.get(path, self._workspace / path)
            target = source if self.placement.in_place else self.seen_at / path
            if self.placement.overlays and source.is_dir() and number < _MAX_OVERLAYS:
                mounts.append(Mount(source, target, "overlay", self._layer(path)))
                self._hide_within(path)
            else:
                mounts.append(Mount(source, target))
            if not self.placement.in_place:
                (self.folder / path).mkdir(parents=True, exist_ok=True)
        overlaid = {each.source for each in mounts if each.mode == "overlay"}
        if self.placement.in_place:
            return [*mounts, *self._masks(overlaid), *self._cache_mounts()]
        return [*mounts, *self._repository.mounts(), *links_into_copy(self.base), *self._cache_mounts()]

    def _cache_mounts(self) -> Iterator[Mount]:
        """Lend the package managers' caches, so that nothing written to them reaches the user's."""
        placement = self.placement
        for name in (each for each in self.base.caches if each in CACHES and placement.isolated):
            cache, own = CACHES[name], self.cache_layer(name)
            folder, kept = cache.folder, placement.installed and placement.installed / "caches" / name
            if (
                not folder.is_absolute()
                or folder.is_relative_to(self._workspace)
                or self._workspace.is_relative_to(folder)
            ):
                continue
            is_filled = placement.installs_into is not None and cache.holds_dependencies
            sources = [each for each in (None if is_filled else kept, folder) if each and each.is_dir()]
            if sources and placement.overlays:
                yield Mount(sources[0], folder, "overlay", own.parent, next(iter(sources[1:]), None))
            elif is_filled and not is_system(folder):
                own.mkdir(parents=True, exist_ok=True)
                yield Mount(own, folder, "write")
            elif sources and cache.works_read_only:
                yield Mount(sources[0], folder)

    def cache_layer(self, name: str) -> Path:
        """Return the folder that takes what is written to a borrowed cache."""
        return self._layer(f"/{name}") / "upper"

    def _pinned(self) -> list[Path]:
        """List the folders above protected paths, for work in place. As mount points, they cannot be renamed."""
        if not (self.placement.in_place and self.placement.isolated):
            return []
        protected = {*self._mounted(), *self.base.withheld}
        above = {parent for path in protected for parent in Path(path).parents[:-1]}
        free = (each for each in above if protected.isdisjoint(map(str, (each, *each.parents))))
        folders = (self._workspace / each for each in free if has_plain_parents(self._workspace, f"{each}/file"))
        return sorted(filter(Path.is_dir, folders))

    def _hide_within(self, lent: str) -> None:
        """Hide the withheld files of an overlaid folder. To an overlay, the device 0:0 marks a file as deleted."""
        if not (upper := self._layer(lent) / "upper").exists():  # once it does, a child may have written there
            for path in (each for each in self.base.withheld if each.startswith(f"{lent}/")):
                (mark := upper / path.removeprefix(f"{lent}/")).parent.mkdir(parents=True, exist_ok=True)
                os.mknod(mark, stat.S_IFCHR)

    def _masks(self, overlaid: set[Path]) -> list[Mount]:
        """Cover what an agent in place must not read: the withheld files, and credentials in git's settings."""
        if not (self.placement.in_place and self.placement.isolated):
            return []
        (self.root / "empty-file").touch()
        masks = []
        for path in (each for each in self.base.withheld if each not in self.base.environment):
            if (target := self._workspace / path).is_symlink() or not overlaid.isdisjoint(target.parents):
                continue
            if target.is_dir():
                (upper := self._layer(path) / "upper").mkdir(parents=True, exist_ok=True)
                masks.append(Mount(upper, target, "write"))
            elif target.exists():
                masks.append(Mount(self.root / "empty-file", target))
        for repository in self._repositories:
            for path, content in settings_without_credentials(self._workspace, repository).items():
                self._layer(path).parent.mkdir(exist_ok=True)
                self._layer(path).write_bytes(content)
                masks.append(Mount(self._layer(path), self._workspace / path))
        return masks

    @cached_property
    def _repositories(self) -> tuple[str, ...]:
        """The repositories that are in the workspace before the agent starts."""
        note_repositories(self.base, found := repositories_in(self.base), self.root)
        return tuple(each for each in found if (self._workspace / each).exists())

    def _mounted(self) -> list[str]:
        if not self.placement.isolated:
            return []
        copied = self.placement.installs_into or ()
        lent = [path for path, source in self._sources.items() if not source.is_symlink() and path not in copied]
        if self.placement.in_place:  # the user's hooks and installed packages stay as they are
            return [*self._repositories, *lent]
        folders = [path for path in lent if self._sources[path].is_dir()]
        usable = [path for path in folders if has_plain_parents(self.folder, f"{path}/file")]
        return usable[:_MAX_OVERLAYS] if self.placement.overlays else []

    def fill(self, tree: str, head: str | None = None) -> None:
        """Check out `tree`, with the environment and a .git of its own. An agent's copy has `head` committed."""
        if self.placement.in_place:
            with folder_lock(self._store, self.folder):  # an apply to it may be under way
                return
        if tree != EMPTY_TREE:  # to git, a missing index is an empty one
            self._check_out(tree)
        mounted = set(self._mounted())
        for path in self._lent:
            if path not in mounted and has_plain_parents(self.folder, path) and not os.path.lexists(self.folder / path):
                self._borrow(path)
        self._repository.create(self.base, tree, head, self._index, self._checkout)

    def _check_out(self, tree: str) -> None:
        if self._checkout and self._checkout.take(tree, lambda: last_written(self._sources.values())):
            return
        self.switch(tree)
        if self._checkout:
            self._checkout.adopt(tree)

    def put_back(self) -> None:
        """Give up the files, for a later copy to start from. Nothing may run in this one any more."""
        if self._checkout:
            self._checkout.put_back()

    def _current_index(self) -> Path | None:
        """Return the index that tells git what changed in the copy. Work in place has none."""
        if self._checkout:
            self._checkout.before_git_looks()
        return None if self.placement.in_place else self._index

    def borrow_again(self, is_wanted: Callable[[str], bool]) -> None:
        """Throw away what was written to some of the borrowed folders of installed packages."""
        mounted = set(self._mounted())
        for path in (each for each in self._lent if is_installed(self._sources[each]) and is_wanted(each)):
            if path in mounted:
                remove_tree(self._layer(path))
            elif has_plain_parents(self.folder, f"{path}/file"):
                remove_tree(self.folder / path)
                self._borrow(path)

    def switch(self, tree: str) -> None:
        """Make the tracked files those of `tree`. Git replaces a link in the way; it never writes through one."""
        self._store.git("read-tree", "--reset", "-u", tree, work=self.folder, index=self._current_index())

    def is_rewritten(self) -> bool:
        """Whether a tracked file was changed or deleted since the copy was filled or switched."""
        return bool(self._store.git("ls-files", "--modified", work=self.folder, index=self._current_index()))

    def capture(self) -> str:
        """Snapshot the agent's work, without the files that carry what it was lent. `held_back` then names those."""
        disable_new_repositories(self.base, self.root)
        tree, held_back = without_lent_files(self._store, self.base, self.capture_all())
        self.held_back = tuple(map(printable, held_back[:_MAX_LEFT_OUT]))
        return tree

    def capture_all(self) -> str:
        if self._is_empty():
            return EMPTY_TREE
        return capture_result(self._store, self.folder, self.base, self._current_index())

    def left_out(self) -> tuple[str, ...]:
        """List the first ignored paths made or changed in this copy, apart from caches and installed packages.

        Call it after `capture`.
        """
        if self._is_empty():
            return ()
        if self.placement.in_place:
            _, ignored = scan_result(self._store, self.folder, self.base, None, list_ignored=True)
        else:
            ignored = ignored_in_copy(self._store, self.folder, self.base, self._index)
        old = self.base.environment + self.base.withheld * self.placement.in_place
        new = [path for path in ignored if not any(f"{each}/".startswith(f"{path}/") for each in old)]
        paths = [path for path in new if not is_installed(self.folder / path)]
        paths = [each for path in paths for each in self._files_in(path)]
        if self.placement.in_place:
            covered = (path for path in old if (self._layer(path) / "upper").exists())
            paths += (each for path in covered for each in self._written_over(path))
        else:
            folders = [path for path in ignored if path not in new and path not in self._lent]  # lent in part
            paths += (each for path in {*self._lent, *folders} for each in self._written_over(path))
        return tuple(sorted({printable(path) for path in paths if not is_cache(path)})[:_MAX_LEFT_OUT])

    def _files_in(self, path: str) -> list[str]:
        """List a folder's files if it has few, or else only the folder."""
        walked = () if (self.folder / path).is_symlink() else os.walk(self.folder / path)
        files = (os.path.relpath(f"{parent}/{name}", self.folder) for parent, _, names in walked for name in names)
        first = list(itertools.islice(files, _FEW_FILES + 1))
        return first if 0 < len(first) <= _FEW_FILES else [path]

    def _written_over(self, lent: str) -> Iterator[str]:
        """Yield the files at or below a borrowed path that differ from the workspace's."""
        if is_installed(self.base.source_of(lent)) or not has_plain_parents(self.folder, lent):
            return
        top = upper if (upper := self._layer(lent) / "upper").exists() else self.folder / lent
        walked = () if top.is_symlink() else os.walk(top)
        for file in [top] if top.is_file() else (Path(parent, name) for parent, _, names in walked for name in names):
            path = Path(lent) / file.relative_to(top)
            if _stamp(file) != _stamp(self._workspace / path) and not file.is_char_device():
                yield str(path)

    def _is_empty(self) -> bool:
        return [each.name for each in self.folder.iterdir()] == [".git"] and not self.placement.in_place

    def _layer(self, lent: str) -> Path:
        return self.root / "layers" / hashlib.sha256(lent.encode()).hexdigest()[:16]

    def search_path(self, path: str) -> str:
        """Return the submitter's PATH, led by the project's own environment and pointed at the copy."""
        lent = [posixpath.join(folder, each) for folder in self.base.folders_up for each in _PROGRAM_FOLDERS]
        own = [self._workspace / each for each in lent]
        if self.placement.in_place:
            own = [self.base.source_of(posixpath.dirname(each)) / posixpath.basename(each) for each in lent]
        entries = [*own, *(Path(entry) for entry in path.split(os.pathsep) if entry.startswith("/"))]
        # Last, so that the sandbox has the interpreter of an environment that a check names by its path.
        entries += [
            source / "bin" for source in map(self.base.source_of, self._lent) if (source / "pyvenv.cfg").exists()
        ]
        return os.pathsep.join(dict.fromkeys(str(self._in_copy(entry)) for entry in entries))

    def variables(self, path: str) -> dict[str, str]:
        """Return the variables by which tools find their caches, and editable installs a copy that is elsewhere."""
        caches = [CACHES[name] for name in self.base.caches if name in CACHES]
        env = {name: value for cache in caches for name, value in cache.variables.items()}
        if self.seen_at == self._workspace or self.base.workspace is None:
            return env
        roots = editable_roots(self.base, python_prefixes(self.base, path))
        return env | ({"PYTHONPATH": os.pathsep.join(str(self._in_copy(root)) for root in roots)} if roots else {})

    def _in_copy(self, path: Path) -> Path:
        return self.seen_at / path.relative_to(self._workspace) if path.is_relative_to(self._workspace) else path

    def _borrow(self, path: str) -> None:
        source, target = self._sources[path], self.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() or (source.is_file() and os.access(source, os.R_OK)):
            shutil.copy2(source, target, follow_symlinks=False)
        elif source.is_dir():
            borrow = copy_folder if self.placement.isolated else link_folder
            within = (each.removeprefix(f"{path}/") for each in self.base.withheld if each.startswith(f"{path}/"))
            borrow(source, target, {source / each for each in within})


def _kept_folders(installed: Path | None) -> dict[str, Path]:
    """Map each path that a kept install has a folder for to that folder."""
    if installed is None:
        return {}
    return {path: installed / "project" / path for path in json.loads((installed / KEPT_PATHS).read_bytes())}


def _stamp(file: Path) -> tuple[int, int] | None:
    """Return a file's size and modification time, which a borrowed copy keeps."""
    try:
        return (status := file.lstat()).st_size, status.st_mtime_ns
    except OSError:
        return None
