"""Packs that hold exactly what a commit of the user's repository reaches, shared by all copies of that commit.

The repository's own object folder cannot be shared: it has every other branch, stash and dangling file too. So each
repository has a folder here, with segments. A segment holds what one commit reaches beyond an earlier segment's commit,
and a later commit builds only on the segments of its ancestors. A view lists the packs and tags that one task sees.
"""

import hashlib
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from keryx.core.errors import TooLarge
from keryx.core.files import write_atomically
from keryx.core.records import Record
from keryx.snapshots.git import join_paths, run_git, split_paths
from keryx.snapshots.records import History
from keryx.snapshots.store import SnapshotStore, init_repository

MAX_COMMITS = 100_000
MAX_BYTES = 1 << 30
_MAX_LISTING_BYTES = 256 << 20
_MAX_SEGMENTS = 16
"""Git slows down with the number of its packs."""
_RECENT_COMMITS = 200
"""A first segment ends this far back, so that a branch which forked lately can build on it."""
_CONFIG = "[core]\nrepositoryformatversion = 0\nbare = true\ncommitGraph = false\n"
_CHANGE = re.compile(rb"([0-9a-f]{40}) [A-Z]+\0([^\0]+)\0")
_PACK_FILES = (".pack", ".idx")  # in this order, since a pack counts once it has its index


@dataclass(frozen=True)
class Source:
    """The state of the user's repository."""

    objects: Path
    head: str
    tags: Mapping[str, str]
    """By their full names, with `origin/main` and `origin/master` among them."""
    shallow: tuple[str, ...]
    """The commits whose parents a shallow clone lacks."""
    branch: str | None = None


class View(Record):
    packs: tuple[str, ...]
    tags: dict[str, str]
    shallow: tuple[str, ...]


class _Segment(NamedTuple):
    tip: str
    since: str
    """The tip of the segment that it builds on, or nothing."""

    @property
    def name(self) -> str:
        return f"{self.tip}-{self.since}"

    @property
    def revisions(self) -> list[str]:
        return [self.tip, f"^{self.since}"] if self.since else [self.tip]


def folder_for(store: SnapshotStore, source: Source) -> Path:
    """Return a repository's folder. It changes with the depth of a shallow clone, as what a commit reaches does."""
    return store.folder / "history" / _digest([str(source.objects), *source.shallow])


