"""After `keryx connect`, the real client submits a task, and its model is shown the verdict."""

import json
import os
import re
import subprocess
import uuid

import pytest
import tomlkit

from keryx.core.home import Home
from tests.support.machine import FIX, IS_NEWER_HERMES, assert_ended_well, find_program, script, write_files

CHECK = "python -c 'from calc import add; assert add(2, 3) == 5'"


class Person:
    def __init__(self, machine, model, folder):
        self.machine, self.model, self.home = machine, model, folder / "person"
        self.home.mkdir()
        # No KERYX_HOME: the entry has to bring it.
        self.env = {"HOME": str(self.home), "PATH": machine.env["PATH"], "LANG": "C.UTF-8"}

    def connect(self, *words):
        self.run("keryx", "connect", *words, KERYX_HOME=str(self.machine.home))

    def run(self, program, *words, **variables):
        argv = [program if program == "keryx" else find_program(program), *words]
        done = subprocess.run(
            argv, cwd=self.home, env=self.env | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert_ended_well(done)
        return done.stdout

    def claude(self, arguments):
        steps = [{"tool": "mcp__keryx__task_run", "args": arguments}, {"say": "Done."}]
        self.run(
            "claude", "-p", script(steps), "--allowedTools", "mcp__keryx", "--permission-mode", "manual",
            ANTHROPIC_BASE_URL=self.model.url.removesuffix("/v1"), ANTHROPIC_API_KEY="dummy",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        )  # fmt: skip

    def codex(self, arguments):
        steps = [{"tool": "task_run", "namespace": "mcp__keryx", "args": arguments}, {"say": "Done."}]
        self.run("codex", "exec", "--skip-git-repo-check", script(steps), MOCK_KEY="dummy")

    def hermes(self, arguments):
        steps = [{"tool": "mcp__keryx__task_run", "args": arguments}, {"say": "Done."}]
        if IS_NEWER_HERMES:  # it offers MCP tools behind a search
            steps[0] = {"tool": "tool_call", "args": {"calls": [{"name": steps[0]["tool"], "arguments": arguments}]}}
        self.run("hermes", "chat", "-Q", "-q", script(steps))

    def set_up(self, client):
        if client == "hermes":
            self.model.write_hermes_home(self.home / ".hermes")
        if client == "codex":
            provider = {"name": "mock", "base_url": self.model.url, "wire_api": "responses", "env_key": "MOCK_KEY"}
            config = {"model": "scripted", "model_provider": "mock", "model_providers": {"mock": provider}}
            config |= {"analytics": {"enabled": False}, "features": {"plugins": False, "apps": False}}
            write_files(self.home, {".codex/config.toml": tomlkit.dumps(config)})

    def dispatch(self, client, workspace):
        """The task, as the hub has it, whose verdict reached the client's model."""
        key = uuid.uuid4().hex
        arguments = {"goal": FIX, "workspace": str(workspace), "runner": "shell", "checks": [CHECK]}
        getattr(self, client)(arguments | {"idempotency_key": key})
        last = [text for text in map(json.dumps, list(self.model.requests)) if key in text][-1].replace("\\", "")
        seen = re.search(r'"id": ?"([0-9a-f]{12})", ?"status": ?"finished", ?"verdict": ?"verified"', last)
        assert seen, re.findall(rf"{key}.{{0,900}}", last)
        return self.machine.get({"id": seen[1]})


def needing(*clients):
    return [pytest.param(client, marks=pytest.mark.needs(client)) for client in clients]


@pytest.mark.needs("codex")
def test_codex_starts_a_hub_that_outlives_it_and_reads_a_verdict(machine, model, calc, tmp_path):
    person = Person(machine, model, tmp_path)
    person.set_up("codex")
    person.connect("codex")
    assert Home(machine.home).hub_pid() is None
    task = person.dispatch("codex", calc)
    assert (task["submitted_by"], task["verdict"], task["files_changed"]) == ("codex", "verified", 1)


@pytest.mark.parametrize("client", needing("claude", "hermes"))
def test_a_client_reads_a_verdict_over_stdio(hub, model, calc, tmp_path, client):
    person = Person(hub, model, tmp_path)
    person.set_up(client)
    person.connect(client)
    task = person.dispatch(client, calc)
    assert (task["submitted_by"], task["verdict"], task["files_changed"]) == (client, "verified", 1)


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize("client", needing("claude", "codex", "hermes"))
def test_a_client_reads_a_verdict_over_http(hub, model, calc, tmp_path, client):
    hub.configure(workspaces=[os.fspath(calc)])
    person = Person(hub, model, tmp_path)
    person.set_up(client)
    person.connect(client, "--url", hub.address["url"])
    task = person.dispatch(client, calc)
    assert (task["submitted_by"], task["verdict"]) == (f"{client}-http", "verified")
