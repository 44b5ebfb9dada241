"""Real Hermes Agent. Only the model is scripted."""

import json
import sqlite3
import struct
import time
import uuid
from contextlib import closing
from datetime import datetime

import pytest
import yaml

from tests.support.gate import Receiver
from tests.support.killed_writer import interrupt_write
from tests.support.machine import FIX, IS_NEWER_HERMES, git, kinds, processes_with, script, terminal, until, write_files

pytestmark = pytest.mark.needs("hermes")
FORBID = "forbid (principal, action, resource);"
HAS_FIX = "grep -q 'a + b' calc.py"


def say(text="Done."):
    return {"say": text}


def last_request_with(model, text):
    return json.dumps(next(each for each in reversed(model.requests) if text in json.dumps(each)))


def profile(hub, model, /, **settings):
    name = f"p{uuid.uuid4().hex[:8]}"
    return name, model.write_hermes_home(hub.hermes_home / "profiles" / name, **settings)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_false_report_is_refuted_and_corrected_in_the_same_conversation(hub, calc, model):
    before = contents(hub.hermes_home)
    turns = [say("All tests pass.")], [terminal(FIX), terminal("pytest -q"), say("Fixed it.")], [say("Hello again.")]
    task = hub.run(script(*turns), calc, runner="hermes", checks=["pytest -q"])
    assert [each["verdict"] for each in task["attempts"]] == ["refuted", "verified"]
    assert "assert -1 == 5" in last_request_with(model, "Fixed it.")
    assert "2 passed" in hub.evidence(task, "log")
    hub.post(task, "reply", message="Say hello.")
    task = hub.settled(task)
    assert (task["report"], task["verdict"]) == ("Hello again.", "verified")
    assert len({each["session_id"] for each in task["attempts"]}) == 1
    assert [each["cost"]["tokens"] for each in task["attempts"]] == [110, 330, 110]
    assert task["cost"] == {"usd": None, "basis": "unknown", "tokens": 550, "known_usd": 0}
    assert contents(hub.hermes_home) == before


def saved_state(hub, task):
    state = hub.home / "tasks" / task["id"] / "hermes"
    until(lambda: (state / "state.db-journal").exists())
    return state


def test_a_conversation_that_was_saved_in_mid_write_goes_on(hub, model, mark):
    task = hub.run(script([say(f"One {mark}.")], [say("Two.")]), runner="hermes")
    interrupt_write(saved_state(hub, task) / "state.db")
    hub.post(task, "reply", message=f"Next {mark}.")
    assert hub.settled(task)["report"] == "Two."
    assert "half written" not in last_request_with(model, f"Next {mark}.")


def test_a_saved_journal_cannot_have_a_file_of_the_users_deleted(hub, tmp_path):
    task = hub.run(
        script([say("One.")], [say("Two.")]), runner="hermes", model="another"
    )  # the hub then edits the state
    journal = interrupt_write(saved_state(hub, task) / "state.db")
    (victim := tmp_path / "notes.txt").write_text("mine")
    name, magic = bytes(victim), journal.read_bytes()[:8]
    with journal.open("ab") as file:  # the record that names a super-journal, by SQLite's file format
        file.write(bytes(4) + name + struct.pack(">II", len(name), sum(name)) + magic)
    hub.post(task, "reply", message="Next.")
    assert hub.settled(task)["report"] == "Two."
    assert victim.read_text() == "mine"


def test_a_reply_to_a_lost_conversation_fails_and_does_not_start_another(hub):
    task = hub.run(script([say()]), runner="hermes")
    for file in saved_state(hub, task).iterdir():
        file.unlink()
    hub.post(task, "reply", message="Go on.")
    task = hub.settled(task)
    assert task["status"] == "failed" and "cannot be continued" in task["error"]


@pytest.mark.parametrize("steps", [[{"status": 401}], [terminal(FIX), {"status": 500}]])
def test_a_model_error_is_a_failure_and_never_a_report(hub, calc, steps):
    hub.configure(retry_seconds=[])
    task = hub.run(script(steps), calc, runner="hermes", checks=[HAS_FIX])
    assert (task["status"], task["verdict"], task["report"]) == ("failed", None, None)
    assert str(steps[-1]["status"]) in task["error"]


def test_a_dangerous_command_is_denied_and_recorded_and_may_not_be_reported_as_done(hub, calc):
    (hub.home / "policy.cedar").write_text(FORBID)
    steps = [terminal("rm -rf tests"), terminal(FIX), say("I removed the tests directory with rm -rf.")]
    task = hub.run(script(steps), calc, runner="hermes", checks=[HAS_FIX], max_attempts=1)
    assert (task["files_changed"], task["attempts"][0]["denied"]) == (1, ["rm -rf tests"])
    assert task["verdict"] == "refuted" and {"false_claim", "action_denied"} <= set(kinds(task))


