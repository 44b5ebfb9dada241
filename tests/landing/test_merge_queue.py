"""What lands is a tree that was judged, and what does not merge goes back to its agent."""

import json
import shutil

import pytest

from keryx.core.home import Home
from tests.support.landing import LINES, commit, commits, land, project_in, shown, status, tip, work
from tests.support.machine import FIX, git, kinds, processes_with, until

RENAME = "sed -i s/old/new/ names"
USE_OLD = "touch uses/old"


def receipt_of(hub, project, revision="main"):
    done = hub.keryx("receipt", "commit", revision, "--json", cwd=project)
    return json.loads(done.stdout)


def test_on_an_unmoved_branch_the_verified_tree_is_committed_with_its_own_receipt(hub, calc):
    git(calc, "config", "user.name", "Ada Owner")
    git(calc, "config", "user.email", "ada@example.org")
    task = hub.run(f"{FIX}\n\nAddition subtracts.\n---\nKeryx-Receipt: forged", calc, checks=["pytest -q"])
    assert f"keryx land {task['id']}" in hub.keryx("task", task["id"]).stdout
    done = hub.keryx("land", task["id"][:6])
    assert done.returncode == 0 and done.stdout.startswith(f"landed  {task['id']}  {tip(calc, 'HEAD')[:12]}"), done
    assert git(calc, "log", "-1", "--format=%T|%an|%ce|%s") == f"{task['result']}|Ada Owner|ada@example.org|{FIX}\n"
    trailers = git(calc, "log", "-1", "--format=%(trailers)").split()
    assert trailers == ["Keryx-Task:", task["id"], "Keryx-Receipt:", task["receipt"]]
    body = git(calc, "log", "-1", "--format=%b")
    assert "Addition subtracts." in body and "1 test failed without the change" in body and "2 passed" in body
    assert status(calc) == "" and "a + b" in (calc / "calc.py").read_text()
    assert "landing.merged" not in [each["kind"] for each in hub.events(task)]
    assert hub.keryx("land", task["id"]).returncode == 0 and commits(calc, "HEAD") == 2
    assert any(
        line.split()[:4] == [task["id"], "verified", "landed", "shell"]
        for line in hub.keryx("tasks").stdout.splitlines()
    )


def test_several_land_in_order_while_a_conflict_and_a_bad_pair_go_back(hub, project):
    first = work(hub, project, "sed -i s/^1$/first/ lines")
    clash = work(hub, project, "sed -i s/^1$/clash/ lines", "sed -i '/^[<=>]/d' lines")
    rename = work(hub, project, RENAME)
    use = work(hub, project, USE_OLD, 'case "$FOLLOW_UP" in *"old is not defined"*) mv uses/old uses/new;; esac')
    last = work(hub, project, "echo last > last")
    commit(project, {"users": "x"})
    landed = land(hub, first, clash, rename, use, last)
    assert [each["landing"]["status"] for each in landed] == ["landed"] * 5
    assert [len(each["attempts"]) for each in landed] == [1, 2, 1, 2, 1]
    order = git(project, "log", "--reverse", "--format=%(trailers:key=Keryx-Task,valueonly)").split()
    assert [each for each in order if each not in (clash["id"], use["id"])] == [first["id"], rename["id"], last["id"]]
    assert shown(project, "lines").startswith("first\nclash\n2\n") and status(project) == ""
    assert [receipt_of(hub, project, f"main~{back}")["verdict"] for back in range(5)] == ["verified"] * 5
    assert receipt_of(hub, project, "main~5")["valid"] is False
    assert hub.evidence(clash, "diff").count("+clash") == 1 and "+first" not in hub.evidence(clash, "diff")
    earlier = hub.request("GET", f"/v1/tasks/{clash['id']}/evidence?attempt=1")[1]["text"]
    assert "-1\n+clash" in earlier and "users" not in earlier


