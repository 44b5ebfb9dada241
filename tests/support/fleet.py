"""Satellites: real ones, one that a test plays itself, and a line to the hub that can be cut."""

import contextlib
import gzip
import hashlib
import json
import secrets
import socket
import subprocess
import threading
import uuid
from urllib.parse import urlencode, urlsplit

from keryx.db.schema import leases
from tests.support.machine import KERYX, Machine, until


class Satellite(Machine):
    """`keryx satellite` on a machine of its own. It has the runners `shell` and `host`."""

    has_hub = False

    def __init__(self, root, name, token, prefix=()):
        root.mkdir()
        super().__init__(root)
        self.name, self.log, self.process, self._prefix = name, root / "satellite.log", None, prefix
        self.env["KERYX_TOKEN"] = token

    def launch(self, *arguments):
        """Without arguments, as the last time."""
        self.arguments = arguments or self.arguments
        argv = [*self._prefix, KERYX, "satellite", *map(str, self.arguments)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(argv, env=self.env, cwd=self.root, stdout=log, stderr=log)
        return self

    def connected(self):
        until(lambda: "Connected" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def crash(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Fleet:
    """The satellites of one project of a hub."""

    def __init__(self, desk, folder):
        self.desk, self.hub, self.folder, self.members = desk, desk.hub, folder, []
        self.admin = self.hub.token("boss", "admin", desk.project)

    def token(self, name):
        return self.hub.token(name, "satellite", self.desk.project)

    def make(self, name, authority=None):
        self.members.append(satellite := Satellite(self.folder / name, name, self.token(name)))
        if authority:
            self.authorise(name, authority)
        return satellite

    def add(self, name, *arguments, authority=None, url=None):
        return self.make(name, authority).launch("--hub", url or self.hub.address["url"], *arguments).connected()

    def play(self, name, authority=None, **offer):
        player = Player(self.hub, name, self.token(name), **offer)
        if authority:
            self.authorise(name, authority)
        assert player.poll()["name"] == name
        return player

    def authorise(self, name, authority):
        status, row = self.hub.request("POST", f"/v1/satellites/{name}/authority", {"authority": authority}, self.admin)
        assert status == 200, row

    def listing(self, task=None):
        return self.hub.request("GET", "/v1/satellites" + (f"?task_id={task['id']}" if task else ""), token=self.admin)[
            1
        ]

    def close(self):
        for satellite in self.members:
            satellite.crash()


class Player:
    """A satellite's side of the protocol, with none of its honesty."""

    def __init__(self, hub, name, token, labels=(), capacity=1, runners=None):
        self.hub, self.name, self.token = hub, name, token
        runner = {"kind": "command", "isolated": True, "acts_outside": False, "is_observed": False}
        runner |= {"rest_after": 1_000, "rest_seconds": 30}
        runners = {name: runner | changes for name, changes in (runners or {"shell": {}}).items()}
        self.offer = {"version": "0", "runners": runners, "labels": labels, "capacity": capacity}
        self.instance, self.running = {"home": uuid.uuid4().hex, "life": 1}, []

    def send(self, route, **body):
        return self.hub.request("POST", f"/v1/leases{route}", body, self.token)

    def poll(self, wait=False):
        return self.send("", instance=self.instance, offer=self.offer, running=self.running, wait=wait)[1]

    def take(self):
        """The next lease's number and its order."""
        return self.start(until(lambda: self.poll()["offered"])[0])

    def start(self, fence):
        self.agent_token = f"kx_lease-{fence}-{secrets.token_urlsafe(32)}"
        status, order = self.send(f"/{fence}/start", instance=self.instance, token_sha256=sha256(self.agent_token))
        assert status == 200, order
        self.running.append(fence)
        return fence, order

    def note(self, fence, first, *calls):
        notes = [{"kind": "call", "text": (text := json.dumps(call)), "sha256": sha256(text)} for call in calls]
        return self.send(f"/{fence}/notes", first=first, notes=notes)

    def upload(self, fence, tree, body, **changes):
        query = urlencode({"tree": tree, "sha256": sha256(body), "size": len(body), **changes})
        return self.hub.request("PUT", f"/v1/leases/{fence}/snapshot?{query}", body, self.token)

    def end(self, fence, result, **changes):
        return self.send(f"/{fence}/end", **{"outcome": "completed", "result": result, "notes": 0, **changes})


def expiry_of(hub, *fences):
    """When each lease runs out, or None if it is over."""
    with hub.store.read() as reader:
        found = {row.fence: row.expires_at for row in reader.connection.execute(leases.select())}
    return [found.get(each) for each in fences]


def sha256(content):
    return hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()


def blob_id(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def increment(files, modes=None):
    """Written by hand, so that it can say what no snapshot could."""
    listing = {path: [(modes or {}).get(path, "100644"), blob_id(content)] for path, content in files.items()}
    bodies = [b"%s blob %d\n%s\n" % (blob_id(each).encode(), len(each), each) for each in dict.fromkeys(files.values())]
    return gzip.compress(json.dumps(listing).encode() + b"\n" + b"".join(bodies))


class Cable:
    """A TCP line to a server. While it is cut, bytes wait, as they would for a lost route."""

    def __init__(self, url, tls=None):
        self._far, self._tls = (urlsplit(url).hostname, urlsplit(url).port), tls
        self._listener, self._whole = socket.create_server(("127.0.0.1", 0)), threading.Event()
        self.port = self._listener.getsockname()[1]
        self.url, self.sent, self.received = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}", 0, 0
        self.loses_answer_to = None
        """The next request with these bytes in it arrives, and its connection breaks."""
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._whole.clear()

    def mend(self):
        self._whole.set()

    def _accept(self):
        while True:
            threading.Thread(target=self._join, args=(self._listener.accept()[0],), daemon=True).start()

    def _join(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection(self._far) as far:
            near = self._tls.wrap_socket(near, server_side=True) if self._tls else near
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_lost = threading.Event()
            threading.Thread(target=self._ask, args=(near, far, is_lost), daemon=True).start()
            while (data := far.recv(1 << 16)) and self._whole.wait() and not is_lost.is_set():
                self.received += len(data)
                near.sendall(data)
            near.shutdown(socket.SHUT_RDWR)

    def _ask(self, near, far, is_lost):
        with contextlib.suppress(OSError):
            while (data := near.recv(1 << 16)) and self._whole.wait():
                if self.loses_answer_to and self.loses_answer_to in data:
                    self.loses_answer_to = None
                    is_lost.set()
                self.sent += len(data)
                far.sendall(data)
            far.shutdown(socket.SHUT_WR)
