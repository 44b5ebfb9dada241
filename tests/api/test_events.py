import itertools
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from keryx.tasks.revocation import revoke_tokens
from tests.support.mcp_wire import Wire, events_of


def read(desk, query=""):
    status, page = desk.hub.request("GET", f"/v1/events?{query}", token=desk.agent)
    assert status == 200, page
    return page


def stream(desk, query="", **headers):
    headers["Authorization"] = f"Bearer {desk.agent}"
    return httpx2.stream(
        "GET", f"{desk.hub.address['url']}/v1/events/stream?{query}", headers=headers, timeout=60, trust_env=False
    )


def websocket(desk, query="", token=None, **options):
    url = desk.hub.address["url"].replace("http", "ws") + f"/events/ws?{query}"
    return connect(url, additional_headers={"Authorization": f"Bearer {token or desk.agent}"}, proxy=None, **options)


def test_a_cursor_neither_skips_nor_repeats_while_many_write(desk):
    outsider, seen, cursor = desk.hub.outsider("agent"), [], 0
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(desk.propose, token=token) for token in [desk.agent, outsider] * 30]
        while len(seen) < 30:
            page = read(desk, f"after={cursor}&limit=7&kind=action.waiting&wait_seconds=30")
            seen, cursor = seen + page["events"], page["cursor"]
    assert sorted(each["action_id"] for each in seen) == sorted(each.result()["id"] for each in writes[::2])
    assert [each["seq"] for each in seen] == sorted(each["seq"] for each in seen)
    assert read(desk, f"after={cursor}&kind=action.waiting")["events"] == read(desk, "after=-1")["events"] == []
    assert desk.hub.request("GET", "/v1/events?after=999999999", token=desk.agent)[0] == 409


def test_every_door_gives_the_same_filtered_events(desk):
    desk.submit("true")
    task = desk.submit("sleep 0.5")
    query = f"task_id={task['id']}&kind=attempt.*,task.finished"
    with stream(desk, query) as response, websocket(desk, query) as socket_:
        live = [event for _, event in itertools.islice((each for each in events_of(response) if each[1]), 3)]
        assert [json.loads(socket_.recv()) for _ in live] == live
    assert [each["kind"] for each in live] == ["attempt.started", "attempt.completed", "task.finished"]
    arguments = {"task_id": task["id"], "kind": "attempt.*,task.finished"}
    assert (
        Wire(desk.hub, desk.agent).ask("tools/call", name="events_read", arguments=arguments)["structuredContent"][
            "events"
        ]
        == live
    )
    with stream(desk, query, **{"Last-Event-ID": str(live[0]["seq"])}) as response:
        assert next(events_of(response)) == (str(live[1]["seq"]), live[1])


def test_a_stream_needs_a_token_and_ends_when_that_is_revoked(desk):
    for options, status in [({"token": "kx_wrong"}, 401), ({"origin": "https://elsewhere.example"}, 403)]:
        with pytest.raises(InvalidStatus, match=str(status)):
            websocket(desk, **options)
    with websocket(desk, "after=-1&kind=action.*") as socket_:
        revoke_tokens(desk.hub.store, "robot", desk.project)
        desk.propose(token=desk.second)
        with pytest.raises(ConnectionClosedError, match="unauthenticated"):
            socket_.recv()


def test_a_reader_that_does_not_read_stalls_nobody_and_loses_nothing(desk):
    with desk.hub.store.write() as transaction:  # far more than the sockets' buffers take
        for number in range(600):
            transaction.record("test.filler", desk.project, "robot", {"number": number, "filler": "x " * 10_000})
    with socket.socket() as idle, stream(desk, "kind=test.*&limit=20") as slow:
        idle.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
        idle.connect(("127.0.0.1", urlsplit(desk.hub.address["url"]).port))
        idle.sendall(
            f"GET /v1/events/stream HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {desk.agent}\r\n\r\n".encode()
        )
        assert desk.ended(desk.submit("touch x", checks=["test -f x"]))["verdict"] == "verified"
        assert [event["data"]["number"] for _, event in itertools.islice(events_of(slow), 600)] == list(range(600))


def test_a_stream_from_now_says_where_it_began(desk):
    with stream(desk, "after=-1&kind=action.waiting") as response, websocket(desk, "after=-1") as socket_:
        cursors = [next(events_of(response))[0], socket_.response.headers["Keryx-Cursor"]]
    missed = desk.propose()
    for cursor in cursors:
        assert [each["action_id"] for each in read(desk, f"after={cursor}&kind=action.waiting")["events"]] == [
            missed["id"]
        ]
