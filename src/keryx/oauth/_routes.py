"""OAuth's routes and their limits. Anyone may call them, so the limits come before all other work."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from mcp.server.auth.routes import AUTHORIZATION_PATH, REGISTRATION_PATH, REVOCATION_PATH, TOKEN_PATH
from starlette.types import Message

from keryx.model.errors import KeryxError, NotFound, TooLarge, TooMany
from keryx.model.oauth import Issuer
from keryx.model.rate import RateLimit
from keryx.model.record import printable
from keryx.oauth import _discovery, _endpoints
from keryx.operations.connectors import Authority
from keryx.operations.web import address_of, request_body

MAX_BYTES = 16 << 10
REGISTRATIONS_A_MINUTE = 30
AUTHORIZATIONS_A_MINUTE = 60
TOKEN_REQUESTS_A_MINUTE = 120
DISCOVERIES_A_MINUTE = 600
_ADDRESSES_AT_FULL_RATE = 5

Endpoint = Callable[[Authority, Issuer, Request], Awaitable[Response]]
Limit = Callable[[str], None]


def oauth_routes(authority: Authority) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def add(method: str, path: str, endpoint: Endpoint, limit: Limit) -> None:
        async def limited(request: Request) -> Response:
            try:
                limit(address_of(request))
                request = await _within_size(request)
                response = await endpoint(authority, await asyncio.to_thread(authority.issuer), request)
            except KeryxError as error:
                response = _refusal(error)
            response.headers["Cache-Control"] = "no-store"
            return response

        router.add_api_route(path, limited, methods=[method])

    add("POST", REGISTRATION_PATH, _endpoints.register, _on_writes("registrations", REGISTRATIONS_A_MINUTE))
    add("GET", AUTHORIZATION_PATH, _endpoints.authorize, _on_writes("authorization requests", AUTHORIZATIONS_A_MINUTE))
    add("POST", TOKEN_PATH, _endpoints.token, RateLimit("token requests", TOKEN_REQUESTS_A_MINUTE).take)
    add("POST", REVOCATION_PATH, _endpoints.revoke, RateLimit("revocations", TOKEN_REQUESTS_A_MINUTE).take)
    discoveries = RateLimit("requests for metadata", DISCOVERIES_A_MINUTE).take
    for name, metadata in (
        ("oauth-authorization-server", _discovery.server_metadata),
        ("oauth-protected-resource", _discovery.resource_metadata),
    ):
        add("GET", f"/.well-known/{name}{{suffix:path}}", _document(metadata), discoveries)
    return router


def _on_writes(what: str, most: int) -> Limit:
    """Where a stranger's request is stored, many addresses together are limited too."""
    each, together = RateLimit(what, most), RateLimit(f"{what} from all addresses", most * _ADDRESSES_AT_FULL_RATE)

    def take(address: str) -> None:
        each.take(address)
        together.take()

    return take


def _document(metadata: Callable[[Issuer], dict[str, Any]]) -> Endpoint:
    async def endpoint(_authority: Authority, issuer: Issuer, request: Request) -> Response:
        below = urlsplit(issuer.url).path
        if request.path_params["suffix"].removesuffix("/") not in ("", "/mcp", below, f"{below}/mcp"):
            raise NotFound(f"this hub's only protected resource is {issuer.resource}")
        return JSONResponse(metadata(issuer))

    return endpoint


async def _within_size(request: Request) -> Request:
    body = await request_body(request, MAX_BYTES)
    if len(body) + len(request.scope["query_string"]) > MAX_BYTES:
        raise TooLarge(f"the request is larger than the limit of {MAX_BYTES >> 10} KiB")

    async def again() -> Message:
        return {"type": "http.request", "body": body}

    return Request(request.scope, again)


def _refusal(error: KeryxError) -> Response:
    headers = {"Retry-After": "60"} if isinstance(error, TooMany) else {}
    if error.http_status == 401:
        headers["WWW-Authenticate"] = 'Basic realm="Keryx"'
    return JSONResponse({"error": error.code, "error_description": printable(str(error))}, error.http_status, headers)
