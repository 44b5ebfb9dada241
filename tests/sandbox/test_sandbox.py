import os
import socket
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest

from keryx.app.config import Config
from keryx.sandbox.launch import Launch
from keryx.sandbox.process import Tail
from keryx.sandbox.sandbox import Sandbox
from tests.support.judging import PATH
from tests.support.machine import processes_with, until, write_files

EITHER_WAY = pytest.mark.parametrize("isolated", [pytest.param(True, marks=pytest.mark.needs("sandbox")), False])


def run(home, command, *, isolated=True, timeout=60, network=False, path=PATH, **config):
    launch = Launch(["sh", "-c", command], Path("/"), path, home.folder("run"), isolated, network)
    process, output = Sandbox(home, Config(**config)).start(launch, merge_output=True), Tail(10_000)
    return process.communicate(b"", {process.stdout.fileno(): output}, timeout, threading.Event()), output.text()


@EITHER_WAY
@pytest.mark.parametrize("ending", ["sleep 600", "exit 0"])
def test_no_descendant_outlives_its_command(home, isolated, ending):
    mark = f"600.{uuid.uuid4().int % 10**9}"
    ended, _ = run(home, f"(setsid sleep {mark} >/dev/null 2>&1 &); sleep 0.2; {ending}", isolated=isolated, timeout=2)
    assert ended.limit == ("time" if ending != "exit 0" else None)
    assert not processes_with(mark)


@EITHER_WAY
@pytest.mark.parametrize(
    ("command", "limits", "reason"),
    [
        ("for i in $(seq 30); do sleep 600 & done; wait", {"processes": 10}, "more than 10 processes"),
        ("python -c 'import time; x = b\"1\" * 200_000_000; time.sleep(600)'", {"memory_mb": 100}, "100 MB of memory"),
        ("yes", {"output_mb": 1}, "more than 1 MB"),
    ],
)
def test_a_family_over_a_limit_is_ended_and_told_why(home, isolated, command, limits, reason):
    ended, _ = run(home, command, isolated=isolated, limits=limits)
    assert ended.code is None and reason in ended.reason


def test_no_thread_writes_once_a_pause_has_returned(home):
    log = home.folder("run") / "log"
    writers = (
        f"import os, threading\nlog = os.open({str(log)!r}, os.O_WRONLY | os.O_CREAT | os.O_APPEND)\n"
        "def write():\n    while os.write(log, b'.'): pass\n"
        "for _ in range(4): threading.Thread(target=write).start()"
    )
    launch = Launch([sys.executable, "-c", writers], Path("/"), PATH, home.folder("run"), False, False)
    process = Sandbox(home, Config()).start(launch)
    try:
        until(log.exists)
        for _ in range(20):
            process.pause()
            size = log.stat().st_size
            time.sleep(0.01)
            assert log.stat().st_size == size
            process.resume()
            until(lambda size=size: log.stat().st_size > size, pause=0.001)
    finally:
        process.kill()


@EITHER_WAY
def test_the_environment_is_clean(home, isolated, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "secret")
    _, output = run(home, "env", isolated=isolated)
    assert "PATH=" in output and "DEPLOY_KEY" not in output


@pytest.mark.needs("sandbox")
def test_only_listed_paths_are_visible(home, tmp_path, monkeypatch):
    user = write_files(
        tmp_path / "user", {".ssh/key": "", "bin/tool": "", ".cargo/bin/x": "", ".cargo/credentials.toml": ""}
    )
    write_files(tmp_path, {"shared/data": "", "private": "", "home/keryx.db": ""})
    monkeypatch.setenv("HOME", str(user))
    path = f"{user}/bin:{user}/.cargo/bin:{user}:/usr/bin:/bin"
    _, output = run(home, f"find {tmp_path} /run -type f", path=path, mounts=[tmp_path / "shared"])
    assert sorted(output.split()) == [f"{tmp_path}/shared/data", f"{user}/.cargo/bin/x", f"{user}/bin/tool"]


@pytest.mark.needs("sandbox")
def test_the_hubs_home_stays_hidden_inside_a_mounted_folder(home, tmp_path):
    write_files(tmp_path, {"visible": "", "home/keryx.db": ""})
    assert run(home, f"find {tmp_path} -type f", mounts=[tmp_path])[1].split() == [f"{tmp_path}/visible"]


@pytest.mark.needs("sandbox")
def test_the_system_is_read_only_and_other_processes_are_out_of_sight(home):
    _, output = run(home, f"touch /usr/x; grep CapEff /proc/self/status; cat /etc/shadow; ls /proc/{os.getpid()}")
    assert "Read-only" in output and "CapEff:\t0000000000000000" in output
    assert "root:" not in output and "No such file" in output


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_there_only_when_granted(home, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"python -c 'import socket; socket.create_connection({server.getsockname()!r})'".replace(
            "'127.0.0.1'", '"127.0.0.1"'
        )
        assert (run(home, command, network=network)[0].code == 0) == network


@pytest.mark.needs("sandbox")
def test_a_link_on_the_path_brings_a_program_along_but_not_a_secret(home, tmp_path):
    write_files(tmp_path, {"keys/id": "", "tool/bin/run": "", "tool/lib/part": "", "tool/.env": "", "bin/own": ""})
    (tmp_path / "tool/bin/run").chmod(0o755)
    for name, target in {"run": "tool/bin/run", "key": "keys/id", "keys": "keys"}.items():
        (tmp_path / "bin" / name).symlink_to(tmp_path / target)
    _, output = run(home, f"cd {tmp_path}; find * -type f", path=f"{tmp_path}/bin:/usr/bin:/bin")
    assert sorted(output.split()) == ["bin/own", "tool/bin/run", "tool/lib/part"]


@pytest.mark.needs("sandbox")
def test_a_certificate_bundle_comes_along_without_a_key_that_is_in_it(home, tmp_path, monkeypatch):
    certificate, key = (
        f"-----BEGIN {kind}-----\nQUJD\n-----END {kind}-----\n" for kind in ("CERTIFICATE", "PRIVATE KEY")
    )
    write_files(tmp_path, {"corp/ca.pem": key + certificate, "corp/other": "", "hashed/ab12.0": certificate})
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "corp/ca.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "hashed"))
    _, output = run(home, f"cat $SSL_CERT_FILE $SSL_CERT_DIR/*; ls {tmp_path}/corp", network=True)
    assert output == f"{certificate}{certificate}ca.pem\n"


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize("setting", ["0", "1"])
def test_ubuntus_apparmor_rule_is_named_when_it_is_on(home, tmp_path, monkeypatch, setting):
    refusal = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"
    write_files(tmp_path, {"bin/bwrap": f"#!/bin/sh\necho '{refusal}'; exit 1", "rule": f"{setting}\n"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr("keryx.sandbox.bubblewrap._APPARMOR_RULE", tmp_path / "rule")
    problem = Sandbox(home, Config()).problem
    assert refusal in problem
    assert ("apparmor_restrict_unprivileged_userns" in problem and "apparmor_parser" in problem) == (setting == "1")


@pytest.mark.needs("sandbox")
def test_a_watched_child_starts_however_soon_its_watch_is_set_up(home, monkeypatch):
    monkeypatch.setattr("keryx.sandbox.sandbox._watch", lambda process, pid: None)
    sandbox, codes = Sandbox(home, Config()), set()
    for _ in range(30):
        process = sandbox.start(Launch(["true"], Path("/"), PATH, home.folder("run"), True, False, is_watched=True))
        codes.add(process.communicate(b"", {process.stdout.fileno(): Tail(100)}, 60, threading.Event()).code)
    assert codes == {0}
