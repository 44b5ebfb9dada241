"""Starting, reviewing and landing a task in a browser."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import button, sign_in
from tests.support.exams import EXAM, HALF, PROJECT, WHOLE, report, solution, write
from tests.support.forms import submit, visitor
from tests.support.landing import commit, commits, project_in, shown, work
from tests.support.machine import FIX, git, write_files
from tests.support.missions import child, step

on_a_phone = pytest.mark.parametrize("width", ["phone"])
_EXAMINES = f"{write('tests/test_exam.py', EXAM)}; printf %s {shlex.quote(report())}"
TESTER = {"kind": "command", "argv": ["sh", "-c", _EXAMINES]}


@pytest.fixture
def project(tmp_path):
    return project_in(tmp_path / "project")


@pytest.fixture
def visit(hub, page):
    """Open a task, or a path, as the home's owner. Every question of the page is answered with yes."""
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(hub.json("open")["url"])
    return lambda what: page.goto(hub.address["url"] + (what if isinstance(what, str) else f"/tasks/{what['id']}"))


def outcome_is(page, word):
    expect(page.locator("#outcome")).to_have_text(word)


@on_a_phone
def test_the_proof_leads_and_changed_tests_are_approved_and_landed(hub, page, visit, calc):
    git(calc, "config", "user.name", "Owner"), git(calc, "config", "user.email", "owner@example.org")
    edits = f"{FIX}; sed -i 's/2 \\* a/3 * a/' calc.py; sed -i 's/== 8/== 12/' tests/test_calc.py"
    visit(task := hub.run(edits, calc, checks=["pytest -q"], max_attempts=1))
    outcome_is(page, "Unproven")
    expect(page.locator("#changed-checks")).to_contain_text("to approve")
    assert "keryx " not in page.locator("#verdict").inner_text()
    button(page, "Approve the changed tests").click()
    outcome_is(page, "Verified")
    expect(page.locator("#the-proof")).to_contain_text("test_add")
    tops = [page.locator(each).bounding_box()["y"] for each in ("#the-proof", "#controls", "#checks")]
    assert tops == sorted(tops)
    button(page, "Land").click()
    expect(page.locator("#landing")).to_contain_text("Landed")
    assert "3 * a" in shown(calc, "calc.py", "HEAD") and button(page, "Land").count() == 0
    with page.expect_download() as key:
        page.get_by_role("link", name="Download the public key").click()
    receipt = write_files(calc.parent, {"receipt.json": hub.evidence(task, "receipt")}) / "receipt.json"
    assert hub.keryx("receipt", "verify", receipt, "--key", key.value.path()).returncode == 0


def test_an_examiner_is_asked_for_and_its_wrong_requirement_is_struck(hub, page, visit, tmp_path):
    hub.configure(runners={"tester": TESTER})
    visit("/tasks/new")
    page.get_by_label("Goal", exact=True).fill(solution(HALF))
    page.get_by_label("Workspace").fill(str(project_in(tmp_path / "slug", PROJECT)))
    page.get_by_label("Runner").select_option("shell")
    page.get_by_label("Attempts").fill("1")
    page.get_by_label("Examiner").select_option("tester")
    button(page, "Start the task").click()
    outcome_is(page, "Unproven")
    expect(page.locator("#verdict")).to_contain_text("secret_of_the_exam")
    expect(page.locator("#requirements + ol .pill")).to_have_text(["met", "failed"])
    button(page, "Strike requirement 2").click()
    outcome_is(page, "Verified")
    expect(page.locator("#requirements + ol .pill")).to_have_text(["met", "struck"])
    assert button(page, "Land").count() == 1 and page.locator("#with-exam").count() == 0  # its one file has that test
    page.get_by_role("link", name="the examiner's task").click()
    expect(page.locator(".crumbs")).to_contain_text("its examiner")
    assert page.locator("#controls").count() == 0


@on_a_phone
def test_an_exam_that_passed_is_landed_with_the_work(hub, page, visit, tmp_path):
    hub.configure(runners={"tester": TESTER})
    visit(hub.run(solution(WHOLE), project := project_in(tmp_path / "slug", PROJECT), examiner="tester"))
    page.get_by_label("Commit the examiner's tests too: tests/test_exam.py").check()
    button(page, "Land").click()
    expect(page.locator("#landing")).to_contain_text("Landed")
    assert shown(project, "tests/test_exam.py") == EXAM


