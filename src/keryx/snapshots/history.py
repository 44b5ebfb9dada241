"""Deciding whether copies of a base get the project's git history, and saying why not."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from keryx.core.errors import TooLarge
from keryx.core.files import matcher, read_untrusted
from keryx.core.records import printable
from keryx.snapshots.capture import ignored_among
from keryx.snapshots.git import GitError, ask_repository
from keryx.snapshots.history_packs import Packer, Source, find_view, folder_for
from keryx.snapshots.ignore_rules import repository_root
from keryx.snapshots.ignored_files import files_below, has_secret_path
from keryx.snapshots.records import Base, History
from keryx.snapshots.store import EMPTY_TREE, SnapshotStore, blob_id, folder_lock

_COMMON_NAMES = {"__init__.py", "conftest.py"}
_MAX_SECRET_BYTES = 1 << 20
_MAX_FILES_OF_A_FOLDER = 200
_TRUNKS = ("refs/remotes/origin/main", "refs/remotes/origin/master")
_MAX_SHALLOW_BYTES = 16 << 20


def with_history(
    store: SnapshotStore,
    base: Base,
    hidden_tree: str | None,
    hidden: Sequence[str] = (),
    shared: Sequence[str] = (),
    commit: str = "HEAD",
) -> Base:
    """Give a base the history of a commit of its workspace, or the reason why it has none.

    `hidden_tree` holds the files that were taken out of the base. `hidden` and `shared` are the project's globs.
    """
    if base.workspace is None or (top := repository_root(Path(base.workspace))) is None:
        return base
    try:
        if (source := _read_repository(top, commit)) is None:
            return base
        if len(source.head) == len(EMPTY_TREE):
            base = base.changed(history=History(commit=source.head, branch=source.branch))
        if str(top) != base.workspace:
            return _without(base, "the workspace is only a part of its repository")
        if len(source.head) != len(EMPTY_TREE):
            return _without(base, "Keryx cannot read that of a SHA-256 repository")
        folder = folder_for(store, source)
        with folder_lock(store, folder), tempfile.TemporaryDirectory(dir=store.folder) as scratch:
            packer = Packer(folder, source, Path(scratch))
            files = packer.files()
            if hidden_tree and _has_hidden(store, base, files, hidden_tree, hidden):
                return _without(base, "it holds a hidden file")
            if path := _first_withheld(store, base, files, shared):
                return _without(base, f"it holds {printable(path)}, which is withheld unless `share` names it")
            return base.changed(history=packer.publish())
    except TooLarge as error:
        return _without(base, str(error))
    except GitError:  # its words could name a hidden file
        return _without(base, "git cannot read all of its commits and trees, as in a treeless or damaged clone")


def why_no_history(store: SnapshotStore, base: Base) -> str | None:
    """Say why copies that are made here lack a history which the workspace has."""
    if base.history is None or find_view(store, base.history):
        return None
    return base.history.left_out or "it was packed on another machine, or has been removed from Keryx's home"


def history_shown(store: SnapshotStore, base: Base) -> list[str]:
    """Return what identifies the commits and tags that copies made here show, for a cache's key."""
    return [base.history.model_dump_json(exclude={"branch"})] if base.history and find_view(store, base.history) else []


def for_a_satellite(base: Base) -> Base:
    """Return a base without its history and the names of its withheld files."""
    return base.changed(history=base.history and History(left_out="satellites get none"), withheld=())


def _without(base: Base, reason: str) -> Base:
    commit, branch = (base.history.commit, base.history.branch) if base.history else (None, None)
    return base.changed(history=History(commit=commit, branch=branch, left_out=reason))


