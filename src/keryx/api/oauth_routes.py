"""OAuth's routes and their limits. Anyone may call them, so the limits come before all other work."""

import asyncio
import base64
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlsplit

from fastapi import APIRouter
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.routes import AUTHORIZATION_PATH, REGISTRATION_PATH, REVOCATION_PATH, TOKEN_PATH, build_metadata
from mcp.server.auth.settings import ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull
from pydantic import AnyHttpUrl
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import Message

from keryx.access.oauth_records import SCOPES, Issuer, OAuthError
from keryx.api.oauth_provider import Provider
from keryx.app.web import OAuthServer, address_of, request_body
from keryx.core.documents import parse_document
from keryx.core.errors import Forbidden, InvalidInput, KeryxError, NotFound, TooLarge, TooMany
from keryx.core.rate_limit import RateLimit
from keryx.core.records import printable

MAX_BYTES = 16 << 10
REGISTRATIONS_A_MINUTE = 30
AUTHORIZATIONS_A_MINUTE = 60
TOKEN_REQUESTS_A_MINUTE = 120
DISCOVERIES_A_MINUTE = 600
_ADDRESSES_AT_FULL_RATE = 5
Endpoint = Callable[[OAuthServer, Issuer, Request], Awaitable[Response]]
Limit = Callable[[str], None]
_FORM = "application/x-www-form-urlencoded"


def oauth_routes(authority: OAuthServer) -> APIRouter:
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

    add("POST", REGISTRATION_PATH, register, _on_writes("registrations", REGISTRATIONS_A_MINUTE))
    add("GET", AUTHORIZATION_PATH, authorize, _on_writes("authorization requests", AUTHORIZATIONS_A_MINUTE))
    add("POST", TOKEN_PATH, token, RateLimit("token requests", TOKEN_REQUESTS_A_MINUTE).take)
    add("POST", REVOCATION_PATH, revoke, RateLimit("revocations", TOKEN_REQUESTS_A_MINUTE).take)
    discoveries = RateLimit("requests for metadata", DISCOVERIES_A_MINUTE).take
    for name, metadata in (
        ("oauth-authorization-server", server_metadata),
        ("oauth-protected-resource", resource_metadata),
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
    async def endpoint(_authority: OAuthServer, issuer: Issuer, request: Request) -> Response:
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


async def register(authority: OAuthServer, issuer: Issuer, request: Request) -> Response:
    if not issuer.config.registration:
        raise Forbidden("this hub lets no client register itself; add one to [oauth.clients] in its config.toml")
    try:
        sent = parse_document(await request.body(), "the request", ".json")
    except InvalidInput as error:
        return JSONResponse({"error": "invalid_client_metadata", "error_description": printable(str(error))}, 400)
    provider = Provider(authority, issuer, ImmutableMultiDict(sent))
    return await RegistrationHandler(provider, ClientRegistrationOptions(enabled=True)).handle(request)


async def authorize(authority: OAuthServer, issuer: Issuer, request: Request) -> Response:
    sent = _each_once(request.query_params)
    try:
        client = await asyncio.to_thread(authority.client, sent.get("client_id", ""))
    except OAuthError as refusal:  # not a 401, which would make a browser ask for a password
        raise OAuthError("invalid_request", str(refusal)) from None
    provider = Provider(authority, issuer, sent, client)
    redirect_uri = provider.redirect_uri
    response = await AuthorizationHandler(provider).handle(request)
    answer = dict(parse_qsl(urlsplit(response.headers.get("Location", "")).query))
    if "error" not in answer:
        return response
    error = {name: answer.get(name) for name in ("error", "error_description")}
    if client.standing == "unused":  # anyone can register, and would have a link on this hub that leads anywhere
        return JSONResponse(error, 400)
    return RedirectResponse(issuer.answer_at(redirect_uri, **error, state=sent.get("state")), 302)


async def token(authority: OAuthServer, issuer: Issuer, request: Request) -> Response:
    provider = await _for_a_client(authority, issuer, request)
    response: Response = await TokenHandler(provider, _Authenticated(provider)).handle(request)
    return response


async def revoke(authority: OAuthServer, issuer: Issuer, request: Request) -> Response:
    provider = await _for_a_client(authority, issuer, request)
    return await RevocationHandler(provider, _Authenticated(provider)).handle(request)


class _Authenticated(ClientAuthenticator):
    """The SDK's own needs the secret in clear, and takes it in only one of the two ways that clients send it."""

    async def authenticate_request(self, request: Request) -> OAuthClientInformationFull:
        assert isinstance(self.provider, Provider)
        return await self.provider.get_client(self.provider.client.id)


async def _for_a_client(authority: OAuthServer, issuer: Issuer, request: Request) -> Provider:
    if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != _FORM:
        raise OAuthError("invalid_request", f"the body must be {_FORM}")
    sent = _each_once(await request.form())
    client = await asyncio.to_thread(authority.authenticated_client, *_credentials(request, sent))
    return Provider(authority, issuer, sent, client)


def _credentials(request: Request, sent: ImmutableMultiDict[str, Any]) -> tuple[str, str | None]:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return sent.get("client_id", ""), sent.get("client_secret")
    try:
        client_id, secret = map(unquote_plus, base64.b64decode(encoded).decode().split(":", 1))
    except ValueError:
        raise OAuthError(
            "invalid_client", "the Authorization header is not a client id and a secret in Base64"
        ) from None
    if sent.get("client_id") not in (None, "", client_id):
        raise OAuthError("invalid_client", "the header and the body name different clients")
    return client_id, secret


def _each_once(sent: ImmutableMultiDict[str, Any]) -> ImmutableMultiDict[str, Any]:
    seen = set()
    for name, _ in sent.multi_items():
        if name in seen and name != "resource":
            raise OAuthError("invalid_request", f"the parameter {name[:80]!r} is given twice")
        seen.add(name)
    return sent


def server_metadata(issuer: Issuer) -> dict[str, Any]:
    registration = ClientRegistrationOptions(enabled=issuer.config.registration, valid_scopes=list(SCOPES))
    metadata = build_metadata(AnyHttpUrl(issuer.url), None, registration, RevocationOptions(enabled=True))
    metadata.authorization_response_iss_parameter_supported = True
    # Clients compare the issuer as text, and a parsed URL has gained a slash.
    return metadata.model_dump(mode="json", exclude_none=True) | {"issuer": issuer.url}


def resource_metadata(issuer: Issuer) -> dict[str, Any]:
    return {
        "resource": issuer.resource,
        "resource_name": "Keryx",
        "authorization_servers": [issuer.url],
        "scopes_supported": ["agent"],
        "bearer_methods_supported": ["header"],
    }