def test_an_exam_that_was_never_written_is_struck(hub, page, visit, project):
    hub.configure(runners={"tester": {"kind": "command", "argv": ["true"]}})
    visit(work(hub, project, "echo one > note", examiner="tester", max_attempts=1))
    outcome_is(page, "Unproven")
    button(page, "Strike the exam").click()
    outcome_is(page, "Verified")


def test_a_function_that_no_test_would_miss_is_marked_in_the_diff(hub, page, visit, calc):
    visit(hub.run(f"{FIX}; printf '\\n\\ndef half(a):\\n    return a / 2\\n' >> calc.py", calc, max_attempts=1))
    expect(page.locator("#the-proof")).to_contain_text("No test runs it")
    page.locator("#change").scroll_into_view_if_needed()
    expect(page.locator(".untested + .line")).to_have_text("def half(a):")
    expect(page.locator(".untested + .line .keyword")).to_have_text("def")
    page.get_by_role("link", name="calc.py:9").click()
    expect(page.locator(".browser .untested")).to_contain_text("No test would miss half")


def test_a_rejection_is_taken_back_and_an_accepted_result_is_applied(hub, page, visit, project):
    visit(task := work(hub, project, "echo one > note", require="proof", max_attempts=1))
    assert button(page, "Apply to the workspace").count() == 0
    button(page, "Reject").click()
    outcome_is(page, "Rejected")
    expect(page.locator("#verdict")).to_have_class("verdict bad")
    button(page, "Take the rejection back").click()
    outcome_is(page, "Unproven")
    assert hub.request("POST", "/v1/landings", {"task_ids": [task["id"]]})[0] == 409
    expect(page.locator("#controls")).to_contain_text("Once it is accepted, you can land it")
    button(page, "Accept anyway").click()
    button(page, "Apply to the workspace").click()
    expect(page.locator("#applied")).to_be_visible()
    assert (project / "note").read_text() == "one\n"


def test_a_step_whose_rejection_is_taken_back_waits_again(hub):
    mission = hub.run("Two steps", tasks=[step("a", final_approval=True), step("b", ["a"])], checks="test -f b")
    first, http = child(hub, mission, "a"), visitor(hub)
    http.get(hub.json("open")["url"])
    hub.post(first, "acceptance", decision="rejected")
    assert hub.settled(mission)["verdict"] != "verified"
    assert submit(http, http.get(f"/tasks/{first['id']}"), decision="unreject").status_code == 200
    assert (hub.settled(mission)["status"], child(hub, mission, "b")["status"]) == ("waiting", "draft")
    assert hub.post(first, "acceptance", decision="undecided")[0] == 409


def test_a_recheck_amends_only_what_was_edited_and_a_stopped_landing_is_retried(hub, page, visit, project):
    checks = ["sh check.sh", {"kind": "command", "run": "test -f lines", "hidden": True}]
    task = work(hub, project, "echo one > note", "echo both > note", require="proof", max_attempts=1, checks=checks)
    visit(task)
    page.locator("#recheck > summary").click()
    page.get_by_label("Checks").fill("sh check.sh\ntest -s names")
    page.get_by_label("It must show").select_option("no-regression")
    button(page, "Check again").click()
    outcome_is(page, "Verified")
    assert [each["label"] for each in hub.get(task)["checks"]] == ["sh check.sh", "test -s names", "test -f lines"]
    commit(project, {"note": "mine\n"})
    button(page, "Land").click()
    expect(page.locator("#landing")).to_contain_text("Not landed")
    assert "keryx " not in page.locator("#landing").inner_text()
    button(page, "Retry").click()
    expect(page.locator("#attempt-2 summary").first).to_contain_text("Attempt 2")
    assert hub.settled(task)["attempts"][1]["status"] == "completed"


@on_a_phone
def test_a_landing_goes_only_to_the_branch_that_is_named_and_can_be_stopped(hub, page, visit, project, mark):
    git(project, "switch", "-qc", "feature")
    visit(work(hub, project, "echo one > note", checks=[f"test ! -f slow || sleep {mark}"]))
    git(project, "switch", "-q", "main"), git(project, "branch", "-qD", "feature"), commit(project, {"slow": ""})
    expect(page.locator("#destination")).to_contain_text("commits it to feature")
    button(page, "Land").click()
    expect(page.get_by_role("alert")).to_contain_text("has no branch feature")
    page.locator("#destination > summary").click()
    page.get_by_label("Onto another branch").fill("main")
    page.keyboard.press("Enter")  # which lands nothing
    button(page, "Land").click()
    button(page, "Stop the landing").click()
    expect(page.locator("#landing")).to_contain_text("cancelled the landing")
    outcome_is(page, "Verified")
    assert commits(project) == 2


