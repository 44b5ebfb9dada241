import itertools
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from keryx.core.errors import Conflict
from keryx.snapshots.apply import make_edits, plan_edits
from keryx.snapshots.capture import capture_base
from keryx.snapshots.replace import recover_replacement
from keryx.snapshots.working_copy import CopyMode, WorkingCopy
from tests.support.machine import write_files

LINES = "".join(f"{number}\n" for number in range(10))


@pytest.fixture
def project(tmp_path):
    return write_files(tmp_path / "p", {"text": LINES, "old/gone": "", "file": ""})


@pytest.fixture
def copy(store, project, tmp_path):
    copy = WorkingCopy(store, tmp_path / "copy", capture_base(store, project), CopyMode(isolated=False, overlays=False))
    copy.fill(copy.base.tree)
    return copy


@pytest.fixture
def apply(store, project, tmp_path):
    return lambda *trees: make_edits(
        store, project, plan_edits(store, project, *trees), Path(tempfile.mkdtemp(dir=tmp_path))
    )


def listing(folder):
    """Everything in it, Keryx's own temporary files included."""
    return {
        str(each.relative_to(folder)): (each.lstat().st_mode, each.is_file() and each.read_bytes())
        for each in folder.rglob("*")
    }


def with_every_kind_of_change(copy):
    write_files(copy.folder, {"old/gone": None, "file": None, "text": "changed", "new/deep/one": "1", "new/two": "2"})
    (copy.folder / "old").rmdir()
    write_files(copy.folder, {"file/inner": "x", "old": "a file now", "z": "last"})
    return copy.capture()


def test_every_kind_of_change_is_applied_once(store, project, copy, apply):
    write_files(copy.folder, {"old/gone": None, "file": None, "run": b"\x00\xff"})
    write_files(copy.folder, {"file/inner": "x"})
    (copy.folder / "run").chmod(0o755)
    (copy.folder / "link").symlink_to("text")
    result = copy.capture()
    assert apply(copy.base.tree, result) == ["file", "file/inner", "link", "old/gone", "run"]
    assert capture_base(store, project).tree == result and not (project / "old").exists()
    assert apply(copy.base.tree, result) == []


def test_the_users_later_edit_elsewhere_in_a_file_is_kept(store, project, copy, apply):
    write_files(copy.folder, {"text": LINES.replace("1", "agent")})
    write_files(project, {"text": LINES.replace("8", "user")})
    apply(copy.base.tree, copy.capture())
    assert (project / "text").read_text() == LINES.replace("1", "agent").replace("8", "user")


@pytest.mark.parametrize(
    ("agent", "user"),
    [
        ({"text": LINES.replace("1", "agent")}, {"text": LINES.replace("1", "user")}),
        ({"text": None}, {"text": "edited"}),
        ({"text": "edited"}, {"text": None}),
        ({"new": "agent"}, {"new": "user"}),
        ({"new": "agent"}, {"new/inner": "user"}),
    ],
)
def test_a_conflict_writes_nothing(store, project, copy, apply, agent, user):
    write_files(copy.folder, agent | {"a-harmless": ""})
    before = capture_base(store, write_files(project, user)).tree
    with pytest.raises(Conflict, match=next(iter(agent))):
        apply(copy.base.tree, copy.capture())
    assert capture_base(store, project).tree == before


def test_nothing_is_written_through_a_link(store, project, copy, apply, tmp_path):
    (tmp_path / "outside").mkdir()
    write_files(copy.folder, {"new/f": "x"})
    (project / "new").symlink_to(tmp_path / "outside")
    with pytest.raises(Conflict):
        apply(copy.base.tree, copy.capture())
    assert not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize("undone", [False, True])
def test_a_later_result_is_applied_whole_whether_or_not_the_earlier_one_was_undone(store, project, copy, apply, undone):
    write_files(copy.folder, {"text": "first", "file": "first", "dropped": ""})
    earlier = copy.capture()
    if not undone:
        apply(copy.base.tree, earlier)
    write_files(copy.folder, {"text": "second", "dropped": None})
    apply(copy.base.tree, later := copy.capture(), earlier)
    assert capture_base(store, project).tree == later


def test_modes_and_owners_are_kept_and_a_new_file_is_its_folders(store, project, copy, apply):
    owner = (1234, 4321) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    for path in (project, project / "text", project / "file"):
        os.chown(path, *owner)
    (project / "text").chmod(0o460)
    (project / "file").chmod(0o640)
    write_files(copy.folder, {"text": "changed", "new/one": ""})
    (copy.folder / "file").chmod(0o755)
    apply(copy.base.tree, copy.capture())
    found = {name: (project / name).stat() for name in ("text", "file", "new", "new/one")}
    assert {(each.st_uid, each.st_gid) for each in found.values()} == {owner}
    assert [stat.S_IMODE(found[name].st_mode) for name in ("text", "file")] == [0o460, 0o750]


