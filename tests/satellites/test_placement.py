import pytest

from tests.support.fleet import sha256
from tests.support.machine import until

FAR = {"far": {}}
"""A runner that the hub does not have."""


def place_of(fleet, task):
    return until(lambda: fleet.hub.get(task)["attempts"])[-1]["satellite"]


def passed_over(fleet, task):
    return {each["name"]: each["reason"] for each in fleet.listing(task)["placement"]["passed_over"]}


def refusal(desk, **fields):
    status, answer = desk.hub.request("POST", "/v1/tasks", {"goal": "x", "runner": "shell", **fields}, desk.agent)
    assert status in (403, 422), answer
    return answer["error"]["message"]


def finish(player):
    fence, order = player.take()
    assert player.end(fence, order["tree"])[0] == 200
    player.running.remove(fence)
    return order["task_id"]


def test_each_filter_is_named_for_the_satellite_that_it_rules_out(fleet, desk):
    fleet.play("other-runner", labels=["gpu"])
    fleet.play("unlabelled", runners=FAR)
    fleet.play("exposed", labels=["gpu"], runners={"far": {"isolated": False}})
    fleet.play("busy", labels=["gpu"], runners=FAR)
    assert place_of(fleet, desk.submit("x", runner="far", satellite="busy")) == "busy"
    fleet.play("fit", labels=["gpu", "arm"], runners=FAR)
    task = desk.submit("x", runner="far", labels=["gpu"])
    assert place_of(fleet, task) == "fit"
    reasons = passed_over(fleet, task)
    expected = {"other-runner": "no runner `far`", "unlabelled": "lacks the label `gpu`", "busy": "full (1 of 1)"}
    expected |= {"exposed": "keryx satellites authority exposed host", "hub": "labels"}
    assert reasons.keys() == expected.keys() and all(part in reasons[name] for name, part in expected.items())
    for command in (["why", task["id"]], ["satellites", "--task", task["id"]]):
        shown = " ".join(fleet.hub.keryx(*command).stdout.split())
        assert "fit: it is the only place" in shown and "unlabelled: it lacks the label `gpu`" in shown


def test_a_new_satellite_gets_no_ordinary_work_until_an_admin_raises_it(fleet, desk, mark):
    box = fleet.play("box")
    busy = desk.submit(f"sleep {mark}")
    assert place_of(fleet, busy) is None
    task = desk.ended(desk.submit("true"))
    assert place_of(fleet, task) is None and "a guest gets only" in passed_over(fleet, task)["box"]
    assert fleet.hub.request("POST", "/v1/satellites/box/authority", {"authority": "host"}, desk.first)[0] == 403
    done = fleet.hub.keryx("satellites", "authority", "box", "member", "--project", desk.project)
    assert "box is now a member" in done.stdout
    box.poll()
    assert place_of(fleet, desk.submit("true")) == "box"
    fleet.hub.post(busy, "cancel")


def test_low_load_comes_first_and_then_a_workspace_that_is_already_there(fleet, desk, unchecked):
    desk.declare(settings={"workspaces": [str(unchecked)]})
    _, warm = (fleet.play(name, capacity=4, runners=FAR) for name in ("a-cold", "warm"))
    task = desk.submit("x", unchecked, runner="far", satellite="warm")
    finish(warm)
    desk.ended(task)
    first = desk.submit("x", unchecked, runner="far")
    assert place_of(fleet, first) == "warm" and "not have the workspace" in passed_over(fleet, first)["a-cold"]
    second = desk.submit("x", unchecked, runner="far")
    assert place_of(fleet, second) == "a-cold" and "more load (1 of 4)" in passed_over(fleet, second)["warm"]


def test_an_explicit_choice_waits_for_its_satellite_in_order_though_another_is_idle(fleet, desk):
    box, _ = fleet.play("box"), fleet.play("idle", "member")
    tasks = []
    for number in range(3):
        tasks.append(desk.submit("x", satellite="box"))
        until(lambda number=number: fleet.listing()["unplaced"] == number and fleet.hub.get(tasks[0])["attempts"])
    assert "it is full" in fleet.hub.get(tasks[2])["hold"]["message"]
    assert fleet.hub.post(tasks[1], "cancel")[0] == 200 and fleet.listing()["unplaced"] == 1
    assert [finish(box), finish(box)] == [tasks[0]["id"], tasks[2]["id"]]


def test_a_silent_satellite_is_passed_over_and_called_on_when_it_is_back(fleet, desk):
    desk.declare(settings={"lease_seconds": 3})
    box = fleet.play("box")
    until(lambda: fleet.listing()["satellites"][0]["health"] == "offline")
    task = desk.submit("x", satellite="box")
    assert "has been silent" in until(lambda: fleet.hub.get(task)["hold"])["message"]
    desk.declare()
    assert finish(box) == task["id"]


