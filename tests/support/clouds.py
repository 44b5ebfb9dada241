"""The scripted model behind the addresses and formats of Bedrock, Vertex AI and Google's token service."""

import base64
import json
import struct
import threading
import urllib.request
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

GOOGLE_TOKEN = "google-access-token-1"


class Cloud(ThreadingHTTPServer):
    """It is also a proxy that leads only to the model. `calls` has the path and headers of each call to the model."""

    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.calls, self.grants = model, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def sent(self, header):
        return [headers.get(header, "") for _, headers in self.calls]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/token":
            self.server.grants.append({name: value for name, (value,) in parse_qs(body.decode()).items()})
            return self.answer(json.dumps({"access_token": GOOGLE_TOKEN, "expires_in": 3_600}).encode())
        self.server.calls.append((self.path, self.headers))
        route = next((each for each in ("/chat/completions", "/responses") if self.path.endswith(each)), "/messages")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            self.server.model.url + route, body
        ) as answer:
            content, kind = answer.read(), answer.headers["Content-Type"]
        if self.path.endswith("/invoke-with-response-stream"):
            events = [line.removeprefix(b"data: ") for line in content.splitlines() if line.startswith(b"data: ")]
            content, kind = b"".join(map(_aws_frame, events)), "application/vnd.amazon.eventstream"
        return self.answer(content, kind)

    def answer(self, content, kind="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        self.send_error(404)

    def log_message(self, *arguments):
        pass


def _aws_frame(event):
    fields = {b":event-type": b"chunk", b":message-type": b"event", b":content-type": b"application/json"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(text)) + text for name, text in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(event).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
