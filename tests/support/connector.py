"""A connector, and a person's browser. Neither follows a redirect, so nothing but the hub is ever called."""

import base64
import hashlib
import itertools
import re
import secrets
from urllib.parse import parse_qsl, urlsplit

import httpx2

CALLBACK = "https://client.example/callback"
_serial = itertools.count(1)
_TRANSPORT = httpx2.HTTPTransport(verify=False)  # for plain HTTP; loading certificates for each client is slow


def stranger(hub):
    """Limits are by address, and a tunnel on the hub's machine names the caller's in this header."""
    address = {"X-Forwarded-For": f"2001:db8:0:{next(_serial):x}::1"}
    return httpx2.Client(base_url=hub.address["url"], headers=address, timeout=60, transport=_TRANSPORT)


def query_of(response):
    return dict(parse_qsl(urlsplit(response.headers["Location"]).query, keep_blank_values=True))


def error_of(response):
    return response.status_code, response.json()["error"]


def _given(parameters):
    return {name: value for name, value in parameters.items() if value is not None}


class Person:
    def __init__(self, hub, project="default"):
        self.name, self.http = f"person-{next(_serial)}", stranger(hub)
        signed_in = self.http.post("/sign-in", data={"token": hub.token(self.name, "approver", project)})
        assert signed_in.status_code == 303

    def open(self, asked):
        assert asked.status_code == 302, asked.text
        return self.http.get(urlsplit(asked.headers["Location"]).path)

    def answer(self, page, decision="allow", **fields):
        csrf = re.search(r'name="csrf" value="(\w+)"', page.text)[1]
        return self.http.post(page.url, data={"csrf": csrf, "decision": decision} | fields)


class Connector:
    """An argument of None leaves that parameter out."""

    def __init__(self, hub, client_id=None, secret=None, redirect_uri=CALLBACK, **metadata):
        self.http, self.redirect_uri, self.verifier = stranger(hub), redirect_uri, secrets.token_urlsafe(48)
        if client_id is None:
            usual = {"client_name": "Chat", "redirect_uris": [redirect_uri], "token_endpoint_auth_method": "none"}
            registered = self.http.post("/register", json=_given(usual | metadata))
            assert registered.status_code == 201, registered.text
            client_id, secret = registered.json()["client_id"], registered.json().get("client_secret")
        self.id, self.secret = client_id, secret

    def authorize(self, **changes):
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).decode().rstrip("=")
        usual = {"response_type": "code", "client_id": self.id, "redirect_uri": self.redirect_uri, "state": "a b&c=é"}
        usual |= {"code_challenge": challenge, "code_challenge_method": "S256"}
        return self.http.get("/authorize", params=_given(usual | changes))

    def code(self, person, **changes):
        return query_of(person.answer(person.open(self.authorize(**changes))))["code"]

    def post(self, path, auth=None, **form):
        own = {} if auth else {"client_id": self.id, "client_secret": self.secret}
        return self.http.post(path, data=_given(own | form), auth=auth)

    def redeem(self, code, **changes):
        usual = {"grant_type": "authorization_code", "redirect_uri": self.redirect_uri, "code_verifier": self.verifier}
        return self.post("/token", code=code, **usual | changes)

    def connect(self, person, **changes):
        answer = self.redeem(self.code(person, **changes))
        assert answer.status_code == 200, answer.text
        return answer.json()

    def refresh(self, tokens, **changes):
        return self.post("/token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes)

    def is_let_in(self, tokens):
        headers = {"Authorization": f"Bearer {tokens['access_token']}", "Accept": "application/json, text/event-stream"}
        answer = self.http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "ping"}, headers=headers)
        assert answer.status_code == 200 or answer.headers["WWW-Authenticate"].startswith("Bearer"), answer.text
        return answer.status_code == 200

    def is_cut_off(self, tokens):
        return not self.is_let_in(tokens) and error_of(self.refresh(tokens)) == (400, "invalid_grant")
