"""File operations whose safety Keryx depends on, and globs as tasks write them."""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO

from keryx.core.errors import InvalidInput


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Write a file so that readers see the old content or the new. A link at `path` is replaced, never followed."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".keryx-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            _fill(file, content, mode)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def take_lock(file: Path, seconds: float) -> int | None:
    """Return a descriptor that holds the lock, or None if another process keeps it for that long."""
    descriptor, deadline = os.open(file, os.O_RDWR | os.O_CREAT, 0o600), time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:  # a client may only be looking
            time.sleep(0.01)
    os.close(descriptor)
    return None


def is_locked(file: Path) -> bool:
    with file.open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def is_abandoned(path: Path) -> bool:
    """Whether a file or folder, which its maker locks before filling it, has content and no lock."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
        if any(path.iterdir()) if path.is_dir() else path.stat().st_size:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
    return False


def read_untrusted(root: Path, relative: str, limit: int) -> bytes | None:
    """Read a regular file under `root` of at most `limit` bytes, through no link. Returns None for anything else."""
    with _opened_under(root, PurePosixPath(relative)) as descriptor, contextlib.suppress(OSError):
        if descriptor is not None and stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            with os.fdopen(descriptor, "rb", closefd=False) as file:
                return file.read(status.st_size) if status.st_size <= limit else None
    return None


def write_untrusted(root: Path, relative: str, content: bytes, mode: int = 0o600) -> bool:
    """Replace a file among those of a running child. False if its folder is gone or lies behind a link."""
    path, temporary = PurePosixPath(relative), f".keryx-{secrets.token_hex(8)}"
    with _opened_under(root, path.parent) as folder:
        if folder is None:
            return False
        try:
            with os.fdopen(
                os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
            ) as file:
                _fill(file, content, mode)
            os.replace(temporary, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=folder)
    return True


def _fill(file: IO[bytes], content: bytes, mode: int) -> None:
    file.write(content)
    os.fchmod(file.fileno(), mode)
    file.flush()
    os.fsync(file.fileno())


@contextlib.contextmanager
def _opened_under(root: Path, relative: PurePosixPath) -> Iterator[int | None]:
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in relative.parts:
            parent = descriptor
            descriptor = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            os.close(parent)
    except OSError:
        yield None
    else:
        yield descriptor
    finally:
        os.close(descriptor)


def has_plain_parents(root: Path, relative: str) -> bool:
    """Whether every folder on the way to `relative` is a real folder, or does not exist yet."""
    parents = [root / parent for parent in PurePosixPath(relative).parents[:-1]]
    return not any(path.is_symlink() or (path.exists() and not path.is_dir()) for path in parents)


def remove_tree(root: Path) -> None:
    """Remove a scratch folder, whatever permissions a child process left in it."""
    shutil.rmtree(root, ignore_errors=True)
    if root.exists():
        root.chmod(0o700)
        for parent, folders, _ in os.walk(root):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        shutil.rmtree(root, ignore_errors=True)


def matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Match as .gitignore does: `tests/` takes all below it, and `*.snap` matches at any depth.

    The globs are compiled at the first match, so a bad one is refused only then.
    """
    lines = tuple(glob.removeprefix(".") if glob.startswith("./") else glob for glob in globs)
    return lambda path: bool(lines) and _compiled(lines)(path)


@lru_cache(maxsize=64)
def _compiled(lines: tuple[str, ...]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines).match_file
    except ValueError as error:
        raise InvalidInput(f"not a usable glob: {error}") from None


def last_save(file: Path) -> tuple[int, int, int] | None:
    """Return a stamp that changes whenever the file is saved."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def globs_within(folder: str, globs: Iterable[str]) -> tuple[str, ...]:
    """Rewrite globs that were written for a subfolder, so that they match the same files from the top."""
    escaped, moved = re.sub(r"([\\*?\[ ])", r"\\\1", folder), []
    for glob in globs:
        negation, pattern = ("!", glob[1:]) if glob.startswith("!") else ("", glob)
        between = "" if "/" in pattern.rstrip(" ").removesuffix("/") else "**/"
        moved.append(f"{negation}/{escaped}/{between}{pattern.removeprefix('./').lstrip('/')}" if folder else glob)
    return tuple(moved)
