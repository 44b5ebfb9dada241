"""The guide to migrating, against a hub. The JSON has each parameter of hermes-gpt 0.11: its type and any default."""

import json
import re
from pathlib import Path

from keryx.cli.main import build_app
from tests.support import ROOT
from tests.support.operator import ALL

THEIRS = json.loads(Path(__file__).with_name("hermes_gpt_tools.json").read_text())
ROWS = re.findall(r"^\| `(hermes_\w+)` \| (.*) \|$", (ROOT / "docs/migrating/hermes-gpt.md").read_text(), re.M)


def tools_of(op, toolsets):
    return {each["name"]: each for each in op.wire("owner", toolsets).ask("tools/list")["tools"]}


def test_each_of_its_tools_has_a_row_that_names_what_exists(op):
    assert sorted(name for name, _ in ROWS) == sorted(THEIRS) and len(ROWS) == 153
    live = tools_of(op, f"{ALL},tasks,missions,fleet,events,hermes-gpt")
    by_toolset = {toolset: tools_of(op, toolset) for toolset in (*ALL.split(","), "hermes-gpt")}
    for name, text in ROWS:
        if name in live:
            assert text == "The same, in " + " and ".join(each for each, tools in by_toolset.items() if name in tools)
            continue
        calls = re.findall(r"`([^`]+)`", text)
        assert calls, name
        for call in calls:
            words = call.split()
            assert build_app().parse_commands(words[1:])[0] == tuple(words[1:]) if words[0] == "keryx" else call in live


def test_a_tool_of_the_same_name_has_its_parameters_and_needs_no_other(op):
    for name, tool in tools_of(op, ALL).items():
        fields, required = tool["inputSchema"]["properties"], tool["inputSchema"].get("required", [])
        assert tool["description"]
        for parameter, (kind, *default) in THEIRS.get(name, {}).items():
            kinds = {each.get("type", "any") for each in fields[parameter].get("anyOf", [fields[parameter]])}
            assert kinds == set(kind.replace("<string>", "").split("|")), (name, parameter)
            assert default == ([] if parameter in required else [fields[parameter]["default"]]), (name, parameter)
        assert name not in THEIRS or set(required) <= set(THEIRS[name])
