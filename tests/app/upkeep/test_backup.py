import threading
from pathlib import Path

import pytest

from keryx.actions.queries import add_action, get_action, get_terms
from tests.support.gate import ALLOW, PROPOSE, Desk
from tests.support.homes import restore
from tests.support.machine import Machine, first_time_only, processes_with, until


@pytest.fixture
def spare(tmp_path):
    (tmp_path / "spare").mkdir()
    machine = Machine(tmp_path / "spare")
    yield machine
    machine.stop()


def test_a_backup_of_a_busy_hub_holds_all_that_was_acknowledged(machine, spare, calc):
    acknowledged, enough = [], threading.Event()

    def keep_busy():
        while not enough.is_set():
            acknowledged.append(machine.run(f"echo {len(acknowledged)} > n", calc, checks=["test -f n"]))

    machine.configure(lease_seconds=4)
    machine.start()
    (worker := threading.Thread(target=keep_busy)).start()
    until(lambda: len(acknowledged) >= 2)
    before = list(acknowledged)
    file = Path(machine.json("backup", machine.root)["file"])
    enough.set()
    worker.join()
    assert file.stat().st_mode & 0o077 == 0
    assert restore(spare, file, "--resume").returncode == 0
    assert [spare.start().get(task) for task in before] == before
    assert {spare.settled(each)["verdict"] for each in spare.json("tasks")} == {"verified"}
    assert spare.json("receipt verify", before[0]["receipt"], "--rerun")["rerun"]["same"]
    assert spare.json("journal verify")["valid"]


def test_what_was_done_after_a_backup_is_not_done_again_by_its_restore(machine, tmp_path, mark):
    desk = Desk(machine, tmp_path)
    desk.declare(settings={"lease_seconds": 4})
    machine.start()
    waiting = desk.propose({"version": "waiting"})
    desk.policy(ALLOW.replace(";", ' when { context.parameters.version == "1" };'))
    task = desk.submit(f"{first_time_only(mark)}; {PROPOSE % 30}")
    until(lambda: processes_with(mark))
    machine.stop()
    with machine.store.write() as transaction:  # as if the backup fell between the approval and the action
        approved = get_action(transaction, waiting["id"]).changed(id="a" * 12, proposal_id=None).moved_to("approved")
        add_action(transaction, approved, get_terms(transaction, waiting["id"]), None)
    file = machine.json("backup", tmp_path)["file"]
    machine.start()
    desk.ended(task)
    assert desk.runs == [{"version": "1"}]

    assert "--replace" in restore(machine, file).stderr
    assert "What was here is in" in restore(machine, file, "--replace").stdout
    machine.keryx("trust-restore")  # for PostgreSQL
    assert machine.start().settled(task)["hold"]["message"].startswith("Paused by a restore")
    assert machine.post(task, "resume", desk.agent)[0] == 403
    assert desk.get({"id": approved.id})["status"] == "unknown"
    assert "may have been done since" in desk.get(waiting)["reasons"][0]
    assert desk.runs == [{"version": "1"}]
    machine.post(task, "resume")
    assert desk.ended(task)["status"] == "finished"
    assert Machine.new_database or desk.runs == [{"version": "1"}]


def test_a_damaged_backup_changes_nothing(machine, tmp_path):
    task = machine.start().run("true")
    whole = (file := Path(machine.json("backup", tmp_path / "backup.tar.gz")["file"])).read_bytes()
    assert "exists already" in machine.keryx("backup", file).stderr
    assert "No such file" in machine.keryx("backup", tmp_path / "no/where").stderr
    pid = machine.address["pid"]
    for content in (whole[:-9], whole[:-8] + b"\0" * 8, whole[:2_000], b"", b"plain text"):
        file.write_bytes(content)
        done = machine.keryx("restore", file, "--replace")
        assert done.returncode == 2 and "is damaged" in done.stderr
    assert (machine.address["pid"], machine.get(task)) == (pid, task) and not list(machine.home.glob("re*-*"))
