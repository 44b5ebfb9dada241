"""Sending snapshots to a satellite, and sharing them among several hubs.

An increment is gzip of one JSON line, which lists each changed path, and then each new file as `git cat-file --batch`
prints it. Git's own packs would be smaller, but could name objects that their sender never had.

Keeping the stores of several hubs alike, through a log of packs on their shelf.

What this hub writes lands in the store's own objects. Once it is on the shelf it moves to `shared`, an alternate,
where the other hubs' objects go too. So what is still to be given out is simply what is left.
"""

import contextlib
import fcntl
import gzip
import hashlib
import json
import os
import re
import shutil
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from keryx.core.errors import InvalidInput, TooLarge
from keryx.core.files import write_atomically
from keryx.db.blobs import SharedFiles
from keryx.snapshots.capture import MAX_NEW_BYTES, MAX_NEW_FILES, ignored_among
from keryx.snapshots.git import run_git
from keryx.snapshots.records import Base, Entry
from keryx.snapshots.store import SnapshotStore

MAX_INCREMENT_BYTES = MAX_NEW_BYTES
_MAX_LISTING_BYTES = 64 << 20
_MAX_PATH_BYTES, _MAX_NAME_BYTES, _MAX_DEPTH = 4_000, 255, 200
_MODES = ("100644", "100755", "120000")
_HEADER = re.compile(rb"([0-9a-f]{40}) blob (\d{1,12})\n")
Edits = dict[str, Entry | None]
_FOLDER = "packs"
_KEPT_AS_A_PACK = 100
"""Objects. Git slows down with the number of its packs."""
_LOOSE = "[0-9a-f][0-9a-f]/" + "[0-9a-f]" * 38


def write_increment(store: SnapshotStore, old: str, new: str, to: IO[bytes]) -> None:
    edits = {change.path: change.new for change in store.changes(old, new)}
    with gzip.GzipFile(fileobj=to, mode="wb", compresslevel=1) as packed:
        packed.write(json.dumps(edits).encode() + b"\n")
        if oids := _files_of(edits.values()):
            with tempfile.TemporaryFile(dir=store.folder) as files:
                store.git("cat-file", "--batch", stdin="\n".join(oids).encode(), stdout=files)
                files.seek(0)
                shutil.copyfileobj(files, packed)


def read_increment(store: SnapshotStore, old: str, new: str, source: IO[bytes], result_of: Base | None = None) -> None:
    """Afterwards the store has `new`. A result is held to its base's ignore rules, as one captured here would be."""
    with gzip.GzipFile(fileobj=source) as packed, tempfile.TemporaryFile(dir=store.folder) as script:
        try:
            edits = _listing(packed.readline(_MAX_LISTING_BYTES))
            room = MAX_NEW_BYTES
            for oid in _files_of(edits.values()):
                room -= _copy_file(packed, oid, room, script)
            if packed.read(1):
                raise InvalidInput("the snapshot holds more than it lists")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InvalidInput(f"the snapshot is corrupt ({error})") from None
        if result_of:
            _refuse_ignored(store, old, edits, result_of)
        if script.tell():
            script.seek(0)
            store.git("fast-import", "--quiet", "--depth=0", stdin=script)
    if (composed := store.edit(old, edits)) != new:
        raise InvalidInput(f"the snapshot is corrupt (its files come to {composed}, not {new})")


def _files_of(entries: Iterable[Entry | None]) -> list[str]:
    return list(dict.fromkeys(entry.oid for entry in entries if entry))


def _listing(line: bytes) -> Edits:
    try:
        edits = {path: None if entry is None else Entry(*map(str, entry)) for path, entry in json.loads(line).items()}
        names = {path: os.fsencode(path) for path in edits}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InvalidInput("the snapshot is corrupt (its list of files cannot be read)") from None
    if len(edits) > MAX_NEW_FILES:
        raise TooLarge(f"the snapshot changes more than the limit of {MAX_NEW_FILES:,} files")
    for path, entry in edits.items():
        parts = names[path].lower().split(b"/")
        if {b"", b".", b"..", b".git"} & set(parts) or "\0" in path:
            raise InvalidInput(f"the snapshot has the path {path[:200]!a}, which is outside the workspace or in .git")
        if len(names[path]) > _MAX_PATH_BYTES or len(parts) > _MAX_DEPTH or max(map(len, parts)) > _MAX_NAME_BYTES:
            raise InvalidInput(f"the snapshot has a path that is too long or too deep: {path[:200]!a}")
        if entry and entry.mode not in _MODES:
            raise InvalidInput(f"the snapshot has {path[:200]!a}, which is neither a file nor a link")
    return edits