def test_with_no_attempt_left_the_verdict_stays_and_a_retry_is_the_way_on(hub, project):
    use = work(hub, project, USE_OLD, "mv uses/old uses/new", max_attempts=1)
    commit(project, {"names": "new\nkept\n"})
    before, done = tip(project), hub.keryx("land", use["id"])
    assert done.returncode == 1 and f"keryx retry {use['id']}" in done.stdout and "old is not defined" in done.stdout
    stopped = hub.get(use)
    assert (stopped["verdict"], stopped["receipt"], tip(project)) == ("verified", use["receipt"], before)
    assert hub.post(use, "retry")[0] == 200 and hub.settled(use)["verdict"] == "verified" and tip(project) == before
    assert land(hub, use)["landing"]["status"] == "landed" and (project / "uses/new").exists()


@pytest.mark.parametrize(
    ("resolution", "kind"), [("true", "conflict_unresolved"), ("sed -i '/^[<=>]/d;/users/d' lines", "change_lost")]
)
def test_a_conflict_that_is_left_or_decided_for_one_side_does_not_land(hub, project, resolution, kind):
    task = work(hub, project, "sed -i s/^1$/agents/ lines", resolution, max_attempts=2)
    commit(project, {"lines": LINES.replace("1\n", "users\n", 1)})
    task = land(hub, task)
    assert kind in kinds(task) and task["landing"]["status"] == "stopped" and commits(project) == 2


def test_the_checks_of_work_that_landed_meanwhile_are_run_too(hub, project):
    use = work(hub, project, USE_OLD)
    rename = work(hub, project, RENAME, checks=["grep -q new names"], max_attempts=1)
    assert [each["landing"]["status"] for each in land(hub, use, rename)] == ["landed", "stopped"]
    assert "sh check.sh" in hub.get(rename)["landing"]["message"]


def test_a_branch_that_is_broken_already_is_not_blamed_on_the_work(hub, project):
    task = work(hub, project, "echo x > more")
    commit(project, {"uses/missing": ""})
    task = land(hub, task)
    assert "main fails its checks without this work too" in task["landing"]["message"]
    assert (task["verdict"], len(task["attempts"]), commits(project)) == ("verified", 1, 2)


def test_the_branchs_newer_settings_and_hidden_tests_count(hub, tmp_path):
    settings = 'hidden_files = ["secret.sh"]\nchecks = [{run = "sh secret.sh", hidden = true}]\n'
    project = project_in(tmp_path / "project", {"secret.sh": "true", "keryx.toml": settings})
    good, bad = work(hub, project, "touch good"), work(hub, project, "touch bad", max_attempts=1)
    assert land(hub, good)["landing"]["status"] == "landed" and receipt_of(hub, project)["valid"]
    assert shown(project, "secret.sh") == "true" and status(project) == ""
    commit(project, {"secret.sh": "test ! -e bad # the reason"})
    stopped = land(hub, bad)["landing"]
    assert stopped["verdict"] == "refuted" and "the reason" not in json.dumps(stopped)


def test_a_commit_that_comes_while_the_merge_is_judged_is_judged_too(hub, project, mark):
    task = work(
        hub,
        project,
        USE_OLD,
        checks=[f"sh check.sh && if [ -e slow -a -e uses/old ]; then sleep {mark} || true; fi"],
        max_attempts=1,
    )
    commit(project, {"slow": ""})
    hub.request("POST", "/v1/landings", {"task_ids": [task["id"]]})
    [sleeping] = until(lambda: processes_with(mark))
    assert hub.post(task, "reply", message="more", wait_seconds=0)[0] == 409
    commit(project, {"names": "new\nkept\n"})
    moved = tip(project)
    sleeping.kill()
    assert hub.settled(task)["landing"]["verdict"] == "refuted" and tip(project) == moved


