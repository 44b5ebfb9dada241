"""What a connector's tokens open, and how they end."""

import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from keryx.db.journal import events_after
from tests.support.connector import Connector, Person, error_of, stranger
from tests.support.machine import KERYX, until


def events(hub, kind, project):
    with hub.store.read() as reader:
        return events_after(reader, 0, None, project=project, kinds=[kind])


def test_an_access_token_opens_only_the_mcp_door_whatever_scope_was_asked(hub, person):
    connector = Connector(hub, scope="admin")
    tokens = connector.connect(person, scope="admin approver")
    assert tokens["scope"] == connector.refresh(tokens, scope="admin").json()["scope"] == "agent offline_access"
    assert connector.is_let_in(tokens)
    assert hub.request("GET", "/v1/tasks", token=tokens["access_token"])[0] == 401
    assert stranger(hub).post("/sign-in", data={"token": tokens["access_token"]}).status_code == 401
    assert not connector.is_let_in({"access_token": tokens["refresh_token"]})


def test_tokens_are_bound_to_the_hubs_address(hub, person, connector):
    tokens, waiting = connector.connect(person), person.open(connector.authorize())
    assert error_of(connector.refresh(tokens, resource="https://other.example/mcp")) == (400, "invalid_target")
    hub.configure(public_url="https://moved.example")
    assert person.answer(waiting).status_code == 409
    assert connector.is_cut_off(tokens)
    hub.configure()
    assert connector.refresh(tokens).status_code == 200


def test_a_spent_refresh_token_ends_its_family_and_no_other(hub, connector):
    person = Person(hub, "reuse")
    first, unrelated = connector.connect(person), connector.connect(person)
    second = connector.refresh(first).json()
    assert error_of(Connector(hub).refresh(first)) == (400, "invalid_grant")
    third = connector.refresh(second).json()
    assert connector.is_let_in(second) and connector.is_let_in(third)
    assert "used before" in connector.refresh(first).text
    assert connector.is_cut_off(third) and connector.is_cut_off(second)
    assert connector.is_let_in(unrelated)
    assert [event.data["reason"] for event in events(hub, "oauth.revoked", "reuse")] == ["refresh_token_reused"]


def test_of_simultaneous_uses_one_wins_and_the_rest_count_as_reuse(person, connector):
    tokens, code = connector.connect(person), connector.code(person)
    for use in (lambda _: connector.refresh(tokens), lambda _: connector.redeem(code)):
        with ThreadPoolExecutor(12) as pool:
            winner, *rest = sorted(pool.map(use, range(12)), key=lambda answer: answer.status_code)
        assert winner.status_code == 200
        assert {error_of(answer) for answer in rest} == {(400, "invalid_grant")}
        assert connector.is_cut_off(winner.json())


def test_a_client_revokes_its_own_grant_with_either_token(hub, person, connector):
    for kind in ("access_token", "refresh_token"):
        tokens = connector.connect(person)
        assert Connector(hub).post("/revoke", token=tokens[kind]).status_code == 200
        assert connector.is_let_in(tokens)
        assert connector.post("/revoke", token=tokens[kind]).status_code == 200
        assert connector.is_cut_off(tokens)


def test_revoking_a_person_ends_what_they_allowed(hub, person, connector):
    tokens, code, others = connector.connect(person), connector.code(person), connector.connect(Person(hub))
    assert hub.json("token revoke", person.name) == {"revoked": 1}
    hub.token(person.name, "approver")
    assert connector.is_cut_off(tokens)
    assert error_of(connector.redeem(code)) == (400, "invalid_grant")
    assert connector.is_let_in(others)


def test_grants_and_revocations_survive_a_crash_and_no_secret_is_on_disk(machine):
    machine.start()
    person, connector = Person(machine), Connector(machine, token_endpoint_auth_method="client_secret_post")
    revoked, spent, code = connector.connect(person), connector.connect(person), connector.code(person)
    kept, name = connector.refresh(spent).json(), events(machine, "oauth.connected", "default")[0].principal
    assert machine.json("token revoke", name) == {"revoked": 1}
    assert connector.is_cut_off(revoked)
    port = urlsplit(machine.address["url"]).port
    machine.crash()

    stored = b"".join(file.read_bytes() for file in machine.home.rglob("*") if file.is_file())
    if machine.database_url:
        stored += subprocess.run(["pg_dump", machine.database_url], capture_output=True, check=True).stdout
    assert hashlib.sha256(kept["access_token"].encode()).hexdigest().encode() in stored
    issued = [each[kind] for each in (revoked, spent, kept) for kind in ("access_token", "refresh_token")]
    for secret in (code, connector.secret, *issued):
        assert secret[-40:].encode() not in stored and secret[:43].encode() not in stored

    with subprocess.Popen([KERYX, "serve", "--port", str(port)], env=machine.env) as again:
        try:
            until(lambda: machine.address["pid"] == again.pid)
            assert connector.is_cut_off(revoked)
            assert name not in [holder["name"] for holder in machine.json("token list")]
            assert connector.is_let_in(kept) and connector.is_let_in(connector.redeem(code).json())
            assert connector.refresh(spent).status_code == 400
            assert connector.is_cut_off(kept)
        finally:
            again.terminate()
