"""A checkout that is used again is as a new one, whatever was done in it."""

import contextlib
import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from keryx.snapshots import kept_copies
from keryx.snapshots.capture import capture_base
from keryx.snapshots.history import with_history
from keryx.snapshots.inventory import shows_every_write
from keryx.snapshots.kept_copies import KeptCopies, kept_checkouts
from keryx.snapshots.records import Entry
from keryx.snapshots.working_copy import CopyMode, WorkingCopy
from tests.support.machine import git, repository, require, until, write_files

FILES = {
    ".gitignore": "build/\n*.log\n",
    "top": "top\n",
    "src/a.c": "aaa\n",
    "src/b.c": "bbb\n",
    "src/deep/c.c": "ccc\n",
    "still/untouched": "",
}
MAPPED = "import mmap; f = open('src/a.c', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] += 1"
DONE_TO_IT = {
    "the same size and time": "cp -p src/a.c ../was; echo xxx > src/a.c; touch -r ../was src/a.c",
    "mapped memory": f'python3 -c "{MAPPED}"',
    "modes": "chmod 600 src/a.c top; chmod 2777 src/deep; chmod 0 src/deep/c.c; chmod 500 src .",
    "times": "touch -d 2001-01-01 top src/a.c src/deep src",
    "attributes": """python3 -c "import os; [os.setxattr(p, 'user.a', b'1') for p in ('src/a.c', 'src/deep')]" """,
    "a hard link": "ln src/a.c ../link",
    "ignored files": "mkdir -p build/x src/__pycache__ src/deep/empty; touch build/x/o src/a.log; mkfifo src/pipe",
    "a link for a folder": "mv src ../outside; ln -s ../outside src",
    "swapped files": "mv src/a.c x; mv src/b.c src/a.c; mv x src/b.c",
    "a folder for a file": "rm -r top src/deep; mkdir top; touch top/x src/deep",
    "git": "git rm -q top; git commit -qm gone; git config a.b c; git init -q src/deep",
}


@pytest.fixture(autouse=True)
def _keep_small_trees(monkeypatch, tmp_path):
    require(not shows_every_write(tmp_path) and "checkouts are not kept on this disk")
    monkeypatch.setattr(kept_copies, "MIN_FILES", 1)


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "project", FILES)


@pytest.fixture
def base(store, project):
    return with_history(store, capture_base(store, project), None)


@pytest.fixture
def copy_of(home, store):
    @contextlib.contextmanager
    def copy_of(base, tree=None, purpose="checks", isolated=True, before=lambda copy: None):
        with home.scratch("test-") as root:
            copy = WorkingCopy(store, root, base, CopyMode(isolated, overlays=False), KeptCopies(home, purpose))
            before(copy)
            copy.fill(tree or base.tree)
            if (alternates := copy.folder / ".git/objects/info/alternates").exists():
                alternates.write_text(f"{root / 'history'}\n")  # as the sandbox would mount it
            yield copy
            copy.put_back()

    return copy_of


def state_of(folder):
    def state(path):
        status, content = path.lstat(), path.read_bytes() if path.is_file() else None
        return status.st_mode, status.st_mtime_ns, status.st_nlink, os.listxattr(path), content

    paths = (each.relative_to(folder) for each in folder.rglob("*"))
    return {path: state(folder / path) for path in paths if path.parts[0] != ".git"}


def identity_of(copy):
    status = (copy.folder / "still/untouched").stat()
    return status.st_ino, status.st_ctime_ns


@pytest.mark.parametrize("script", DONE_TO_IT.values(), ids=DONE_TO_IT)
def test_nothing_that_was_done_in_a_copy_reaches_the_next(copy_of, base, script):
    with copy_of(base) as copy:
        new, identity, head = state_of(copy.folder), identity_of(copy), git(copy.folder, "log")
        subprocess.run(["sh", "-ec", script], cwd=copy.folder, check=True)
    with copy_of(base) as copy:
        assert identity_of(copy) == identity and state_of(copy.folder) == new
        assert not git(copy.folder, "diff-index", "HEAD") and git(copy.folder, "log") == head
        assert copy.capture() == base.tree


