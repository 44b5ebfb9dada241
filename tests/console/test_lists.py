import csv

from playwright.sync_api import expect

from tests.support.browser import button, sign_in
from tests.support.forms import visitor
from tests.support.machine import until
from tests.support.missions import step


def test_a_paused_task_says_so_and_has_a_filter(desk, page, mark):
    paused, running = (desk.submit(f"sleep {mark} # {name}") for name in ("one", "two"))
    desk.hub.post(paused, "pause")
    sign_in(page, desk, "/tasks")
    expect(page.locator(".rows .state")).to_have_text(["running", "paused"])
    for state, task in (("paused", paused), ("running", running)):
        page.get_by_label("State").select_option(state)
        button(page, "Filter").click()
        expect(page.locator(".rows code")).to_have_text([task["id"]])
        desk.hub.post(task, "cancel")


def test_a_paused_step_says_so_in_its_missions_list_and_graph(desk, page, mark):
    mission = desk.submit("Two steps", tasks=[step(name, goal=f"sleep {mark}") for name in "ab"])
    until(lambda: [each["status"] for each in desk.hub.get(mission)["tasks"]] == ["running"] * 2)
    desk.hub.post({"id": desk.hub.get(mission)["tasks"][0]["task_id"]}, "pause")
    sign_in(page, desk, f"/tasks/{mission['id']}")
    for place in ("#steps .rows", "#graph"):
        expect(page.locator(f"{place} .state")).to_have_text(["paused", "running"])
    desk.hub.post(mission, "cancel")


def test_a_mission_is_listed_under_its_steps_runners_and_a_search_counts_each_attempt_once(desk):
    steps = [step("a", goal="touch a # invoice", runner="shell"), step("b", goal="touch b # refund", runner="host")]
    mission = desk.ended(desk.submit("Mend the invoice", runner="hermes", tasks=steps))
    http = visitor(desk.hub, desk.first)

    def rows(query):
        found = csv.DictReader(http.get(f"/tasks.csv?{query}").text.splitlines())
        return [(row["step"] or row["id"], row["runner"], row["attempts"], row["known_usd"]) for row in found]

    whole = (mission["id"], "host, shell", "2", "0.0")
    assert [rows(f"runner={name}") for name in ("shell", "host", "hermes", "hos")] == [[whole], [whole], [], []]
    assert rows("search=invoice") == [("a", "shell", "", ""), whole]
    assert rows("search=refund") == [("b", "host", "1", "0.0")]
