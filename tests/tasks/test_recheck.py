"""Judging the same result again, and who may ask for less."""

import uuid

import pytest

from tests.support.landing import commit, land, project_in, work
from tests.support.machine import CALC, FIXED, TESTS, kinds, processes_with, until

BY_A_PERSON = {"kind": "review", "by": "person"}
TRIPLE = "sed -i 's/2 \\* a/3 * a/' calc.py; sed -i 's/== 8/== 12/' tests/test_calc.py"


@pytest.fixture
def project(tmp_path):
    return project_in(tmp_path / "project")


def recheck(hub, task, token="local", **fields):
    status, _ = hub.post(task, "recheck", token, **fields)
    return hub.settled(task) if status == 200 else status


def receipt(hub, task):
    return hub.json("receipt verify", task["receipt"])["receipt"]


def test_other_checks_judge_the_same_result_with_no_agent_turn_and_the_receipt_says_who(hub, project):
    task = work(hub, project, "echo made > out", checks=["test -e wrong"], require="proof", max_attempts=1)
    again = hub.json("recheck", task["id"], "--check", "test -e built", "--setup", "cp out built || true")
    assert (task["verdict"], again["verdict"], again["result"]) == ("refuted", "verified", task["result"])
    [amendment] = receipt(hub, again)["criteria"]["amendments"]
    assert (amendment["by"], amendment["replaced"]) == (task["submitted_by"], ["checks", "setup"])
    stricter = recheck(hub, task, checks=["test -e other"])
    assert (stricter["verdict"], len(stricter["attempts"])) == ("refuted", 1)


def test_the_projects_checks_and_the_hubs_need_of_proof_stay(hub, project):
    commit(project, {"keryx.toml": 'checks = ["sh check.sh"]'})
    task = work(hub, project, "touch uses/missing", checks=[], max_attempts=1)
    assert recheck(hub, task, checks=["test -e uses/missing"])["verdict"] == "refuted"
    tidy = work(hub, project, "touch new", require="proof", max_attempts=1)
    hub.configure(require="proof")
    assert recheck(hub, tidy, require="no-regression") == 403
    hub.configure()
    assert recheck(hub, tidy, require="no-regression")["verdict"] == "verified"


def test_an_agent_amends_only_its_own_task_and_erases_no_rejection(hub, project):
    hub.configure(workspaces=[str(project)])
    asker, other = (hub.token(f"bot-{uuid.uuid4().hex[:6]}", "agent") for _ in range(2))
    body = {"goal": "touch new", "workspace": str(project), "runner": "shell", "checks": ["true"], "max_attempts": 1}
    task = hub.settled(hub.request("POST", "/v1/tasks", body, asker)[1])
    assert recheck(hub, task, other, checks=["test -e new"]) == recheck(hub, task, asker, approve=True) == 403
    assert recheck(hub, task, other)["verdict"] == "unproven"
    hub.post(task, "acceptance", decision="rejected")
    task = recheck(hub, task, asker, require="no-regression")
    assert (task["verdict"], task["acceptance"]["decision"]) == ("verified", "rejected")
    assert receipt(hub, task)["criteria"]["amendments"][0]["by_a_person"] is False


def test_a_person_approves_exactly_the_changed_tests_and_the_work_can_then_be_shipped(hub, tmp_path):
    project = project_in(tmp_path / "calc", CALC | {"calc.py": FIXED})
    hub.configure(checks={"suite": {"workspace": str(project), "checks": ["pytest -q"]}})
    gut = "sed -i 's/assert add(2, 3) == 5/pass/' tests/test_calc.py; sed -i 's/a + b/0/' calc.py"
    task = work(hub, project, TRIPLE, gut, checks=[], require=None, max_attempts=1)
    assert (task["verdict"], task["to_approve"]) == ("unproven", ["tests/test_calc.py"])
    assert f"keryx recheck {task['id']} --approve" in hub.keryx("task", task["id"]).stdout
    done = hub.keryx("recheck", task["id"], "--approve")
    assert done.returncode == 0 and "+    assert double(4) == 12" in done.stderr and "3 * a" not in done.stderr
    assert "approved the changes to tests/test_calc.py" in done.stdout
    assert list(receipt(hub, hub.get(task))["criteria"]["named"]) == ["suite"]
    commit(project, {"tests/test_calc.py": "# The sums.\n" + TESTS})
    assert land(hub, task, branch="shipped")["landing"]["verdict"] == "verified"
    hub.post(task, "reply", message="go on")
    assert "check_changed" in kinds(hub.settled(task))