def test_a_checkout_whose_top_got_a_default_acl_is_not_kept(copy_of, base):
    owner_group_others = (struct.pack("<HHi", tag, 0, -1) for tag in (1, 4, 32))
    with copy_of(base) as copy:
        mode = (copy.folder / "top").stat().st_mode
        os.setxattr(copy.folder, "system.posix_acl_default", struct.pack("<I", 2) + b"".join(owner_group_others))
        (copy.folder / "top").unlink()
    with copy_of(base) as copy:
        assert (copy.folder / "top").stat().st_mode == mode


def test_a_kept_checkout_holds_nothing_that_was_added_and_is_checked_again_when_taken(copy_of, base, home):
    with copy_of(base) as copy:
        write_files(copy.folder, {"src/.env": "secret"})
    (work,) = home.root.glob("copies/*/work")
    assert {str(each.relative_to(work)) for each in work.rglob("*") if each.is_file()} <= FILES.keys()
    write_files(work, {"src/a.c": "xxx\n", "src/deep/c.c": None, "still/new": ""})
    with copy_of(base) as copy:
        assert copy.capture() == base.tree and (copy.folder / "src/a.c").read_text() == "aaa\n"


@pytest.mark.parametrize("has_history", [True, False])
def test_git_in_the_copy_has_all_of_another_tree(copy_of, base, store, has_history):
    base = base if has_history else base.changed(history=None)
    new = Entry("100755", store.write(b"new\n"))
    other = store.edit(base.tree, {"src/a.c": new, "src/deep/c.c": None, "new/er/file": new, "first": new})
    for tree in (base.tree, other, base.tree):
        with copy_of(base, tree) as copy:
            assert copy.capture() == tree == git(copy.folder, "rev-parse", "HEAD^{tree}").strip()
            assert (copy.folder / "src/deep").exists() == (tree != other) and not git(copy.folder, "status", "-s")
            git(copy.folder, "rev-list", "--objects", tree)


def test_copies_without_history_share_one_pack_which_has_nothing_of_an_earlier_base(copy_of, base, store, home):
    secret = store.write(b"hidden since")
    earlier = base.changed(history=None, tree=store.edit(base.tree, {"hidden": Entry("100644", secret)}))
    with copy_of(earlier) as one, copy_of(earlier) as other:
        (pack,) = one.root.glob("history/pack/*.pack")
        assert pack.samefile(other.root / pack.relative_to(one.root))
    with copy_of(base.changed(history=None)) as copy:
        assert secret not in git(copy.folder, "cat-file", "--batch-all-objects", "--batch-check")
    assert len(list(home.root.glob("copies/*/*.pack"))) == 1