def _copy_file(packed: gzip.GzipFile, oid: str, room: int, script: IO[bytes]) -> int:
    """Into a script for `git fast-import`. Returns its size."""
    header = _HEADER.fullmatch(packed.readline(80))
    if header is None or header[1].decode() != oid:
        raise InvalidInput("the snapshot is corrupt (a file that it lists is missing)")
    if (size := int(header[2])) > room:
        raise TooLarge(f"the snapshot's new files come to more than the limit of {MAX_NEW_BYTES >> 30} GB")
    digest, left = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False), size
    script.write(b"blob\ndata %d\n" % size)
    while chunk := packed.read(min(left, 1 << 20)):
        digest.update(chunk)
        script.write(chunk)
        left -= len(chunk)
    if left or digest.hexdigest() != oid or packed.read(1) != b"\n":
        raise InvalidInput("the snapshot is corrupt (a file does not match its hash and size)")
    script.write(b"\n")
    return size


def _refuse_ignored(store: SnapshotStore, old: str, edits: Edits, base: Base) -> None:
    """A planted .pyc or .pth would stand in for the source that the checks are meant to run."""
    ignored = ignored_among(store, base, {path for path, entry in edits.items() if entry})
    if ignored and (planted := ignored - store.entries(old).keys()):
        raise InvalidInput(f"the snapshot adds {min(planted)[:200]!a}, which the workspace's rules ignore")


class Exchange:
    def __init__(self, folder: Path, shared: SharedFiles) -> None:
        self._git_dir, self.shared = SnapshotStore(folder).git_dir, shared
        self._own, self._shared = self._git_dir / "objects", self._git_dir / "shared"
        self._marker = self._git_dir / "taken-in"
        self._mine: set[str] = set()
        self._thread = threading.local()
        (self._shared / "pack").mkdir(parents=True, exist_ok=True)
        (self._own / "info").mkdir(exist_ok=True)
        write_atomically(self._own / "info/alternates", b"../shared\n")
        with self._turn("giving"), self._turn("taking"):
            self._last = self._marker.read_text() if self._marker.exists() else ""
            if self._last and self.shared.names(_FOLDER, self._last[:-1])[:1] != [self._last]:
                # Another database, or one from a backup: nothing counts as given out.
                _move(_objects_in(self._shared), self._shared, self._own)
                self._note("")

    def store(self) -> SnapshotStore:
        return SnapshotStore(self._git_dir.parent, self._before_use)

    def _before_use(self) -> None:
        """Afterwards the store has all that any committed row refers to."""
        self._thread.may_have_written = True
        if self.shared.names(_FOLDER, self._last):
            self._take_in()

    def after_use(self) -> None:
        """Before a commit that could refer to what this thread has written."""
        if getattr(self._thread, "may_have_written", False):
            self.give_out()
            self._thread.may_have_written = False

    def give_out(self) -> None:
        with self._turn("giving"), tempfile.TemporaryDirectory(dir=self._git_dir) as scratch:
            files = _objects_in(self._own)
            packs = [file for file in files if file.suffix == ".pack"]
            if loose := [file.parent.name + file.name for file in files if not file.suffix]:
                packs.append(Path(scratch, "pack"))
                with packs[-1].open("wb") as pack:
                    self._git("pack-objects", "-q", "--stdout", stdin="\n".join([*loose, ""]).encode(), stdout=pack)
            self._mine.update(self.shared.add(_FOLDER, pack) for pack in packs)
            if packs:
                self._take_in()  # so that the marker covers whatever moves
            _move(files, self._own, self._shared)

    def _take_in(self) -> None:
        with self._turn("taking"), tempfile.TemporaryDirectory(dir=self._git_dir) as scratch:
            for name in self.shared.names(_FOLDER, self._last):
                if name not in self._mine and self.shared.get(name, file := Path(scratch, "pack")):
                    with file.open("rb", buffering=0) as pack:
                        is_large = int.from_bytes(pack.read(12)[8:]) > _KEPT_AS_A_PACK
                        pack.seek(0)
                        words = ("index-pack", "--stdin") if is_large else ("unpack-objects", "-q")
                        self._git(*words, stdin=pack, env={"GIT_OBJECT_DIRECTORY": str(self._shared)})
                self._mine.discard(name)
                self._note(name)

    def _note(self, name: str) -> None:
        write_atomically(self._marker, name.encode())
        self._last = name

    def _git(self, *arguments: str, env: dict[str, str] | None = None, **streams: Any) -> None:
        run_git(*arguments, cwd=self._git_dir, env={"GIT_DIR": str(self._git_dir), **(env or {})}, **streams)

    @contextlib.contextmanager
    def _turn(self, name: str) -> Iterator[None]:
        with (self._git_dir / f"{name}.turn").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield


def _objects_in(folder: Path) -> list[Path]:
    """A pack is whole once it has its index, and comes before that here."""
    indexes = list(folder.glob("pack/pack-*.idx"))
    return [*folder.glob(_LOOSE), *(index.with_suffix(".pack") for index in indexes), *indexes]


def _move(files: list[Path], source: Path, target: Path) -> None:
    """Each is in both places for a moment, so a git that is running finds it throughout."""
    for file in files:
        (new := target / file.relative_to(source)).parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            new.hardlink_to(file)
    for file in reversed(files):
        file.unlink()
