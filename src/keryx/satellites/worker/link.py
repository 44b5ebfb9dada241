"""A satellite's connection to its hubs, and the loopback address at which its agents reach the gate."""

import contextlib
import http.client
import json
import re
import shutil
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import urlencode, urlsplit

from keryx.core.errors import HubLost, InvalidInput, KeryxError, error_from
from keryx.core.operations import MAX_REQUEST_BYTES, MAX_WAIT_SECONDS, Operation
from keryx.core.records import Record, is_loopback
from keryx.satellites.operations import SNAPSHOT_PATH, ResultQuery, SnapshotQuery

Out = TypeVar("Out", bound=Record)
_URL = re.compile(r"https?://([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/[!-~]*)?", re.ASCII)
_TRANSFER_SECONDS = 900
"""The hub packs or checks a large snapshot before it answers."""
_PASSED_ON = ("authorization", "content-type", "accept", "mcp-")


class NotSent(HubLost):
    """No connection was made, so the hub has not seen the request."""


class Link:
    def __init__(self, urls: Sequence[str], token: str, *, private_network: bool, ca_file: Path | None) -> None:
        self._urls = [_checked(url.strip().rstrip("/"), private_network) for url in urls]
        if not re.fullmatch(r"[!-~]+", token):
            raise InvalidInput("the token holds a space or another character that no token has")
        try:
            self._tls = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise InvalidInput(f"cannot read certificates from {ca_file}: {error.strerror}") from None
        self.token, self.url = token, self._urls[0]
        self.lease_seconds = 60.0
        """The hub's, once it has said."""
        self._kept: tuple[str, http.client.HTTPConnection] | None = None

    def call(self, operation: Operation[Out], request: Record, seconds: float = 0, *, keep: bool = False) -> Out:
        """Call an operation. `seconds` is how long the hub may rightly take.

        `keep` is for one thread's calls that follow each other at once and may be repeated. They share a connection.
        """
        body = request.model_dump(mode="json", exclude_defaults=True)
        path = (operation.path or "").format(fence=body.pop("fence", ""))
        with self._own("POST", path, json.dumps(body).encode(), seconds, keep=keep) as response:
            try:
                return operation.output.model_validate_json(response.read())
            except ValueError:
                raise HubLost(f"what answers at {self.url} is not a hub of this release") from None

    def download(self, query: SnapshotQuery, to: IO[bytes]) -> None:
        to.seek(0)
        to.truncate()
        with self._own("GET", _path_of(query), None, _TRANSFER_SECONDS) as response:
            shutil.copyfileobj(response, to)
            if response.length:
                raise ConnectionError("the snapshot was cut short")
        to.seek(0)

    def upload(self, query: ResultQuery, file: IO[bytes]) -> None:
        file.seek(0)
        with self._own("PUT", _path_of(query), file, _TRANSFER_SECONDS, {"Content-Length": str(query.size)}):
            pass

    @contextlib.contextmanager
    def _own(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | None,
        seconds: float,
        more: Mapping[str, str] = {},
        *,
        keep: bool = False,
    ) -> Iterator[http.client.HTTPResponse]:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json", **more}
        with self.request(method, path, body, headers, seconds, keep=keep) as response:
            if response.status >= 300:
                error = error_from(response)
                raise HubLost(str(error)) if response.status in (429, 503) else error
            yield response

    @contextlib.contextmanager
    def request(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | None,
        headers: Mapping[str, str],
        seconds: float,
        *,
        keep: bool = False,
    ) -> Iterator[http.client.HTTPResponse]:
        """Send a request. After a failure, the next request goes to the next hub."""
        url, allowance = self.url, max(2.0, self.lease_seconds / 6)
        connection = (self._take_kept(url) if keep else None) or self._new_connection(url, allowance)
        failure: type[KeryxError] = NotSent
        try:
            if connection.sock is None:
                connection.connect()
            failure = HubLost
            _notice_cuts(connection.sock, allowance)
            connection.sock.settimeout(seconds + max(allowance, self.lease_seconds / 3))
            connection.request(method, urlsplit(url).path + path, body, dict(headers))
            yield connection.getresponse()
            if keep:
                self._kept = url, connection
        except ssl.SSLCertVerificationError as error:
            self._pass_over(url)
            raise Untrusted(
                f"the certificate of {url} is not trusted ({error.verify_message}); see --ca-file"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            self._pass_over(url)
            raise failure(f"no answer from the hub at {url} ({error})") from None
        except HubLost:
            self._pass_over(url)
            raise
        finally:
            if self._kept != (url, connection):
                connection.close()

    def _new_connection(self, url: str, seconds: float) -> http.client.HTTPConnection:
        hub = urlsplit(url)
        if hub.scheme == "https":
            return http.client.HTTPSConnection(hub.netloc, timeout=seconds, context=self._tls, blocksize=1 << 16)
        return http.client.HTTPConnection(hub.netloc, timeout=seconds, blocksize=1 << 16)

    def _take_kept(self, url: str) -> http.client.HTTPConnection | None:
        kept, self._kept = self._kept, None
        if kept and kept[0] != url:
            kept[1].close()
        return kept[1] if kept and kept[0] == url else None

    def _pass_over(self, url: str) -> None:
        if self.url == url:
            self.url = self._urls[(self._urls.index(url) + 1) % len(self._urls)]


class Untrusted(NotSent):
    pass


def _notice_cuts(connection: socket.socket, seconds: float) -> None:
    """Turn on TCP keepalive, so that a long request still ends soon when the network has gone."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    settings = {"TCP_KEEPIDLE": int(seconds), "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": int(seconds * 2_000)}
    for name, value in settings.items():
        if hasattr(socket, name):  # Linux has them all
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _path_of(query: SnapshotQuery | ResultQuery) -> str:
    return f"{SNAPSHOT_PATH.format(fence=query.fence)}?{urlencode(query.model_dump(exclude={'fence'}))}"


def _checked(url: str, private_network: bool) -> str:
    try:
        host, _port = urlsplit(url).hostname, urlsplit(url).port
    except ValueError:
        host = None
    if not (host and _URL.fullmatch(url)):
        raise InvalidInput(f"--hub must be a URL like https://hub.example:7430, not {url[:200]!r}")
    if url.startswith("http:") and not private_network and not is_loopback(host):
        raise InvalidInput(
            f"{url} would carry the token and your code in the clear; use https, or add --private-network if "
            "nobody else can read that network"
        )
    return url


class GateRelay(ThreadingHTTPServer):
    def __init__(self, link: Link, is_of_an_attempt: Callable[[str], bool]) -> None:
        """Start a relay that passes on only requests with the token of an attempt that is running here."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.link, self.is_of_an_attempt = link, is_of_an_attempt
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(3_600,), name="keryx-relay", daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: GateRelay
    timeout = 60

    def do_POST(self) -> None:
        token, size = self.headers.get("Authorization", "").partition(" ")[2], self.headers.get("Content-Length", "0")
        if not size.isdecimal() or int(size) > MAX_REQUEST_BYTES:
            return self._refuse(413, "too_large", f"the request is past the limit of {MAX_REQUEST_BYTES >> 20} MiB")
        body = self.rfile.read(int(size)) or None
        headers = {name: value for name, value in self.headers.items() if name.lower().startswith(_PASSED_ON)}
        while self.server.is_of_an_attempt(token):
            try:
                with self.server.link.request(self.command, self.path, body, headers, MAX_WAIT_SECONDS) as response:
                    answer = response.status, response.getheader("Content-Type", ""), response.read()
            except HubLost as loss:
                if self.command != "GET" and not isinstance(loss, NotSent):  # a claim is never sent twice
                    return self._refuse(503, "unavailable", str(loss))
                time.sleep(0.5)
            else:
                return self._answer(*answer)
        return self._refuse(401, "unauthenticated", "the token is not that of an attempt which is running here")

    do_GET = do_POST

    def _refuse(self, status: int, code: str, message: str) -> None:
        self._answer(status, "application/json", json.dumps({"error": {"code": code, "message": message}}).encode())

    def _answer(self, status: int, content_type: str, body: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the agent has given up
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since an agent's requests do not belong on the terminal."""
