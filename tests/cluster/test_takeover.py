"""A hub dies, freezes, or loses its database."""

import os
import signal

import psutil
import pytest

from tests.support.gate import ALLOW, Desk
from tests.support.machine import FIX, first_time_only, kinds, processes_with, script, statuses, terminal, until
from tests.support.postgres import Postgres

LEASE = {"lease_seconds": 6}


@pytest.fixture
def pair(new_hub):
    """Only the first is running, so it is the one that takes up work."""
    hubs = new_hub(), new_hub()
    for each in hubs:
        each.configure(**LEASE)
    return hubs[0].start(), hubs[1]


def test_a_survivor_finishes_a_dead_hubs_work_and_repeats_nothing_that_had_effects(pair, calc, mark, tmp_path):
    (signals := tmp_path / "signals").mkdir()
    doomed, survivor = pair
    desk = Desk(doomed, tmp_path)
    for each in (desk, heir := desk.at(survivor)):
        each.declare(f"cat >> $LOG; sleep {mark}", {**LEASE, "mounts": [str(signals)]})
        each.policy(ALLOW)
    running = doomed.submit(first_time_only(mark), calc, checks=["test $(cat log) = 2"])
    checking = doomed.submit("touch done", calc, checks=[f"test -f done || exit; test -f {signals}/go || sleep {mark}"])
    on_host = doomed.submit(f"echo x >> {tmp_path}/effects; sleep {mark}", runner="host")
    action = desk.propose(wait_seconds=0)
    until(lambda: len(processes_with(mark)) >= 4 and doomed.get(checking)["status"] == "verifying")
    queued = doomed.submit("touch done", calc, checks=["test -f done"])
    doomed.crash()
    (signals / "go").touch()
    survivor.start()
    assert [(task["verdict"], statuses(task)) for task in map(survivor.settled, (running, checking, queued))] == [
        ("verified", ["interrupted", "completed"]),
        ("verified", ["completed"]),
        ("verified", ["completed"]),
    ]
    assert (survivor.settled(on_host)["failure"]["kind"], heir.outcome(action)["status"]) == ("ambiguous", "unknown")
    assert survivor.settled(doomed.start().submit("true"))["status"] == "finished"
    assert (desk.runs, (tmp_path / "effects").read_text()) == ([{"version": "1"}], "x\n")


def test_a_live_hubs_work_is_left_to_it(pair, mark):
    task = pair[0].submit(f"sleep {mark}; touch done", checks=["ls done"])
    (sleeper,) = until(lambda: processes_with(mark))
    pair[1].start()
    assert pair[1].get(task, wait=2 * LEASE["lease_seconds"])["status"] == "running"
    sleeper.kill()
    assert statuses(pair[1].settled(task)) == ["completed"]


def test_a_hub_that_froze_and_thaws_changes_nothing_that_was_taken_from_it(pair, mark):
    frozen, other = pair
    task = frozen.submit(first_time_only(mark), checks=["test $(cat log) = 2"])
    (sleeper,) = until(lambda: processes_with(mark))
    os.kill(frozen.address["pid"], signal.SIGSTOP)
    try:
        sleeper.kill()  # so its agent ends with a result of its own
        done = other.start().settled(task)
    finally:
        os.kill(frozen.address["pid"], signal.SIGCONT)
    assert (done["verdict"], statuses(done)) == ("verified", ["interrupted", "completed"])
    until(lambda: not list((frozen.home / "scratch").iterdir()))
    assert frozen.get(task) == done and frozen.run("true")["status"] == "finished"


@pytest.mark.needs("hermes")
def test_a_reply_goes_on_in_the_conversation_that_a_dead_hub_held(pair, calc, model):
    for each in pair:
        model.write_hermes_home(each.hermes_home)
    goal = script([terminal("echo $((6 * 7))"), {"say": "Looked."}], [terminal(FIX), {"say": "Fixed."}])
    task = pair[0].run(goal, calc, runner="hermes", checks=["pytest -q"], max_attempts=1)
    pair[0].crash()
    pair[1].start().post(task, "reply", message="Now fix it", wait_seconds=0)
    task = pair[1].settled(task)
    assert (task["verdict"], len({each["session_id"] for each in task["attempts"]})) == ("verified", 1)
    assert "conversation_lost" not in kinds(task) and "42" in pair[1].evidence(task, "log")


@pytest.mark.usefixtures("postgres")
def test_an_attempt_outlasts_a_restart_of_the_database(new_hub, mark, request):
    request.addfinalizer((server := Postgres()).remove)
    hub = new_hub(server.new_database()).start()
    task = hub.submit(f"sleep {mark}; touch done", checks=["ls done"])
    (sleeper,), pid = until(lambda: processes_with(mark)), hub.address["pid"]
    server.crash()
    sleeper.kill()
    status, answer = hub.request("GET", f"/v1/tasks/{task['id']}")
    assert status == 503 and "cannot reach the database" in answer["error"]["message"]
    server.start()
    task = hub.settled(task)
    assert (task["verdict"], statuses(task), psutil.pid_exists(pid)) == ("verified", ["completed"], True)
