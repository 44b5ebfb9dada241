"""Calling operations over HTTP."""

import contextlib
import http.client
import json
import shutil
from collections.abc import Iterator, Mapping
from typing import IO, Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from keryx.client._local import ensure_hub
from keryx.model.documents import validate
from keryx.model.errors import KeryxError, TooLarge, Unavailable
from keryx.model.home import Home
from keryx.model.principal import Role
from keryx.model.record import Record
from keryx.model.snapshot import Toolchain
from keryx.operations import MAX_REQUEST_BYTES, TOOLCHAIN_HEADER, Operation

Out = TypeVar("Out", bound=Record)
_TIMEOUT_SECONDS = 1_000  # a first snapshot of a large repository comes before the answer


class HubLost(Unavailable):
    """The connection broke. The request may or may not have been carried out."""


class Client:
    """Acts as the home's own user, in the given role."""

    def __init__(self, home: Home, role: Role) -> None:
        self._home, self._role = home, role

    def call(self, operation: Operation[Out], **arguments: Any) -> Out:
        return operation.output.model_validate(self.call_json(operation, arguments))

    def call_json(self, operation: Operation[Any], arguments: Mapping[str, Any]) -> Any:
        validate(operation.input, arguments)  # bad input needs no hub, and a good one is safe to put in a URL
        rest = {name: value for name, value in arguments.items() if value is not None}
        path = operation.path.format(task_id=quote(str(rest.pop("task_id", "")), safe=""))
        body = json.dumps(rest, ensure_ascii=False).encode() if operation.method == "POST" else None
        if body and len(body) > MAX_REQUEST_BYTES:
            raise TooLarge(f"the request is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB")
        with self._request(operation.method, path if body else f"{path}?{urlencode(rest)}", body) as response:
            return json.loads(response.read())

    def download(self, task_id: str, artifact: str, to: IO[bytes]) -> None:
        with self._request(
            "GET", f"/v1/tasks/{quote(task_id, safe='')}/artifacts/{quote(artifact, safe='')}", None
        ) as response:
            shutil.copyfileobj(response, to)

    @contextlib.contextmanager
    def _request(self, method: str, path: str, body: bytes | None) -> Iterator[http.client.HTTPResponse]:
        address = ensure_hub(self._home)
        headers = {"Authorization": f"Bearer {address.tokens[self._role]}", "Content-Type": "application/json"}
        headers[TOOLCHAIN_HEADER] = json.dumps(Toolchain.of_this_process().model_dump())
        connection = http.client.HTTPConnection(urlsplit(address.url).netloc, timeout=_TIMEOUT_SECONDS)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            if response.status >= 400:
                raise _error_from(response)
            yield response
        except (ConnectionError, TimeoutError, http.client.HTTPException) as error:
            raise HubLost(f"lost the connection to the hub ({error}); see {self._home.hub_log}") from None
        finally:
            connection.close()


def _error_from(response: http.client.HTTPResponse) -> KeryxError:
    try:
        problem = json.loads(response.read())["error"]
    except (ValueError, LookupError):
        return HubLost(f"the hub answered {response.status} {response.reason}")
    kinds = {kind.code: kind for kind in KeryxError.__subclasses__() if "code" in vars(kind)}
    return kinds.get(problem["code"], KeryxError)(problem["message"])
