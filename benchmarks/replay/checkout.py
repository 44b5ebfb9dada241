"""Move a user's checkout from commit to commit, and put it back.

Commits are checked out in place, since an editable install points at that folder and no other.
"""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.replay.records import Commit

UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply")
STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Refused(Exception):
    """The replay cannot go on, for a reason that the user can act on."""


@dataclass(frozen=True)
class Repository:
    root: Path

    def git(self, *arguments: str) -> str:
        command = ["git", "-C", str(self.root), "-c", f"core.hooksPath={os.devnull}", "--literal-pathspecs", *arguments]
        # A git that is cut short leaves half a checkout and a lock, so signals wait for it.
        with uninterrupted():
            done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise Refused(f"git {arguments[0]}: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout)

    def names(self, command: str, *arguments: str) -> list[str]:
        return self.git(command, "-z", *arguments).split("\0")[:-1]

    def files(self, revision: str) -> set[str]:
        return set(self.names("ls-tree", "-r", "--name-only", revision))

    def git_path(self, name: str) -> Path:
        return self.root / self.git("rev-parse", "--git-path", name).strip()

    def commit_id(self, revision: str) -> str:
        return self.git("rev-parse", "--verify", f"{revision}^{{commit}}").strip()

    def commits(self, until: str, last: int) -> list[Commit]:
        """List the last first-parent commits, oldest first. A root commit has nothing to be judged against."""
        log = self.names("log", "--first-parent", "--reverse", f"-{last}", "--format=%H %P%n%B", self.commit_id(until))
        entries = [(ids.split(), message) for ids, _, message in (entry.partition("\n") for entry in log)]
        return [Commit(id=ids[0], parent=ids[1], message=message.strip()) for ids, message in entries if ids[1:]]


@dataclass(frozen=True)
class Checkout(Repository):
    kept: list[str]
    """Patterns for all that was untracked at the start."""

    def switch(self, *target: str) -> None:
        """Check out a commit or branch, and remove whatever the runs left behind."""
        self.git("checkout", "--quiet", "--force", "--no-recurse-submodules", *target, "--")
        self.git("clean", "-fdxq", *(f"--exclude={pattern}" for pattern in self.kept))


@contextmanager
def uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def refuse_losses(repository: Repository, commits: list[Commit]) -> None:
    """Refuse a checkout in which switching to these commits could destroy something."""
    if repository.git("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"):
        raise Refused("The checkout has changes or untracked files. Commit them, or replay a clone.")
    if any(repository.git_path(name).exists() for name in UNFINISHED):
        raise Refused("A merge, rebase or the like is under way. Finish it first.")
    if any(not entry.startswith("H") for entry in repository.names("ls-files", "-v")):
        raise Refused("Some files are marked assume-unchanged or skip-worktree, and may hide edits. Replay a clone.")
    revisions = {revision for commit in commits for revision in (commit.id, commit.parent)}
    tracked = repository.files("HEAD")
    for name in sorted(set().union(*map(repository.files, revisions)) - tracked):
        folders = [repository.root / folder for folder in Path(name).parents[:-1] if str(folder) not in tracked]
        in_the_way = any(folder.is_symlink() or folder.is_file() for folder in folders)
        if in_the_way or os.path.lexists(repository.root / name):
            raise Refused(f"An earlier commit has {name}, which would overwrite what is there now. Replay a clone.")


@contextmanager
def borrowed(repository: Repository, commits: list[Commit]) -> Iterator[Checkout]:
    """Lend the checkout for these commits, and restore it however the replay ends."""
    lock = repository.git_path("replay.lock")
    if lock.exists():
        raise Refused(f"A replay is running here, or was killed. If so, {lock.read_text()} and remove {lock}.")
    refuse_losses(repository, commits)
    home = repository.git("branch", "--show-current").strip() or repository.commit_id("HEAD")
    untracked = repository.names("ls-files", "--others", "--directory")
    checkout = Checkout(repository.root, ["/" + re.sub(r"([\\*?\[ ])", r"\\\1", name) for name in untracked])
    exclude = repository.git_path("info/exclude")
    excluded = exclude.read_bytes() if exclude.exists() else b""
    with lock.open("x") as file:
        file.write(f"run `git checkout --force {home}`")
    try:
        print(f"Leave {repository.root} alone until it is back on {home}.", file=sys.stderr)
        # An older .gitignore may not cover today's environment, which Keryx would then take for work.
        exclude.parent.mkdir(exist_ok=True)
        exclude.write_bytes(b"\n".join([excluded, *map(os.fsencode, checkout.kept), b""]))
        yield checkout
    finally:
        with uninterrupted():
            exclude.write_bytes(excluded)
            checkout.switch(home)
            lock.unlink()
