import pytest

from tests.support.fleet import Satellite
from tests.support.homes import HOMES, assert_same_answers, move_workspace, unpack
from tests.support.machine import write_files


@pytest.mark.parametrize("archive", HOMES, ids=lambda each: each.name)
def test_a_released_home_opens_whole_and_its_unfinished_work_goes_on(machine, archive):
    expected = unpack(machine, archive)
    agent, approver = expected["tokens"]["agent"], expected["tokens"]["approver"]
    assert_same_answers(machine.start(), expected)
    assert [machine.settled({"id": each})["verdict"] for each in expected["going"]] == ["verified"] * 3

    review = machine.get({"id": expected["review"]})
    assert machine.post(review, "review", approver, opinion="pass", result=review["result"])[0] == 200
    assert machine.settled(review)["verdict"] == "verified"
    assert machine.request("GET", f"/v1/actions/{expected['action']}", token=agent)[1]["status"] in (
        "waiting",
        "expired",
    )

    (head := machine.root / "head").write_text(expected["head"])
    assert machine.keryx("journal", "verify", "--head", head).returncode == 0
    first = machine.request("GET", "/v1/actions")[1]["actions"][-1]
    assert machine.json("receipt verify", first["receipt"], "--rerun")["rerun"]["same"]
    again = {name: first[name] for name in ("proposal_id", "action", "receipt")}
    assert machine.request("POST", "/v1/actions", again, agent)[1]["id"] == first["id"]

    assert machine.run("Again", runner="demo.scribe")["report"] == "I wrote README.md."
    assert [each["name"] for each in machine.json("user list")] == ["owner"]
    assert [len(machine.json(f"knowledge {how}", "kettle")["hits"]) for how in ("search", "recall")] == [1, 1]


@pytest.mark.parametrize("archive", sorted(HOMES[0].with_name("queues").iterdir()), ids=lambda each: each.name)
def test_work_behind_every_cap_and_under_a_lease_goes_on(machine, tmp_path, archive):
    expected, folder = unpack(machine, archive), write_files(tmp_path / "folder", {"README": ""})
    move_workspace(machine, expected["folder"], folder)
    box = Satellite(tmp_path / "box", "box", expected["satellite"])
    try:
        box.launch("--hub", machine.start().address["url"])
        ended = {what: machine.settled({"id": task_id}) for what, task_id in expected["tasks"].items()}
    finally:
        box.crash()
    assert {what: task["verdict"] for what, task in ended.items()} == dict.fromkeys(ended, "verified")
    for cap in ("project", "runner", "folder"):
        running, queued = (ended[f"{cap}, {state}"]["attempts"] for state in ("running", "queued"))
        assert [each["status"] for each in running + queued] == ["interrupted", "completed", "completed"]
        assert running[-1]["ended_at"] < queued[0]["started_at"]
    assert [each["satellite"] for each in ended["lease"]["attempts"]] == ["box", "box"]
    assert {each.name for each in folder.iterdir()} == {"README", "folder-1", "folder-2"}
