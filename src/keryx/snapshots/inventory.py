"""What git wrote into a checkout, by which all that was done to it since is found and undone.

It rests on the inode's change time, to the nanosecond. Every write, and every change of a mode, a time, a link or an
attribute moves that, and no program can set it. Git compares it only to the second, which is why git is not asked.
"""

# A Path for each of 50,000 files would cost more than its system call.
# ruff: noqa: PTH101, PTH104, PTH112, PTH114, PTH208

import contextlib
import fcntl
import mmap
import os
import secrets
import stat
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from keryx.core.errors import KeryxError
from keryx.core.files import has_plain_parents

Stamp = tuple[int, int, int]
"""An inode, its change time and its modification time."""
_FS_IOC_GETFLAGS = 0x80086601
_SECOND = 10**9
_MAX_TICK_SECONDS = 0.1


class CannotKeep(KeryxError):
    """A change to this checkout might go unnoticed."""


@dataclass
class _Folder:
    stamp: Stamp
    attributes: tuple[object, ...] = ()
    files: dict[str, Stamp] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)


class Inventory:
    """The files and folders of a checkout of `tree`. A folder's path ends in a slash, and that of the top is empty."""

    def __init__(self, tree: str) -> None:
        self.tree = tree
        self.disk_bytes = 0
        """As first written."""
        self._folders = {"": _Folder((0, 0, 0))}
        self.oldest = self._newest = 0
        """The bounds of the files' modification times."""
        self._changed: set[str] = set()
        """The folders that must be recorded again."""

    @classmethod
    def of(cls, top: Path, tree: str, paths: Iterable[str]) -> "Inventory":
        """Record a checkout that git has just written."""
        inventory, times, name_of_top = cls(tree), set(), str(top)
        for path in paths:
            status = inventory._record(name_of_top, path)
            inventory.disk_bytes += status.st_blocks * 512
            times.add(status.st_mtime_ns)
        inventory.oldest, inventory._newest = min(times), max(times)
        inventory.record(top, ())
        return inventory

    def has_its_top(self, top: Path) -> bool:
        """Whether the top folder is as recorded, but for its mode. A default ACL there would alter rewritten files."""
        return _attributes(f"{top}")[1:] == self._folders[""].attributes[1:]

    def sweep(self, top: Path, trash: Path, *, everywhere: bool) -> list[str]:
        """Move all that is not as recorded to `trash`, and return the files that are missing then.

        Without `everywhere`, it looks only at folders that gained or lost an entry.
        """
        missing, prefixes = list[str](), [""]
        for prefix in prefixes:  # grows, so a link that took a folder's place is gone before anything is read behind it
            known, here = self._folders[prefix], f"{top}/{prefix}"
            prefixes += (f"{prefix}{name}/" for name in known.folders)
            if not prefix or _stamp_of(here[:-1]) != known.stamp:
                self._changed.add(prefix)
                if prefix and _attributes(here[:-1]) != known.attributes:
                    _discard(here[:-1], trash)
                    missing += (prefix + name for name in known.files)
                    continue
                for name in set(os.listdir(here)) - known.files.keys() - known.folders:
                    _discard(here + name, trash)
            elif not everywhere:
                continue
            for name in _altered(here, known.files):
                _discard(here + name, trash)
                missing.append(prefix + name)
        return missing

    def forget(self, top: Path, path: str, trash: Path) -> None:
        """Remove a file for good, and the folders that it leaves empty."""
        prefix, name = _split(path)
        del self._folders[prefix].files[name]
        while prefix and not (self._folders[prefix].files or self._folders[prefix].folders):
            del self._folders[prefix]
            prefix, name = _split(prefix[:-1])
            self._folders[prefix].folders.remove(name)
        _discard(f"{top}/{prefix}{name}", trash)
        self._changed.add(prefix)

    def set_times(self, top: Path, paths: Iterable[str]) -> None:
        """Give rewritten files their first modification times, so that those say nothing of earlier users."""
        for path in paths:
            prefix, name = _split(path)
            moment = self._folder(prefix).files.setdefault(name, (0, 0, self._newest))[2]
            os.utime(f"{top}/{path}", ns=(moment, moment), follow_symlinks=False)

    def renew_times(self, paths: Iterable[str]) -> set[str]:
        """Make now the time of every file and folder. Returns `paths` and all other files, for `set_times`."""
        self.oldest = self._newest = now = time.time_ns()
        self._changed.update(self._folders)
        for folder in self._folders.values():
            folder.stamp, folder.files = (0, 0, now), dict.fromkeys(folder.files, (0, 0, now))
        return {*paths, *(prefix + name for prefix, folder in self._folders.items() for name in folder.files)}

    def move(self, source: Path, target: Path) -> list[str]:
        """Move the checkout into a folder that may be mounted, and hold mount points. Returns the files that moved."""
        moved, prefixes = list[str](), [""]
        for prefix in prefixes:  # grows
            known = self._folders[prefix]
            self._changed.update((prefix, *(f"{prefix}{name}/" for name in known.folders)))
            moved += (prefix + name for name in known.files)
            for path in (prefix + name for name in (*known.files, *known.folders)):
                if f"{path}/" in self._folders and _is_folder(f"{target}/{path}"):
                    prefixes.append(f"{path}/")
                else:
                    os.rename(f"{source}/{path}", f"{target}/{path}")
        return moved

    def record(self, top: Path, paths: Iterable[str]) -> None:
        """Record these files, and the folders that changed, as they are now. Nothing else may have written to them."""
        for path in paths:
            self._record(str(top), path)
        for prefix in self._changed & self._folders.keys():
            known, here = self._folders[prefix], f"{top}/{prefix}"
            names, expected = set(os.listdir(here)), known.folders.union(known.files)
            if not names >= expected:
                raise CannotKeep("its disk takes two names for one")
            moment = known.stamp[2] or self._newest
            os.utime(here, ns=(moment, moment))
            known.attributes = _attributes(here[:-1])
            known.stamp = _stamp(os.lstat(here)) if names == expected else (0, 0, moment)
        self._changed.clear()
        with tempfile.TemporaryFile(dir=top.parent) as clock:
            _await_next_tick(clock.fileno())

    def recorded_this_second(self) -> dict[str, Stamp]:
        since = (int(time.time()) - 1) * _SECOND  # the disk's clock lags by a tick
        files = ((prefix, each.files) for prefix, each in self._folders.items())
        return {prefix + name: stamp for prefix, own in files for name, stamp in own.items() if stamp[1] >= since}

    def _record(self, top: str, path: str) -> os.stat_result:
        if stat.S_ISDIR((status := os.lstat(f"{top}/{path}")).st_mode):
            raise CannotKeep("it has a submodule")
        prefix, name = _split(path)
        self._folder(prefix).files[name] = _stamp(status)
        self._changed.add(prefix)
        return status

    def _folder(self, prefix: str) -> _Folder:
        """Return a folder's record, adding it and those above it if they are new."""
        inner, name = prefix, None
        while True:
            is_known = inner in self._folders
            if not is_known:
                self._folders[inner] = _Folder((0, 0, 0))
            if name:
                self._folders[inner].folders.add(name)
                self._changed.add(inner)
            if is_known:
                return self._folders[prefix]
            inner, name = _split(inner[:-1])


