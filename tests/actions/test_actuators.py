import contextlib
import json
import socket
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.gate import VERSION, Receiver
from tests.support.machine import processes_with

SECRET = 's3cr3t/"value"+1'


def stored_anywhere(hub, text):
    files = [each for each in hub.home.iterdir() if each.is_file() and each.name != "config.toml"]
    return any(text.encode() in file.read_bytes() for file in files)


def test_a_command_gets_text_as_text_and_its_secret_comes_out_nowhere(desk):
    desk.declare('cat >> $LOG; echo "$DEPLOY_KEY $KERYX_HOME"; exit 3', env={"DEPLOY_KEY": SECRET})
    hostile = {"version": "$(touch pwned); `id` ${DEPLOY_KEY} \u202e\n"}
    done = desk.approved(hostile)
    assert (done["status"], done["result"]["code"], done["result"]["output"]) == ("failed", 3, "[redacted] \n")
    assert desk.runs == [hostile] and not stored_anywhere(desk.hub, "s3cr3t")


def test_a_missing_credential_fails_before_anything_is_done(desk):
    desk.declare(pass_env=["NO_SUCH_KEY"])
    done = desk.approved()
    assert (done["status"], desk.runs) == ("failed", []) and "$NO_SUCH_KEY is not set" in done["result"]["output"]


def test_a_command_that_runs_out_of_time_is_killed_and_its_outcome_unknown(desk):
    desk.declare("sleep 600.4242", timeout_seconds=0.5)
    assert desk.approved()["status"] == "unknown" and not processes_with("600.4242")


def test_a_command_that_a_signal_ends_may_have_had_its_effect(desk):
    desk.declare("cat >> $LOG; echo $KEY; kill -9 $$", env={"KEY": "ends-in-a-newline\n"})
    done = desk.approved()
    assert (done["status"], len(desk.runs)) == ("unknown", 1) and done["result"]["output"].startswith("[redacted]")


def test_an_answer_that_trickles_on_is_cut_off(desk):
    with socket.create_server(("127.0.0.1", 0)) as server:
        desk.configure(
            {
                "http": {"url": f"http://127.0.0.1:{server.getsockname()[1]}"},
                "parameters": VERSION,
                "timeout_seconds": 1,
            }
        )
        desk.decide(action := desk.propose())
        with server.accept()[0] as connection, contextlib.suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while desk.get(action, wait=0.1)["status"] == "running":
                connection.sendall(b".")
    assert desk.outcome(action)["status"] == "unknown"


def http_action(desk, url):
    parameters = {**VERSION, "properties": {**VERSION["properties"], "fast": {"type": "boolean"}}}
    desk.configure({"http": {"url": url, "headers": {"Authorization": f"Bearer {SECRET}"}}, "parameters": parameters})


def test_a_request_carries_the_credential_and_a_parameter_stays_in_its_place(desk):
    receiver = Receiver(reply=json.dumps({"you sent": SECRET}).encode())
    http_action(desk, receiver.url + "/releases/{version}/go")
    done = desk.approved({"version": "../a b?${HOME}", "fast": True})
    (request,) = receiver.requests
    assert (request.path, request.json) == ("/releases/..%2Fa%20b%3F%24%7BHOME%7D/go", {"fast": True})
    assert (request.headers["Authorization"], request.headers["Idempotency-Key"]) == (f"Bearer {SECRET}", done["id"])
    assert (done["status"], done["result"]["output"]) == ("succeeded", '{"you sent": "[redacted]"}')
    assert (desk.approved({"version": ".."})["status"], len(receiver.requests)) == ("failed", 1)


@pytest.mark.parametrize(("answer", "status"), [(307, "failed"), (500, "failed"), (504, "unknown"), (0, "unknown")])
def test_a_request_is_sent_once_whatever_comes_back(desk, answer, status):
    receiver = Receiver(answer)
    http_action(desk, receiver.url)
    assert (desk.approved()["status"], len(receiver.requests)) == (status, 1)


def test_a_request_that_could_not_be_sent_has_simply_failed(desk):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        http_action(desk, f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert desk.approved()["status"] == "failed"


def test_an_mcp_server_is_put_behind_the_gate_with_the_settings_that_keryx_prints(desk):
    command = [sys.executable, str(Path(__file__).with_name("upstream_server.py"))]
    upstreams = {"shop": {"command": command, "env": {"LOG": str(desk.log), "SHOP_TOKEN": SECRET}}}
    desk.hub.configure(upstreams=upstreams)
    deploy = tomllib.loads(desk.hub.keryx("upstream", "shop").stdout)["actions"]["shop"]["deploy"]
    desk.configure(deploy, upstreams=upstreams)
    assert desk.propose({"version": "1", "force": True})["decision"] == "deny"
    assert desk.approved()["result"] == {
        "status": "succeeded", "output": "deployed with [redacted]", "code": None, "settled_by": None,
    }  # fmt: skip
    assert (desk.approved({"version": "crash"})["status"], len(desk.runs)) == ("unknown", 2)
