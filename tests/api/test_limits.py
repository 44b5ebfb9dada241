import asyncio
import contextlib
import time

import httpx2
import pytest

from keryx.access.limits import CALLS_AT_ONCE, CHANGES_A_MINUTE, CallerLimits
from keryx.access.tokens import create_token
from keryx.core.errors import TooMany
from keryx.core.principals import Principal
from keryx.tasks.operations import TASK_GET, TASK_RUN
from keryx.tasks.revocation import revoke_tokens
from tests.support.machine import until
from tests.support.mcp_wire import Wire


@contextlib.contextmanager
def client_of(hub, address):
    """From an address of its own, so that its failures count against no other test."""
    with httpx2.Client(base_url=hub.address["url"], transport=httpx2.HTTPTransport(local_address=address)) as client:
        yield client


def test_a_wrong_expired_or_revoked_token_gets_401_and_a_challenge(desk):
    expired = create_token(desk.hub.store, "brief", "agent", desk.project, seconds=0.01)
    revoke_tokens(desk.hub.store, "robot", desk.project)
    time.sleep(0.02)
    metadata = f'resource_metadata="{desk.hub.address["url"]}/.well-known/oauth-protected-resource/mcp"'
    with client_of(desk.hub, "127.0.0.1") as client:
        assert client.post("/mcp").headers["WWW-Authenticate"] == f'Bearer realm="keryx", {metadata}'
        for token in ("kx_wrong", expired, desk.agent):
            answers = [
                client.post(path, headers={"Authorization": f"Bearer {token}"}) for path in ("/mcp", "/v1/tasks")
            ]
            assert [(each.status_code, each.headers["WWW-Authenticate"]) for each in answers] == [
                (401, f'Bearer realm="keryx", error="invalid_token", {metadata}'),
                (401, 'Bearer realm="keryx", error="invalid_token"'),
            ]


@pytest.mark.parametrize(
    ("body", "status"), [(b" " * (3 << 20), 413), (b'{"params": ' + b"[" * 100_000, 400)], ids=["large", "deep"]
)
def test_mcp_refuses_a_body_past_its_limits(desk, body, status):
    assert desk.hub.request("POST", "/mcp", body, desk.agent, {"Accept": "*/*"})[0] == status


def test_a_flood_of_wrong_tokens_or_sign_ins_is_refused_and_a_good_token_is_still_served(desk):
    with client_of(desk.hub, "127.0.0.2") as client:
        statuses = [client.get("/v1/tasks", headers={"Authorization": "Bearer wrong"}).status_code for _ in range(400)]
        assert statuses[0] == 401 and 429 in statuses
        assert client.get("/v1/tasks", headers={"Authorization": f"Bearer {desk.agent}"}).status_code == 200
        statuses = [client.post("/sign-in", data={"token": "wrong"}).status_code for _ in range(15)]
        assert (statuses[0], statuses[-1]) == (401, 429)
        assert client.post("/sign-in", data={"token": desk.first}).status_code == 303


def test_one_principals_flood_leaves_room_and_threads_for_another():
    flooder, other = (Principal(name=name, role="agent", project="p") for name in "ab")
    fairness = CallerLimits()

    async def flood():
        with contextlib.ExitStack() as held, pytest.raises(TooMany, match="at once"):
            slow = [asyncio.create_task(fairness.in_thread(flooder, time.sleep, 1)) for _ in range(200)]
            await asyncio.sleep(0)
            assert await fairness.in_thread(other, lambda: sum(each.done() for each in slow)) < 20
            for _ in range(CALLS_AT_ONCE + 1):
                held.enter_context(fairness.admit(flooder, TASK_GET))
        with pytest.raises(TooMany, match="changes"):
            for _ in range(2 * CHANGES_A_MINUTE):
                with fairness.admit(flooder, TASK_RUN):
                    pass
        with fairness.admit(other, TASK_RUN), fairness.admit(flooder, TASK_GET):
            pass

    asyncio.run(flood())


def test_a_request_with_too_many_values_is_refused_before_they_are_validated(desk):
    crowded = {"goal": "x", "checks": [{}] * 20_000}
    status, answer = desk.hub.request("POST", "/v1/tasks", crowded, desk.agent)
    assert (status, "20,000 values" in answer["error"]["message"]) == (413, True)
    assert "20,000 values" in str(Wire(desk.hub, desk.agent).ask("tools/call", name="task_run", arguments=crowded))


def test_messages_to_an_sse_stream_that_nobody_reads_are_refused(desk):
    task = desk.ended(desk.submit("seq 150000 > numbers"))
    bearer = {"Authorization": f"Bearer {desk.agent}"}
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    large = {"name": "task_evidence", "arguments": {"task_id": task["id"], "limit": 1_000_000}}
    with client_of(desk.hub, "127.0.0.1") as client, client.stream("GET", "/sse", headers=bearer) as stream:
        lines = stream.iter_lines()
        path = next(line for line in lines if line.startswith("data:")).removeprefix("data: ")

        def post(method, params):
            message = {"jsonrpc": "2.0", "id": time.monotonic_ns(), "method": method, "params": params}
            return client.post(path, json=message, headers=bearer).status_code

        assert post("initialize", hello) == 202
        until(lambda: post("tools/call", large) == 429)
