"""What a refresh must leave alone."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import button, sign_in


@pytest.mark.parametrize("path", ["/inbox", "/actions/{id}"])
def test_an_edit_by_another_approver_is_announced_and_a_decision_on_the_old_arguments_is_refused(desk, page, path):
    desk.declare(approvers=2)
    action = desk.propose()
    sign_in(page, desk, path.format(**action))
    desk.decide(action, "edit", desk.second, parameters={"version": "666"})
    expect(page.get_by_text("has changed these arguments")).to_be_visible()
    expect(page.locator("pre.exact")).to_have_text("1")
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("other arguments now")
    assert desk.runs == []


def test_a_half_typed_note_outlasts_its_cards_change_and_its_end(desk, page):
    desk.declare(approvers=2)
    action = desk.propose()
    sign_in(page, desk)
    page.keyboard.type("nhalf thought")
    for _ in "thought":
        page.keyboard.press("ArrowLeft")
    desk.decide(action, token=desk.second)
    expect(page.get_by_role("article")).to_contain_text("So far: second")
    page.keyboard.type("a ")
    expect(page.get_by_label("Note", exact=True)).to_have_value("half a thought")
    desk.decide(action, "reject", desk.second)
    expect(page.locator(".unsent pre")).to_have_text("half a thought")


def test_selected_text_stays_selected_and_the_page_goes_on(desk, page, tmp_path):
    task = desk.submit(f"until test -f {tmp_path}/go; do sleep 0.1; done", runner="host")
    sign_in(page, desk, "/tasks")
    expect(page.locator(".rows .state")).to_have_text("running")
    page.locator(".rows code").dblclick()
    (tmp_path / "go").touch()
    expect(page.locator(".rows .state")).to_have_text("unproven")
    assert page.evaluate("getSelection().toString()").strip() == task["id"]
