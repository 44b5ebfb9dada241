"""Capturing a folder as a git tree."""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from keryx.core.errors import InvalidInput
from keryx.core.files import has_plain_parents, matcher, read_untrusted
from keryx.core.records import printable
from keryx.snapshots.git import GitError, ask_repository, join_paths, split_paths
from keryx.snapshots.ignore_rules import (
    DEFAULT_RULES,
    LAST_RULES,
    flatten,
    literal,
    outer_rules,
    read_rule_files,
    repository_root,
)
from keryx.snapshots.ignored_files import looks_secret, with_environment
from keryx.snapshots.records import Base, Entry
from keryx.snapshots.store import BIG_FILE_BYTES, EMPTY_TREE, SnapshotStore, folder_lock

MAX_NEW_FILES = 500_000
MAX_NEW_BYTES = 2 << 30
_MANY_FILES = 100
# Git streams a "big" file into a pack, which for many files is far faster than one object each. In a batch of syncs,
# git 2.39 loses that pack if a loose object, such as an empty file or a link, came before it.
_PACKED = ("-c", "core.bigFileThreshold=1", "-c", "pack.compression=1", "-c", "core.fsyncMethod=fsync")
_FILES_IN_A_PACK = 10_000
"""Git compares each file that it streams with all those before it in the pack."""
_PLACEHOLDER = ".keryx-placeholder"


def capture_base(store: SnapshotStore, workspace: Path | None) -> Base:
    """Snapshot the workspace as it is now, uncommitted work included."""
    if workspace is None:
        return Base(workspace=None, tree=EMPTY_TREE, ignore_rules=save_rules(store, DEFAULT_RULES))
    outer = outer_rules(workspace, with_private_excludes=True)
    with _cached_index(store, workspace, "base") as index, _rule_file(store, outer) as file:
        scan = _Scan(store, workspace, index, [f"--exclude-from={file}", "--exclude-per-directory=.gitignore"])
        tree, ignored = scan.as_base()
        inner = flatten(read_rule_files(workspace, scan.indexed + ignored))
    # Some folders ignore themselves from within, as a virtual environment does.
    named = [*scan.secrets, *(path for path in ignored if _ignores_itself(workspace / path))]
    rules = save_rules(store, [*outer, *inner, *map(literal, named)])
    base = with_environment(Base(workspace=str(workspace), tree=tree, ignore_rules=rules), ignored)
    return base.changed(withheld=(*base.withheld, *(path for path in scan.secrets if printable(path) == path)))


def capture_result(store: SnapshotStore, folder: Path, base: Base, index: Path | None = None) -> str:
    """Snapshot `folder` under the base's ignore rules. `index` is the one that a copy was checked out with."""
    return scan_result(store, folder, base, index, list_ignored=False)[0]


def scan_result(
    store: SnapshotStore, folder: Path, base: Base, index: Path | None, *, list_ignored: bool
) -> tuple[str, list[str]]:
    with contextlib.ExitStack() as stack:
        rules = stack.enter_context(_rules_of(store, base))
        if index is None:
            index = stack.enter_context(_cached_index(store, folder, "result"))
            store.git("read-tree", "--reset", base.tree, index=index)  # keeps what it knows of equal files
        scan = _Scan(store, folder, index, [f"--exclude-from={rules}"])
        tree = scan.update()
        return tree, scan.ignored() if list_ignored else []


def ignored_in_copy(store: SnapshotStore, folder: Path, base: Base, index: Path) -> list[str]:
    """List the ignored paths of a copy that `index` has just captured."""
    with _rules_of(store, base) as rules:
        return _Scan(store, folder, index, [f"--exclude-from={rules}"]).ignored()


def ignored_among(store: SnapshotStore, base: Base, paths: set[str]) -> set[str]:
    """Return the paths that the base's rules ignore."""
    if not paths:
        return set()
    with _rules_of(store, base) as rules, tempfile.TemporaryDirectory(dir=store.folder) as nowhere:
        return _Scan(store, Path(nowhere), Path(nowhere, "index"), [f"--exclude-from={rules}"]).ignored_among(paths)


def save_rules(store: SnapshotStore, rules: Sequence[str]) -> str:
    return store.write(os.fsencode("\n".join(rules) + "\n"))


def _ignores_itself(path: Path) -> bool:
    return not path.is_symlink() and any(os.path.lexists(path / name) for name in (".gitignore", "pyvenv.cfg"))


