import os
import subprocess

import pytest

from keryx.core.files import take_lock
from keryx.core.home import Home
from tests.support.machine import processes_with, until

SANDBOX_OR_NOT = pytest.mark.parametrize("sandbox", [pytest.param(True, marks=pytest.mark.needs("sandbox")), False])


def with_grandchild(mark):
    return f"(setsid sleep {mark} >/dev/null 2>&1 &); sleep {mark}"


@SANDBOX_OR_NOT
def test_kill_9_loses_no_task_and_leaves_no_process(machine, calc, mark, sandbox):
    machine.configure(max_running=1, sandbox=sandbox)
    machine.start()
    goal = f"if [ -f half ]; then touch done; else touch half; {with_grandchild(mark)}; fi"
    running = machine.submit(goal, calc, checks=["test -f done"], max_attempts=1)
    queued = [machine.submit("touch done", calc, checks=["test -f done"]) for _ in range(2)]
    until(lambda: len(processes_with(mark)) == 2)
    machine.crash()
    until(lambda: not processes_with(mark))
    machine.start()
    running, *queued = (machine.settled(task) for task in (running, *queued))
    assert [(each["reason"], each["status"]) for each in running["attempts"]] == [
        ("goal", "interrupted"),
        ("recovery", "completed"),
    ]
    assert running["verdict"] == "verified"
    assert [(task["verdict"], len(task["attempts"])) for task in queued] == [("verified", 1)] * 2
    until(lambda: not list((machine.home / "scratch").iterdir()))


@pytest.mark.needs("sandbox")
def test_a_sandbox_that_outlived_its_hub_is_ended_by_the_next(machine, mark):
    lock = take_lock(Home(machine.home).children_lock, 1)
    sandbox = ["bwrap", "--sync-fd", str(lock), "--unshare-pid", "--dev-bind", "/", "/", "sleep", str(mark)]
    with subprocess.Popen(sandbox, pass_fds=[lock]) as orphan:
        os.close(lock)
        try:
            until(lambda: processes_with(mark))
            machine.start()
            assert not processes_with(mark)
        finally:
            orphan.kill()


def test_kill_9_during_the_checks_does_not_run_the_agent_again(machine, calc, mark, tmp_path):
    (tmp_path / "signals").mkdir()
    machine.configure(mounts=[str(tmp_path / "signals")])
    task = machine.start().submit(
        "touch done", calc, checks=[f"test -f done || exit; test -f {tmp_path}/signals/go || sleep {mark}"]
    )
    until(lambda: processes_with(mark))
    machine.crash()
    (tmp_path / "signals/go").touch()
    task = machine.start().settled(task)
    assert (task["verdict"], len(task["attempts"])) == ("verified", 1)


def test_interrupted_work_on_the_host_is_not_started_again(machine, mark, tmp_path):
    task = machine.start().submit(f"echo effect >> {tmp_path}/effects; sleep {mark}", runner="host")
    until(lambda: processes_with(mark))
    machine.crash()
    task = machine.start().settled(task)
    assert (task["status"], task["attempts"][0]["status"]) == ("failed", "interrupted")
    assert (tmp_path / "effects").read_text() == "effect\n"


def test_a_writer_in_place_survives_a_stop(machine, calc, mark):
    goal = f"[ -f half ] || {{ touch half; sleep {mark}; }}; echo x >> log"
    tasks = [
        machine.start().submit(goal, calc, in_place=True, checks=["test -s log"], require="no-regression")
        for _ in range(2)
    ]
    until(lambda: processes_with(mark))
    machine.stop()
    assert not processes_with(mark)
    assert [machine.start().settled(task)["verdict"] for task in tasks] == ["verified"] * 2
    assert (calc / "log").read_text() == "x\nx\n"


def test_cancel_holds_for_queued_work_and_across_a_crash(machine, mark, tmp_path):
    machine.configure(max_running=1)
    running = machine.start().submit(f"sleep {mark}")
    queued = machine.submit(f"touch {tmp_path}/ran", runner="host")
    until(lambda: processes_with(mark))
    assert [machine.post(task, "cancel")[1]["status"] for task in (queued, running)] == ["cancelled"] * 2
    machine.crash()
    machine.start().run("true")  # behind them in the queue
    assert [machine.get(task)["status"] for task in (queued, running)] == ["cancelled"] * 2
    assert machine.get(queued)["attempts"] == [] and not (tmp_path / "ran").exists()


@SANDBOX_OR_NOT
@pytest.mark.parametrize("phase", ["agent", "check"])
def test_cancel_is_final_and_kills_grandchildren(hub, mark, sandbox, phase):
    hub.configure(sandbox=sandbox)
    stubborn = f"trap 'exit 0' TERM INT; {with_grandchild(mark)}"
    task = (
        hub.submit(stubborn) if phase == "agent" else hub.submit("touch x", checks=[f"test -f x || exit; {stubborn}"])
    )
    until(lambda: len(processes_with(mark)) == 2)
    assert hub.post(task, "cancel")[0] == 200
    assert not processes_with(mark)
    assert (hub.post(task, "cancel")[0], hub.post(task, "reply", message="more")[0]) == (200, 409)
    task = hub.get(task)
    assert (task["status"], task["verdict"], hub.events(task)[-1]["kind"]) == ("cancelled", None, "task.cancelled")


@SANDBOX_OR_NOT
def test_a_timeout_fails_the_task_and_kills_grandchildren(hub, mark, sandbox):
    hub.configure(sandbox=sandbox)
    task = hub.run(f"trap 'exit 0' TERM; touch x; {with_grandchild(mark)}", timeout_seconds=1, checks=["true"])
    assert (task["status"], task["verdict"]) == ("failed", None) and "timed out" in task["error"]
    assert not processes_with(mark)


def test_no_more_than_max_running_run_and_the_rest_follow_in_order(hub, mark):
    hub.configure(max_running=2)
    tasks = [hub.submit(f"sleep {mark}") for _ in range(4)]
    until(lambda: len(processes_with(mark)) == 2)
    assert [hub.get(task, wait=0.4)["status"] for task in tasks] == ["running", "running", "queued", "queued"]
    hub.post(tasks[0], "cancel")
    until(lambda: hub.get(tasks[2])["status"] == "running")
    assert hub.get(tasks[3])["status"] == "queued"
    for task in reversed(tasks):
        hub.post(task, "cancel")
