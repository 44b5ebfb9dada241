"""The plugin's HTTP client for the hub, and the gate's tools that call it.

Only an approval that the client has claimed lets a call run.
"""

import contextlib
import fcntl
import http.client
import json
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

Action = dict[str, Any]
_WAIT_SECONDS = 3
_RESTART_SECONDS = 15
_SHOWN = ("id", "decision", "status", "reasons", "action", "result")


class CallRefused(Exception):
    """The call must not be made. The message says why."""


class NoAnswerFromHub(CallRefused):
    """The hub gave no answer."""


class PluginHubClient:
    def __init__(self, find_url: Callable[[], str], token: str, outage_seconds: float = 0) -> None:
        """`outage_seconds` is how long to keep trying a hub that gives no answer."""
        self._find_url, self._token, self._outage_seconds = find_url, token, outage_seconds

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "PluginHubClient":
        return cls(lambda: settings["url"] or _local_url(Path(settings["home"])), settings["token"])

    def request(self, method: str, path: str, body: object = None) -> Action:
        try:
            url = urlsplit(self._find_url())
            connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
            with contextlib.closing(connect(url.netloc, timeout=70)) as connection:
                headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
                connection.request(method, url.path.rstrip("/") + path, json.dumps(body) if body else None, headers)
                response = connection.getresponse()
                answer: Action = json.loads(response.read())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NoAnswerFromHub(f"The Keryx hub does not answer ({error}); `keryx serve` starts one.") from None
        if response.status not in (200, 202):
            refusal = NoAnswerFromHub if response.status in (429, 502, 503, 504) else CallRefused
            raise refusal(f"The Keryx hub refused: {answer['error']['message']}")
        return answer

    def propose(self, operation: str, parameters: dict[str, str], **more: Any) -> Action:
        system = "keryx:agent" if operation == "tool" else "hermes"  # one action for every agent's unknown tools
        action = {"target_system": system, "operation": operation, "parameters": parameters}
        proposal = {"proposal_id": uuid.uuid4().hex, "action": action, **more}  # its id makes a repeat harmless
        give_up_at = time.monotonic() + self._outage_seconds
        while True:
            try:
                return self.request("POST", "/v1/actions", proposal)
            except NoAnswerFromHub:
                if time.monotonic() >= give_up_at:
                    raise
                time.sleep(0.5)

    def settled(self, action: Action, given_up: Callable[[], bool] = bool) -> Action:
        """Wait for the action's decision for as long as the policy allows, also across a short restart of the hub."""
        last_heard = time.monotonic()
        while _is_pending(action):
            if given_up():
                raise CallRefused("The wait for a decision was interrupted.")
            try:
                action = self.request("GET", f"/v1/actions/{action['id']}?wait_seconds={_WAIT_SECONDS}")
                last_heard = time.monotonic()
            except NoAnswerFromHub:
                if time.monotonic() - last_heard > max(_RESTART_SECONDS, self._outage_seconds):
                    raise
                time.sleep(0.5)
        return action

    def claim(self, action: Action, *, will_report: bool = False) -> None:
        """Claim an approval, or raise. The claim is never sent twice, so at most one call acts on it."""
        if action["status"] != "approved":
            raise CallRefused(" ".join(action["reasons"]))
        self.request("POST", f"/v1/actions/{action['id']}/claim", {"will_report": will_report})

    def withdraw(self, action: Action) -> None:
        if action["status"] in ("waiting", "approved"):
            with contextlib.suppress(CallRefused):
                self.request("POST", f"/v1/actions/{action['id']}/cancel")


def _is_pending(action: Action) -> bool:
    acting = action["performed_by"] == "hub" and action["status"] in ("approved", "running")
    return bool(acting or action["status"] == "waiting")


def _local_url(home: Path) -> str:
    """Return the local hub's URL if it holds its lock. After a crash, another program may have its port."""
    address = json.loads((home / "hub.json").read_text())
    with (home / "hub.lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if lock.read() == str(address["pid"]):
                return str(address["url"])
    raise ConnectionError("it is not running")


def register_action_tools(
    ctx: Any, tools: list[dict[str, Any]], current_hub: Callable[[], PluginHubClient | None]
) -> None:
    """Offer the gate's tools inside a task. Unlike a call over MCP, they wait for as long as a person takes."""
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
