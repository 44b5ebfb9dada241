import asyncio
import base64
import gzip
import json
import socket
import sys
import threading

import pytest
from a2a.helpers import new_data_part
from a2a.types import Part
from starlette.responses import RedirectResponse, Response

from keryx.app.config import Config
from keryx.cli.hub import doctor
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput, TooLarge, Unavailable
from keryx.core.redaction import Redactor
from keryx.runners.a2a.runner import MAX_FILES, PeerRunner, place
from keryx.runners.protocol import Assignment
from tests.support.gate import Desk
from tests.support.machine import BUGGY, FIXED, Machine, git, kinds, until
from tests.support.peer import TOKEN, Peer, ends, file, hangs, returns, says

pytestmark = pytest.mark.slow

ADDS = "grep -q 'a + b' calc.py"


@pytest.fixture(scope="module")
def _world(tmp_path_factory):
    machine, peers = Machine(tmp_path_factory.mktemp("peers")), (Peer(), Peer())
    machine.env |= {"PEER_TOKEN": TOKEN, "STALE_TOKEN": "stale-token-77aa01"}
    yield machine.start(), *peers
    machine.stop()
    for each in peers:
        each.close()


@pytest.fixture
def peer(_world):
    _world[1].reset()
    return _world[1]


@pytest.fixture
def stranger(_world):
    """A second peer, of which the config knows nothing."""
    _world[2].reset()
    return _world[2]


@pytest.fixture
def hub(_world, peer):
    configure(_world[0], peer.url)
    return _world[0]


def configure(hub, url, token_env="PEER_TOKEN", **settings):
    runner = {"kind": "a2a", "url": url, "token_env": token_env, "rest_after": 1_000}
    hub.configure(runners={"peer": runner}, retry_seconds=[0, 0], **settings)  # a retry would come at once


def run(hub, goal="Do it.", workspace=None, **fields):
    return hub.run(goal, workspace, runner="peer", **fields)


def reply(hub, task, message):
    status, answer = hub.post(task, "reply", message=message, wait_seconds=0)
    assert status == 200, answer
    return hub.settled(task)


def ask(hub, token="local", /, **body):
    return hub.request("POST", "/v1/tasks", {"goal": "Do it.", "runner": "peer", "wait_seconds": 0, **body}, token)


def receipt(hub, task):
    return json.loads(base64.b64decode(json.loads(hub.evidence(task, "receipt"))["payload"]))["predicate"]


def at_work(hub, peer):
    """A task whose id at the peer Keryx has learnt."""
    peer.will(hangs())
    task = hub.submit("Do it.", runner="peer")
    until(lambda: any(b"GetTask" in body for body in peer.bodies), pause=0.01)
    return task


@pytest.mark.parametrize(
    ("path", "binding", "version"), [("rpc", "JSONRPC", "1.0"), ("rest", "HTTP+JSON", "1.0"), ("rpc", "JSONRPC", "0.3")]
)
def test_returned_files_are_verified_by_keryxs_own_checks(hub, peer, calc, path, binding, version):
    peer.offer(f"{peer.url}/{path}", binding=binding, version=version)
    peer.will(returns(file("calc.py", FIXED[:9]), Part(raw=FIXED[9:].encode())))
    task = run(hub, "Fix add.", calc, checks=[ADDS])
    assert (task["verdict"], task["report"], task["files_changed"]) == ("verified", "Done.", 1)
    assert (task["cost"]["usd"], task["cost"]["basis"]) == (None, "unknown")
    assert task["attempts"][0]["isolation"] == "remote" and "agent_unsandboxed" not in kinds(task)
    assert [each.text for each in peer.heard] == ["Fix add."]
    assert not any(b"double" in body or bytes(calc) in body for body in peer.bodies)
    assert (calc / "calc.py").read_text() == BUGGY


@pytest.mark.parametrize(
    ("behaviour", "checks", "doubt"),
    [
        (says("It is deployed."), [], "no_check"),
        (ends(), ["test -f calc.py"], "no_change"),
        (returns(file("notes.txt")), ["test -f calc.py"], "passed_before"),
        (returns(file("calc.py", FIXED)), [ADDS, {"kind": "forbidden", "commands": ["git push"]}], "no_tool_log"),
    ],
)
def test_a_peers_word_stays_unproven(hub, peer, calc, behaviour, checks, doubt):
    peer.will(behaviour)
    task = run(hub, workspace=calc, checks=checks, require="no-regression")
    assert task["verdict"] == "unproven"
    assert [each["kind"] for each in task["findings"] if each["effect"] == "doubts"] == [doubt]