def test_a_change_that_keeps_size_and_time_is_captured_in_the_second_of_the_copy(copy_of, base, store):
    with copy_of(base) as copy:
        os.utime(copy.folder / "top")
    with copy_of(base) as copy:
        os.utime(copy.root / "index", (2**31 - 1,) * 2)  # as when the checkout was first written long ago
        before = (copy.folder / "top").stat()
        (copy.folder / "top").write_text("pot\n")
        os.utime(copy.folder / "top", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert [each.path for each in store.changes(base.tree, copy.capture())] == ["top"]


def test_every_file_is_newer_than_a_build_that_the_copy_borrows(copy_of, store, project):
    with copy_of(capture_base(store, project)) as copy:
        inode = identity_of(copy)[0]
    built = (write_files(project, {"build/deep/a.o": "of other source"}) / "build/deep/a.o").stat().st_mtime_ns
    with copy_of(base := capture_base(store, project)) as copy:
        assert (copy.folder / "build/deep/a.o").stat().st_mtime_ns == built and identity_of(copy)[0] == inode
        assert all((copy.folder / each).stat().st_mtime_ns > built for each in FILES)
        assert copy.capture() == base.tree


def test_a_copy_that_was_mounted_early_keeps_its_folders_and_passes_on_no_mount_point(copy_of, base):
    made = {}

    def mount(copy):
        (copy.folder / "src/node_modules").mkdir(parents=True)
        made.update({each: each.stat().st_ino for each in (copy.folder, *copy.folder.rglob("*"))})

    identities = set()
    for _ in range(2):
        made.clear()
        with copy_of(base, before=mount) as copy:
            assert all(each.stat().st_ino == inode for each, inode in made.items()) and copy.capture() == base.tree
            identities.add(identity_of(copy))
        with copy_of(base) as copy:
            assert not (copy.folder / "src/node_modules").exists() and {identity_of(copy)} == identities


def test_a_checkout_serves_one_workspace_and_purpose_and_only_in_the_sandbox(copy_of, base, home, tmp_path):
    with copy_of(base, purpose="hidden"):
        pass
    kept = kept_checkouts(home)
    elsewhere = base.changed(workspace=str(tmp_path))
    with copy_of(base), copy_of(elsewhere, purpose="hidden"), copy_of(base, None, "hidden", False):
        assert kept_checkouts(home) == kept
    assert len(kept_checkouts(home)) == 3


def test_copies_at_once_never_share_a_checkout(copy_of, base, store, home):
    def use(number):
        tree = store.edit(base.tree, {"src/a.c": Entry("100644", store.write(b"%d" % number))})
        with copy_of(base, tree) as copy:
            assert copy.capture() == tree
            write_files(copy.folder, {"src/b.c": str(number)})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use, range(12)))
    assert 1 <= len(kept_checkouts(home)) <= 3


@pytest.mark.parametrize("damage", ["rm inventory", "truncate -s 99 inventory", "truncate -s 20 index", "rm -r work"])
def test_a_damaged_checkout_gives_way_to_a_new_one(copy_of, base, home, damage):
    with copy_of(base):
        pass
    subprocess.run(damage.split(), cwd=kept_checkouts(home)[0], check=True)
    with copy_of(base) as copy:
        assert copy.capture() == base.tree and not kept_checkouts(home)


def test_a_checkout_of_a_tree_that_was_pruned_gives_way_to_a_new_one(copy_of, base, store):
    with copy_of(base, tree := store.edit(base.tree, {"top": None})):
        pass
    (store.git_dir / "objects" / tree[:2] / tree[2:]).unlink()
    with copy_of(base) as copy:
        assert copy.capture() == base.tree


def test_those_used_longest_ago_or_before_the_last_boot_go(copy_of, base, home, monkeypatch):
    monkeypatch.setattr(kept_copies, "MAX_COPIES", 2)
    seen = []
    for purpose in ("agent", "checks", "hidden"):
        with copy_of(base, purpose=purpose):
            pass
        seen += set(kept_checkouts(home)) - set(seen)
    assert set(kept_checkouts(home)) == set(seen[1:])
    monkeypatch.setattr(kept_copies, "_era", lambda: "another")
    with copy_of(base):
        assert set(kept_checkouts(home)) == set(seen[1:])
    assert len(kept_checkouts(home)) == 1
    monkeypatch.setattr(kept_copies, "MAX_BYTES", 100)
    with copy_of(base):
        pass
    assert not kept_checkouts(home)


@pytest.mark.slow
@pytest.mark.needs("sandbox")
def test_tasks_in_a_large_tree_share_checkouts_and_no_files_until_a_prune(machine, tmp_path):
    folder = repository(tmp_path / "large", FILES | {f"many/{number}": "" for number in range(1_000)})
    spoil = "echo xxx > src/a.c; touch src/left.log; mv src/deep src/moved"
    check = f"grep -q aaa src/a.c && test ! -e src/left.log && test -d src/deep && ({spoil}) && test -f done"
    machine.start()
    for _ in range(2):
        task = machine.run("test -e done -o -e own.log || touch done own.log", folder, checks=[check])
        assert task["verdict"] == "verified"
        until(lambda: not list((machine.home / "scratch").iterdir()))
    assert len(list(machine.home.glob("copies/*/work/many"))) >= 2
    assert machine.json("prune", "--apply")["bytes"] and not list(machine.home.glob("copies/*"))
