"""The inbox's order and cards, editing parameters, and the list of actions."""

import re

from playwright.sync_api import expect

from keryx.core.redaction import MASK
from tests.support.browser import button, sign_in
from tests.support.forms import submit, visitor, words
from tests.support.landing import project_in
from tests.support.missions import step

RELEASE = {
    "type": "object",
    "required": ["version", "region"],
    "properties": {
        "version": {"type": "string", "description": "The tag to roll out"},
        "region": {"enum": ["eu", "us"]},
        "ticket": {"type": "string"},
        "replicas": {"type": "integer", "maximum": 9},
        "canary": {"type": "boolean"},
        "comment": {"type": "string"},
    },
}


def test_the_most_urgent_comes_first_and_every_page_can_be_reached(desk, page):
    result = desk.ended(desk.submit("touch x", final_approval=True))
    oldest, *_ = (desk.propose({"version": str(number)}) for number in range(26))
    urgent = desk.propose({"version": "urgent"}, expires_seconds=600)
    sign_in(page, desk)
    expect(page.get_by_role("article").first).to_contain_text("urgent")
    page.get_by_role("link", name="Next").first.click()
    expect(page.get_by_role("article")).to_have_count(3)
    expect(page.get_by_role("article").last).to_contain_text(result["id"])
    button(page, "Reject").first.click()
    expect(page.locator(".pages").first).to_contain_text("26 to 27 of 27")
    few = desk.hub.request("GET", "/v1/inbox?limit=2", token=desk.first)[1]
    assert [each["id"] for each in few["actions"]] == [urgent["id"], oldest["id"]]


def test_a_deploy_that_failed_after_approval_stays_until_it_is_dismissed(desk, page):
    desk.declare("echo the disk is full; exit 3")
    desk.decide(desk.propose({"version": "rejected"}), "reject")
    desk.propose({"version": "2.0"})
    sign_in(page, desk)
    button(page, "Approve").click()
    for shown in ("failed with status 3", "the disk is full"):
        expect(page.get_by_role("article")).to_contain_text(shown)
    expect(page).to_have_title("(1) Inbox · Keryx")
    assert "the disk is full" in desk.hub.keryx("inbox", env={"KERYX_TOKEN": desk.first}).stdout
    button(page, "Dismiss").click()
    expect(page.get_by_text("Nothing needs you.")).to_be_visible()
    page.get_by_role("link", name="Past actions").click()
    expect(page.locator(".rows .state")).to_have_text(["failed", "rejected"])
    page.get_by_label("Status").select_option("failed")
    button(page, "Filter").click()
    expect(page.locator(".rows code")).to_have_text(["version = 2.0"])


def test_parameters_are_edited_in_fields_of_their_own_type(desk, page):
    desk.declare(parameters=RELEASE)
    action = desk.propose({"version": "5.0", "region": "eu", "comment": "Soon"})
    sign_in(page, desk)
    page.keyboard.type("e")
    expect(page.get_by_label("version")).to_have_accessible_description("The tag to roll out · text")
    page.get_by_label("region").select_option("us")
    page.get_by_label("canary").select_option("true")
    for name, text in {"ticket": "4711", "replicas": "10", "comment": "", "version": "5.1 "}.items():
        page.get_by_label(name).fill(text)
    page.keyboard.press("Enter")
    expect(button(page, "Approve as edited")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("greater than the maximum of 9")
    page.get_by_label("replicas").fill("3")
    button(page, "Approve as edited").click()
    assert desk.outcome(action)["status"] == "succeeded"
    assert desk.runs == [{"version": "5.1", "region": "us", "ticket": "4711", "replicas": 3, "canary": True}]


def test_an_edit_cannot_run_the_mask_of_a_secret(desk):
    status, refusal = desk.send(
        desk.propose(), "decision", desk.first, decision="edit", parameters={"version": f"{MASK}2"}
    )
    assert status >= 400 and "in place of a secret" in refusal["error"]["message"]


def test_an_action_links_the_diff_that_it_ships_though_its_task_has_gone_on(desk):
    task = desk.ended(desk.submit("rm -f *; touch file-$KERYX_ATTEMPT", checks=["ls file-*"]))
    action, http = desk.propose(receipt=task["receipt"]), visitor(desk.hub, desk.first)
    desk.hub.post(task, "reply", message="Again.")
    link = re.search(r'href="([^"]*)">See the diff that this ships', http.get(f"/actions/{action['id']}").text)[1]
    shipped, latest = words(http.get(link)), words(http.get(link.partition("?")[0]))
    assert "file-1" in shipped and "file-2" not in shipped and "file-2" in latest
    other = desk.ended(desk.submit("true"))
    assert http.get(link.replace(task["id"], other["id"])).status_code == 404


def test_an_asker_is_offered_to_withdraw_and_not_to_decide(desk, page):
    action = desk.propose(token=desk.first)
    sign_in(page, desk)
    expect(page.get_by_role("article").get_by_role("button")).to_have_text(["Withdraw"])
    button(page, "Withdraw").click()
    expect(page.get_by_text("Nothing needs you.")).to_be_visible()
    assert desk.get(action)["status"] == "cancelled"


def test_a_settled_action_says_who_settled_it_and_asks_for_nothing(desk):
    desk.declare("kill -9 $$")
    action, http = desk.approved(), visitor(desk.hub, desk.first)
    page = http.get(f"/actions/{action['id']}")
    assert "keryx settle" not in words(page)
    settled = words(submit(http, page, outcome="failed"))
    assert "first, who found that it did not take effect" in settled and "find out" not in settled.lower()
    assert desk.get(action)["reasons"] == ["Approved by first."] and "Nothing needs you" in words(http.get("/inbox"))


def test_a_missions_card_names_its_parts_and_an_approval_asks_its_whole_question(desk, page, tmp_path):
    desk.declare(settings={"workspaces": [str(project := project_in(tmp_path / "project"))]})
    question = "May it go out?\n" + "Think of the invoices. " * 200 + "THE END"
    steps = [step("build"), {"id": "ask", "kind": "approval", "needs": ["build"], "goal": question}]
    mission = desk.submit("Release", project, tasks=steps, checks=["test -e build"])
    sign_in(page, desk)
    for shown in (question, str(project), "verified build", "test -e build"):
        expect(page.get_by_role("article")).to_contain_text(shown)
    assert "THE END" in desk.hub.keryx("inbox", env={"KERYX_TOKEN": desk.first}).stdout
    desk.hub.post(mission, "cancel")


def test_a_request_to_land_links_its_diff_and_a_stopped_landing_stays_until_dismissed(desk, page, tmp_path):
    desk.declare(settings={"workspaces": [str(project := project_in(tmp_path / "project"))]})
    task = desk.submit("echo theirs > new", project, checks=["test -f new"], land=True)
    sign_in(page, desk)
    diff = page.get_by_role("link", name="See the diff that this lands")
    assert (
        "new"
        in page.request.get(desk.hub.address["url"] + diff.get_attribute("href")).text().partition("<nav class")[2]
    )
    (project / "new").write_text("mine\n")
    button(page, "Approve").click()
    expect(page.get_by_role("article")).to_contain_text("your uncommitted changes conflict in")
    expect(page.locator(".side .rows")).to_contain_text("not landed")
    button(page, "Dismiss").click()
    expect(page.get_by_text("Nothing needs you.")).to_be_visible()
    assert desk.hub.get(task)["landing"]["dismissed"]
