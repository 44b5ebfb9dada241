"""A token exchange (RFC 8693) on loopback, from which one agent's Google library gets its access tokens."""

import hmac
import json
import secrets
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

from keryx.logins._source import Credential
from keryx.model.errors import KeryxError

_MAX_REQUEST_BYTES = 16 << 10


class TokenServer(ThreadingHTTPServer):
    def __init__(self, token: Callable[[], Credential]) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.token, self.password = token, secrets.token_urlsafe()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.1,), name="keryx-tokens", daemon=True).start()

    def login(self, password_file: Path, quota_project: str | None) -> str:
        """Application default credentials that lead here."""
        return json.dumps({
            "type": "external_account",
            "audience": "keryx",
            "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "token_url": f"{self.url}/token",
            "credential_source": {"file": str(password_file)},
            **({"quota_project_id": quota_project} if quota_project else {}),
        })  # fmt: skip

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Exchange(BaseHTTPRequestHandler):
    server: TokenServer
    timeout = 10

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        body = self.rfile.read(min(int(length), _MAX_REQUEST_BYTES)) if length.isdecimal() else b""
        given = parse_qs(body.decode(errors="replace")).get("subject_token", [""])[0]
        if not hmac.compare_digest(given.encode(), self.server.password.encode()):
            return self._answer(401, {"error": "invalid_client"})
        try:
            token = self.server.token()
        except KeryxError as error:
            return self._answer(400, {"error": "invalid_grant", "error_description": str(error)})
        seconds = int(token.expires_at - time.time())
        return self._answer(200, {"access_token": token.content, "token_type": "Bearer", "expires_in": seconds})

    def _answer(self, status: int, document: dict[str, str | int]) -> None:
        content = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not logged."""