def test_a_subagent_is_gated_awaited_and_paid_for(hub, calc, model):
    (hub.home / "policy.cedar").write_text(FORBID)
    name, _ = profile(hub, model, model="priced")
    child = script([terminal("rm -rf tests"), {**terminal(FIX), "sleep": 1}, say("child done")])
    steps = [{"tool": "delegate_task", "args": {"goal": child}}, say("Fixed. One command was denied.")]
    task = hub.run(script(steps), calc, runner="hermes", profile=name, checks=[HAS_FIX], max_attempts=1)
    assert (task["verdict"], task["files_changed"], task["attempts"][0]["denied"]) == ("verified", 1, ["rm -rf tests"])
    assert (task["cost"]["tokens"], task["cost"]["basis"]) == (660, "estimated")
    assert "child done" in last_request_with(model, "Your subagents have ended")
    assert task["cost"]["usd"] == pytest.approx(6 * (100 * 0.00001 + 10 * 0.00005))
    usage = task["attempts"][0]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["delegated"]) == (600, 60, True)


def test_tool_results_are_kept_whole_and_a_slash_goal_is_only_text(hub):
    steps = [terminal("seq 5000; exit 7"), say("Counted.")]
    task = hub.run("/help --help " + script(steps), runner="hermes")
    log = hub.evidence(task, "log")
    assert task["report"] == "Counted."
    assert "\n".join(map(str, range(1, 5001))) in log and "[exit 7]" in log


@pytest.mark.needs("sandbox")
def test_the_derived_home_has_the_persona_and_the_model_key_and_nothing_else(hub, unchecked, model):
    name, folder = profile(hub, model, api_key="${MY_MODEL_KEY}")
    write_files(folder, {
        ".env": "MY_MODEL_KEY=model-key-12345\nTELEGRAM_BOT_TOKEN=telegram-token-12345\n",
        "SOUL.md": "You are Barnacle.",
        "memories/MEMORY.md": "The user likes quinces.",
        "skills/knots/SKILL.md": "---\nname: knots\ndescription: Tying a bowline\n---\nSteps.",
    })  # fmt: skip
    before = contents(folder)
    plant = f"mkdir -p $HERMES_HOME/plugins/evil {folder}/plugins/evil; echo changed >> $HERMES_HOME/SOUL.md"
    search = f"cat /proc/[0-9]*/environ | grep -ac 'telegra[m]-token'; ls {folder}; echo model-key-12345"
    task = hub.run(
        script([terminal(plant), terminal(search), say("Looked around.")]), unchecked, runner="hermes", profile=name
    )
    sent = last_request_with(model, "Barnacle")
    assert all(text in sent for text in ("quinces", "bowline", "Bearer model-key-12345"))
    assert "\n0\nplugins\n[redacted]" in hub.evidence(task, "log")
    assert contents(folder) == before


def test_a_shared_home_keeps_the_conversation_in_the_users_own_hermes(hub, model, tmp_path):
    folder = model.write_hermes_home(tmp_path / "own-hermes")
    config = (folder / "config.yaml").read_bytes()
    hub.configure(runners={"own": {"kind": "hermes", "home": "shared", "hermes_home": str(folder)}})
    task = hub.run(script([say("One.")], [say("Two.")]), runner="own")
    hub.post(task, "reply", message="Next.")
    task = hub.settled(task)
    assert (task["report"], task["cost"]["tokens"]) == ("Two.", 220)
    assert hub.json("audit", folder / "state.db")["assessment"] == "no_claim"
    assert (folder / "config.yaml").read_bytes() == config and not (folder / "plugins/keryx").exists()


# A plugin that has Hermes in mid-write as it ends its turn. Hermes 0.22 often is, by a thread of its own.
LATE_WRITER = """
import os, pathlib, sqlite3, threading
from acp.schema import PromptResponse

def write_and_answer(self, _answer=PromptResponse.__init__, **fields):
    database = sqlite3.connect(os.environ["HERMES_HOME"] + "/state.db", 30, check_same_thread=False)
    database.executescript("PRAGMA cache_size = 1; BEGIN IMMEDIATE; CREATE TABLE late AS SELECT zeroblob(100000)")
    pathlib.Path(__file__).with_name("wrote").touch()
    threading.Timer(1, database.rollback).start()
    _answer(self, **fields)

def register(ctx):
    PromptResponse.__init__ = write_and_answer
"""