def _read_repository(top: Path, commit: str) -> Source | None:
    """Read a commit and the tags. Returns None where there is no commit yet, or `.git` is not a repository."""
    env = {"GIT_DIR": str(top / ".git")}  # or git would look for one further up
    try:
        asked = ("--path-format=absolute", "--git-common-dir", f"{commit}^{{commit}}", "--symbolic-full-name", "HEAD")
        common, head, ref, _, _ = os.fsdecode(ask_repository(top, "rev-parse", *asked, "--", env=env)).rsplit("\n", 4)
    except GitError:
        return None
    listed = os.fsdecode(ask_repository(top, "for-each-ref", "--format=%(refname) %(objectname)", "refs/tags", env=env))
    tags = dict(line.split(" ") for line in listed.split("\n")[:-1] if printable(line) == line)
    # Tools such as diff-cover compare with these. Each is put where HEAD's history leaves it, which shows nothing more.
    for trunk in (
        ask_repository(top, "for-each-ref", "--format=%(refname)", *_TRUNKS, env=env).decode(errors="replace").split()
    ):
        with contextlib.suppress(GitError):  # they have no commit in common
            tags[trunk] = ask_repository(top, "merge-base", head, trunk, env=env).decode().strip()
    shallow = re.findall(rb"[0-9a-f]{40}", read_untrusted(Path(common), "shallow", _MAX_SHALLOW_BYTES) or b"")
    branch = printable(ref.removeprefix("refs/heads/")) if ref.startswith("refs/heads/") else None
    return Source(Path(common, "objects"), head, tags, tuple(sorted(map(bytes.decode, shallow))), branch)


def _has_hidden(
    store: SnapshotStore, base: Base, files: Mapping[str, str], hidden_tree: str, globs: Sequence[str]
) -> bool:
    """Whether the history has a hidden file: at its path, with its content, or by its name at a path that is gone."""
    hidden, visible, is_hidden = store.entries(hidden_tree), store.entries(base.tree), matcher(globs)
    names = {path.rpartition("/")[2] for path in hidden} - _COMMON_NAMES
    gone = files.keys() - visible.keys()
    if any(path in hidden or path.rpartition("/")[2] in names or is_hidden(path) for path in gone):
        return True
    contents = {entry.oid for entry in hidden.values()} - _known_contents(store, base)
    return any(not contents.isdisjoint(versions.split()) for versions in files.values())


def _first_withheld(store: SnapshotStore, base: Base, files: Mapping[str, str], shared: Sequence[str]) -> str | None:
    """Find a path of the history that is withheld today, that would be if it existed, or that held a withheld secret.

    An older version of a visible file does not count: a `.env` is often an old copy of `.env.example`.
    """
    gone = sorted(files.keys() - store.entries(base.tree).keys())
    if not gone:
        return None
    withheld, is_shared = set(base.withheld), matcher(shared)
    # A folder is withheld whole if only ignored files are left in it, though it may once have held source.
    inside = {path for path in gone if not withheld.isdisjoint(itertools.accumulate(path.split("/"), "{}/{}".format))}
    private = inside.union(path for path in gone if has_secret_path(path) and not is_shared(path))
    if found := withheld.intersection(gone) or ignored_among(store, base, private):
        return min(found)
    secrets = _withheld_secrets(Path(base.workspace or "/"), base.withheld)
    unknown = secrets.keys() - _known_contents(store, base)
    return next((secrets[oid] for path in gone for oid in unknown.intersection(files[path].split())), None)


def _withheld_secrets(workspace: Path, withheld: Collection[str]) -> dict[str, str]:
    """Map the blob id of each withheld file that has a secret's name to its path."""
    paths = (each for top in withheld for each in itertools.islice(files_below(workspace, top), _MAX_FILES_OF_A_FOLDER))
    contents = ((path, read_untrusted(workspace, path, _MAX_SECRET_BYTES)) for path in paths if has_secret_path(path))
    return {blob_id(content): path for path, content in contents if content}


def _known_contents(store: SnapshotStore, base: Base) -> set[str]:
    return {blob_id(b""), *(entry.oid for entry in store.entries(base.tree).values())}
