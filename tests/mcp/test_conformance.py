"""The scenarios of @modelcontextprotocol/conformance that need no fixture tools, behind a proxy that adds a token."""

import contextlib
import socket
import socketserver
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

from tests.support import ROOT

MODULES = ROOT / ".tools/conformance/node_modules"
SCENARIOS = {
    "2025-11-25": ["server-initialize", "ping", "tools-list", "resources-list"],
    "2026-07-28": ["tools-list", "resources-list", "sep-2164-resource-not-found", "http-header-validation"],
}
for scenarios in SCENARIOS.values():
    scenarios.append("dns-rebinding-protection")
SCENARIOS["2026-07-28"].append("server-sse-multiple-streams")


class AddToken(socketserver.BaseRequestHandler):
    """Works on bytes, so that the hub sees each header as it was sent."""

    def handle(self):
        with socket.create_connection(self.server.hub) as hub:
            threading.Thread(target=self.pass_back, args=[hub], daemon=True).start()
            with contextlib.suppress(OSError):
                while chunk := self.request.recv(1 << 16):
                    hub.sendall(chunk.replace(b" HTTP/1.1\r\n", b" HTTP/1.1\r\n" + self.server.header, 1))

    def pass_back(self, hub):
        with contextlib.suppress(OSError):
            while chunk := hub.recv(1 << 16):
                self.request.sendall(chunk)
            self.request.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(desk):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), AddToken) as server:
        server.daemon_threads = True
        server.hub = ("127.0.0.1", urlsplit(desk.hub.address["url"]).port)
        server.header = f"Authorization: Bearer {desk.agent}\r\n".encode()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}/mcp"
        server.shutdown()


@pytest.mark.needs(str(MODULES / "node/bin/node"))
@pytest.mark.parametrize(
    ("version", "scenario"), [(version, each) for version in SCENARIOS for each in SCENARIOS[version]]
)
def test_a_general_scenario_passes(proxy, tmp_path, version, scenario):
    argv = [MODULES / "node/bin/node", MODULES / ".bin/conformance", "server", "--url", proxy]
    done = subprocess.run(
        [*argv, "--scenario", scenario, "--spec-version", version], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and " 0 failed" in done.stdout and "Passed: 0/" not in done.stdout, (
        done.stdout + done.stderr
    )
