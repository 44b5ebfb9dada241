import datetime
import ipaddress
import ssl
import urllib.error
import urllib.request

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from keryx.core.errors import InvalidInput
from keryx.satellites.worker.link import Link
from tests.support.fleet import Cable
from tests.support.machine import until


def link(url, private_network=False):
    """Making one dials nothing."""
    return Link([url], "kx_token", private_network=private_network, ca_file=None)


@pytest.mark.parametrize(
    "url", ["http://hub.invalid", "http://192.0.2.1:80", "http://127.0.0.1.invalid", "http://[::2]"]
)
def test_plain_http_off_loopback_needs_the_flag(url):
    with pytest.raises(InvalidInput, match="--private-network"):
        link(url)
    assert link(url, private_network=True).url == url


@pytest.mark.parametrize(
    "url", ["https://hub.invalid/keryx", "http://localhost:1", "http://127.0.0.2", "http://[::1]:9"]
)
def test_tls_or_loopback_needs_none(url):
    assert link(f" {url}/\n").url == url


@pytest.mark.parametrize(
    "url",
    ["hub.invalid", "ftp://localhost", "http://127.0.0.1@hub.invalid", "http://localhost:99999", "http://[x]", ""],
)
def test_what_is_no_hubs_url_is_refused(url):
    with pytest.raises(InvalidInput, match="URL"):
        link(url, private_network=True)


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, hour = x509.Name.from_rfc4514_string("CN=hub"), datetime.timedelta(hours=1)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now - hour, now + hour)
    made = made.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := tmp_path / "hub.pem").write_bytes(made.sign(key, hashes.SHA256()).public_bytes(pem) + secret)
    return file


def refusal(satellite, *arguments, **env):
    done = satellite.keryx("satellite", *arguments, env=env)
    assert done.returncode and "Traceback" not in done.stderr
    return " ".join(done.stderr.split())


def test_over_tls_it_talks_only_to_a_hub_that_it_can_trust(fleet, desk, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    cable, box = Cable(fleet.hub.address["url"], context), fleet.make("box", "host")
    assert "is not trusted" in refusal(box, "--hub", cable.url) and cable.sent == 0
    box.launch("--hub", cable.url, "--ca-file", certificate).connected()
    assert desk.ended(desk.submit("touch a", satellite="box", checks=["ls a"]))["verdict"] == "verified"


def test_it_listens_only_on_loopback_and_only_for_its_own_agents(fleet, desk):
    box = fleet.add("box")
    (listener,) = [each for each in psutil.Process(box.process.pid).net_connections() if each.status == "LISTEN"]
    assert listener.laddr.ip == "127.0.0.1"
    request = urllib.request.Request(f"http://127.0.0.1:{listener.laddr.port}/v1/me")
    request.add_header("Authorization", f"Bearer {desk.agent}")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


def test_a_wrong_token_or_one_in_use_ends_it_with_the_cause(fleet, desk):
    box, url = fleet.make("box"), fleet.hub.address["url"]
    assert "role" in refusal(box, "--hub", url, KERYX_TOKEN=desk.agent)
    assert "token" in refusal(box, "--hub", url, KERYX_TOKEN="kx_wrong")
    twin = fleet.play("twin")
    assert "a token of its own" in refusal(box, "--hub", url, KERYX_TOKEN=twin.token)


def test_its_polls_share_one_connection(fleet, desk):
    def ports():
        return {each.laddr.port for each in psutil.Process(box.process.pid).net_connections() if each.raddr}

    def last_seen():
        return fleet.listing()["satellites"][0]["seen_at"]

    desk.declare(settings={"lease_seconds": 9})
    box = fleet.add("box")

    def two_polls_keep_their_port():
        first = until(ports)
        for _ in range(2):
            before = last_seen()
            until(lambda before=before: last_seen() != before)
        return ports() == first

    assert any(two_polls_keep_their_port() for _ in range(3))  # it rightly reconnects if the hub stalls
