import socket
import struct
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, UDPServer

import pytest

from tests.support.network import Network

_NAMES = {b"\3www\4test\0": "11.0.0.1", b"\3git\4corp\4test\0": "10.9.0.1", b"\5other\4test\0": "10.9.0.2"}


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"reached\n" * (1_000_000 if self.path == "/large" else 1))

    def log_message(self, *_):
        pass


class _Lookup(BaseRequestHandler):
    def handle(self):
        query, server = self.request
        name = query[12 : query.index(b"\0", 12) + 1]
        question = query[12 : 16 + len(name)]
        address = _NAMES.get(name) if question.endswith(b"\0\1\0\1") else None
        record = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(address) if address else b""
        header = query[:2] + struct.pack("!5H", 0x8180 if name in _NAMES else 0x8183, 1, bool(address), 0, 0)
        server.sendto(header + question + record, self.client_address)


class _Web(ThreadingHTTPServer):
    address_family = socket.AF_INET6  # and IPv4
    request_queue_size = 128


@pytest.fixture
def world(_needed_programs, monkeypatch):
    """A namespace that leads nowhere, in which one server answers on port 8000 of every address.

    11.0.0.0/24 and 2a00::/64 play the internet, and 10.9.0.0/24 and fd09::/64 a private network.
    """
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("keryx.sandbox.network.names.name_servers", lambda: ["127.0.0.1"])
    with Network():
        for subnet in ("11.0.0.0/24", "2a00::/64", "10.9.0.0/24", "fd09::/64"):
            subprocess.run(["ip", "route", "add", "local", subnet, "dev", "lo"], check=True)
        with _Web(("::", 8000), _Page) as web, UDPServer(("127.0.0.1", 53), _Lookup) as names:
            for server in (web, names):
                threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            yield
            web.shutdown()
            names.shutdown()
