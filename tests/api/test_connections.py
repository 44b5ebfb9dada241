import json
import select
import socket
import time
from urllib.parse import urlsplit

from websockets.sync.client import connect

from keryx.app.serve import HEADER_SECONDS


def opened(hub, first_bytes=""):
    connection = socket.create_connection(("127.0.0.1", urlsplit(hub.address["url"]).port), timeout=30)
    connection.sendall(first_bytes.encode())
    return connection


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""])


def is_closed(connection):
    try:
        while select.select([connection], [], [], 0)[0]:
            if not connection.recv(1 << 16):
                return True
    except ConnectionError:
        return True
    return False


def read_until(connection, text):
    seen = b""
    while text.encode() not in seen:
        seen += (more := connection.recv(1 << 16))
        assert more, seen


def test_a_connection_that_stalls_is_closed_and_one_that_is_being_answered_is_not(desk):
    hub, bearer, action = desk.hub, f"Authorization: Bearer {desk.agent}", desk.propose()
    unfinished = "GET /healthz HTTP/1.1\r\nX-Slow: "
    silent = opened(hub)
    trickling = {
        "headers": opened(hub, unfinished),
        "the second request's headers": opened(hub, head("GET /healthz") + unfinished),
        "a body after its refusal": opened(hub, head("POST /v1/tasks", "Content-Length: 1000000")),
    }
    body = json.dumps({"action": {"target_system": "shop", "operation": "deploy", "parameters": {"version": "slow"}}})
    upload = opened(hub, head("POST /v1/actions", bearer, f"Content-Length: {len(body)}") + body[:-1])
    long_poll = opened(hub, head(f"GET /v1/actions/{action['id']}?wait_seconds=50", bearer))
    stream = opened(hub, head("GET /v1/events/stream?after=-1&kind=action.rejected", bearer))
    url = hub.address["url"].replace("http", "ws") + "/events/ws?after=-1&kind=action.rejected"
    with connect(url, additional_headers={"Authorization": f"Bearer {desk.agent}"}, proxy=None) as websocket:
        began = time.monotonic()
        while trickling or time.monotonic() - began < HEADER_SECONDS + 1:
            assert time.monotonic() - began < 2 * HEADER_SECONDS, f"still open: {list(trickling)}"
            trickling = {name: each for name, each in trickling.items() if not is_closed(each)}
            for each in trickling.values():
                each.send(b"x")
            time.sleep(0.5)
        assert is_closed(silent)

        upload.sendall(body[-1].encode())
        read_until(upload, "202 Accepted")
        desk.decide(action, "reject")
        read_until(long_poll, '"rejected"')
        read_until(stream, "action.rejected")
        assert json.loads(websocket.recv(30))["action_id"] == action["id"]
