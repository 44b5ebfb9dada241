"""Real conflicts, and what is made of each way to resolve them."""

import re

import pytest

from keryx.snapshots.merge import examine_resolution, merge, version_of
from keryx.snapshots.records import Entry
from keryx.snapshots.store import EMPTY_TREE, SnapshotStore

LINES = "".join(f"line {number}\n" for number in range(1, 41))
FILE, PROGRAM, LINK = "100644", "100755", "120000"


def edited(text=LINES, **lines):
    for name, new in lines.items():
        text = text.replace(f"line {name[1:]}\n", new and f"{new}\n")
    return text


class Merge:
    """Files are text, or a mode with text. None deletes one."""

    def __init__(self, folder, base, ours, theirs):
        self.store = SnapshotStore(folder)
        root = version_of(self.store, self.tree(EMPTY_TREE, base))
        sides = [version_of(self.store, self.tree(root.tree, each), [root]) for each in (ours, theirs)]
        self.merged, self.clashes = merge(self.store, *sides)
        self.markers = rf"(?m)^[<>]{{7,}} (?:{sides[0].commit}|{sides[1].commit}).*\n|^=======\r?\n"
        assert self.clashes

    def tree(self, start, files):
        pairs = {path: (FILE, file) if isinstance(file, str) else file for path, file in files.items()}
        entries = {path: pair and Entry(pair[0], self.store.write(pair[1].encode())) for path, pair in pairs.items()}
        return self.store.edit(start, entries)

    def both_sides(self, path="f"):
        return re.sub(self.markers, "", self.store.read(self.store.entries(self.merged.tree)[path].oid).decode())

    def faults(self, **files):
        found = examine_resolution(self.store, self.merged, self.clashes, self.tree(self.merged.tree, files))
        return {name: paths for name, paths in vars(found).items() if paths}


def crlf(text):
    return text.replace("\n", "\r\n")


FOREIGN_MARKERS = f"<<<<<<< {'a' * 40}\nx\n>>>>>>> {'b' * 40}\n<<<<<<< HEAD\n{LINES}"
OF_LINES = {
    "one hunk": (LINES, edited(l9="left"), edited(l9="right")),
    "several hunks": (LINES, edited(l1="a", l10="b", l20="clean", l40="c"), edited(l1="x", l10="y", l40="z")),
    "both added": (None, "head\nleft\n" + LINES + "a\n", "head\nright\n" + LINES + "b\n"),
    "CRLF": (crlf(LINES), crlf(edited(l9="left", l30="clean")), crlf(edited(l9="right"))),
    "no last newline": (LINES[:-1], edited(l9="left")[:-1], edited(l9="right")[:-1]),
    "at an open end": (LINES[:-1], LINES + "left", LINES + "right"),
    "lines like markers": (FOREIGN_MARKERS, edited(FOREIGN_MARKERS, l9="left"), edited(FOREIGN_MARKERS, l9="right")),
}


@pytest.mark.parametrize("name", OF_LINES)
def test_keeping_both_sides_is_not_blamed_and_a_line_outside_is(tmp_path, name):
    clash = Merge(tmp_path, *({"f": text} for text in OF_LINES[name]))
    assert clash.faults() == {"marked": ["f"]}
    assert clash.faults(f=clash.both_sides()) == {}
    assert list(clash.faults(f=clash.both_sides().replace("line 25", "other"))) == ["outside"]


@pytest.fixture
def clash(tmp_path):
    base = {"f": LINES, "g": "old\n", "gone": "x\n", "tool": "x\n"}
    ours = {"f": (PROGRAM, edited(l1="alpha", l20="clean")), "g": "new\n", "gone": None, "tool": (PROGRAM, "x\n")}
    return Merge(tmp_path, base, ours, {"f": edited(l1="beta"), "added": "y\n"})


RESOLVED = edited(l1="alpha beta", l20="clean")


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({}, None),
        ({"g": "old\n"}, "modified"),
        ({"gone": "x\n"}, "added"),
        ({"added": None}, "deleted"),
        ({"tool": "x\n"}, "mode 100755 changed to 100644"),
        ({"f": RESOLVED}, "mode 100755 changed to 100644"),
        ({"f": (LINK, RESOLVED)}, "mode 100755 changed to 120000"),
        ({"f": (PROGRAM, edited(l1="alpha beta"))}, "at line 24"),
        ({"f": (PROGRAM, edited(RESOLVED, l30="", l35="line 35\nmore"))}, "at lines 34, 40"),
        ({"f": (PROGRAM, RESOLVED + "more\n")}, "at line 45"),
        ({"f": (PROGRAM, crlf(RESOLVED))}, "at line 6"),
    ],
)
def test_a_change_outside_the_conflicts_is_named(clash, files, named):
    expected = {"outside": dict.fromkeys(files, named)} if named else {}
    assert clash.faults(**{"f": (PROGRAM, RESOLVED), **files}) == expected


