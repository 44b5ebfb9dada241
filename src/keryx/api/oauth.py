"""OAuth's routes, and the provider that the MCP SDK's handlers call.

Anyone may call these routes, so their limits come before all other work.
"""

import asyncio
import base64
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlsplit

from fastapi import APIRouter
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
)
from mcp.server.auth.routes import AUTHORIZATION_PATH, REGISTRATION_PATH, REVOCATION_PATH, TOKEN_PATH, build_metadata
from mcp.server.auth.settings import ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import DEFAULT_GRANT_TYPES, OAuthClientInformationFull, OAuthToken
from pydantic import AnyHttpUrl, AnyUrl
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import Message

from keryx.access.limits import RateLimit
from keryx.access.oauth import Connectors
from keryx.access.oauth_records import SCOPES, AuthorizationRequest, Issuer, OAuthClient, OAuthError, Tokens
from keryx.app.web import CONSENT_PATH, address_of, request_body
from keryx.core.documents import parse_document, validate
from keryx.core.errors import Forbidden, InvalidInput, KeryxError, NotFound, TooLarge, TooMany
from keryx.core.records import printable

MAX_BYTES = 16 << 10
REGISTRATIONS_A_MINUTE = 30
AUTHORIZATIONS_A_MINUTE = 60
TOKEN_REQUESTS_A_MINUTE = 120
DISCOVERIES_A_MINUTE = 600
_ADDRESSES_AT_FULL_RATE = 5
Endpoint = Callable[[Connectors, Issuer, Request], Awaitable[Response]]
Limit = Callable[[str], None]
_FORM = "application/x-www-form-urlencoded"
_NAME_CHARACTERS = 100


def oauth_routes(server: Connectors) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def add(method: str, path: str, endpoint: Endpoint, limit: Limit) -> None:
        async def limited(request: Request) -> Response:
            try:
                limit(address_of(request))
                request = await _within_size(request)
                response = await endpoint(server, await asyncio.to_thread(server.issuer), request)
            except KeryxError as error:
                response = _refusal(error)
            response.headers["Cache-Control"] = "no-store"
            return response

        router.add_api_route(path, limited, methods=[method])

    add("POST", REGISTRATION_PATH, register, _write_limit("registrations", REGISTRATIONS_A_MINUTE))
    add("GET", AUTHORIZATION_PATH, authorize, _write_limit("authorization requests", AUTHORIZATIONS_A_MINUTE))
    add("POST", TOKEN_PATH, token, RateLimit("token requests", TOKEN_REQUESTS_A_MINUTE).take)
    add("POST", REVOCATION_PATH, revoke, RateLimit("revocations", TOKEN_REQUESTS_A_MINUTE).take)
    discoveries = RateLimit("requests for metadata", DISCOVERIES_A_MINUTE).take
    for name, metadata in (
        ("oauth-authorization-server", server_metadata),
        ("oauth-protected-resource", resource_metadata),
    ):
        add("GET", f"/.well-known/{name}{{suffix:path}}", _document(metadata), discoveries)
    return router


def _write_limit(what: str, most: int) -> Limit:
    """Return a limit for each address and for all together, for requests that store something."""
    each, together = RateLimit(what, most), RateLimit(f"{what} from all addresses", most * _ADDRESSES_AT_FULL_RATE)

    def take(address: str) -> None:
        each.take(address)
        together.take()

    return take


def _document(metadata: Callable[[Issuer], dict[str, Any]]) -> Endpoint:
    async def endpoint(_server: Connectors, issuer: Issuer, request: Request) -> Response:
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


async def register(server: Connectors, issuer: Issuer, request: Request) -> Response:
    if not issuer.config.registration:
        raise Forbidden("this hub lets no client register itself; add one to [oauth.clients] in its config.toml")
    try:
        sent = parse_document(await request.body(), "the request", ".json")
    except InvalidInput as error:
        return JSONResponse({"error": "invalid_client_metadata", "error_description": printable(str(error))}, 400)
    provider = Provider(server, issuer, ImmutableMultiDict(sent))
    return await RegistrationHandler(provider, ClientRegistrationOptions(enabled=True)).handle(request)


async def authorize(server: Connectors, issuer: Issuer, request: Request) -> Response:
    sent = _without_repeats(request.query_params)
    try:
        client = await asyncio.to_thread(server.client, sent.get("client_id", ""))
    except OAuthError as refusal:  # not a 401, which would make a browser ask for a password
        raise OAuthError("invalid_request", str(refusal)) from None
    provider = Provider(server, issuer, sent, client)
    redirect_uri = provider.redirect_uri
    response = await AuthorizationHandler(provider).handle(request)
    answer = dict(parse_qsl(urlsplit(response.headers.get("Location", "")).query))
    if "error" not in answer:
        return response
    error = {name: answer.get(name) for name in ("error", "error_description")}
    if client.standing == "unused":  # anyone can register, and would have a link on this hub that leads anywhere
        return JSONResponse(error, 400)
    return RedirectResponse(issuer.answer_at(redirect_uri, **error, state=sent.get("state")), 302)


async def token(server: Connectors, issuer: Issuer, request: Request) -> Response:
    provider = await _authenticated_provider(server, issuer, request)
    response: Response = await TokenHandler(provider, _Authenticated(provider)).handle(request)
    return response


