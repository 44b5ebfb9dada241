"""The gate in a real Hermes that runs on its own."""

import json
import subprocess
import time

import pytest

from keryx.runners.hermes.home import has_outdated_gate, install_gate
from keryx.runners.hermes.profile import Profile
from tests.support.machine import HERMES, processes_with, script, terminal, until, write_files


class OwnHermes:
    def __init__(self, desk, model, root, hub_home=None):
        self.home = model.write_hermes_home(root / "own-hermes")
        self.folder = write_files(root / "folder", {f"{name}/file": "" for name in "ab"})
        config = json.loads((self.home / "config.yaml").read_text())
        self.plugin = install_gate(Profile(self.home, self.home), config, HERMES, hub_home or desk.hub.home, desk.agent)
        config["approvals"]["timeout"] = 5  # nobody answers Hermes's own prompt
        (self.home / "config.yaml").write_text(json.dumps(config))
        self.env = desk.hub.env | {"HERMES_HOME": str(self.home), "HOME": str(root)}

    def start(self, *arguments, **env):
        return subprocess.Popen(
            [HERMES, *arguments], cwd=self.folder, env=self.env | env, text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip

    def run(self, *arguments, **env):
        return self.start(*arguments, **env).communicate()[0]

    @property
    def left(self):
        return sorted(each.name for each in self.folder.iterdir())


REMOVE_BOTH = script([terminal("rm -rf a"), terminal("rm -rf b"), {"say": "Finished."}])


@pytest.mark.needs("hermes")
@pytest.mark.parametrize("way", ["chat", "cron"])
def test_a_dangerous_command_runs_on_accept_and_not_on_reject(desk, model, tmp_path, way):
    hermes = OwnHermes(desk, model, tmp_path)
    if way == "cron":
        created = hermes.run(
            "cron", "create", "every 2h", REMOVE_BOTH, "--name", "job", "--workdir", str(hermes.folder)
        )
        assert "job" in created
    process = hermes.start(*(["chat", "-Q", "-q", REMOVE_BOTH] if way == "chat" else ["cron", "run", "job"]))
    for decision in ("accept", "reject"):
        desk.decide(*desk.waiting(), decision)
    output = process.communicate()[0]
    assert hermes.left == ["b"], output


@pytest.mark.needs("hermes")
def test_a_hub_that_is_down_means_denied_even_where_hermes_would_not_ask(desk, model, tmp_path):
    dead = write_files(tmp_path / "dead", {"hub.json": json.dumps(desk.hub.address), "hub.lock": ""})
    hermes = OwnHermes(desk, model, tmp_path, hub_home=dead)
    assert "Finished." in hermes.run("-z", REMOVE_BOTH)
    assert hermes.left == ["a", "b"] and "hub does not answer" in json.dumps(list(model.requests)[-3:])


@pytest.mark.needs("hermes")
def test_a_blocked_card_is_unblocked_on_accept_and_only_commented_on_reject_after_its_worker_has_gone(
    desk, model, tmp_path
):
    hermes = OwnHermes(desk, model, tmp_path)
    cards = [json.loads(hermes.run("kanban", "create", title, "--json"))["id"] for title in ("first", "second")]
    hermes.run("kanban", "block", cards[1], "May I?")
    block = script([{"tool": "kanban_block", "args": {"reason": "Which database?"}}, {"say": "Blocked."}])
    hermes.run("kanban", "claim", cards[0])
    assert "Blocked." in hermes.run("chat", "-Q", "-q", block, HERMES_KANBAN_TASK=cards[0], HERMES_KANBAN_RUN_ID="2")
    held = {each["action"]["parameters"]["card"]: each for each in desk.waiting(2)}
    assert held[cards[0]]["action"]["parameters"]["reason"] == "Which database?"
    desk.decide(held[cards[1]], "reject", note="--no, not that")
    until(lambda: len(list(hermes.home.glob("keryx-cards/?" + "[0-9a-f]" * 31))) == 1)
    desk.decide(held[cards[0]], note="Use the small one")
    until(lambda: desk.get(held[cards[0]])["status"] == "succeeded")
    shown = [json.loads(hermes.run("kanban", "show", card, "--json")) for card in cards]
    assert [(each["task"]["status"], each["comments"][-1]["body"]) for each in shown] == [
        ("ready", "Approved by first: Use the small one"),
        ("blocked", "Rejected by first: --no, not that"),
    ]
    assert desk.inbox()["actions"] == []


@pytest.mark.needs("hermes")
def test_a_script_that_deletes_is_held_and_what_only_hermes_flags_is_not_let_through(desk, model, tmp_path):
    hermes = OwnHermes(desk, model, tmp_path)
    code = {"tool": "execute_code", "args": {"code": f"import shutil; shutil.rmtree('{hermes.folder}/a')"}}
    process = hermes.start("chat", "-Q", "-q", script([code, terminal("chmod 777 b"), {"say": "Finished."}]))
    (action,) = desk.waiting()
    assert "with no sandbox" in action["context"]
    desk.decide(action, "reject")
    while process.poll() is None:  # newer Hermes puts the `chmod` to its approval transport
        for each in desk.inbox()["actions"]:
            desk.decide(each, "reject")
        time.sleep(0.2)
    assert hermes.left == ["a", "b"] and (hermes.folder / "b").stat().st_mode & 0o002 == 0, process.stdout.read()


@pytest.mark.needs("hermes")
def test_a_yes_in_one_session_opens_nothing_in_another_and_stopping_withdraws_the_question(desk, model, tmp_path, mark):
    hermes = OwnHermes(desk, model, tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([HERMES, "acp"], cwd=hermes.folder, env=hermes.env, text=True, bufsize=1, **pipes) as acp:

        def send(method, number=None, **params):
            print(
                json.dumps({"jsonrpc": "2.0", "method": method, "params": params} | ({"id": number} if number else {})),
                file=acp.stdin,
            )

        def call(method, number, **params):
            send(method, number, **params)
            return next(each["result"] for each in map(json.loads, acp.stdout) if each.get("id") == number)

        def prompt(number, session, command):
            send(
                "session/prompt",
                number,
                sessionId=session,
                prompt=[{"type": "text", "text": script([terminal(command)])}],
            )

        try:
            call("initialize", 1, protocolVersion=1)
            first, second = (call("session/new", n, cwd=str(hermes.folder), mcpServers=[])["sessionId"] for n in (2, 3))
            prompt(4, first, f"rm -rf nothing; sleep {mark}")
            desk.decide(*desk.waiting())
            until(lambda: processes_with(mark))
            prompt(5, second, "touch b/unasked")
            (action,) = desk.waiting()
            send("session/cancel", sessionId=second)
            assert desk.outcome(action)["status"] == "cancelled" and not (hermes.folder / "b/unasked").exists()
        finally:
            acp.kill()
            for each in processes_with(mark):
                each.kill()


def test_a_gate_from_another_version_is_noticed(desk, model, tmp_path):
    hermes = OwnHermes(desk, model, tmp_path)
    profile = Profile(hermes.home, hermes.home)
    assert not has_outdated_gate(profile)
    (hermes.plugin / "shell/risks.py").unlink()
    assert has_outdated_gate(profile)
