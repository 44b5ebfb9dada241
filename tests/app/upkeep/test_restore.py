"""A restore revives no credential, and lets nothing act twice."""

import json
import uuid

import pytest

from keryx.access.tokens import create_token, id_of_token, local_principal, set_level
from keryx.app.people import People
from keryx.db.journal import last_word_on
from keryx.tasks.revocation import revoke_token, revoke_tokens
from tests.support.connector import Connector, Person, stranger
from tests.support.forms import PASSWORD, visitor, words
from tests.support.gate import ALLOW, Desk
from tests.support.homes import restore
from tests.support.machine import Machine
from tests.support.missions import ended, step


@pytest.fixture
def desk(machine, tmp_path):
    desk = Desk(machine, tmp_path)
    desk.declare(settings={"lease_seconds": 4})
    desk.policy(ALLOW)
    machine.start()
    return desk


@pytest.fixture
def on_sqlite():
    if Machine.new_database:
        pytest.skip("nothing is carried over from PostgreSQL")


def backup(desk):
    return desk.hub.json("backup", desk.hub.root / f"{uuid.uuid4().hex}.tar.gz")["file"]


def replace(desk, file):
    done = restore(desk.hub, file, "--replace")
    assert done.returncode == 0, done.stderr
    desk.hub.start()
    return done.stdout


def me(desk, token):
    return desk.hub.request("GET", "/v1/me", token=token)


def sign_in(desk, name, password=PASSWORD):
    return stranger(desk.hub).post("/sign-in", data={"name": name, "password": password})


def pay(desk, proposal_id, **fields):
    return desk.post({"version": proposal_id}, proposal_id=proposal_id, wait_seconds=30, **fields)[1]


def deploy(name, *needs):
    return {"id": name, "action": "shop.deploy", "parameters": {"version": name}, "needs": list(needs)}


def test_what_was_revoked_or_lowered_since_the_backup_stays_so(on_sqlite, desk):
    hub, project, people = desk.hub, desk.project, People(desk.hub.store, local_principal())
    for name, role in (("fired", "admin"), ("demoted", "admin"), ("promoted", "viewer"), ("careful", "approver")):
        people.add_user(name, role, project, PASSWORD)
    leaked, one_of_two = hub.token("leaked", "admin", project), hub.token("robot", "agent", project)
    operator = create_token(hub.store, "operator", "agent", project, level="owner")
    connector, person = Connector(hub), Person(hub, project)
    kept, cut_off = connector.connect(person), connector.connect(Person(hub, project + "-2"))
    session = visitor(hub, desk.first)
    file = backup(desk)

    revoke_tokens(hub.store, "leaked", project)
    newcomer = hub.token("leaked", "admin", project)
    revoke_token(hub.store, id_of_token(one_of_two), None)
    people.remove_user("fired", project)
    people.set_role("demoted", project, "viewer")
    people.set_role("promoted", project, "admin")
    people.set_password("careful", project, "quite another one")
    set_level(hub.store, "operator", project, "cron")
    people.revoke(people.connections()[1].name, project + "-2")
    kept = connector.refresh(kept).json()
    hub.keryx("passphrase", "set", stdin="open sesame now\nopen sesame now\n")

    said = replace(desk, file)
    assert f"Make them again for: {project}/leaked." in said and "trust-restore" not in said
    assert [me(desk, each)[0] for each in (leaked, newcomer, one_of_two, desk.agent)] == [401, 401, 401, 200]
    assert me(desk, operator)[1]["level"] == "cron"
    roles = {each["name"]: each["role"] for each in hub.json("user list")}
    assert roles == {"demoted": "viewer", "promoted": "viewer", "careful": "approver"}
    assert [sign_in(desk, "careful", each).status_code for each in (PASSWORD, "quite another one")] == [401, 303]
    assert [hub.request("POST", "/mcp", {}, each["access_token"])[0] == 401 for each in (kept, cut_off)] == [
        False,
        True,
    ]
    assert session.get("/inbox").url.path == "/sign-in"
    assert "passphrase is wrong" in hub.keryx("open", "--print", stdin="a guess\n").stderr
    assert hub.json("journal verify")["valid"]


