"""Where a commit goes: a branch of the user's repository, or a pushed branch with its pull request."""

import contextlib
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from keryx.core.errors import Conflict, Forbidden, InvalidInput, KeryxError
from keryx.landing.branches import BranchMoved, advance
from keryx.landing.messages import pull_request_text
from keryx.landing.repository import Repository
from keryx.landing.tip import landed_among
from keryx.snapshots.git import GitError
from keryx.tasks.queries import get_state, has_task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import LandingRequest

if TYPE_CHECKING:
    from keryx.forges.forge import Forge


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
