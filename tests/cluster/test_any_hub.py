"""What is begun on one hub goes on at another."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.connector import Connector, Person, stranger
from tests.support.gate import Desk
from tests.support.machine import FIX, FIXED, Machine, processes_with, until
from tests.support.mcp_wire import Wire, twice_at_once


@pytest.fixture(scope="module")
def pair(postgres, tmp_path_factory):
    url = postgres.new_database()
    hubs = [Machine(tmp_path_factory.mktemp("hub"), url) for _ in range(2)]
    with ThreadPoolExecutor() as pool:  # both find the database empty
        yield list(pool.map(Machine.start, hubs))
    for each in hubs:
        each.stop()


def test_a_task_is_awaited_read_and_applied_from_the_other_hub(pair, calc):
    here, there = pair
    checks = ["pytest -q", {"kind": "artifact", "name": "out", "path": "out"}]
    task = there.settled(here.submit(f"{FIX}; echo built > out", calc, checks=checks))
    assert task["verdict"] == "verified"
    for part in ("diff", "checks", "receipt"):
        assert here.evidence(task, part) == there.evidence(task, part) != ""
    for each in pair:
        assert each.request("GET", f"/v1/tasks/{task['id']}/artifacts/out")[1] == b"built\n"
        assert each.json("receipt verify", task["receipt"])["valid"]
        assert each.json("journal verify")["valid"] and each.json("task", task["id"][:6])["id"] == task["id"]
    assert there.post(task, "apply")[0] == 200 and (calc / "calc.py").read_text() == FIXED


def test_a_cancel_at_either_hub_stops_the_agent(pair, mark):
    for canceller in pair:
        task = pair[0].submit(f"sleep {mark}")
        until(lambda: processes_with(mark))
        assert canceller.post(task, "cancel")[1]["status"] == "cancelled"
        until(lambda: not processes_with(mark), 20)


def test_one_request_over_mcp_at_both_hubs_at_once_makes_one_task(pair, tmp_path, mark):
    (desk := Desk(pair[0], tmp_path)).at(pair[1]).declare()
    here, there = (Wire(each, desk.agent) for each in pair)
    for number in range(5):
        goal = f"sleep {mark} # {number}"
        first, second = twice_at_once(here, "task_run", there, goal=goal, runner="shell", wait_seconds=0)
        pair[0].post(first, "cancel")
        assert (second["id"], first["repeated"], second["repeated"]) == (first["id"], False, True)


def test_a_yes_at_both_hubs_at_once_runs_the_action_once_and_wakes_who_waits(pair, tmp_path):
    there = (here := Desk(pair[0], tmp_path)).at(pair[1])
    there.declare()
    with ThreadPoolExecutor(8) as pool:
        for number in range(8):
            action = here.propose({"version": str(number)})
            cursor = there.hub.request("GET", "/v1/events?after=-1", token=there.agent)[1]["cursor"]
            query = f"/v1/events?after={cursor}&kind=action.succeeded&wait_seconds=50"
            news = [pool.submit(hub.request, "GET", query, token=here.agent) for hub in pair]
            outcome = pool.submit(there.outcome, action)
            answers = pool.map(lambda desk, action=action: desk.decide(action)[0], (here, there))
            assert (200 in list(answers), outcome.result()["status"]) == (True, "succeeded")
            assert [each.result()[1]["events"][0]["action_id"] for each in news] == [action["id"]] * 2
    assert here.runs == [{"version": str(number)} for number in range(8)]


def test_an_oauth_flow_may_change_hub_at_every_step(pair):
    for each in pair:
        each.configure(public_url="https://keryx.example")
        each.run("true")  # reads the config
    connector, person = Connector(pair[0]), Person(pair[1])
    code = connector.code(person)
    connector.http = stranger(pair[1])
    tokens = connector.redeem(code).json()
    connector.http = stranger(pair[0])
    assert connector.is_let_in(tokens)
    renewed = connector.refresh(tokens).json()
    connector.http = stranger(pair[1])
    assert connector.is_let_in(renewed)
    assert connector.refresh(tokens).status_code == 400 and connector.is_cut_off(renewed)


def test_a_cap_holds_across_hubs(pair, tmp_path):
    for each in pair:
        each.configure(projects={"default": {"max_running": 1}})
        each.run("true")
    goal = f"mkdir {tmp_path}/turn && sleep 0.5 && rmdir {tmp_path}/turn && touch alone"
    tasks = [each.submit(goal, runner="host", checks=["ls alone"], max_attempts=1) for each in pair * 3]
    assert [pair[0].settled(each)["verdict"] for each in tasks] == ["verified"] * 6


def test_the_databases_password_is_shown_nowhere(pair, postgres):
    task = pair[0].run(f"echo {postgres.password}")
    assert postgres.password not in json.dumps(task) + pair[0].keryx("doctor").stdout
