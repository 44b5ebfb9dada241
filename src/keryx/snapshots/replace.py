"""Replacing many files in a folder as one step, which an error or a crash cannot leave half done.

Each new version is first written beside its place. Then the old versions are renamed away and the new ones in, which
needs no room and is undone by renaming back. A log outside the folder lists the renames, and is renamed to `done`
after the last of them.
"""

import contextlib
import errno
import hashlib
import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keryx.core.errors import Conflict, Unavailable
from keryx.core.files import remove_tree, write_atomically
from keryx.core.records import printable
from keryx.snapshots.git import GitError
from keryx.snapshots.records import Entry
from keryx.snapshots.store import SnapshotStore

_BEGUN, _DONE = "begun", "done"
_READ_AT_ONCE = 100


class FileEdit(NamedTuple):
    path: str
    entry: Entry | None
    """None deletes the file."""
    stamp: str | None
    """The stamp of what was at the path when the edit was planned."""


class _Swap(NamedTuple):
    """A file, or a whole folder, that is replaced by one rename each way."""

    path: str
    spare: str
    """The name prefix of the old and the new version while they are not at `path`."""
    old_stamp: str | None
    new_stamp: str | None = None
    """Set once the new version is written."""

    def places(self, folder: Path) -> tuple[Path, Path, Path]:
        """Return the target path, and the spare paths of the old and the new version."""
        target = folder / self.path
        return target, target.with_name(f"{self.spare}.old"), target.with_name(f"{self.spare}.new")


def replace_files(store: SnapshotStore, folder: Path, edits: Sequence[FileEdit], log: Path) -> None:
    """Make all the edits. Raises, naming the file, with none of them made."""
    swaps, staged_at = _as_swaps(folder, edits)
    try:
        _write_log(log, swaps)
        _stage(store, folder, [edit for edit in edits if edit.entry], staged_at)
        swaps = [swap._replace(new_stamp=stamp_of(swap.places(folder)[2])) for swap in swaps]
        _write_log(log, swaps)
        for swap in swaps:
            with naming_the_file(swap.path, "replace" if swap.new_stamp else "delete"):
                _swap(folder, swap)
        with naming_the_file(str(log), "write"):
            _sync_folders({swap.places(folder)[0].parent for swap in swaps})
            (log / _BEGUN).rename(log / _DONE)
            _sync_folders([log])
    finally:
        recover_replacement(folder, log)


def recover_replacement(folder: Path, log: Path) -> bool:
    """Clear up after a replacement that was done, and undo one that was not. Returns whether it was done."""
    is_done = (log / _DONE).exists()
    file = log / (_DONE if is_done else _BEGUN)
    swaps = [_Swap(*each) for each in json.loads(file.read_text())] if file.exists() else []
    for swap in reversed(swaps):
        target, old, new = swap.places(folder)
        if not is_done:
            _swap_back(target, old, swap)
        with contextlib.suppress(OSError):  # a replaced folder may hold one that is root's
            _remove(old)
            _remove(new)
    for swap in swaps if is_done else ():
        with contextlib.suppress(OSError):  # at the first folder that is not empty
            for parent in Path(swap.path).parents[:-1]:
                (folder / parent).rmdir()
    return is_done


def stamp_of(path: Path) -> str | None:
    """Return a digest that changes when anything at or below `path` is written, and not when it is renamed."""
    if not os.path.lexists(path):
        return None
    below = [] if path.is_symlink() or not path.is_dir() else sorted(path.rglob("*"))
    seen = [(str(each.relative_to(path)), each.lstat()) for each in (path, *below)]
    facts = [(name, each.st_ino, each.st_size, each.st_mtime_ns) for name, each in seen if not _is_folder(each)]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