async def revoke(server: Connectors, issuer: Issuer, request: Request) -> Response:
    provider = await _authenticated_provider(server, issuer, request)
    return await RevocationHandler(provider, _Authenticated(provider)).handle(request)


class _Authenticated(ClientAuthenticator):
    """Returns the client that was authenticated already. The SDK's check needs the secret in clear, sent one way."""

    async def authenticate_request(self, request: Request) -> OAuthClientInformationFull:
        assert isinstance(self.provider, Provider)
        return await self.provider.get_client(self.provider.client.id)


async def _authenticated_provider(server: Connectors, issuer: Issuer, request: Request) -> "Provider":
    if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != _FORM:
        raise OAuthError("invalid_request", f"the body must be {_FORM}")
    sent = _without_repeats(await request.form())
    client = await asyncio.to_thread(server.authenticated_client, *_credentials(request, sent))
    return Provider(server, issuer, sent, client)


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


def _without_repeats(sent: ImmutableMultiDict[str, Any]) -> ImmutableMultiDict[str, Any]:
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


class CheckedClient(OAuthClientInformationFull):
    """A client whose redirect URI has been matched as text already, and which may ask for any scope."""

    @classmethod
    def of(cls, client: OAuthClient) -> "CheckedClient":
        uris = [AnyUrl(uri) for uri in client.redirect_uris]
        return cls(client_id=client.id, redirect_uris=uris, grant_types=list(DEFAULT_GRANT_TYPES))

    def validate_scope(self, requested_scope: str | None) -> list[str]:
        return list(SCOPES)

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        return redirect_uri or super().validate_redirect_uri(None)


@dataclass
class Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    """What the SDK's handlers call. Each request has its own, since they alter parameters that must be exact."""

    server: Connectors
    issuer: Issuer
    sent: ImmutableMultiDict[str, Any]
    """The request's parameters, as they came."""
    _client: OAuthClient | None = None

    @property
    def client(self) -> OAuthClient:
        assert self._client is not None
        return self._client

    @property
    def redirect_uri(self) -> str:
        return self.client.redirect_for(self.sent.get("redirect_uri") or None)

    async def get_client(self, client_id: str) -> OAuthClientInformationFull:
        return CheckedClient.of(self.client)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        name = " ".join((client_info.client_name or "").split())[:_NAME_CHARACTERS]
        fields = {"id": client_info.client_id, "name": name, "redirect_uris": self.sent["redirect_uris"]}
        try:
            client = validate(OAuthClient, fields)
        except InvalidInput as error:
            raise OAuthError("invalid_redirect_uri", str(error)) from None
        await asyncio.to_thread(self.server.register, client, client_info.client_secret)
        client_info.grant_types, client_info.scope = list(DEFAULT_GRANT_TYPES), " ".join(SCOPES)  # for the answer

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        is_s256 = self.sent.get("code_challenge_method") == "S256"  # the SDK assumes it; absent means `plain`
        if not is_s256 or not re.fullmatch(r"[A-Za-z0-9_-]{43}", params.code_challenge):
            raise AuthorizeError("invalid_request", "PKCE is needed: code_challenge_method=S256, with its challenge")
        try:
            self._check_resources()
        except OAuthError as refusal:
            raise AuthorizeError("invalid_target", str(refusal)) from None
        ask = AuthorizationRequest(
            client_id=self.client.id,
            redirect_uri=self.redirect_uri,
            names_redirect_uri=params.redirect_uri_provided_explicitly,
            code_challenge=params.code_challenge,
            resource=self.issuer.resource,
            state=params.state,
        )
        return self.issuer.url + CONSENT_PATH.format(ask_id=await asyncio.to_thread(self.server.ask, ask))

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> AuthorizationCode:
        grant = await asyncio.to_thread(self.server.grant_of, self.client.id, authorization_code)
        repeated = self.sent.get("redirect_uri")
        if repeated != grant.redirect_uri and (repeated or grant.names_redirect_uri):
            raise OAuthError("invalid_grant", "`redirect_uri` is not the one that the code was sent to")
        return AuthorizationCode(
            code=authorization_code,
            scopes=list(SCOPES),
            expires_at=grant.expires_at,
            client_id=grant.client_id,
            code_challenge=grant.code_challenge,
            redirect_uri=AnyUrl(grant.redirect_uri),
            redirect_uri_provided_explicitly=bool(repeated),
        )

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        self._check_resources()
        return _answer(await asyncio.to_thread(self.server.redeem, self.client.id, authorization_code.code))

    # These two look nothing up: a token is judged in the transaction that spends or revokes it.
    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> RefreshToken:
        return RefreshToken(token=refresh_token, client_id=self.client.id, scopes=self.sent.get("scope", "").split())

    async def load_access_token(self, token: str) -> AccessToken:
        return AccessToken(token=token, client_id=self.client.id, scopes=[])

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        self._check_resources()
        return _answer(await asyncio.to_thread(self.server.refresh, self.client.id, refresh_token.token))

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        await asyncio.to_thread(self.server.revoke, self.client.id, token.token)

    def _check_resources(self) -> None:
        """Raise if the request names a resource other than this hub's. Naming none is allowed."""
        for resource in filter(None, self.sent.getlist("resource")):
            self.issuer.check_resource(resource)


def _answer(tokens: Tokens) -> OAuthToken:
    return OAuthToken(**tokens.model_dump(), scope=" ".join(SCOPES))
