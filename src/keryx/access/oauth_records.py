"""OAuth's records and settings. A connector is a program that gets an agent's token with a person's consent."""

import re
from typing import Annotated, Literal
from urllib.parse import urlencode, urlsplit

from pydantic import AfterValidator, AnyUrl, ConfigDict, Field, TypeAdapter, ValidationError

from keryx.core.errors import KeryxError
from keryx.core.records import ONE_OR_MANY, Name, Record

ACCESS_SECONDS = 3_600
SCOPES = ("agent", "offline_access")
"""What every grant holds, whatever was asked for."""
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_LOOPBACK_PORT = re.compile(r"(http://(?:localhost|127\.0\.0\.1|\[::1\])):[0-9]{1,5}(?=[/?]|\Z)")
_SCHEMES_OF_NO_APP = ("about", "blob", "data", "file", "filesystem", "ftp", "javascript", "vbscript", "ws", "wss")


class OAuthError(KeryxError):
    """An error with one of OAuth's codes, which clients act on."""

    def __init__(
        self,
        code: Literal["invalid_request", "invalid_client", "invalid_grant", "invalid_target", "invalid_redirect_uri"],
        message: str,
    ) -> None:
        super().__init__(message)
        self.code, self.http_status = code, 401 if code == "invalid_client" else 400


def _safe_to_redirect_to(uri: str) -> str:
    """Validate a redirect URI. Only a browser's canonical form passes, so the host shown is the one visited."""
    try:
        url = TypeAdapter(AnyUrl, config=ConfigDict(url_preserve_empty_path=True)).validate_python(uri)
    except ValidationError:
        raise ValueError("must be an absolute URI") from None
    if url.username or url.password or re.search(r"[#*\s]", uri):
        raise ValueError("must have no user name, fragment, wildcard or space")
    if str(url) != uri:
        raise ValueError(f"must be written as {url}")
    if url.scheme in _SCHEMES_OF_NO_APP or (url.scheme == "http" and urlsplit(uri).hostname not in _LOOPBACK_HOSTS):
        raise ValueError("must be https, http on localhost, or an app's own scheme")
    return uri


def _sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError("must be the 64 hex digits of the secret's SHA-256")
    return text.lower()


RedirectUri = Annotated[str, Field(max_length=2_000), AfterValidator(_safe_to_redirect_to)]
RedirectUris = Annotated[tuple[RedirectUri, ...], Field(min_length=1, max_length=20), ONE_OR_MANY]


class OAuthClientConfig(Record):
    """A confidential client. The table's name is its client id."""

    secret_sha256: Annotated[str, AfterValidator(_sha256)]
    """The SHA-256 of a long random secret, in hex."""
    redirect_uris: RedirectUris
    """Matched exactly. One on localhost that names no port matches any port."""


class OAuthConfig(Record):
    registration: bool = True
    """Let clients register themselves. They get nothing until a person consents."""
    clients: dict[Name, OAuthClientConfig] = {}


class Issuer(Record):
    """The hub as an authorization server, under its present config."""

    url: str
    config: OAuthConfig

    @property
    def resource(self) -> str:
        return f"{self.url}/mcp"

    def check_resource(self, asked: str) -> None:
        """Raise unless `asked` is this hub's MCP address, ignoring the query, case and a trailing slash."""
        if asked.partition("?")[0].removesuffix("/").lower() != self.resource.lower():
            raise OAuthError("invalid_target", f"this hub gives tokens for the resource {self.resource} alone")

    def answer_at(self, redirect_uri: str, **parameters: str | None) -> str:
        """Build the redirect back to a client. `iss` tells it which server answered (RFC 9207)."""
        query = urlencode({name: value for name, value in parameters.items() if value is not None} | {"iss": self.url})
        return f"{redirect_uri}{'&' if '?' in redirect_uri else '?'}{query}"


class OAuthClient(Record):
    id: str
    name: str
    """Chosen by the client itself, unless it is `configured`."""
    redirect_uris: RedirectUris
    secret_sha256: str | None = None
    standing: Literal["unused", "consented", "configured"] = "unused"

    def redirect_for(self, asked: str | None) -> str:
        if asked is None and len(self.redirect_uris) == 1:
            return self.redirect_uris[0]
        if asked is None:
            raise OAuthError("invalid_request", "`redirect_uri` is needed, since this client has several")
        # A program on the person's computer takes whichever port is free (RFC 8252, 7.3).
        portless = port[1] + asked[port.end() :] if (port := _LOOPBACK_PORT.match(asked)) else asked
        if asked not in self.redirect_uris and portless not in self.redirect_uris:
            raise OAuthError("invalid_request", f"the redirect_uri {asked[:300]!r} is not one of this client's")
        return asked


class AuthorizationRequest(Record):
    """A client's request for a person's consent."""

    client_id: str
    redirect_uri: str
    names_redirect_uri: bool
    code_challenge: str
    resource: str
    state: str | None = None

    @property
    def destination(self) -> str:
        """Where the person will be sent. It includes the scheme, or an app could pose as a web site."""
        parts = urlsplit(self.redirect_uri)
        return f"{parts.scheme}://{parts.netloc}" if parts.netloc else f"{parts.scheme}:"

    @property
    def leads_to_a_program(self) -> bool:
        parts = urlsplit(self.redirect_uri)
        return parts.scheme != "https" or parts.hostname in _LOOPBACK_HOSTS


class Grant(Record):
    """One consent, and the family of tokens that comes of it."""

    project: str
    name: str
    """The name of the principal that its tokens stand for."""
    person: str
    person_tokens: str = ""
    """The ids of the tokens behind the person's session, separated by spaces."""
    client_id: str
    client_is_configured: bool
    resource: str
    redirect_uri: str
    names_redirect_uri: bool
    code_challenge: str
    code_sha256: str
    family_sha256: str | None = None
    """The hash of the part that all its refresh tokens share. Set when the code is used."""
    refresh_sha256: str | None = None
    """The hash of the newest refresh token."""
    expires_at: float


class Tokens(Record):
    access_token: str
    refresh_token: str
    expires_in: int
