"""Keeping a snapshot of a folder and an apply to it from running at the same time."""

import contextlib
import fcntl
import hashlib
from collections.abc import Iterator
from pathlib import Path

from keryx.snapshots._store import SnapshotStore


@contextlib.contextmanager
def folder_lock(store: SnapshotStore, folder: Path) -> Iterator[None]:
    """Wait until nobody holds this folder, or one above or below it, and hold it."""
    (locks := store.folder / "locks").mkdir(exist_ok=True)
    with contextlib.ExitStack() as held:
        for path in (*reversed(folder.parents), folder):
            file = held.enter_context((locks / hashlib.sha256(bytes(path)).hexdigest()[:24]).open("a"))
            fcntl.flock(file, fcntl.LOCK_EX if path == folder else fcntl.LOCK_SH)
        yield
