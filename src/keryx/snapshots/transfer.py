"""Sending snapshots to a satellite and back, as increments.

An increment is gzip of one JSON line, which lists each changed path, and then each new file as `git cat-file --batch`
prints it. Git's own packs would be smaller, but could name objects that their sender never had.
"""

import gzip
import hashlib
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable
from typing import IO

from keryx.core.errors import InvalidInput, TooLarge
from keryx.snapshots.capture import MAX_NEW_BYTES, MAX_NEW_FILES, ignored_among
from keryx.snapshots.records import Base, Entry
from keryx.snapshots.store import SnapshotStore

MAX_INCREMENT_BYTES = MAX_NEW_BYTES
_MAX_LISTING_BYTES = 64 << 20
_MAX_PATH_BYTES, _MAX_NAME_BYTES, _MAX_DEPTH = 4_000, 255, 200
_MODES = ("100644", "100755", "120000")
_HEADER = re.compile(rb"([0-9a-f]{40}) blob (\d{1,12})\n")
Edits = dict[str, Entry | None]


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
    """Read an increment, so that the store has `new`.

    A result must obey its base's ignore rules, as a local one does.
    """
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
    """Verify one file and copy it into a script for `git fast-import`. Returns its size."""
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
    """Raise if the increment adds an ignored file. A planted .pyc or .pth could replace the source under test."""
    ignored = ignored_among(store, base, {path for path, entry in edits.items() if entry})
    if ignored and (planted := ignored - store.entries(old).keys()):
        raise InvalidInput(f"the snapshot adds {min(planted)[:200]!a}, which the workspace's rules ignore")
