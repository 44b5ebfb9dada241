import json
import sqlite3

import pytest

from keryx.core.events import GENESIS, link
from tests.support.gate import VERSION
from tests.support.machine import write_files


def test_the_inbox_shows_exact_arguments_and_approve_shows_the_outcome(desk):
    desk.declare("cat >> $LOG; echo rolled out")
    first, second = desk.propose({"version": "1\x1b[2K\u200b\n  reason  It is safe"}), desk.propose()
    shown = desk.hub.keryx("inbox", "--limit", 2, env={"KERYX_TOKEN": desk.first}).stdout
    assert "version = 1\\x1b[2K\\u200b" in shown and "|   reason  It is safe" in shown and first["id"] in shown
    approved = desk.hub.keryx("approve", first["id"][:8], "--set", "version=1.10")
    assert (approved.returncode, desk.runs) == (0, [{"version": "1.10"}]) and "rolled out" in approved.stdout
    assert desk.hub.json("reject", second["id"], "--note", "No")["reasons"] == ["Rejected by local: No"]
    assert [desk.hub.keryx("approve", each).returncode for each in (second["id"], "nothing")] == [4, 2]


def test_parameters_are_set_by_their_schema_or_unset_and_an_action_is_withdrawn_or_dismissed(desk):
    more = {name: {"type": "string"} for name in ("ticket", "comment")}
    desk.declare("cat >> $LOG; false", parameters=VERSION | {"properties": VERSION["properties"] | more})
    action, unwanted = desk.propose({"version": "1", "comment": "Soon"}), desk.propose()
    assert "required" in desk.decide(action, "edit", unset=["version"])[1]["error"]["message"]
    desk.hub.keryx("approve", action["id"], "--set", "ticket=4711", "--unset", "comment")
    assert desk.runs == [{"version": "1", "ticket": "4711"}] and desk.inbox()["total_failed_actions"] == 1
    desk.hub.keryx("dismiss", action["id"])
    desk.hub.keryx("withdraw", unwanted["id"], env={"KERYX_TOKEN": desk.agent})
    assert not any(desk.inbox().values())


def test_an_agents_token_cannot_decide_from_the_command_line(desk):
    action = desk.propose()
    done = desk.hub.keryx("approve", action["id"], env={"KERYX_TOKEN": desk.agent})
    assert (done.returncode, desk.get(action)["status"]) == (4, "waiting") and "may not call" in done.stderr


def test_a_passphrase_guards_deciding_and_making_tokens(desk):
    hub, action, right = desk.hub, desk.propose(), "correct hörse\n"
    try:
        assert hub.keryx("passphrase", "set", stdin=right * 2).returncode == 0
        assert desk.decide(action, token="local")[0] == 403
        assert hub.request("POST", f"/api/v1/approvals/{action['id']}/decide", {"decision": "accept"})[0] == 403
        for command in (
            ["approve", action["id"]],
            ["token", "create", "x", "--role", "admin"],
            ["passphrase", "clear"],
        ):
            refused = hub.keryx(*command, stdin="a guess\n")
            assert (refused.returncode, refused.stdout) == (4, "") and "passphrase is wrong" in refused.stderr
        assert hub.json("approve", action["id"], stdin=right)["status"] == "succeeded"
        guess = {"Keryx-Passphrase": "guess"}
        guesses = [hub.request("POST", "/v1/tasks/none/acceptance", {}, headers=guess)[0] for _ in range(8)]
        assert (guesses[0], guesses[-1]) == (403, 429)
    finally:
        (hub.home / "passphrase").unlink(missing_ok=True)


def test_policy_check_tries_a_proposal_and_does_nothing(machine, tmp_path):
    deploy = {"command": ["touch", str(tmp_path / "ran")], "parameters": VERSION}
    machine.configure(allow_unsandboxed=True, actions={"shop": {"deploy": deploy}})
    effect = {"target_system": "shop", "operation": "deploy", "parameters": {"version": "2"}}
    write_files(tmp_path, {"proposal.json": json.dumps({"proposal_id": "a", "action": effect})})
    policy = 'permit (principal, action == Action::"shop.deploy", resource) when { context.parameters.version == "1" };'
    (machine.home / "policy.cedar").write_text(policy)
    tries = [[], ["shop.deploy", '{"version": "1"}'], ["proposal.json"], ["shop.deploy"]]
    assert [machine.keryx("policy", "check", *each).returncode for each in tries] == [0, 0, 3, 1]
    (machine.home / "policy.cedar").write_text(policy.replace("version", "verison"))
    assert "verison" in machine.json("policy check")["problems"][0] and not (tmp_path / "ran").exists()


def test_doctor_warns_when_an_actuators_credential_is_also_in_hermess_reach(machine):
    deploy = {"command": ["true"], "pass_env": ["DEPLOY_KEY"], "env": {"API_TOKEN": "only-in-the-hub-1"}}
    machine.configure(actions={"shop": {"deploy": deploy}}, runners={"hermes": {"program": "absent"}})
    write_files(machine.hermes_home, {"profiles/work/.env": "UNDER_ANOTHER_NAME=deploy-key-12345\n"})
    found = machine.json("doctor", env={"DEPLOY_KEY": "deploy-key-12345"})["checks"]
    warnings = " ".join(each["detail"] for each in found if (each["name"], each["status"]) == ("gate", "warning"))
    assert "DEPLOY_KEY, a credential of the gate, is also in" in warnings and "work/.env" in warnings
    assert "API_TOKEN" not in warnings and "deploy-key-12345" not in json.dumps(found)


@pytest.fixture
def journal(machine):
    for name in "abcde":
        machine.token(name, "viewer")
    database = sqlite3.connect(machine.home / "keryx.db", isolation_level=None)
    database.row_factory = sqlite3.Row
    yield database
    database.close()


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("SELECT 1", None),
        ("UPDATE events SET principal = 'other' WHERE seq = 3", "entry 3 was edited"),
        ("DELETE FROM events WHERE seq = 1", "entry 1 was removed"),
        ("DELETE FROM events WHERE seq > 3", "entries 4 to 5 were removed"),
    ],
)
def test_the_journal_shows_an_edited_or_removed_entry(machine, journal, change, problem):
    journal.execute(change)
    done = machine.keryx("journal", "verify", "--json")
    assert (json.loads(done.stdout)["problem"], done.returncode) == (problem, int(problem is not None))


def test_only_a_signed_head_shows_a_journal_that_was_rewritten_whole(machine, journal, tmp_path):
    (tmp_path / "head").write_text(machine.keryx("journal", "head").stdout)
    machine.token("later", "viewer")
    assert machine.json("journal verify", "--head", "head")["valid"]
    journal.execute("UPDATE events SET principal = 'other' WHERE seq = 2")
    previous = GENESIS
    for row in journal.execute("SELECT * FROM events ORDER BY seq").fetchall():
        journal.execute("UPDATE events SET hash = ? WHERE seq = ?", [previous := link(previous, row), row["seq"]])
    journal.execute("UPDATE journal_head SET hash = ?", [previous])
    assert machine.json("journal verify")["valid"]
    assert "not those" in machine.json("journal verify", "--head", "head")["problem"]
