"""Taking a commit of the user's repository as the base, and the working tree as the result."""

import contextlib
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from keryx.core.errors import InvalidInput
from keryx.snapshots.capture import save_rules, scan_result
from keryx.snapshots.git import GitError, ask_repository, run_git
from keryx.snapshots.ignore_rules import flatten, is_rule_file, literal, outer_rules, repository_root
from keryx.snapshots.ignored_files import with_environment
from keryx.snapshots.records import SUBMODULE, Base, Change, Entry
from keryx.snapshots.store import EMPTY_TREE, SnapshotStore, parse_listing

_MANY_OBJECTS = 100
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\n")


def base_from_revision(
    store: SnapshotStore, workspace: Path, revision: str, leave_out: Sequence[Path] = ()
) -> tuple[Base, str]:
    """Snapshot `revision` as the base and the working tree as the result. `leave_out` is ignored unless committed.

    For a branch, the base is the commit at which the work left it.
    """
    if repository_root(workspace) is None:
        raise InvalidInput(f"{workspace} is not in a git repository, so there is no base to compare it with")
    try:
        commit = ask_repository(workspace, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except GitError:
        raise InvalidInput(f"unknown base `{revision}` in {workspace}; in a shallow clone, fetch it first") from None
    tree = import_tree(store, workspace, _starting_point(workspace, revision, commit.decode().strip()))
    rule_files = {path: entry.oid for path, entry in store.entries(tree).items() if is_rule_file(path)}
    texts = store.read_many(rule_files.values())
    # .git/info/exclude is left out: whoever made the change could have written it.
    rules = outer_rules(workspace, with_private_excludes=False)
    rules += [f"/{name}" for name in (".env", ".env.local", ".envrc") if (workspace / name).exists()]
    rules += flatten({path: texts.get(oid, b"") for path, oid in rule_files.items()})
    venvs = [found.parent.name for found in workspace.glob("*/pyvenv.cfg") if (found.parent / "bin/python").exists()]
    rules += map(literal, venvs)
    left_out = [str(path.relative_to(workspace)) for path in leave_out if path.is_relative_to(workspace)]
    rules += map(literal, left_out)
    base = Base(workspace=str(workspace), tree=tree, ignore_rules=save_rules(store, rules))
    result, ignored = scan_result(store, workspace, base, None, list_ignored=True)
    tree = store.edit(tree, converted_on_checkout(store, store.changes(tree, result)))
    return with_environment(base.changed(tree=tree), [path for path in ignored if path not in left_out]), result


def _starting_point(workspace: Path, revision: str, commit: str) -> str:
    """Return the merge base with a branch, which may have moved on. A commit or a tag stands for itself."""
    name = ask_repository(workspace, "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", revision)
    if name.startswith((b"refs/heads/", b"refs/remotes/")):
        for heads in (("HEAD", "MERGE_HEAD"), ("HEAD",)):  # during a merge, the working tree has the work of both
            with contextlib.suppress(GitError):
                return ask_repository(workspace, "merge-base", commit, *heads).decode().strip()
    return commit  # also where a shallow clone lacks the history


def import_tree(store: SnapshotStore, folder: Path, commit: str) -> str:
    """Bring in what `commit` has at `folder`, with the files of its submodules."""
    try:
        tree = ask_repository(folder, "rev-parse", "--verify", f"{commit}:./").decode().strip()
    except GitError:
        return EMPTY_TREE  # the folder is new
    if len(tree) != len(EMPTY_TREE):
        raise InvalidInput(f"{folder} is a SHA-256 repository, whose commits Keryx cannot read")
    if not store.has(tree):
        objects = ask_repository(folder, "rev-list", "--objects", "--no-object-names", tree)
        answers = store.git("cat-file", "--batch-check=%(objectname)", stdin=objects).splitlines()
        missing = [line.split()[0] + b"\n" for line in answers if line.endswith(b" missing")]
        pack = ask_repository(folder, "pack-objects", "-q", "--stdout", "--window=0", stdin=b"".join(missing))
        store.git(
            *(("index-pack", "--stdin") if len(missing) > _MANY_OBJECTS else ("unpack-objects", "-q")), stdin=pack
        )
    edits: dict[str, Entry | None] = {}
    for path, entry in parse_listing(store.git("ls-tree", "-r", "-z", tree)).items():
        if entry.mode == SUBMODULE:
            edits[path] = None
            if (folder / path / ".git").exists():
                files = store.entries(import_tree(store, folder / path, entry.oid))
                edits |= {f"{path}/{inner}": file for inner, file in files.items()}
    return store.edit(tree, edits)


def converted_on_checkout(store: SnapshotStore, changes: list[Change]) -> dict[str, Entry | None]:
    """Find the files that differ from the commit only by line ends or Git LFS, in their checked-out form."""
    pairs = {path: (old, new) for path, old, new in changes if old and new and old.mode == new.mode}
    blobs = store.read_many(entry.oid for pair in pairs.values() for entry in pair)
    converted: dict[str, Entry | None] = {}
    for path, (old, new) in pairs.items():
        before, after = blobs.get(old.oid), blobs.get(new.oid)
        if before and (pointer := _LFS_POINTER.match(before)):
            if hashlib.sha256(store.read(new.oid)).hexdigest() == pointer[1].decode():
                converted[path] = new
        elif (
            before and after and after.count(b"\n") == after.count(b"\r\n") and after.replace(b"\r\n", b"\n") == before
        ):
            converted[path] = new
    return converted


def has_commit(store: SnapshotStore, folders: list[Path], name: str) -> bool | None:
    """Whether one of these checkouts has the commit. None if that cannot be told."""
    roots = [repository_root(folder) for folder in folders]
    if (
        not re.fullmatch(r"[0-9a-f]{7,40}", name)
        or not roots
        or not all(root and (root / ".git").is_dir() for root in roots)
    ):
        return None
    # Only their objects are read, through our own git directory.
    objects = ":".join(f"{root}/.git/objects" for root in roots)
    env = {"GIT_DIR": str(store.folder / "store.git"), "GIT_ALTERNATE_OBJECT_DIRECTORIES": objects}
    try:
        answer = run_git("cat-file", "--batch-check", cwd=store.folder, env=env, stdin=name.encode(), timeout=5)
    except GitError:
        return None
    return not answer.endswith(b" missing\n")