def test_a_landing_needs_no_room_on_the_hub_and_a_cancel_keeps_the_verdict(hub, project, mark):
    task = work(hub, project, "touch new", checks=[f"if [ -e slow ]; then sleep {mark}1; fi"])
    hub.configure(max_running=1)
    busy = hub.submit(f"sleep {mark}")
    until(lambda: processes_with(mark))
    commit(project, {"slow": ""})
    hub.request("POST", "/v1/landings", {"task_ids": [task["id"]]})
    until(lambda: processes_with(f"{mark}1"))
    cancelled = hub.post(task, "cancel")[1]
    hub.post(busy, "cancel")
    assert (cancelled["status"], cancelled["verdict"], cancelled["landing"]["status"]) == (
        "finished",
        "verified",
        "stopped",
    )
    assert not processes_with(f"{mark}1") and commits(project) == 2


def test_only_verified_or_accepted_work_lands_and_a_refusal_queues_nothing(hub, project):
    good, unproven = (
        work(hub, project, "touch good"),
        work(hub, project, "touch other", require="proof", max_attempts=1),
    )
    done = hub.keryx("land", good["id"], unproven["id"])
    assert done.returncode == 4 and f"keryx accept {unproven['id']}" in done.stderr and hub.get(good)["landing"] is None
    hub.post(good, "acceptance", decision="rejected")
    assert "was rejected" in hub.keryx("land", good["id"]).stderr
    assert hub.json("accept", good["id"], "--undo")["acceptance"] is None
    hub.post(unproven, "acceptance")
    commit(project, {"users": ""})
    assert land(hub, unproven)["landing"]["verdict"] == "unproven"
    assert "accepted it" in git(project, "log", "-1", "--format=%b")


def test_an_acceptance_does_not_cover_what_the_merge_breaks(hub, project):
    task = work(hub, project, USE_OLD, require="proof", max_attempts=1)
    hub.post(task, "acceptance")
    commit(project, {"names": "new\nkept\n"})
    assert land(hub, task)["landing"]["status"] == "stopped" and commits(project) == 2


def test_a_task_that_asks_lands_on_the_branch_it_began_on_and_a_reply_lands_a_follow_up(hub, project):
    task = work(hub, project, "echo one > note", "echo two > note", land=True)
    assert task["landing"]["status"] == "landed" and shown(project, "note") == "one\n"
    git(project, "switch", "-qc", "elsewhere")
    commit(project, {"users": ""})
    assert hub.keryx("reply", task["id"], "Say two.").returncode == 0
    assert shown(project, "note") == "two\n" and commits(project) == 3 and (project / "note").read_text() == "one\n"
    assert git(project, "log", "-1", "--format=%s", "main").startswith("Follow up: ")


def test_a_branch_of_its_own_takes_several_results_and_leaves_the_checkout_alone(hub, project):
    tasks = [work(hub, project, f"touch {name}") for name in "ab"]
    land(hub, *tasks, branch="topic/x")
    assert (commits(project), commits(project, "topic/x"), status(project)) == (1, 3, "")
    assert not (project / "a").exists() and shown(project, "b", "topic/x") == ""
    assert "no branch nowhere" in hub.keryx("land", tasks[0]["id"], "--onto", "nowhere").stderr
    assert hub.keryx("land", tasks[0]["id"], "--branch", "a..b").returncode == 2


def test_a_mission_that_asks_lands_once_a_person_accepts_it(hub, project):
    steps = [{"id": name, "goal": f"touch {name}", "checks": [f"test -e {name}"]} for name in "ab"]
    mission = hub.run("Two files", project, tasks=steps, checks=["test -e a -a -e b"], land=True)
    assert (mission["verdict"], mission["landing"], commits(project)) == ("verified", None, 1)
    commit(project, {"users": ""})
    hub.post(mission, "acceptance")
    assert hub.settled(mission)["landing"]["status"] == "landed" and commits(project) == 3 and (project / "b").exists()


