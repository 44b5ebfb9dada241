"""From discovery to a first token."""

import hashlib
from urllib.parse import urlsplit

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from tests.support.connector import CALLBACK, Connector, Person, error_of, query_of, stranger
from tests.support.machine import FIX


class Memory:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def provider_auth(url, person):
    answers = []

    async def browse(link):
        answers.append(query_of(person.answer(person.open(person.http.get(link)))))

    async def called_back():
        return AuthorizationCodeResult(**answers.pop())

    metadata = OAuthClientMetadata(client_name="The SDK", redirect_uris=[CALLBACK])
    return OAuthClientProvider(url, metadata, Memory(), browse, called_back)


def browser_auth(_url, person):
    async def browse(link):
        async with httpx2.AsyncClient() as loopback:  # to the client's own listener
            asked = person.http.get((await loopback.get(link)).headers["Location"])
            await loopback.get(person.answer(person.open(asked)).headers["Location"])

    return BrowserAuth("The SDK", open_url=browse)


@pytest.mark.filterwarnings("ignore:.*OAuthClientProvider")
@pytest.mark.parametrize("auth", [provider_auth, browser_auth])
def test_the_sdks_client_connects_and_gets_a_verdict_as_an_agent_of_its_own(hub, calc, auth):
    hub.configure(workspaces=[str(calc)], allow_unsandboxed=True)
    url, project = hub.address["url"] + "/mcp", auth.__name__
    task = {"goal": FIX, "workspace": str(calc), "runner": "shell", "checks": ["grep 'a + b' calc.py"]}

    async def run():
        async with (
            httpx2.AsyncClient(auth=auth(url, Person(hub, project)), timeout=90) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            outside = await client.call_tool("task_run", task | {"workspace": str(calc.parent)})
            assert outside.is_error and "this token may work only under" in outside.content[0].text
            return (await client.call_tool("task_run", task)).structured_content

    done = anyio.run(run)
    assert (done["verdict"], done["project"]) == ("verified", project)
    assert done["submitted_by"].startswith("oauth-the-sdk-")
    assert {"name": done["submitted_by"], "role": "agent", "project": project, "tokens": []} in hub.json("token list")


@pytest.mark.parametrize("suffix", ["", "/mcp"])
def test_discovery_follows_the_config(hub, suffix):
    def documents():
        names = ("oauth-authorization-server", "oauth-protected-resource")
        return [stranger(hub).get(f"/.well-known/{name}{suffix}").json() for name in names]

    server, resource = documents()
    assert [server["issuer"]] == resource["authorization_servers"] == [hub.address["url"]]
    assert server["registration_endpoint"] == hub.address["url"] + "/register"
    assert server["code_challenge_methods_supported"] == ["S256"]
    hub.configure(public_url="https://hub.example/", oauth={"registration": False})
    server, resource = documents()
    assert (server["issuer"], server["token_endpoint"]) == ("https://hub.example", "https://hub.example/token")
    assert resource["resource"] == "https://hub.example/mcp"
    assert "registration_endpoint" not in server
    assert stranger(hub).post("/register", json={"redirect_uris": [CALLBACK]}).status_code == 403
    assert stranger(hub).get("/.well-known/oauth-protected-resource/v1").status_code == 404


def test_consent_takes_a_signed_in_persons_own_form_once(hub, person, connector):
    asked = connector.authorize()
    path = urlsplit(asked.headers["Location"]).path
    assert query_of(stranger(hub).post(path, data={"decision": "allow"})) == {"next": path}
    signed_in = stranger(hub).post("/sign-in", data={"token": hub.token(person.name, "approver"), "next": path})
    assert signed_in.headers["Location"] == path
    page = person.http.get(path, params={"decision": "allow"})
    assert page.status_code == 200
    assert person.answer(page, csrf="other").status_code == 403
    assert person.answer(page, decision="").status_code == 422
    allowed = person.answer(page)
    assert allowed.headers["Location"].startswith(CALLBACK + "?code=")
    assert (query_of(allowed)["state"], query_of(allowed)["iss"]) == ("a b&c=é", hub.address["url"])
    assert person.answer(page).status_code == 404


def test_a_no_goes_back_to_the_client_and_is_final(hub, person, connector):
    page = person.open(connector.authorize(state="s"))
    assert query_of(person.answer(page, "deny")) == {"error": "access_denied", "state": "s", "iss": hub.address["url"]}
    assert person.answer(page).status_code == 404


def test_the_page_shows_the_claimed_name_as_text_and_where_access_goes(hub):
    connector = Connector(hub, client_name="<b>Chat</b>\u202e\n" + "x" * 500, redirect_uri="an-app://chat.example/back")
    page = Person(hub, "shop").open(connector.authorize()).text
    assert '&lt;b&gt;Chat&lt;/b&gt;<mark class="unseen">\\u202e</mark> x' in page and "x" * 100 not in page
    assert ">an-app://chat.example</pre>" in page and "<dd>shop</dd>" in page and "Any program there" in page


def test_a_redirect_uri_must_be_the_same_text(person, connector):
    for near in [
        CALLBACK + "/",
        CALLBACK + "?a=1",
        CALLBACK + "#a",
        "https://CLIENT.example/callback",
        "https://client.example:443/callback",
        "https://client.example/a/../callback",
        "http://client.example/callback",
    ]:
        assert error_of(connector.authorize(redirect_uri=near)) == (400, "invalid_request")
    code = connector.code(person)
    for near in ("https://client.example:443/callback", None):
        assert error_of(connector.redeem(code, redirect_uri=near)) == (400, "invalid_grant")
    assert connector.redeem(code).status_code == 200


def test_only_a_loopback_uri_without_a_port_takes_any_port(hub, person):
    uris = ["http://localhost/back?keep=", "http://127.0.0.1:4000/back"]
    connector = Connector(hub, redirect_uri="http://localhost:3118/back?keep=", redirect_uris=uris)
    allowed = person.answer(person.open(connector.authorize()))
    assert allowed.headers["Location"].startswith("http://localhost:3118/back?keep=&code=")
    assert connector.redeem(query_of(allowed)["code"]).status_code == 200
    for other in ("http://127.0.0.1:4001/back", "http://localhost:3118/other", "http://localhost:1@a.example/", None):
        assert error_of(connector.authorize(redirect_uri=other)) == (400, "invalid_request")


def test_a_faulty_request_is_sent_back_only_to_a_client_that_someone_has_allowed(hub, person, connector):
    faults = [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ]
    for fault, error in faults:
        assert error_of(connector.authorize(**fault)) == (400, error)
    connector.connect(person, redirect_uri=None)
    for fault, error in faults:
        answer = query_of(connector.authorize(**fault, state="s"))
        assert (answer["error"], answer["state"], answer["iss"]) == (error, "s", hub.address["url"])
    assert error_of(connector.authorize(client_id="unknown")) == (400, "invalid_request")
    assert "twice" in connector.authorize(state=["a", "b"]).text


def test_a_code_is_for_one_client_verifier_resource_and_use(hub, person, connector):
    code = connector.code(person, resource=hub.address["url"] + "/mcp/")
    assert error_of(connector.redeem(code, client_id=Connector(hub).id)) == (400, "invalid_grant")
    assert error_of(connector.redeem(code, code_verifier="x" * 50)) == (400, "invalid_grant")
    assert error_of(connector.redeem(code, code_verifier=None)) == (400, "invalid_request")
    assert error_of(connector.redeem(code, resource="https://other.example/mcp")) == (400, "invalid_target")
    tokens = connector.redeem(code, resource=hub.address["url"] + "/mcp").json()
    assert error_of(connector.redeem(code, code_verifier="x" * 50)) == (400, "invalid_grant")
    assert connector.is_let_in(tokens)
    assert error_of(connector.redeem(code)) == (400, "invalid_grant")
    assert connector.is_cut_off(tokens)


def test_configured_clients_each_have_their_own_secret_and_redirect(hub, person):
    def entry(secret, uri):
        return {"secret_sha256": hashlib.sha256(secret.encode()).hexdigest().upper(), "redirect_uris": uri}

    clients = {"gemini": entry("first", CALLBACK), "other": entry("second", "https://other.example/back")}
    hub.configure(oauth={"registration": False, "clients": clients})
    gemini = Connector(hub, "gemini", "first")
    assert gemini.authorize(redirect_uri="https://other.example/back").status_code == 400
    code = gemini.code(person)
    for wrong in (None, "second", clients["gemini"]["secret_sha256"].lower()):
        assert error_of(gemini.redeem(code, client_secret=wrong)) == (401, "invalid_client")
    assert gemini.redeem(code, auth=("gemini", "second")).headers["WWW-Authenticate"].startswith("Basic")
    assert error_of(gemini.redeem(code, auth=("other", "second"))) == (400, "invalid_grant")
    tokens = gemini.refresh(gemini.redeem(code, auth=("gemini", "first")).json()).json()
    assert gemini.is_let_in(tokens)
    waiting = person.open(gemini.authorize())
    hub.configure()
    assert error_of(gemini.refresh(tokens)) == (401, "invalid_client")
    assert not gemini.is_let_in(tokens)
    assert "there is no client" in person.answer(waiting).text.lower()


def test_a_client_that_registered_for_a_secret_needs_it(hub, person):
    connector = Connector(hub, token_endpoint_auth_method=None)
    code = connector.code(person)
    assert error_of(connector.redeem(code, client_secret=None)) == (401, "invalid_client")
    assert connector.redeem(code).status_code == 200
