"""The queries on OAuth's clients, waiting requests, grants and access tokens. What has expired is never returned."""

import time
from typing import Literal, NamedTuple

import sqlalchemy as sa

from keryx.access.oauth_records import AuthorizationRequest, Grant, OAuthClient
from keryx.core.principals import ConnectedClient, Principal
from keryx.db.schema import oauth_asks, oauth_clients, oauth_grants, oauth_tokens, principals, tokens, users
from keryx.db.transaction import Reader, Transaction, within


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
