"""A real satellite, when the line, the hub or the satellite itself fails."""

import pytest

from tests.support.fleet import Cable, Fleet
from tests.support.gate import ALLOW, PROPOSE, Desk
from tests.support.machine import first_time_only, processes_with, statuses, until

pytestmark = pytest.mark.needs("sandbox")


@pytest.fixture
def cable(fleet):
    return Cable(fleet.hub.address["url"])


def test_a_result_that_is_ready_during_a_short_cut_arrives_once(fleet, desk, cable, mark):
    desk.declare(settings={"lease_seconds": 18})
    box = fleet.add("box", url=cable.url)
    task = desk.submit(f"sleep {mark}; echo x >> log", satellite="box", checks=["test $(cat log) = x"])
    (sleeper,) = until(lambda: processes_with(mark))
    cable.cut()
    sleeper.kill()
    until(lambda: "trying again" in box.log.read_text())
    cable.mend()
    task = desk.ended(task)
    assert (task["verdict"], statuses(task)) == ("verified", ["completed"])


def test_a_call_whose_answer_is_lost_counts_once(fleet, desk, cable):
    fleet.add("box", url=cable.url)
    for call in (b"/start ", b"PUT /v1/leases/", b"/end "):
        cable.loses_answer_to = call
        task = desk.ended(desk.submit("echo x >> log", satellite="box", checks=["test $(cat log) = x"]))
        assert (task["verdict"], statuses(task), cable.loses_answer_to) == ("verified", ["completed"], None)


@pytest.mark.needs("curl")
def test_the_same_attempt_carries_on_through_a_kill_9_of_the_hub(machine, tmp_path, mark, request):
    fleet = Fleet(desk := Desk(machine.start(), tmp_path), tmp_path)
    request.addfinalizer(fleet.close)
    desk.policy(ALLOW)
    fleet.add("box", authority="member")
    task = desk.submit(f"sleep {mark}; {PROPOSE % 50} > log", satellite="box", checks=["grep succeeded log"])
    (sleeper,) = until(lambda: processes_with(mark))
    machine.crash()
    sleeper.kill()  # so it asks for its action while there is no hub
    machine.start()
    task = desk.ended(task)
    assert (task["verdict"], statuses(task), desk.runs) == ("verified", ["completed"], [{"version": "1"}])


def test_a_long_cut_stops_the_agent_and_only_work_without_effects_starts_again(fleet, desk, cable, mark, tmp_path):
    desk.declare(settings={"lease_seconds": 6})
    box = fleet.add("box", "--label", "far", url=cable.url, authority="host")
    contained = desk.submit(first_time_only(mark), labels=["far"], checks=["test $(cat log) = 2"])
    on_host = desk.submit(f"echo x >> {tmp_path}/effects; sleep {mark}", runner="host", satellite="box")
    until(lambda: len(processes_with(mark)) == 2)
    cable.cut()
    on_host = desk.ended(on_host)
    assert (on_host["status"], on_host["failure"]["kind"]) == ("failed", "ambiguous")
    until(lambda: not processes_with(mark), 3)
    assert fleet.listing()["satellites"][0]["health"] == "offline"
    cable.mend()
    contained = desk.ended(contained)
    assert (contained["verdict"], statuses(contained)) == ("verified", ["interrupted", "completed"])
    until(lambda: box.log.read_text().count("is over") == 2)
    assert (statuses(fleet.hub.get(on_host)), (tmp_path / "effects").read_text()) == (["interrupted"], "x\n")


def test_a_killed_satellite_leaves_no_agent_and_its_restart_frees_the_task_at_once(fleet, desk, mark):
    desk.declare(settings={"lease_seconds": 600})
    box = fleet.add("box")
    task = desk.submit(first_time_only(mark), satellite="box", checks=["test $(cat log) = 2"])
    until(lambda: processes_with(mark))
    box.crash()
    until(lambda: not processes_with(mark))
    box.launch()
    task = desk.ended(task)
    assert (task["verdict"], statuses(task)) == ("verified", ["interrupted", "completed"])
    assert "was restarted" in task["attempts"][0]["error"]


def test_revoking_its_token_ends_a_satellite_and_its_agents(fleet, desk, mark):
    desk.declare(settings={"lease_seconds": 6})
    box = fleet.add("box")
    task = desk.submit(f"sleep {mark}", satellite="box")
    until(lambda: processes_with(mark))
    assert fleet.hub.keryx("token", "revoke", "box", "--project", desk.project).returncode == 0
    assert (box.process.wait(60), processes_with(mark)) == (4, [])
    until(lambda: statuses(fleet.hub.get(task)) == ["interrupted"])
    assert fleet.listing()["satellites"] == []
