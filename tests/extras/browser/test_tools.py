import base64
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.gate import Receiver
from tests.support.machine import until
from tests.support.mcp_wire import Wire, twice_at_once

pytestmark = pytest.mark.needs("chromium")

FORM = """<title>Shop</title><label>Name <input id=name></label><p hidden>unseen</p>
<button onclick="out.textContent = 'Hello ' + document.querySelector('#name').value">Greet</button><p id=out></p>"""
LEAKS = """<img src=OTHER/img><img src=/away><iframe src=OTHER/frame></iframe><link rel=prefetch href=OTHER/pre>
<script src=OTHER/script></script><script>
new WebSocket("OTHER/ws".replace("http", "ws")); navigator.sendBeacon("OTHER/beacon");
new Worker(URL.createObjectURL(new Blob(["fetch('OTHER/worker')"])));
const peer = new RTCPeerConnection({iceServers: [{urls: "stun:127.0.0.1:UDP"}]});
peer.createDataChannel("c"); peer.setLocalDescription();
const gathered = new Promise(done => { peer.onicecandidate = e => e.candidate || done(); setTimeout(done, 3000); });
Promise.allSettled([fetch("OTHER/fetch"), fetch("/away"), gathered]).then(() => document.body.append("all tried"));
</script>"""


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Pages)
        self.other, self.host = Receiver(), f"127.0.0.1:{self.server_port}"
        self.udp = socket.socket(type=socket.SOCK_DGRAM)
        self.udp.bind(("127.0.0.1", 0))
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        self.send_response(302 if self.path == "/away" else 200)
        self.send_header("Location", site.other.url + "/redirected")
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        page = LEAKS if self.path == "/leaks" else FORM
        self.wfile.write(page.replace("OTHER", site.other.url).replace("UDP", str(site.udp.getsockname()[1])).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(desk):
    site = Site()
    desk.declare(settings={"browser": {"allowed_hosts": [site.host]}})
    yield site
    while not use(desk, "close")["isError"]:
        pass


def use(desk, tool, token=None, **arguments):
    wire = Wire(desk.hub, token or desk.agent)
    wire.path = "/mcp?toolsets=browser"
    result = wire.ask("tools/call", name=f"browser_{tool}", arguments=arguments)
    return result | result.get("structuredContent", {})


def test_a_page_is_filled_in_read_and_pictured_and_each_step_is_journalled(desk, site):
    use(desk, "start")
    assert use(desk, "navigate", url=f"http://{site.host}/")["title"] == "Shop"
    use(desk, "type", selector="role=textbox", text="Zoë <b>")
    use(desk, "click", selector="text=Greet")
    read = use(desk, "read")
    assert "Hello Zoë <b>" in read["text"] and "unseen" not in read["text"] and 'button "Greet"' in read["outline"]
    assert base64.b64decode(use(desk, "screenshot")["content"][1]["data"]).startswith(b"\x89PNG")
    assert use(desk, "click", selector="###")["isError"]
    assert use(desk, "read", token=desk.first)["isError"]
    use(desk, "close")
    assert "browser_start" in str(use(desk, "read"))
    events = desk.hub.request("GET", "/v1/events?kind=browser.*", token=desk.first)[1]["events"]
    assert [each["data"].get("step") for each in events][1:6] == ["navigate", "type", "click", "read", "screenshot"]
    assert "Zo" not in str(events)


def test_a_call_that_is_sent_twice_at_once_acts_once(desk, site):
    wire = Wire(desk.hub, desk.agent)
    wire.path = "/mcp?toolsets=browser"
    first, second = twice_at_once(wire, "browser_start")
    assert second == first | {"repeated": True}
    assert [use(desk, "close")["isError"] for _ in range(2)] == [False, True]


def test_nothing_reaches_another_host_by_address_redirect_or_subrequest(desk, site):
    use(desk, "start")
    for url in (site.other.url, f"http://{site.host}/away", f"http://localhost:{site.server_port}/"):
        assert "not allowed" in use(desk, "navigate", url=url)["error"]
    assert "only http" in use(desk, "navigate", url="file:///etc/hostname")["error"]
    assert use(desk, "navigate", url=f"http://{site.host}/leaks")["blocked"] == [site.other.url.removeprefix("http://")]
    until(lambda: "all tried" in use(desk, "read")["text"])
    assert site.other.requests == []
    with pytest.raises(BlockingIOError):
        site.udp.recv(100, socket.MSG_DONTWAIT)

    desk.declare(settings={"browser": {"allowed_hosts": ["127.0.0.1"]}})
    assert "has changed" in str(use(desk, "read"))
    use(desk, "start")
    use(desk, "navigate", url=f"http://{site.host}/leaks")
    tried = {"/img", "/redirected", "/frame", "/script", "/ws", "/beacon", "/worker", "/fetch"}
    until(lambda: tried <= {each.path for each in site.other.requests})


def test_it_is_off_by_default_and_closed_to_viewers_and_other_projects(desk):
    assert "allowed_hosts" in str(use(desk, "start"))
    desk.declare(settings={"browser": {"allowed_hosts": ["localhost"], "projects": ["other"]}})
    assert "not among `projects`" in str(use(desk, "start"))
    assert "may not call" in str(use(desk, "start", token=desk.hub.token("looker", "viewer", "other")))
