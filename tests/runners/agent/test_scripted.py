"""Real agents on the settings for a scripted model."""

import json
import threading

import pytest

from keryx.app.config import Config
from keryx.core.principals import Toolchain
from keryx.core.redaction import Redactor
from keryx.runners.instructions import GateTools, Instructions
from keryx.runners.protocol import AgentTurn, Assignment, SilentObserver, runner_class
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.capture import capture_base
from keryx.snapshots.working_copy import CopyMode, WorkingCopy
from tests.support.agents import DeadEnd, Steps, agents, say
from tests.support.machine import find_program, script, terminal


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize("agent", agents("codex", "claude", "opencode", "hermes"))
def test_a_scripted_turn_has_no_credential_and_calls_no_other_host(home, store, model, tmp_path, monkeypatch, agent):
    outside = DeadEnd()
    monkeypatch.setenv("HTTPS_PROXY", outside.url)
    monkeypatch.setenv("https_proxy", outside.url)
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "PASSED_ON"):
        monkeypatch.setenv(name, "the-users-own")
    config = Config(
        runners={agent: {"program": find_program(agent), "pass_env": ["PASSED_ON"], "model": "their/model"}}
    )
    settings = config.runners[agent]
    runner = runner_class(settings)(agent, settings, Sandbox(home, config), Redactor(), 1 << 20, GateTools())
    step = terminal("env") if agent == "hermes" else Steps(agent).run("env")
    assignment, stop = Assignment(agent, capture_base(store, None), Toolchain.of_this_process()), threading.Event()
    runner, _ = runner.scripted(assignment, model.url, tmp_path / "profile")
    (tmp_path / "root").mkdir()
    copy = WorkingCopy(store, tmp_path / "root", assignment.base, CopyMode(True, False, False, writable=True))
    session = runner.start(assignment, copy, None, stop)
    try:
        instructions = Instructions(goal=script([step, say()]))
        report = session.take_turn(AgentTurn(instructions, 60, stop, SilentObserver()))
    finally:
        session.close()
    shown = json.dumps(model.requests[-1])
    assert (report, outside.hosts) == ("Done.", [])
    assert "HTTPS_PROXY=" in shown and "the-users-own" not in shown
    assert runner.settings.loan.endpoints == (model.url.removesuffix("/v1"),)
