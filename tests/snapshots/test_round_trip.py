"""Any tree goes through snapshot, diff and apply unchanged."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keryx.snapshots.apply import make_edits, plan_edits
from keryx.snapshots.capture import capture_base
from keryx.snapshots.store import SnapshotStore
from keryx.snapshots.working_copy import CopyMode, WorkingCopy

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