def test_a_used_proposal_id_gets_its_outcome_and_does_not_act_again(on_sqlite, desk):
    desk.policy("")
    earlier, file = desk.propose({"version": "earlier"}, proposal_id="earlier"), backup(desk)
    desk.decide(earlier)
    desk.outcome(earlier)
    later, waiting = desk.approved({"version": "later"}, proposal_id="later"), desk.propose(expires_seconds=25)
    for _ in range(2):  # the second restore carries over what the first did
        desk.policy("")  # as in the backup, or the restored hub would not be trusted
        replace(desk, file)
        desk.policy(ALLOW)
        assert pay(desk, "later") == later
        assert (pay(desk, "earlier")["id"], pay(desk, "earlier")["status"]) == (earlier["id"], "succeeded")
    assert desk.post({"version": "other"}, proposal_id="later")[0] == 409
    assert pay(desk, "new")["status"] == "succeeded"
    assert [run["version"] for run in desk.runs] == ["earlier", "later", "new"]
    assert desk.outcome(waiting)["status"] == "expired"


def test_a_mission_does_not_act_again_whether_the_restore_sets_it_back_or_removes_it(on_sqlite, desk):
    desk.policy(ALLOW.replace(";", ' unless { context.parameters.version == "one" };'))
    set_back = desk.submit("Ship", tasks=[step("a"), deploy("one", "a"), deploy("two", "one")])
    [action], file = desk.waiting(), backup(desk)
    desk.decide(action)
    ended(desk.hub, set_back)
    removed = {"goal": "Ship", "runner": "shell", "tasks": [deploy("three")], "idempotency_key": "k"}
    ended(desk.hub, desk.hub.request("POST", "/v1/tasks", removed, desk.agent)[1])

    replace(desk, file)
    desk.hub.post(set_back, "resume")
    assert ended(desk.hub, set_back)["status"] == "finished"
    status, refusal = desk.hub.request("POST", "/v1/tasks", removed, desk.agent)
    assert status == 409 and "a restore has since removed" in refusal["error"]["message"]
    assert [run["version"] for run in desk.runs] == ["one", "two", "three"]
    assert len(desk.hub.request("GET", "/v1/actions", token=desk.agent)[1]["actions"]) == 2  # its folder is unknown
    http = visitor(desk.hub, desk.first)
    for each in desk.hub.request("GET", "/v1/actions", token=desk.first)[1]["actions"]:
        assert "succeeded" in words(http.get(f"/actions/{each['id']}"))


def test_a_result_that_was_rejected_since_stays_rejected(on_sqlite, desk):
    task = desk.ended(desk.submit("touch a", checks=["test -f a"]))
    file = backup(desk)
    assert desk.hub.post(task, "acceptance", desk.first, decision="rejected", result=task["result"])[0] == 200
    replace(desk, file)
    with desk.hub.store.read() as reader:
        assert last_word_on(reader, desk.project, task["result"]) == "task.rejected"


def test_a_rejection_that_was_taken_back_leaves_only_those_of_other_tasks(on_sqlite, desk):
    one, twin = (desk.ended(desk.submit(f"touch a # {number}", checks=["test -f a"])) for number in range(2))
    file = backup(desk)

    def word_after(task, *decisions):
        assert all(desk.hub.post(task, "acceptance", desk.first, decision=each)[0] == 200 for each in decisions)
        with desk.hub.store.read() as reader:
            return last_word_on(reader, desk.project, task["result"])

    assert word_after(one, "accepted", "rejected") == word_after(twin, "rejected", "undecided") == "task.rejected"
    assert word_after(one, "undecided") is None
    replace(desk, file)
    assert word_after(one) is None


def test_a_home_that_was_pruned_past_the_backup_is_still_its_successor(on_sqlite, desk):
    desk.ended(desk.submit("touch a", checks=["test -f a"]))
    file, paid = backup(desk), pay(desk, "paid")
    revoke_tokens(desk.hub.store, "second", desk.project)
    assert desk.hub.json("prune", "--days", "0", "--apply")["events"]
    assert "trust-restore" not in replace(desk, file)
    assert (me(desk, desk.second)[0], pay(desk, "paid")) == (401, paid)