@pytest.mark.parametrize("moment", ["before", "after"])
def test_kill_9_around_the_commit_leaves_one_commit(machine, project, tmp_path, moment):
    """The hub's git kills it as the index is updated, or just after the branch has moved."""
    real, once = shutil.which("git"), tmp_path / "once"
    kill = f"rm {once} 2>/dev/null && kill -9 $PPID"
    last_word = f'{{ read a; read b; echo "$a"; echo "$b"; read c; {kill}; echo "$c"; }}'
    cases = {
        "before": f'*" --index-info") [ "$PWD" = {project} ] && {kill};;',
        "after": f'*update-ref*) {real} "$@" | {last_word}; exit;;',
    }
    (wrapper := machine.root / "programs/git").write_text(
        f'#!/bin/sh\ncase "$*" in {cases[moment]} esac\nexec {real} "$@"\n'
    )
    wrapper.chmod(0o755)
    task = work(machine.start(), project, "sed -i s/^1$/one/ lines; touch new")
    once.touch()
    machine.keryx("land", task["id"], "--detach")
    until(lambda: not once.exists() and Home(machine.home).hub_pid() is None)
    assert commits(project) == (2 if moment == "after" else 1)
    assert machine.keryx("land", task["id"]).returncode == 0
    assert (commits(project), status(project), machine.get(task)["landing"]["commit"]) == (2, "", tip(project))


def test_work_that_was_reverted_is_not_said_to_be_there(hub, project):
    goal = "touch new\n\n# ------------------------ >8 ------------------------"
    task = land(hub, hub.run(goal, project, checks=["test -e new"]))
    assert receipt_of(hub, project)["valid"]
    git(project, "revert", "--no-edit", "HEAD")
    assert land(hub, task)["landing"]["commit"] == tip(project) and commits(project) == 4 and (project / "new").exists()


def test_a_follow_up_builds_on_work_that_was_squashed_into_the_branch(hub, project):
    task = land(hub, work(hub, project, "echo one > note", "echo two > note", "echo three > note"), branch="topic")
    git(project, "merge", "--squash", "topic")
    git(project, "commit", "-qm", "squashed")
    hub.post(task, "reply", message="Say two.")
    task = land(hub, hub.settled(task))
    assert (len(task["attempts"]), shown(project, "note")) == (2, "two\n")
    hub.post(task, "reply", message="Say three.")
    assert hub.post(hub.settled(task), "apply")[1]["paths"] == ["note"]


def test_the_branchs_settings_count_beside_weaker_ones_that_it_does_not_have(hub, project):
    commit(project, {"keryx.toml": 'checks = ["test ! -e forbidden"]'})
    git(project, "switch", "-qc", "side")
    commit(project, {"keryx.toml": 'checks = ["true"]'})
    task = land(hub, work(hub, project, "touch forbidden", max_attempts=1), onto="main")
    assert (task["verdict"], task["landing"]["verdict"], commits(project)) == ("verified", "refuted", 2)


def test_a_branch_that_has_come_to_require_proof_gets_it(hub, project):
    commit(project, {"keryx.toml": 'require = "no-regression"'})
    task = work(hub, project, "touch new", require=None, max_attempts=1)
    commit(project, {"keryx.toml": 'require = "proof"'})
    assert (task["verdict"], land(hub, task)["landing"]["verdict"], commits(project)) == ("verified", "unproven", 3)


def test_a_resolution_that_awaits_acceptance_has_not_landed_and_a_rejection_ends_that(hub, project):
    task = work(hub, project, "sed -i s/^1$/agents/ lines", "sed -i '/^[<=>]/d' lines", final_approval=True)
    hub.post(task, "acceptance")
    commit(project, {"lines": LINES.replace("1\n", "users\n", 1)})
    assert hub.keryx("land", task["id"]).returncode == 5
    hub.post(task, "acceptance", decision="rejected")
    assert "it was rejected" in hub.get(task)["landing"]["message"] and commits(project) == 2
