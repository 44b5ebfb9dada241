"""Backing up a home as one file, and putting a backup in a home's place.

A backup takes the database at one instant, and then the files that it refers to. A restore unpacks and checks first,
and keeps what it replaces.
"""

import contextlib
import fcntl
import gzip
import io
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO

import tomlkit

from keryx import __version__
from keryx.access.queries import distrust_credentials
from keryx.app.client import stop_hub
from keryx.app.config import open_store, read_config
from keryx.app.upkeep.carry_over import carry_over
from keryx.app.upkeep.journal import journal_problem
from keryx.core.documents import read_document, validate
from keryx.core.errors import Conflict, InvalidInput, Unavailable
from keryx.core.events import RESTORED, JournalHead
from keryx.core.files import is_abandoned, remove_tree, take_lock, write_atomically
from keryx.core.home import Home, require_room
from keryx.core.principals import DEFAULT_PROJECT
from keryx.core.records import Record, now
from keryx.db.dump import load_dump
from keryx.db.store import Store

MANIFEST, DUMP = "backup.json", "database.pgdump"
_DRAFT = ".keryx-backup-"
KEPT = (
    "config.toml", "policy.cedar", "passphrase", "keys", "plugins", "blobs", "tasks", "undo", "cache",
    "snapshots/store.git",
)  # fmt: skip
_REPLACED = (*(name.partition("/")[0] for name in KEPT), "scratch")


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


class Restored(Record):
    taken_at: datetime
    events: int
    replaced: Path | None = None
    """Where the home's earlier content is."""
    untrusted: str | None
    """Why no old credential works and no action runs unasked, until `keryx trust-restore`. Null if they do."""
    actions_carried_over: int
    forgotten: tuple[str, ...]
    """Who was given a credential after the backup, and needs a new one."""
    settings_changed: tuple[str, ...]
    """Which of config.toml and policy.cedar differ from the replaced home's."""


def restore(home: Home, file: Path, *, replace: bool, resume: bool, database_url: str | None) -> Restored:
    if not replace and (home.hub_pid() or home.database.exists() or (home.root / "keys").exists()):
        raise Conflict(f"{home.root} is in use; --replace stops its hub, and keeps what is there in a folder of it")
    with _staging_folder(home) as staged:
        manifest = _unpack(file, staged.root)
        if manifest.on_postgres:
            _load_database(staged, database_url)
        elif database_url:
            raise InvalidInput("this backup is of SQLite: restore it as it is, and then use `keryx db copy`")
        with contextlib.closing(open_store(staged)) as store:
            if problem := journal_problem(staged, store):
                raise InvalidInput(f"the journal in {file} is not valid: {problem}")
            head = _mark_as_restored(store, manifest, resume=resume)
            with _without_a_hub(home):
                done = _bring_up_to_date(home, staged, store, head, manifest)
                store.close()  # so that all of it is in the one file
                return done.changed(replaced=_swap(home, staged))


@contextlib.contextmanager
def _staging_folder(home: Home) -> Iterator[Home]:
    """Yield an empty folder in the home, for one restore at a time. What a killed restore left there is removed."""
    if (lock := take_lock(home.root / "restore.lock", 0.5)) is None:
        raise Conflict(f"another restore is under way in {home.root}")
    try:
        remove_tree(home.root / "restoring")
        yield Home(home.folder("restoring"))
    finally:
        remove_tree(home.root / "restoring")
        os.close(lock)


def _mark_as_restored(store: Store, manifest: BackupManifest, *, resume: bool) -> JournalHead:
    """Record the restore and distrust its credentials until more is known. Returns the backup's journal head."""
    taken_at = _taken_at(manifest)
    with store.write() as transaction:
        head = transaction.head()
        transaction.record(RESTORED, DEFAULT_PROJECT, "hub", {"taken_at": taken_at, "resume": resume})
        distrust_credentials(transaction, taken_at)
        return head


def _taken_at(manifest: BackupManifest) -> str:
    return f"{manifest.taken_at:%Y-%m-%d %H:%M} UTC"


def _bring_up_to_date(home: Home, staged: Home, store: Store, head: JournalHead, manifest: BackupManifest) -> Restored:
    carried = carry_over(home, staged, store, head)
    if home.passphrase.exists():
        write_atomically(staged.passphrase, home.passphrase.read_bytes())
    settings = [(file, staged.root / file.name) for file in (home.config_file, home.policy)]
    changed = tuple(old.name for old, new in settings if home.database.exists() and _read(old) != _read(new))
    if changed and carried.gap is None:  # a permit or a folder that was withdrawn would come back
        carried = carried.changed(gap=f"the backup's {' and '.join(changed)} may allow more than the replaced home's")
        with store.write() as transaction:
            distrust_credentials(transaction, _taken_at(manifest))
    return Restored(
        taken_at=manifest.taken_at,
        events=head.seq,
        untrusted=carried.gap,
        actions_carried_over=carried.actions,
        forgotten=carried.forgotten,
        settings_changed=changed,
    )


def _read(file: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        return file.read_bytes()
    return None


def _unpack(file: Path, folder: Path) -> BackupManifest:
    try:
        with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for position, entry in enumerate(archive):
                path = folder / entry.name
                is_inside = ".." not in path.parts and path.is_relative_to(folder)
                if not (is_inside and (entry.isdir() or entry.isfile())) or (not position and entry.name != MANIFEST):
                    raise tarfile.TarError(f"it holds {entry.name[:100]!r}")
                (path if entry.isdir() else path.parent).mkdir(0o700, parents=True, exist_ok=True)
                if content := archive.extractfile(entry):
                    with path.open("wb") as copy:
                        shutil.copyfileobj(content, copy)
                    path.chmod(entry.mode & 0o777)
                    os.utime(path, (entry.mtime, entry.mtime))
            stream.read()  # gzip checks its sum at the end
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InvalidInput(f"{file} is damaged, or is no backup of Keryx's: {error}") from None
    except OSError as error:
        raise InvalidInput(f"{error.filename or file}: {error.strerror}") from None
    if (about := read_document(folder / MANIFEST)).get("format") != BackupManifest.model_fields["format"].default:
        raise Unavailable(f"{file} was written by a newer Keryx; upgrade this one")
    return validate(BackupManifest, {name: about.get(name) for name in BackupManifest.model_fields}, str(file))


def _load_database(staged: Home, url: str | None) -> None:
    if url:
        settings = tomlkit.parse((file := staged.config_file).read_text("utf-8-sig"))
        settings["database_url"] = url
        file.write_text(tomlkit.dumps(settings))
    load_dump(read_config(staged), staged.root / DUMP)


@contextlib.contextmanager
def _without_a_hub(home: Home) -> Iterator[None]:
    stop_hub(home)
    if (lock := take_lock(home.hub_lock, 5)) is None:
        raise Conflict("a hub has started again in this home; stop its service first")
    try:
        os.ftruncate(lock, 0)
        yield
    finally:
        os.close(lock)


def _swap(home: Home, staged: Home) -> Path | None:
    """Swap the staged files in. The database leaves first and arrives last, so it is never among another's files."""
    os.sync()
    old = [*sorted(home.root.glob(f"{home.database.name}*")), *(home.root / name for name in _REPLACED)]
    aside = home.root / f"replaced-{now():%Y%m%d-%H%M%S}"
    for path in filter(os.path.lexists, old):
        aside.mkdir(0o700, exist_ok=True)
        path.rename(aside / path.name)
    for name in (*_REPLACED, home.database.name):
        if (staged.root / name).exists():
            (staged.root / name).rename(home.root / name)
    return aside if aside.exists() else None
