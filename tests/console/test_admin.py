import uuid

import pytest
from playwright.sync_api import expect

from tests.support.browser import button
from tests.support.forms import PASSWORD, submit, visitor, words


@pytest.mark.parametrize("width", ["phone"])
def test_admin_says_once_what_happened_and_a_reload_repeats_nothing(desk, page):
    name = f"ann-{uuid.uuid4().hex[:6]}"
    page.goto(desk.hub.json("open")["url"])
    page.goto(desk.hub.address["url"] + "/admin")

    def add_user(name, password):
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_label("Password", exact=True).fill(password)
        page.get_by_label("Project", exact=True).select_option(desk.project)
        button(page, "Add the user").click()

    add_user(name, PASSWORD)
    expect(page.locator("main .notice")).to_have_text(f"{name} can sign in now, as approver in {desk.project}.")
    add_user("bob", "short")
    expect(page.locator("main .notice")).to_contain_text("10 to 1,000 characters")
    button(page.get_by_role("listitem").filter(has_text=name), "Set role").click()
    expect(page.locator("main .notice")).to_contain_text("nothing has changed")
    page.set_viewport_size({"width": 360, "height": 740})
    page.locator("#badge").evaluate("(badge) => (badge.textContent = 999)")
    assert len({each.bounding_box()["y"] for each in page.locator(".top nav a:visible").all()}) == 1
    page.evaluate("document.documentElement.style.fontSize = '200%'")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.get_by_role("link", name="Tokens").click()
    page.get_by_label("Name", exact=True).fill(f"ci-{name}")
    button(page, "Make the token").click()
    assert desk.hub.request("GET", "/v1/me", token=page.locator("#token").inner_text())[0] == 200
    page.reload()
    expect(page.get_by_role("listitem").filter(has_text=f"ci-{name}")).to_have_count(1)
    expect(page.locator("#token")).to_have_count(0)


def test_a_project_is_made_only_on_purpose(desk):
    http = visitor(desk.hub)
    http.get(desk.hub.json("open")["url"])
    page, token = http.get("/admin/tokens"), {"do": "token", "name": "ci", "role": "agent"}
    assert "no project" in words(submit(http, page, **token, project="defualt"))
    assert "already" in words(submit(http, page, **token, project="default", new_project="Default"))
    assert f"agent in new-{desk.project}" in words(submit(http, page, **token, new_project=f"new-{desk.project}"))


def test_an_unknown_address_gives_a_browser_a_page_and_a_program_json(desk):
    for http in (visitor(desk.hub), visitor(desk.hub, desk.first)):
        page = http.get("/no/such", headers={"Accept": "text/html"})
        assert page.status_code == 404 and "<h1>Not found</h1>" in page.text
        answers = [http.get("/no/such"), http.get("/v1/such", headers={"Accept": "text/html"})]
        assert [each.json()["error"]["code"] for each in answers] == ["not_found"] * 2
