"""Landing keeps to the user's settings, and neither commits nor loses their own work."""

import os
import subprocess
import time

import pytest

from tests.support.landing import LINES, commit, commits, land, project_in, shown, status, tip, work
from tests.support.machine import git, repository, write_files

EDIT = "sed -i s/^1$/agents/ lines"
AGENTS = LINES.replace("1\n", "agents\n", 1)


def test_uncommitted_work_in_the_base_stays_uncommitted_staged_or_not(hub, project):
    write_files(project, {"lines": LINES.replace("10", "staged"), "notes": "mine"})
    git(project, "add", "lines")
    write_files(project, {"lines": LINES.replace("10", "staged").replace("20", "unstaged")})
    task = work(hub, project, EDIT)
    write_files(project, {"names": "old\nkept\nlater\n"})
    assert land(hub, task)["landing"]["status"] == "landed"
    assert git(project, "show", "--format=", "--name-only") == "lines\n" and shown(project, "lines") == AGENTS
    assert shown(project, "lines", "") == AGENTS.replace("10", "staged")
    assert (project / "lines").read_text() == AGENTS.replace("10", "staged").replace("20", "unstaged")
    assert status(project) == "MM lines\n M names\n?? notes\n"


@pytest.mark.parametrize(
    ("own", "script"),
    [
        ({"lines": LINES.replace("1\n", "1\nmine\n", 1)}, "sed -i s/mine/ours/ lines"),
        ({"draft": LINES}, "mv draft moved"),
        ({"names": "old\nkept\nmine\n"}, "touch uses/mine"),
    ],
    ids=["same lines", "moved", "needed by the check"],
)
def test_work_that_builds_on_uncommitted_work_waits_until_that_is_committed(hub, project, own, script):
    task = land(hub, work(hub, write_files(project, own), script))
    assert "work of yours that main does not have" in task["landing"]["message"]
    assert (commits(project), len(task["attempts"])) == (1, 1)
    commit(project, own)
    assert land(hub, task)["landing"]["status"] == "landed" and status(project) == ""


def test_a_conflict_with_the_branch_goes_back_without_the_uncommitted_work(hub, project):
    write_files(project, {"notes": "mine", "keryx.toml": 'checks = ["test ! -e forbidden"]'})
    task = work(hub, project, EDIT, "sed -i '/^[<=>]/d' lines; touch forbidden", "rm forbidden")
    commit(project, {"lines": LINES.replace("1\n", "users\n", 1)})
    task = land(hub, task)
    assert [each["verdict"] for each in task["attempts"]] == ["verified", "refuted", "verified"]
    assert status(project) == "?? keryx.toml\n?? notes\n" and shown(project, "lines").startswith("users\nagents\n")


@pytest.mark.parametrize("own", [{"lines": LINES.replace("1\n", "later\n", 1)}, {"new": "mine"}])
def test_later_edits_that_are_in_the_way_stop_it_before_anything_moves(hub, project, own):
    task = work(hub, project, f"{EDIT}; echo theirs > new")
    before = status(write_files(project, own))
    assert "your uncommitted changes conflict" in land(hub, task)["landing"]["message"]
    assert (commits(project), status(project)) == (1, before) and not list((project / ".git").rglob("*.lock"))


def test_a_result_that_was_applied_or_made_in_place_lands(hub, project):
    applied = work(hub, project, EDIT)
    assert hub.post(applied, "apply")[0] == 200
    land(hub, applied)
    land(hub, work(hub, project, "touch here", in_place=True))
    assert (commits(project), status(project)) == (3, "")


def test_it_waits_for_a_rebase_or_a_merge_of_the_users(hub, project):
    task = work(hub, project, EDIT)
    commit(project, {"users": ""})
    git(project, "-c", "sequence.editor=sed -i s/^pick/edit/", "rebase", "-qi", "HEAD~")
    assert "is being rebased" in land(hub, task)["landing"]["message"]
    git(project, "rebase", "--abort")
    git(project, "revert", "--no-commit", "HEAD")
    assert "a revert is under way" in land(hub, task)["landing"]["message"]


