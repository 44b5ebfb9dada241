"""What the HTTP interfaces share: authentication, checks of the address, reading a body, and error responses."""

import asyncio
import contextlib
import functools
import ipaddress
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any
from urllib.parse import parse_qsl, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from keryx.access.limits import RateLimit
from keryx.access.tokens import digest
from keryx.app.hub import Hub
from keryx.core.documents import parse_document, refuse_crowded
from keryx.core.errors import Forbidden, InvalidInput, KeryxError, Misdirected, TooLarge, TooMany, Unauthenticated
from keryx.core.operations import MAX_REQUEST_BYTES
from keryx.core.principals import Principal
from keryx.core.records import Record, printable

STREAMS_AT_ONCE = 256
_MAX_FORM_FIELDS = 500
_BODY_SECONDS = 60
MCP_PATHS = ("/mcp", "/sse", "/messages/")
CONSENT_PATH = "/consent/{ask_id}"


class Problem(Record):
    code: str
    message: str


class ErrorBody(Record):
    error: Problem


class HttpGuard:
    def __init__(self, hub: Hub, own_hosts: Sequence[str], *, any_host: bool) -> None:
        """`own_hosts` are the hub's names beside those in its config. With `any_host` only an Origin is checked."""
        self._hub, self._own_hosts, self._any_host = hub, own_hosts, any_host
        self._failures = RateLimit("requests without a valid token", 200, seconds=10)
        self._streams: Counter[str] = Counter()
        self._polling: dict[str, Principal] = {}

    def authenticate(self, connection: HTTPConnection, *, for_mcp: bool = False) -> Principal:
        """Find who sent a request.

        Only failures count against an address, since behind a tunnel everyone has the same one.
        """
        try:
            return self._hub.authenticate(connection.headers.get("Authorization"), for_mcp=for_mcp)
        except Unauthenticated:
            self._failures.take(address_of(connection))
            raise

    @contextlib.contextmanager
    def sender_of_poll(self, connection: HTTPConnection) -> Iterator[Principal]:
        """Give who sent a poll, with no query if that token's last poll was answered.

        Only for polls, whose handler checks many tokens at once before it does anything.
        """
        key = digest(connection.headers.get("Authorization", ""))
        who = self._polling.pop(key, None) or self.authenticate(connection)
        yield who
        if who.role == "satellite" and who.token_ids:
            self._polling[key] = who

    async def check_address(self, connection: HTTPConnection) -> None:
        """Refuse a foreign Host or Origin, as from a web page that has pointed a name of its own at this machine."""
        await self._hub.take_in_edits()
        config, origin = self._hub.config, connection.headers.get("Origin")
        names = {*self._own_hosts, _host_of(config.public_url or ""), *map(str.lower, config.allowed_hosts)} - {None}
        if not self._any_host and _host_of(f"//{connection.headers.get('Host', '')}") not in names:
            raise Misdirected("this hub does not go by that Host; see `public_url` and `allowed_hosts` in config.toml")
        if origin is not None and _host_of(origin) not in names:
            raise Forbidden("requests from that Origin are not taken; see `allowed_hosts` in config.toml")

    async def refuse(self, connection: HTTPConnection, error: Exception) -> Response:
        response = _error_response(error)
        if isinstance(error, Unauthenticated):
            response.headers["WWW-Authenticate"] = _challenge(connection, self._hub.public_url)
        return response

    @contextlib.contextmanager
    def stream_of(self, who: Principal) -> Iterator[None]:
        if self._streams[who.key] >= STREAMS_AT_ONCE:
            raise TooMany(f"too many open streams: the limit is {STREAMS_AT_ONCE}")
        self._streams[who.key] += 1
        try:
            yield
        finally:
            self._streams -= Counter([who.key])


def address_of(connection: HTTPConnection) -> str:
    """Return the key for a caller's limits: its IPv4 address, or its IPv6 /64, which one subscriber has whole."""
    try:
        address = ipaddress.ip_address(connection.client.host if connection.client else "")
    except ValueError:  # a proxy may name the caller by any text
        return "unknown"
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


def _challenge(connection: HTTPConnection, public_url: str) -> str:
    """Build the WWW-Authenticate header (RFC 6750).

    A request with no token is told of no error, and only MCP takes OAuth.
    """
    parts = ['realm="keryx"']
    if connection.headers.get("Authorization", "").lower().startswith("bearer "):
        parts.append('error="invalid_token"')
    if not connection.url.path.startswith(("/v1/", "/events/", "/openapi.json")):
        parts.append(f'resource_metadata="{public_url}/.well-known/oauth-protected-resource/mcp"')
    return f"Bearer {', '.join(parts)}"


def _error_response(error: Exception) -> Response:
    if isinstance(error, KeryxError):
        status, code, message = error.http_status, error.code, str(error)
    elif isinstance(error, HTTPException):
        status = error.status_code
        code = "not_found" if error.status_code == 404 else "invalid"
        message = error.detail
    else:
        status, code, message = 500, "internal", f"internal error ({type(error).__name__}); see the hub's log"
    headers = {"Retry-After": "5"} if status == 429 else None
    return JSONResponse(ErrorBody(error=Problem(code=code, message=printable(message))).model_dump(), status, headers)


@functools.lru_cache(maxsize=64)
def _host_of(url: str) -> str | None:
    with contextlib.suppress(ValueError):
        return None if "@" in url else urlsplit(url).hostname
    return None


async def json_body(request: Request) -> dict[str, Any]:
    document = parse_document(await request_body(request) or b"{}", "the request", ".json")
    refuse_crowded(document)
    return document


async def form_body(request: Request) -> dict[str, str]:
    try:
        return dict(
            parse_qsl((await request_body(request)).decode(), keep_blank_values=True, max_num_fields=_MAX_FORM_FIELDS)
        )
    except ValueError:
        raise InvalidInput(f"the form is not UTF-8, or has more than {_MAX_FORM_FIELDS} fields") from None


async def request_body(request: Request, limit: int = MAX_REQUEST_BYTES) -> bytes:
    body, stated = bytearray(), request.headers.get("Content-Length", "")
    if not (stated.isdigit() and int(stated) > limit):
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        break
                else:
                    return bytes(body)
        except (TimeoutError, ClientDisconnect):
            raise InvalidInput(f"the request's body did not arrive whole within {_BODY_SECONDS} s") from None
    size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
    raise TooLarge(f"the request is larger than the limit of {size}")


def streamed(file: IO[bytes], headers: Mapping[str, str] | None = None) -> Response:
    """Send a temporary file that is at its end, and close it."""

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            while chunk := file.read(1 << 20):
                yield chunk

    sent = {**(headers or {}), "Content-Length": str(file.tell())}
    return StreamingResponse(chunks(), headers=sent, media_type="application/octet-stream")
