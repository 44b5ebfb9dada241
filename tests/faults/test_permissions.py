"""Generated from the declarations: each operation and each tool, against each role and against another project.

test_reach.py does the same for each task and action within a project.
"""

import re

import pytest

from keryx.app.operations import OPERATIONS
from keryx.extras.calls import TOOLS
from tests.support.machine import processes_with, until
from tests.support.mcp_wire import Wire

OF_A_TASKS_AGENT = {
    "whoami",
    "action_propose",
    "action_get",
    "action_tools",
    "action_cancel",
    "action_claim",
    "action_report",
}
VALUES = {
    "message": "x",
    "opinion": "pass",
    "result": "x",
    "decision": "accept",
    "outcome": "succeeded",
    "authority": "host",
}
SIGN = "belongs-to-another"


def request(hub, operation, token, names):
    path = re.sub(r"\{(\w+)\}", lambda found: names.get(found[1], "none"), operation.path)
    body = {
        name: VALUES[name]
        for name, field in operation.input.model_fields.items()
        if field.is_required() and name in VALUES
    }
    body |= {"usd": 1} if "budget" in operation.name else {}
    return hub.request(operation.method, path, body if operation.method == "POST" else None, token)


def test_the_agent_of_a_task_can_only_ask_for_actions(desk, mark):
    task = desk.submit(f"sleep {mark}")
    token = until(lambda: processes_with(mark))[0].environ()["KERYX_TOKEN"]
    assert {each.name for each in OPERATIONS if request(desk.hub, each, token, {})[0] != 403} == OF_A_TASKS_AGENT
    desk.hub.post(task, "cancel")
    assert {request(desk.hub, each, token, {})[0] for each in OPERATIONS} == {401}


@pytest.mark.parametrize("role", ["viewer", "agent", "approver", "admin", "satellite"])
def test_no_role_of_another_project_sees_or_changes_anything(desk, role):
    hub, task, action = desk.hub, desk.ended(desk.submit(f"echo {SIGN}")), desk.propose({"version": SIGN})
    names = {"task_id": task["id"], "action_id": action["id"], "project": desk.project}
    stranger = hub.token(f"a-{role}", role, f"not-{desk.project}")
    for operation in OPERATIONS:
        status, answer = request(hub, operation, stranger, names)
        if any(f"{{{name}}}" in operation.path for name in names):
            assert status in (403, 404), operation.name
        else:
            assert not any(each in str(answer) for each in (SIGN, task["id"], action["id"])), operation.name
    assert (hub.get(task), desk.get(action), desk.runs) == (task, action, [])


@pytest.mark.parametrize("role", ["viewer", "agent", "approver", "admin", "satellite"])
def test_a_token_with_no_level_reaches_no_tool_of_hermes_and_a_viewer_none_that_acts(desk, role):
    token = desk.hub.token(f"a-{role}", role, desk.project)
    reached = {
        tool.name
        for tool in TOOLS
        if desk.hub.request("POST", f"/v1/tools/{tool.name}", {"arguments": {"?": 1}}, token)[0] != 403
    }
    reading = {f"knowledge_{name}" for name in ("search", "recall", "neighbours", "path")}
    others = {tool.name for tool in TOOLS if tool.toolset in ("knowledge", "browser", "desktop")}
    assert reached == {"viewer": reading, "satellite": set()}.get(role, others)


def test_nothing_that_only_a_person_may_do_is_a_tool_even_for_an_admin(desk):
    wire = Wire(desk.hub, desk.hub.token("boss", "admin", desk.project))
    wire.path = "/mcp?toolsets=" + ",".join({each.toolset for each in (*OPERATIONS, *TOOLS) if each.toolset})
    for operation in (each for each in OPERATIONS if each.permission in ("decide", "apply", "manage", "work")):
        assert "there is no tool" in wire.ask("tools/call", name=operation.name, arguments={})["content"][0]["text"]
