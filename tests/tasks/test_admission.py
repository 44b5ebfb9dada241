"""One rule admits a task: every cap on it has room at once. It holds nothing while it waits."""

import socket
import time

import pytest

from keryx.app.config import Config
from keryx.tasks import admission
from tests.support.machine import processes_with, until
from tests.support.rows import Rows

COMMAND = {"kind": "command", "argv": ["sh", "-c", "head -n 1 | sh"]}


class Line(Rows):
    def __init__(self, folder, **settings):
        super().__init__(folder)
        self.config, self.tickets = Config(**settings), {}

    def add(self, name, not_before=0, **fields):
        with self.store.write() as transaction:
            admission.line_up(transaction, *self.add_task(transaction, name, **fields), not_before)

    def admit(self, hub=None, placed=()):
        """The ids of those that are let in now, in order."""
        admitted = {}
        with self.store.write() as transaction:
            while entry := admission.next_to_admit(transaction, self.config, hub, placed):
                admitted[entry.task_id] = admission.admit(transaction, entry)
        self.tickets |= admitted
        return list(admitted)

    def end(self, name):
        with self.store.write() as transaction:
            admission.release(transaction, self.tickets[name])


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({"projects": {"capped": {"max_running": 1}}}, {"project": "capped"}),
        ({"runners": {"one": COMMAND | {"max_running": 1}}}, {"runner": "one"}),
        ({}, {"mission": "m", "max_parallel": 1}),
        ({}, {"folder": "/work"}),
    ],
)
def test_a_full_cap_holds_back_only_the_tasks_under_it(tmp_path, settings, fields):
    line = Line(tmp_path, **settings)
    for name, own in [("first", fields), ("second", fields), ("third", fields), ("free", {})]:
        line.add(name, **own)
    assert (line.admit(), line.admit()) == (["first", "free"], [])
    line.end("first")
    assert line.admit() == ["second"]


def test_a_task_that_waits_for_its_runner_takes_no_room_of_its_project(tmp_path):
    line = Line(tmp_path, projects={"default": {"max_running": 2}}, runners={"one": COMMAND | {"max_running": 1}})
    for name, runner in [("running", "one"), ("waiting", "one"), ("idle runner", "hermes"), ("over", "hermes")]:
        line.add(name, runner=runner)
    assert line.admit() == ["running", "idle runner"]
    line.end("running")
    assert line.admit() == ["waiting"]


def test_each_hub_has_its_own_room_and_all_share_a_projects(tmp_path):
    line = Line(tmp_path, max_running=2, projects={"default": {"max_running": 3}})
    for name in "abcd":
        line.add(name)
    assert (line.admit("one"), line.admit("two")) == (["a", "b"], ["c"])


def test_a_task_that_may_go_to_a_satellite_does_not_wait_for_room_on_the_hub(tmp_path):
    line = Line(tmp_path, max_running=1)
    for name, project in [("here", "default"), ("waits", "default"), ("may leave", "fleet")]:
        line.add(name, project=project)
    assert line.admit(placed=["fleet"]) == ["here", "may leave"]


def test_an_attempt_on_a_satellite_counts_against_its_project_until_its_lease_ends(tmp_path):
    line = Line(tmp_path, projects={"default": {"max_running": 1}})
    line.add("away"), line.add("next"), line.admit()
    with line.store.write() as transaction:
        admission.send_away(transaction, "away", 1)
    line.end("away")
    assert line.admit() == []
    with line.store.write() as transaction:
        admission.release_away(transaction, "away")
    assert line.admit() == ["next"]


@pytest.mark.parametrize(
    ("machine", "admitted"), [("another", []), (socket.gethostname(), ["bound"])], ids=["elsewhere", "here"]
)
def test_a_task_that_needs_one_machine_is_admitted_only_there(tmp_path, machine, admitted):
    (line := Line(tmp_path)).add("bound")
    with line.store.write() as transaction:
        admission.keep_for_machine(transaction, "bound", machine)
    assert line.admit() == admitted


def test_a_delayed_task_lets_later_ones_pass(tmp_path):
    line = Line(tmp_path)
    line.add("later", time.time() + 600), line.add("due", time.time() - 1)
    assert line.admit() == ["due"]


def test_the_tasks_of_a_stopped_hub_keep_their_turn_and_their_old_tickets_are_void(tmp_path):
    line = Line(tmp_path, max_running=1)
    line.add("cut off"), line.add("next"), line.admit("dead")
    old = line.tickets["cut off"]
    with line.store.write() as transaction:
        assert (admission.put_back_in_line(transaction, "other"), admission.put_back_in_line(transaction, "dead")) == (
            0,
            1,
        )
    assert line.admit("heir") == ["cut off"]
    with line.store.read() as reader:
        assert admission.entry_of(reader, old) is None


def test_on_a_hub_a_task_for_an_idle_runner_passes_one_that_waits_for_a_busy_runner(desk, mark):
    runners = {"one": COMMAND | {"max_running": 1}}
    desk.declare(settings={"runners": runners, "projects": {desk.project: {"max_running": 2}}})
    running, waiting = desk.submit(f"sleep {mark}", runner="one"), desk.submit("true", runner="one")
    until(lambda: processes_with(mark))
    assert desk.ended(desk.submit("true"))["status"] == "finished" and desk.hub.get(waiting)["status"] == "queued"
    desk.hub.post(running, "cancel")
    assert desk.ended(waiting)["status"] == "finished"
