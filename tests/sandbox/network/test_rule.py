"""Plain functions: nothing here opens a socket."""

import asyncio
import socket
from ipaddress import ip_address, ip_network

import pytest
from pydantic import ValidationError

from keryx.sandbox.network.host import configured_destinations, with_direct_loopback
from keryx.sandbox.network.names import look_up
from keryx.sandbox.network.rule import may_reach
from keryx.sandbox.network.settings import Destination, NetworkConfig, RefusedConnection


def reaches(address, *allowed, port=443, names=(), own=()):
    return may_reach(ip_address(address), port, set(names), map(Destination.parse, allowed), [*map(ip_network, own)])


def test_public_addresses_are_reached():
    public = ["1.1.1.1", "172.32.0.1", "100.128.0.1", "2606:4700::1", "::ffff:1.1.1.1", "64:ff9b::1.1.1.1"]
    assert [each for each in public if not reaches(each)] == []


def test_no_other_address_is_reached_however_it_is_wrapped():
    plain = ["127.0.0.1", "127.9.9.9", "0.0.0.0", "0.1.2.3", "10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1"]
    plain += ["169.254.169.254", "168.63.129.16", "192.0.0.192", "198.18.0.1", "224.0.0.1", "255.255.255.255"]
    wrapped = [prefix + each for each in plain for prefix in ("::ffff:", "64:ff9b::", "::")]
    six = ["::1", "::", "fe80::1", "fd00:ec2::254", "fec0::1", "ff02::1", "2002:7f00:1::", "2001::1", "64:ff9b:1::1"]
    assert [each for each in plain + wrapped + six if reaches(each)] == []


def test_the_hosts_own_public_addresses_are_not_the_internet():
    own = ["11.0.0.1/32", "2606:4700::/64"]
    assert not any(reaches(each, own=own) for each in ("11.0.0.1", "::ffff:11.0.0.1", "2606:4700::9"))
    assert reaches("11.0.0.2", own=own)


@pytest.mark.parametrize(
    ("entry", "address", "port", "name", "expected"),
    [
        ("10.0.0.0/8", "10.1.2.3", 22, "", True),
        ("10.0.0.0/8", "192.168.0.1", 22, "", False),
        ("0.0.0.0/0", "127.0.0.1", 22, "localhost", False),
        ("localhost:5432", "127.0.0.1", 5432, "localhost", True),
        ("localhost:5432", "127.0.0.1", 5433, "localhost", False),
        ("Git.Corp.Example.", "10.0.0.1", 22, "git.corp.example", True),
        ("git.corp.example", "10.0.0.1", 22, "other.example", False),
        ("*.corp.example", "10.0.0.1", 22, "a.b.corp.example", True),
        ("*.corp.example", "10.0.0.1", 22, "evilcorp.example", False),
        ("https://me:secret@hub.lan/v1", "10.0.0.1", 443, "hub.lan", True),
        ("https://hub.lan/v1", "10.0.0.1", 22, "hub.lan", False),
        ("[fd00::1]:80", "fd00::1", 80, "", True),
    ],
)
def test_an_entry_lets_through_what_it_names_and_no_more(entry, address, port, name, expected):
    assert reaches(address, entry, port=port, names=[name]) == expected


@pytest.mark.parametrize(
    ("entry", "cause"),
    [("localhost", "needs a port"), ("db:70000", "1 to 65535"), ("10.0.0.0/40", "not a host"), ("*", "not a host")],
)
def test_a_bad_entry_is_refused_with_its_cause(entry, cause):
    with pytest.raises(ValidationError, match=cause):
        NetworkConfig(allow=[entry])


@pytest.mark.parametrize(
    ("host", "address"), [("localhost", "::1"), ("db.corp", "10.0.0.5"), ("fd00::5", "fd00::5"), ("169.254.0.9",) * 2]
)
def test_the_cure_for_a_refusal_lets_it_through(host, address):
    sentence = RefusedConnection(host=host, port=80, address=address).sentence
    assert reaches(address, sentence.split('"')[1], port=80, names=[host])
    assert ("credentials" in sentence) == address.startswith("169.254.")


def test_proxies_and_indexes_come_from_variables_and_the_users_files(tmp_path, monkeypatch):
    (tmp_path / ".npmrc").write_bytes(b"\xef\xbb\xbfregistry=http://npm.corp:4873\r\n; registry=http://old.corp\r\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GOPROXY", "https://go.corp,direct")
    monkeypatch.setenv("ADMIN_URL", "http://admin.corp")
    env = {"https_proxy": "me:secret@proxy.corp:3128", "UV_INDEX": "own=http://localhost:3141/simple"}
    found = configured_destinations([], env)
    wanted = ["npm.corp:4873", "go.corp:443", "proxy.corp:3128", "localhost:3141"]
    assert found >= set(map(Destination.parse, wanted))
    assert not {each.host for each in found} & {"old.corp", "admin.corp"}


def test_the_sandboxs_own_servers_are_not_asked_for_at_a_proxy():
    env = with_direct_loopback({"HTTP_PROXY": "http://proxy.corp:3128", "NO_PROXY": ".corp"})
    assert env["no_proxy"] == env["NO_PROXY"] == ".corp,localhost,127.0.0.1,::1"


def test_a_lookup_that_no_server_answers_fails_at_once(monkeypatch):
    monkeypatch.setattr("keryx.sandbox.network.names.name_servers", list)
    query = b"\x12\x34\x01\x00\x00\x01" + bytes(6) + b"\x01a\x00\x00\x01\x00\x01"
    answer = asyncio.run(look_up(query, socket.SOCK_DGRAM))
    assert (answer[:2], answer[2] >> 7, answer[3] & 0xF, answer[4:]) == (query[:2], 1, 2, query[4:])
