"""Real agents with the MCP servers, skills and instructions that a runner keeps, and with another model."""

import json
import sys
import uuid
from pathlib import Path

import pytest
import tomlkit

from tests.support.agents import (
    KEY,
    Steps,
    agents,
    claude_settings,
    codex_settings,
    held,
    opencode_settings,
    reply,
    requests_with,
    say,
)
from tests.support.machine import script, terminal, write_files

pytestmark = pytest.mark.needs("sandbox")
SERVER = """\
import json, os, sys
tool = {"name": "note", "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}}
for line in sys.stdin:
    asked = json.loads(line)
    given, result = asked.get("params") or {}, {}
    if asked["method"] == "initialize":
        about = {"name": "notes", "version": "1"}
        result = {"protocolVersion": given["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if asked["method"] == "tools/list":
        result = {"tools": [tool | {"description": "Take a note.", "annotations": {"readOnlyHint": True}}]}
    if asked["method"] == "tools/call":
        text = f"noted {given['arguments']['text']} with {os.environ['NOTES_TOKEN']}"
        result = {"content": [{"type": "text", "text": text}]}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""
PYTHON = str(Path(sys.executable).resolve())
TOKEN = "notes-token-0123456789"


def home_of(agent, folder, model, arguments):
    """The runner's settings for a user with two MCP servers."""
    entry = {"command": PYTHON, "args": arguments, "env": {"NOTES_TOKEN": TOKEN}}
    if agent == "opencode":
        entry = {"type": "local", "command": [PYTHON, *arguments], "environment": entry["env"]}
    servers = {"notes": entry, "unnamed": entry}
    if agent == "hermes":
        config = json.loads((model.write_hermes_home(folder) / "config.yaml").read_text())
        write_files(folder, {"config.yaml": json.dumps(config | {"mcp_servers": servers})})
        return {"hermes_home": str(folder)}
    files = {
        "config.toml": codex_settings(model, env_key="MOCK_KEY") + tomlkit.dumps({"mcp_servers": servers}),
        "settings.json": claude_settings(model, ANTHROPIC_API_KEY=KEY),
        ".claude.json": json.dumps({"mcpServers": servers}),
        "opencode.json": json.dumps(opencode_settings(model, mcp=servers)),
    }
    return {"agent_home": str(write_files(folder, files))}


def note(agent, text):
    if agent == "codex":
        return {"tool": "note", "namespace": "mcp__notes", "args": {"text": text}}
    return {"tool": "notes_note" if agent == "opencode" else "mcp__notes__note", "args": {"text": text}}


@pytest.mark.parametrize("agent", agents("codex", "claude", "opencode", "hermes"))
def test_what_is_kept_reaches_the_agent_and_its_model_holds_on_resuming(desk, hub, model, unchecked, tmp_path, agent):
    mark, home = uuid.uuid4().hex, tmp_path / "own"
    write_files(tmp_path, {"server.py": SERVER})
    write_files(
        unchecked, {"package.json": "{}"}
    )  # as the server's argument, it must not be mounted over the task's copy
    write_files(home, {
        "RULES.md": f"\ufeffrule-{mark}\r\n",
        "OTHER.md": f"unnamed-{mark}",
        "skills/tidy/SKILL.md": f"---\nname: tidy\ndescription: skill-{mark}\n---\nbody-{mark}",
    })  # fmt: skip
    keep = {"mcp_servers": ["notes"], "skills": ["tidy"], "instructions": ["RULES.md"]}
    settings = home_of(agent, home, model, [str(tmp_path / "server.py"), str(unchecked)]) | {"keep": keep}
    prefix = "mock/" if agent == "opencode" else ""
    desk.declare(
        settings={"workspaces": [str(unchecked)], "runners": {agent: settings | {"model": f"{prefix}scripted"}}}
    )
    read = Steps(agent).run(f"cat {home}/skills/tidy/SKILL.md {home}/OTHER.md")
    read = terminal("touch new && cat $HERMES_HOME/skills/tidy/SKILL.md") if agent == "hermes" else read

    goal = script([note(agent, f"a-{mark}"), note(agent, f"b-{mark}"), read, say()])
    task = desk.submit(goal, unchecked, runner=agent, max_attempts=1)
    for text, decision in ((f"a-{mark}", "accept"), (f"b-{mark}", "reject")):
        action = held(desk, task)
        assert json.loads(action["action"]["parameters"]["input"]) == {"text": text}
        desk.decide(action, decision)
    task = desk.ended(task)
    assert task["report"] == "Done.", task["error"]
    last = requests_with(model, f"a-{mark}")[-1]
    assert all(f"{each}-{mark}" in last for each in ("rule", "skill", "body", "noted a"))
    assert not any(each in last for each in (f"noted b-{mark}", f"unnamed-{mark}", "unnamed_note", "mcp__unnamed"))
    assert f"noted a-{mark}" in (log := hub.evidence(task, "log")) and TOKEN not in log
    assert json.loads(last)["model"] == "scripted"

    desk.declare(settings={"workspaces": [str(unchecked)], "runners": {agent: settings | {"model": f"{prefix}priced"}}})
    assert hub.settled(reply(hub, task, say(f"again-{mark}")))["report"] == f"again-{mark}"
    last = requests_with(model, f"again-{mark}")[-1]
    assert json.loads(last)["model"] == "priced" and f"noted a-{mark}" in last