def test_a_correction_and_a_reply_continue_the_conversation(hub, peer, calc):
    peer.will(says("Fixed."), returns(Part(filename="calc.py", text=FIXED)), says("You are welcome."))
    task = run(hub, "Fix add.", calc, checks=[ADDS])
    assert [each["verdict"] for each in task["attempts"]] == ["refuted", "verified"]
    assert reply(hub, task, "Thanks.")["report"] == "You are welcome."
    _, correction, thanks = peer.heard
    assert ADDS in correction.text and "Fix add." not in correction.text and thanks.text == "Thanks."
    assert len({each.context_id for each in peer.heard}) == 1


def test_a_conversation_that_cannot_be_continued_is_an_error(hub, peer, stranger):
    peer.will(says("Hello.", names_context=False), says("Hello."))
    nameless, named = run(hub), run(hub)
    assert "cannot be continued: the peer never gave it an id" in reply(hub, nameless, "More.")["error"]
    configure(hub, stranger.url)
    assert f"cannot be continued: it was with {peer.url}" in reply(hub, named, "More.")["error"]
    assert (len(peer.heard), stranger.bodies) == (2, [])


def test_a_peer_that_begins_a_new_conversation_is_an_error(hub, peer):
    peer.will(says("Hello."))
    task = run(hub)
    message = {"messageId": "m", "contextId": "another", "role": "ROLE_AGENT", "parts": [{"text": "Who are you?"}]}
    peer.gateway = lambda body: Response(json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"message": message}}))
    assert "it began a new conversation" in reply(hub, task, "More.")["error"]


@pytest.mark.parametrize(("state", "word"), [("failed", "failed"), ("rejected", "rejected"), ("canceled", "cancelled")])
def test_a_task_that_ends_badly_fails_with_the_peers_reason_and_is_not_sent_again(hub, peer, state, word):
    peer.will(ends(state, "Rate limit, HTTP 429.", file("half.txt")))
    task = run(hub, checks=["test -f half.txt"])
    assert (task["status"], task["verdict"], task["failure"]["kind"]) == ("failed", None, "ambiguous")
    assert task["error"].endswith(f"as {word}: Rate limit, HTTP 429.")
    assert len(task["attempts"]) == len(peer.heard) == 1


@pytest.mark.parametrize(("state", "cause"), [("input_required", "needs input"), ("auth_required", "authorization")])
def test_a_reply_goes_to_the_task_that_waits_for_it(hub, peer, state, cause):
    peer.will(ends(state, "Which region?"), returns(file("region.txt")))
    task = run(hub, checks=["test -f region.txt"])
    assert task["status"] == "failed" and cause in task["error"] and task["error"].endswith("Which region?")
    assert reply(hub, task, "North.")["verdict"] == "verified"
    assert (peer.heard[1].task_id, peer.heard[1].text, peer.cancelled) == (peer.heard[0].task_id, "North.", [])


def test_a_question_that_the_task_still_shows_is_not_taken_for_a_new_one(hub, peer):
    async def shows_the_task_first(context, queue):
        await queue.enqueue_event(context.current_task)
        await asyncio.sleep(0.2)
        await ends()(context, queue)

    peer.will(ends("input_required", "Which region?"), shows_the_task_first)
    assert reply(hub, run(hub), "North.")["report"] == "Done."


def test_a_message_whose_answer_was_lost_is_never_sent_again(hub, peer):
    peer.will(ends())
    peer.loses_answers = True
    task = run(hub)
    assert task["failure"]["kind"] == "ambiguous" and "503" in task["error"] and "may have acted" in task["error"]
    peer.loses_answers = False
    assert hub.post(task, "retry")[0] == 409
    assert "cannot be continued" in reply(hub, task, "Well?")["error"]
    assert len(peer.heard) == 1


def test_a_read_that_fails_is_repeated_and_the_message_is_not(hub, peer):
    failed, go_on = [], threading.Event()

    def fail_two_reads(body):
        if b"GetTask" in body and len(failed) < 2:
            failed.append(body)
            return Response(status_code=503)
        return go_on.set() if failed else None

    peer.gateway = fail_two_reads
    peer.will(ends(after=go_on))
    assert (run(hub)["report"], len(failed), len(peer.heard)) == ("Done.", 2, 1)


