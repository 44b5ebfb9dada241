"""Levels, dry runs, the gate and undoing."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters

from keryx.core.principals import LEVELS
from keryx.extras.declarations import CHANGES
from tests.support.connector import Connector, Person
from tests.support.machine import KERYX, write_files
from tests.support.mcp_wire import Wire
from tests.support.operator import ALL, SKILL

PATCH = {"path": "a", "old_string": "one\ntwo", "new_string": "one\nthree"}


def listed(op, level, **choices):
    return {tool["name"]: tool for tool in op.wire(level, **choices).ask("tools/list")["tools"]}


def test_each_level_adds_its_tools_and_reaches_no_higher_one(op):
    firsts = ["read_file", "cron_create", "skill_delete", "config_set", "workspace_write_file", "owner_run_command"]
    for position, level in enumerate(LEVELS):
        names = listed(op, level)
        assert [each for each in firsts if f"hermes_{each}" in names] == firsts[: position + 1]
        for name in listed(op, "owner").keys() - names:
            assert "takes the level" in op.refusal(name.removeprefix("hermes_"), level=level)
    changing = {name for name, tool in listed(op, "owner").items() if "dry_run" in tool["inputSchema"]["properties"]}
    assert changing == {f"hermes_{name}" for name in CHANGES}


def test_a_token_gets_nothing_until_it_is_given_a_level(op):
    assert "keryx token level agent-None read_only" in op.refusal("skill_list", level=None)
    assert op.hub.keryx("token", "level", "agent-None", "skills", "--project", op.desk.project).returncode == 0
    assert op("operator_policy", level=None)["level"] == "skills"
    op.configure(max_level="cron")
    assert op("operator_policy", level=None)["level"] == "cron"
    assert "role `viewer`" in op.refusal("cron_pause", level="owner", role="viewer")
    assert not any(name.startswith("hermes_") for name in listed(op, "owner", toolsets="tasks"))
    assert all(tool["annotations"]["readOnlyHint"] for tool in listed(op, "owner", toolsets="hermes,status").values())
    assert "'search'" in op.refusal("memory", toolsets="hermes", action="add", content="x")
    assert "toolset `operator` has one" in op.refusal("cron_list", toolsets="hermes")


def test_a_revoked_tokens_level_does_not_pass_to_a_new_one(op):
    create = ["token", "create", "again", "--role", "agent", "--project", op.desk.project]
    op.hub.keryx(*create, "--level", "owner")
    assert "has the level owner" in op.hub.keryx(*create).stderr
    op.hub.keryx("token", "revoke", "again", "--project", op.desk.project)
    assert op.hub.request("GET", "/v1/me", token=op.hub.keryx(*create).stdout.strip())[1]["level"] is None


def test_a_connector_is_given_a_level_by_its_name(op):
    access = Connector(op.hub).connect(Person(op.hub, project := f"{op.desk.project}c"))["access_token"]
    (name,) = [
        each["name"] for each in op.hub.json("token list") if each["project"] == project and "oauth" in each["name"]
    ]
    op.hub.keryx("token", "level", name, "cron", "--project", project)
    wire = Wire(op.hub, access)
    wire.path = f"/mcp?toolsets={ALL}"
    assert wire.ask("tools/call", name="hermes_operator_policy")["structuredContent"]["level"] == "cron"


def test_a_change_is_shown_then_held_then_made_once_and_can_be_undone(op):
    file = write_files(op.work, {"a": b"\xef\xbb\xbfone\r\ntwo\r\n"}) / "a"
    file.chmod(0o750)
    op.configure(policy="")
    preview = op("workspace_patch", **PATCH)
    assert "-two\r\n+three\r\n" in preview["parameters"]["diff"] and preview["decision"] == "needs_approval"
    assert op.desk.inbox()["actions"] == []
    with ThreadPoolExecutor() as pool:
        twins = list(pool.map(lambda _: op("workspace_patch", dry_run=False, **PATCH), range(4)))
    (action,) = op.desk.waiting()
    assert {each["action_id"] for each in twins} == {action["id"]} and not any(each["done"] for each in twins)
    assert action["action"]["parameters"] == preview["parameters"] and b"two" in file.read_bytes()
    assert op.desk.decide(action, token=op.token("workspace"))[0] == 403
    op.desk.decide(action)
    followed = op.wire(toolsets="operator").ask(
        "tools/call", name="action_get", arguments={"action_id": action["id"], "wait_seconds": 50}
    )
    assert followed["structuredContent"]["status"] == "succeeded"
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"\xef\xbb\xbfone\r\nthree\r\n", 0o750)
    assert "takes the level workspace" in op.refusal("undo", level="skills", action_id=action["id"])
    op.undo(action)
    assert file.read_bytes() == b"\xef\xbb\xbfone\r\ntwo\r\n" and "undone already" in op.refusal(
        "undo", action_id=action["id"]
    )
    assert op.do("workspace_patch", **PATCH)["id"] != action["id"] and b"three" in file.read_bytes()


@pytest.mark.parametrize("meanwhile", ["edit", "link", "level", "setting"])
def test_an_approval_counts_only_for_what_was_shown_and_while_its_proposer_may(op, tmp_path, meanwhile):
    lines = "one\ntwo\n" + "x\n" * 20
    write_files(tmp_path, {"work/a": lines, "outside": lines})
    op.configure(policy="")
    action = {"id": op("workspace_patch", dry_run=False, **PATCH)["action_id"]}
    if meanwhile == "edit":
        write_files(op.work, {"a": lines + "far from the diff\n"})
    elif meanwhile == "link":
        (op.work / "a").unlink()
        (op.work / "a").symlink_to(tmp_path / "outside")
    elif meanwhile == "level":
        op.hub.keryx("token", "level", "agent-workspace", "skills", "--project", op.desk.project)
    else:
        op.configure(policy="", dry_run_only=True)
    op.desk.decide(action)
    action = op.desk.outcome(action)
    assert (action["status"], action["result"]["output"][:16]) == ("failed", "Nothing was done")
    assert "three" not in (op.work / "a").read_text()


def test_the_policy_tells_changes_apart_and_the_owners_always_ask(op, tmp_path):
    op.configure(
        policy="""
        permit (principal, action, resource);
        forbid (principal, action == Action::"keryx:operator.write_file", resource)
        when { context.parameters has path && context.parameters.path like "*.sh" };"""
    )
    assert op("write_file", path="a", content="x", dry_run=False)["done"]
    denied = op.wire().ask(
        "tools/call", name="hermes_write_file", arguments={"path": "a.sh", "content": "", "dry_run": False}
    )
    assert denied["isError"] and denied["structuredContent"]["status"] == "denied"
    asked = op("owner_write_file", level="owner", path=tmp_path / "far", content="x", dry_run=False)
    assert asked["status"] == "waiting" and not (tmp_path / "far").exists()
    forged = {
        "target_system": "keryx:operator",
        "operation": "owner_write_file",
        "parameters": asked["parameters"] | {"level": "cron"},
    }
    assert op.hub.request("POST", "/v1/actions", {"action": forged}, op.token("owner"))[0] == 422


def test_a_policy_from_before_changes_stays_valid_and_lets_none_through(op):
    others = ", ".join(f'Action::"{name}"' for name in ("hermes.execute_code", "hermes.edit", "hermes.kanban_unblock"))
    op.configure(
        policy=f"""
        permit (principal, action, resource) when {{
            !(action in [Action::"shop.deploy", Action::"hitly.ask", {others}]) && context.parameters.command == "ls"
        }};"""
    )
    assert op.desk.propose()["status"] == "waiting"
    assert op("write_file", path="a", content="x")["decision"] == "deny"


def test_the_homes_owner_undoes_a_change_after_its_token_is_revoked(op):
    action = op.do("workspace_write_file", path="new/deep/a", content="x")
    later = op.do("workspace_write_file", path="new/deep/a", content="y")
    op.hub.keryx("token", "revoke", "agent-workspace", "--project", op.desk.project)
    op.configure(policy="")
    assert "undo the later change first" in op.hub.keryx("undo", action["id"]).stderr
    for each in (later, action):
        asked = op.hub.keryx("undo", each["id"][:8], "--json")
        assert asked.returncode == 5 and op.hub.keryx("approve", json.loads(asked.stdout)["id"]).returncode == 0
    assert list(op.work.iterdir()) == []


def test_another_project_cannot_undo_it(op):
    action = op.do("skill_create", name="tea", content=SKILL.format(name="tea"))
    op.desk.project += "x"
    assert "no backup" in op.refusal("undo", level="owner", action_id=action["id"])


def test_what_is_so_already_asks_nobody_and_a_huge_diff_is_refused(op):
    write_files(op.work, {"a": "x", "big": "line\n" * 100_000})
    assert op("write_file", path="a", content="x", dry_run=False)["action_id"] is None
    assert "smaller steps" in op.refusal("write_file", path="big", content="")


def test_hermes_gpts_gates_are_read_as_settings(machine, model, tmp_path):
    model.write_hermes_home(machine.hermes_home), model.write_hermes_home(machine.hermes_home / "profiles/other")
    gates = {
        "OPERATOR_ENABLED": "1", "OPERATOR_LEVEL": "owner", "OPERATOR_ALLOWED_PATHS": f"{tmp_path}/a, {tmp_path}/b",
        "MISSION_ALLOWED_SURFACES": "cron,codex", "ENABLE_WEB": "0", "ENABLE_MEMORY_WRITE": "0", "SWARM_BOARD_CAP": "4",
    }  # fmt: skip
    machine.env |= {f"HERMES_GPT_{name}": value for name, value in gates.items()}
    token = machine.start().address["tokens"]["agent"]

    def call(name, **arguments):
        return machine.request("POST", f"/v1/tools/hermes_{name}", {"arguments": arguments}, token)[1]

    assert call("operator_policy")["result"] == {
        "level": "workspace", "dry_run_only": True, "profiles": ["default"], "folders": 2,
        "views": ["cron", "manifest", "doctor", "snapshot"], "ignored_variables": ["HERMES_GPT_SWARM_BOARD_CAP"],
    }  # fmt: skip
    assert "only dry runs" in call("write_file", path="x", content="", dry_run=False)["error"]["message"]
    assert "turned off" in call("web_search", query="x")["error"]["message"]
    assert "turned off" in call("memory", action="add", content="x")["error"]["message"]
    assert call("memory", action="search")["result"]["total"] == 0
    machine.configure(operator={"dry_run_only": False})
    assert call("write_file", path="x", content="", dry_run=False)["result"]["status"] == "waiting"


def test_your_own_client_reads_over_stdio_and_writes_only_where_it_is_allowed(machine, model, tmp_path):
    model.write_hermes_home(machine.hermes_home)
    file = str(write_files(tmp_path, {"notes": "Tea"}) / "notes")

    async def use():
        server = StdioServerParameters(command=KERYX, args=["mcp", "--toolsets", "hermes,operator"], env=machine.env)
        async with Client(server) as client:
            names = {each.name for each in (await client.list_tools()).tools}
            read = await client.call_tool("hermes_read_file", {"path": file})
            low = await client.call_tool("hermes_write_file", {"path": file, "content": ""})
            machine.configure(operator={"local_level": "workspace"})
            return names, read, low, await client.call_tool("hermes_write_file", {"path": file, "content": ""})

    names, read, low, outside = asyncio.run(use())
    assert "hermes_cron_list" in names and "hermes_cron_create" not in names
    assert read.structured_content["content"] == "Tea\n"
    assert "`local_level`" in low.content[0].text and "no folder yet" in outside.content[0].text