def test_a_function_that_was_deleted_beside_a_conflict_cannot_come_back(tmp_path):
    old = "def old():\n    pass\n\n"
    base = f"a = 1\nb = 1\n\n{old}def kept():\n    return\n"
    ours, theirs = base.replace("a = 1", "a = 2").replace(old, ""), base.replace("b = 1", "b = 2")
    clash = Merge(tmp_path, {"f": base}, {"f": ours}, {"f": theirs})
    assert "old" not in clash.both_sides() and clash.faults(f=ours.replace("1", "2")) == {}
    assert list(clash.faults(f=base.replace("1", "2"))) == ["outside"]


def test_ending_the_last_line_is_no_change(tmp_path):
    clash = Merge(tmp_path, *({"f": text} for text in OF_LINES["no last newline"]))
    assert clash.faults(f=clash.both_sides() + "\n") == {}


def test_an_underline_is_not_taken_for_the_separator(tmp_path):
    left, right = "Install\n=======\nleft", "Upgrade\n=======\nright"
    clash = Merge(tmp_path, {"f": LINES}, {"f": edited(l9=left)}, {"f": edited(l9=right)})
    assert clash.faults(f=edited(l9=f"{left}\n{right}")) == {}
    assert clash.faults(f=edited(l9=left)) == {"one_sided": ["f"]}


def test_a_separator_that_is_left_is_a_marker(tmp_path):
    clash = Merge(tmp_path, *({"f": text} for text in OF_LINES["one hunk"]))
    assert clash.faults(f=edited(l9="left\n=======\nright")) == {"marked": ["f"]}


def test_a_side_that_includes_the_other_may_be_taken_whole(tmp_path):
    less, more = edited(l9="line 9\nimport os"), edited(l9="line 9\nimport os\nimport sys")
    clash = Merge(tmp_path, {"f": LINES}, {"f": less}, {"f": more})
    assert (clash.faults(f=more), clash.faults(f=less)) == ({}, {"one_sided": ["f"]})


@pytest.mark.parametrize("lost", [edited(l9=""), edited(l9="line 10", l8="line 9\nline 8"), edited(l9="  line 9")])
def test_a_side_that_only_deletes_moves_or_indents_is_missed_when_the_other_is_taken(tmp_path, lost):
    clash = Merge(tmp_path, {"f": LINES}, {"f": lost}, {"f": edited(l9="line 9\nmore", l8="eight")})
    assert clash.faults(f=edited(l9="line 9\nmore", l8="eight")) == {"one_sided": ["f"]}


def test_a_conflict_follows_a_renamed_file(tmp_path):
    clash = Merge(tmp_path, {"f": LINES}, {"f": None, "g": edited(l9="left")}, {"f": edited(l9="right", l30="clean")})
    assert clash.faults(g=clash.both_sides("g")) == {}
    assert list(clash.faults(g=edited(l9="left right"))["outside"]) == ["g"]


def test_either_mode_will_do_where_the_modes_conflict(tmp_path):
    clash = Merge(tmp_path, {}, {"f": (PROGRAM, "left\n")}, {"f": "right\n"})
    assert [clash.faults(f=(mode, "left\nright\n")) for mode in (FILE, PROGRAM)] == [{}, {}]


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "files"),
    [
        ({"f": "\0a"}, {"f": "\0b"}, {"f": "\0c"}, {"f": "\0d"}),
        ({"f": LINES}, {"f": None}, {"f": edited(l9="right")}, {"f": LINES}),
        ({"f": LINES}, {"f": None}, {"f": edited(l9="right")}, {"f": None}),
        ({"f": LINES}, {"f": None, "a": LINES}, {"f": None, "b": LINES}, {"b": None}),
        ({"f": (LINK, "a")}, {"f": (LINK, "b")}, {"f": (LINK, "c")}, {"f": (LINK, "d")}),
        ({}, {"f": "a file\n"}, {"f/g": "in a folder\n"}, {}),
    ],
    ids=["binary", "deleted, and reverted", "deleted", "two renames", "link", "file and folder"],
)
def test_a_conflict_that_is_not_of_lines_is_left_to_a_person_and_nothing_else_is_blamed(
    tmp_path, base, ours, theirs, files
):
    assert list(Merge(tmp_path, base, ours, theirs).faults(**files)) == ["undecidable"]
