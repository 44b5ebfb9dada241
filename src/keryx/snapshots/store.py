"""The git store: reading, comparing and composing trees, and finding those that nothing needs."""

import contextlib
import fcntl
import hashlib
import io
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO

from keryx.core.files import remove_tree
from keryx.snapshots.git import GitError, join_paths, run_git, split_paths
from keryx.snapshots.records import SUBMODULE, Change, Entry

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
# info/attributes outranks every .gitattributes, so files go in and come out byte for byte.
NO_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding -export-ignore -export-subst !diff !merge\n"
BIG_FILE_BYTES = 32 << 20
_CONFIG = f"""\
[core]
repositoryformatversion = 0
filemode = true
protectNTFS = false
looseCompression = 1
bigFileThreshold = {BIG_FILE_BYTES}
quotePath = false
fsync = loose-object
fsyncMethod = batch
[gc]
auto = 0
"""
PACK_QUICKLY = ("-c", "core.fsync=none", "pack-objects", "-q", "--window=0", "--compression=0")
_NO_FILE = "0" * 40
_FEW_FOLDERS = 32
"""Their trees are synced one by one, so more are written through an index, in one batch."""
_ODD_PATH = re.compile(r"(?i)(^|/)(\.{0,2}|\.git(modules)?)(/|$)|\0")
_SIGNATURE = {"NAME": "Keryx", "EMAIL": "keryx@localhost", "DATE": "946684800 +0000"}
LOOSE_OBJECTS = "[0-9a-f][0-9a-f]/" + "[0-9a-f]" * 38
_TEMPORARY = ("tmp*", "store.git/objects/tmp_*", "store.git/objects/pack/tmp_*", "store.git/objects/??/tmp_*")
"""The files that a killed snapshot leaves behind."""


