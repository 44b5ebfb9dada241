"""A real satellite, with nothing going wrong on the way."""

import base64
import hashlib
import json
import os

import pytest

from tests.support.fleet import Cable
from tests.support.gate import ASK_IN_A_COPY_TOO, PROPOSE
from tests.support.machine import FIX, kinds, processes_with, script, terminal, until, write_files
from tests.support.missions import child

pytestmark = pytest.mark.needs("sandbox")


@pytest.fixture
def project(desk, calc):
    desk.declare(settings={"workspaces": [str(calc)]})
    return calc


def test_the_hub_checks_what_comes_back_and_sends_a_failure_to_be_corrected(fleet, desk, project):
    box = fleet.add("box")
    first = 'echo "print(1)" > tool; chmod +x tool; ln -s tool link'
    goal = f'case "$FOLLOW_UP" in *test_[a]dd*) {FIX};; *) {first};; esac'
    checks = ["pytest -q", {"kind": "artifact", "name": "tool", "path": "tool"}]
    task = desk.ended(desk.submit(goal, project, satellite="box", checks=checks))
    assert (task["verdict"], [(each["satellite"], each["isolation"]) for each in task["attempts"]]) == (
        "verified",
        [("box", "bubblewrap")] * 2,
    )
    diff = fleet.hub.evidence(task, "diff")
    assert all(part in diff for part in ("+    return a + b", "new file mode 100755", "new file mode 120000"))
    assert fleet.hub.request("GET", f"/v1/tasks/{task['id']}/artifacts/tool")[1] == b"print(1)\n"
    assert task["artifacts"][0]["sha256"] == hashlib.sha256(b"print(1)\n").hexdigest()
    statement = base64.b64decode(json.loads(fleet.hub.evidence(task, "receipt"))["payload"])
    assert json.loads(statement)["predicate"]["satellite"] == "box"
    assert not any((box.home / name).exists() for name in ("keryx.db", "keys"))
    until(lambda: not list((box.home / "scratch").iterdir()))


def test_only_what_has_changed_travels(fleet, desk, project):
    write_files(
        project, {f"data/{number}": os.urandom(100_000) for number in range(20)} | {"keryx.toml": "checks = []"}
    )
    cable = Cable(fleet.hub.address["url"])
    fleet.add("box", url=cable.url)
    assert desk.ended(desk.submit("echo 1 > new", project, satellite="box", checks=["ls new data/7"]))["verdict"]
    assert cable.received > 2_000_000 > 20_000 > cable.sent
    cable.sent = cable.received = 0
    write_files(project, {"data/3": os.urandom(100_000), "data/4": None})
    goal = f"head -c 50000 /dev/urandom > new; echo '{hashlib.sha256((project / 'data/3').read_bytes()).hexdigest()} "
    task = desk.ended(desk.submit(goal + " data/3' | sha256sum -c && ls data | wc -l", project, satellite="box"))
    assert task["report"].split() == ["data/3:", "OK", "19"]
    assert 100_000 < cable.received < 120_000 and 50_000 < cable.sent < 70_000


def test_cancel_and_the_time_limit_stop_the_agent_there(fleet, desk, mark):
    fleet.add("box")
    task = desk.submit(f"echo half > done; sleep {mark}", satellite="box")
    until(lambda: processes_with(mark))
    assert fleet.hub.post(task, "cancel")[1]["status"] == "cancelled"
    until(lambda: not processes_with(mark) and "+half" in fleet.hub.evidence(task, "diff"))
    task = desk.ended(desk.submit(f"sleep {mark}", satellite="box", timeout_seconds=1))
    assert (task["status"], "timed out" in task["error"], processes_with(mark)) == ("failed", True, [])
    assert fleet.listing()["satellites"][0]["running"] == 0


def test_a_read_only_task_cannot_write_there_and_ignored_files_stay_behind(fleet, desk, project):
    write_files(project, {".gitignore": "*.pth\n.env\n", ".env": "KEY=not-for-satellites"})
    fleet.add("box")
    task = desk.ended(desk.submit("touch new 2>&1; cat .env 2>&1; true", project, satellite="box", read_only=True))
    assert "Read-only file system" in task["report"] and "No such file" in task["report"]
    task = desk.ended(desk.submit("touch a.pth", project, satellite="box", checks=["ls a.pth"], max_attempts=1))
    assert task["verdict"] == "refuted" and "a.pth" in str([each["message"] for each in task["findings"]])