def test_a_false_claim_is_not_washed_away_and_a_stricter_check_makes_none(hub, calc):
    liar = hub.run("echo '# x' >> calc.py; echo 'All tests pass.'", calc, checks=["pytest -q"], max_attempts=1)
    assert "false_claim" in kinds(liar) and "false_claim" in kinds(recheck(hub, liar, require="no-regression"))
    honest = hub.run(
        "echo '# x' >> calc.py; echo 'All tests pass.'", calc, checks=["pytest -q -k double"], max_attempts=1
    )
    stricter = recheck(hub, honest, checks=["pytest -q"])
    assert stricter["verdict"] == "refuted" and "false_claim" not in kinds(stricter)


def test_a_mission_is_rechecked_as_a_whole(hub, project):
    mission = hub.run(
        "A file", project, tasks=[{"id": "a", "goal": "touch a", "checks": ["test -e a"]}], checks=["true"]
    )
    assert (mission["verdict"], recheck(hub, mission, checks=["test -e a"])["verdict"]) == ("unproven", "verified")
    assert recheck(hub, {"id": mission["tasks"][0]["task_id"]}) == 409


def test_dropping_the_check_that_contradicted_a_claim_leaves_a_doubt_until_a_new_report(hub, calc):
    script = "echo '# x' >> calc.py; [ $KERYX_ATTEMPT = 2 ] || echo 'All tests pass.'"
    liar = hub.run(script, calc, checks=["pytest -q"], max_attempts=1)
    for fields in ({"checks": ["true"], "require": "no-regression"}, {}):
        again = recheck(hub, liar, **fields)
        assert (again["verdict"], again["attempts"][0]["false_claim"]) == ("unproven", True)
    hub.post(liar, "retry")
    assert hub.settled(liar)["verdict"] == "verified"


def test_an_asker_undoes_neither_a_persons_checks_nor_a_review(hub, project):
    hub.configure(workspaces=[str(project)])
    asker = hub.token(f"bot-{uuid.uuid4().hex[:6]}", "agent")
    body = {"goal": "touch new", "workspace": str(project), "runner": "shell", "max_attempts": 1}
    tightened = hub.settled(hub.request("POST", "/v1/tasks", body | {"checks": ["test -e new"]}, asker)[1])
    assert recheck(hub, tightened, checks=["test -e other"])["verdict"] == "refuted"
    reviewed = hub.settled(hub.request("POST", "/v1/tasks", body | {"checks": [BY_A_PERSON]}, asker)[1])
    hub.post(reviewed, "review", opinion="fail", result=reviewed["result"])
    assert hub.settled(reviewed)["verdict"] == "refuted"
    assert [recheck(hub, each, asker, checks=["test -e new"]) for each in (tightened, reviewed)] == [403, 403]


def test_a_review_in_a_recheck_sends_nothing_back(hub, project):
    task = recheck(hub, work(hub, project, "touch new"), checks=[BY_A_PERSON])
    hub.post(task, "review", opinion="fail", result=task["result"])
    task = hub.settled(task)
    assert (task["verdict"], len(task["attempts"])) == ("refuted", 1)


def test_a_recheck_that_is_cancelled_can_be_done_again(hub, project, mark):
    task = work(hub, project, "touch new")
    hub.post(task, "recheck", checks=[f"sleep {mark}"], wait_seconds=0)
    until(lambda: processes_with(mark))
    assert "keryx recheck" in hub.post(task, "cancel")[1]["failure"]["recovery"] and not processes_with(mark)
    assert land(hub, recheck(hub, task, checks=["test -e new"]))["landing"]["status"] == "landed"
    assert hub.keryx("recheck", task["id"], "--check", "test -e other").returncode == 1


def test_a_person_has_the_files_judged_that_a_failed_correction_left(hub, project):
    task = work(hub, project, "touch new", "exit 7", checks=["test -e wrong"])
    assert task["status"] == "failed"
    task = recheck(hub, task, checks=["test -e new"])
    assert (task["verdict"], task["error"], len(task["attempts"])) == ("verified", None, 2)
