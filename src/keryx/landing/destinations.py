"""Putting a commit where it goes: on a branch of the user's repository, or on a pushed branch with a pull request.

A local branch moves together with the files and the index of the worktree that has it checked out.
"""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from keryx.core.errors import Conflict, Forbidden, InvalidInput, KeryxError
from keryx.landing.messages import pull_request_text
from keryx.landing.repository import Repository
from keryx.landing.tip import landed_among
from keryx.snapshots.apply import merge_file
from keryx.snapshots.git import GitError, join_paths
from keryx.snapshots.records import Entry
from keryx.snapshots.store import parse_changes
from keryx.tasks.queries import get_state, has_task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import LandingRequest
from keryx.verify.findings import some

if TYPE_CHECKING:
    from keryx.forges.forge import Forge

_NO_COMMIT = "0" * 40
_UNDER_WAY = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_INDEX_SECONDS = 5


class LocalBranch:
    def __init__(self, services: TaskServices, repository: Repository, request: LandingRequest) -> None:
        self._services, self.repository = services, repository
        self.branch, self.onto = request.branch, request.to.onto or ""
        self._old: str | None = None

    def check(self) -> None:
        """Raise if nothing could be landed here. This uses no network but the forge's."""
        if not (self.repository.tip_of(self.branch) or self.repository.tip_of(self.onto)):
            raise InvalidInput(f"{self.repository.root} has no branch {self.onto}; name one with --onto")

    def find_tip(self) -> str:
        """Return the commit to build on."""
        self._old = self.repository.tip_of(self.branch)
        if (tip := self._old or self.repository.tip_of(self.onto)) is None:
            raise Conflict(f"the branch {self.onto} is gone")
        return tip

    def move(self, tip: str, commit: str, write_files: Callable[[Path], None]) -> None:
        """Move the branch from the tip that was found to `commit`, or raise BranchMoved."""
        if commit != self._old:
            advance(self.repository, self.branch, self._old, commit, write_files)

    def branch_at(self, tip: str) -> str:
        """Name the branch that holds the tip which was found."""
        return self.branch

    def announce(self, commit: str) -> str | None:
        """Return the URL of the branch's pull request, if it is to have one."""
        return None


class PullRequestBranch(LocalBranch):
    """A branch on the remote. It starts from the remote's `onto`, so that no commit of the user's is published."""

    _theirs: str | None = None
    _upstream = ""

    @cached_property
    def _remote(self) -> str:
        settings = self.repository.settings
        names = [
            key[len("remote.") : -len(".url")] for key in settings if key.startswith("remote.") and key.endswith(".url")
        ]
        for name in (settings.get(f"branch.{self.onto}.remote"), "origin", *names[: len(names) == 1]):
            if name in names:
                return name
        raise InvalidInput(f"{self.onto} has no remote to open a pull request on; add one, or use --branch alone")

    @cached_property
    def _forge(self) -> "Forge":
        from keryx.forges.forge import forge_of  # loaded only where pull requests are opened

        url = self.repository.word("remote", "get-url", "--", self._remote)
        forge = forge_of(url, self._services.config, self.repository.env)
        self._services.redactor.learn(forge.secrets)
        return forge

    def check(self) -> None:
        self._forge.require_login()

    def find_tip(self) -> str:
        self.check()
        repository, tips = self.repository, self._remote_tips()
        if (upstream := tips.get(self.onto)) is None:
            raise Conflict(f"{self._remote} has no branch {self.onto}; push it, or name another with --onto")
        fetch = ("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--", self._remote)
        repository.git(*fetch, *(f"refs/heads/{name}" for name in tips))
        self._upstream, self._theirs, self._old = upstream, tips.get(self.branch), repository.tip_of(self.branch)
        unpushed = repository.commits(self._old, *tips.values()) if self._old else []
        if not unpushed or (self._theirs is None and self._is_merged(unpushed[0].id)):
            return self._theirs or upstream
        if sum(each.is_as_judged for each in landed_among(self._services, unpushed)) < len(unpushed):
            raise Forbidden(
                f"{self.branch} has commits of yours that are not on {self._remote}; push them, or name another branch"
            )
        if self._theirs and repository.common_ancestor(self._theirs, unpushed[0].id) != self._theirs:
            raise Conflict(
                f"{self.branch} has diverged from that of {self._remote}; merge them, or name another branch"
            )
        return unpushed[0].id

    def _is_merged(self, commit: str) -> bool:
        """Whether the remote's `onto` has all of a branch's work, as it does after a squash merge."""
        fork = self.repository.common_ancestor(commit, self._upstream)
        return fork is not None and self.repository.has_change(self._upstream, fork, commit)

    def branch_at(self, tip: str) -> str:
        return self.onto if self._is_merged(tip) else self.branch

    def _remote_tips(self) -> dict[str, str]:
        wanted = {f"refs/heads/{name}": name for name in (self.onto, self.branch)}
        listed = os.fsdecode(self.repository.git("ls-remote", "--", self._remote, *wanted))
        return {wanted[ref]: commit for commit, ref in map(str.split, listed.splitlines()) if ref in wanted}

    def move(self, tip: str, commit: str, write_files: Callable[[Path], None]) -> None:
        if commit == self._upstream:
            return
        push = ("push", "-q", "--no-verify", "--no-follow-tags", "--recurse-submodules=no", "--", self._remote)
        try:
            self.repository.git(*push, f"{commit}:refs/heads/{self.branch}")
        except GitError:
            if self._remote_tips().get(self.branch) != self._theirs:
                raise BranchMoved from None
            raise

        def if_up_to_date(folder: Path) -> None:
            if self._old != tip:
                raise BranchMoved
            write_files(folder)

        # The pushed branch is what counts. One that cannot follow here is merely behind, until a `git pull`.
        with contextlib.suppress(BranchMoved, KeryxError):
            if self._old is None or self.repository.common_ancestor(self._old, commit) == self._old:
                super().move(tip, commit, if_up_to_date)

    def announce(self, commit: str) -> str | None:
        commits = self.repository.commits(commit, self._upstream)[::-1]
        if not (landed := landed_among(self._services, commits)) or self._is_merged(commit):
            return None
        with self._services.store.read() as reader:
            ids = [each.receipt.task_id for each in landed]
            issues = [get_state(reader, each).issue for each in ids if each and has_task(reader, each)]
        title, body = pull_request_text(landed, commit, [each for each in issues if each])
        try:
            return self._forge.open_pull_request(
                self.branch, self.onto, title, body, is_anothers=landed[0].commit != commits[0]
            )
        except KeryxError as error:
            raise Conflict(f"{self.branch} is pushed, but has no pull request: {error}") from None


def destination_of(services: TaskServices, repository: Repository, request: LandingRequest) -> LocalBranch:
    return (PullRequestBranch if request.to.pr else LocalBranch)(services, repository, request)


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
