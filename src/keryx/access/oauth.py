"""OAuth's rules, and their queries: who is a client, what a consent gives, and when it ends.

Secrets are stored only as hashes, and no query returns what has expired.
"""

import hmac
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import sqlalchemy as sa

from keryx.access.oauth_records import (
    ACCESS_SECONDS,
    AuthorizationRequest,
    Grant,
    Issuer,
    OAuthClient,
    OAuthConfig,
    OAuthError,
    Tokens,
)
from keryx.access.queries import get_principal, set_principal, unrevoked_principal
from keryx.access.tokens import digest
from keryx.core.errors import Conflict, Forbidden, NotFound, Unauthenticated
from keryx.core.events import EventKind
from keryx.core.principals import GRANTS, ConnectedClient, Principal
from keryx.db.schema import oauth_asks, oauth_clients, oauth_grants, oauth_tokens, principals, tokens, users
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction, within

UNUSED_CLIENT_SECONDS = 86_400
REQUEST_SECONDS = 600
CODE_SECONDS = 300
REFRESH_SECONDS = 90 * 86_400
MAX_UNUSED_CLIENTS = 1_000
MAX_REQUESTS = 1_000
_BEARER_OF_ACCESS = re.compile(r"(?i:bearer) +(kx_access-[\w-]{43}) *")
# A family's tokens share their first part, so a spent one is recognised however old it is, without being kept.
_REFRESH = re.compile(r"kx_refresh-([0-9a-f]{32})-[\w-]{43}")


def connector_of(store: Store, authorization: str | None, public_url: str, config: OAuthConfig) -> Principal | None:
    """Authenticate an OAuth access token, which only MCP accepts. Returns None for any other kind of token."""
    if not (token := _BEARER_OF_ACCESS.fullmatch(authorization or "")):
        return None
    with store.read() as reader:
        access = get_access(reader, digest(token[1]))
        holder = access and get_principal(reader, access.project, access.name)
    if access is None or holder is None or (access.client_is_configured and access.client_id not in config.clients):
        raise Unauthenticated("the token is unknown, expired or revoked")
    if access.resource != f"{public_url}/mcp":
        raise Unauthenticated(f"the token was given for {access.resource}, which is no longer this hub's address")
    return holder


