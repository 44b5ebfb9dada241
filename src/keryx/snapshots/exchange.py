"""Keeping the snapshot stores of several hubs alike, through a log of packs in their shared files.

What this hub writes lands in the store's own objects. Once published it moves to `shared`, a git alternate, where
the other hubs' objects go too. So whatever is left in the own objects has yet to be published.
"""

import contextlib
import fcntl
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keryx.core.files import write_atomically
from keryx.db.blobs import SharedFiles
from keryx.snapshots.git import run_git
from keryx.snapshots.store import LOOSE_OBJECTS, SnapshotStore

_FOLDER = "packs"
_KEPT_AS_A_PACK = 100
"""A pack with more objects than this stays a pack. Git slows down with the number of its packs."""


class SnapshotExchange:
    def __init__(self, folder: Path, shared: SharedFiles) -> None:
        self._git_dir, self.shared = SnapshotStore(folder).git_dir, shared
        self._own, self._shared = self._git_dir / "objects", self._git_dir / "shared"
        self._marker = self._git_dir / "taken-in"
        self._mine: set[str] = set()
        self._thread = threading.local()
        (self._shared / "pack").mkdir(parents=True, exist_ok=True)
        (self._own / "info").mkdir(exist_ok=True)
        write_atomically(self._own / "info/alternates", b"../shared\n")
        with self._locked("giving"), self._locked("taking"):
            self._last = self._marker.read_text() if self._marker.exists() else ""
            if self._last and self.shared.names(_FOLDER, self._last[:-1])[:1] != [self._last]:
                # Another database, or one from a backup: nothing counts as given out.
                _move(_objects_in(self._shared), self._shared, self._own)
                self._save_marker("")

    def store(self) -> SnapshotStore:
        return SnapshotStore(self._git_dir.parent, self._before_use)

    def _before_use(self) -> None:
        """Fetch the other hubs' packs, so that the store has all that any committed row refers to."""
        self._thread.may_have_written = True
        if self.shared.names(_FOLDER, self._last):
            self._fetch()

    def after_use(self) -> None:
        """Publish what this thread has written. Call it before a commit that could refer to that."""
        if getattr(self._thread, "may_have_written", False):
            self.publish()
            self._thread.may_have_written = False

    def publish(self) -> None:
        with self._locked("giving"), tempfile.TemporaryDirectory(dir=self._git_dir) as scratch:
            files = _objects_in(self._own)
            packs = [file for file in files if file.suffix == ".pack"]
            if loose := [file.parent.name + file.name for file in files if not file.suffix]:
                packs.append(Path(scratch, "pack"))
                with packs[-1].open("wb") as pack:
                    self._git("pack-objects", "-q", "--stdout", stdin="\n".join([*loose, ""]).encode(), stdout=pack)
            self._mine.update(self.shared.add(_FOLDER, pack) for pack in packs)
            if packs:
                self._fetch()  # so that the marker covers whatever moves
            _move(files, self._own, self._shared)

    def _fetch(self) -> None:
        with self._locked("taking"), tempfile.TemporaryDirectory(dir=self._git_dir) as scratch:
            for name in self.shared.names(_FOLDER, self._last):
                if name not in self._mine and self.shared.get(name, file := Path(scratch, "pack")):
                    with file.open("rb", buffering=0) as pack:
                        is_large = int.from_bytes(pack.read(12)[8:]) > _KEPT_AS_A_PACK
                        pack.seek(0)
                        words = ("index-pack", "--stdin") if is_large else ("unpack-objects", "-q")
                        self._git(*words, stdin=pack, env={"GIT_OBJECT_DIRECTORY": str(self._shared)})
                self._mine.discard(name)
                self._save_marker(name)

    def _save_marker(self, name: str) -> None:
        write_atomically(self._marker, name.encode())
        self._last = name

    def _git(self, *arguments: str, env: dict[str, str] | None = None, **streams: Any) -> None:
        run_git(*arguments, cwd=self._git_dir, env={"GIT_DIR": str(self._git_dir), **(env or {})}, **streams)

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with (self._git_dir / f"{name}.turn").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield


def _objects_in(folder: Path) -> list[Path]:
    """List the loose objects, then the packs, then their indexes. A pack is complete only once it has its index."""
    indexes = list(folder.glob("pack/pack-*.idx"))
    return [*folder.glob(LOOSE_OBJECTS), *(index.with_suffix(".pack") for index in indexes), *indexes]


def _move(files: list[Path], source: Path, target: Path) -> None:
    """Move objects by linking and then unlinking, so that a running git finds each throughout."""
    for file in files:
        (new := target / file.relative_to(source)).parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            new.hardlink_to(file)
    for file in reversed(files):
        file.unlink()
