import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest


class Server:
    """A forge on the loopback address. `routes` maps a method and a path to a function of the query and the body."""

    def __init__(self):
        self.routes, self.requests = {}, []
        routes, requests = self.routes, self.requests

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                target = urlsplit(self.path)
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
                requests.append((self.command, target.path, self.headers["Authorization"]))
                route = routes.get((self.command, target.path), lambda *_: (404, {"message": "Not Found"}))
                if answer := route(dict(parse_qsl(target.query)), body):  # None drops the connection
                    self.send_response(answer[0])
                    for name, value in dict(*answer[2:]).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(json.dumps(answer[1]).encode())

            do_GET = do_POST = do_PUT = do_PATCH = answer

            def log_message(self, *_):
                pass

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.http.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def answers(self, method, path, *answer):
        self.routes[method, path] = lambda *_: answer

    def lists(self, path, items):
        """Serve a list in pages of two."""
        self.routes["GET", path] = lambda query, _: (200, items[2 * int(query["page"]) - 2 :][:2])


@pytest.fixture
def server():
    server = Server()
    yield server
    server.http.shutdown()
    server.http.server_close()


@pytest.fixture
def anonymous(tmp_path):
    """The environment of a user with no login, whose gh, glab and ssh know nothing."""
    (tmp_path / "bin").mkdir()
    for name in ("gh", "glab", "ssh"):
        (tmp_path / "bin" / name).write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "bin" / name).chmod(0o755)
    return {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}


@pytest.fixture
def program(anonymous, tmp_path):
    return lambda name, script: (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