def test_a_refused_token_is_named_and_the_goal_goes_once_it_is_right(hub, peer):
    configure(hub, peer.url, "STALE_TOKEN")
    task = run(hub, "Fix add.")
    assert (task["status"], task["report"], task["failure"]["kind"]) == ("failed", None, "authority")
    assert "refuses the token in $STALE_TOKEN (HTTP 401)" in task["error"]
    configure(hub, peer.url)
    peer.will(ends())
    assert hub.post(task, "retry")[0] == 200
    assert hub.settled(task)["report"] == "Done."
    assert [each.text.partition("\n")[0] for each in peer.heard] == ["Fix add."]


def test_a_peer_that_is_down_was_sent_nothing(hub):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        configure(hub, f"http://127.0.0.1:{closed.getsockname()[1]}")
        task = run(hub)
    assert task["failure"]["kind"] == "environment" and "did not take the work" in task["error"]


def test_a_cancel_reaches_the_peer(hub, peer):
    assert hub.post(at_work(hub, peer), "cancel")[1]["status"] == "cancelled"
    assert peer.cancelled == [peer.heard[0].task_id]


def test_a_cancel_waits_for_the_peer_to_name_its_task(hub, peer):
    async def is_slow_to_begin(context, queue):
        await asyncio.sleep(0.4)
        await hangs()(context, queue)

    peer.will(is_slow_to_begin)
    task = hub.submit("Do it.", runner="peer")
    until(lambda: peer.heard, pause=0.01)
    hub.post(task, "cancel")
    assert peer.cancelled == [peer.heard[0].task_id]


def test_a_task_past_its_time_is_cancelled_at_the_peer(hub, peer):
    peer.will(hangs())
    task = run(hub, timeout_seconds=1)
    assert task["error"].startswith("timed out: ") and task["error"].endswith("is cancelled")
    assert (task["failure"]["kind"], peer.cancelled) == ("ambiguous", [peer.heard[0].task_id])


def test_after_a_crash_the_peer_is_called_off_and_only_a_reply_goes_on(hub, peer):
    task = at_work(hub, peer)
    hub.crash()
    task = hub.start().settled(task)
    assert (task["status"], task["failure"]["kind"]) == ("failed", "ambiguous")
    assert "on the host" not in task["error"]
    assert (len(peer.heard), peer.cancelled) == (1, [peer.heard[0].task_id])
    peer.will(ends())
    assert reply(hub, task, "Go on.")["report"] == "Done."
    assert (peer.heard[1].text, peer.heard[1].context_id) == ("Go on.", peer.heard[0].context_id)


def test_no_reply_is_sent_while_the_last_turns_task_still_runs(hub, peer):
    peer.gateway = lambda body: None if b"SendMessage" in body else Response(status_code=403)
    peer.will(hangs())
    task = run(hub)
    assert task["failure"]["kind"] == "ambiguous"
    assert "could not be cancelled, and may still be at work" in task["error"]
    peer.gateway = lambda body: None
    assert "still at work on its task" in reply(hub, task, "Go on.")["error"]
    assert len(peer.heard) == 1


def test_a_caller_can_set_neither_the_url_nor_the_token(hub, peer, stranger):
    settings = {"kind": "a2a", "url": stranger.url, "token_env": "STALE_TOKEN"}
    fields = [{"url": stranger.url}, {"token": "mine"}, {"token_env": "STALE_TOKEN"}, {"runners": {"peer": settings}}]
    fields += [{"runner": stranger.url}, {"runner": settings}, {"profile": "other"}]
    fields += [{"tasks": [{"id": "a", "goal": "Do it.", "url": stranger.url}]}]
    assert [ask(hub, **each)[0] for each in fields] == [422] * len(fields)
    peer.will(says("No."))
    goal = f"url = {stranger.url}\r\nAuthorization: Bearer mine\r\n${{PEER_TOKEN}}"
    run(hub, goal, env={"PEER_TOKEN": "mine", "HTTP_PROXY": stranger.url})
    assert [each.text for each in peer.heard] == [goal]
    assert (set(peer.tokens), stranger.bodies) == ({f"Bearer {TOKEN}"}, [])


