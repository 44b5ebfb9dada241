"""The built-in agents in config.toml and in `keryx doctor`."""

import json
import shutil
import sys
import uuid
from pathlib import Path

import pytest

from tests.support.agents import install_agents, requests_with, say
from tests.support.machine import find_program, script, write_files


def runners_in_doctor(machine):
    return {
        each["name"].removeprefix("runner "): each
        for each in machine.json("doctor")["checks"]
        if each["name"] in ("runner codex", "runner claude", "runner opencode")
    }


@pytest.fixture
def bare(machine):
    """With no agent on its PATH."""
    (programs := machine.root / "few").mkdir()
    for name in filter(shutil.which, ("git", "bwrap", "sh")):
        (programs / name).symlink_to(shutil.which(name))
    machine.env["PATH"] = f"{Path(sys.executable).parent}:{programs}"
    return machine


def test_doctor_misses_only_an_agent_that_the_config_names(bare):
    bare.configure(runners={"claude": {"model": "opus"}})
    (found,) = runners_in_doctor(bare).values()
    assert (found["name"], found["status"]) == ("runner claude", "problem") and "not a program on PATH" in found[
        "detail"
    ]


@pytest.mark.needs("codex", "claude")
def test_doctor_tries_the_agents_that_are_installed_and_names_a_broken_file(machine, model):
    install_agents(machine, model)
    (machine.root / "programs/hermes").unlink(missing_ok=True)
    write_files(machine.user_home, {".config/opencode/opencode.jsonc": '{\n"model": }'})
    machine.configure(runners={"opencode": {}})
    found = runners_in_doctor(machine)
    assert all("a push was held, and the log arrived" in found[name]["detail"] for name in ("codex", "claude"))
    assert "It is the default" in found["claude"]["detail"] and machine.outside.hosts == []
    assert all(text in found["opencode"]["detail"] for text in ("opencode.jsonc", "line 2"))


def test_a_task_for_an_absent_agent_is_refused_at_once(hub):
    hub.configure(runners={"codex": {"program": "/nowhere/codex"}})
    status, answer = hub.request("POST", "/v1/tasks", {"goal": "Fix it", "runner": "codex"})
    assert status == 503 and "/nowhere/codex" in answer["error"]["message"]


@pytest.mark.parametrize("name", ["codex", "claude"])
def test_a_command_runner_keeps_a_built_in_agents_name(hub, name):
    hub.configure(runners={name: {"kind": "command", "argv": ["echo", "mine"]}})
    assert hub.run("Fix it", runner=name)["report"] == "mine"


def test_a_policy_from_before_the_agents_actions_still_loads(desk):
    desk.declare(parameters={"type": "object", "required": ["risk"], "properties": {"risk": {"type": "integer"}}})
    desk.policy(
        "permit (principal, action, resource) when { context.parameters has risk && context.parameters.risk < 3 };"
    )
    assert desk.outcome(desk.propose({"risk": 1}))["status"] == "succeeded"


@pytest.mark.needs("codex", "sandbox")
def test_with_no_runner_named_the_configured_one_works_or_else_the_one_that_is_installed(bare, model):
    install_agents(bare, model)
    (bare.root / "few/codex").symlink_to(find_program("codex"))
    (bare.root / "few/node").symlink_to(shutil.which("node"))
    mark = uuid.uuid4().hex
    task = bare.json("run", "--no-workspace", "--model", "chosen", script([say(mark)]))
    assert (task["runner"], task["report"]) == ("codex", mark)
    assert json.loads(requests_with(model, mark)[-1])["model"] == "chosen"
    bare.configure(default_runner="shell")
    assert bare.json("run", "--no-workspace", "echo mine")["runner"] == "shell"
    assert "cannot set the model of `shell`" in bare.keryx("run", "--no-workspace", "--model", "x", "true").stderr
