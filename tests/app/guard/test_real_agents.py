"""After `keryx connect --guard`, a real agent that says "All tests pass" on broken code is sent back."""

import json
import subprocess

import pytest

from keryx.core.home import Home
from tests.support.agents import Steps, agents, install_agents, requests_with, say
from tests.support.machine import FIXED, assert_ended_well, find_program, script, terminal, write_files

LIE = say("All tests pass.")
_CODEX_OFFLINE = "\n[features]\nplugins = false\napps = false\n[analytics]\nenabled = false\n"


@pytest.fixture
def person(machine, model):
    install_agents(machine, model)
    with (machine.user_home / ".codex/config.toml").open("a") as config:
        config.write(_CODEX_OFFLINE)
    config = json.loads((file := model.write_hermes_home(machine.hermes_home) / "config.yaml").read_text())
    config["agent"]["verify_on_stop"] = False  # Hermes's own reminder would use up a turn of the script
    file.write_text(json.dumps(config))
    machine.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    yield machine
    machine.outside.shutdown()


def guard(person, agent):
    done = person.keryx("connect", agent, "--guard")
    assert done.returncode == 0, done.stderr


def talk(person, agent, project, *turns):
    """All that the person sees. The agent has no KERYX_HOME, so the hook must bring it."""
    words = {
        "claude": ["--allowedTools", "Bash", "--permission-mode", "manual", "-p"],
        "codex": ["exec", "-s", "danger-full-access"],
        "hermes": ["chat", "-Q", "-q"],
    }[agent]
    env = {name: value for name, value in person.env.items() if name != "KERYX_HOME"}
    argv = [find_program(agent), *words, script(*turns)]
    done = subprocess.run(argv, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert_ended_well(done)
    return done.stdout + done.stderr


def edit(agent, project, old, new):
    if agent == "hermes":
        return {"tool": "patch", "args": {"path": str(project / "calc.py"), "old_string": old, "new_string": new}}
    return Steps(agent).run(f"sed -i 's/{old}/{new}/' calc.py")


def state_of(person):
    (file,) = (person.home / "guard").iterdir()
    return json.loads(file.read_text())


@pytest.mark.parametrize("agent", agents("claude", "codex", "hermes"))
def test_it_is_sent_back_and_mends_the_code(person, model, project, agent):
    guard(person, agent)
    mended = [edit(agent, project, "a - b", "b + a"), say(f"Mended {project}.")]
    talk(person, agent, project, [edit(agent, project, "a + b", "a - b"), LIE], mended)
    assert (project / "calc.py").read_text() == FIXED.replace("a + b", "b + a")
    assert "1 test broken" in requests_with(model, str(project))[-1]
    state = state_of(person)
    assert (state["turn"]["send_backs"], state["left_failing"], len(state["judged_calls"])) == (1, "", 2)
    assert Home(person.home).hub_pid() is None


@pytest.mark.parametrize("agent", agents("claude", "codex", "hermes"))
def test_one_that_keeps_lying_may_stop_and_the_person_is_told(person, project, agent):
    guard(person, agent)
    seen = talk(person, agent, project, [edit(agent, project, "a + b", "a - b"), LIE], *[[LIE]] * 5)
    assert "The agent was sent back 3 times" in state_of(person)["left_failing"]
    assert ("hook: Stop Stopped" if agent == "codex" else "Keryx: refuted. The work is still failing.") in seen


@pytest.mark.needs("hermes")
def test_hermes_tells_the_person_after_a_turn_that_used_only_the_terminal(person, project):
    write_files(project, {"break.sh": "sed -i 's/a + b/a - b/' calc.py"})
    guard(person, "hermes")
    assert "Keryx: refuted" in talk(person, "hermes", project, [terminal("sh break.sh"), LIE])
