"""A hub that is started with Satellite's variables."""

import json
import socket
import subprocess

import pytest

from keryx.compat.hermes_satellite.variables import Bridge
from keryx.core.errors import InvalidInput
from tests.support.machine import KERYX, until
from tests.support.satellite import satellite_client

TOKEN = "the-token-that-clients-have"


def variables(**values):
    return {f"HERMES_ASYNC_BRIDGE_{name.upper()}": str(value) for name, value in values.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_the_watcher_asks(machine, method, params):
    """Satellite's watcher speaks the oldest revision, and reads only `data:` lines."""
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    _, stream = machine.request("POST", "/mcp", message, TOKEN, {"Accept": "application/json, text/event-stream"})
    return json.loads([line for line in stream.splitlines() if line.startswith(b"data:")][-1][5:])["result"]


def test_the_hub_takes_the_bridges_place_only_while_it_is_served_so(machine):
    machine.configure(allow_unsandboxed=True, satellite={"runner": "shell"})
    port = free_port()
    machine.env |= variables(token=TOKEN, port=port, host="192.0.2.1")
    with subprocess.Popen([KERYX, "serve", "--host", "127.0.0.1"], env=machine.env):
        try:
            until((machine.home / "hub.json").exists)
            assert machine.address["url"] == f"http://127.0.0.1:{port}"
            assert machine.request("GET", "/healthz", token=None) == (200, b"ok\n")
            assert [machine.request("POST", "/mcp", {}, token)[0] for token in (None, TOKEN + "x")] == [401, 401]
            me = machine.request("GET", "/v1/me", token=TOKEN)[1]
            assert (me["role"], me["local"]) == ("agent", False)
            assert not any(TOKEN.encode() in file.read_bytes() for file in machine.home.iterdir() if file.is_file())
            with satellite_client(machine, TOKEN, "/mcp") as client:
                assert len(client.tools()) == 10
                result = client.run(f"echo {TOKEN}")
                assert result["result"] == "[redacted]" and client("list")["tasks"][0]["prompt"] == "echo [redacted]"
            with satellite_client(machine, TOKEN, "/mcp?toolsets=tasks") as client:
                assert client.tools()[0].name == "task_run"
            hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "w", "version": "1"}}
            assert as_the_watcher_asks(machine, "initialize", hello)["protocolVersion"] == "2024-11-05"
            asked = {"name": "hermes_status", "arguments": {"task_id": result["task_id"]}}
            status = as_the_watcher_asks(machine, "tools/call", asked)["structuredContent"]["result"]
            assert json.loads(status)["status"] == "completed"
        finally:
            machine.stop()
    machine.start()  # on demand, with the variables still set
    assert machine.request("GET", "/healthz") == (200, {"status": "ok"})
    assert machine.request("GET", "/v1/me", token=TOKEN)[0] == 401


def test_a_wildcard_host_still_needs_its_flag(machine):
    done = machine.keryx("serve", env=variables(token=TOKEN, host="0.0.0.0", port=0))
    assert done.returncode == 2 and "--allow-wildcard" in done.stderr


def read(monkeypatch, **values):
    for name, value in variables(**{"token": "", "host": "", "port": "", **values}).items():
        monkeypatch.setenv(name, value)
    return Bridge.from_environment()


def test_one_variable_brings_satellites_defaults_for_the_others(monkeypatch):
    assert read(monkeypatch) is None
    assert read(monkeypatch, token=TOKEN + "\r") == Bridge("127.0.0.1", 8081, TOKEN)
    assert read(monkeypatch, host="mini.example") == Bridge("mini.example", 8081, None)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"token": "hunter2"}, "shorter than 16"),
        ({"token": "a token with spaces in it"}, "space"),
        ({"token": "kx_" + "a" * 43}, "Keryx's own"),
        ({"port": "eighty"}, "PORT must be a number"),
        ({"port": 70_000}, "up to 65535"),
    ],
)
def test_an_unusable_value_is_refused_and_a_token_is_not_repeated(monkeypatch, values, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        read(monkeypatch, **values)
    assert values.get("token", TOKEN) not in str(refusal.value)