@contextlib.contextmanager
def naming_the_file(path: str, verb: str) -> Iterator[None]:
    """Turn a failure of the file system into an error that says which file it was."""
    try:
        yield
    except (OSError, GitError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        is_full = isinstance(error, GitError) or error.errno in (errno.ENOSPC, errno.EDQUOT)
        kind = Unavailable if is_full else Conflict
        raise kind(f"nothing was applied: cannot {verb} {printable(path)} ({cause})") from None


def _is_folder(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode)


def _as_swaps(folder: Path, edits: Sequence[FileEdit]) -> tuple[list[_Swap], dict[str, Path]]:
    """Plan the swaps, deletions first, and where each new file is staged."""
    token, by_path = secrets.token_hex(4), {edit.path: edit for edit in edits}
    swaps: dict[str, _Swap] = {}
    staged_at = {}
    for edit in sorted(edits, key=lambda edit: edit.entry is not None):
        parents = map(str, reversed(Path(edit.path).parents[:-1]))
        # A folder that is new, or that a file replaces, goes as a whole.
        top = next((each for each in parents if each in by_path or not (folder / each).is_dir()), edit.path)
        swap = _Swap(top, f".keryx-{token}-{len(swaps)}", by_path[top].stamp if top in by_path else None)
        staged_at[edit.path] = swaps.setdefault(top, swap).places(folder)[2] / Path(edit.path).relative_to(top)
    return list(swaps.values()), staged_at


def _write_log(log: Path, swaps: Sequence[_Swap]) -> None:
    with naming_the_file(str(log), "write"):
        write_atomically(log / _BEGUN, json.dumps(swaps).encode())
        _sync_folders([log, log.parent])


def _stage(store: SnapshotStore, folder: Path, edits: Sequence[FileEdit], staged_at: dict[str, Path]) -> None:
    for start in range(0, len(edits), _READ_AT_ONCE):
        batch = [(edit, edit.entry) for edit in edits[start : start + _READ_AT_ONCE] if edit.entry]
        small = store.read_many(entry.oid for _, entry in batch)
        for edit, entry in batch:
            with naming_the_file(edit.path, "write"):
                replaced = folder / edit.path if edit.stamp else None
                _write(store, staged_at[edit.path], entry, small.get(entry.oid), replaced)


def _write(store: SnapshotStore, file: Path, entry: Entry, content: bytes | None, replaced: Path | None) -> None:
    """Write a new version, with the owner and the permissions of the one that it replaces."""
    for parent in reversed([each for each in file.parents if not each.exists()]):
        parent.mkdir()
        _set_owner(parent, None)
    if entry.is_link:
        file.symlink_to(os.fsdecode(store.read(entry.oid)))
        _set_owner(file, replaced)
        return
    is_program = entry.mode == "100755"
    inherits = replaced if replaced and stat.S_ISREG(replaced.lstat().st_mode) else None
    mode = 0o600 if inherits else 0o777 if is_program else 0o666
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as output:
        store.export(entry.oid, output) if content is None else output.write(content)
        output.flush()
        _set_owner(file, replaced)
        if inherits:
            shutil.copystat(inherits, file)  # with its access control list and other attributes
            os.utime(file)
            mode = stat.S_IMODE(inherits.stat().st_mode)
            if is_program != bool(mode & stat.S_IXUSR):
                file.chmod(mode | (mode & 0o444) >> 2 if is_program else mode & ~0o111)
        os.fsync(output.fileno())


def _set_owner(path: Path, replaced: Path | None) -> None:
    """Give it the owner of what it replaces. What root adds to another user's folder becomes that user's."""
    if replaced is None and os.geteuid() != 0:
        return
    wanted, has = (replaced or path.parent).lstat(), path.lstat()
    if (wanted.st_uid, wanted.st_gid) != (has.st_uid, has.st_gid):
        try:
            os.chown(path, wanted.st_uid, wanted.st_gid, follow_symlinks=False)
        except PermissionError:
            cause = f"only root can keep its owner, {wanted.st_uid}:{wanted.st_gid}; make it yours with chown"
            raise PermissionError(errno.EPERM, cause) from None


def _swap(folder: Path, swap: _Swap) -> None:
    target, old, new = swap.places(folder)
    if stamp_of(target) != swap.old_stamp:
        raise Conflict(f"nothing was applied: {printable(swap.path)} changed meanwhile; apply again")
    if swap.old_stamp:
        target.rename(old)
    if swap.new_stamp:
        new.rename(target)


def _swap_back(target: Path, old: Path, swap: _Swap) -> None:
    """Put the old version back, unless the user has written to the path since."""
    has_old = os.path.lexists(old)
    if swap.new_stamp and stamp_of(target) == swap.new_stamp and (has_old or not swap.old_stamp):
        target.rename(target.with_name(f"{swap.spare}.new"))
    if has_old and not os.path.lexists(target):
        old.rename(target)


def _remove(path: Path) -> None:
    if os.path.lexists(path):
        remove_tree(path) if _is_folder(path.lstat()) else path.unlink()


def _sync_folders(folders: Iterable[Path]) -> None:
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
