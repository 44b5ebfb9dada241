import asyncio
import json
import subprocess
from pathlib import Path

import jsonschema
import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, SUPPORTED_PROTOCOL_VERSIONS

from keryx.core.errors import NotFound
from keryx.core.principals import Principal
from keryx.mcp import http
from keryx.mcp.http import Streams
from tests.support.gate import VERSION
from tests.support.machine import HERMES, KERYX, until
from tests.support.mcp_wire import LATEST, TASKS, Wire, events_of

QUICK = {"goal": "echo hello > x", "runner": "shell", "checks": ["test -f x"]}


@pytest.mark.parametrize("version", SUPPORTED_PROTOCOL_VERSIONS)
def test_every_revision_gets_a_verdict(desk, version):
    wire = Wire(desk.hub, desk.agent, version)
    if version in HANDSHAKE_PROTOCOL_VERSIONS:
        hello = wire.ask(
            "initialize", protocolVersion=version, capabilities={}, clientInfo={"name": "t", "version": "1"}
        )
        assert hello["protocolVersion"] == version
    assert (
        json.loads(wire.ask("tools/call", name="task_run", arguments=QUICK)["content"][0]["text"])["verdict"]
        == "verified"
    )


@pytest.mark.needs("hermes")
def test_an_mcp_1_26_client_works_over_every_transport_with_progress(desk):
    python, program = Path(HERMES).resolve().with_name("python"), Path(__file__).with_name("old_client.py")
    argv = [python, "-I", program, desk.hub.address["url"], desk.agent, KERYX]
    done = subprocess.run(argv, env=desk.hub.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["version"].startswith("1.26.") and list(result["seen"]) == ["http", "sse", "stdio"]
    for seen in result["seen"].values():
        assert seen["verdict"] == "verified" and "+hello" in seen["diff"] and "attempt 1 by shell" in seen["progress"]


def test_a_dropped_stream_resumes_after_its_last_event_for_its_owner_alone(desk):
    wire, arguments = Wire(desk.hub, desk.agent), QUICK | {"goal": "sleep 1; touch x"}
    with wire.post("tools/call", name="task_run", arguments=arguments, _meta={"progressToken": "p"}) as response:
        events = events_of(response)
        (first_id, _), (last_id, last) = next(events), next(events)
    with Wire(desk.hub, desk.first).open("GET", **{"Last-Event-ID": last_id}) as response:
        assert response.status_code == 404
    with wire.open("GET", **{"Last-Event-ID": last_id}) as response:
        *progress, (_, answer) = rest = list(events_of(response))
    assert [each["params"]["progress"] for each in (last, *dict(progress).values())] == list(range(1, len(rest) + 1))
    assert answer["result"]["structuredContent"]["verdict"] == "verified"
    with wire.open("GET", **{"Last-Event-ID": first_id}) as response:
        assert list(events_of(response)) == [(last_id, last), *rest]


@pytest.mark.parametrize(("limit", "value"), [("KEPT_STREAMS", 1), ("KEPT_BYTES", 15), ("KEPT_SECONDS", 0)])
def test_old_streams_are_evicted(monkeypatch, limit, value):
    who, streams = Principal(name="a", role="agent", project="p"), Streams()

    async def app(_scope, _receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        await send({"type": "http.response.body", "body": b"data: 1\n\n"})

    async def one_call():
        response = await streams.start(app, {}, b"", who, "2025-06-18")
        return b"".join([event async for event in response.body_iterator]).split()[1].decode()

    async def two_calls():
        old = await one_call()
        assert streams.resume(old, who).status_code == 200
        monkeypatch.setattr(http, limit, value)
        await one_call()
        with pytest.raises(NotFound):
            streams.resume(old, who)

    asyncio.run(two_calls())


def test_a_task_handle_is_backed_by_the_store_and_outlives_the_hub(machine):
    machine.configure(allow_unsandboxed=True)
    wire = Wire(machine.start(), machine.token("robot", "agent"), LATEST, TASKS)
    assert wire.ask("server/discover")["capabilities"]["extensions"] == TASKS["extensions"]
    handle = wire.ask("tools/call", name="task_run", arguments=QUICK | {"goal": "sleep 1; touch x"})
    assert (handle["resultType"], handle["status"], handle["ttlMs"]) == ("task", "working", None)
    machine.crash()
    machine.start()

    def ended(handle):
        return until(lambda: (state := wire.ask("tasks/get", taskId=handle["taskId"]))["status"] != "working" and state)

    done = ended(handle)
    assert (done["status"], done["ttlMs"], done["result"]["structuredContent"]["verdict"]) == (
        "completed",
        None,
        "verified",
    )
    again = wire.ask("tools/call", name="task_reply", arguments={"task_id": handle["taskId"], "message": "More"})
    assert (
        again["taskId"] != handle["taskId"] and wire.ask("tasks/get", taskId=handle["taskId"])["status"] == "completed"
    )
    wire.ask("tasks/cancel", taskId=handle["taskId"])
    assert wire.ask("tasks/get", taskId=again["taskId"])["status"] == "working"
    assert wire.ask("tasks/cancel", taskId=again["taskId"])["resultType"] == "complete"
    assert ended(again)["status"] == "cancelled"
    outsider = Wire(machine, machine.outsider("agent"), LATEST, TASKS)
    unaware = Wire(machine, machine.token("robot", "agent"), LATEST)
    assert [each.ask("tasks/get", taskId=handle["taskId"])["code"] for each in (outsider, unaware)] == [-32602, -32021]


def test_diffs_transcripts_and_receipts_are_resources_in_bounded_pages(desk):
    wire, task = Wire(desk.hub, desk.agent), desk.ended(desk.submit("seq 40000 > x", checks=["test -f x"]))
    diff, transcript, receipt = (each["uri"] for each in wire.ask("resources/list")["resources"])
    assert wire.ask("resources/read", uri=receipt)["contents"][0]["text"] == desk.hub.evidence(task, "receipt")
    assert "steps" in json.loads(wire.ask("resources/read", uri=transcript)["contents"][0]["text"])
    first, pointer = wire.ask("resources/read", uri=diff)["contents"]
    (second,) = wire.ask("resources/read", uri=pointer["uri"])["contents"]
    assert len(first["text"]) == 200_000 and first["text"] + second["text"] == desk.hub.evidence(task, "diff")
    assert Wire(desk.hub, desk.hub.outsider("agent")).ask("resources/read", uri=diff)["code"] == -32002


def test_many_actions_do_not_swell_the_default_toolset(desk):
    actions = {"shop": {f"step{number}": {"command": ["true"], "parameters": VERSION} for number in range(20)}}
    desk.hub.configure(allow_unsandboxed=True, actions=actions)
    wire = Wire(desk.hub, desk.agent)
    tools = wire.ask("tools/list")["tools"]
    assert len(tools) <= 15 and len(json.dumps(tools, separators=(",", ":"))) <= 12_000
    body, accept = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, {"Accept": "application/json"}
    assert len(desk.hub.request("POST", "/mcp?toolsets=actions", body, desk.agent, accept)[1]["result"]["tools"]) == 22


def test_only_the_hubs_own_names_pass_as_host_and_origin(desk):
    desk.declare(settings={"public_url": "https://keryx.example", "allowed_hosts": "Inner.example"})
    expected = [
        ({"Host": "keryx.example", "Origin": "https://keryx.example"}, 200),
        ({"Host": "inner.example:8443"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://localhost:6274"}, 200),
        ({"Host": "elsewhere.example"}, 421),
        ({"Host": "elsewhere.example@localhost"}, 421),
        ({"Origin": "https://keryx.example.elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
    ]
    for headers, status in expected:
        with Wire(desk.hub, desk.agent).open(
            "POST", {"jsonrpc": "2.0", "id": 1, "method": "ping"}, **headers
        ) as response:
            assert response.status_code == status, headers


def test_an_edited_address_counts_from_the_next_request_and_a_broken_edit_changes_nothing(hub):
    def knock():
        with Wire(hub, "no-such-token").open("POST", {}, Host="keryx.example") as response:
            return response.status_code, response.headers.get("WWW-Authenticate", "")

    assert knock() == (421, "")
    hub.configure(public_url="https://keryx.example")
    status, challenge = knock()
    assert status == 401 and 'resource_metadata="https://keryx.example/' in challenge
    (hub.home / "config.toml").write_text("public_url = ")
    assert knock() == (status, challenge)
    hub.configure()
    assert knock() == (421, "")


def test_a_mission_is_submitted_by_task_run_and_steered_by_its_own_toolset(desk):
    wire = Wire(desk.hub, desk.agent)
    second_time = {"id": "a", "goal": "test $KERYX_ATTEMPT = 1 || touch x", "checks": ["test -f x"], "max_attempts": 1}
    arguments = {"goal": "Two tries", "runner": "shell", "tasks": [second_time], "checks": ["test -f x"]}
    jsonschema.validate(arguments, wire.ask("tools/list")["tools"][0]["inputSchema"])
    mission = wire.ask("tools/call", name="task_run", arguments=arguments)["structuredContent"]
    assert (mission["verdict"], mission["tasks"][0]["verdict"]) == ("refuted", "refuted")
    wire.path = "/mcp?toolsets=missions"
    assert not [each for each in wire.ask("tools/list")["tools"] if "budget" in each["name"]]
    why = wire.ask("tools/call", name="task_why", arguments={"task_id": mission["id"]})["structuredContent"]
    assert why["health"] == "red"
    wire.ask("tools/call", name="task_retry", arguments={"task_id": mission["id"], "step": "a"})
    assert desk.ended(mission)["verdict"] == "verified"
