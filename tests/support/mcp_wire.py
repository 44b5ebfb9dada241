"""MCP by hand, for what a client library would hide."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx2

LATEST = "2026-07-28"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


class Wire:
    path = "/mcp"

    def __init__(self, hub, token, version="2025-11-25", capabilities=None):
        self.hub, self.version, self.capabilities = hub, version, capabilities or {}
        self.headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": version,
        }

    @contextlib.contextmanager
    def open(self, http_method, body=None, **headers):
        url = self.hub.address["url"] + self.path
        with httpx2.stream(
            http_method, url, json=body, headers=self.headers | headers, timeout=90, trust_env=False
        ) as response:
            yield response

    def post(self, method, **params):
        headers = {}
        if self.version == LATEST:
            envelope = {"protocolVersion": LATEST, "clientCapabilities": self.capabilities}
            params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in envelope.items()}
            name = params.get("name") or params.get("taskId") or params.get("uri")
            headers = {"Mcp-Method": method} | ({"Mcp-Name": name} if name else {})
        return self.open("POST", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, **headers)

    def ask(self, method, **params):
        """The result, or the error."""
        with self.post(method, **params) as response:
            is_stream = "event-stream" in response.headers["Content-Type"]
            answer = [*events_of(response)][-1][1] if is_stream else json.loads(response.read())
        return answer.get("result") or answer["error"]


def events_of(response):
    """The id and the parsed data of each server-sent event."""
    fields = {}
    for line in response.iter_lines():
        if line and not line.startswith(":"):
            name, _, value = line.partition(":")
            fields[name] = value.strip()
        elif not line and fields:
            yield fields.get("id"), json.loads(fields.get("data") or "null")
            fields = {}


def twice_at_once(wire, name, other_wire=None, /, **arguments):
    """The two answers to one call that is sent twice, the one that is not a repeat first."""

    def call(each):
        answer = each.ask("tools/call", name=name, arguments=arguments)
        assert "structuredContent" in answer, answer
        return json.loads(answer["content"][0]["text"])

    with ThreadPoolExecutor() as threads:
        return sorted(threads.map(call, [wire, other_wire or wire]), key=lambda each: bool(each.get("repeated")))