def test_the_worktree_that_has_the_branch_is_updated(hub, project, tmp_path):
    git(project, "worktree", "add", "-qb", "side", side := tmp_path / "side")
    land(hub, work(hub, side, EDIT), onto="main")
    assert (project / "lines").read_text() == AGENTS and (side / "lines").read_text() == LINES
    assert status(project) == status(side) == ""


def test_no_hook_or_filter_runs(hub, project, tmp_path):
    ran = tmp_path / "ran"
    commit(project, {".gitattributes": "*.bin filter=pack\n", "old.bin": "x"})
    task, filtered = work(hub, project, EDIT), work(hub, project, "echo y > new.bin")
    commit(project, {"old.bin": "z"})
    for name in (
        "pre-commit",
        "commit-msg",
        "post-commit",
        "reference-transaction",
        "post-index-change",
        "post-checkout",
    ):
        (hook := project / ".git/hooks" / name).write_text(f"#!/bin/sh\ntouch {ran}\n")
        hook.chmod(0o755)
    for key in ("filter.pack.clean", "filter.pack.smudge", "core.fsmonitor"):
        git(project, "config", key, f"touch {ran}; cat")
    task, filtered = land(hub, task, filtered)
    assert task["landing"]["status"] == "landed" and not ran.exists()
    assert "new.bin needs a git filter" in filtered["landing"]["message"]


@pytest.mark.needs("ssh-keygen")
def test_it_signs_as_the_user_does_with_the_identity_of_their_shell(hub, project, tmp_path):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key := tmp_path / "key"], check=True)
    (signers := tmp_path / "signers").write_text(f"* {key.with_suffix('.pub').read_text()}")
    settings = {"commit.gpgSign": "yes", "gpg.format": "ssh", "gpg.ssh.allowedSignersFile": signers}
    for name, value in (settings | {"user.signingKey": tmp_path / "lost"}).items():
        git(project, "config", name, value)
    task = work(hub, project, EDIT)
    assert hub.keryx("land", task["id"]).returncode == 4 and commits(project) == 1
    git(project, "config", "user.signingKey", key)
    assert hub.keryx("land", task["id"], env={"GIT_AUTHOR_NAME": "Zoë"}).returncode == 0
    assert git(project, "log", "-1", "--format=%G? %an") == "G Zoë\n"


def test_line_ends_are_committed_as_git_add_would(hub, tmp_path):
    project = project_in(tmp_path / "project", {".gitattributes": "lines text eol=crlf\n"})
    (project / "lines").unlink()
    git(project, "checkout", "lines")
    task = work(hub, project, "sed -i s/^1.$/agents\\\\r/ lines")
    commit(project, {"lines": LINES.replace("20", "users").replace("\n", "\r\n")})
    assert land(hub, task)["landing"]["status"] == "landed" and status(project) == ""
    assert git(project, "ls-files", "--eol", "lines").split()[:2] == ["i/lf", "w/crlf"]
    assert shown(project, "lines") == AGENTS.replace("20", "users")
    assert hub.keryx("receipt", "commit", cwd=project).returncode == 0


def test_a_submodule_stays_a_link_and_a_change_inside_it_is_refused(hub, project, tmp_path):
    git(project, "submodule", "add", "-q", repository(tmp_path / "library", {"file": "x"}), "library")
    git(project, "commit", "-qm", "library")
    outside, inside = land(hub, work(hub, project, EDIT), work(hub, project, "echo y > library/file"))
    assert outside["landing"]["commit"] == tip(project) and "160000" in git(project, "ls-tree", "main", "library")
    assert "in a submodule" in inside["landing"]["message"] and status(project) == ""