def test_a_refuted_mission_is_planned_again(hub, page, visit):
    plan = json.dumps({"tasks": [step("b")]})
    visit(hub.run(f"echo '```yaml\n{plan}\n```'", tasks=[step("a")], checks="test -f b"))
    outcome_is(page, "Refuted")
    button(page, "Plan again").click()
    outcome_is(page, "Verified")


def test_the_checks_that_the_form_shows_are_run_beside_others(hub, calc):
    http = visitor(hub)
    http.get(hub.json("open")["url"])
    fields = {"workspace": str(calc), "runner": "shell", "max_attempts": "1", "checks": "false", "found": "false"}
    for named in (
        {"document": "{goal: 'true', checks: [ls]}", "format": "YAML"},
        {"goal": "exit\n## Acceptance\n- check: ls"},
    ):
        page = submit(http, http.get("/tasks/new"), **fields, **named)
        task = hub.settled({"id": page.url.path.rpartition("/")[2]})
        assert {each["label"] for each in task["checks"]} == {"ls", "false"}


@pytest.mark.needs("gitea")
def test_a_pull_request_is_opened(hub, page, visit, gitea, project):
    remote = gitea.repository(project)
    git(project, "remote", "set-url", "origin", git(project, "remote", "get-url", "origin").strip().replace(
        "://", f"://owner:{gitea.token}@"
    ))  # fmt: skip
    visit(work(hub, project, "echo one > note"))
    button(page, "Open a pull request").click()
    link = page.get_by_role("link", name="See the pull request").get_attribute("href")
    assert [pull["html_url"] for pull in gitea.pull_requests(remote)] == [link] and commits(project) == 1


def test_comments_on_lines_of_any_file_go_to_the_agent_as_one_reply(hub, page, visit, project):
    many = "for n in $(seq 100 219); do seq 500 > f$n; done; sed -i 2d lines; echo First report."
    visit(task := work(hub, project, many, 'printf %s "$FOLLOW_UP" > heard; echo Second report.'))
    page.get_by_role("link", name="All 121 files").click()
    page.get_by_role("link", name="f199").click()
    button(page, "Comment on line 500 of f199").click()
    page.keyboard.type("Too many")
    page.get_by_label("Find a file").fill("lines")
    page.keyboard.press("Enter")
    button(page, "Comment on removed line 2 of lines").click()
    page.keyboard.type("Put this back")
    button(page, "Review and send 2 comments").click()
    page.keyboard.type("Nearly there.")
    button(page, "Send").click()
    expect(page.locator("#report")).to_contain_text("Second report.")
    expect(page.locator(".said")).to_contain_text("Put this back")
    expect(page.locator("#message")).to_have_value("")
    expect(page.locator("#to-comments")).to_be_hidden()
    page.locator("#attempt-1 > summary").click()
    expect(page.locator("#attempt-1")).to_contain_text("First report.")
    page.locator("#attempt-2 > summary").click()
    page.get_by_role("link", name="What only this attempt changed").click()
    expect(page.locator(".file summary code")).to_have_text(["heard"])
    expect(page.locator(".diff")).to_contain_text(
        re.compile(r"Nearly there\..*f199, line 500:\s*> 500\s*Too many.*lines, line 2 before.*Put this back", re.S)
    )
    assert hub.get(task)["replies"] == 1


def test_news_wipes_no_reply_note_or_comment(hub, page, visit, project, tmp_path):
    waits = f"until test -f {tmp_path}/go; do sleep 0.1; done; echo two >> note"
    task = work(hub, project, "echo one > note", waits, runner="host")
    hub.post(task, "reply", message="More.", wait_seconds=0)
    visit(task)
    page.get_by_text("Reply to the agent").click()
    page.get_by_label("What it should do next").fill("half a reply")
    button(page, "Comment on line 1 of note").click()
    page.keyboard.type("half a")
    (tmp_path / "go").touch()
    outcome_is(page, "Verified")
    page.keyboard.type(" comment")
    page.get_by_text("Add a note").click()
    page.locator("#note").fill("half a note")
    hub.post(task, "acceptance")
    page.get_by_role("link", name="Show it as it is now").click()
    for field, text in (("#message", "reply"), ("#comments textarea", "comment"), ("#note", "note")):
        expect(page.locator(field)).to_have_value(f"half a {text}")