@dataclass(frozen=True)
class Connectors:
    """The OAuth authorization server. Anonymous requests record no event, so strangers cannot fill the journal."""

    store: Store
    issuer: Callable[[], Issuer]
    void_revoked: Callable[[Transaction, str, str], None]
    """Voids a project's pending actions whose credentials have ended. Its last argument is who ended them."""

    def register(self, client: OAuthClient, secret: str | None) -> None:
        client = client.changed(secret_sha256=secret and digest(secret))
        with self.store.write() as transaction:
            add_oauth_client(transaction, client, time.time() + UNUSED_CLIENT_SECONDS, MAX_UNUSED_CLIENTS)

    def client(self, client_id: str) -> OAuthClient:
        issuer = self.issuer()
        with self.store.read() as reader:
            return _client(reader, issuer, client_id)

    def authenticated_client(self, client_id: str, secret: str | None) -> OAuthClient:
        client = self.client(client_id)
        if client.secret_sha256 and not (secret and hmac.compare_digest(digest(secret), client.secret_sha256)):
            raise OAuthError("invalid_client", "the client's secret is wrong or missing")
        return client

    def ask(self, ask: AuthorizationRequest) -> str:
        """Store an authorization request, and return the id under which it waits for a person."""
        request_id = secrets.token_urlsafe(24)
        with self.store.write() as transaction:
            add_authorization_request(transaction, digest(request_id), ask, time.time() + REQUEST_SECONDS, MAX_REQUESTS)
        return request_id

    def waiting(self, request_id: str) -> tuple[AuthorizationRequest, OAuthClient]:
        issuer = self.issuer()
        with self.store.read() as reader:
            return _waiting(reader, issuer, request_id)

    def answer(self, request_id: str, person: Principal, *, allow: bool) -> str:
        """Record a person's consent or refusal, and return the address to redirect their browser to."""
        if "decide" not in GRANTS[person.role]:
            raise Forbidden("only a signed-in approver can answer a connector")
        issuer, code = self.issuer(), f"kx_code-{secrets.token_urlsafe(32)}"
        with self.store.write() as transaction:
            if unrevoked_principal(transaction, person.id, person.token_ids) is None:
                raise Unauthenticated("your token or account has just been revoked")
            ask, client = _waiting(transaction, issuer, request_id)
            remove_authorization_request(transaction, digest(request_id))
            if not allow:
                transaction.record("oauth.denied", person.project, person.name, {"client": client.id})
                return issuer.answer_at(ask.redirect_uri, error="access_denied", state=ask.state)
            if client.standing == "unused":
                keep_oauth_client(transaction, client.changed(standing="consented"))
            grant = Grant(
                **ask.model_dump(exclude={"state"}),
                project=person.project,
                name=_new_name(client),
                person=person.name,
                person_tokens=" ".join(person.token_ids),
                client_is_configured=client.standing == "configured",
                code_sha256=digest(code),
                expires_at=time.time() + CODE_SECONDS,
            )
            add_grant(transaction, grant)
            transaction.record("oauth.allowed", person.project, person.name, {"name": grant.name, "client": client.id})
        return issuer.answer_at(ask.redirect_uri, code=code, state=ask.state)

    def grant_of(self, client_id: str, code: str) -> Grant:
        """Find a code's grant, even if the code was used, so that `redeem` can detect the reuse."""
        with self.store.read() as reader:
            return _grant_of(reader, client_id, code)

    def redeem(self, client_id: str, code: str) -> Tokens:
        """Exchange a code for tokens, or revoke its grant on reuse.

        The caller must have checked the PKCE verifier, so that merely seeing a used code cannot end a grant.
        """
        issuer = self.issuer()
        with self.store.write() as transaction:
            grant = _grant_of(transaction, client_id, code)
            if grant.family_sha256 is None:
                set_principal(transaction, Principal(name=grant.name, role="agent", project=grant.project))
                return _issue(transaction, issuer, grant, secrets.token_hex(16), "oauth.connected")
            self._end(transaction, grant.project, grant.name, "code_reused")
        raise OAuthError("invalid_grant", "the code was used before, so its tokens are revoked; connect again")

    def refresh(self, client_id: str, token: str) -> Tokens:
        issuer, family = self.issuer(), _family(token)
        with self.store.write() as transaction:
            if (grant := get_grant(transaction, client_id, "family_sha256", digest(family))) is None:
                raise OAuthError("invalid_grant", "the refresh token is unknown, expired or revoked")
            if grant.refresh_sha256 == digest(token):
                return _issue(transaction, issuer, grant, family, "oauth.refreshed")
            self._end(transaction, grant.project, grant.name, "refresh_token_reused")
        raise OAuthError("invalid_grant", "the refresh token was used before, so its family is revoked; connect again")

    def revoke(self, client_id: str, token: str) -> None:
        """End the whole grant of an access or refresh token. An unknown token is no error (RFC 7009)."""
        with self.store.write() as transaction:
            held = get_access(transaction, digest(token)) or get_grant(
                transaction, client_id, "family_sha256", digest(_family(token))
            )
            if held and held.client_id == client_id:
                self._end(transaction, held.project, held.name, "disconnected")

    def _end(self, transaction: Transaction, project: str, name: str, reason: str) -> None:
        end_grants(transaction, project, name, name, reason)
        self.void_revoked(transaction, project, name)


def _new_name(client: OAuthClient) -> str:
    """Name a connector's principal. The client chooses only the middle, so it cannot pose as someone known."""
    words = "-".join(re.findall(r"[a-z0-9]+", client.name.lower()))[:24].rstrip("-")
    return f"oauth-{words or 'client'}-{secrets.token_hex(4)}"


def _family(token: str) -> str:
    return found[1] if (found := _REFRESH.fullmatch(token)) else ""


def _client(reader: Reader, issuer: Issuer, client_id: str) -> OAuthClient:
    if configured := issuer.config.clients.get(client_id):
        return OAuthClient(id=client_id, name=client_id, standing="configured", **configured.model_dump())
    if client_id.isprintable() and (registered := get_oauth_client(reader, client_id)):
        return registered
    raise OAuthError("invalid_client", f"there is no client {client_id[:80]!r}; register it, or add it to config.toml")