class Packer:
    """Reads the user's objects through a git directory in `scratch`, so that none of their settings take part.

    The caller holds the lock on the repository's folder.
    """

    def __init__(self, folder: Path, source: Source, scratch: Path) -> None:
        self._folder, self._source, self._scratch = folder, source, scratch
        folder.mkdir(parents=True, exist_ok=True)
        init_repository(scratch, _CONFIG)
        borrow_objects(scratch, source.objects, source.shallow)

    def files(self) -> dict[str, str]:
        """Map each path that the history ever had to the ids of its versions, joined by spaces."""
        files: dict[str, str] = defaultdict(str)
        total = 0
        for segment in self._chain:
            (listing := self._folder / f"{segment.name}.files").touch()
            size, *fields = split_paths(listing.read_bytes())
            total += int(size)
            for path, versions in zip(fields[::2], fields[1::2], strict=True):
                files[path] += f" {versions}"
        if total > MAX_BYTES:
            raise TooLarge(f"it is larger than the limit of {MAX_BYTES >> 30} GB")
        return files

    def publish(self) -> History:
        """Pack what is not packed yet, and return the record by which copies find it."""
        head, tags = self._source.head, self._source.tags
        name = _digest([head, *(f"{oid} {tag}" for tag, oid in tags.items())])
        if _read_view(file := self._folder / f"{name}.json"):
            file.touch()
        else:
            peeled = self._git("cat-file", "--batch-check=%(objectname)", lines=(f"{tags[t]}^{{commit}}" for t in tags))
            pairs = zip(tags, peeled.decode().splitlines(), strict=True)
            within = {tag: tags[tag] for tag, commit in pairs if commit in self._commits}
            packs = {segment.name: segment.revisions for segment in self._chain}
            if annotated := sorted(set(within.values()) - self._commits.keys()):
                packs[f"tags-{_digest(annotated)}"] = [*annotated, f"^{head}"]
            for pack, revisions in packs.items():
                self._pack(pack, revisions)
            shallow = tuple(commit for commit in self._source.shallow if commit in self._commits)
            write_atomically(file, View(packs=tuple(packs), tags=within, shallow=shallow).model_dump_json().encode())
        return History(commit=head, branch=self._source.branch, repository=self._folder.name, view=name)

    @cached_property
    def _commits(self) -> dict[str, None]:
        """The commits that HEAD reaches, newest first."""
        commits = self._git("rev-list", f"--max-count={MAX_COMMITS + 1}", self._source.head).decode().split()
        if len(commits) > MAX_COMMITS:
            raise TooLarge(f"it has more than the limit of {MAX_COMMITS:,} commits")
        return dict.fromkeys(commits)

    @cached_property
    def _chain(self) -> list[_Segment]:
        """The segments that together hold what HEAD reaches, oldest first. New ones are listed, and not yet packed."""
        head = self._source.head
        known = {each.tip: each for each in (_Segment(*file.stem.split("-")) for file in self._folder.glob("*.files"))}
        if chain := _chain_to(head, known):
            return chain
        chain = next(filter(None, (_chain_to(commit, known) for commit in self._commits if commit in known)), [])
        if len(chain) >= _MAX_SEGMENTS:
            chain = chain[:1]
        older = b"" if chain else self._git("rev-list", "--first-parent", f"--skip={_RECENT_COMMITS}", "-1", head)
        for tip in (*older.decode().split(), head):
            chain.append(segment := _Segment(tip, chain[-1].tip if chain else ""))
            write_atomically(self._folder / f"{segment.name}.files", self._listing(segment))
        return chain

    def _listing(self, segment: _Segment) -> bytes:
        """List the stored size of a segment's files, and then each path with its versions."""
        commits = self._git("rev-list", *segment.revisions).decode().split()
        with tempfile.TemporaryFile(dir=self._scratch) as spool:
            # Of a merge, -c lists only what no parent has. The rest is listed with the commit that brought it.
            compare = ("diff-tree", "--stdin", "-r", "-c", "--root", "--raw", "-z", "--no-renames", "--no-abbrev")
            self._git(*compare, "--no-commit-id", lines=commits, stdout=spool)
            if spool.seek(0, os.SEEK_END) > _MAX_LISTING_BYTES:
                return join_paths([str(MAX_BYTES + 1)])
            spool.seek(0)
            versions: dict[str, set[str]] = defaultdict(set)
            for change in _CHANGE.finditer(spool.read()):
                versions[os.fsdecode(change[2])].add(change[1].decode())
        blobs = {oid for oids in versions.values() for oid in oids}
        sizes = self._git("cat-file", "--buffer", "--batch-check=%(objectsize:disk)", lines=blobs)
        size = sum(int(line) for line in sizes.splitlines() if line.isdigit())
        return join_paths([str(size), *(field for path, oids in versions.items() for field in (path, " ".join(oids)))])

    def _pack(self, name: str, revisions: list[str]) -> None:
        """Make a pack unless it is there. It lacks the files that a partial clone has not fetched."""
        if not all(file.exists() for file in _files_of(self._folder, [name])):
            options = ("-q", "--revs", "--missing=allow-any", "--delta-base-offset")
            made = self._git("pack-objects", *options, "new", lines=revisions).decode().strip()
            for suffix in _PACK_FILES:
                (self._scratch / f"new-{made}{suffix}").replace(self._folder / f"{name}{suffix}")

    def _git(self, *arguments: str, lines: Iterable[str] = (), stdout: IO[bytes] | int = subprocess.PIPE) -> bytes:
        stdin = "".join(f"{line}\n" for line in lines).encode()
        return run_git(*arguments, cwd=self._scratch, env={"GIT_DIR": "."}, stdin=stdin, stdout=stdout)


def borrow_objects(git_dir: Path, objects: Path, shallow: Collection[str]) -> None:
    """Let a git directory read another folder of objects, whose history ends at the `shallow` commits."""
    (git_dir / "objects/info").mkdir(exist_ok=True)
    (git_dir / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
    if shallow:
        (git_dir / "shallow").write_text("".join(f"{commit}\n" for commit in shallow))


def find_view(store: SnapshotStore, history: History | None) -> tuple[View, list[Path]] | None:
    """Return a history's view and its packs' files, if this home has them all."""
    if not (history and history.repository and history.view):
        return None
    folder = store.folder / "history" / history.repository
    view = _read_view(folder / f"{history.view}.json")
    return (view, _files_of(folder, view.packs)) if view else None


def unused_history(snapshots: Path, names: Collection[str], before: float) -> Iterator[Path]:
    """Yield the files that were last used before `before`, and belong to no view in `names`."""
    for folder in snapshots.glob("history/*"):
        files = sorted(folder.iterdir())
        kept = {file.stem for file in files if file.stem in names or file.stat().st_mtime >= before}
        views = filter(None, (_read_view(file) for file in files if file.suffix == ".json" and file.stem in kept))
        kept |= {pack for view in views for pack in view.packs}
        yield from (file for file in files if file.stem not in kept)


def _read_view(file: Path) -> View | None:
    view = View.model_validate_json(file.read_bytes()) if file.exists() else None
    return view if view and all(each.exists() for each in _files_of(file.parent, view.packs)) else None


def _files_of(folder: Path, packs: Iterable[str]) -> list[Path]:
    return [folder / f"{pack}{suffix}" for pack in packs for suffix in _PACK_FILES]


def _chain_to(tip: str, known: Mapping[str, _Segment]) -> list[_Segment]:
    """Return the segments up to `tip`, or none if one of them is not there."""
    chain: list[_Segment] = []
    while tip in known:
        chain.insert(0, known[tip])
        tip = known[tip].since
    return [] if tip else chain


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(join_paths(parts)).hexdigest()
