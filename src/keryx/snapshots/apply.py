"""Applying a result to the user's checkout, while keeping the user's own edits."""

import hashlib
import os
import stat
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from keryx.core.errors import Conflict
from keryx.snapshots.git import GitError
from keryx.snapshots.records import Change, Entry
from keryx.snapshots.replace import FileEdit, naming_the_file, replace_files, stamp_of
from keryx.snapshots.store import SnapshotStore, blob_id

_IN_THE_WAY = Entry("", "")


class Plan(NamedTuple):
    edits: list[FileEdit]
    conflicts: list[str]
    """The paths at which the user's own changes are in the way. With any, no edit may be made."""


def plan_edits(store: SnapshotStore, workspace: Path, base: str, result: str, earlier: str | None = None) -> Plan:
    """Work out the edits that bring the change from `base` to `result` into `workspace`.

    `earlier` is a result that was applied before, and that the user may since have undone.
    """
    from_base = {change.path: change for change in store.changes(base, result)}
    changes = (from_base | {change.path: change for change in store.changes(earlier or base, result)}).values()
    checkout = _Checkout(workspace, {change.path for change in changes if change.new is None})
    edits, conflicts = [], []
    for change in changes:
        with naming_the_file(change.path, "read"):
            stamp = stamp_of(workspace / change.path)  # first, so that an edit during the read is noticed later
            current = checkout.entry(change.path)
            untouched = current in (change.old, change.new, from_base.get(change.path, change).old)
            wanted = change.new if untouched else _merge(store, change, current, workspace / change.path)
        if wanted is _IN_THE_WAY:
            conflicts.append(change.path)
        elif wanted != current:
            edits.append(FileEdit(change.path, wanted, stamp if checkout.has(change.path) else None))
    return Plan(edits, conflicts)


def make_edits(store: SnapshotStore, workspace: Path, plan: Plan, log: Path) -> list[str]:
    """Carry out a plan, all or nothing, and return the changed paths.

    `log` is an empty folder, with which `recover_replacement` can clear up after a crash.
    """
    if conflicts := plan.conflicts:
        more = f" and {len(conflicts) - 10} more" if len(conflicts) > 10 else ""
        raise Conflict(f"nothing was written: your own changes conflict in {', '.join(conflicts[:10])}{more}")
    replace_files(store, workspace, plan.edits, log)
    return sorted(edit.path for edit in plan.edits)


class _Checkout:
    """Reads the user's files as entries of a snapshot. `leaving` are the paths that the change deletes."""

    def __init__(self, workspace: Path, leaving: set[str]) -> None:
        self._workspace, self._leaving = workspace, leaving
        self._names_in = cache(lambda folder: set(os.listdir(folder)))  # noqa: PTH208

    def has(self, path: str) -> bool:
        """Whether the path exists in exactly this spelling, behind no link. A file system may ignore case."""
        file = self._workspace / path
        return self._blocked_by(path) is None and os.path.lexists(file) and file.name in self._names_in(file.parent)

    def entry(self, path: str) -> Entry | None:
        file = self._workspace / path
        if parent := self._blocked_by(path):
            return None if {parent, path} & self._leaving else _IN_THE_WAY
        if not self.has(path):
            return None
        if file.is_symlink():
            return Entry("120000", blob_id(bytes(file.readlink())))
        if file.is_dir():
            inside = (each for each in file.rglob("*") if each.is_symlink() or not each.is_dir())
            is_leaving = all(str(each.relative_to(self._workspace)) in self._leaving for each in inside)
            return None if is_leaving or path in self._leaving else _IN_THE_WAY
        if not file.is_file():
            return _IN_THE_WAY
        with file.open("rb") as content:
            status = os.fstat(content.fileno())
            header = b"blob %d\0" % status.st_size
            digest = hashlib.file_digest(content, lambda: hashlib.sha1(header, usedforsecurity=False))
        return Entry("100755" if status.st_mode & stat.S_IXUSR else "100644", digest.hexdigest())

    def _blocked_by(self, path: str) -> str | None:
        """Return the file or link that stands where `path` needs a folder."""
        for parent in reversed(Path(path).parents[:-1]):
            folder = self._workspace / parent
            if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
                return str(parent)
        return None


def _merge(store: SnapshotStore, change: Change, current: Entry | None, file: Path) -> Entry:
    if not (change.old and change.new and current) or current is _IN_THE_WAY:
        return _IN_THE_WAY
    if any(side.is_link for side in (current, change.old, change.new)):
        return _IN_THE_WAY
    if (merged := merge_file(store, file.read_bytes(), store.read(change.old.oid), store.read(change.new.oid))) is None:
        return _IN_THE_WAY
    return Entry(current.mode if change.new.mode == change.old.mode else change.new.mode, store.write(merged))


def merge_file(store: SnapshotStore, own: bytes, old: bytes, new: bytes) -> bytes | None:
    """Merge the change from `old` to `new` into `own`. Returns None for overlapping edits, or a binary file."""
    with tempfile.TemporaryDirectory(dir=store.folder) as scratch:
        files = [Path(scratch, name) for name in ("own", "old", "new")]
        for file, content in zip(files, (own, old, new), strict=True):
            file.write_bytes(content)
        try:
            return store.git("merge-file", "--stdout", *map(str, files))
        except GitError:
            return None