def _waiting(reader: Reader, issuer: Issuer, request_id: str) -> tuple[AuthorizationRequest, OAuthClient]:
    if (ask := get_authorization_request(reader, digest(request_id))) is None:
        raise NotFound("this request has expired or was answered; start again from the connector")
    if ask.resource != issuer.resource:
        raise Conflict("the hub's address has changed since this request; start again from the connector")
    client = _client(reader, issuer, ask.client_id)
    client.redirect_for(ask.redirect_uri)  # config.toml may have changed
    return ask, client


def _grant_of(reader: Reader, client_id: str, code: str) -> Grant:
    if (grant := get_grant(reader, client_id, "code_sha256", digest(code))) is None:
        raise OAuthError("invalid_grant", "the code is unknown, expired or revoked")
    return grant


def _issue(transaction: Transaction, issuer: Issuer, grant: Grant, family: str, event: EventKind) -> Tokens:
    """Issue new tokens for a grant. They never outlast the consenting person's own token."""
    moment = time.time()
    ends = min(moment + REFRESH_SECONDS, last_token_expiry(transaction, grant.project, grant.person))
    if ends <= moment:
        raise OAuthError("invalid_grant", "the token of the person who consented has expired or was revoked")
    if grant.resource != issuer.resource:
        raise OAuthError(
            "invalid_grant", f"this was granted for {grant.resource}, which is no longer this hub's address"
        )
    tokens = Tokens(
        access_token=f"kx_access-{secrets.token_urlsafe(32)}",
        refresh_token=f"kx_refresh-{family}-{secrets.token_urlsafe(32)}",
        expires_in=int(min(ACCESS_SECONDS, ends - moment)),
    )
    grant = grant.changed(family_sha256=digest(family), refresh_sha256=digest(tokens.refresh_token), expires_at=ends)
    renew_grant(transaction, grant, digest(tokens.access_token), moment + tokens.expires_in)
    transaction.record(event, grant.project, grant.name, {"client": grant.client_id, "person": grant.person})
    return tokens


class Access(NamedTuple):
    """What each MCP request needs to know of its token's grant."""

    project: str
    name: str
    resource: str
    client_id: str
    client_is_configured: bool


_ACCESS = (
    sa.select(*(oauth_grants.c[name] for name in Access._fields))
    .join(oauth_tokens, oauth_tokens.c.code_sha256 == oauth_grants.c.code_sha256)
    .where(oauth_tokens.c.sha256 == sa.bindparam("sha256"), oauth_tokens.c.expires_at > sa.bindparam("now"))
    .where(~oauth_grants.c.distrusted)
)


def get_oauth_client(reader: Reader, client_id: str) -> OAuthClient | None:
    query = sa.select(oauth_clients.c.client).where(oauth_clients.c.id == client_id, _holds(oauth_clients))
    found = reader.connection.scalar(query)
    return OAuthClient.model_validate_json(found) if found else None


def get_authorization_request(reader: Reader, sha256: str) -> AuthorizationRequest | None:
    query = sa.select(oauth_asks.c.ask).where(oauth_asks.c.sha256 == sha256, _holds(oauth_asks))
    found = reader.connection.scalar(query)
    return AuthorizationRequest.model_validate_json(found) if found else None


def get_grant(
    reader: Reader, client_id: str, key: Literal["code_sha256", "family_sha256"], sha256: str
) -> Grant | None:
    own = (oauth_grants.c[key] == sha256) & (oauth_grants.c.client_id == client_id)
    query = sa.select(*(oauth_grants.c[name] for name in Grant.model_fields))
    row = (
        reader.connection.execute(query.where(own, _holds(oauth_grants), ~oauth_grants.c.distrusted)).mappings().first()
    )
    return Grant.model_validate(dict(row)) if row else None


def get_access(reader: Reader, sha256: str) -> Access | None:
    row = reader.connection.execute(_ACCESS, {"sha256": sha256, "now": time.time()}).first()
    return Access(*row) if row else None


def grant_holders(reader: Reader) -> list[Principal]:
    own = (oauth_grants.c.project == principals.c.project) & (oauth_grants.c.name == principals.c.name)
    query = sa.select(principals).join(oauth_grants, own).where(_holds(oauth_grants))
    rows = reader.connection.execute(query.order_by(principals.c.project, principals.c.name)).mappings()
    return [Principal.model_validate(dict(row)) for row in rows]


