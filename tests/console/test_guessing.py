import asyncio
import uuid

import pytest

from keryx.access.limits import MAX_KEYS
from keryx.access.tokens import local_principal
from keryx.app.people import People
from keryx.console.people import PasswordAttempts
from keryx.core.errors import TooMany, Unauthenticated
from keryx.core.operations import PASSPHRASE_HEADER
from tests.support.connector import stranger
from tests.support.forms import PASSWORD
from tests.support.gate import Desk


@pytest.fixture
def name(desk):
    name = f"ann-{uuid.uuid4().hex[:6]}"
    People(desk.hub.store, local_principal()).add_user(name, "approver", desk.project, PASSWORD)
    return name


def tried(http, name, password="a wrong guess", address=None):
    headers = {"X-Forwarded-For": address} if address else {}
    return http.post("/sign-in", data={"name": name, "password": password}, headers=headers).status_code


def test_guesses_from_one_address_lock_out_only_that_address(desk, name):
    guesser = stranger(desk.hub)
    assert [tried(guesser, each) for each in (name, name.upper()) * 40] == [401] * 5 + [429] * 75
    assert (tried(guesser, name, PASSWORD), tried(stranger(desk.hub), name, PASSWORD)) == (429, 303)


@pytest.mark.parametrize(
    "addresses",
    [[f"2001:db8:aa:1::{each}" for each in range(6)], ["192.0.2.7", "::ffff:192.0.2.7"] * 3, list("abcdef")],
    ids=["one IPv6 network", "mapped IPv4", "no address"],
)
def test_these_count_as_one_address(desk, name, addresses):
    assert [tried(stranger(desk.hub), name, address=each) for each in addresses] == [401] * 5 + [429]


def test_a_guesser_with_many_addresses_is_bounded_and_a_browser_that_the_user_has_used_still_signs_in(desk, name):
    own = stranger(desk.hub)
    assert tried(own, name, PASSWORD) == 303
    assert 429 in [tried(stranger(desk.hub), name) for _ in range(60)]
    forged = stranger(desk.hub)
    forged.cookies["keryx_browser"] = own.cookies["keryx_browser"][:-4] + "0000"
    for http in (own, forged):  # behind one proxy, its address is used up too
        while tried(stranger(desk.hub), name, address=http.headers["X-Forwarded-For"]) != 429:
            pass
    assert tried(own, name, PASSWORD) == 303
    refusals = {tried(forged, name) for _ in range(3)}
    assert 429 in refusals
    assert 429 in [tried(own, name) for _ in range(8)]


def test_a_flood_of_other_names_does_not_renew_a_names_allowance():
    def wrong():
        raise Unauthenticated("wrong")

    async def guess(guesses, address, name):
        with pytest.raises((Unauthenticated, TooMany)) as refusal:
            await guesses.from_unknown_browser(address, name, wrong)
        return refusal.type is Unauthenticated

    async def flood():
        guesses = PasswordAttempts()
        first = [await guess(guesses, f"a{each}", "ann") for each in range(60)]
        for each in range(MAX_KEYS + 1):
            await guess(guesses, f"b{each}", f"name{each}")
        return sum(first), sum([await guess(guesses, f"c{each}", "ann") for each in range(60)])

    first, later = asyncio.run(flood())
    assert first == 50 and later < 10


def test_wrong_passphrases_hold_up_neither_an_approver_nor_the_owners_console(machine, tmp_path):
    desk = Desk(machine, tmp_path)
    machine.start().keryx("passphrase", "set", stdin="open sesame now\nopen sesame now\n")
    action, path = desk.propose(), "/v1/actions/%s/decision"

    def guessed(token):
        return machine.request("POST", path % action["id"], {"decision": "accept"}, token, {PASSPHRASE_HEADER: "guess"})

    assert [guessed(machine.address["tokens"]["agent"])[0] for _ in range(8)] == [403] * 8
    answers = [guessed(machine.address["tokens"]["admin"]) for _ in range(8)]
    assert [status for status, _ in answers[:5]] == [403] * 5
    assert any(status == 429 and "keryx open" in body["error"]["message"] for status, body in answers)
    assert stranger(machine).get(machine.json("open", stdin="open sesame now\n")["url"]).status_code == 303
    assert desk.decide(action)[0] == 200
