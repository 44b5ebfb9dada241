import os

import pytest

from keryx.core.errors import InvalidInput
from keryx.snapshots.capture import capture_base
from keryx.snapshots.revision import base_from_revision
from keryx.snapshots.working_copy import CopyMode, WorkingCopy
from tests.support.machine import git, repository, write_files


def names(store, tree):
    return sorted(store.entries(tree))


def copy_of(store, tmp_path, base):
    copy = WorkingCopy(store, tmp_path / "copy", base, CopyMode(isolated=False, overlays=False))
    copy.fill(base.tree)
    return copy


def test_the_base_has_uncommitted_work_and_leaves_the_repository_alone(store, tmp_path):
    project = repository(tmp_path / "p", {"kept": "1", "deleted": "", ".gitignore": "*.log\n"})
    write_files(project, {"kept": "2", "deleted": None, "new": "", "run.log": ""})
    before = {path: path.stat().st_mtime_ns for path in project.rglob("*")}
    base = capture_base(store, project)
    assert (names(store, base.tree), base.withheld) == ([".gitignore", "kept", "new"], ("run.log",))
    assert store.read(store.entries(base.tree)["kept"].oid) == b"2"
    assert {path: path.stat().st_mtime_ns for path in project.rglob("*")} == before


def test_a_plain_folder_lends_its_environments_and_drops_its_caches(store, tmp_path):
    files = {"a.py": "", "env/pyvenv.cfg": "", "env/lib/x": "", "node_modules/x/i.js": "", "__pycache__/a.pyc": ""}
    base = capture_base(store, write_files(tmp_path / "p", files))
    assert (names(store, base.tree), base.environment) == (["a.py"], ("env", "node_modules"))


def test_a_second_snapshot_follows_edits_and_changed_rules(store, tmp_path):
    project = write_files(tmp_path / "p", {"a": "1", "b": "", "c": "", "d/x": ""})
    capture_base(store, project)
    write_files(project, {"a": "2", "c": None, "d/x": None, ".gitignore": "b\n"})
    (project / "d").rmdir()
    write_files(project, {"c/inner": "", "d": ""})
    base = capture_base(store, project)
    assert names(store, base.tree) == [".gitignore", "a", "c/inner", "d"]
    assert store.read(store.entries(base.tree)["a"].oid) == b"2"


def test_a_tracked_file_is_kept_although_it_is_ignored(store, tmp_path):
    project = repository(tmp_path / "p", {"dist/keep": ""})
    write_files(project, {".gitignore": "dist/\n", "dist/built": ""})
    for _ in range(2):
        base = capture_base(store, project)
        assert (names(store, base.tree), base.environment) == ([".gitignore", "dist/keep"], ("dist/built",))


def test_submodules_and_nested_repositories_are_plain_files(store, tmp_path):
    project = repository(tmp_path / "p", {"a": ""})
    git(project, "submodule", "add", str(repository(tmp_path / "lib", {"lib.py": "1"})), "vendor")
    git(project, "commit", "-qm", "vendor")
    write_files(project, {"vendor/lib.py": "2"})
    repository(project / "nested", {"n": ""})
    repository(project / "nested/deeper", {"d": ""})
    assert names(store, capture_base(store, project).tree) == [
        ".gitmodules",
        "a",
        "nested/deeper/d",
        "nested/n",
        "vendor/lib.py",
    ]
    base, result = base_from_revision(store, project, "HEAD")
    changed = {change.path: change.kind for change in store.changes(base.tree, result)}
    assert changed == {"nested/deeper/d": "added", "nested/n": "added", "vendor/lib.py": "modified"}


def test_no_attribute_hook_or_setting_of_the_workspace_takes_effect(store, tmp_path):
    attributes = "* text eol=lf filter=evil ident\ntests/** export-ignore\n"
    project = repository(tmp_path / "p", {".gitattributes": attributes, "tests/t": ""})
    write_files(project, {"crlf": b"$Id$\r\n"})
    marker = tmp_path / "ran"
    for key in ("filter.evil.clean", "filter.evil.smudge", "core.fsmonitor", "diff.external"):
        git(project, "config", key, f"touch {marker}; cat")
    copy = copy_of(store, tmp_path, capture_base(store, project))
    base_from_revision(store, project, "HEAD")
    (copy.folder / ".git/config").write_text((project / ".git/config").read_text())
    write_files(copy.folder, {"more": "x"})
    copy.capture()
    assert (copy.folder / "crlf").read_bytes() == b"$Id$\r\n" and (copy.folder / "tests/t").exists()
    assert not marker.exists()


def test_a_result_follows_the_rules_of_the_base(store, tmp_path):
    rules = {".gitignore": "\ufeff*.log\r\n/top\r\n", "s[1]/.gitignore": "!keep.log\nout/\n/only\n"}
    copy = copy_of(store, tmp_path, capture_base(store, write_files(tmp_path / "p", rules)))
    written = [
        "a.log",
        "top",
        "x/top",
        "s[1]/x/keep.log",
        "s[1]/x/out/f",
        "out/f",
        "s[1]/only",
        "s[1]/x/only",
        "hide.py",
        "m.pyc",
    ]
    write_files(copy.folder, dict.fromkeys(written, "") | {".gitignore": "hide.py\n"})
    added = set(names(store, copy.capture())) - set(rules)
    assert added == {"x/top", "s[1]/x/keep.log", "out/f", "s[1]/x/only", "hide.py"}


