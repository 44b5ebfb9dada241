"""The gate's tools, for the agent inside a task. Unlike a call over MCP, they wait for as long as a person takes."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

from .hub import CallRefused, PluginHubClient

_SHOWN = ("id", "decision", "status", "reasons", "action", "result")


def register_action_tools(
    ctx: Any, tools: list[dict[str, Any]], current_hub: Callable[[], PluginHubClient | None]
) -> None:
    for tool in tools:
        schema = {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}
        # The one toolset that Hermes gives an ACP session.
        ctx.register_tool(tool["name"], "hermes-acp", schema, partial(_call, tool, current_hub))


def _call(
    tool: dict[str, Any], current_hub: Callable[[], PluginHubClient | None], arguments: dict[str, Any], **_: Any
) -> str:
    try:
        if (hub := current_hub()) is None:
            raise CallRefused("No action can be asked for from here.")
        if tool["name"] == "action_get":
            action = hub.request("GET", f"/v1/actions/{quote(str(arguments.get('action_id')), safe='')}")
        else:
            action = hub.request("POST", "/v1/actions", _proposal(tool, arguments))
        if arguments.get("wait_seconds") != 0:
            action = hub.settled(action)
    except CallRefused as refusal:
        return json.dumps({"error": str(refusal)})
    return json.dumps({name: action[name] for name in _SHOWN}, ensure_ascii=False)


def _proposal(tool: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    if "operation" not in tool:
        return arguments
    beside = arguments.keys() & (tool["input_schema"]["properties"].keys() - set(tool["parameters"]))
    parameters = {name: value for name, value in arguments.items() if name not in beside}
    action = {"target_system": tool["target_system"], "operation": tool["operation"], "parameters": parameters}
    return {"action": action, **{name: arguments[name] for name in beside}}
