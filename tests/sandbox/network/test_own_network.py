import contextlib
import threading
import urllib.request
from pathlib import Path

import pytest

from keryx.app.config import Config
from keryx.core.errors import Unavailable
from keryx.sandbox.launch import Launch, OwnNetwork
from keryx.sandbox.network import relay
from keryx.sandbox.process import Tail
from keryx.sandbox.sandbox import Sandbox
from tests.support.judging import PATH, decisive, finding, judge
from tests.support.machine import BUGGY, CALC, FIXED, until

pytestmark = [pytest.mark.needs("sandbox", "root", "curl"), pytest.mark.usefixtures("world")]
PRIVATE = ["localhost", "10.9.0.1", "[fd09::1]", "other.test"]


def start(home, command, env=None, **network):
    launch = Launch(["sh", "-c", command], Path("/"), PATH, home.folder("run"), True, OwnNetwork(), env or {})
    return Sandbox(home, Config(network=network)).start(launch, merge_output=True)


def finish(process):
    output = Tail(10_000)
    process.communicate(b"\n", {process.stdout.fileno(): output}, 60, threading.Event())
    return output.text().split()


def fetch(*hosts):
    """Prints the hosts that answer."""
    return "; ".join(f"curl -gsf -o /dev/null http://{host}:8000/ && echo '{host}'" for host in hosts)


def test_the_internet_is_reached_and_the_rest_is_refused_and_listed(home):
    public = ["11.0.0.1", "[2a00::1]", "www.test"]
    process = start(home, fetch(*public, *PRIVATE, "0.0.0.0", "[::ffff:10.9.0.1]"))
    assert finish(process) == public
    assert {each.destination for each in process.network.take_refused()} == {f"{host}:8000" for host in PRIVATE}
    assert process.network.take_refused() == []


def test_what_the_config_lists_is_let_through(home):
    process = start(home, fetch(*PRIVATE, "git.corp.test"), allow=["localhost:8000", "*.corp.test", "fd09::/64"])
    assert finish(process) == ["localhost", "[fd09::1]", "git.corp.test"]
    assert process.network.host_ports == {8000}


def test_the_hosts_proxy_is_let_through_but_not_one_that_a_task_names(home, monkeypatch):
    command = "curl -sf http://nowhere.test/"
    assert finish(start(home, command, {"http_proxy": "http://10.9.0.7:8000"})) == []
    monkeypatch.setenv("http_proxy", "http://10.9.0.7:8000")
    assert finish(start(home, command)) == ["reached"]


def test_a_destination_can_be_added_while_the_child_is_paused(home):
    process = start(home, f"echo; read _; {fetch('127.0.0.1')}")
    process.stdout.readline()
    process.pause()
    process.network.allow("http://127.0.0.1:8000/v1")
    process.resume()
    assert finish(process) == ["127.0.0.1"]


def test_two_children_serve_on_a_port_that_the_host_uses_too(home):
    serve = "mkdir /tmp/{0}; cd /tmp/{0}; echo {0} > name; exec python -u -m http.server 8000 -b 127.0.0.1"
    children = {name: start(home, serve.format(name)) for name in ("one", "two")}
    for name, process in children.items():
        assert b"Serving" in process.stdout.readline()
        with urllib.request.urlopen(f"http://127.0.0.1:{process.network.expose(8000)}/name") as answer:
            assert answer.read().decode().strip() == name
    for process in children.values():
        with process.stdin, process.stdout:
            process.kill()


def test_downloads_at_once_arrive_whole_and_leave_nothing_open(home):
    def sockets():
        found = set()
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                found.add(str(link.readlink()))
        return {each for each in found if each.startswith(("socket:", "net:"))}

    finish(start(home, ":"))  # the process that makes sockets stays
    before = sockets()
    command = "for i in $(seq 8); do curl -s http://11.0.0.1:8000/large | wc -c & done; wait"
    assert finish(start(home, command)) == ["8000000"] * 8
    until(lambda: sockets() <= before, seconds=10)


def test_a_kernel_without_the_rules_starts_no_child_and_names_the_cure(home, monkeypatch):
    def unsupported(*_):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr(relay, "add_rules", unsupported)
    with pytest.raises(Unavailable, match='mode = "host"'):
        start(home, "touch /tmp/ran")
    assert not (home.folder("run") / "tmp/ran").exists()


def test_the_hosts_network_can_be_chosen(machine, unchecked):
    goal = fetch("11.0.0.1", "localhost") + "; true"
    assert machine.start().run(goal, unchecked)["report"] == "11.0.0.1"
    machine.configure(network={"mode": "host"})
    assert machine.run(goal, unchecked)["report"].split() == ["11.0.0.1", "localhost"]


def test_a_command_runner_reaches_the_gate_and_the_url_in_its_settings(machine, unchecked):
    argv = ["sh", "-c", 'curl -sf "$MODEL_URL"; curl -sf -o /dev/null "$KERYX_URL/healthz" && echo gate']
    runner = {"kind": "command", "argv": argv, "env": {"MODEL_URL": "http://localhost:8000/v1"}}
    machine.configure(runners={"local": runner})
    assert machine.start().run("Go.", unchecked, runner="local")["report"].split() == ["reached", "gate"]


NEEDS_A_SERVER = "curl -sf http://10.9.0.1:8000/"
REFUSED = ("unproven", "broken_environment", "connection_refused")


@pytest.mark.parametrize(
    ("setup", "allow", "expected"),
    [
        (NEEDS_A_SERVER, [], REFUSED),
        (f"grep -q 'a - b' calc.py || {NEEDS_A_SERVER}", [], REFUSED),
        (f"grep -q 'a + b' calc.py || {NEEDS_A_SERVER}", [], REFUSED),
        (NEEDS_A_SERVER, ["10.9.0.1:8000"], ("verified",)),
    ],
    ids=["on both", "on the result", "on the base", "once allowed"],
)
def test_a_setup_that_is_refused_a_connection_neither_blames_nor_proves(tmp_path, setup, allow, expected):
    config = {"network": {"allow": allow}}
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, "pytest -q", setup=[setup], config=config)
    assert decisive(judgement) == expected
    assert not any(each.correctable for each in judgement.findings)
    assert allow or 'add "10.9.0.1:8000" to `allow`' in finding(judgement, "connection_refused").message


def test_a_refusal_that_the_bases_setup_survives_does_not_excuse_the_result(tmp_path):
    setup = f"{NEEDS_A_SERVER}; python calc.py"
    judgement = judge(tmp_path, CALC, {"calc.py": BUGGY + "def ("}, "pytest -q", setup=[setup])
    assert decisive(judgement) == ("unproven", "setup_failed")
    assert finding(judgement, "connection_refused").effect == "notes"


@pytest.mark.parametrize(
    ("run", "allow", "expected"),
    [
        (f"{NEEDS_A_SERVER} && pytest -q", [], ("unproven", "connection_refused")),
        (f"grep -q 'a + b' calc.py || {NEEDS_A_SERVER}", [], ("unproven", "connection_refused")),
        (f"{NEEDS_A_SERVER}; pytest -q", [], ("verified",)),
        (f"{NEEDS_A_SERVER} && pytest -q", ["10.9.0.1:8000"], ("verified",)),
    ],
    ids=["on both", "on the base", "not needed", "once allowed"],
)
def test_a_check_with_the_network_is_kept_from_private_addresses_and_not_blamed_for_it(tmp_path, run, allow, expected):
    config = {"network": {"allow": allow}}
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, {"run": run, "network": True}, config=config)
    assert decisive(judgement) == expected and not any(each.correctable for each in judgement.findings)