@pytest.mark.parametrize("newer_home", ["missing", "unreadable", "unrelated"])
def test_with_no_newer_home_nothing_is_trusted_until_the_owner_says_so(desk, newer_home):
    hub = desk.hub
    People(hub.store, local_principal()).add_user("ann", "admin", desk.project, PASSWORD)
    connected, session = Connector(hub).connect(Person(hub, desk.project)), visitor(hub, desk.first)
    file = backup(desk)
    pay(desk, "paid")
    hub.stop()
    vars(hub).pop("store").close()
    for each in hub.home.glob("keryx.db*"):
        each.unlink()
    if newer_home == "unreadable":
        (hub.home / "keryx.db").write_bytes(b"not a database" * 500)
    elif newer_home == "unrelated":
        assert hub.keryx("token", "create", "robot", "--role", "agent", "--project", desk.project).returncode == 0

    assert "keryx trust-restore" in replace(desk, file)
    status, refusal = me(desk, desk.agent)
    assert status == 401 and "keryx trust-restore" in refusal["error"]["message"]
    assert "trust-restore" in words(sign_in(desk, "ann")) and session.get("/inbox").url.path == "/sign-in"
    assert hub.request("POST", "/mcp", {}, connected["access_token"])[0] == 401
    again = desk.post({"version": "paid"}, hub.token("fresh", "agent", desk.project), proposal_id="paid")[1]
    assert again["status"] == "waiting" and "may have been done since" in again["reasons"][0]
    assert desk.runs == [{"version": "paid"}]
    if newer_home == "missing":
        assert any("keryx trust-restore" in (each["cure"] or "") for each in hub.json("doctor")["checks"])
        assert "keryx trust-restore" in replace(desk, file)  # a second restore does not stand in for the owner

    hub.keryx("token", "revoke", "second", "--project", desk.project)
    assert f"{desk.project}/ann" in hub.json("trust-restore")["holders"]
    assert [me(desk, each)[0] for each in (desk.agent, desk.second)] == [200, 401]
    assert sign_in(desk, "ann").status_code == 303
    assert hub.request("POST", "/mcp", {}, connected["access_token"])[0] != 401
    assert pay(desk, "new")["status"] == "succeeded" and not hub.json("trust-restore")["trusted"]


def test_a_home_that_branched_off_before_the_backup_still_gives_its_revocations_and_actions(on_sqlite, desk):
    older = backup(desk)
    pay(desk, "between")
    newer = backup(desk)
    replace(desk, older)
    revoke_tokens(desk.hub.store, "second", desk.project)
    paid = pay(desk, "on the branch")
    assert "did not go on from this backup" in replace(desk, newer)
    desk.hub.keryx("trust-restore")
    assert (me(desk, desk.second)[0], pay(desk, "on the branch")) == (401, paid)
    assert len(desk.runs) == 2


def test_a_draft_that_was_started_since_the_backup_asks_before_it_acts_again(on_sqlite, desk):
    plan = {"goal": f"echo '{json.dumps({'tasks': [deploy('one')]})}'", "runner": "shell"}
    draft, file = desk.hub.request("POST", "/v1/plans", plan, desk.agent)[1], backup(desk)
    ended(desk.hub, desk.hub.post(draft, "start", desk.agent)[1])
    replace(desk, file)
    desk.hub.post(draft, "start", desk.agent)
    assert "this mission ran shop.deploy" in desk.waiting()[0]["reasons"][0] and len(desk.runs) == 1


def test_a_mission_whose_action_was_undone_since_the_backup_is_not_verified(on_sqlite, desk, tmp_path):
    undo = {"compensation": {"action": "shop.deploy", "parameters": {"version": "back"}}}
    last = step("z", goal=f"test -f {tmp_path}/switch/mended && touch z") | {"needs": ["one"]}
    (tmp_path / "switch").mkdir()
    desk.declare(settings={"mounts": [str(tmp_path / "switch")]})
    desk.policy(ALLOW)
    steps = [step("a", final_approval=True), deploy("one", "a") | undo, last]
    mission = desk.hub.settled(desk.submit("Ship", tasks=steps, checks=["test -f z"], final_approval=False))
    first, file = {"id": f"{mission['id']}:a"}, backup(desk)
    desk.hub.post(first, "acceptance", desk.first, decision="accepted")
    ended(desk.hub, mission)
    replace(desk, file)
    (tmp_path / "switch/mended").touch()
    desk.hub.post(mission, "resume")
    desk.hub.post(first, "acceptance", desk.first, decision="accepted")
    mission = ended(desk.hub, mission)
    assert (mission["verdict"], mission["findings"][0]["kind"]) == ("unproven", "acted_before_restore")
    assert [run["version"] for run in desk.runs] == ["one", "back"]


def test_a_permit_that_was_withdrawn_since_the_backup_does_not_act_unasked(on_sqlite, desk):
    file = backup(desk)
    desk.policy(ALLOW.replace("permit", "forbid"))
    assert "trust-restore" in replace(desk, file)
    action = desk.post(token=desk.hub.token("fresh", "agent", desk.project))[1]
    assert action["status"] == "waiting" and desk.runs == []
