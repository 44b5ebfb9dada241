"""Finding what the store holds for nobody."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from keryx.snapshots._git import GitError
from keryx.snapshots._store import SnapshotStore

_LOOSE = "[0-9a-f][0-9a-f]/" + "[0-9a-f]" * 38
_TEMPORARY = ("tmp*", "store.git/objects/tmp_*", "store.git/objects/pack/tmp_*", "store.git/objects/??/tmp_*")
"""What a snapshot that was killed leaves."""


def unused_files(store: SnapshotStore, names: Iterable[str], before: float) -> list[Path]:
    """The files, last written before that time, that hold nothing reachable from `names`. Nothing may be writing.

    A workspace's index comes first in the list: while it is there, a snapshot takes its objects for granted.
    """
    indexes = [each for each in (store.folder / "indexes").glob("*") if not each.suffix]
    trees = {each: _tree_of(store, each) for each in indexes if each.stat().st_mtime >= before}
    stale = [each for each in indexes if not trees.get(each)]
    roots = {*names, *filter(None, trees.values())}
    loose = {each.parent.name + each.name: each for each in (store.git_dir / "objects").glob(_LOOSE)}
    roots |= {name for name, file in loose.items() if file.stat().st_mtime >= before}
    listed = store.git("cat-file", "--batch-check=%(objectname)", stdin="".join(f"{each}\n" for each in roots).encode())
    present = b"".join(line + b"\n" for line in listed.splitlines() if not line.endswith(b" missing"))
    walk = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing", "--stdin")
    used = set(store.git(*walk, stdin=present).decode().split())
    unused = [file for name, file in loose.items() if name not in used]
    for index in (store.git_dir / "objects/pack").glob("pack-*.idx"):
        if (pack := index.with_suffix(".pack")).stat().st_mtime < before:
            held = {line.split()[1] for line in store.git("show-index", stdin=index.read_bytes()).decode().splitlines()}
            unused += [index, pack, *index.parent.glob(f"{index.stem}.rev")] * used.isdisjoint(held)
    left = [each for pattern in _TEMPORARY for each in store.folder.glob(pattern) if each.stat().st_mtime < before]
    return stale + unused + left


def _tree_of(store: SnapshotStore, index: Path) -> str | None:
    """None if it is broken, or the disk has no room to find out. It is only a cache, and then goes."""
    with contextlib.suppress(GitError, OSError), tempfile.TemporaryDirectory(dir=store.folder) as scratch:
        shutil.copy(index, copy := Path(scratch, "index"))  # git would write to it, and so make it new
        return store.git("write-tree", "--missing-ok", index=copy).decode().strip()
    return None
