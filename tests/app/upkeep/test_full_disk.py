import contextlib
import os
import subprocess

import pytest

from tests.support.gate import Desk
from tests.support.machine import processes_with, repository, until

pytestmark = pytest.mark.needs("root")


@pytest.fixture
def small_disk(machine):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m,mode=700", "tmpfs", machine.home], check=True)
    yield machine.home / "filler"
    machine.stop()
    subprocess.run(["umount", "-l", machine.home], check=True)


def fill(file):
    with contextlib.suppress(OSError), file.open("ab", buffering=0) as filler:
        while True:
            filler.write(b"x" * 4_096)


@pytest.mark.parametrize("crashes", [False, True])
def test_a_full_disk_loses_nothing_and_repeats_nothing_and_work_goes_on_when_there_is_room(
    machine, small_disk, tmp_path, mark, crashes
):
    desk = Desk(machine, tmp_path)
    desk.declare(f"cat >> $LOG; sleep {mark}1; true")
    machine.start()
    tasks = [desk.submit(f'[ "$KERYX_ATTEMPT" != 1 ] || sleep {mark}; touch a', checks=["test -f a"]) for _ in range(5)]
    desk.decide(action := desk.propose())
    until(lambda: len(processes_with(mark)) == 3 and processes_with(f"{mark}1"))
    fill(small_disk)
    body = {"goal": "touch a", "runner": "shell", "checks": ["test -f a"], "wait_seconds": 0}
    while (answer := machine.request("POST", "/v1/tasks", body))[0] == 200:
        tasks.append(answer[1])
    assert answer[0] == 503 and "disk full" in answer[1]["error"]["message"]
    for process in processes_with(mark) + processes_with(f"{mark}1"):
        process.kill()
    until(lambda: not processes_with(mark) and machine.get(tasks[0], wait=3))
    if crashes:
        machine.crash()
        assert "disk" in machine.keryx("tasks").stderr

    small_disk.unlink()
    machine.start()

    def ended(task):
        for process in processes_with(mark):
            process.kill()
        if (found := machine.get(task, wait=1))["status"] == "failed":  # only the files of its copy found no room
            assert "No space left on device" in found["error"] and machine.post(task, "retry")[0] == 200
        return found["status"] == "finished" and found

    assert [until(lambda: ended(each))["verdict"] for each in tasks] == ["verified"] * len(tasks)  # noqa: B023
    outcomes = ("succeeded", "unknown") if crashes else ("succeeded",)  # a small write may still have fitted
    assert desk.outcome(action)["status"] in outcomes and len(desk.runs) == 1
    assert machine.json("journal verify")["valid"]


@pytest.mark.parametrize("hub", ["running", "stopped"])
def test_on_a_full_disk_commands_name_the_cause_and_prune_makes_room(machine, small_disk, tmp_path, hub):
    folder = repository(tmp_path / "w", {"a": ""})
    machine.configure()
    old = machine.start().run("head -c 2000000 /dev/urandom > big", folder, checks=["test -f big"])
    until(lambda: not list((machine.home / "scratch").iterdir()))
    machine.stop()
    for path in machine.home.rglob("*"):  # a running hub's newest files are spared
        os.utime(path, (0, 0))
    if hub == "running":
        machine.start()
    (folder / "new").write_bytes(os.urandom(500_000))
    fill(small_disk)
    for words in (["run", "true", "--runner", "shell"], ["verify", "--check", "true"], ["backup"]):
        said = machine.keryx(*words, cwd=folder).stderr
        assert "keryx prune" in said and "internal" not in said, words
    if hub == "running":
        status, answer = machine.request(
            "POST", "/v1/tasks", {"goal": "x", "runner": "shell", "workspace": str(folder)}
        )
        assert status == 503 and "is full" in answer["error"]["message"]

    flags = ("--days", "0", "--discard", old["id"])
    assert machine.json("prune", *flags)["bytes"] > 2_000_000
    fill(small_disk)
    assert machine.json("prune", *flags, "--apply")["bytes"] > 2_000_000
    assert machine.start().run("touch b", checks=["test -f b"])["verdict"] == "verified"
    assert machine.json("journal verify")["valid"]