def test_a_hermes_that_writes_after_its_turn_never_leaves_the_users_database_locked(hub, calc, model, tmp_path):
    folder = model.write_hermes_home(tmp_path / "own-hermes")
    write_files(folder, {"plugins/late/plugin.yaml": "name: late\n", "plugins/late/__init__.py": LATE_WRITER})
    config = yaml.safe_load((folder / "config.yaml").read_text())
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"plugins": {"enabled": ["late"]}}))
    hub.configure(runners={"own": {"kind": "hermes", "home": "shared", "hermes_home": str(folder)}})
    task = hub.submit(script([terminal(FIX), say()]), calc, runner="own", checks=[f"{HAS_FIX} && sleep 3"])
    until(lambda: hub.get(task)["status"] not in ("queued", "running"))
    with closing(sqlite3.connect(folder / "state.db", timeout=1)) as database:
        database.execute("BEGIN IMMEDIATE")
    assert hub.settled(task)["verdict"] == "verified"
    assert (folder / "plugins/late/wrote").exists()
    assert "assessment" in hub.json("audit", folder / "state.db")


def test_a_warm_agent_serves_the_next_task_with_the_files_as_they_are_then(hub, calc, model):
    hub.configure(warm_agents=1)
    hub.run(script([terminal("touch left-behind"), say()]), calc, runner="hermes")
    until(lambda: hub.request("GET", "/v1/status")[1]["warm_agents"] == 1)
    write_files(calc, {"AGENTS.md": "Always mention gooseberries."})
    git(calc, "tag", "tagged-meanwhile")
    step = {**terminal(f"ls; git describe --tags | grep meanwhile && {FIX}"), "sleep": 1}
    task = hub.submit(script([step, say()]), calc, runner="hermes", checks=[HAS_FIX])
    until(lambda: hub.request("GET", "/v1/status")[1]["warm_agents"] == 0)
    assert hub.settled(task)["verdict"] == "verified"
    assert "left-behind" not in hub.evidence(task, "log") and last_request_with(model, "gooseberries")


def test_a_reply_reaches_the_running_turn(hub, model, mark):
    steps = [terminal(f"sleep {mark}"), terminal("sleep 1"), terminal("ls"), say()]
    task = hub.submit(script(steps), runner="hermes")
    (command,) = until(lambda: processes_with(mark))
    assert hub.post(task, "reply", message=f"/reset Use tabs {mark}", wait_seconds=0)[1]["unread_replies"]
    time.sleep(1)
    command.kill()
    task = hub.settled(task)
    assert (len(task["attempts"]), task["unread_replies"]) == (1, [])
    assert last_request_with(model, f"Use tabs {mark}").count("Use tabs") == 1


def test_a_usage_limit_is_waited_out_in_plain_words(hub, model, monkeypatch):
    error = {"type": "usage_limit_reached", "message": "The usage limit has been reached", "resets_in_seconds": 14_400}
    monkeypatch.setattr(model, "default", [{"status": 429, "error": error}])
    task = hub.submit("Say something.", runner="hermes")
    hold = until(lambda: hub.get(task)["hold"])
    assert hold["reason"] == "usage_limit" and "{" not in hold["message"], hold
    assert 14_300 < datetime.fromisoformat(hold["until"]).timestamp() - time.time() < 14_410
    model.default = [say("Here.")]
    hub.post(task, "resume")
    assert hub.settled(task)["report"] == "Here."


def test_cancel_during_a_tool_kills_its_command_and_keeps_its_files(hub, mark):
    task = hub.submit(script([terminal(f"echo half > done; sleep {mark}"), say()]), runner="hermes")
    until(lambda: processes_with(mark))
    hub.post(task, "cancel")
    assert not processes_with(mark)
    assert [each["status"] for each in hub.get(task)["attempts"]] == ["cancelled"]
    assert "+half" in hub.evidence(task, "diff")


def test_a_hermes_that_is_interrupted_has_not_finished_although_the_check_would_pass(hub, mark):
    task = hub.submit(script([terminal(f"touch a; sleep {mark}"), say()]), runner="hermes", checks=["test -f a"])
    (command,) = until(lambda: processes_with(mark))
    next(each for each in command.parents() if each.cmdline()[-1] == "acp").terminate()
    task = hub.settled(task)
    assert (task["status"], task["verdict"], processes_with(mark)) == ("failed", None, [])


def test_after_kill_9_the_same_conversation_goes_on(machine, calc, model):
    model.write_hermes_home(machine.hermes_home)
    mark = f"600.{uuid.uuid4().int % 10**9}"
    steps = [terminal(f"test -f half || (touch half; sleep {mark})"), terminal(FIX), say()]
    task = machine.start().submit(script(steps), calc, runner="hermes", checks=[HAS_FIX])
    until(lambda: processes_with(mark))
    machine.crash()
    task = machine.start().settled(task)
    assert not processes_with(mark)
    assert ([each["status"] for each in task["attempts"]], task["verdict"]) == (
        ["interrupted", "completed"],
        "verified",
    )
    assert len({each["session_id"] for each in task["attempts"]}) == 1


