"""Lifetimes and bounds, on a real store with a clock that the test moves."""

import time
from urllib.parse import parse_qs, urlsplit

import pytest

from keryx.access import oauth as _connectors
from keryx.access.oauth import Connectors, connector_of
from keryx.access.oauth_records import AuthorizationRequest, Issuer, OAuthClient, OAuthConfig, OAuthError
from keryx.access.queries import get_principal
from keryx.access.tokens import authenticate, create_token
from keryx.app.config import open_store
from keryx.core.errors import NotFound, Unauthenticated
from keryx.tasks.revocation import void_revoked
from tests.support.connector import CALLBACK

ISSUER = Issuer(url="https://hub.example", config=OAuthConfig())
DAY = 86_400


class Office:
    def __init__(self, home, monkeypatch):
        self.store, self.moment = open_store(home), time.time()
        self.connectors = Connectors(self.store, lambda: ISSUER, void_revoked)
        monkeypatch.setattr(time, "time", lambda: self.moment)
        self.register("chat")

    def register(self, client_id):
        self.connectors.register(OAuthClient(id=client_id, name="", redirect_uris=[CALLBACK]), None)

    def ask(self):
        fields = {"redirect_uri": CALLBACK, "names_redirect_uri": True, "code_challenge": "c"}
        return self.connectors.ask(AuthorizationRequest(client_id="chat", resource=ISSUER.resource, **fields))

    def code(self, role="approver", seconds=None):
        person = authenticate(self.store, "Bearer " + create_token(self.store, role, role, "shop", seconds=seconds))
        return parse_qs(urlsplit(self.connectors.answer(self.ask(), person, allow=True)).query)["code"][0]

    def holder(self, tokens):
        return connector_of(self.store, f"Bearer {tokens.access_token}", ISSUER.url, ISSUER.config)

    def rows(self, table):
        with self.store.read() as reader:
            return reader.connection.exec_driver_sql(f"SELECT count(*) FROM oauth_{table}").scalar()


@pytest.fixture
def office(home, monkeypatch):
    return Office(home, monkeypatch)


def test_an_admins_consent_gives_no_more_than_an_agent(office):
    holder = office.holder(office.connectors.redeem("chat", office.code("admin")))
    assert (holder.role, holder.local, holder.scope) == ("agent", False, "shop")
    with office.store.read() as reader:
        assert get_principal(reader, "shop", holder.name) == holder


def test_each_credential_expires_and_is_pruned(office):
    connectors = office.connectors
    ask, code, tokens = office.ask(), office.code(), connectors.redeem("chat", office.code())
    office.moment += 301
    assert connectors.waiting(ask)
    with pytest.raises(OAuthError, match="expired"):
        connectors.redeem("chat", code)
    office.moment += 300
    assert office.holder(tokens)
    with pytest.raises(NotFound, match="expired"):
        connectors.waiting(ask)
    office.moment += 3_000
    with pytest.raises(Unauthenticated):
        office.holder(tokens)
    for _ in range(2):
        office.moment += 89 * DAY
        tokens = connectors.refresh("chat", tokens.refresh_token)
    office.moment += 91 * DAY
    with pytest.raises(OAuthError, match="expired"):
        connectors.refresh("chat", tokens.refresh_token)
    connectors.redeem("chat", office.code())
    assert [office.rows(table) for table in ("asks", "grants", "tokens")] == [0, 1, 1]


def test_a_grant_does_not_outlast_the_persons_token(office):
    tokens, code = office.connectors.redeem("chat", office.code(seconds=100)), office.code(seconds=100)
    office.moment += 101
    with pytest.raises(Unauthenticated):
        office.holder(tokens)
    with pytest.raises(OAuthError, match="expired"):
        office.connectors.refresh("chat", tokens.refresh_token)
    with pytest.raises(OAuthError, match="the person who consented"):
        office.connectors.redeem("chat", code)


def test_strangers_rows_are_bounded_and_never_push_out_an_allowed_client(office, monkeypatch):
    monkeypatch.setattr(_connectors, "MAX_UNUSED_CLIENTS", 3)
    monkeypatch.setattr(_connectors, "MAX_REQUESTS", 3)
    office.code()
    for number in range(6):
        office.moment += 1
        office.register(f"unused-{number}")
        newest = office.ask()
    assert (office.rows("clients"), office.rows("asks")) == (4, 3)
    assert office.connectors.waiting(newest) and office.connectors.client("unused-3")
    office.moment += DAY + 1
    with pytest.raises(OAuthError, match="no client"):
        office.connectors.client("unused-5")
    office.register("late")
    assert office.rows("clients") == 2 and office.connectors.client("chat")