def init_repository(folder: Path, config: str) -> None:
    for name in ("objects/pack", "refs/heads", "info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    (folder / "config").write_text(config)
    (folder / "info/attributes").write_text(NO_ATTRIBUTES)


class SnapshotStore:
    def __init__(self, folder: Path, before_use: Callable[[], None] = lambda: None) -> None:
        self.folder, self._before_use = folder, before_use
        self.git_dir = folder / "store.git"
        self.entries = lru_cache(maxsize=4)(self._entries)
        self.ignore_rules = lru_cache(maxsize=8)(self.read)  # each task reads its own several times
        if not self.git_dir.exists():
            draft = Path(tempfile.mkdtemp(dir=folder))
            init_repository(draft, _CONFIG)
            try:
                draft.rename(self.git_dir)
            except OSError:  # another process was first
                remove_tree(draft)

    def git(
        self,
        *arguments: str,
        work: Path | None = None,
        index: Path | None = None,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | int = subprocess.PIPE,
        also_fine: int = 0,
    ) -> bytes:
        self._before_use()
        env = {f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in _SIGNATURE.items()}
        env |= {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(work or self.git_dir)}
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        return run_git(*arguments, cwd=work or self.git_dir, env=env, stdin=stdin, stdout=stdout, also_fine=also_fine)

    def has(self, tree: str) -> bool:
        """Whether the store has the tree and everything in it."""
        try:
            self.git("rev-list", "--quiet", "--objects", tree, "--")
        except GitError:
            return False
        return True

    def _entries(self, tree: str) -> Mapping[str, Entry]:
        return parse_listing(self.git("ls-tree", "-r", "-z", tree))

    def changes(self, old: str, new: str) -> list[Change]:
        if old == new:
            return []
        return parse_changes(self.git("diff-tree", "-r", "-z", "--no-renames", old, new))

    def write_patch(self, old: str, new: str, to: IO[bytes], *, exact: bool = False) -> None:
        """Write the diff of two trees.

        An `exact` one has binary files and no renames, some of which `git apply` refuses.
        """
        form = ("--binary", "--no-renames") if exact else ("-M",)
        self.git("diff-tree", "-r", "-p", *form, "--no-ext-diff", "--no-textconv", old, new, "--", stdout=to)

    def patch(self, old: str, new: str, limit: int) -> str:
        """Return the first `limit` bytes of the patch, as text."""
        with tempfile.TemporaryFile(dir=self.folder) as spool:
            self.write_patch(old, new, spool)
            spool.seek(0)
            text = spool.read(limit).decode(errors="replace")
            return text + ("\n[... the rest of the diff is left out ...]\n" if spool.read(1) else "")

    def patches(self, old: str, new: str, paths: Sequence[str], limit: int = 1 << 20) -> dict[str, str]:
        """Return the patch of each of these paths that ends within the first `limit` bytes."""
        if not paths:
            return {}
        which = ("-r", "--no-renames", old, new, "--", *paths)
        with tempfile.TemporaryFile(dir=self.folder) as spool:
            self.git("diff-tree", "-p", "--no-ext-diff", "--no-textconv", *which, stdout=spool)
            spool.seek(0)
            parts = re.split(rb"(?m)^(?=diff --git )", spool.read(limit))[1 : -1 if spool.read(1) else None]
        # A file that becomes a link has two parts, under one heading.
        whole = [b"".join(group) for _, group in itertools.groupby(parts, lambda part: part.partition(b"\n")[0])]
        names = split_paths(self.git("diff-tree", "-z", "--name-only", *which))
        return {name: patch.decode(errors="replace") for name, patch in zip(names, whole, strict=False)}

    def line_counts(self, old: str, new: str, paths: Sequence[str]) -> dict[str, tuple[int, int]]:
        """Count the lines that were added to and removed from each of these files, unless it is binary."""
        if not paths:
            return {}
        listed = split_paths(self.git("diff-tree", "-r", "-z", "--numstat", "--no-renames", old, new, "--", *paths))
        rows = (row.split("\t", 2) for row in listed)
        return {path: (int(added), int(removed)) for added, removed, path in rows if added != "-"}

    def export(self, oid: str, to: IO[bytes]) -> None:
        self.git("cat-file", "blob", oid, stdout=to)

    def read(self, oid: str) -> bytes:
        return self.git("cat-file", "blob", oid)

    def read_many(self, oids: Iterable[str], limit: int = 1 << 20) -> dict[str, bytes]:
        """Read the blobs of at most `limit` bytes."""
        small = [oid for oid, size in self.sizes(oids).items() if size <= limit]
        if not small:
            return {}
        stream = io.BytesIO(self.git("cat-file", "--batch", stdin="\n".join(small).encode()))
        return {oid: stream.read(int(stream.readline().split()[2]) + 1)[:-1] for oid in small}

    def sizes(self, oids: Iterable[str]) -> dict[str, int]:
        if not (asked := "\n".join(set(oids))):
            return {}
        lines = self.git("cat-file", "--batch-check", stdin=asked.encode()).decode().splitlines()
        return {line.split()[0]: int(line.split()[2]) for line in lines}

    def grep(self, tree: str, words: Iterable[str]) -> list[str]:
        """List the text files that contain any of `words`."""
        try:
            found = self.git("grep", "-I", "-l", "-z", "-F", "-f", "-", tree, stdin=os.fsencode("\n".join(words)))
        except GitError:  # exit 1: no match
            return []
        return [name.removeprefix(f"{tree}:") for name in split_paths(found)]

    def write(self, content: bytes) -> str:
        oid = blob_id(content)
        self._before_use()
        if not any((self.git_dir / each / oid[:2] / oid[2:]).exists() for each in ("objects", "shared")):
            self.git("hash-object", "-w", "--no-filters", "--stdin", stdin=content)
        return oid

    def edit(self, tree: str, edits: Mapping[str, Entry | None]) -> str:
        """Return `tree` with these files added or, for None, removed."""
        if not edits:
            return tree
        folders = {path[: cut.end()] for path in edits for cut in re.finditer("^|/", path)}
        if len(folders) <= _FEW_FOLDERS and _are_plain(edits, folders):
            return self._edit_folders(tree, edits, folders)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            index = Path(scratch, "index")
            self.git("read-tree", tree, index=index)
            self.stage(index, edits)
            return self.git("write-tree", index=index).decode().strip()

    def _edit_folders(self, tree: str, edits: Mapping[str, Entry | None], folders: set[str]) -> str:
        """Write only the trees of these folders, which lie above the edits. An index would hold every file."""
        rows: dict[str, dict[str, str]] = {folder: {} for folder in folders}
        for line in split_paths(self.git("ls-tree", "-z", "-t", tree, "--", *(each or "." for each in folders))):
            summary, path = line.split("\t", 1)
            rows[_folder_of(path)][path] = summary
        for path, entry in edits.items():
            siblings = rows[_folder_of(path)]
            if entry:
                siblings[path] = f"{entry.mode} {'commit' if entry.mode == SUBMODULE else 'blob'} {entry.oid}"
            elif " tree " not in siblings.get(path, " tree "):
                del siblings[path]
        for depth in range(max(each.count("/") for each in folders), -1, -1):
            level = [each for each in folders if each.count("/") == depth]
            listings = (
                join_paths([*(f"{summary}\t{path[len(each) :]}" for path, summary in rows[each].items()), ""])
                for each in level
            )
            oids = self.git("mktree", "-z", "--batch", stdin=b"".join(listings)).decode().split()
            for folder, oid in zip(filter(None, level), oids, strict=bool(depth)):
                siblings = rows[_folder_of(path := folder[:-1])]
                if oid != EMPTY_TREE:
                    siblings[path] = f"040000 tree {oid}"
                elif " tree " in siblings.get(path, ""):
                    del siblings[path]
        return oids[0]

    def stage(self, index: Path, edits: Mapping[str, Entry | None]) -> None:
        removals = [f"0 {_NO_FILE}\t{path}" for path, entry in edits.items() if entry is None]
        additions = [f"{entry.mode} {entry.oid}\t{path}" for path, entry in edits.items() if entry]
        self.git("update-index", "-z", "--index-info", index=index, stdin=join_paths(removals + additions))


def _are_plain(edits: Mapping[str, Entry | None], folders: set[str]) -> bool:
    """Whether git takes each path as it is, and no edit is of a folder above another."""
    return not any(_ODD_PATH.search(path) or f"{path}/" in folders for path in edits)


def _folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def parse_listing(output: bytes) -> dict[str, Entry]:
    """Parse the output of `git ls-tree -r -z`."""
    rows = (line.split("\t", 1) for line in split_paths(output))
    return {path: Entry(summary[:6], summary.rpartition(" ")[2]) for summary, path in rows}


def parse_changes(output: bytes) -> list[Change]:
    """Parse git's raw diff format, with `-z`."""
    fields, changes = split_paths(output), []
    for summary, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_oid, new_oid, _ = summary[1:].split()
        before, after = Entry(old_mode, old_oid), Entry(new_mode, new_oid)
        changes.append(Change(path, None if old_oid == _NO_FILE else before, None if new_oid == _NO_FILE else after))
    return changes


def unused_files(store: SnapshotStore, names: Iterable[str], before: float) -> list[Path]:
    """List the files written before `before` that hold nothing reachable from `names`. Nothing may be writing.

    A workspace's index comes first in the list: while it is there, a snapshot takes its objects for granted.
    """
    indexes = [each for each in (store.folder / "indexes").glob("*") if not each.suffix]
    trees = {each: _tree_of(store, each) for each in indexes if each.stat().st_mtime >= before}
    stale = [each for each in indexes if not trees.get(each)]
    roots = {*names, *filter(None, trees.values())}
    loose = {each.parent.name + each.name: each for each in (store.git_dir / "objects").glob(LOOSE_OBJECTS)}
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
    """Return an index's tree, or None if it is broken or the disk is full. It is only a cache, and is then removed."""
    with contextlib.suppress(GitError, OSError), tempfile.TemporaryDirectory(dir=store.folder) as scratch:
        shutil.copy(index, copy := Path(scratch, "index"))  # git would write to it, and so make it new
        return store.git("write-tree", "--missing-ok", index=copy).decode().strip()
    return None


@contextlib.contextmanager
def folder_lock(store: SnapshotStore, folder: Path) -> Iterator[None]:
    """Wait until nobody holds this folder, or one above or below it, and hold it."""
    (locks := store.folder / "locks").mkdir(exist_ok=True)
    with contextlib.ExitStack() as held:
        for path in (*reversed(folder.parents), folder):
            file = held.enter_context((locks / hashlib.sha256(bytes(path)).hexdigest()[:24]).open("a"))
            fcntl.flock(file, fcntl.LOCK_EX if path == folder else fcntl.LOCK_SH)
        yield
