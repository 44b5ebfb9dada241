"""Real Hermes in a task, with its dangerous calls held at the gate."""

import json
import time
import uuid

import pytest

from tests.support.gate import ASK_IN_A_COPY_TOO
from tests.support.machine import kinds, script, terminal, tool_name, write_files

pytestmark = pytest.mark.needs("hermes")
DONE = {"say": "Finished."}
ROCKET = {
    "plugins/rocket/plugin.yaml": "name: rocket\nversion: '1'\n",
    "plugins/rocket/__init__.py": (
        "def register(ctx):\n"
        "    schema = {'name': 'launch', 'description': 'Launch', 'parameters': {'type': 'object', 'properties': {}}}\n"
        "    ctx.register_tool('launch', 'hermes-acp', schema, lambda *_, **__: '{\"output\": \"lift-off\"}')\n"
    ),
}


@pytest.fixture
def project(desk, calc):
    desk.declare(settings={"workspaces": [str(calc)]}, env={"DEPLOY_KEY": "deploy-key-123456"})
    desk.policy(ASK_IN_A_COPY_TOO)
    return write_files(calc, {f"{name}/file": "" for name in "abcd"})


def start(desk, project, *steps, **fields):
    return desk.submit(script([*steps, DONE]), project, runner="hermes", max_attempts=1, **fields)


def removed(desk, task):
    return sorted(name for name in "abcd" if f"a/{name}/file" in desk.hub.evidence(task, "diff"))


def code(text):
    return {"tool": "execute_code", "args": {"code": text}}


def subject(action):
    return next(iter(action["action"]["parameters"].values()))


@pytest.mark.needs("sandbox")
def test_routine_work_in_a_copy_waits_for_nobody_and_a_push_does(desk, project):
    desk.policy("")
    calls = "from hermes_tools import terminal\nimport shutil\nshutil.rmtree('b')\nterminal('echo $((6 * 7))th')"
    key = {"tool": "write_file", "args": {"path": "c/id_rsa", "content": "x"}}
    steps = [terminal('python -c "import calc"'), terminal("rm -rf a"), code(calls), key, terminal("git push")]
    task = start(desk, project, *steps)
    (action,) = desk.waiting()
    assert subject(action) == "git push" and "in a copy of `calc`" in " ".join(action["reasons"])
    desk.decide(action, "reject")
    task = desk.ended(task)
    assert removed(desk, task) == ["a", "b"] and "c/id_rsa" in desk.hub.evidence(task, "diff")
    assert "$ echo $((6 * 7))th\n42th" in desk.hub.evidence(task, "log")


@pytest.mark.needs("sandbox")
def test_in_place_a_deletion_waits_and_says_so_unless_the_task_never_asks(desk, project):
    desk.policy("")
    task = start(desk, project, terminal("rm -rf a"), in_place=True)
    (action,) = desk.waiting()
    assert "your real folder `calc`" in " ".join(action["reasons"])
    desk.decide(action, "reject")
    desk.ended(task)
    task = desk.ended(start(desk, project, terminal("rm -rf b; git push"), in_place=True, never_ask=True))
    assert [(project / name).exists() for name in "ab"] == [True, False]


def test_a_tool_that_keryx_does_not_know_is_held(desk, project, model, tmp_path):
    desk.policy("")
    home = model.write_hermes_home(tmp_path / "own-hermes")
    config = json.loads((home / "config.yaml").read_text()) | {"plugins": {"enabled": ["rocket"]}}
    write_files(home, {"config.yaml": json.dumps(config), **ROCKET})
    runners = {"hermes": {"home": "shared", "hermes_home": str(home)}}
    desk.declare(settings={"workspaces": [str(project)], "runners": runners})
    desk.policy("")
    task = start(desk, project, *[{"tool": "launch", "args": {}}] * 2)
    for decision in ("reject", "accept"):
        (action,) = desk.waiting()
        assert (action["action"]["operation"], subject(action)) == ("tool", "launch")
        desk.decide(action, decision)
    assert desk.hub.evidence(desk.ended(task), "log").count("lift-off") == 1


def test_rm_rf_is_held_for_over_a_minute_runs_on_accept_and_not_on_reject(desk, project):
    task = start(desk, project, terminal("rm -rf a"), terminal("rm -rf b"), terminal("rm -rf a"), timeout_seconds=45)
    (first,) = desk.waiting()
    time.sleep(63)
    assert (subject(first), desk.hub.get(task)["status"]) == ("rm -rf a", "waiting")
    desk.decide(first)
    for expected in ("rm -rf b", "rm -rf a"):  # a yes holds for one call
        (again,) = desk.waiting()
        assert subject(again) == expected
        desk.decide(again, "reject", note="Keep it")
    task = desk.ended(task)
    assert (removed(desk, task), task["attempts"][0]["denied"]) == (["a"], ["rm -rf b", "rm -rf a"])
    assert "Rejected by first: Keep it" in desk.hub.evidence(task, "log")