def test_each_failing_test_has_its_own_output(hub, page, visit, calc):
    tests = "".join(f"def test_{number}():\n    assert 'only in {number}!' == ''\n" for number in range(26))
    visit(hub.run("true", write_files(calc, {"tests/test_calc.py": tests}), max_attempts=1))
    expect(page.locator(".failure")).to_have_count(26)
    (failure := page.locator(".failure", has_text="test_17")).locator("summary").click()
    expect(failure.locator("pre")).to_contain_text("only in 17!")
    assert "only in 18!" not in failure.inner_text()


def test_a_question_is_answered_and_a_pause_is_named(hub, page, visit, project, mark):
    visit(task := work(hub, project, "echo 'Which name should I use?'", f"sleep {mark}", require="proof"))
    page.get_by_label("Your answer").fill("The old one.")
    button(page, "Send").click()
    button(page, "Pause").click()
    outcome_is(page, "Paused")
    expect(page.locator(".said")).to_contain_text("The old one.")
    hub.post(task, "cancel")


def test_the_form_fills_in_the_checks_of_a_folder_under_home(hub, page, visit, calc):
    visit("/tasks/new")
    page.get_by_label("Goal", exact=True).fill("true")
    page.get_by_label("Workspace").fill(f"~/{os.path.relpath(calc, Path.home())}")
    page.get_by_label("Runner").select_option("shell")
    page.get_by_label("Attempts").fill("1")
    expect(page.locator("#checks")).to_have_value(re.compile("pytest"))
    page.get_by_label("The result must show").select_option("no-regression")
    button(page, "Start the task").click()
    page.wait_for_url(re.compile("/tasks/(?!new)"))
    task = hub.settled({"id": page.url.rpartition("/")[2]})
    assert (task["workspace"], task["checks"][0]["origin"]) == (str(calc), "found")
    assert task["proof"]["require"] == "no-regression"


def test_a_mission_starts_from_a_file_and_its_budget_is_raised_on_a_step(hub, page, visit, project):
    blind = step("a", goal="test -e mission.json || touch a")
    mission = {"goal": "Two steps", "workspace": ".", "runner": "shell", "budget": {"minutes": 0}}
    mission |= {"tasks": [blind, step("b", ["a"])], "checks": {"kind": "command", "run": "test -f b", "hidden": True}}
    write_files(project, {"mission.json": "\ufeff" + json.dumps(mission, indent=1).replace("\n", "\r\n")})
    visit("/tasks/new")
    page.get_by_text("Start from a mission file").click()
    page.get_by_label("File", exact=True).set_input_files(project / "mission.json")
    expect(page.get_by_label("Format")).to_have_value("JSON")
    button(page, "Start the task").click()
    expect(page.get_by_role("alert")).to_contain_text("is relative")
    page.get_by_label("Workspace").fill(str(project))
    button(page, "Start the task").click()
    expect(button(page, "Set the budget")).to_be_visible()
    started = {"id": page.url.rpartition("/")[2]}
    visit(child(hub, started, "a"))
    page.get_by_label("Minutes in all").fill("5")
    button(page, "Set the budget").click()
    outcome_is(page, "Verified")
    assert hub.settled(started)["budget"]["minutes"] == 5


def test_no_button_is_offered_that_the_hub_would_refuse(desk, page, project, mark):
    desk.declare(settings={"workspaces": [str(project)]})
    done = desk.ended(desk.submit("touch x", project, checks=["test -f x"]))
    sign_in(page, desk, f"/tasks/{done['id']}")
    expect(page.locator("#controls")).to_contain_text("takes an admin")
    expect(page.locator("#controls button")).to_have_text(["Accept", "Reject", "Check again", "Send"])
    desk.declare()  # and its folder is taken away
    page.reload()
    expect(page.locator("#controls button")).to_have_text(["Accept", "Reject"])
    mission = desk.submit("One step", tasks=[step("a", goal=f"sleep {mark}")])
    desk.hub.post(child(desk.hub, mission, "a"), "cancel")
    page.goto(f"{desk.hub.address['url']}/tasks/{desk.ended(mission)['id']}")
    expect(page.locator("#controls button")).to_have_text(["Dismiss"])
