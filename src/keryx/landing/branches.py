"""Moving a branch forward, together with the files and the index of the worktree that has it checked out."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from keryx.core.errors import Conflict
from keryx.landing.repository import Repository
from keryx.snapshots.apply import merge_file
from keryx.snapshots.git import GitError, join_paths
from keryx.snapshots.records import Entry
from keryx.snapshots.store import parse_changes
from keryx.verify.findings import some

_NO_COMMIT = "0" * 40
_UNDER_WAY = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_INDEX_SECONDS = 5


class BranchMoved(Exception):
    """The branch is no longer where it was."""


def advance(
    repository: Repository, branch: str, old: str | None, new: str, write_files: Callable[[Path], None]
) -> None:
    """Move a branch from `old` to `new`. `write_files` brings the workspace of a worktree up to date, or raises.

    The branch is locked first and moves last. So a crash leaves at most the change as uncommitted work, and doing
    it again completes it.
    """
    with _holding(repository, branch, old, new):
        if old and (worktree := _worktree_of(repository, branch)):
            index = _Index(repository, worktree)
            entries = index.entries_after(old, new)
            write_files(worktree / repository.prefix)
            index.update(entries)


@contextlib.contextmanager
def _holding(repository: Repository, branch: str, old: str | None, new: str) -> Iterator[None]:
    """Hold git's lock on a branch, and move it if the block ends well. Git lets go when this process dies."""
    argv = ["git", *repository.options, "update-ref", "-m", "keryx: land", "--stdin"]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, cwd=repository.root, env=repository.env, stdin=pipe, stdout=pipe, stderr=pipe) as git:
        assert git.stdin and git.stdout and git.stderr
        git.stdin.write(os.fsencode(f"start\nupdate refs/heads/{branch} {new} {old or _NO_COMMIT}\nprepare\n"))
        git.stdin.flush()
        if b"prepare: ok\n" in (git.stdout.readline(), git.stdout.readline()):
            yield
            git.stdin.write(b"commit\n")
        git.stdin.close()
        if git.stdout.read() != b"commit: ok\n":
            if repository.tip_of(branch) != old:
                raise BranchMoved
            raise GitError("git: " + " ".join(git.stderr.read().decode(errors="replace").split())[:400])


def _worktree_of(repository: Repository, branch: str) -> Path | None:
    """Return the worktree that has the branch checked out. Raises if the branch is being rebased."""
    ref = repository.word("rev-parse", "--symbolic-full-name", f"refs/heads/{branch}")  # it may be another's alias
    common = Path(repository.word("rev-parse", "--path-format=absolute", "--git-common-dir"))
    for name in (*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name")):
        if name.read_bytes().strip() == os.fsencode(ref):
            raise Conflict(f"{branch} is being rebased; finish or abort that first")
    if f"refs/heads/{repository.word('branch', '--show-current')}" == ref:
        return repository.root
    for listed in repository.word("worktree", "list", "--porcelain", "-z").split("\0\0"):
        first, *lines = listed.split("\0")
        if f"branch {ref}" in lines and (folder := Path(first.removeprefix("worktree "))).is_dir():
            # For a submodule, git lists its git directory in place of its files.
            return Path(os.fsdecode(repository.git("rev-parse", "--show-toplevel", cwd=folder)).removesuffix("\n"))
    return None


class _Index:
    def __init__(self, repository: Repository, worktree: Path) -> None:
        self._repository, self._worktree = repository, worktree
        git_dir = Path(os.fsdecode(self._git("rev-parse", "--absolute-git-dir")).removesuffix("\n"))
        for name, what in _UNDER_WAY.items():
            if (git_dir / name).exists():
                raise Conflict(f"a {what} is under way in {worktree}; finish or abort that first")
        self._lock = git_dir / "index.lock"

    def entries_after(self, old: str, new: str) -> dict[str, Entry | None]:
        """Return the entries that bring the change between two commits into the index, and keep what is staged."""
        self._wait_for_the_lock()
        listed = self._git("diff-index", "--cached", "--ita-invisible-in-index", "-z", "--no-renames", old)
        staged = {each.path: each.new for each in parse_changes(listed)}
        entries, conflicts = dict[str, Entry | None](), []
        for path, before, after in parse_changes(self._git("diff-tree", "-r", "-z", "--no-renames", old, new)):
            own = staged.get(path, before)
            if own in (before, after):
                entries[path] = after
            elif own and before and after and (merged := self._merge(own, before, after)):
                entries[path] = merged
            else:
                conflicts.append(path)
        if conflicts:
            raise Conflict(f"your staged changes conflict in {some(conflicts)}; commit or unstage them")
        return entries

    def update(self, entries: dict[str, Entry | None]) -> None:
        lines = [f"0 {_NO_COMMIT}\t{path}" for path, entry in entries.items() if entry is None]
        lines += [f"{entry.mode} {entry.oid}\t{path}" for path, entry in entries.items() if entry]
        self._wait_for_the_lock()
        try:
            self._git("update-index", "-z", "--index-info", stdin=join_paths(lines))
        except GitError as error:
            raise Conflict(
                f"its files are in {self._worktree}, but are not committed; land it again ({error})"
            ) from None
        with contextlib.suppress(GitError):  # or plumbing would call these files changed until the next `git status`
            self._git("update-index", "-q", "--refresh")

    def _merge(self, own: Entry, before: Entry, after: Entry) -> Entry | None:
        contents = [self._git("cat-file", "blob", each.oid) for each in (own, before, after)]
        if (merged := merge_file(self._repository.store, *contents)) is None:
            return None
        oid = self._git("hash-object", "-w", "--no-filters", "--stdin", stdin=merged).decode().strip()
        return Entry(own.mode if after.mode == before.mode else after.mode, oid)

    def _wait_for_the_lock(self) -> None:
        deadline = time.monotonic() + _INDEX_SECONDS
        while self._lock.exists():
            if time.monotonic() > deadline:
                raise Conflict(f"another git is at work in {self._worktree}; wait for it, or remove {self._lock}")
            time.sleep(0.05)

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self._repository.git(*arguments, stdin=stdin, cwd=self._worktree)
