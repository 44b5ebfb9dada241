"""Finding the files of a result that carry what was only lent to the agent."""

import contextlib
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from keryx.core.files import read_untrusted
from keryx.snapshots.environment import present
from keryx.snapshots.ignored_files import files_below, holds_dependencies, secret_values
from keryx.snapshots.records import Base, Change
from keryx.snapshots.store import SnapshotStore, blob_id

_MIN_BUILT_BYTES = 32  # anybody could write a shorter file again
_MIN_SHARED_BYTES = 4
_MIN_QUOTED_BYTES = 16
_MAX_SHARED_BYTES = 64 << 10
_MAX_SEARCHED_BYTES = 16 << 20


def without_lent_files(store: SnapshotStore, base: Base, tree: str) -> tuple[str, tuple[str, ...]]:
    """Revert each change in `tree` that copies a lent file or quotes a shared secret. Returns the tree and those paths.

    Single files of installed packages may be copied: project generators such as `alembic init` do just that.
    """
    if not base.environment or base.workspace is None:
        return tree, ()
    written = {change.path: change for change in store.changes(base.tree, tree) if change.new}
    if not written:
        return tree, ()
    paths = sorted({*_copies(store, base, written), *_quotes(store, base, written)})
    return store.edit(tree, {path: written[path].old for path in paths}), tuple(paths)


def shared_secrets(base: Base) -> list[str]:
    """List the keys and passwords in the files that `share` lends."""
    return [value for content in _shared_contents(base) for value in secret_values(content)]


def _copies(store: SnapshotStore, base: Base, written: Mapping[str, Change]) -> Iterator[str]:
    workspace = Path(base.workspace or "/")
    by_blob: dict[str, list[Change]] = {}
    for change in written.values():
        by_blob.setdefault(change.new.oid if change.new else "", []).append(change)
    sizes = set(store.sizes(by_blob).values())
    for lent in dict.fromkeys([*present(base), *base.shared]):
        is_shared = lent in base.shared
        if not is_shared and base.source_of(lent).is_dir() and holds_dependencies(base.source_of(lent)):
            yield from _copied_folders(store, base, base.source_of(lent), written)
            continue
        for file in files_below(workspace, lent):
            blob = _blob_of(workspace, file, sizes, _MIN_SHARED_BYTES if is_shared else _MIN_BUILT_BYTES)
            if blob not in by_blob or any(entry.oid == blob for entry in store.entries(base.tree).values()):
                continue
            for change in by_blob[blob]:
                is_namesake = posixpath.basename(change.path) == posixpath.basename(file)
                if is_shared or not (is_namesake and change.old):  # an old build has a source file's old version
                    yield change.path


def _copied_folders(store: SnapshotStore, base: Base, lent: Path, written: Mapping[str, Change]) -> Iterator[str]:
    """Yield the files of each new folder that holds nothing but what the lent folder has at the same places."""
    folders: dict[str, list[str]] = {}
    for path in (path for path, change in written.items() if change.old is None):
        for parent in PurePosixPath(path).parents[:-1]:
            folders.setdefault(f"{parent}/", []).append(path)

    def is_a_copy(path: str, folder: str) -> bool:
        file, entry = lent / path.removeprefix(folder), written[path].new
        if entry is None or entry.is_link or not file.is_file():
            return file.is_symlink()
        return blob_id(file.read_bytes()) == entry.oid

    for folder, paths in folders.items():
        is_whole = all(is_a_copy(path, folder) for path in paths)
        size = sum((lent / path.removeprefix(folder)).lstat().st_size for path in paths) if is_whole else 0
        if size >= _MIN_BUILT_BYTES and not any(path.startswith(folder) for path in store.entries(base.tree)):
            yield from paths


def _blob_of(workspace: Path, path: str, sizes: set[int], at_least: int) -> str:
    """Return a file's blob id if it has one of these sizes, or else an empty string."""
    with contextlib.suppress(OSError):
        if (size := (workspace / path).lstat().st_size) in sizes and size >= at_least:
            return blob_id(read_untrusted(workspace, path, size) or b"") if (workspace / path).is_file() else ""
    return ""


def _quotes(store: SnapshotStore, base: Base, written: Mapping[str, Change]) -> Iterator[str]:
    """Yield the changed paths that hold a whole shared file or one of its secrets, unless the base has it too."""
    contents = list(_shared_contents(base))
    wholes = [each.strip() for each in contents if len(each.strip()) >= _MIN_QUOTED_BYTES]
    if not (texts := {*wholes, *(value.encode() for each in contents for value in secret_values(each))}):
        return
    blobs = store.read_many((change.new.oid for change in written.values() if change.new), _MAX_SEARCHED_BYTES)
    for text in texts:
        holders = [path for path, change in written.items() if change.new and text in blobs.get(change.new.oid, b"")]
        if holders and not _is_in(store, base.tree, text):
            yield from holders


def _is_in(store: SnapshotStore, tree: str, text: bytes) -> bool:
    candidates = store.grep(tree, [max(text.splitlines(), key=len).decode(errors="surrogateescape")])
    return any(text in each for each in store.read_many(store.entries(tree)[path].oid for path in candidates).values())


def _shared_contents(base: Base) -> Iterator[bytes]:
    """Read the files that are shared by their own name. A shared folder holds data, and may be very large."""
    for path in base.shared:
        if content := read_untrusted(Path(base.workspace or "/"), path, _MAX_SHARED_BYTES):
            yield content
