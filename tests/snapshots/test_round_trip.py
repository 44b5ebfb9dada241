"""Any tree goes through snapshot, diff and apply unchanged."""

import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keryx.core.home import Home
from keryx.snapshots import kept_copies
from keryx.snapshots.apply import make_edits, plan_edits
from keryx.snapshots.capture import capture_base
from keryx.snapshots.inventory import shows_every_write
from keryx.snapshots.records import Entry
from keryx.snapshots.store import SnapshotStore
from keryx.snapshots.working_copy import CopyMode, WorkingCopy
from tests.support.machine import require

pytestmark = pytest.mark.slow

NAMES = st.sampled_from(["a", "b", "-x", "s p", "n\nl", "*", ":c", "\u00e9", "\udce9", '"q', "\\", ".gitattributes"])
CONTENTS = st.sampled_from([b"", b"x", b"a\r\nb", b"\xe9\n", b"\0\xff", b"* text=auto eol=crlf\n"]) | st.binary()
FILES = st.tuples(st.sampled_from(["file", "program"]), CONTENTS) | st.tuples(st.just("link"), st.just(b"../a"))
TREES = st.recursive(
    st.dictionaries(NAMES, FILES, min_size=1, max_size=4),
    lambda inner: st.dictionaries(NAMES, FILES | inner, min_size=1, max_size=3),
    max_leaves=4,
)


def write(folder, tree):
    folder.mkdir(exist_ok=True)
    for name, entry in tree.items():
        if isinstance(entry, dict):
            write(folder / name, entry)
        elif entry[0] == "link":
            (folder / name).symlink_to(os.fsdecode(entry[1]))
        else:
            (folder / name).write_bytes(entry[1])
            (folder / name).chmod(0o755 if entry[0] == "program" else 0o644)
    return folder


def read(path):
    if path.is_symlink():
        return "link", bytes(path.readlink())
    if path.is_dir():
        return {each.name: read(each) for each in path.iterdir() if each.name != ".git"}
    return "program" if path.stat().st_mode & 0o100 else "file", path.read_bytes()


@settings(max_examples=40)
@given(
    before=TREES,
    edits=st.dictionaries(st.lists(NAMES | st.just(".git"), min_size=1, max_size=3).map("/".join), st.booleans()),
)
def test_an_edit_of_a_tree_gives_what_an_index_would(before, edits):
    with tempfile.TemporaryDirectory() as name:
        store, index = SnapshotStore(Path(name)), Path(name, "index")
        tree, new = capture_base(store, write(Path(name, "project"), before)).tree, Entry("100755", store.write(b"new"))
        edits = {path: new if is_added else None for path, is_added in edits.items()}
        edits |= dict.fromkeys(list(store.entries(tree))[1:])
        store.git("read-tree", tree, index=index)
        store.stage(index, edits)
        assert store.edit(tree, edits) == store.git("write-tree", index=index).decode().strip()


@settings(max_examples=25)
@given(trees=st.lists(TREES, min_size=2, max_size=3), left=TREES)
def test_a_kept_checkout_becomes_any_tree_whatever_was_left_in_it(trees, left):
    with tempfile.TemporaryDirectory() as name, mock.patch.object(kept_copies, "MIN_FILES", 1):
        home = Home(Path(name))
        store = SnapshotStore(home.folder("snapshots"))
        require(not shows_every_write(home.root) and "checkouts are not kept on this disk")
        for number, tree in enumerate(trees):
            base = capture_base(store, write(home.root / f"project-{number}", tree)).changed(workspace="/project")
            with home.scratch("test-") as root:
                copy = WorkingCopy(store, root, base, CopyMode(True, False), kept_copies.KeptCopies(home, "checks"))
                copy.fill(base.tree)
                assert read(copy.folder) == tree and copy.capture() == base.tree
                assert (root / kept_copies.TRASH).exists() == bool(number)  # it was not written anew
                for each in write(root / "left", left).iterdir():
                    if os.path.lexists(old := copy.folder / each.name):
                        old.rename(root / f"old-{each.name}")
                    each.rename(old)
                copy.put_back()


@settings(max_examples=40)
@given(before=TREES, after=TREES, is_large=st.booleans())
def test_any_tree_becomes_any_other(before, after, is_large):
    after |= {f"z{number}": ("file", b"page %d" % number) for number in range(101 * is_large)}
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "store").mkdir()
        store, project = SnapshotStore(root / "store"), write(root / "project", before)
        copy = WorkingCopy(store, root / "copy", capture_base(store, project), CopyMode(isolated=False, overlays=False))
        copy.fill(copy.base.tree)
        assert read(copy.folder) == before
        copy.folder.rename(root / "old")
        write(copy.folder, after)
        (root / "log").mkdir()
        make_edits(store, project, plan_edits(store, project, copy.base.tree, result := copy.capture()), root / "log")
        assert read(project) == after
        with (root / "patch").open("wb") as patch:
            store.write_patch(copy.base.tree, result, patch, exact=True)
        # The copy's repository turns attributes off, as a patch is of the bytes on disk.
        subprocess.run(
            ["git", "apply", "--allow-empty", "--whitespace=nowarn", "../patch"], cwd=root / "old", check=True
        )
        assert read(root / "old") == after
