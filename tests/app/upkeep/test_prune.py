import os
import shutil
import sqlite3
import time

from keryx.app.operations import OPERATIONS
from tests.support.gate import Desk
from tests.support.homes import unpack
from tests.support.machine import FIX, repository
from tests.support.missions import step


def age(machine):
    """A running hub's newest files are spared, whatever the limit."""
    for path in machine.home.rglob("*"):
        os.utime(path, (time.time() - 3_600,) * 2)


def size(machine, name):
    return sum(path.stat().st_size for path in (machine.home / name).rglob("*") if path.is_file())


def test_old_work_loses_its_files_and_events_and_keeps_its_receipt(machine, calc, tmp_path):
    large = repository(tmp_path / "large", {f"{n}.bin": os.urandom(5_000) for n in range(200)})
    old = machine.start().run(
        "head -c 500000 /dev/urandom > big", large, checks=[{"kind": "artifact", "name": "big", "path": "big"}]
    )
    assert machine.keryx("apply", old["id"], "--to", shutil.copytree(large, tmp_path / "copy")).returncode == 0
    old = machine.get(old)
    machine.post(machine.run(FIX, calc, checks=["python -m pytest -q"]), "acceptance", decision="rejected")
    (early := tmp_path / "early").write_text(machine.keryx("journal", "head").stdout)
    new = machine.run("touch extra", calc, checks=["test -f extra"], final_approval=True)
    (late := tmp_path / "late").write_text(machine.keryx("journal", "head").stdout)
    age(machine)

    before = size(machine, "snapshots"), size(machine, "blobs")
    shown = machine.json("prune", "--days", "0")
    assert (shown["tasks"], shown["bytes"] > 2_000_000) == (2, True) and new["id"] in shown["notes"][0]
    assert (size(machine, "snapshots"), size(machine, "blobs")) == before and machine.get(old) == old
    assert machine.json("prune", "--days", "1", "--apply")["files"] == 0
    done = machine.json("prune", "--days", "0", "--apply")
    assert [done[name] for name in ("tasks", "events", "files")] == [
        shown[name] for name in ("tasks", "events", "files")
    ]
    assert size(machine, "snapshots") + size(machine, "blobs") < 100_000

    assert machine.get(old) == old | {"pruned": True}
    assert machine.keryx("receipt", "verify", old["receipt"]).returncode == 0
    for words in (["diff"], ["apply"], ["reply", "more"], ["artifact", "big"]):
        assert "was pruned" in machine.keryx(words[0], old["id"], *words[1:]).stderr
    assert machine.json("receipt verify", new["receipt"], "--rerun")["rerun"]["same"]
    assert machine.keryx("apply", new["id"]).returncode == 0
    assert machine.run("touch a", large, checks=["test -f 7.bin -a -f a"])["verdict"] == "verified"

    assert [machine.keryx("journal", "verify", "--head", each).returncode for each in (early, late)] == [0, 0]
    assert machine.request("GET", "/v1/events?after=1")[0] == 409
    assert machine.request("GET", "/v1/events")[1]["events"][0]["task_id"] == new["id"]
    machine.post(new, "acceptance", decision="accepted")
    machine.json("prune", "--days", "0", "--apply")
    assert [machine.keryx("journal", "verify", *flags).returncode for flags in ([], ["--head", early])] == [0, 3]


def kept_by(machine, *flags):
    machine.stop()
    return {each["id"] for each in machine.json("prune", "--days", "0", "--apply", *flags)["unapplied"]}