def test_a_folder_inside_a_repository_inherits_its_rules(store, tmp_path):
    project = repository(tmp_path / "p", {".gitignore": "*.log\n/app/build/\n/other\n", "app/a": "", "b": ""})
    write_files(project / "app", {"x.log": "", "build/x": "", "other": ""})
    assert names(store, capture_base(store, project / "app").tree) == ["a", "other"]
    base, result = base_from_revision(store, project / "app", "HEAD")
    assert [change.path for change in store.changes(base.tree, result)] == ["other"]


def test_links_and_special_files_lead_no_read_out_of_the_copy(store, tmp_path):
    outside = write_files(tmp_path / "outside", {"f": "secret"})
    copy = copy_of(store, tmp_path, capture_base(store, write_files(tmp_path / "p", {"d/f": "", "pipe": ""})))
    write_files(copy.folder, {"d/f": None, "pipe": None})
    (copy.folder / "d").rmdir()
    (copy.folder / "d").symlink_to(outside)
    os.mkfifo(copy.folder / "pipe")
    assert {path: entry.mode for path, entry in store.entries(copy.capture()).items()} == {"d": "120000"}


def test_odd_file_names_survive(store, tmp_path):
    files = dict.fromkeys(["-rf", "a b", "new\nline", "ü", ":(glob)*", '"q"'], "x")
    copy = copy_of(store, tmp_path, capture_base(store, write_files(tmp_path / "p", files)))
    assert {path.name for path in copy.folder.iterdir()} == {*files, ".git"}


def test_a_copy_has_a_clean_repository_of_its_own(store, tmp_path):
    project = repository(tmp_path / "p", {"a": "1"})
    git(project, "remote", "add", "origin", "https://user:token@example.test/r")
    copy = copy_of(store, tmp_path, capture_base(store, project))
    assert git(copy.folder, "status", "--porcelain") == git(copy.folder, "remote") == ""
    write_files(copy.folder, {"a": "2"})
    git(copy.folder, "commit", "-qam", "work")
    assert [change.path for change in store.changes(copy.base.tree, copy.capture())] == ["a"]


def test_line_ends_converted_on_checkout_are_no_change(store, tmp_path):
    project = repository(tmp_path / "p", {".gitattributes": "*.txt eol=crlf\n", "a.txt": b"1\r\n"})
    base, result = base_from_revision(store, project, "HEAD")
    assert base.tree == result


def test_index_flags_and_private_excludes_hide_nothing(store, tmp_path):
    project = repository(tmp_path / "p", {"test_a.py": "1"})
    git(project, "update-index", "--assume-unchanged", "test_a.py")
    write_files(project, {"test_a.py": "2", "conftest.py": "", ".git/info/exclude": "conftest.py\n"})
    base, result = base_from_revision(store, project, "HEAD")
    assert [change.path for change in store.changes(base.tree, result)] == ["conftest.py", "test_a.py"]


def test_too_much_new_data_is_refused_by_name(store, tmp_path):
    project = write_files(tmp_path / "p", {"huge.bin": ""})
    os.truncate(project / "huge.bin", 3 << 30)
    with pytest.raises(InvalidInput, match=r"huge\.bin"):
        capture_base(store, project)


@pytest.mark.parametrize("first", ["", "x"])
@pytest.mark.parametrize("rest", ["many", "large"])
def test_a_tiny_file_before_those_that_are_packed_is_stored_at_the_first_try(store, tmp_path, first, rest):
    files = {f"page{number}": f"{number} pages" for number in range(120)} if rest == "many" else {"z": bytes(33 << 20)}
    tree = capture_base(store, write_files(tmp_path / "p", {".nojekyll": first, **files})).tree
    assert store.has(tree) and names(store, tree) == sorted([".nojekyll", *files])


def test_a_branch_stands_for_the_commit_at_which_the_work_left_it(store, tmp_path):
    project = repository(tmp_path / "p", {"a": "1"})
    git(project, "checkout", "-qb", "theirs")
    git(write_files(project, {"test_theirs.py": ""}), "add", "-A")
    git(project, "commit", "-qm", "a colleague's test")
    git(project, "checkout", "-qb", "mine", "HEAD~1")
    git(write_files(project, {"a": "2"}), "commit", "-qam", "work")

    def changed(revision):
        base, result = base_from_revision(store, project, revision)
        return [change.path for change in store.changes(base.tree, result)]

    assert changed("theirs") == ["a"]
    assert changed(git(project, "rev-parse", "theirs").strip()) == ["a", "test_theirs.py"]
    git(project, "merge", "--no-commit", "theirs")
    assert changed("theirs") == ["a"]