def show_changes_to_git(top: Path, recorded: dict[str, Stamp]) -> None:
    """Move the change time of each file that was altered within the second of its recording, with its time kept.

    Git would otherwise take it for unchanged, as after a `cp -p` from a file of the same size.
    """
    for path, (_, changed, modified) in recorded.items():
        with contextlib.suppress(OSError):
            now = os.lstat(f"{top}/{path}")
            looks_alike = (int(now.st_ctime), int(now.st_mtime)) == (changed // _SECOND, modified // _SECOND)
            if looks_alike and now.st_ctime_ns != changed and has_plain_parents(top, path):
                time.sleep(max(0, changed // _SECOND + 1 + _MAX_TICK_SECONDS - time.time()))
                os.utime(f"{top}/{path}", ns=(now.st_atime_ns, now.st_mtime_ns), follow_symlinks=False)


def shows_every_write(folder: Path) -> bool:
    """Whether this disk's change times are fine enough, and move for a write to mapped memory. tmpfs's do not."""
    with contextlib.suppress(OSError, CannotKeep), tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"a")
        before = os.fstat(file.fileno()).st_ctime_ns
        with tempfile.TemporaryFile(dir=folder) as clock:
            _await_next_tick(clock.fileno())
        with mmap.mmap(file.fileno(), 1) as memory:
            memory[0] += 1
        return before % 10**7 != 0 and os.fstat(file.fileno()).st_ctime_ns != before
    return False


def _await_next_tick(new_file: int) -> None:
    """Wait until whatever is written gets a later time than all that was written before this file was made."""
    made, deadline = os.fstat(new_file).st_ctime_ns, time.monotonic() + _MAX_TICK_SECONDS
    while True:
        is_late = time.monotonic() > deadline
        os.utime(new_file)
        if os.fstat(new_file).st_ctime_ns > made:
            return
        if is_late:
            raise CannotKeep("its disk's clock is too coarse")
        time.sleep(0.001)


def _altered(folder: str, files: dict[str, Stamp]) -> list[str]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return [name for name, stamp in files.items() if _stamp_of(name, descriptor) != stamp]
    finally:
        os.close(descriptor)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_ctime_ns, status.st_mtime_ns


def _stamp_of(path: str, folder: int | None = None) -> Stamp | None:
    try:
        status = os.lstat(path, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_ctime_ns, status.st_mtime_ns


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _attributes(folder: str) -> tuple[object, ...]:
    """Return what a folder has besides its entries and times, and may pass on to new files. Empty if it is none."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return ()
    try:
        status, flags, extended = os.fstat(descriptor), 0, []
        with contextlib.suppress(OSError):  # those of chattr, apart from the one that ext4 gives to a long folder
            flags = int.from_bytes(fcntl.ioctl(descriptor, _FS_IOC_GETFLAGS, bytes(8))[:4], "little") & ~0x1000
        with contextlib.suppress(OSError):
            for name in sorted(os.listxattr(descriptor)):
                extended.append(name.encode(errors="surrogateescape"))
                extended.append(os.getxattr(descriptor, name))
        return status.st_mode, status.st_uid, status.st_gid, flags, extended
    finally:
        os.close(descriptor)


def _discard(path: str, trash: Path) -> None:
    if _is_folder(path):
        os.chmod(path, 0o700)  # moving a folder writes to it
    if os.path.lexists(path):
        os.rename(path, f"{trash}/{secrets.token_hex(8)}")


def _split(path: str) -> tuple[str, str]:
    cut = path.rfind("/") + 1
    return path[:cut], path[cut:]
