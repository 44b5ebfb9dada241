"""What git shows in a copy: all that the workspace's HEAD reaches, and nothing else."""

import shutil
import time

import pytest

from keryx.snapshots import history_packs
from keryx.snapshots.capture import capture_base, capture_result
from keryx.snapshots.history import for_a_satellite, why_no_history
from keryx.snapshots.history_packs import unused_history
from keryx.snapshots.store import unused_files
from keryx.snapshots.working_copy import CopyMode, WorkingCopy
from keryx.verify.criteria import fix_criteria
from keryx.verify.requirements import Requirements
from tests.support.machine import git, repository, write_files

SECRET = "TOKEN=abcdef0123456789\n"


def commit(folder, files, message="more"):
    git(write_files(folder, files), "add", "-Af", "--", *files)
    git(folder, "commit", "-qm", message)


def objects(folder):
    return set(git(folder, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())


def reached(folder, *revisions):
    return set(git(folder, "rev-list", "--objects", "--no-object-names", *revisions).split())


def subjects(folder):
    return git(folder, "log", "--format=%s").splitlines()


@pytest.fixture
def project(tmp_path):
    folder = repository(tmp_path / "project", {"a.txt": "one\n", ".gitignore": ".env\nlocal/\n"})
    git(folder, "tag", "-a", "1.0", "-m", "First")
    commit(folder, {"a.txt": "one\ntwo\n"}, "second")
    return folder


@pytest.fixture
def base_of(store):
    return lambda folder, **asked: fix_criteria(store, capture_base(store, folder), Requirements(**asked), "")[0]


@pytest.fixture
def copy_of(store, tmp_path_factory):
    def copy_of(base, checked=None):
        """An agent's copy, or the one in which a tree is checked."""
        copy = WorkingCopy(store, tmp_path_factory.mktemp("copy"), base, CopyMode(isolated=False, overlays=False))
        copy.fill(checked) if checked else copy.fill(base.tree, head=base.tree)
        return copy.folder

    return copy_of


def test_a_copy_has_exactly_what_its_own_head_reaches(project, base_of, copy_of):
    git(project, "checkout", "-qb", "fix")
    commit(project, {"a.txt": "the fix\n"})
    git(project, "tag", "-a", "2.0", "-m", "Second")
    git(write_files(project, {"a.txt": "stashed\n"}), "stash")
    git(project, "tag", "a-file", git(write_files(project, {".env": SECRET}), "hash-object", "-w", ".env").strip())
    git(project, "notes", "add", "-m", "a note", "1.0^{commit}")
    for revision, tags in [("fix~", ["1.0"]), ("fix", ["1.0", "2.0"]), ("fix~2", ["1.0"]), ("fix~", ["1.0"])]:
        git(project, "checkout", "-q", "--detach", revision)
        copy = copy_of(base_of(project))
        assert objects(copy) == reached(project, "HEAD", *tags)
        assert git(copy, "for-each-ref", "--format=%(refname:short)").split() == ["main", *tags]
        assert git(copy, "describe", "--dirty") == git(project, "describe")
        assert not list(copy.glob(".git/objects/*/*.pack"))


def test_the_remotes_main_is_where_head_left_it(project, base_of, copy_of):
    git(project, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(project, "checkout", "-q", "--detach", "1.0")
    commit(project, {"b.txt": ""})
    copy = copy_of(base_of(project))
    assert git(copy, "rev-parse", "origin/main") == git(project, "rev-parse", "1.0^{commit}")
    assert objects(copy) == reached(project, "HEAD", "1.0")


def test_grafts_and_replacements_lead_to_no_other_branch(project, base_of, copy_of):
    expected, head = reached(project, "HEAD", "1.0"), git(project, "rev-parse", "HEAD").strip()
    other = git(project, "commit-tree", "-m", "elsewhere", "HEAD^{tree}").strip()
    git(project, "tag", "elsewhere", other)
    git(project, "replace", "1.0^{commit}", other)
    write_files(project, {".git/info/grafts": f"{head} {other}\n"})
    assert objects(copy_of(base_of(project))) == expected


def test_later_commits_add_small_packs_whose_number_is_bounded(project, store, base_of, copy_of, monkeypatch):
    monkeypatch.setattr(history_packs, "_MAX_SEGMENTS", 3)
    monkeypatch.setattr(history_packs, "_RECENT_COMMITS", 1)
    for number in range(4):
        copy = copy_of(base_of(project))
        assert objects(copy) == reached(project, "HEAD", "1.0")
        assert len(list(copy.parent.glob("history/pack/*.pack"))) <= 3 + 1  # and the tags
        commit(project, {f"{number}.txt": f"{number}\n"})
    [first] = store.folder.glob("history/*/*-.pack")
    assert first.stat().st_nlink == 1 + 4


def test_uncommitted_work_is_a_commit_of_its_own_for_the_agent(project, base_of, copy_of):
    copy = copy_of(base_of(write_files(project, {"a.txt": "one\ntwo\nthree\n"})))
    blamed = [line[8:] for line in git(copy, "blame", "--line-porcelain", "a.txt").splitlines() if "summary" in line]
    assert blamed == ["base", "second", "Snapshot by Keryx"]
    assert len(git(copy, "log", "--oneline", "--since=1.day").splitlines()) == 3
    assert git(copy, "status", "--porcelain") == ""


def test_every_checked_tree_is_clean_and_has_the_same_version(project, store, base_of, copy_of, tmp_path):
    base = base_of(project)
    result = capture_result(store, write_files(project, {"a.txt": "result\n", "new.txt": "new\n"}), base)
    for tree, text in [(base.tree, "one\ntwo\n"), (result, "result\n")]:
        copy = copy_of(base, tree)
        assert git(copy, "describe", "--dirty", "--long") == git(project, "describe", "--long")
        assert git(copy, "status", "--porcelain") + git(copy, "diff", "--exit-code", "HEAD") == ""
        assert git(copy, "log", "-1", "--format=%s %D") == "second HEAD -> main\n"
        for number, address in enumerate([copy, copy.as_uri()]):
            git(tmp_path, "clone", "-q", address, clone := tmp_path / f"{tree}-{number}")
            assert (clone / "a.txt").read_text() == text
    assert unused_files(store, [result], time.time() - 60) == []  # it fails on a commit without its parents


def test_a_linked_worktree_shows_its_own_branch(project, base_of, copy_of, tmp_path):
    git(project, "worktree", "add", "-qb", "side", tmp_path / "side", "1.0")
    commit(tmp_path / "side", {"b.txt": "b\n"}, "aside")
    base_of(project)
    assert objects(copy_of(base_of(tmp_path / "side"))) == reached(project, "side", "1.0")


def test_a_shallow_clone_shows_as_much_as_it_has_now(project, base_of, copy_of, tmp_path):
    git(tmp_path, "clone", "-q", "--depth=1", project.as_uri(), clone := tmp_path / "clone")
    assert subjects(copy_of(base_of(clone))) == ["second"]
    git(clone, "fetch", "-q", "--unshallow")
    assert subjects(copy_of(base_of(clone))) == ["second", "base"]
    git(clone, "fetch", "-q", "--depth=1")
    assert objects(copy_of(base_of(clone))) == reached(clone, "HEAD")


@pytest.mark.parametrize(
    ("lacking", "log"),
    [("blob:none", ["second", "base"]), ("tree:0", ["Snapshot by Keryx, without the project's history"])],
)
def test_a_partial_clone_fetches_nothing_and_runs_nothing(project, base_of, copy_of, tmp_path, lacking, log):
    git(project, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", f"--filter={lacking}", project.as_uri(), clone := tmp_path / "clone")
    for key in ("remote.origin.uploadpack", "core.fsmonitor", "diff.external", "core.alternateRefsCommand"):
        git(clone, "config", key, f"touch {tmp_path}/ran;")
    assert subjects(copy_of(base_of(clone))) == log
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("once", "today", "asked", "reason"),
    [
        ({".env": SECRET}, {".env": "TOKEN=another\n"}, {}, "holds .env"),
        ({".env": SECRET}, {}, {}, "holds .env"),
        ({"local/notes": "mine\n"}, {"local/notes": "mine too\n"}, {}, "holds local"),
        ({"settings.txt": SECRET}, {".env": SECRET}, {}, "holds .env"),
        ({"exam/old.py": "old\n"}, {"exam/new.py": "new\n"}, {"hidden_files": "exam/"}, "a hidden file"),
        ({"renamed.py": "same\n"}, {"exam/new.py": "same\n"}, {"hidden_files": "exam/"}, "a hidden file"),
        ({"tests/new.py": "old\n"}, {"exam/new.py": "new\n"}, {"hidden_files": "exam/"}, "a hidden file"),
        ({"empty.py": ""}, {"exam/new.py": "new\n", "exam/__init__.py": ""}, {"hidden_files": "exam/"}, None),
        ({".env": SECRET}, {".env": SECRET, "keryx.toml": 'share = [".env"]'}, {}, None),
        ({".env.example": "TOKEN=\n"}, {".env.example": "KEY=\n", ".env": "TOKEN=\n"}, {}, None),
        ({"old/code.py": "pass\n"}, {"old/.env": SECRET}, {}, None),
        ({"tests/server.key": "for tests\n"}, {}, {}, None),
    ],
)
def test_history_is_left_out_only_where_it_would_reveal_a_file(
    project, store, base_of, copy_of, once, today, asked, reason
):
    commit(project, once)
    base_of(project)  # packed while nothing spoke against it
    git(project, "rm", "-q", *once)
    git(project, "commit", "-qm", "removed")
    base = base_of(write_files(project, today), **asked)
    copy = copy_of(base)
    assert ("second" in subjects(copy)) == (reason is None)
    if reason:
        assert reason in why_no_history(store, base) and "exam" not in base.history.model_dump_json()
        assert objects(copy) == reached(copy, "HEAD")


def test_a_file_that_only_a_merge_had_is_found(project, store, base_of):
    git(project, "checkout", "-qb", "side", "1.0")
    commit(project, {"b.txt": "b\n"})
    git(project, "merge", "-q", "--no-commit", "-")
    commit(project, {".env": SECRET}, "merge")
    git(project, "rm", "-q", "--cached", ".env")
    assert "holds .env" in why_no_history(store, base_of(project))


def test_other_repositories_go_without_and_say_why(project, store, base_of, copy_of, tmp_path, monkeypatch):
    git(tmp_path, "init", "-q", "--object-format=sha256", "new")
    assert base_of(write_files(tmp_path / "new", {"a.txt": "a\n"})).history is None  # it has no commit yet
    commit(tmp_path / "new", {"a.txt": "a\n"})
    assert "SHA-256" in git(copy_of(base_of(tmp_path / "new")), "log")
    assert "satellites" in git(copy_of(for_a_satellite(base_of(project))), "log")
    monkeypatch.setattr(history_packs, "MAX_BYTES", 10)
    assert "larger than the limit" in why_no_history(store, base_of(project))
    commit(project, {"b.txt": "b\n"})
    monkeypatch.setattr(history_packs, "MAX_COMMITS", 2)
    assert "limit of 2 commits" in why_no_history(store, base_of(project))


def test_pruning_keeps_the_history_of_kept_tasks_and_the_rest_is_made_again(project, store, base_of, copy_of):
    kept = base_of(project)
    commit(project, {"b.txt": "b\n"}, "third")
    pruned = base_of(project)
    assert not list(unused_history(store.folder, (), time.time() - 60))
    for file in list(unused_history(store.folder, {kept.history.view}, time.time() + 60)):
        file.unlink()
    assert subjects(copy_of(kept)) == ["second", "base"]
    assert "removed from Keryx's home" in git(copy_of(pruned), "log")
    assert subjects(copy_of(base_of(project))) == ["third", "second", "base"]


@pytest.mark.parametrize("way", ["link", "alternate"])
def test_an_agent_in_place_cannot_leave_a_way_into_another_repository(project, store, base_of, tmp_path, way):
    folder = write_files(tmp_path / "plain", {"a.txt": "a\n"})
    copy = WorkingCopy(store, tmp_path, base_of(folder), CopyMode(isolated=True, overlays=False, in_place=True))
    copy.mounts()
    git(folder, "init", "-q")
    write_files(folder, {".git/HEAD": git(project, "rev-parse", "HEAD")})
    if way == "link":
        shutil.rmtree(folder / ".git/objects")
        (folder / ".git/objects").symlink_to(project / ".git/objects")
    else:
        write_files(folder, {".git/objects/info/alternates": f"{project}/.git/objects\n"})
    assert subjects(folder) == ["second", "base"]
    copy.capture()
    assert base_of(folder).history is None