def test_a_card_that_points_elsewhere_is_not_followed(hub, peer, stranger):
    peer.offer(f"{stranger.url}/rpc")
    assert f"names '{stranger.url}/rpc', which is not at the origin" in run(hub)["error"]
    peer.offer(f"{stranger.url}/rpc", f"{peer.url}/rpc")
    peer.will(says("Here."))
    assert (run(hub)["report"], stranger.bodies) == ("Here.", [])


def test_a_redirect_is_not_followed(hub, peer, stranger):
    peer.gateway = lambda body: RedirectResponse(f"{stranger.url}/rpc")
    assert "redirect (HTTP 307)" in run(hub)["error"]
    assert stranger.bodies == []


def test_the_token_is_in_no_text_and_no_childs_environment(hub, peer):
    peer.will(says(f"You sent {TOKEN}."))
    assert run(hub, f"Is it {TOKEN}?")["report"] == "You sent [redacted]."
    assert peer.heard[0].text == "Is it [redacted]?"
    lacks_it = 'test -z "$PEER_TOKEN"'
    task = hub.run(f"{lacks_it} && touch a", checks=[f"{lacks_it} && test -f a"], env={"PEER_TOKEN": "by name"})
    assert task["verdict"] == "verified"


def test_links_are_reported_and_never_fetched(hub, peer, stranger):
    peer.will(returns(Part(filename="big.zip", url=f"{stranger.url}/big.zip"), new_data_part({"ok": True})))
    task = run(hub)
    assert f"[Not fetched: big.zip at {stranger.url}/big.zip]" in task["report"] and '{"ok": true}' in task["report"]
    assert (task["files_changed"], stranger.bodies) == (0, [])


def test_a_file_behind_a_link_fails_the_attempt_and_none_is_taken(hub, peer, calc, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (calc / "out").symlink_to(outside)
    git(calc, "add", "-A")
    peer.will(returns(file("calc.py", FIXED), file("out/planted")))
    task = run(hub, workspace=calc, checks=[ADDS])
    assert "the name 'out/planted' leads through a link" in task["error"]
    assert (task["attempts"][0]["result"], list(outside.iterdir())) == (task["base"], [])


@pytest.mark.parametrize(
    "name",
    [
        *("../x", "a/../../x", "{root}/x", "", ".", "a/", "a\\b", "a\nb", "a\0b", "x" * 256),
        *(".git/config", "a/.GIT/x", ".git. /x", "GIT~1/x", ".g\u200cit/x", ".git"),
        *("to-folder/x", "to-file", "dangling", "folder", "plain/x", "good.txt/x"),
    ],
)
def test_one_bad_name_keeps_every_file_out(tmp_path, name):
    (copy := tmp_path / "copy").joinpath("folder").mkdir(parents=True)
    for each in (copy / "plain", tmp_path / "outside"):
        each.write_text("old")
    for link, target in {"to-folder": "..", "to-file": "../outside", "dangling": "../x"}.items():
        (copy / link).symlink_to(target)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InvalidInput, match="the name"):
        place({"good.txt": b"new", name.format(root=tmp_path): b"new"}, copy)
    assert (set(tmp_path.rglob("*")), (tmp_path / "outside").read_text()) == (before, "old")


def test_a_replaced_script_stays_executable(tmp_path):
    (tmp_path / "run.sh").touch(0o755)
    place({"run.sh": b"new", "a/b/.gitignore": b""}, tmp_path)
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("run.sh", "a/b/.gitignore")] == [0o755, 0o644]


def test_answers_are_bounded(hub, peer, tmp_path):
    peer.will(says("word " * 100_000))
    assert 19_000 < len(run(hub)["report"]) < 20_100
    peer.gateway = lambda body: Response(b" " * (17 << 20))
    assert "larger than the limit of 16 MiB" in run(hub)["error"]
    peer.gateway = lambda body: Response(gzip.compress(b"{}"), headers={"Content-Encoding": "gzip"})
    assert "compressed its answer" in run(hub)["error"]
    with pytest.raises(TooLarge, match="limit of 1,000"):
        place({str(number): b"" for number in range(MAX_FILES + 1)}, tmp_path)


@pytest.mark.needs("sandbox")
def test_a_token_needs_leave_only_if_the_checks_would_run_without_a_sandbox(hub, peer):
    token = hub.token("bot", "agent")
    peer.will(says("Hello."))
    assert hub.settled(ask(hub, token)[1])["report"] == "Hello."
    configure(hub, peer.url, sandbox=False)
    status, answer = ask(hub, token)
    assert status == 403 and "allow_unsandboxed" in str(answer)