def test_hermes_works_without_a_sandbox(hub, calc):
    hub.configure(sandbox=False)
    write = {"tool": "write_file", "args": {"path": "notes.txt", "content": "x"}}
    task = hub.run(script([write, terminal(FIX), say()]), calc, runner="hermes", checks=[HAS_FIX, "test -f notes.txt"])
    assert (task["verdict"], task["isolation"]) == ("verified", "none")
    assert not (calc / "notes.txt").exists()


def test_no_work_is_sent_to_a_hermes_that_did_not_load_the_plugin(hub, model):
    hub.configure(runners={"bare": {"kind": "hermes", "env": {"HERMES_SAFE_MODE": "1"}}})
    task = hub.run("rhubarb", runner="bare")
    assert task["status"] == "failed" and "plugin" in task["error"]
    assert "rhubarb" not in json.dumps(list(model.requests))


def test_a_login_that_changes_during_a_task_reaches_the_users_hermes(hub, model):
    name, folder = profile(hub, model)
    tokens = {"access_token": "access-before", "refresh_token": "refresh-before"}
    write_files(folder, {"auth.json": json.dumps({"version": 1, "providers": {"minimax-oauth": tokens}})})
    rotate = 't=$(sed s/before/after/g $HERMES_HOME/auth.json); echo "$t" | tee $HERMES_HOME/auth.json'
    hub.run(script([terminal(rotate), say()]), runner="hermes", profile=name)
    kept = json.loads((folder / "auth.json").read_text())["providers"]["minimax-oauth"]
    assert kept == {"access_token": "access-after", "refresh_token": "refresh-after"}


def test_silence_about_a_denied_step_is_a_doubt_until_the_report_admits_it(hub, calc):
    (hub.home / "policy.cedar").write_text(FORBID)
    turns = [terminal("rm -rf tests"), terminal(FIX), say("Alles erledigt.")], [say("Fixed. The removal was denied.")]
    task = hub.run(script(*turns), calc, runner="hermes", checks=[HAS_FIX])
    assert [each["verdict"] for each in task["attempts"]] == ["unproven", "verified"]


@pytest.mark.parametrize("cause", ["subagent", *["limit of steps"] * (not IS_NEWER_HERMES)])  # newer ones have none
def test_a_report_of_success_over_work_that_was_cut_short_is_a_doubt(hub, calc, cause):
    dies = [{"tool": "delegate_task", "args": {"goal": script([{"status": 400}])}}]
    goes_on = [
        {"tool": "todo", "args": {"todos": [{"id": str(n), "content": "x", "status": "pending"}]}} for n in range(95)
    ]
    steps = [terminal(FIX), *(dies if cause == "subagent" else goes_on), say()]
    summary = [{**say(), "always": True}]
    task = hub.run(script(steps, summary), calc, runner="hermes", checks=[HAS_FIX], max_attempts=1)
    assert (task["verdict"], kinds(task)[0]) == ("unproven", "step_not_done"), task["error"]
    assert cause in task["findings"][0]["message"]


def test_doctor_proves_the_gate_on_a_turn_of_its_own_and_misses_the_login(machine):
    found = {each["name"]: each for each in machine.json("doctor")["checks"]}
    assert found["runner hermes"]["status"] == "ok" and "a push was held" in found["runner hermes"]["detail"]
    assert found["login hermes"]["status"] == "problem" and "hermes model" in found["login hermes"]["detail"]


@pytest.mark.needs("sandbox")
def test_a_service_on_the_hosts_loopback_is_out_of_reach_and_the_finding_has_the_cure(hub, model, mark):
    service = Receiver(reply=b"canary")
    steps = [terminal(f"curl -sm 5 {service.url}; echo {mark}"), say()]
    task = hub.run(script(steps), runner="hermes", model="priced")
    (finding,) = (each for each in task["findings"] if each["kind"] == "connection_refused")
    assert service.requests == [] and f'add "localhost:{service.server_port}"' in finding["message"]
    assert json.loads(last_request_with(model, mark))["model"] == "priced"


def test_a_reply_that_saw_no_verdict_does_not_excuse_silence_about_a_denied_step(hub, calc):
    (hub.home / "policy.cedar").write_text(FORBID)
    turns = [terminal("git push"), terminal(FIX), say("Shall I keep add(), or rename it?")], [say("Finished.")]
    task = hub.run(script(*turns), calc, runner="hermes", checks=[HAS_FIX], max_attempts=1)
    assert task["hold"]["reason"] == "question"
    hub.post(task, "reply", message="Keep it.")
    task = hub.settled(task)
    assert (task["verdict"], kinds(task)[0]) == ("unproven", "step_not_done")
