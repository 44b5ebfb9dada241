"""The user's own repository, used with their identity and settings.

No hook and no filter is run, since either could be the agent's code, outside the sandbox.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from keryx.core.errors import Conflict, InvalidInput
from keryx.core.records import printable
from keryx.snapshots.git import GitError, join_paths, path_without_work, run_git, split_paths, users_environment
from keryx.snapshots.ignore_rules import repository_root
from keryx.snapshots.merge import merge_trees
from keryx.snapshots.records import SUBMODULE, Change, Entry
from keryx.snapshots.revision import converted_on_checkout, import_tree
from keryx.snapshots.store import SnapshotStore, parse_listing
from keryx.verify.findings import some

RECEIPT_TRAILER = "Keryx-Receipt"
_INERT = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")
_PLAIN_FILES = ("core.sparseCheckout=false", "core.splitIndex=false", "core.fileMode=true", "core.symlinks=true")
_TIMEOUT_SECONDS = 300
_MAX_COMMITS_READ = 1_000


class Commit(NamedTuple):
    id: str
    tree: str
    subject: str
    receipt: str
    """The SHA-256 in its `Keryx-Receipt` trailer. Empty if it has none."""


class Repository:
    def __init__(self, store: SnapshotStore, workspace: Path, variables: Mapping[str, str] | None) -> None:
        """`variables` are those of the user's shell, if the request came from one."""
        if not workspace.is_dir() or (root := repository_root(workspace)) is None:
            raise Conflict(f"{workspace} is not in a git repository")
        self.store, self.workspace, self.root, self.env = store, workspace, root, users_environment(variables)
        self.env["PATH"] = path_without_work(self.env.get("PATH"), root)
        self.prefix = "".join(f"{part}/" for part in workspace.relative_to(root).parts)
        self.options = _as_options(_INERT)
        self.settings = dict(each.partition("\n")[::2] for each in split_paths(self.git("config", "-z", "--list")))
        self.options += _as_options(list(_switched_off(self.settings)))

    def git(self, *arguments: str, stdin: bytes = b"", cwd: Path | None = None, **env: str) -> bytes:
        return run_git(
            *self.options,
            *arguments,
            cwd=cwd or self.root,
            base_env=self.env,
            env=env,
            stdin=stdin,
            timeout=_TIMEOUT_SECONDS,
        )

    def word(self, *arguments: str) -> str:
        return os.fsdecode(self.git(*arguments)).removesuffix("\n")

    def tip_of(self, branch: str) -> str | None:
        with contextlib.suppress(GitError):
            return self.word("show-ref", "--verify", "--hash", f"refs/heads/{branch}")
        return None

    def common_ancestor(self, one: str, other: str) -> str | None:
        with contextlib.suppress(GitError):
            return one if one == other else self.word("merge-base", one, other)
        return None

    def last_commit_before(self, moment: datetime, tip: str) -> str | None:
        return (
            self.word("rev-list", "-1", "--first-parent", f"--before=@{int(moment.timestamp())} +0000", tip, "--")
            or None
        )

    def has_change(self, tip: str, old: str, new: str) -> bool:
        """Whether `tip` has all of the change between two commits, however it came there."""
        if tip in (old, new):
            return tip == new
        before, now, after = map(self._imported, (old, tip, new))
        merge = merge_trees(self.store, before, now, after)
        return merge.tree == now and not merge.clashes

    def commits(self, tip: str, *without: str) -> list[Commit]:
        """List the commits that only `tip` has, newest first."""
        return self._listed(f"--max-count={_MAX_COMMITS_READ}", tip, "--not", *without)

    def commit_named(self, revision: str) -> Commit:
        with contextlib.suppress(GitError, IndexError):
            return self._listed("--max-count=1", "--end-of-options", f"{revision}^{{commit}}")[0]
        raise InvalidInput(f"{self.root} has no commit `{revision}`")

    def _listed(self, *which: str) -> list[Commit]:
        form = f"--format=%H%x00%T%x00%s%x00%(trailers:key={RECEIPT_TRAILER},valueonly,unfold,separator=%x20)"
        asked = ("rev-list", "--no-commit-header", "--encoding=UTF-8", form, *which)
        return [Commit(*line.split("\0")) for line in printable(self.word(*asked, "--")).split("\n") if line]

    def versions_written(self, tip: str, since: str) -> set[str]:
        """Return the blobs that the commits after `since` wrote."""
        commits = self.git("rev-list", f"--max-count={_MAX_COMMITS_READ}", tip, "--not", since, "--")
        listed = self.git("diff-tree", "--stdin", "-r", "--no-renames", "--no-commit-id", stdin=commits)
        return {line.split()[3].decode() for line in listed.splitlines() if line.startswith(b":")}

    def snapshot_of(self, commit: str, like: str) -> str:
        """Return the workspace's files in a commit, as a checkout has them. `like` is a snapshot of such a checkout."""
        store = self.store
        tree = self._imported(commit)
        tree = store.edit(tree, converted_on_checkout(store, store.changes(tree, like)))
        if not (newer := [each.path for each in store.changes(like, tree) if each.new]):
            return tree
        with self._scratch(commit) as scratch:
            known = set(split_paths(scratch.git("ls-files", "-z")))  # which leaves out the files of submodules
            paths = join_paths(path for path in newer if path in known)
            scratch.git("checkout-index", "-z", "--stdin", stdin=paths)
            store.git("read-tree", tree, index=scratch.own_index)
            store.git("update-index", "-z", "--stdin", work=scratch.folder, index=scratch.own_index, stdin=paths)
            return store.git("write-tree", index=scratch.own_index).decode().strip()

    def _imported(self, commit: str) -> str:
        """Bring a commit's files into the store. A partial clone first fetches what it lacks of them."""
        if any(key.endswith(".promisor") or key == "extensions.partialclone" for key in self.settings):
            listing = ("rev-list", "--objects", "--no-object-names", "--missing=print", "--no-walk", commit, "--")
            while missing := re.findall(rb"(?m)^\?(\w+\n)", self.git(*listing)):
                self.git("pack-objects", "-q", "--stdout", "--window=0", stdin=b"".join(missing))
        return import_tree(self.store, self.workspace, commit)

    def tree_with(self, commit: str, changes: Sequence[Change]) -> str:
        """Write the tree of a commit with these changes, as `git add` would take them."""
        written = {each.path: each.new for each in changes if each.new}
        with self._scratch(commit) as scratch:
            self.store.stage(scratch.own_index, written)
            self.store.git("checkout-index", "--all", work=scratch.folder, index=scratch.own_index)
            self._require_plain_files(scratch, commit, changes)
            removed = join_paths(each.path for each in changes if not each.new)
            scratch.git("update-index", "--force-remove", "-z", "--stdin", stdin=removed)
            scratch.git("update-index", "--add", "-z", "--stdin", stdin=join_paths(written))
            if refused := written.keys() - set(split_paths(scratch.git("ls-files", "-z"))):  # git only warns
                raise Conflict(f"git takes no file named {some(refused)}")
            return scratch.git("write-tree").decode().strip()

    def _require_plain_files(self, scratch: "_Scratch", commit: str, changes: Sequence[Change]) -> None:
        """Raise if a change is in a submodule, needs a filter, or would replace a file that its task never saw."""
        entries: Mapping[str, Entry] = parse_listing(self.git("ls-tree", "-r", "-z", commit, cwd=self.workspace))
        modules = tuple(f"{path}/" for path, entry in entries.items() if entry.mode == SUBMODULE)
        cure = "use `keryx apply`, and commit it yourself"
        if inside := [each.path for each in changes if f"{each.path}/".startswith(modules)]:
            raise Conflict(f"it changes {some(inside)} in a submodule; {cure}")
        if unseen := [each.path for each in changes if each.old is None and each.path in entries]:
            raise Conflict(f"it adds {some(unseen)}, where the branch has a hidden file")
        paths = join_paths(each.path for each in changes if each.new)
        fields = split_paths(scratch.git("check-attr", "-z", "--stdin", "filter", stdin=paths))
        if filtered := [
            path for path, name in zip(fields[::3], fields[2::3], strict=True) if name not in ("unspecified", "unset")
        ]:
            raise Conflict(f"{some(filtered)} needs a git filter, such as that of LFS, and Keryx runs none; {cure}")

    def commit(self, tree: str, parent: str, message: str) -> str:
        """Write a commit with the user's identity, signed if theirs are."""
        signs = self.word("config", "--type=bool", "--default=false", "commit.gpgSign") == "true"
        try:
            self.git("var", "GIT_AUTHOR_IDENT")
        except GitError:
            raise InvalidInput(
                "git does not know who you are; set user.name and user.email with `git config`"
            ) from None
        asked = ("-c", "i18n.commitEncoding=UTF-8", "commit-tree", *["-S"] * signs, "-p", parent, tree)
        return self.git(*asked, stdin=message.encode()).decode().strip()

    @contextlib.contextmanager
    def _scratch(self, commit: str) -> Iterator["_Scratch"]:
        with tempfile.TemporaryDirectory(dir=self.store.folder) as folder:
            scratch = _Scratch(self, Path(folder))
            scratch.git("read-tree", commit)
            yield scratch


class _Scratch:
    """An empty work tree and an index for the repository, so that git converts files without touching the user's."""

    def __init__(self, repository: Repository, root: Path) -> None:
        self._repository, self.folder, self.own_index = repository, root / "work" / repository.prefix, root / "own"
        self.folder.mkdir(parents=True)
        git_dir = repository.word("rev-parse", "--absolute-git-dir")
        self._env = {"GIT_DIR": git_dir, "GIT_WORK_TREE": str(root / "work"), "GIT_INDEX_FILE": str(root / "index")}

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self._repository.git(*_as_options(_PLAIN_FILES), *arguments, stdin=stdin, cwd=self.folder, **self._env)


def _switched_off(settings: Mapping[str, str]) -> Iterator[str]:
    """Yield the settings that turn off each filter, and each hook that the config defines."""
    for key in settings:
        if program := re.fullmatch(r"(filter\..+)\.(clean|smudge|process)", key):
            yield from (f"{key}=", f"{program[1]}.required=false")
        elif hook := re.fullmatch(r"(hook\..+)\.command", key):
            yield f"{hook[1]}.enabled=false"


def _as_options(settings: Sequence[str]) -> list[str]:
    return [word for each in settings for word in ("-c", each)]
