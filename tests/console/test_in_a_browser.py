import shlex

import pytest
from playwright.sync_api import expect

from tests.support.browser import WIDTHS, button, sign_in
from tests.support.forms import PASSWORD
from tests.support.gate import Desk
from tests.support.machine import FIX, script, terminal, write_files
from tests.support.missions import step

at_both_widths = pytest.mark.parametrize("width", WIDTHS)
HOSTILE = (
    "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
    " ![a](https://elsewhere.example/a.png) [b](javascript:alert(1)) <b hx-get='/x' hx-trigger='load'>c</b>"
)


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


@at_both_widths
@pytest.mark.needs("hermes")
def test_a_held_hermes_command_is_approved_from_the_inbox(desk, page, calc):
    desk.declare(settings={"workspaces": [str(write_files(calc, {"old/file": ""}))]})
    desk.hub.keryx("user", "create", desk.project, "--project", desk.project, stdin=PASSWORD)
    page.goto(desk.hub.address["url"])
    page.get_by_label("Name", exact=True).fill(desk.project)
    page.get_by_label("Password").fill(PASSWORD)
    button(page, "Sign in").click()
    expect(page.get_by_text("Nothing needs you.")).to_be_visible()

    goal = "Clear out\n\n" + script([terminal("rm -rf old"), {"say": "I deleted old/file."}])
    task = desk.submit(goal, calc, runner="hermes", checks=["test ! -e old"], in_place=True)
    card = page.get_by_role("article")
    for shown in ("rm -rf old", "working on Clear out", "your real folder", "No rule of the policy", "min left"):
        expect(card).to_contain_text(shown)
    expect(page).to_have_title("(1) Inbox · Keryx")
    expect(button(card, "Approve")).to_be_in_viewport()
    button(card, "Approve").click()
    page.get_by_role("link", name="Clear out").click()
    expect(page.locator("#outcome")).to_have_text("Verified")
    expect(page.locator("#log")).to_contain_text("rm -rf old")
    assert desk.hub.get(task)["files_changed"] == 1 and not overflows(page)


@at_both_widths
def test_a_task_is_started_answered_and_accepted(desk, page, calc):
    desk.declare(settings={"workspaces": [str(calc)]})
    work = f"{FIX}; echo '# checked' >> tests/test_calc.py"
    sign_in(page, desk)
    page.get_by_role("link", name="New task").click()
    page.get_by_label("Goal", exact=True).fill(f"case $KERYX_ATTEMPT in 2) {work};; esac; echo 'All tests pass.'")
    page.get_by_label("Workspace").fill(str(calc))
    page.locator("#checks").fill("pytest -q\n")
    page.get_by_label("Runner").select_option("shell")
    page.get_by_label("Attempts").fill("1")
    button(page, "Start the task").click()
    expect(page.locator("#outcome")).to_have_text("Refuted")
    page.locator("a.claim.contradicted").click()
    expect(page.locator("li:target")).to_contain_text("contradicted")

    page.get_by_text("Reply to the agent").click()
    page.get_by_label("What it should do next").fill("Look again")
    button(page, "Send").click()
    expect(page.locator("#outcome")).to_have_text("Verified")
    expect(page.locator("#attempt-1 .notice")).to_contain_text("test_add")
    expect(page.get_by_role("row", name="test_add")).to_contain_text("failedpassed")
    expect(page.locator("#changed-checks .file summary code")).to_have_text(["tests/test_calc.py"])
    button(page, "Accept").click()
    expect(page.locator("#verdict")).to_contain_text("Accepted by first")
    page.get_by_role("link", name="Costs").click()
    expect(page.locator("#false-claims")).to_contain_text("50%, 1 of 2")


def test_keys_lead_to_each_answer_and_none_decides_by_itself(desk, page):
    actions = [desk.propose({"version": each}) for each in "1234"]
    sign_in(page, desk)

    def press(*keys, left):
        for key in keys:
            page.keyboard.press(key) if key in ("Enter", "Tab") else page.keyboard.type(key)
        expect(page.get_by_role("article")).to_have_count(left)
        page.wait_for_load_state()

    press("ajrjarkk", left=4)
    press("jr", "Enter", left=3)
    press("e", "9", "Tab", "Enter", left=2)
    press("n", "ask after lunch", "Tab", "Enter", left=1)
    press("a", "Enter", left=0)
    edited, rejected, answered, approved = map(desk.outcome, actions)
    assert [each["answers"][0]["decision"] for each in (edited, rejected, approved)] == ["edit", "reject", "accept"]
    assert (answered["answers"][0]["decision"], answered["answers"][0]["note"]) == ("respond", "ask after lunch")
    assert [sorted(run["version"]) for run in desk.runs] == [["1", "9"], ["4"]]


