import json
import sys

import pytest

from tests.support import ROOT
from tests.support.machine import processes_with, until
from tests.support.mcp_wire import Wire

TOOLS = '''
from enum import Enum
from pydantic import BaseModel

class Size(Enum):
    small = "small"
    large = "large"

class Box(BaseModel):
    size: Size
    json_: bool = False

@tool(read_only=True)
async def measure(box: Box, copy: int | None = None) -> dict[str, object]:
    """Measure a box."""
    note("measured")
    print("a stray line")
    return {"size": box.size.name, "copy": copy}

@tool
def order(count: int) -> str:
    """Order boxes."""
    note(count)
    return f"ordered with {os.environ.get('SHOP_KEY')}"

@actuator(approvers=2)
def ship(delivery: Delivery) -> list[str]:
    """Ship the result."""
    return sorted(each.name for each in delivery.snapshot.iterdir())
'''


def ask(desk, project, name, parameters, **fields):
    action = {"target_system": project.name, "operation": name, "parameters": parameters}
    return desk.hub.request("POST", "/v1/actions", {"action": action, **fields}, desk.agent)[1]


def test_a_tool_appears_over_mcp_with_a_schema_from_its_hints(desk, project):
    project.enable(TOOLS)
    wire = Wire(desk.hub, desk.agent)
    wire.path = "/mcp?toolsets=actions"
    tool = {each["name"]: each for each in wire.ask("tools/list")["tools"]}[f"action_{project.name}_measure"]
    assert tool["description"].startswith("Measure a box.") and tool["inputSchema"]["required"] == ["box"]
    assert tool["annotations"]["readOnlyHint"]
    called = wire.ask("tools/call", name=tool["name"], arguments={"box": {"size": "large"}, "copy": 2})[
        "structuredContent"
    ]
    assert (called["status"], json.loads(called["result"]["output"])) == ("succeeded", {"size": "large", "copy": 2})
    assert ask(desk, project, "measure", {"box": {"size": "huge"}})["status"] == "denied"
    viewer = Wire(desk.hub, desk.hub.token("looker", "viewer", desk.project))
    viewer.path = wire.path
    assert tool["name"] not in [each["name"] for each in viewer.ask("tools/list")["tools"]]


def test_a_tool_that_only_reads_runs_each_time_unless_the_policy_forbids_it(desk, project):
    project.enable(TOOLS)
    assert [ask(desk, project, "measure", {"box": {"size": "small"}})["status"] for _ in "12"] == ["succeeded"] * 2
    desk.policy(f'forbid (principal, action, resource == System::"{project.name}");')
    assert ask(desk, project, "measure", {"box": {"size": "small"}})["status"] == "denied"
    assert project.notes == ["measured"] * 2


def test_a_side_effect_waits_for_a_person_happens_once_and_keeps_its_key(desk, project):
    desk.declare(settings={"plugins": {project.name: {"env": {"SHOP_KEY": "sesame-0123456789"}}}})
    project.enable(TOOLS)
    action = ask(desk, project, "order", {"count": 3})
    assert (action["status"], project.notes) == ("waiting", [])
    desk.decide(action)
    output = desk.outcome(action)["result"]["output"]
    assert output.startswith("ordered with ") and "sesame" not in output and "None" not in output
    assert (ask(desk, project, "order", {"count": 3})["id"], project.notes) == (action["id"], ["3"])


def test_an_actuator_is_handed_the_receipts_files_after_two_yeses(desk, project):
    project.enable(TOOLS)
    task = desk.ended(desk.submit("touch built", checks=["test -f built"]))
    action = ask(desk, project, "ship", {}, receipt=task["receipt"])
    assert desk.decide(action)[1]["status"] == "waiting"
    desk.decide(action, token=desk.second)
    assert desk.outcome(action)["result"]["output"] == '["built"]'


def test_a_tool_is_a_step_of_a_mission(desk, project):
    project.enable(TOOLS)
    call = {"id": "m", "tool": f"action_{project.name}_measure", "parameters": {"box": {"size": "small"}, "copy": "7"}}
    after = {"id": "use", "needs": ["m"], "goal": 'echo "$FOLLOW_UP" > seen', "inputs": {"size": {"step": "m"}}}
    mission = desk.ended(desk.submit("both", tasks=[call, after | {"checks": ["grep -q '\"copy\": 7' seen"]}]))
    assert [step["status"] for step in mission["tasks"]] == ["finished"] * 2
    assert mission["tasks"][1]["verdict"] == "verified"


@pytest.mark.parametrize(
    ("body", "options", "status", "words"),
    [
        ("raise Refused('no stock')", "", "failed", "Nothing was done: no stock"),
        ("1 / 0", "", "unknown", "ZeroDivisionError: division by zero (code_of_it.py, line"),
        ("os._exit(0)", "", "unknown", "before it had answered"),
        ("sys.exit()", "", "unknown", "SystemExit"),
        ("os.system('sleep MARK')", "", "unknown", "did not end within 4 s"),
        ("os.system('sleep MARK')", "read_only=True", "failed", "did not end within 4 s"),
    ],
)
def test_a_tool_that_goes_wrong_is_contained_and_never_passes_for_done(
    desk, project, mark, body, options, status, words
):
    project.enable(f"@tool({options})\ndef go() -> None:\n    {body.replace('MARK', mark)}")
    desk.declare(settings={"plugins": {project.name: {"timeout_seconds": 4}}})
    desk.policy("permit (principal, action, resource);")
    action = desk.outcome(ask(desk, project, "go", {}))
    assert action["status"] == status and words in action["result"]["output"]
    until(lambda: not processes_with(mark))


def test_a_plugin_that_no_longer_loads_has_done_nothing(desk, project):
    project.enable(TOOLS).write("import not_installed")
    action = ask(desk, project, "order", {"count": 1})
    desk.decide(action)
    outcome = desk.outcome(action)
    assert outcome["status"] == "failed" and "No module named 'not_installed'" in outcome["result"]["output"]


def test_an_approval_does_not_outlive_its_plugin(desk, project):
    action = ask(desk, project.enable(TOOLS), "order", {"count": 1})
    desk.hub.keryx("plugin", "disable", project.name)
    desk.decide(action)
    assert (desk.outcome(action)["status"], project.notes) == ("denied", [])


def test_a_plugin_serves_only_its_projects(desk, project):
    desk.declare(settings={"plugins": {project.name: {"projects": ["another"]}}})
    assert ask(desk, project.enable(TOOLS), "measure", {"box": {"size": "small"}})["status"] == "denied"


def test_an_upstreams_tools_join_once_it_is_enabled(desk, project):
    server = ROOT / "tests/actions/upstream_server.py"
    upstream = {"command": [sys.executable, str(server)], "env": {"LOG": str(desk.log), "SHOP_TOKEN": "t"}}
    desk.declare(settings={"upstreams": {project.name: upstream}})
    assert ask(desk, project, "deploy", {"version": "1"})["status"] == "denied"
    assert f"action_{project.name}_deploy (passes the gate)" in desk.hub.keryx("plugin", "enable", project.name).stdout
    action = ask(desk, project, "deploy", {"version": "1"})
    desk.decide(action)
    assert (action["status"], desk.outcome(action)["status"], len(desk.runs)) == ("waiting", "succeeded", 1)
    desk.declare()
    assert f"no [upstreams.{project.name}]" in project.standing["problem"]