def test_work_that_needs_the_files_is_refused(hub, peer, calc):
    review = [{"kind": "review", "by": "peer"}]
    for status, answer in (ask(hub, workspace=str(calc), in_place=True), ask(hub, runner="shell", checks=review)):
        assert status == 422 and "never sees the workspace" in str(answer)
    assert peer.bodies == []


@pytest.mark.needs("sandbox")
def test_a_missions_receipt_says_that_a_peer_took_part(hub, peer):
    peer.will(returns(file("a")))
    steps = [{"id": "a", "goal": "Write a.", "runner": "peer", "checks": ["test -f a"]}]
    mission = hub.run("Get a.", tasks=steps, checks=["test -f a"])
    assert mission["verdict"] == "verified" and "agent_unsandboxed" not in kinds(mission)
    assert receipt(hub, mission)["agent_isolation"] == "remote"


@pytest.mark.needs("sandbox")
def test_a_peers_receipt_does_not_vouch_for_an_action(hub, peer, calc, tmp_path):
    desk, named = Desk(hub, tmp_path), {"sums": {"workspace": str(calc), "checks": [ADDS]}}
    runners = {"peer": {"kind": "a2a", "url": peer.url, "token_env": "PEER_TOKEN"}}
    desk.declare(settings={"workspaces": [str(calc)], "checks": named, "runners": runners})
    desk.policy("forbid (principal, action, resource) unless { context.receipt.verified };")
    peer.will(returns(file("calc.py", FIXED)))
    task = hub.settled(ask(hub, desk.agent, workspace=str(calc))[1])
    action = desk.propose(receipt=task["receipt"])
    assert (task["verdict"], action["decision"]) == ("verified", "deny")
    assert "a peer did the work" in action["reasons"][-1]


def test_doctor_reads_the_card_and_gives_no_work(hub, peer, monkeypatch, capsys):
    hub.configure(runners={"peer": {"kind": "a2a", "url": peer.url}, "hermes": {"program": "absent"}})
    monkeypatch.setenv("KERYX_HOME", str(hub.home))
    doctor(as_json=True)
    found = {each["name"]: (each["status"], each["detail"]) for each in json.loads(capsys.readouterr().out)["checks"]}
    assert (found["runner peer"], peer.bodies) == (("ok", "its agent card can be used"), [b""])


def settings(url="https://peer.example", passed=(), **more):
    return validate(Config, {"pass_env": passed, "runners": {"peer": {"kind": "a2a", "url": url, **more}}})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"url": "http://peer.example"}, "allow_http"),
        ({"url": "http://localhost.peer.example"}, "allow_http"),
        ({"url": "http://127.0.0.1:80@peer.example"}, "no user name"),
        ({"url": "https://peer.example/?key=1"}, "query"),
        ({"url": "file:///srv/card"}, "plain http or https"),
        ({"token": "secret"}, "unknown key `runners.peer.token`"),
        ({"isolation": "none"}, "not for a peer"),
        ({"token_env": "KEY", "passed": ["KEY"]}, "KEY, a peer's token"),
    ],
)
def test_unsafe_settings_are_refused(given, cause):
    with pytest.raises(InvalidInput, match=cause):
        settings(**given)


def test_plain_http_is_for_loopback_unless_allowed():
    for url, allowed in [("http://localhost:1", False), ("http://[::1]:1/a", False), ("http://peer.example", True)]:
        assert settings(url, allow_http=allowed).runners["peer"].url == url


def test_a_missing_token_or_extra_is_named(monkeypatch):
    runner = PeerRunner("peer", settings(token_env="PEER_TOKEN").runners["peer"], None, Redactor(), 0, None)
    assignment = Assignment("peer", None, None)
    monkeypatch.delenv("PEER_TOKEN", raising=False)
    with pytest.raises(Unavailable, match=r"\$PEER_TOKEN, the peer's token, is not set"):
        runner.prepare(assignment)
    monkeypatch.setenv("PEER_TOKEN", "two\nlines")
    with pytest.raises(Unavailable, match="one word"):
        runner.prepare(assignment)
    monkeypatch.setitem(sys.modules, "a2a", None)
    with pytest.raises(Unavailable, match="needs the `a2a` extra"):
        runner.prepare(assignment)