@pytest.mark.needs("curl")
def test_a_guests_agent_cannot_ask_for_the_hubs_actions_and_a_members_can(fleet, desk):
    fleet.add("box")
    assert "guest" in desk.ended(desk.submit(PROPOSE % 0, satellite="box"))["report"]
    assert desk.inbox()["actions"] == []
    fleet.authorise("box", "member")
    task = desk.submit(PROPOSE % 50, satellite="box")
    (action,) = desk.waiting()
    assert (action["task_id"], fleet.hub.get(task)["status"]) == (task["id"], "waiting")
    desk.decide(action)
    assert '"status":"succeeded"' in desk.ended(task)["report"] and desk.runs == [{"version": "1"}]


@pytest.mark.needs("hermes")
def test_hermes_there_shows_its_calls_live_asks_first_and_takes_a_reply_in_its_conversation(
    fleet, desk, project, model
):
    write_files(project, {"a/file": "", "b/file": ""})
    desk.policy(ASK_IN_A_COPY_TOO)
    box = fleet.make("box", "member")
    model.write_hermes_home(box.hermes_home)
    box.launch("--hub", fleet.hub.address["url"]).connected()
    assert fleet.listing()["satellites"][0]["offer"]["runners"]["hermes"]["profiles"] == ["default"]
    first = [terminal("echo $((6 * 7))"), terminal("rm -rf a"), terminal("rm -rf b")]
    first += [{"tool": "action_shop_deploy", "args": {"version": "7"}}, {"say": "Done."}]
    goal = script(first, [terminal(FIX), {"say": "Fixed."}])
    task = desk.submit(goal, project, runner="hermes", satellite="box", checks=["pytest -q"], max_attempts=1)
    desk.waiting()
    until(lambda: "42" in fleet.hub.evidence(task, "log"))
    for decision in ("accept", "reject", "accept"):
        desk.decide(*desk.waiting(), decision)
    task = desk.ended(task)
    assert (task["verdict"], task["attempts"][0]["denied"], desk.runs) == ("refuted", ["rm -rf b"], [{"version": "7"}])
    assert task["cost"]["tokens"] > 0
    box.crash()
    box.launch().connected()
    assert fleet.hub.post(task, "reply", message="Now fix it", wait_seconds=0)[0] == 200
    task = desk.ended(task)
    diff = fleet.hub.evidence(task, "diff")
    assert (task["verdict"], "a/a/file" in diff, "a/b/file" in diff) == ("verified", True, False)
    assert len({each["session_id"] for each in task["attempts"]}) == 1 and "conversation_lost" not in kinds(task)


def test_a_missions_steps_run_in_different_places_and_merge(fleet, desk, project):
    fleet.add("box", "--label", "gpu")
    steps = [
        {"id": "far", "goal": "echo 1 > far", "labels": ["gpu"], "checks": ["test -s far"]},
        {"id": "near", "goal": "echo 2 > near", "checks": ["test -s near"]},
        {"id": "sum", "goal": "cat far near > sum", "needs": ["far", "near"], "satellite": "box", "checks": ["ls sum"]},
    ]
    mission = desk.submit("Add up", project, tasks=steps, checks=["grep 1 sum && grep 2 sum"], final_approval=False)
    mission = desk.ended(mission)
    places = {each["id"]: child(fleet.hub, mission, each["id"])["attempts"][0]["satellite"] for each in steps}
    assert (mission["verdict"], places) == ("verified", {"far": "box", "near": None, "sum": "box"})


@pytest.mark.needs("hermes")
def test_a_reply_reaches_an_agent_that_runs_there(fleet, desk, model, mark):
    box = fleet.make("box")
    model.write_hermes_home(box.hermes_home)
    box.launch("--hub", fleet.hub.address["url"]).connected()
    steps = [terminal(f"sleep {mark}"), terminal("sleep 2"), terminal("ls"), {"say": "Done."}]
    task = desk.submit(script(steps), runner="hermes", satellite="box")
    (command,) = until(lambda: processes_with(mark))
    fleet.hub.post(task, "reply", message=f"Use tabs {mark}", wait_seconds=0)
    command.kill()
    task = desk.ended(task)
    assert task["unread_replies"] == [] and any(f"Use tabs {mark}" in json.dumps(each) for each in list(model.requests))
    assert len(task["attempts"]) == 1