class _Scan:
    """Brings an index of ours in line with a folder. The folder's own .git is never consulted for content."""

    def __init__(self, store: SnapshotStore, folder: Path, index: Path, excludes: list[str]) -> None:
        self._store = store
        self._folder = folder
        self._index = index
        self._excludes = [*excludes, *(f"--exclude={rule}" for rule in LAST_RULES)]
        self.indexed: list[str] = []
        self.secrets: list[str] = []
        """The files of a base that no rule ignores and git does not track, and that look secret."""

    def as_base(self) -> tuple[str, list[str]]:
        """Scan the folder as a base, and return its tree and ignored paths. What git tracks is never ignored."""
        with ThreadPoolExecutor() as pool:
            tracked = pool.submit(self._tracked_by_repository)
            indexed = pool.submit(self._list, "--cached")
            edited = pool.submit(self._edited)
            untracked = pool.submit(self._list, "--others")
            ignored = pool.submit(self.ignored)
        self.indexed = indexed.result() + untracked.result()
        newly_ignored = self.ignored_among(set(indexed.result()) - tracked.result())
        forced = tracked.result().difference(self.indexed)
        venvs = [path.removesuffix("pyvenv.cfg") for path in untracked.result() if path.endswith("/pyvenv.cfg")]
        venvs = [venv for venv in venvs if venv + "pyvenv.cfg" not in tracked.result()]
        self._excludes += [f"--exclude={literal(venv)}" for venv in venvs]
        fresh = self._list("--others") if venvs else untracked.result()
        # Where git tracks nothing, no ignore rule speaks for the user, so a file's content is looked at too.
        is_secret = partial(looks_secret, self._folder, by_content=not tracked.result())

        def secrets_among(paths: set[str]) -> list[str]:
            loose = paths.union(indexed.result()) - tracked.result() - newly_ignored
            self.secrets = sorted(path for path in loose if is_secret(path) and os.path.lexists(self._folder / path))
            return self.secrets

        tree = self._commit([*edited.result(), *forced], fresh, newly_ignored, secrets_among)
        if newly_ignored or forced or venvs or self.secrets or any(path.endswith("/") for path in fresh):
            self.indexed = self._list("--cached")
            return tree, self.ignored()
        return tree, ignored.result()

    def update(self) -> str:
        with ThreadPoolExecutor(1) as pool:
            edited = pool.submit(self._edited)
            untracked = self._list("--others")
        return self._commit(edited.result(), untracked, set())

    def ignored(self) -> list[str]:
        paths = {path.rstrip("/") for path in self._list("--others", "--ignored", "--directory")}
        # Git also lists what is inside a folder that holds nothing but ignored files.
        return sorted(path for path in paths if paths.isdisjoint(map(str, Path(path).parents)))

    def ignored_among(self, paths: set[str]) -> set[str]:
        """Return the ignored ones among `paths`. They get their own index, since matching the whole one is slow."""
        if not paths:
            return set()
        with tempfile.TemporaryDirectory(dir=self._store.folder) as scratch:
            index = Path(scratch, "index")
            self._store.stage(index, dict.fromkeys(sorted(paths), Entry("100644", self._store.write(b""))))
            listing = ("ls-files", "-z", "--cached", "--ignored", *self._excludes)
            return set(split_paths(self._store.git(*listing, work=self._folder, index=index)))

    def _commit(
        self,
        edited: list[str],
        untracked: list[str],
        dropped: set[str],
        also_dropped: Callable[[set[str]], list[str]] = lambda paths: [],
    ) -> str:
        # Git lists neither a nested repository's files, nor a folder that took an indexed file's place.
        replaced = [path for path in edited if (self._folder / path).is_dir()]
        self._remove(replaced)
        placeholders: list[str] = []
        if replaced:
            untracked = self._list("--others")
        while nested := [path + _PLACEHOLDER for path in untracked if path.endswith("/")]:
            if set(nested) <= set(placeholders):
                raise InvalidInput(f"cannot snapshot the nested repository {nested[0].removesuffix(_PLACEHOLDER)}")
            self._store.stage(self._index, dict.fromkeys(nested, Entry("100644", self._store.write(b""))))
            placeholders += nested
            untracked = self._list("--others")
        dropped = dropped.union(also_dropped(set(untracked)))
        sizes = self._storable(set(edited + untracked) - dropped)
        self._remove([*placeholders, *dropped, *(path for path in edited if path not in sizes)])
        if len(sizes) > MAX_NEW_FILES or sum(sizes.values()) > MAX_NEW_BYTES:
            raise InvalidInput(
                f"{len(sizes):,} new files of {sum(sizes.values()) >> 20:,} MB are more than a snapshot takes "
                f"({MAX_NEW_FILES:,} files, 2 GB); the largest is {max(sizes, key=sizes.__getitem__)}. "
                "Put generated files in .gitignore"
            )
        if sizes:
            packed = _PACKED if len(sizes) > _MANY_FILES or max(sizes.values()) > BIG_FILE_BYTES else ()
            update = ("update-index", "--add", "--replace", "--remove", "-z", "--stdin")
            paths = sorted(sizes)
            for start in range(0, len(paths), _FILES_IN_A_PACK):
                self._git(*packed, *update, stdin=join_paths(paths[start : start + _FILES_IN_A_PACK]))
        # Every blob was just written or was there before, so git need not look each one up.
        return self._git("write-tree", "--missing-ok").decode().strip()

    def _storable(self, paths: set[str]) -> dict[str, int]:
        """Return the sizes of the paths that are files or links, and lie behind no link."""
        folders = {path.rpartition("/")[0] for path in paths}
        plain = {folder for folder in folders if has_plain_parents(self._folder, f"{folder or '.'}/file")}
        sizes = {}
        for path in paths:
            if path.rpartition("/")[0] in plain:
                with contextlib.suppress(FileNotFoundError):
                    status = os.lstat(f"{self._folder}/{path}")
                    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        sizes[path] = status.st_size
        return sizes

    def _tracked_by_repository(self) -> set[str]:
        if repository_root(self._folder) is None:
            return set()
        try:
            return set(split_paths(ask_repository(self._folder, "ls-files", "-z", "--recurse-submodules")))
        except GitError:  # a damaged or foreign .git makes it a plain folder
            return set()

    def _edited(self) -> list[str]:
        return split_paths(self._git("diff-files", "-z", "--name-only"))

    def _remove(self, paths: list[str]) -> None:
        if paths:
            self._git("update-index", "--force-remove", "-z", "--stdin", stdin=join_paths(paths))

    def _list(self, *options: str) -> list[str]:
        return split_paths(self._git("ls-files", "-z", *options, *self._excludes))

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self._store.git(*arguments, work=self._folder, index=self._index, stdin=stdin)