def test_a_task_that_kept_to_a_subfolder_lands_there(hub, tmp_path):
    project = project_in(tmp_path / "project", {"part/file": "old\n"})
    task = work(hub, project / "part", "echo new > file", checks=["grep -q new file"], in_place=True)
    commit(project, {"part/users": "", "users": ""})
    assert land(hub, task)["landing"]["status"] == "landed"
    assert (shown(project, "part/file"), status(project)) == ("new\n", "")


def test_the_checkout_of_a_submodule_is_updated_and_not_its_git_directory(hub, project, tmp_path):
    git(project, "submodule", "add", "-q", project_in(tmp_path / "library"), "library")
    for name in ("user.name", "user.email"):
        git(inner := project / "library", "config", name, "ada")
    git(inner, "worktree", "add", "-qb", "side", side := tmp_path / "side")
    land(hub, work(hub, inner, "touch a"), work(hub, side, "touch b"), onto="main")
    assert (commits(inner), status(inner)) == (3, "") and not (project / ".git/modules/library/a").exists()


def test_a_branch_that_is_another_name_for_the_checked_out_one_moves_its_files(hub, project):
    git(project, "symbolic-ref", "refs/heads/master", "refs/heads/main")
    land(hub, work(hub, project, EDIT), onto="master")
    assert (commits(project), status(project)) == (2, "")


def test_a_program_of_the_agents_on_the_users_path_is_not_run(hub, project, tmp_path):
    ran = tmp_path / "ran"
    task = work(hub, project, f"mkdir bin; printf '#!/bin/sh\\ntouch {ran}' > bin/git; chmod +x bin/git")
    done = hub.keryx("land", task["id"], env={"PATH": f"bin:{project}/bin:{hub.env['PATH']}"})
    assert not ran.exists() and (done.returncode, status(project)) == (0, "")


def test_a_file_that_git_would_leave_out_stops_it(hub, project):
    assert "takes no file named git~1" in land(hub, work(hub, project, "touch git~1 new"))["landing"]["message"]


def test_work_of_the_users_that_was_committed_with_more_edits_is_not_asked_for(hub, project):
    write_files(project, {"lines": f"mine\n{LINES}"})
    task = work(hub, project, EDIT, "sed -i '/^[<=>]/d' lines")
    commit(project, {"lines": f"mine\nmore\n{LINES}"})
    assert len(land(hub, task)["attempts"]) == 2


def test_a_conflict_goes_back_also_where_the_commit_it_began_on_is_unknown(hub, project):
    git(project, "switch", "-q", "--orphan", "unborn")
    git(project, "checkout", "main", "--", ".")
    task = work(hub, project, EDIT, "sed -i '/^[<=>]/d' lines")
    git(project, "switch", "-qf", "main")
    write_files(project, {"lines": LINES.replace("1\n", "users\n", 1)})
    later = {**os.environ, "GIT_COMMITTER_DATE": f"{int(time.time()) + 60} +0000"}
    subprocess.run(["git", "commit", "-qam", "later"], cwd=project, env=later, check=True)
    assert land(hub, task)["landing"]["status"] == "landed" and shown(project, "lines").startswith("users\nagents\n")


@pytest.mark.parametrize("how", ["--filter=blob:none", "--filter=tree:0", "--depth=1", "--sparse"])
def test_it_lands_in_a_clone_that_has_only_a_part(hub, project, tmp_path, how):
    git(project, "config", "uploadpack.allowFilter", "true")
    settings = ("-c", "user.name=Ada", "-c", "user.email=ada@example.org")
    git(tmp_path, "clone", "-q", how, *settings, project.as_uri(), clone := tmp_path / "clone")
    task = work(hub, clone, EDIT)
    commit(project, {"deep/theirs": "new"})
    git(clone, "fetch", "-q", "origin", "main:newer")
    assert land(hub, task, onto="newer")["landing"]["status"] == "landed"
    assert (shown(clone, "lines", "newer"), shown(clone, "deep/theirs", "newer")) == (AGENTS, "new")