def test_an_untouched_parameter_goes_through_a_form_unchanged(desk, page):
    version = "\n a\r\nb\x1b[31m\u202e\t&amp;</textarea>\n"
    action = desk.propose({"version": version})
    sign_in(page, desk)
    expect(page.locator("pre mark")).to_have_text(["\\r", "\\x1b", "\\u202e"])
    button(page, "Approve").click()
    assert desk.outcome(action)["status"] == "succeeded" and desk.runs == [{"version": version}]


def test_news_keeps_what_is_being_typed_and_guards_a_button_that_moved(desk, page):
    first, second = desk.propose({"version": "1"}), desk.propose({"version": "2"})
    sign_in(page, desk)
    page.keyboard.type("jjnhalf a thought")
    # What a click would hit in the very moment that the second card's button has moved.
    page.evaluate("""() => document.addEventListener("htmx:afterSwap", () => {
        const [button, other] = document.querySelectorAll("button[value=accept]");
        const box = button.getBoundingClientRect();
        if (!other) window.hit ??= document.elementFromPoint(box.x + 9, box.y + 9).tagName;
    })""")
    desk.decide(first, "reject", desk.second)
    expect(page.get_by_role("article")).to_have_count(1)
    page.keyboard.type(", and the rest")
    expect(page.get_by_label("Note", exact=True)).to_have_value("half a thought, and the rest")
    assert page.evaluate("window.hit") == "DIV" and desk.get(second)["status"] == "waiting"


def test_a_page_catches_up_after_the_hub_was_killed(machine, page):
    desk = Desk(machine.start(), machine.root)
    sign_in(page, desk)
    machine.crash()
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(True)
    machine.start()
    desk.propose({"version": "while it was away"})
    page.context.set_offline(False)
    expect(page.get_by_role("article")).to_contain_text("while it was away")
    expect(page.locator("#offline")).to_be_hidden()
    machine.keryx("token", "revoke", "first", "--project", desk.project)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_missions_graph_follows_its_steps_until_it_is_cancelled(desk, page, tmp_path):
    waits = f"until test -f {tmp_path}/go; do sleep 0.1; done; touch a"
    steps = [step("a", goal=waits, runner="host"), step("b", ["a"], "sleep 600")]
    mission = desk.submit("Two steps", tasks=steps)
    sign_in(page, desk, f"/tasks/{mission['id']}")
    expect(page.locator("#graph .state")).to_have_text(["running", "pending"])
    (tmp_path / "go").touch()
    expect(page.locator("#graph .state")).to_have_text(["verified", "running"])
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Cancel").click()
    expect(page.locator("#outcome")).to_have_text("Cancelled")


@pytest.mark.parametrize("width", ["phone"])
def test_an_agents_text_stays_text_on_every_page(desk, page):
    text, asked = shlex.quote(HOSTILE), []
    goal = f"echo {text} | tee '<img src=x>.txt'; printf '%0900d\\n```\\n<i>' 0"
    task = desk.ended(desk.submit(goal, checks=[f"echo {text}; false"], max_attempts=1, final_approval=True))
    action = desk.propose({"version": HOSTILE + "x" * 900}, context=HOSTILE)
    page.on("request", lambda request: asked.append(request.url.removeprefix(desk.hub.address["url"])))
    paths = ["/inbox", "/tasks", f"/tasks/{task['id']}", f"/actions/{action['id']}", "/tasks?search=<script>"]
    sign_in(page, desk)
    for path in paths:
        page.goto(desk.hub.address["url"] + path)
        assert "<script>" in page.locator("main").text_content() and page.title() != "run" and not overflows(page), path
        assert page.locator("main :is(script, img, b, i, a[href^=javascript], [href*=elsewhere])").count() == 0
    assert asked and all(each.startswith(("/static/", "/live", "/inbox", "/tasks", "/actions")) for each in asked)
