"""A user who has Codex, Claude Code and OpenCode, each set up for the scripted model and for no other host."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomlkit

from keryx.tasks.queries import list_tool_calls
from tests.support.machine import find_program, script, until, write_files

KEY = "model-key-0123456789"
HAS_FIX = "grep -q 'a + b' calc.py"
_OTHERS_SETTINGS = re.compile(r"ANTHROPIC_|CLAUDE|CODEX_|OPENAI_|OPENCODE_|XDG_|(?i:\w+_proxy$)")
OFFLINE = {
    f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
}


def opencode_settings(model, **more):
    options = {"baseURL": model.url, "apiKey": "{env:MOCK_KEY}"}
    models = {
        "scripted": {},
        "priced": {"cost": {"input": 10, "output": 50}, "limit": {"context": 99_000, "output": 999}},
    }
    provider = {"npm": "@ai-sdk/openai-compatible", "models": models, "options": options}
    return {"model": "mock/priced", "provider": {"mock": provider}, **more}


def codex_settings(model, **provider):
    provider = {"name": "mock", "base_url": model.url, "wire_api": "responses", **provider}
    provider |= {"request_max_retries": 0, "stream_max_retries": 0}
    settings = {"model": "scripted", "model_provider": "mock", "model_providers": {"mock": provider}}
    return tomlkit.dumps(settings | {"approval_policy": "never"})


def claude_settings(model, **variables):
    env = {"ANTHROPIC_BASE_URL": model.url.removesuffix("/v1"), "CLAUDE_CODE_MAX_RETRIES": "0", **variables}
    return json.dumps({"env": env, "permissions": {"allow": ["Bash"], "defaultMode": "bypassPermissions"}})


class DeadEnd(ThreadingHTTPServer):
    """A proxy that lets nothing out, and notes each host that was asked for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Refuser)
        self.hosts, self.url = [], f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Refuser(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.hosts.append(self.path)
        self.send_error(403)

    def log_message(self, *arguments):
        pass


def install_agents(machine, model):
    """Each agent's own settings let it do anything unasked, as many people's do."""
    for name in filter(find_program, ("codex", "claude", "opencode")):
        (machine.root / "programs" / name).symlink_to(find_program(name))
    machine.user_home = write_files(machine.root / "user", {
        ".codex/config.toml": codex_settings(model, env_key="MOCK_KEY"),
        ".claude/settings.json": claude_settings(model, ANTHROPIC_API_KEY=KEY, DEPLOY_TOKEN="not-for-the-model"),
        ".config/opencode/opencode.jsonc": "// mine\n" + json.dumps(opencode_settings(model, permission="allow")),
    })  # fmt: skip
    machine.outside = DeadEnd()
    machine.env = {name: value for name, value in machine.env.items() if not _OTHERS_SETTINGS.match(name)}
    machine.env |= {"HOME": str(machine.user_home), "MOCK_KEY": KEY, **OFFLINE}
    machine.env |= {"HTTPS_PROXY": machine.outside.url, "NO_PROXY": "127.0.0.1"}
    return machine


def agents(*names):
    """Parameters for a test. OpenCode also plays the ACP agent."""
    return [pytest.param(name, marks=pytest.mark.needs("opencode" if name == "acp" else name)) for name in names]


def opencode_over_acp(machine, model):
    """The settings of a runner that knows nothing of OpenCode but its command."""
    permission = {"bash": "ask", "edit": "ask"}
    settings = opencode_settings(model, permission=permission, experimental={"continue_loop_on_deny": True})
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}  # or it downloads that
    files = {"opencode.json": json.dumps(settings), "package-lock.json": json.dumps(lock), "node_modules/none": ""}
    write_files(machine.user_home / "acp/opencode", files)
    return {
        "kind": "acp",
        "argv": ["opencode", "acp"],
        "home_files": [f"acp/opencode/{name}" for name in files],
        "env": OFFLINE | {"XDG_CONFIG_HOME": str(machine.user_home / "acp")},
        "pass_env": ["MOCK_KEY"],
    }


@dataclass(frozen=True)
class Steps:
    """The scripted model's steps, in the names of one agent's tools."""

    agent: str

    def run(self, command):
        if self.agent == "codex":
            return {"tool": "exec_command", "args": {"cmd": command}}
        return {"tool": "Bash" if self.agent == "claude" else "bash", "args": {"command": command, "description": "-"}}

    def write(self, path):
        if self.agent == "codex":
            return self.run(f"apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\nEOF")
        if self.agent == "claude":
            return {"tool": "Write", "args": {"file_path": str(path), "content": "x"}}
        return {"tool": "write", "args": {"filePath": str(path), "content": "x"}}

    def delegate(self, goal):
        if self.agent == "codex":
            return {"tool": "spawn_agent", "namespace": "multi_agent_v1", "args": {"message": goal}}
        if self.agent == "claude":
            return {"tool": "Agent", "args": {"description": "-", "prompt": goal, "subagent_type": "general-purpose"}}
        return {"tool": "task", "args": {"description": "-", "prompt": goal, "subagent_type": "general"}}

    def deploy(self, version):
        arguments = {"version": version, "wait_seconds": 50}
        if self.agent == "codex":
            return {"tool": "action_shop_deploy", "namespace": "mcp__keryx", "args": arguments}
        prefix = "mcp__keryx__" if self.agent == "claude" else "keryx_"
        return {"tool": f"{prefix}action_shop_deploy", "args": arguments}


def say(text="Done."):
    return {"say": text}


def calls_of(machine, task, attempt=1):
    with machine.store.read() as reader:
        return [call.model_dump(mode="json") for call in list_tool_calls(reader, task["id"], attempt)]


def requests_with(model, text):
    return [sent for sent in map(json.dumps, list(model.requests)) if text in sent]


def reply(hub, task, *steps):
    assert hub.post(task, "reply", message=script(list(steps)), wait_seconds=0)[0] == 200
    return task


def held(desk, task):
    """The one action that the task waits for."""

    def waits_or_has_ended():
        assert (now := desk.hub.get(task))["status"] not in ("finished", "failed"), now["error"] or now["report"]
        return desk.inbox()["actions"]

    (action,) = until(waits_or_has_ended)
    return action
