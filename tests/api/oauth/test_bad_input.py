import pytest

from keryx.app.config import read_config
from keryx.core.errors import InvalidInput
from tests.support.connector import CALLBACK, Connector, Person, error_of, stranger


def test_an_unsafe_redirect_uri_is_not_registered(hub):
    for uri, cause in [
        ("http://client.example/back", "must be https"),
        ("http://localhost.client.example/back", "must be https"),
        ("javascript:alert(1)", "must be https"),
        ("https://chat.example@client.example/", "user name"),
        ("https://client.example/#a", "fragment"),
        ("https://*.client.example/", "wildcard"),
        ("https://client.example\\.chat.example/", "written as https://client.example/.chat.example/"),
        ("https://cl\u0456ent.example/", "written as https://xn--"),
        ("https://client.example/" + "a" * 2_000, "the limit is 2,000"),
    ]:
        answer = stranger(hub).post("/register", json={"redirect_uris": [CALLBACK, uri]})
        assert error_of(answer) == (400, "invalid_redirect_uri") and cause in answer.text, uri


def test_malformed_requests_are_refused_in_oauths_words(hub, connector):
    http, start = connector.http, b'{"redirect_uris": ["https://client.example/"], '
    deep = start + b'"jwks": ' + b"[" * 5_000 + b"]" * 5_000 + b"}"
    for body in (b"", b"{", b"[]", b"\xff", b"[" * 16_000, deep, start + b'"client_name": "\\ud800"}'):
        assert error_of(http.post("/register", content=body)) == (400, "invalid_client_metadata")
    assert error_of(http.post("/token", json={"client_id": connector.id})) == (400, "invalid_request")
    assert error_of(connector.post("/token", grant_type="client_credentials")) == (400, "unsupported_grant_type")
    assert error_of(connector.refresh({"refresh_token": "\0é"})) == (400, "invalid_grant")
    assert error_of(connector.redeem(["a", "b"])) == (400, "invalid_request")
    assert error_of(connector.redeem("a", client_id="\0é")) == (401, "invalid_client")
    for basic in (b"Basic", b"Basic !", b"Basic /w==", b"Basic \xe9"):
        answer = http.post("/token", data={"code": "a"}, headers={b"Authorization": basic})
        assert error_of(answer) == (401, "invalid_client")
    assert not connector.is_let_in({"access_token": "kx_access-" + "a" * 43})


def test_a_request_past_the_size_limit_is_refused(connector):
    large = [connector.http.post(path, content=b"a" * 17_000) for path in ("/register", "/token", "/revoke")]
    chunked = connector.http.post("/register", content=iter([b"a" * 9_000] * 2))
    for answer in (*large, chunked, connector.authorize(state="a" * 17_000)):
        assert answer.status_code == 413 and "16 KiB" in answer.text
    assert connector.authorize(state="a" * 8_000).status_code == 302


def test_a_flood_is_refused_while_others_are_served(machine):
    flooder = stranger(machine.start())
    for method, path, limit in [("POST", "/register", 30), ("GET", "/authorize", 60), ("POST", "/token", 120)]:
        answers = (flooder.request(method, path) for _ in range(10 * limit))
        taken, refusal = next((count, each) for count, each in enumerate(answers) if each.status_code == 429)
        assert taken >= limit and f"the limit is {limit} in 60 s" in refusal.text and refusal.headers["Retry-After"]
    connector = Connector(machine)
    assert connector.is_let_in(connector.connect(Person(machine)))
    assert any("all addresses: the limit is 150" in stranger(machine).post("/register").text for _ in range(1_500))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (f'secret = "abc"\nredirect_uris = "{CALLBACK}"', "unknown key `oauth.clients.chat.secret`"),
        (f'secret_sha256 = "abc"\nredirect_uris = "{CALLBACK}"', "64 hex digits"),
        (f'secret_sha256 = "{"a" * 64}"\nredirect_uris = []', "oauth.clients.chat.redirect_uris"),
        (f'secret_sha256 = "{"a" * 64}"\nredirect_uris = ["client.example"]', "must be an absolute URI"),
    ],
)
def test_a_mistake_in_a_configured_client_is_named(home, lines, cause):
    (home.root / "config.toml").write_text(f"[oauth.clients.chat]\n{lines}")
    with pytest.raises(InvalidInput, match=cause):
        read_config(home)
