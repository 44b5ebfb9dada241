import gzip
import io
import json
import os

import pytest

from keryx.core.errors import InvalidInput, TooLarge
from keryx.snapshots.capture import capture_base
from keryx.snapshots.store import EMPTY_TREE, SnapshotStore
from keryx.snapshots.transfer import read_increment, write_increment
from tests.support.fleet import blob_id, increment
from tests.support.machine import write_files

ANY_TREE = "1" * 40


def send(source, target, old, new):
    write_increment(source, old, new, body := io.BytesIO())
    read_increment(target, old, new, io.BytesIO(body.getvalue()))


def test_every_kind_of_change_arrives(store, calc, tmp_path):
    (tmp_path / "far").mkdir()
    far, odd = SnapshotStore(tmp_path / "far"), {os.fsdecode(b"caf\xe9"): "a", 'new\nline "q" \\': "a", "é/empty": ""}
    first = capture_base(store, write_files(calc, {"becomes-a-folder": "x", "becomes-a-file/x": "y", **odd})).tree
    send(store, far, EMPTY_TREE, first)
    write_files(calc, {"becomes-a-folder": None, "becomes-a-file/x": None, "conftest.py": None})
    (calc / "becomes-a-file").rmdir()
    write_files(calc, {"becomes-a-folder/x": "x", "becomes-a-file": b"\0\n"})
    (calc / "calc.py").chmod(0o755)
    (calc / "link").symlink_to("calc.py")
    second = capture_base(store, calc).tree
    send(store, far, first, second)
    assert far.entries(second) == store.entries(second) != store.entries(first)
    assert far.read(far.entries(second)["becomes-a-file"].oid) == b"\0\n"


@pytest.mark.parametrize(
    "path", ["../a", "/etc/a", "a/../../b", "a//b", "./a", "", "a/", ".git/config", "a/.GIT/hooks/x", "a\0b"]
)
def test_a_path_outside_the_workspace_is_refused(store, path):
    with pytest.raises(InvalidInput, match="outside the workspace"):
        read_increment(store, EMPTY_TREE, ANY_TREE, io.BytesIO(increment({path: b"x"})))


def packed(listing, rest=b""):
    return gzip.compress(json.dumps(listing).encode() + b"\n" + rest)


X = ["100644", blob_id(b"x")]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "cannot be read"),
        (b"PK", "corrupt"),
        (packed([1]), "cannot be read"),
        (packed({"a": ["100644"]}), "cannot be read"),
        (gzip.compress(b"[" * 100_000), "cannot be read"),
        (packed({"\ud800": X}), "cannot be read"),
        (packed({"a": X}), "is missing"),
        (packed({}, b"more"), "more than it lists"),
        (increment({"a": b"x"}, {"a": "160000"}), "neither a file nor a link"),
        (increment({"a/" * 300 + "b": b"x"}), "too deep"),
        (increment({"a" * 256: b"x"}), "too long"),
        (increment({"a": b"/etc", "a/b": b"x"}, {"a": "120000"}), "corrupt"),
    ],
    ids=range(12),
)
def test_what_no_honest_sender_writes_is_refused(store, body, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_increment(store, EMPTY_TREE, ANY_TREE, io.BytesIO(body))


def test_a_file_past_the_limit_is_refused_before_it_is_unpacked(store):
    body = packed({"a": X}, b"%s blob %d\n" % (X[1].encode(), 10**11))
    with pytest.raises(TooLarge, match="GB"):
        read_increment(store, EMPTY_TREE, ANY_TREE, io.BytesIO(body))