def list_connections(reader: Reader, project: str | None) -> list[ConnectedClient]:
    query = sa.select(*(oauth_grants.c[name] for name in ConnectedClient.model_fields))
    query = query.where(_holds(oauth_grants), within(oauth_grants, project))
    rows = reader.connection.execute(query.order_by(oauth_grants.c.project, oauth_grants.c.name)).mappings()
    return [ConnectedClient.model_validate(dict(row)) for row in rows]


def last_token_expiry(reader: Reader, project: str, name: str) -> float:
    """Return when the principal's last credential expires: infinity for a password or a lasting token, 0 for none."""
    if reader.connection.scalar(sa.select(users.c.name).filter_by(project=project, name=name)):
        return float("inf")
    own = (tokens.c.project == project) & (tokens.c.principal == name) & (tokens.c.kind == "bearer")
    ends = reader.connection.scalars(sa.select(tokens.c.expires_at).where(own))
    return max((float("inf") if end is None else end for end in ends), default=0)


def add_oauth_client(transaction: Transaction, client: OAuthClient, expires_at: float, most_unused: int) -> None:
    _make_room(transaction, oauth_clients, most_unused)
    row = {"id": client.id, "client": client.model_dump_json(), "expires_at": expires_at}
    transaction.connection.execute(oauth_clients.insert(), row)


def keep_oauth_client(transaction: Transaction, client: OAuthClient) -> None:
    update = oauth_clients.update().where(oauth_clients.c.id == client.id)
    transaction.connection.execute(update.values(client=client.model_dump_json(), expires_at=None))


def add_authorization_request(
    transaction: Transaction, sha256: str, ask: AuthorizationRequest, expires_at: float, most: int
) -> None:
    _make_room(transaction, oauth_asks, most)
    row = {"sha256": sha256, "ask": ask.model_dump_json(), "expires_at": expires_at}
    transaction.connection.execute(oauth_asks.insert(), row)


def remove_authorization_request(transaction: Transaction, sha256: str) -> None:
    transaction.connection.execute(oauth_asks.delete().where(oauth_asks.c.sha256 == sha256))


def add_grant(transaction: Transaction, grant: Grant) -> None:
    transaction.connection.execute(oauth_grants.delete().where(~_holds(oauth_grants)))
    transaction.connection.execute(oauth_grants.insert(), grant.model_dump())


def renew_grant(transaction: Transaction, grant: Grant, access_sha256: str, access_expires_at: float) -> None:
    update = oauth_grants.update().where(oauth_grants.c.code_sha256 == grant.code_sha256)
    transaction.connection.execute(update.values(grant.model_dump()))
    transaction.connection.execute(oauth_tokens.delete().where(~_holds(oauth_tokens)))
    row = {"sha256": access_sha256, "project": grant.project, "code_sha256": grant.code_sha256}
    transaction.connection.execute(oauth_tokens.insert(), {**row, "expires_at": access_expires_at})


def end_grants(transaction: Transaction, project: str, name: str, by: str, reason: str, token_id: str = "") -> int:
    """End the grant of that name, or the grants that this person gave: all, or those given with `token_id`.

    Their tokens and their principals go with them.
    """
    own = (oauth_grants.c.project == project) & ((oauth_grants.c.name == name) | (oauth_grants.c.person == name))
    removal = oauth_grants.delete().where(own, oauth_grants.c.person_tokens.contains(token_id))
    ended = transaction.connection.execute(removal.returning(oauth_grants)).all()
    for grant in ended:
        transaction.connection.execute(oauth_tokens.delete().where(oauth_tokens.c.code_sha256 == grant.code_sha256))
        transaction.connection.execute(principals.delete().filter_by(project=project, name=grant.name))
        transaction.record(
            "oauth.revoked", project, by, {"name": grant.name, "client": grant.client_id, "reason": reason}
        )
    return len(ended)


def _make_room(transaction: Transaction, table: sa.Table, most: int) -> None:
    """Delete expired rows and the oldest beyond `most`, so that a past flood locks nobody out."""
    (key,), expiry = table.primary_key, table.c.expires_at
    oldest = sa.select(key).where(expiry.is_not(None)).order_by(expiry.desc()).offset(most - 1)
    transaction.connection.execute(table.delete().where((expiry <= time.time()) | key.in_(oldest)))


def _holds(table: sa.Table) -> sa.ColumnElement[bool]:
    return table.c.expires_at.is_(None) | (table.c.expires_at > time.time())
