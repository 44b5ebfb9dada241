"""A task whose agent waits for a person leaves its place to others."""

import pytest

from tests.support.gate import ASK, PROPOSE, Desk
from tests.support.machine import processes_with, until

pytestmark = pytest.mark.needs("curl")
AWAIT = (
    f"id=$({PROPOSE % 0} | cut -d'\"' -f4); "
    f'while {ASK} $KERYX_URL/v1/actions/$id?wait_seconds=50 | grep -q \'"status":"waiting"\'; do :; done'
)


def waiting(desk, then="true", workspace=None, **fields):
    """A task that asks for an action, once it waits for the answer."""
    task = desk.submit(f"{AWAIT}; {then}", workspace, **fields)
    return until(lambda: (found := desk.hub.get(task))["status"] == "waiting" and found)


def approve(desk, task):
    assert desk.decide({"id": task["waiting_for"][0]})[0] == 200


def stays_queued(desk, task):
    return desk.hub.get(task, wait=1)["status"] == "queued"


@pytest.mark.parametrize("cap", ["hub", "project", "runner"])
def test_other_work_runs_while_a_task_waits_and_the_cap_holds_again_once_it_goes_on(desk, mark, cap):
    runners = {"one": {"kind": "command", "argv": ["sh", "-c", "head -n 1 | sh"], "max_running": 1}}
    caps = {"hub": {"max_running": 1}, "project": {"projects": {desk.project: {"max_running": 1}}}, "runner": {}}
    desk.declare(settings=caps[cap] | {"runners": runners})
    runner = {"runner": "one" if cap == "runner" else "shell"}
    first = waiting(desk, f"sleep {mark}", **runner)
    second = desk.submit(f"sleep {mark}", **runner)
    until(lambda: processes_with(mark))
    third = desk.submit("true", **runner)
    approve(desk, first)
    until(lambda: len(processes_with(mark)) == 2)
    desk.hub.post(second, "cancel")
    assert stays_queued(desk, third)
    desk.hub.post(first, "cancel")
    assert desk.ended(third)["status"] == "finished"


def test_past_the_limit_a_task_keeps_its_place_and_why_says_so(desk):
    desk.declare(settings={"max_running": 1, "max_waiting": 1})
    first, second = waiting(desk), waiting(desk)
    third = desk.submit("true")
    why = desk.hub.request("GET", f"/v1/tasks/{third['id']}/why")[1]
    assert stays_queued(desk, third) and why["health"] == "yellow" and "`max_waiting` (1)" in str(why["reasons"])
    desk.hub.post(first, "cancel")
    assert desk.ended(third)["status"] == "finished"
    approve(desk, second)
    assert desk.ended(second)["status"] == "finished"


def test_an_agent_in_place_keeps_its_folder_while_it_waits(desk, unchecked):
    desk.declare(settings={"max_running": 1, "workspaces": [str(unchecked)]})
    first = waiting(desk, "echo first >> log", unchecked, in_place=True)
    second = desk.submit("echo second >> log", unchecked, in_place=True)
    assert desk.ended(desk.submit("true"))["status"] == "finished" and stays_queued(desk, second)
    assert desk.hub.request("GET", f"/v1/tasks/{second['id']}/why")[1]["health"] == "yellow"
    approve(desk, first)
    desk.ended(second)
    assert (unchecked / "log").read_text() == "first\nsecond\n"


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_task_that_gave_up_its_place_goes_on_after_kill_9(machine, tmp_path, mark, is_answered):
    desk = Desk(machine, tmp_path)
    desk.declare(settings={"max_running": 1})
    machine.start()
    task = waiting(desk, f"[ -f again ] || {{ touch again; sleep {mark * is_answered or 0}; }}")
    if is_answered:
        approve(desk, task)
        until(lambda: processes_with(mark) and desk.runs)
    machine.crash()
    machine.start()
    if not is_answered:
        approve(desk, until(lambda: (found := machine.get(task))["waiting_for"] and found))
    assert [each["status"] for each in desk.ended(task)["attempts"]] == ["interrupted", "completed"]
    assert desk.runs == [{"version": "1"}] and desk.ended(desk.submit("true"))["status"] == "finished"


def test_a_full_satellite_takes_other_work_while_its_task_waits(fleet, desk):
    fleet.make("box", "member").launch("--hub", fleet.hub.address["url"], "--capacity", "1").connected()
    first = waiting(desk, satellite="box")
    assert desk.ended(desk.submit("true", satellite="box"))["status"] == "finished"
    approve(desk, first)
    assert desk.ended(first)["status"] == "finished"
