import pytest

from keryx.model.errors import Conflict
from keryx.snapshots import Copy, Placement, apply, capture_base
from tests.support.machine import write_files

LINES = "".join(f"{number}\n" for number in range(10))


@pytest.fixture
def project(tmp_path):
    return write_files(tmp_path / "p", {"text": LINES, "old/gone": "", "file": ""})


@pytest.fixture
def copy(store, project, tmp_path):
    copy = Copy(store, tmp_path / "copy", capture_base(store, project), Placement(isolated=False, overlays=False))
    copy.fill(copy.base.tree)
    return copy


def test_every_kind_of_change_is_applied_once(store, project, copy):
    write_files(copy.folder, {"old/gone": None, "file": None, "run": b"\x00\xff"})
    write_files(copy.folder, {"file/inner": "x"})
    (copy.folder / "run").chmod(0o755)
    (copy.folder / "link").symlink_to("text")
    result = copy.capture()
    assert apply(store, project, copy.base.tree, result) == ["file", "file/inner", "link", "old/gone", "run"]
    assert capture_base(store, project).tree == result and not (project / "old").exists()
    assert apply(store, project, copy.base.tree, result) == []


def test_the_users_later_edit_elsewhere_in_a_file_is_kept(store, project, copy):
    write_files(copy.folder, {"text": LINES.replace("1", "agent")})
    write_files(project, {"text": LINES.replace("8", "user")})
    apply(store, project, copy.base.tree, copy.capture())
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
def test_a_conflict_writes_nothing(store, project, copy, agent, user):
    write_files(copy.folder, agent | {"a-harmless": ""})
    before = capture_base(store, write_files(project, user)).tree
    with pytest.raises(Conflict, match=next(iter(agent))):
        apply(store, project, copy.base.tree, copy.capture())
    assert capture_base(store, project).tree == before


def test_nothing_is_written_through_a_link(store, project, copy, tmp_path):
    (tmp_path / "outside").mkdir()
    write_files(copy.folder, {"new/f": "x"})
    (project / "new").symlink_to(tmp_path / "outside")
    with pytest.raises(Conflict):
        apply(store, project, copy.base.tree, copy.capture())
    assert not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize("undone", [False, True])
def test_a_later_result_is_applied_whole_whether_or_not_the_earlier_one_was_undone(store, project, copy, undone):
    write_files(copy.folder, {"text": "first", "file": "first", "dropped": ""})
    earlier = copy.capture()
    if not undone:
        apply(store, project, copy.base.tree, earlier)
    write_files(copy.folder, {"text": "second", "dropped": None})
    apply(store, project, copy.base.tree, later := copy.capture(), earlier)
    assert capture_base(store, project).tree == later
