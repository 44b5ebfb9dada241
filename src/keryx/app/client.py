"""Calling operations over HTTP."""

import contextlib
import http.client
import json
import os
import re
import shutil
import ssl
from collections.abc import Iterator, Mapping
from typing import IO, Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from keryx.app.local_hub import ensure_hub, running_hub
from keryx.core.documents import validate
from keryx.core.errors import HubLost, InvalidInput, TooLarge, error_from
from keryx.core.home import Home
from keryx.core.operations import MAX_REQUEST_BYTES, MCP_HEADER, PASSPHRASE_HEADER, TOOLCHAIN_HEADER, Operation
from keryx.core.principals import Role, Toolchain
from keryx.core.records import Record

Out = TypeVar("Out", bound=Record)
_TIMEOUT_SECONDS = 1_000  # a first snapshot of a large repository comes before the answer


class Client:
    """Talks to the hub at $KERYX_URL, else this home's. Without $KERYX_TOKEN it is the home's own user, in `role`."""

    def __init__(self, role: Role, passphrase: str | None = None, *, over_mcp: bool = False) -> None:
        self._role, self._passphrase, self._over_mcp = role, passphrase, over_mcp
        self.timeout: float = _TIMEOUT_SECONDS
        self.starts_a_hub = True
        self.url = os.environ.get("KERYX_URL", "").strip().rstrip("/").removesuffix("/mcp") or None
        self.token = os.environ.get("KERYX_TOKEN", "").strip() or None
        if self.url and not re.fullmatch(r"https?://([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/[!-~]*)?", self.url, re.ASCII):
            raise InvalidInput(f"KERYX_URL must be like https://hub.example:7430, not {self.url[:200]!r}")
        if self.url and not self.token:
            raise InvalidInput("KERYX_URL is set, so KERYX_TOKEN is needed; `keryx token create` on the hub makes one")
        if self.token and not re.fullmatch(r"[!-~]+", self.token):
            raise InvalidInput("KERYX_TOKEN holds a space or another character that no token has")

    def call(self, operation: Operation[Out], **arguments: Any) -> Out:
        return operation.output.model_validate(self.call_json(operation, arguments))

    def call_json(self, operation: Operation[Any], arguments: Mapping[str, Any]) -> Any:
        validate(operation.input, arguments)  # bad input needs no hub, and a good one is safe to put in a URL
        rest = {name: value for name, value in arguments.items() if value is not None}
        path = re.sub(r"\{(\w+)\}", lambda name: quote(str(rest.pop(name[1])), safe=""), operation.path or "")
        try:
            body = json.dumps(rest, ensure_ascii=False).encode() if operation.method == "POST" else None
        except UnicodeEncodeError:  # among arguments that only the hub has a schema for
            raise InvalidInput("an argument is not valid UTF-8") from None
        if body and len(body) > MAX_REQUEST_BYTES:
            raise TooLarge(f"the request is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB")
        with self._request(operation.method, path if body else f"{path}?{urlencode(rest)}", body) as response:
            try:
                return json.loads(response.read())
            except ValueError:
                raise HubLost(f"what answers at {self.url} is not a hub: its answer is not JSON") from None

    def download(self, task_id: str, artifact: str, to: IO[bytes]) -> None:
        self._save(task_id, f"artifacts/{quote(artifact, safe='')}", to)

    def download_patch(self, task_id: str, attempt: int | None, to: IO[bytes]) -> None:
        self._save(task_id, "patch" if attempt is None else f"patch?attempt={attempt}", to)

    def _save(self, task_id: str, what: str, to: IO[bytes]) -> None:
        with self._request("GET", f"/v1/tasks/{quote(task_id, safe='')}/{what}", None) as response:
            shutil.copyfileobj(response, to)
            if response.length:  # reading in pieces does not raise when the connection breaks
                raise http.client.IncompleteRead(b"", response.length)

    @contextlib.contextmanager
    def _request(self, method: str, path: str, body: bytes | None) -> Iterator[http.client.HTTPResponse]:
        headers, url, token, hint = {"Content-Type": "application/json"}, self.url, self.token, ""
        if url is None:
            home = Home.from_environment()
            address, hint = ensure_hub(home) if self.starts_a_hub else running_hub(home), f"; see {home.hub_log}"
            if address is None:
                raise HubLost("this home's hub is not running, and any other keryx command starts it")
            url, token = address.url, token or address.tokens[self._role]
            headers[TOOLCHAIN_HEADER] = json.dumps(Toolchain.of_this_process().model_dump())
        headers["Authorization"] = f"Bearer {token}"
        if self._over_mcp:
            headers[MCP_HEADER] = "1"
        if self._passphrase is not None:
            headers[PASSPHRASE_HEADER] = quote(self._passphrase, errors="replace")
        hub = urlsplit(url)
        connect = http.client.HTTPSConnection if hub.scheme == "https" else http.client.HTTPConnection
        connection = connect(hub.netloc, timeout=self.timeout)
        try:
            try:
                connection.connect()
            except OSError as error:  # such as a name that does not resolve, or no route
                raise ConnectionError(error) from None
            connection.request(method, hub.path + path, body, headers)
            response = connection.getresponse()
            if response.status >= 300:
                raise error_from(response)
            yield response
        except (ConnectionError, TimeoutError, ssl.SSLError, http.client.HTTPException) as error:
            raise HubLost(f"no answer from the hub at {url} ({error}){hint}") from None
        finally:
            connection.close()
