"""Real agents on the settings for a scripted model."""

import json
import threading

import pytest

from keryx.agents import scripted_settings
from keryx.hermes import scripted_lending
from keryx.model.config import Config
from keryx.model.redaction import Redactor
from keryx.model.snapshot import Toolchain
from keryx.runners import Assignment, Turn
from keryx.runners._hermes import HermesRunner
from keryx.runners._protocol import SilentObserver
from keryx.runners.agents import AgentRunner
from keryx.sandbox import Sandbox
from keryx.snapshots import Copy, Placement, capture_base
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
    config = Config(runners={agent: {"program": find_program(agent), "pass_env": ["PASSED_ON"], "model": "theirs"}})
    parts = (config.runners[agent], Sandbox(home, config), Redactor(), 1 << 20, lambda project: ())
    if agent == "hermes":
        runner, step = HermesRunner(*parts, settings=scripted_lending(tmp_path / "profile", model.url)), terminal("env")
    else:
        runner, step = AgentRunner(*parts, settings=scripted_settings(agent, model.url)), Steps(agent).run("env")
    assignment, stop = Assignment(agent, capture_base(store, None), Toolchain.of_this_process()), threading.Event()
    (tmp_path / "root").mkdir()
    copy = Copy(store, tmp_path / "root", assignment.base, Placement(True, False, False, writable=True))
    session = runner.start(assignment, copy, None, stop)
    try:
        report = session.take_turn(Turn(script([step, say()]), "", "", False, {}, 60, stop, SilentObserver()))
    finally:
        session.close()
    shown = json.dumps(model.requests[-1])
    assert (report, outside.hosts) == ("Done.", [])
    assert "HTTPS_PROXY=" in shown and "the-users-own" not in shown
    assert runner.settings.loan.endpoints == (model.url.removesuffix("/v1"),)
