"""Joining results that were made side by side. Commits record who built on what, so git finds the common past."""

from collections.abc import Sequence

from keryx.model.errors import Unavailable
from keryx.model.snapshot import Clash, Entry, Version
from keryx.snapshots._git import GitError, split_paths
from keryx.snapshots._store import SnapshotStore


def version_of(store: SnapshotStore, tree: str, parents: Sequence[Version] = ()) -> Version:
    """The same arguments give the same commit, so none needs to be stored."""
    if [parent.tree for parent in parents] == [tree]:
        return parents[0]
    after = [word for parent in parents for word in ("-p", parent.commit)]
    return Version(commit=store.git("commit-tree", "-m", "-", *after, tree).decode().strip(), tree=tree)


def merge(store: SnapshotStore, ours: Version, theirs: Version) -> tuple[Version, tuple[Clash, ...]]:
    """Where the two clash, the merged files hold both sides between git's markers."""
    if ours == theirs:
        return ours, ()
    command = ("-c", "merge.directoryRenames=false", "merge-tree", "--write-tree", "--no-messages", "-z")
    try:
        fields = split_paths(store.git(*command, ours.commit, theirs.commit, also_fine=1))
    except GitError as error:
        raise Unavailable(f"parallel steps cannot be merged, which needs git 2.38 or later ({error})") from None
    if not fields:
        raise GitError(f"git cannot merge {ours.commit} and {theirs.commit}")
    stages: dict[str, dict[str, Entry]] = {}
    for summary, path in (field.split("\t", 1) for field in fields[1:] if field):
        mode, oid, stage = summary.split()
        stages.setdefault(path, {})[stage] = Entry(mode, oid)
    return version_of(store, fields[0], [ours, theirs]), tuple(_clash(path, each) for path, each in stages.items())


def _clash(path: str, stages: dict[str, Entry]) -> Clash:
    base, ours, theirs = (stages[stage].oid if stage in stages else None for stage in "123")
    of_modes = base is None and len({entry.mode for entry in stages.values()}) > 1
    return Clash(path=path, base=base, ours=ours, theirs=theirs, of_modes=of_modes)
