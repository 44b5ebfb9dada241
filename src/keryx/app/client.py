"""Reaching a hub: calling operations over HTTP, and finding, starting and stopping the hub of a home."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from typing import IO, Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from keryx.core.documents import validate
from keryx.core.errors import HubLost, InvalidInput, TooLarge, Unavailable, error_from
from keryx.core.files import is_locked, take_lock
from keryx.core.home import Home, require_room
from keryx.core.operations import (
    GIT_HEADER,
    MAX_REQUEST_BYTES,
    MCP_HEADER,
    PASSPHRASE_HEADER,
    TOOLCHAIN_HEADER,
    Operation,
)
from keryx.core.principals import GIT_VARIABLE, Role, Toolchain
from keryx.core.records import Record

Out = TypeVar("Out", bound=Record)
_TIMEOUT_SECONDS = 1_000  # a first snapshot of a large repository comes before the answer
_START_SECONDS = 120
_STOP_SECONDS = 30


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
            if body and self._role == "admin":
                headers[GIT_HEADER] = urlencode(
                    [each for each in os.environb.items() if GIT_VARIABLE.fullmatch(os.fsdecode(each[0]))]
                )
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


class Address(Record):
    """What a running hub writes into its home, readable only by its own user."""

    url: str
    pid: int
    tokens: dict[Role, str]


def running_hub(home: Home) -> Address | None:
    """Return the address of the hub that holds the home's lock.

    After a crash, another program may have the old port.
    """
    try:
        address = Address.model_validate_json(home.hub_address.read_bytes())
    except FileNotFoundError:
        return None
    return address if home.hub_pid() == address.pid else None


def ensure_hub(home: Home) -> Address:
    if address := running_hub(home):
        return address
    from keryx.app.config import read_config  # every feature's settings, which only starting a hub needs

    read_config(home)  # its error is clearer from here than from a log
    require_room(home)  # a hub would wait for room, and could not say so
    deadline, started = time.monotonic() + _START_SECONDS, None
    while time.monotonic() < deadline:
        if address := running_hub(home):
            return address
        if not is_locked(home.hub_lock):  # else another client is starting one
            if started is None:
                started = _spawn(home)
            elif started.poll() is not None:
                last = home.hub_log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise Unavailable(f"the hub did not start: {last.removeprefix('keryx: ')} (see {home.hub_log})")
        time.sleep(0.02)
    raise Unavailable(f"the hub did not start within {_START_SECONDS} s; see {home.hub_log}")


def _spawn(home: Home) -> subprocess.Popen[bytes]:
    from keryx.compat.hermes_satellite.records import VARIABLE_PREFIX

    # Only a deliberate `keryx serve` takes the place of Hermes Satellite's bridge.
    env = {name: value for name, value in os.environ.items() if not name.startswith(VARIABLE_PREFIX)}
    with home.hub_log.open("ab") as log:
        # To save memory: Python would keep the columns of all code for tracebacks, and glibc a heap for each thread.
        return subprocess.Popen(
            [sys.executable, "-P", "-X", "no_debug_ranges", "-m", "keryx", "serve", "--port", "0"],
            cwd=home.root,
            env={"MALLOC_ARENA_MAX": "1", **env, "KERYX_HOME": str(home.root)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def stop_hub(home: Home) -> bool:
    """Return once the hub and all that it started are gone. False if none was running."""
    if (pid := home.hub_pid()) is None:
        return False
    os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    while (holder := home.hub_pid()) == pid or (holder is None and is_locked(home.children_lock)):
        if time.monotonic() > deadline:
            raise Unavailable(f"the hub (process {pid}) did not stop within {_STOP_SECONDS} s")
        if holder is None and time.monotonic() > deadline - _STOP_SECONDS + 1:
            _end_orphans(home)
        time.sleep(0.02)
    return True


def _end_orphans(home: Home) -> None:
    """End the sandboxes that a stopped hub left. Holding its lock meanwhile keeps a new hub's from being among them."""
    from keryx.sandbox.sandbox import end_orphans  # slow to load, and rarely needed

    if (lock := take_lock(home.hub_lock, 0.1)) is not None:
        os.ftruncate(lock, 0)
        try:
            end_orphans(home.children_lock)
        finally:
            os.close(lock)
        time.sleep(0.5)