@pytest.mark.parametrize("capped", ["projects", "runners"])
def test_a_cap_counts_attempts_on_satellites(fleet, desk, capped):
    caps = {"projects": {desk.project: {"max_running": 1}}}
    caps["runners"] = {"shell": {"kind": "command", "argv": ["true"], "max_running": 1}}
    desk.declare(settings={capped: caps[capped]})
    box = fleet.play("box", capacity=5)
    first = desk.submit("x", satellite="box")
    fence, order = box.take()
    second = desk.submit("x", satellite="box")
    assert fleet.hub.get(second, wait=2)["status"] == "queued" and box.poll()["offered"] == []
    box.end(fence, order["tree"])
    assert (order["task_id"], finish(box)) == (first["id"], second["id"])


def test_a_missions_cap_counts_its_steps_on_satellites(fleet, desk):
    box = fleet.play("box", capacity=5)
    steps = [{"id": name, "goal": "x", "runner": "shell", "satellite": "box"} for name in "ab"]
    mission = desk.submit("Two", max_parallel=1, tasks=steps)
    fence, order = box.take()
    assert fleet.hub.get(mission, wait=2) and box.poll()["offered"] == []
    box.end(fence, order["tree"])
    assert finish(box) != order["task_id"]


def test_a_spent_budget_halts_the_agent_there_and_keeps_its_work_for_a_person(fleet, desk):
    box = fleet.play("box", runners={"far": {"is_observed": True}})
    task, (fence, order) = desk.submit("x", runner="far", budget={"usd": 1}), box.take()
    spent = {
        "kind": "spent",
        "sha256": sha256(""),
        "cost": {"usd": 2, "basis": "estimated", "tokens": 9, "known_usd": 2},
    }
    assert box.send(f"/{fence}/notes", first=0, notes=[spent])[0] == 200
    assert box.poll()["halted"] == [fence]
    box.end(fence, order["tree"], outcome="stopped", notes=1)
    task = fleet.hub.get(task)
    assert (task["status"], task["hold"]["reason"], task["cost"]["known_usd"]) == ("waiting", "budget", 2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"satellite": "bx"}, "none named bx has connected to this project; these have: box"),
        ({"labels": ["gpu"]}, "box: it lacks the label `gpu`"),
        ({"satellite": "box", "runner": "hermes"}, "it has no runner `hermes`"),
        ({"satellite": "hub", "labels": ["gpu"]}, "cannot both"),
        ({"satellite": "http://box"}, "satellite"),
    ],
)
def test_a_task_that_no_satellite_could_ever_take_is_refused_at_once(fleet, desk, fields, cause):
    fleet.play("box")
    assert cause in refusal(desk, **fields)


def test_a_token_gets_no_unsandboxed_work_on_a_satellite_that_it_could_not_get_here(fleet, desk):
    desk.declare(settings={"allow_unsandboxed": False})
    fleet.play("box", "host", runners={"far": {"isolated": False}})
    assert "has no sandbox" in refusal(desk, runner="far", satellite="box")


def test_another_projects_satellites_are_neither_seen_nor_used(fleet, desk):
    fleet.play("box", "member")
    stranger = fleet.hub.token("stranger", "agent", f"{desk.project}x")
    assert fleet.hub.request("GET", "/v1/satellites", token=stranger)[1]["satellites"] == []
    status, _ = fleet.hub.request("POST", "/v1/tasks", {"goal": "x", "runner": "shell", "satellite": "box"}, stranger)
    assert status == 422


def test_a_program_that_is_missing_from_the_callers_path_sends_nothing_to_a_guest(fleet, desk):
    desk.declare(settings={"runners": {"far": {"kind": "command", "argv": ["not-on-this-path"]}}})
    box = fleet.play("box", runners=FAR)
    status, refusal = fleet.hub.request("POST", "/v1/tasks", {"goal": "x", "runner": "far"}, desk.agent)
    assert status == 503 and all(
        text in refusal["error"]["message"] for text in ("not-on-this-path", "--satellite box")
    )
    member = fleet.play("member", "member", runners=FAR)
    first, second = (desk.submit("x", runner="far") for _ in range(2))
    until(lambda: member.poll()["offered"])
    waiting = until(lambda: [each for each in (first, second) if fleet.hub.get(each)["hold"]])
    assert "a guest gets only" in passed_over(fleet, waiting[0])["box"] and not box.poll()["offered"]
    for task in (first, second):
        fleet.hub.post(task, "cancel")
