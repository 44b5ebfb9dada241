"""Keeping the checkouts of large trees, so that the next copy costs only what differs.

A kept checkout is a folder in the home's `copies/`. It is taken and put back by one rename, so it has one user at a
time, and a process that is killed leaves it in its own scratch folder, which is never kept.
"""

import contextlib
import hashlib
import logging
import os
import pickle
import secrets
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from keryx import __version__
from keryx.core.errors import KeryxError
from keryx.core.files import remove_tree
from keryx.core.home import Home
from keryx.snapshots.git import join_paths
from keryx.snapshots.inventory import Inventory, Stamp, show_changes_to_git, shows_every_write
from keryx.snapshots.store import PACK_QUICKLY, SnapshotStore

logger = logging.getLogger(__name__)
Purpose = Literal["agent", "checks", "hidden"]
"""A checkout serves only one, since access times and inodes show which of its files were read or replaced."""
MIN_FILES = 1_000
"""Fewer are written as quickly as they are checked."""
MAX_COPIES, MAX_BYTES = 16, 4 << 30
STAGING, TRASH = "checkout", "trash"
"""The folders in a copy's root for a kept checkout while it comes and goes, and for what is taken out of it."""
_INVENTORY = "inventory"
_PACK_FILES = (".pack", ".idx")


class KeptCopies(NamedTuple):
    home: Home
    purpose: Purpose


