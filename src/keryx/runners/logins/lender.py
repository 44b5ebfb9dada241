"""Carrying out a loan for one process of an agent."""

import contextlib
import hmac
import json
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

from keryx.core.errors import KeryxError
from keryx.core.files import write_atomically
from keryx.core.redaction import Redactor
from keryx.runners.logins.clouds import GOOGLE_FILE
from keryx.runners.logins.loan import FOLDER_VARIABLE, Loan
from keryx.runners.logins.source import Credential, CredentialSource
from keryx.sandbox.launch import Mount

_JUST_FETCHED_SECONDS = 30
"""An agent would run its helper as it starts. The run at submission stands in for that if it is this recent."""
_CHECK_SECONDS = 0.25
_RETRY_SECONDS = 30
_log = logging.getLogger(__name__)
_MAX_REQUEST_BYTES = 16 << 10


class Lender:
    """Writes a loan's files, and keeps its credentials fresh until it is closed."""

    def __init__(self, loan: Loan, folder: Path, redactor: Redactor, *, isolated: bool) -> None:
        """`folder` is new. A sandboxed agent can only read it, through `mounts`."""
        self._loan, self._folder, self._redactor = loan, folder, redactor
        self._seen_at = Path("/run/keryx/lent") if isolated else folder
        self._due = dict.fromkeys(loan.renewed_files, 0.0)
        self._closed, self._is_refused = threading.Event(), threading.Event()
        self._close_server: Callable[[], None] | None = None
        self.endpoints = loan.endpoints
        self.env = {name: str(self._seen_at / file) for name, file in loan.path_variables.items()}
        """These go after the runner's own `env`, which may name the files that they stand in for."""
        self.mounts: list[Mount] = []
        if loan.files or loan.renewed_files or loan.google:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.env[FOLDER_VARIABLE] = str(self._seen_at)
            self.mounts.append(Mount(folder, self._seen_at))
        for name, content in loan.files.items():
            self._write(name, content)
        for name, source in loan.renewed_files.items():
            with contextlib.suppress(*() if source.is_needed else (KeryxError,)):
                self._renew(name, min(_JUST_FETCHED_SECONDS, source.renew_seconds))
        if loan.google:
            self._serve_tokens(loan.google)
        if loan.renewed_files:
            threading.Thread(target=self._keep_fresh, name="keryx-renewal", daemon=True).start()

    def renew_now(self) -> None:
        """Fetch the credentials again, because the model's provider has refused one."""
        self._is_refused.set()

    def close(self) -> None:
        if self._close_server and not self._closed.is_set():
            self._close_server()
        self._closed.set()

    def _write(self, name: str, content: str) -> None:
        write_atomically(self._folder / name, content.encode())

    def _credential(self, source: CredentialSource, max_age: float) -> Credential:
        credential = source.credential(max_age)
        self._redactor.learn(credential.secrets)
        return credential

    def _renew(self, name: str, max_age: float) -> None:
        source = self._loan.renewed_files[name]
        credential = self._credential(source, max_age)
        self._write(name, credential.content)
        self._due[name] = credential.fetched_at + source.renewal_age(credential)

    def _keep_fresh(self) -> None:
        """Renew each credential when it is due. After a failure the old one stays, since it may still be good."""
        while not self._closed.wait(_CHECK_SECONDS):
            if is_refused := self._is_refused.is_set():
                self._is_refused.clear()
            for name in [name for name, due in self._due.items() if is_refused or due <= time.time()]:
                try:
                    self._renew(name, _CHECK_SECONDS)
                except (KeryxError, OSError) as error:
                    self._due[name] = time.time() + _RETRY_SECONDS
                    if not self._closed.is_set():
                        _log.warning("%s", self._redactor.text(str(error)))

    def _serve_tokens(self, source: CredentialSource) -> None:
        server = TokenServer(lambda: self._credential(source, source.renewal_age(source.credential())))
        self._close_server = server.close
        self._redactor.learn([server.password])
        self._write("google-password", server.password)
        quota_project = self._loan.variables.get("GOOGLE_CLOUD_QUOTA_PROJECT")
        self._write(GOOGLE_FILE, server.login(self._seen_at / "google-password", quota_project))
        self.endpoints += (server.url,)
        variables = os.environ | self._loan.variables
        direct = ",".join(filter(None, [variables.get("no_proxy") or variables.get("NO_PROXY"), "127.0.0.1"]))
        self.env |= {"NO_PROXY": direct, "no_proxy": direct}


class TokenServer(ThreadingHTTPServer):
    def __init__(self, token: Callable[[], Credential]) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.token, self.password = token, secrets.token_urlsafe()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.1,), name="keryx-tokens", daemon=True).start()

    def login(self, password_file: Path, quota_project: str | None) -> str:
        """Return application default credentials that lead to this server."""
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
