"""Removing the working copies that a hub left when it stopped."""

import os
from collections.abc import Iterator
from pathlib import Path

from keryx.hub import SCRATCH_PREFIX, owner_of
from keryx.model.files import remove_tree, take_lock
from keryx.model.home import Home
from keryx.runners import copy_in
from keryx.store import Store
from keryx.store._tasks import list_tasks


def clear_copies(home: Home) -> None:
    """Does nothing while a hub runs. The agents' conversations and logins stay, for the next hub to put away."""
    if (lock := take_lock(home.children_lock, 0.1)) is None:
        return
    try:
        for folder in unused_copies(home):
            remove_tree(folder)
    finally:
        os.close(lock)


def unused_copies(home: Home) -> Iterator[Path]:
    """Of a hub that has stopped: all but those from which an interrupted attempt will go on."""
    if roots := list(home.folder("scratch").glob(f"{SCRATCH_PREFIX}*")):
        with Store(home).read() as reader:
            at_work = {task.id for task in list_tasks(reader, None, ("running", "waiting")) if task.has_running_attempt}
        yield from (folder for root in roots if owner_of(root) not in at_work for folder in copy_in(root))
