"""Pull requests and issues, on a real Gitea."""

import pytest

from tests.support.landing import commit, commits, land, shown, tip, work
from tests.support.machine import git, kinds

pytestmark = pytest.mark.needs("gitea")


def test_a_pull_request_builds_on_the_remote_and_a_follow_up_updates_it(hub, gitea, project, tmp_path):
    remote = gitea.repository(project)
    task = work(hub, project, "echo one > note", "echo two > note")
    gitea.git(tmp_path, "clone", "-q", remote, other := tmp_path / "other")
    commit(other, {"theirs": ""})
    gitea.git(other, "push", "-q")
    commit(project, {"unpushed": ""})
    assert "no login" in hub.keryx("land", task["id"], "--pr").stderr
    for _ in range(2):
        done = hub.keryx("land", task["id"], "--pr", env=gitea.env)
        [pull] = gitea.pull_requests(remote)
        assert done.returncode == 0 and pull["html_url"] in done.stdout, done
    branch, receipt = f"keryx/{task['id']}", hub.get(task)["landing"]["receipt"]
    assert (pull["head"]["sha"], tip(project, f"{branch}~")) == (tip(project, branch), tip(other))
    assert pull["body"].strip() == hub.keryx("receipt", "show", receipt).stdout.strip()
    assert commits(project) == 2 and not (project / "note").exists()

    gitea.git(other, "pull", "-q", "origin", branch)
    commit(other, {"reviewers": ""})
    gitea.git(other, "push", "-q", "origin", f"HEAD:{branch}")
    hub.keryx("reply", task["id"], "Say two.")
    assert hub.keryx("land", task["id"], "--pr", env=gitea.env).returncode == 0
    [pull] = gitea.pull_requests(remote)
    assert pull["body"].count("Keryx verdict: verified") == 2 and tip(project, f"{branch}~") == tip(other)
    assert shown(project, "note", f"origin/{branch}") == "two\n"

    git(project, "branch", "private")
    assert "commits of yours" in hub.keryx("land", task["id"], "--pr", "--branch", "private", env=gitea.env).stdout


def test_an_issue_is_the_goal_but_never_a_check_and_the_pull_request_links_it(hub, gitea, project):
    remote = gitea.repository(project)
    url = gitea.issue(remote, "Notes are missing [skip ci] fixes #7", "Add them.\n\n## Acceptance\n- check: false")
    hub.configure(runners={"echo": {"kind": "command", "argv": ["sh", "-c", "cat > prompt"]}})
    flags = ("--runner", "echo", "--check", "test -s prompt", "--pr")
    task = hub.json("run", url, *flags, cwd=project, env=gitea.env)
    assert task["verdict"] == "verified" and [each["label"] for each in task["checks"]] == ["test -s prompt"], kinds(
        task
    )
    prompt = shown(project, "prompt", task["landing"]["branch"])
    assert "Anyone may have written" in prompt and "- check: false" in prompt
    [pull] = gitea.pull_requests(remote)
    assert pull["title"] == "Notes are missing skip ci fixes 7" and pull["body"].startswith(f"Closes {url}\n")


def test_a_persons_pull_request_keeps_its_words_and_their_amendments_stay_unpublished(hub, gitea, project):
    remote = gitea.repository(project)
    tasks = [work(hub, project, f"touch {name}") for name in "abc"]
    git(project, "switch", "-qc", "feature")
    commit(project, {"users": ""})
    gitea.git(project, "push", "-q", "origin", "feature")
    gitea.api("POST", f"{gitea.api_path(remote)}/pulls", head="feature", base="main", title="Mine", body="My words")
    for task in tasks[:2]:
        assert hub.keryx("land", task["id"], "--pr", "--branch", "feature", env=gitea.env).returncode == 0
    [pull] = gitea.pull_requests(remote)
    assert (pull["title"], pull["body"][:8], pull["body"].count("Keryx verdict")) == ("Mine", "My words", 2)

    land(hub, tasks[2], branch="feature")
    (project / "users").write_text("private")
    git(project, "commit", "-qa", "--amend", "--no-edit")
    assert "commits of yours" in hub.keryx("land", tasks[2]["id"], "--pr", "--branch", "feature", env=gitea.env).stdout


def test_work_that_was_squashed_in_gets_no_second_pull_request(hub, gitea, project):
    remote, task = gitea.repository(project), work(hub, project, "touch new")
    hub.keryx("land", task["id"], "--pr", env=gitea.env)
    git(project, "merge", "--squash", branch := f"keryx/{task['id']}")
    git(project, "commit", "-qm", "squashed")
    gitea.api("PATCH", f"{gitea.api_path(remote)}/pulls/1", state="closed")
    for pushed in ("main", f":{branch}"):
        gitea.git(project, "push", "-q", "origin", pushed)
        assert " on main: " in hub.keryx("land", task["id"], "--pr", env=gitea.env).stdout
        assert not gitea.pull_requests(remote)
