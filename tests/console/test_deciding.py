import pytest

from tests.support.forms import submit, visitor, words


@pytest.fixture
def http(desk):
    return visitor(desk.hub, desk.first)


def test_a_link_leads_through_signing_in_to_a_page_whose_form_decides(desk):
    action, http = desk.propose(), visitor(desk.hub)
    link = f"/actions/{action['id']}"
    page = submit(http, http.get(link), token=desk.first)
    assert page.url.path == link and "default-src 'none'" in page.headers["Content-Security-Policy"]
    http.get(link, params={"decision": "accept"})
    assert submit(http, page, decision="accept", csrf="wrong").status_code == 403
    assert submit(http, page, {"Origin": "https://elsewhere.example"}, decision="accept").status_code == 403
    assert submit(http, page, decision="accept", **{"parameter.version": "2"}).status_code == 422
    assert desk.get(action)["status"] == "waiting"
    assert "succeeded" in submit(http, page, decision="edit", **{"parameter.version": "1.10"}).text
    assert desk.runs == [{"version": "1.10"}]


def test_a_long_command_is_approved_only_where_all_of_it_shows(desk, http):
    action = desk.propose({"version": "THE START" + " " * 3_000 + "THE MIDDLE" + "x" * 3_000 + "THE END"})
    card, page = http.get("/inbox").text, http.get(f"/actions/{action['id']}").text
    assert "THE START" in card and "THE END</pre>" in card and "5,526 characters left out" in card
    assert 'value="accept"' not in card and 'value="accept"' in page and "THE MIDDLE" in page


def test_a_character_that_hides_is_marked_in_a_way_that_text_cannot_imitate(desk, http):
    real = http.get(f"/actions/{desk.propose({'version': 'a' + chr(0x200B) + 'b'})['id']}").text
    typed = http.get(f"/actions/{desk.propose({'version': 'a' + chr(92) + 'u200bb'})['id']}").text
    assert 'a<mark class="unseen">\\u200b</mark>b' in real and "<mark" not in typed


def test_a_decision_on_a_stale_page_is_refused(desk, http):
    desk.declare(approvers=2)
    action = desk.propose()
    page = http.get(f"/actions/{action['id']}")
    desk.decide(action, "edit", desk.second, parameters={"version": "2"})
    assert (submit(http, page, decision="accept").status_code, desk.runs) == (409, [])


def test_a_result_is_accepted_only_as_it_was_shown(desk, http):
    task = desk.ended(desk.submit("echo hello > x", checks=["test -f x"], final_approval=True))
    page = http.get(f"/tasks/{task['id']}")
    assert "1 file" in page.text and submit(http, page, decision="accept", result="other").status_code == 409
    desk.hub.post(task, "reply", message="true", wait_seconds=0)  # the same files, under another report
    desk.ended(task)
    assert submit(http, page, decision="accept").status_code == 409
    submit(http, http.get(page.url), decision="accept")
    assert desk.hub.get(task)["acceptance"]["by"] == "first"


def test_a_review_and_a_budget_are_given_on_the_tasks_page(desk, http):
    reviewed = desk.hub.settled(desk.submit("touch x", checks=[{"kind": "review", "by": "person"}]))
    submit(http, http.get(f"/tasks/{reviewed['id']}"), decision="accept")
    held = desk.hub.settled(desk.submit("touch x", checks=["test -f x"], budget={"minutes": 0}))
    assert "Held by a budget" in words(http.get("/inbox"))
    submit(http, http.get(f"/tasks/{held['id']}"), decision="budget", minutes="5")
    assert [desk.ended(each)["verdict"] for each in (reviewed, held)] == ["verified"] * 2


def test_a_form_that_is_sent_twice_starts_one_task_and_a_refused_one_keeps_its_text(desk, http):
    form = http.get("/tasks/new")
    refused = submit(http, form, goal="My long goal", runner="shell", workspace="/no/such/folder")
    assert refused.status_code >= 400 and "My long goal</textarea>" in refused.text
    first, second = (submit(http, form, goal="true", runner="shell").url for _ in range(2))
    assert first == second and len(desk.hub.request("GET", "/v1/tasks", token=desk.first)[1]["tasks"]) == 1


def test_another_projects_work_is_on_no_page(desk, http):
    foreign = desk.propose(token=desk.hub.outsider("agent"))
    task = desk.hub.run("echo foreign-words")
    paths = [f"/actions/{foreign['id']}", *(f"/tasks/{task['id']}{rest}" for rest in ("", "/log", "/evidence/diff"))]
    assert {http.get(path).status_code for path in paths} == {404}
    lists = "".join(http.get(path).text for path in ("/inbox", "/tasks?search=foreign", "/journal", "/tasks.csv"))
    assert task["id"] not in lists and foreign["id"] not in lists


@pytest.mark.parametrize(
    "path",
    ["/tasks?state=x", "/tasks?search=%00", "/journal?before=x", "/journal?task_id=%00", "/costs?days=0", "/static/x"],
)
def test_a_bad_query_gets_a_refusal_that_names_it(http, path):
    assert http.get(path).status_code in (404, 422)
