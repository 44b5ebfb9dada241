"""Backing up a home as one file: first the database at one instant, then the files that it refers to."""

import contextlib
import fcntl
import io
import os
import tarfile
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO

from keryx import __version__
from keryx.app.config import open_store
from keryx.core.errors import Conflict, Unavailable
from keryx.core.files import is_abandoned
from keryx.core.home import Home, require_room
from keryx.core.records import Record, now

MANIFEST, DUMP = "backup.json", "database.pgdump"
_DRAFT = ".keryx-backup-"
KEPT = (
    "config.toml", "policy.cedar", "passphrase", "keys", "plugins", "blobs", "tasks", "undo", "cache",
    "snapshots/store.git",
)  # fmt: skip


class BackupManifest(Record):
    format: int = 1
    keryx_version: str = __version__
    taken_at: datetime
    on_postgres: bool


class HomeBackup(Record):
    file: Path
    bytes: int
    taken_at: datetime


def back_up(home: Home, target: Path | None = None) -> HomeBackup:
    """Write a backup to `target`, a new file or a folder for one. It is written whole, or not at all."""
    store, taken_at = open_store(home), now()
    target = target or home.folder("backups")
    file = target / f"keryx-{taken_at:%Y%m%d-%H%M%S-%f}.tar.gz" if target.is_dir() else target
    if file.exists():
        raise Conflict(f"{file} exists already, and a backup replaces nothing")
    require_room(home)  # the database is first copied within the home
    manifest = BackupManifest(taken_at=taken_at, on_postgres=store.postgres is not None).model_dump_json().encode()
    try:
        with (
            home.files_in_use(),
            home.scratch("cli-") as scratch,
            _new_file(file) as draft,
        ):
            store.dump(database := scratch / (DUMP if store.postgres else home.database.name))
            with tarfile.open(fileobj=draft, mode="w:gz", compresslevel=3) as archive:
                (about := tarfile.TarInfo(MANIFEST)).size = len(manifest)
                archive.addfile(about, io.BytesIO(manifest))
                _add(archive, database, database.name)
                for path in (path for name in KEPT for path in _below(home.root / name)):
                    _add(archive, path, str(path.relative_to(home.root)))
    except OSError as error:
        raise Unavailable(f"no backup was made: {error.filename or file}: {error.strerror}") from None
    return HomeBackup(file=file.resolve(), bytes=file.stat().st_size, taken_at=taken_at)


@contextlib.contextmanager
def _new_file(file: Path) -> Iterator[IO[bytes]]:
    """Write a file that has no name until it is whole, so that not even kill -9 leaves a part of it."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(file.parent, os.O_RDONLY))
        for left in filter(is_abandoned, file.parent.glob(f"{_DRAFT}*")):
            left.unlink(missing_ok=True)
        try:
            descriptor, name = os.open(file.parent, os.O_TMPFILE | os.O_WRONLY, 0o600), None
        except (AttributeError, OSError):  # macOS and NFS have no such files; there the next backup removes a draft
            descriptor, name = tempfile.mkstemp(dir=file.parent, prefix=_DRAFT)
            stack.callback(Path(name).unlink, missing_ok=True)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        draft = stack.enter_context(os.fdopen(descriptor, "wb"))
        yield draft
        draft.flush()
        os.fsync(descriptor)
        Path(name).rename(file) if name else os.link(f"/proc/self/fd/{descriptor}", file.name, dst_dir_fd=folder)


def _below(top: Path) -> Iterator[Path]:
    yield top
    for parent, folders, files in os.walk(top):
        yield from (Path(parent, name) for name in sorted(folders + files) if not name.startswith((".keryx-", "tmp_")))


def _add(archive: tarfile.TarFile, path: Path, name: str) -> None:
    """Add a file or folder to the archive. A link, such as a config.toml kept elsewhere, goes in as its target."""
    with contextlib.ExitStack() as stack:
        try:  # the hub may replace or remove it meanwhile, so its size is that of the open file
            file = None if path.is_dir() else stack.enter_context(path.open("rb"))
            status = os.fstat(file.fileno()) if file else path.stat()
        except FileNotFoundError:
            return
        entry = tarfile.TarInfo(name)
        entry.type, entry.size = (tarfile.REGTYPE, status.st_size) if file else (tarfile.DIRTYPE, 0)
        entry.mode, entry.mtime = status.st_mode & 0o777, int(status.st_mtime)
        archive.addfile(entry, file)
