"""Ending the sandboxes that have outlived the process which started them.

Bubblewrap dies with its parent only once it has set itself up. If the parent is killed in the moment before, a sandbox
stays behind, often waiting for ever, and holds the lock that the next hub or satellite needs.
"""

import contextlib
from pathlib import Path

import psutil

from keryx.model.files import take_lock


def take_children_lock(file: Path, seconds: float) -> int | None:
    """Take the lock that children hold, ending the sandboxes that keep it. The caller must be their only successor."""
    for _ in range(int(seconds)):
        if (lock := take_lock(file, 1)) is not None:
            return lock
        end_orphans(file)
    return None


def end_orphans(lock: Path) -> None:
    """Kill each bubblewrap that has this lock open. All that runs in its sandbox ends with it."""
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            if process.info["name"] == "bwrap" and any(each.path == str(lock) for each in process.open_files()):
                process.kill()
