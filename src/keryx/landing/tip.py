"""Merging a task's result onto the tip of a branch, without the user's own work that the branch does not have."""

import posixpath
from functools import cached_property
from typing import NamedTuple

from keryx.core.errors import Conflict
from keryx.landing.merged import on_new_base, snapshot_of_folder
from keryx.landing.repository import Commit, Repository
from keryx.snapshots.merge import includes_change, merge_trees
from keryx.snapshots.records import Change, Entry, Merge
from keryx.snapshots.store import EMPTY_TREE
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.verify.amendments import whole_base
from keryx.verify.criteria import PROJECT_FILE
from keryx.verify.findings import some
from keryx.verify.records import Receipt


class Landed(NamedTuple):
    commit: Commit
    receipt: Receipt

    @property
    def work(self) -> str:
        return self.receipt.committed.work if self.receipt.committed else self.receipt.judgement.result

    @property
    def is_as_judged(self) -> bool:
        """False once the commit was amended or rebased, which keeps its trailer."""
        return self.commit.tree == self.receipt.commit_tree


def landed_among(services: TaskServices, commits: list[Commit]) -> list[Landed]:
    """Pick the commits that name a receipt which this hub signed."""
    opened = ((each, services.signer.own_receipt(each.receipt)) for each in commits if each.receipt)
    return [Landed(commit, receipt) for commit, receipt in opened if receipt]


class Tip:
    """A branch's last commit, and how one task's result merges with it. Trailers say what has been landed."""

    def __init__(
        self, services: TaskServices, repository: Repository, task: Task, state: TaskState, commit: str
    ) -> None:
        self._services, self._repository, self._task, self._state = services, repository, task, state
        self._store = store = services.snapshots
        self.commit, self._fork = commit, _fork_of(repository, task, state, commit)
        newer = [] if self._fork == commit else repository.commits(commit, *filter(None, [self._fork]))
        landed = landed_among(services, newer)
        self.others = [each.receipt for each in landed if each.receipt.task_id != task.id and self._fork]
        own = (each for each in landed if each.receipt.task_id == task.id)
        self.earlier = next((each for each in own if not self._has_reverted(each.commit.id)), None)
        """The last commit of this same task that still stands."""
        self._whole_base = whole_base(store, state.base, state.criteria).tree
        self._hidden = store.entries(state.criteria.hidden_tree or EMPTY_TREE)

    def _has_reverted(self, commit: str) -> bool:
        was_cut_off = self._state.landing is not None and self._state.landing.stage == "committing"
        return not was_cut_off and self._repository.has_change(self.commit, commit, f"{commit}~")

    @cached_property
    def earlier_work(self) -> str | None:
        """An earlier result of the task that the branch has. After a squash merge, only its files show that."""
        store, landed = self._store, self._task.landed
        if self.earlier:
            return self.earlier.work if store.has(self.earlier.work) else None
        if landed is None or not store.has(landed):
            return None
        merge = merge_trees(store, self._state.base.tree, self.visible, landed)
        return landed if merge.tree == self.visible and not merge.clashes else None

    @cached_property
    def _whole(self) -> str:
        return self._repository.snapshot_of(self.commit, like=self._whole_base)

    @cached_property
    def _at_fork(self) -> str:
        is_here = self._fork in (None, self.commit)
        return self._whole if is_here else self._repository.snapshot_of(self._fork or "", like=self._whole_base)

    @cached_property
    def visible(self) -> str:
        """The tree of the commit's files, without those that are hidden from the task."""
        return self._store.edit(self._whole, dict.fromkeys(self._hidden))

    @property
    def has_same_hidden_files(self) -> bool:
        files = self._store.entries(self._whole) if self._hidden else {}
        return all(files.get(path, entry) == entry for path, entry in self._hidden.items())

    def moved_state(self) -> TaskState:
        """Return the task's state with this commit as its base.

        Its keryx.toml counts, and beside it the task's if that is the user's own work.
        """
        state, store = self._state, self._store
        own, then = store.entries(self._whole_base), store.entries(self._at_fork)
        paths = (posixpath.join(folder, PROJECT_FILE) for folder in state.base.folders_up)
        changes = (Change(path, then.get(path), own[path]) for path in paths if path in own)
        settings = {each.path: own[each.path] for each in changes if each.old != each.new and self._never_got(each)}
        snapshot = snapshot_of_folder(self._services, state, self._repository.workspace).changed(tree=self._whole)
        return on_new_base(self._services, state, snapshot, self.commit, settings)

    @cached_property
    def users_work(self) -> dict[str, Entry | None]:
        """The edits that take out of the task's base what the branch never got, such as uncommitted changes."""
        store = self._store
        at_fork = store.edit(self._at_fork, dict.fromkeys(self._hidden))
        return {each.path: each.old for each in store.changes(at_fork, self._state.base.tree) if self._never_got(each)}

    def _never_got(self, change: Change) -> bool:
        """Whether the branch lacks a change to a file, and has not had it since the task began."""
        old, new, now = change.old, change.new, self._store.entries(self._whole).get(change.path)
        if now == new or (new and new.oid in self._versions_written):
            return False
        if not (now and new) or now == old or now.mode != new.mode:
            return True
        # It may have been committed together with later edits.
        versions = (self._store.read(each.oid) if each else b"" for each in (old, now, new))
        return not includes_change(*versions)

    @cached_property
    def _versions_written(self) -> set[str]:
        return self._repository.versions_written(self.commit, self._fork) if self._fork else set()

    def merge(self, onto: str, branch: str) -> Merge:
        """Merge the task's change onto `onto`, which is these files. No conflict in it shows the user's own work."""
        store, state = self._store, self._state
        start = self.earlier_work or state.base.tree
        merge = merge_trees(store, start, onto, state.tree)
        if not merge.clashes or not self.users_work:
            return merge
        start_alone = merge_trees(store, state.base.tree, store.edit(state.base.tree, self.users_work), start)
        alone = merge_trees(store, start, start_alone.tree, state.tree)
        if clashes := start_alone.clashes or alone.clashes:
            raise needs_users_work(branch, [each.path for each in clashes])
        return merge_trees(store, start_alone.tree, onto, alone.tree)

    def with_users_work(self, onto: str) -> tuple[str, str] | None:
        """Return `onto` with the user's own work, and that with the task's too. None if there is no such pair."""
        store, state = self._store, self._state
        if all(posixpath.basename(path) == PROJECT_FILE for path in self.users_work):
            return None
        without = store.edit(state.base.tree, self.users_work)
        base, result = (merge_trees(store, without, onto, each) for each in (state.base.tree, state.tree))
        return None if base.clashes or result.clashes else (base.tree, result.tree)


def _fork_of(repository: Repository, task: Task, state: TaskState, tip: str) -> str | None:
    """Return the last commit that the branch shares with the task's base. If that is not known, go by the time."""
    began = state.base.history.commit if state.base.history else None
    return (began and repository.common_ancestor(began, tip)) or repository.last_commit_before(task.created_at, tip)


def needs_users_work(branch: str, paths: list[str]) -> Conflict:
    return Conflict(
        f"it builds on work of yours that {branch} does not have, in {some(paths)}. "
        f"Land it again once {branch} has that work. If you have dropped it, run the task again"
    )
