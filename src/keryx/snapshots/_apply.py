"""Writing a result into the user's checkout."""

import contextlib
import os
import stat
import tempfile
from pathlib import Path

from keryx.model.errors import Conflict
from keryx.model.files import write_atomically
from keryx.model.snapshot import Change, Entry
from keryx.snapshots._git import GitError
from keryx.snapshots._store import SnapshotStore

_IN_THE_WAY = Entry("", "")


def apply(store: SnapshotStore, workspace: Path, base: str, result: str, earlier: str | None = None) -> list[str]:
    """Carry the change from `base` to `result` into `workspace`, keeping the user's own later edits.

    `earlier` is a result that was applied before, and that the user may since have undone.
    Nothing is written if any file conflicts. Returns the paths that were written or removed.
    """
    from_base = {change.path: change for change in store.changes(base, result)}
    changes = (from_base | {change.path: change for change in store.changes(earlier or base, result)}).values()
    leaving = {change.path for change in changes if change.new is None}
    plan: dict[str, Entry | None] = {}
    conflicts = []
    for change in changes:
        current = _current(store, workspace, change.path, leaving)
        untouched = current in (change.old, change.new, from_base.get(change.path, change).old)
        wanted = change.new if untouched else _merge(store, change, current)
        if wanted is _IN_THE_WAY:
            conflicts.append(change.path)
        elif wanted != current:
            plan[change.path] = wanted
    if conflicts:
        more = f" and {len(conflicts) - 10} more" if len(conflicts) > 10 else ""
        raise Conflict(f"nothing was applied: your own changes conflict in {', '.join(conflicts[:10])}{more}")
    for path, entry in sorted(plan.items(), key=lambda item: item[1] is not None):  # removals make room
        _write(store, workspace, path, entry)
    return sorted(plan)


def _current(store: SnapshotStore, workspace: Path, path: str, leaving: set[str]) -> Entry | None:
    for parent in reversed(Path(path).parents[:-1]):
        folder = workspace / parent
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            return None if str(parent) in leaving or path in leaving else _IN_THE_WAY
    file = workspace / path
    if file.is_symlink():
        return Entry("120000", store.write(bytes(file.readlink())))
    if file.is_dir():
        inside = {
            str(each.relative_to(workspace)) for each in file.rglob("*") if each.is_symlink() or not each.is_dir()
        }
        return None if inside <= leaving or path in leaving else _IN_THE_WAY
    if file.is_file():
        return Entry("100755" if file.stat().st_mode & stat.S_IXUSR else "100644", store.write(file.read_bytes()))
    return _IN_THE_WAY if file.exists() else None


def _merge(store: SnapshotStore, change: Change, current: Entry | None) -> Entry:
    if not (change.old and change.new and current) or current is _IN_THE_WAY:
        return _IN_THE_WAY
    sides = (current, change.old, change.new)
    if any(side.is_link for side in sides):
        return _IN_THE_WAY
    with tempfile.TemporaryDirectory(dir=store.folder) as scratch:
        files = [Path(scratch, str(number)) for number in range(3)]
        for file, side in zip(files, sides, strict=True):
            file.write_bytes(store.read(side.oid))
        try:
            merged = store.git("merge-file", "--stdout", *map(str, files))
        except GitError:  # overlapping edits, or a binary file
            return _IN_THE_WAY
    return Entry(current.mode if change.new.mode == change.old.mode else change.new.mode, store.write(merged))


def _write(store: SnapshotStore, workspace: Path, path: str, entry: Entry | None) -> None:
    file = workspace / path
    if entry is None:
        file.unlink()
        with contextlib.suppress(OSError):  # at the first folder that is not empty
            for parent in Path(path).parents[:-1]:
                (workspace / parent).rmdir()
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir() and not file.is_symlink():
        for folder, _, _ in os.walk(file, topdown=False):
            Path(folder).rmdir()
    if entry.is_link:
        file.unlink(missing_ok=True)
        file.symlink_to(os.fsdecode(store.read(entry.oid)))
        return
    mode = stat.S_IMODE(file.lstat().st_mode) & 0o666 if file.is_file() and not file.is_symlink() else 0o644
    executable = (mode & 0o444) >> 2 if entry.mode == "100755" else 0
    write_atomically(file, store.read(entry.oid), mode | executable)
