"""What the SDK's handlers call. Each request has its own: they normalise or drop parameters that must be exact."""

import asyncio
import re
from dataclasses import dataclass
from typing import Any

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
)
from mcp.shared.auth import DEFAULT_GRANT_TYPES, OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl
from starlette.datastructures import ImmutableMultiDict

from keryx.access.oauth_records import SCOPES, AuthorizationRequest, Issuer, OAuthClient, OAuthError, Tokens
from keryx.app.web import CONSENT_PATH, OAuthServer
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput

_NAME_CHARACTERS = 100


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
    authority: OAuthServer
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
        await asyncio.to_thread(self.authority.register, client, client_info.client_secret)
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
        return self.issuer.url + CONSENT_PATH.format(ask_id=await asyncio.to_thread(self.authority.ask, ask))

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> AuthorizationCode:
        grant = await asyncio.to_thread(self.authority.grant_of, self.client.id, authorization_code)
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
        return _answer(await asyncio.to_thread(self.authority.redeem, self.client.id, authorization_code.code))

    # These two look nothing up: a token is judged in the transaction that spends or revokes it.
    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> RefreshToken:
        return RefreshToken(token=refresh_token, client_id=self.client.id, scopes=self.sent.get("scope", "").split())

    async def load_access_token(self, token: str) -> AccessToken:
        return AccessToken(token=token, client_id=self.client.id, scopes=[])

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        self._check_resources()
        return _answer(await asyncio.to_thread(self.authority.refresh, self.client.id, refresh_token.token))

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        await asyncio.to_thread(self.authority.revoke, self.client.id, token.token)

    def _check_resources(self) -> None:
        """A client that names none gets the only one that there is."""
        for resource in filter(None, self.sent.getlist("resource")):
            self.issuer.check_resource(resource)


def _answer(tokens: Tokens) -> OAuthToken:
    return OAuthToken(**tokens.model_dump(), scope=" ".join(SCOPES))