class KeptCheckout:
    """The files of one working copy, taken from those kept for its workspace and purpose, and put back afterwards."""

    def __init__(self, kept: KeptCopies, store: SnapshotStore, root: Path, workspace: str | None) -> None:
        self._home, self._store = kept.home, store
        self._staging, self._work, self._index = root / STAGING, root / "work", root / "index"
        self._trash = root / TRASH
        self._workspace = hashlib.sha256(ascii(workspace).encode()).hexdigest()[:16]
        self._kind = f"{self._workspace}-{kept.purpose}"
        self._inventory: Inventory | None = None
        self._recent: dict[str, Stamp] = {}

    def take(self, tree: str, newest_borrowed: Callable[[], int]) -> bool:
        """Fill the copy with `tree` from a kept checkout. If that fails, the copy has no index, and no wrong file.

        As in a new checkout, every file ends up newer than what the copy borrows, so no old build looks up to date.
        """
        if not self._claim():
            return False
        try:
            self._inventory = self._update(tree, newest_borrowed())
        except (OSError, KeryxError, EOFError, pickle.UnpicklingError) as error:  # such as a tree that was pruned
            logger.debug("a kept checkout is of no use: %r", error)
            self._index.unlink(missing_ok=True)
            remove_tree(self._staging)
            return False
        self._recent = self._inventory.recorded_this_second()
        return True

    def adopt(self, tree: str) -> None:
        """Record a new checkout, before anything else writes to it, if it is worth keeping."""
        with contextlib.suppress(OSError, KeryxError):
            with self._index.open("rb") as index:
                count = int.from_bytes(index.read(12)[8:], "big")
            if count >= MIN_FILES and _shows_every_write(self._home):
                inventory = Inventory.of(self._work, tree, self._store.entries(tree))
                self._staging.mkdir()
                (self._staging / "index").hardlink_to(self._index)  # git replaces an index, and never writes into one
                self._inventory = inventory

    def share_pack(self, tree: str, folder: Path) -> bool:
        """Link a pack of a base's tree into a read-only `folder`, if this checkout is kept. It is made only once."""
        if self._inventory is None:
            return False
        prefix = f"{_era()}-{self._workspace}-pack-"
        older = [each for each in kept_checkouts(self._home) if each.name.startswith(prefix)]
        for kept in (each for each in older if each.name.startswith(prefix + tree)):
            with contextlib.suppress(OSError):  # it is being removed
                _link_pack(kept, folder)
                os.utime(kept)
                return True
        remove_tree(folder)
        (draft := self._staging / "pack").mkdir()
        name = self._store.git(*PACK_QUICKLY, "--revs", str(draft / "pack"), stdin=f"{tree}\n".encode())
        for suffix in _PACK_FILES:
            (draft / f"pack-{name.decode().strip()}{suffix}").rename(draft / f"pack-base{suffix}")
        _link_pack(draft, folder)
        with contextlib.suppress(OSError):  # another copy was quicker
            draft.rename(self._home.folder("copies") / f"{prefix}{tree}-{(draft / 'pack-base.pack').stat().st_size}")
        remove_tree(draft)
        for kept in older:
            remove_checkout(kept)
        return True

    def before_git_looks(self) -> None:
        show_changes_to_git(self._work, self._recent)

    def put_back(self) -> None:
        """Keep the checkout, without what was added to it. Nothing may run in the copy any more."""
        inventory, self._inventory = self._inventory, None
        with contextlib.suppress(OSError):  # it then goes with its scratch folder
            if inventory is None or inventory.disk_bytes > min(MAX_BYTES, shutil.disk_usage(self._work).free // 4):
                return
            self._trash.mkdir(exist_ok=True)
            self._work.chmod(0o700)
            if not inventory.has_its_top(self._work):
                return
            inventory.sweep(self._work.rename(self._staging / "work"), self._trash, everywhere=False)
            (self._staging / _INVENTORY).write_bytes(pickle.dumps(inventory))
            name = f"{_era()}-{self._kind}-{secrets.token_hex(8)}-{inventory.disk_bytes}"
            self._staging.rename(self._home.folder("copies") / name)
            _trim(self._home)

    def _claim(self) -> bool:
        for kept in kept_checkouts(self._home):
            with contextlib.suppress(OSError):  # another copy was quicker
                if kept.name.startswith(f"{_era()}-{self._kind}-"):
                    kept.rename(self._staging)
                    return True
        return False

    def _update(self, tree: str, newest_borrowed: int) -> Inventory:
        store, work, index = self._store, self._staging / "work", self._staging / "index"
        inventory: Inventory = pickle.loads((self._staging / _INVENTORY).read_bytes())
        changes = store.changes(inventory.tree, tree)
        self._trash.mkdir(exist_ok=True)
        written = set(inventory.sweep(work, self._trash, everywhere=True))
        for change in changes:
            if change.new:
                written.add(change.path)
            else:
                written.discard(change.path)
                inventory.forget(work, change.path, self._trash)
        if changes:
            store.stage(index, {change.path: change.new for change in changes})
        if written:
            store.git(
                "checkout-index", "-f", "-z", "--stdin", work=work, index=index, stdin=join_paths(sorted(written))
            )
        if newest_borrowed >= inventory.oldest:
            written = inventory.renew_times(written)
        inventory.set_times(work, written)
        written.update(inventory.move(work, self._work))
        inventory.tree = tree
        inventory.record(self._work, written)
        refresh = ("update-index", "--info-only", "-z", "--stdin")
        store.git(*refresh, work=self._work, index=index, stdin=join_paths(sorted(written)))
        self._index.hardlink_to(index)
        remove_tree(work)
        return inventory


def _link_pack(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in (f"pack-base{suffix}" for suffix in _PACK_FILES):
        (target / name).hardlink_to(source / name)


def kept_checkouts(home: Home) -> list[Path]:
    """List the home's kept checkouts and packs, the one used last first."""
    used = {}
    for kept in home.root.glob("copies/*"):
        with contextlib.suppress(FileNotFoundError):  # it was taken just now
            used[kept] = kept.lstat().st_mtime_ns
    return sorted(used, key=used.__getitem__, reverse=True)


def remove_checkout(kept: Path) -> None:
    """Remove a kept checkout. It gets a name that no copy takes first, so none is given one that is half gone."""
    with contextlib.suppress(FileNotFoundError):
        remove_tree(kept.rename(kept.with_name(f"old-{secrets.token_hex(4)}")))


def _trim(home: Home) -> None:
    copies, room = MAX_COPIES, MAX_BYTES
    for kept in kept_checkouts(home):
        if kept.name.startswith(f"{_era()}-") and copies and (size := int(kept.name.rpartition("-")[2])) <= room:
            copies, room = copies - 1, room - size
        else:
            remove_checkout(kept)


@cache
def _era() -> str:
    """Name this release and this boot. No checkout is synced to disk, so none is trusted after a power cut."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{__version__} {boot}".encode()).hexdigest()[:8]


@cache
def _shows_every_write(home: Home) -> bool:
    return shows_every_write(home.folder("copies"))