def test_an_edit_that_the_user_makes_during_the_apply_stops_it(store, project, copy, apply, monkeypatch):
    result, read_many = with_every_kind_of_change(copy), store.read_many

    def edit_and_read(oids):
        (project / "text").write_text("saved just now")
        return read_many(oids)

    monkeypatch.setattr(store, "read_many", edit_and_read)
    before = listing(project)
    with pytest.raises(Conflict, match="nothing was applied: text changed meanwhile"):
        apply(copy.base.tree, result)
    assert listing(project) == before | {"text": (before["text"][0], b"saved just now")}


KILLED_AT_A_STEP = """
import os, sys
from pathlib import Path
from keryx.snapshots.apply import make_edits, plan_edits
from keryx.snapshots.store import SnapshotStore
store, project, base, result, log, left = sys.argv[1:]
left = int(left)
def die(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.utime") and (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
store = SnapshotStore(Path(store))
sys.addaudithook(die)
make_edits(store, Path(project), plan_edits(store, Path(project), base, result), Path(log))
"""


def killed_apply(store, project, trees, log, steps):
    log.mkdir()
    arguments = map(str, (store.folder, project, *trees, log, steps))
    return subprocess.run([sys.executable, "-c", KILLED_AT_A_STEP, *arguments]).returncode


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_all_or_nothing(store, project, copy, apply, tmp_path):
    trees, before, outcomes = (copy.base.tree, with_every_kind_of_change(copy)), listing(project), set()
    for steps in itertools.count():
        status = killed_apply(store, project, trees, log := tmp_path / f"log{steps}", steps)
        outcomes.add((status, is_done := recover_replacement(project, log)))
        if is_done:
            assert capture_base(store, project).tree == trees[1] and not list(project.rglob(".keryx*"))
            apply(*reversed(trees))
        assert listing(project) == before
        if status == 0:
            break
    assert outcomes == {(-9, False), (-9, True), (0, True)}


@pytest.mark.slow
def test_undoing_a_killed_apply_keeps_what_the_user_wrote_since(store, project, copy, tmp_path):
    trees, before = (copy.base.tree, with_every_kind_of_change(copy)), listing(project)
    for steps in itertools.count():
        killed_apply(store, project, trees, log := tmp_path / f"log{steps}", steps)
        if (project / "text").exists() and (project / "text").read_text() == "changed":
            break
        recover_replacement(project, log)
    write_files(project, {"text": "mine", "new/two": "mine too"})
    assert not recover_replacement(project, log)
    after = listing(project)
    assert (after["text"][1], after["new/two"][1]) == (b"mine", b"mine too")
    assert all(after[name] == before[name] for name in ("file", "old/gone")) and "z" not in after


def as_a_user_with_a_small_disk(script, *arguments):
    """Without root's power to write anywhere, and with 64 KB of room at /mnt."""
    sandbox = ["bwrap", "--dev-bind", "/", "/", "--cap-drop", "ALL", "--size", "65536", "--tmpfs", "/mnt"]
    done = subprocess.run(
        [*sandbox, sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    return done.stdout.strip() or done.stderr


REFUSED = """
import shutil, sys, tempfile
from pathlib import Path
from keryx.core.errors import KeryxError
from keryx.snapshots.apply import make_edits, plan_edits
from keryx.snapshots.store import SnapshotStore
store, project, base, result = sys.argv[1:]
project = shutil.copytree(project, Path("/mnt/p"))
look = lambda: {each: each.is_file() and each.read_bytes() for each in project.rglob("*")}
before = look()
try:
    snapshots = SnapshotStore(Path(store))
    make_edits(snapshots, project, plan_edits(snapshots, project, base, result), Path(tempfile.mkdtemp(dir=store)))
except KeryxError as error:
    print(error.code, error, look() == before)
"""


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"old/gone": "edited"}, "conflict nothing was applied: cannot write old/gone (Permission denied)"),
        ({"old/gone": None}, "conflict nothing was applied: cannot delete old/gone (Permission denied)"),
        ({"new/big": "x" * 99_000}, "unavailable nothing was applied: cannot write new/big (No space left on device)"),
    ],
)
def test_a_file_that_cannot_be_written_is_named_and_nothing_changes(store, project, copy, change, said):
    write_files(copy.folder, {"file": None, "a": "new", "text": "changed"} | change)
    (project / "old").chmod(0o555)
    assert as_a_user_with_a_small_disk(REFUSED, store.folder, project, copy.base.tree, copy.capture()) == f"{said} True"