def test_work_that_is_nowhere_else_is_kept_until_it_is_applied_or_named(machine, tmp_path):
    folder, own = (repository(tmp_path / name, {"a": "old\n"}) for name in ("w", "own"))
    machine.start()

    def run(name, where=folder, goal="echo {0} > {0}", **fields):
        return machine.run(goal.format(name), where, **{"checks": f"grep {name} {name}", "max_attempts": 1, **fields})

    verified, unproven, nowhere = run("one"), run("two", checks=[]), run("three", None)
    later = run("four", goal="test -f four && touch later; echo four > four")
    applied, rejected, in_place, unchanged = (
        run("five"),
        run("six"),
        run("b", own, in_place=True),
        run("old", goal=":", checks=[]),
    )
    assert [machine.keryx("apply", each["id"]).returncode for each in (later, applied)] == [0, 0]
    machine.post(later, "reply", message="More.")
    machine.post(rejected, "acceptance", decision="rejected")
    assert machine.settled(later)["result"] != later["result"]

    kept = {each["id"] for each in (verified, unproven, nowhere, later)}
    assert verified["id"] in machine.keryx("prune", "--days", "0").stdout and kept_by(machine) == kept
    assert all(machine.start().get(each)["pruned"] for each in (applied, rejected, in_place, unchanged))
    assert verified["id"] not in str(machine.request("GET", "/v1/events")[1]), "it must not hold the journal back"
    assert machine.keryx("task", verified["id"], "--timeline").returncode == 0
    assert [machine.keryx("apply", each["id"]).returncode for each in (verified, later)] == [0, 0]
    assert (folder / "one").read_text() == "one\n" and (folder / "later").exists()

    assert "newer than --days" in machine.keryx("prune", "--apply", "--discard", nowhere["id"]).stderr
    assert kept_by(machine, "--discard", nowhere["id"][:8]) == {unproven["id"]}


def test_a_mission_is_kept_with_its_steps_until_their_work_is_applied(machine, tmp_path):
    folder = repository(tmp_path / "w", {"old": ""})
    terms = {"checks": "test -f a", "final_approval": False}
    whole = machine.start().run("Whole", folder, tasks=[step("a"), step("b")], **terms)
    cut = machine.submit("Cut", folder, tasks=[step("c"), {"id": "ask", "needs": "c", "kind": "approval"}], **terms)
    assert machine.settled(cut)["status"] == "waiting"
    machine.post(cut, "cancel")
    assert kept_by(machine) == {whole["id"], cut["id"]}
    assert cut["id"] in machine.keryx("prune", "--days", "0", "--discard", f"{cut['id']}:c").stderr
    assert [machine.keryx("apply", each).returncode for each in (whole["id"], f"{cut['id']}:c")] == [0, 0]
    assert all((folder / name).exists() for name in "abc") and kept_by(machine) == set()
    assert machine.start().get({"id": f"{whole['id']}:a"})["pruned"]


def test_entries_that_were_removed_by_hand_do_not_pass_for_pruned(machine):
    machine.start().run("true")
    machine.json("prune", "--days", "0", "--apply")
    machine.run("true")
    machine.stop()
    with sqlite3.connect(machine.home / "keryx.db") as database:
        seq, hash_ = database.execute("SELECT max(seq), hash FROM events").fetchone()
        database.execute("DELETE FROM events WHERE kind != 'journal.pruned'")
        database.execute(
            "UPDATE events SET data = json_set(data, '$.seq', ?, '$.hash', ?), seq = ?", [seq, hash_, seq + 1]
        )
    assert "did not sign" in machine.json("journal verify")["problem"]
    assert "would hide a break" in machine.keryx("prune", "--days", "0", "--apply").stderr


def test_a_rejection_outlasts_its_events(machine, tmp_path):
    desk = Desk(machine, tmp_path)
    machine.start()
    task = desk.ended(desk.submit("touch a", checks=["test -f a"]))
    machine.post(task, "acceptance", desk.first, decision="rejected")
    for _ in range(2):
        assert machine.json("prune", "--days", "0", "--apply")["events"]
    same = desk.ended(desk.submit("touch a", checks=["test -f a"]))
    assert "a person rejected that result" in str(desk.propose(receipt=same["receipt"])["reasons"])


def test_a_filled_home_can_be_read_after_it_is_pruned_and_its_unfinished_work_goes_on(machine):
    expected = unpack(machine)
    discard = [f"--discard={each['id']}" for each in machine.json("prune", "--days", "0")["unapplied"]]
    assert discard and machine.json("prune", "--days", "0", "--apply", *discard)["tasks"] >= 7
    assert [machine.start().settled({"id": each})["verdict"] for each in expected["going"]] == ["verified"] * 3
    reading = [
        each.path
        for each in OPERATIONS
        if each.method == "GET" and each.path.count("{") == each.path.count("{task_id}")
    ]
    for task in machine.json("tasks"):
        paths = [*(path.format(task_id=task["id"]) for path in reading), f"/tasks/{task['id']}"]
        assert {path: answer for path in paths if (answer := machine.request("GET", path))[0] >= 500} == {}