@contextlib.contextmanager
def _cached_index(store: SnapshotStore, folder: Path, purpose: str) -> Iterator[Path]:
    """Lock a folder and yield its lasting index, with which only changed files are read again."""
    index = store.folder / "indexes" / f"{hashlib.sha256(bytes(folder)).hexdigest()[:24]}-{purpose}"
    index.parent.mkdir(exist_ok=True)
    with folder_lock(store, folder):
        index.with_suffix(".lock").unlink(missing_ok=True)  # left by a git that was killed
        yield index


@contextlib.contextmanager
def _rule_file(store: SnapshotStore, rules: Sequence[str]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(dir=store.folder) as file:
        file.write(os.fsencode("\n".join(rules) + "\n"))
        file.flush()
        yield file.name


def _rules_of(store: SnapshotStore, base: Base) -> contextlib.AbstractContextManager[str]:
    return _rule_file(store, [os.fsdecode(store.ignore_rules(base.ignore_rules))])


def ignored_matching(base: Base, globs: Sequence[str]) -> tuple[str, ...]:
    """List the workspace's ignored files that match, outside installed packages."""
    if not globs or base.workspace is None:
        return ()
    matches, workspace, found = matcher(globs), Path(base.workspace), []
    for path in base.environment + base.withheld:
        if (workspace / path).is_symlink() or not (workspace / path).is_dir():
            found.append(path)
        elif not path.endswith("node_modules") and not (workspace / path / "pyvenv.cfg").exists():
            found += [
                f"{parent}/{name}"[len(str(workspace)) + 1 :]
                for parent, _, names in os.walk(workspace / path)
                for name in names
            ]
    return tuple(path for path in dict.fromkeys(found) if matches(path) and "__pycache__" not in path)


def with_files(store: SnapshotStore, base: Base, tree: str, paths: Sequence[str]) -> str:
    """Add these files of the workspace to `tree`, ignored or not."""
    contents = {path: read_untrusted(Path(base.workspace or "/"), path, 64 << 20) for path in paths}
    return store.edit(
        tree, {path: Entry("100644", store.write(each)) for path, each in contents.items() if each is not None}
    )