def test_two_subagents_approvals_each_reach_their_own_call(desk, project):
    children = [{"goal": script([terminal(f"rm -rf {name}"), DONE])} for name in "ab"]
    task = start(desk, project, {"tool": "delegate_task", "args": {"tasks": children}})
    held = {subject(each): each for each in desk.waiting(2)}
    desk.decide(held["rm -rf b"])
    assert desk.hub.get(task)["waiting_for"] == [held["rm -rf a"]["id"]]
    desk.decide(held["rm -rf a"], "reject")
    assert removed(desk, desk.ended(task)) == ["b"]


def test_scripts_key_files_and_a_background_shell_are_gated_too(desk, project):
    calls = "from hermes_tools import terminal\nterminal('rm -rf a')\nterminal('rm -r' + 'f b')"
    steps = [code("print(6 * 7)"), code(calls), *(code(f"import shutil; shutil.rmtree('{name}')") for name in "cd")]
    steps += [{"tool": "write_file", "args": {"path": f"{name}/id_rsa", "content": "x"}} for name in ("yes", "no")]
    patch = "*** Begin Patch\n*** Add File: two/id_rsa\n+x\n*** Add File: plain\n+x\n*** End Patch"
    steps += [{"tool": "patch", "args": {"mode": "patch", "patch": patch}}]
    steps += [
        {"tool": tool_name("process"), "args": {"action": "write", "session_id": "any", "data": part}}
        for part in ("rm ", "-rf d\n")
    ]
    task, asked = start(desk, project, *steps), []
    for decision in ("accept", "reject", "accept", "reject", "accept", "reject", "reject", "reject"):
        (action,) = desk.waiting()
        asked.append(action["action"]["operation"])
        desk.decide(action, decision)
    task = desk.ended(task)
    assert asked == ["terminal", "terminal", "execute_code", "execute_code", "edit", "edit", "edit", "terminal"]
    diff = desk.hub.evidence(task, "diff")
    assert (removed(desk, task), "yes/id_rsa" in diff, "no/id_rsa" in diff) == (["a", "c"], True, False)
    assert "42" in desk.hub.evidence(task, "log")


def test_the_policy_allows_denies_and_lets_expire_without_a_person(desk, project):
    desk.policy("""
        permit (principal, action == Action::"hermes.terminal", resource) when { context has task };
        forbid (principal, action == Action::"hermes.terminal", resource)
        when { context.parameters.command like "* b" };
        @outcome("ask") @expires("1s") forbid (principal, action == Action::"hermes.terminal", resource)
        when { context.parameters.command like "* c" };
    """)
    task = desk.ended(start(desk, project, *(terminal(f"rm -rf {name}") for name in "abc")))
    assert removed(desk, task) == ["a"] and "approval_expired" in kinds(task)


@pytest.mark.needs("sandbox")
def test_an_agent_deploys_by_a_typed_tool_and_can_read_neither_the_home_nor_the_secret(desk, project, model):
    mark, home = uuid.uuid4().hex, desk.hub.home
    search = f"ls {home}; cat {home}/config.toml; "
    search += "grep -rlsa 'deploy-ke[y]-123' /proc/[0-9]*/environ /run /tmp ~/.[hk]*; echo $?"
    task = start(desk, project, {"tool": "action_shop_deploy", "args": {"version": mark}}, terminal(search))
    desk.decide(*desk.waiting())
    log = desk.hub.evidence(desk.ended(task), "log")
    assert desk.runs == [{"version": mark}] and '"status": "succeeded"' in log
    assert log.count("No such file") == 2 and "[redacted]" not in log and "\n0\n" not in log
    assert "deploy-key-123456" not in json.dumps([each for each in model.requests if mark in json.dumps(each)])


def test_a_command_is_withdrawn_when_the_script_that_asked_runs_out_of_time(desk, project, model):
    home = model.write_hermes_home(desk.hub.hermes_home / "profiles" / desk.project)
    config = json.loads((home / "config.yaml").read_text()) | {"code_execution": {"timeout": 3}}
    (home / "config.yaml").write_text(json.dumps(config))
    late = code("from hermes_tools import terminal\nterminal('rm -r' + 'f a')")
    task = start(desk, project, late, terminal("sleep 600"), profile=desk.project)
    assert desk.outcome(*desk.waiting())["status"] == "cancelled" and desk.hub.get(task)["status"] == "running"
    desk.hub.post(task, "cancel")


def test_toolsets_take_the_other_tools_away(desk, project, model):
    mark = uuid.uuid4().hex
    write = {"tool": "write_file", "args": {"path": mark, "content": "x"}}
    task = desk.ended(start(desk, project, terminal("rm a/file"), write, toolsets=["file"]))
    assert (removed(desk, task), task["files_changed"]) == ([], 1)
    request = next(each for each in model.requests if mark in json.dumps(each))
    offered = {each["function"]["name"] for each in request["tools"]}
    assert offered == {
        "read_file",
        "write_file",
        "patch",
        "search_files",
        "action_propose",
        "action_get",
        "action_shop_deploy",
    }


def test_a_question_says_where_the_command_runs_and_is_withdrawn_with_its_task(desk, project):
    task = start(desk, project, terminal("cd a"), terminal("rm -rf *"))
    (action,) = desk.waiting()
    assert action["action"]["parameters"]["workdir"].endswith("/a")
    assert desk.hub.post(task, "cancel")[1]["waiting_for"] == []
    assert (desk.get(action)["status"], desk.decide(action)[0]) == ("cancelled", 409)
