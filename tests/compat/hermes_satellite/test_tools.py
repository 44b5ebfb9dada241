"""The toolset, through the official client and a real hub. The agent is a shell script unless it is Hermes."""

import json
import re
import time
from pathlib import Path

import pytest

from tests.support.gate import Receiver
from tests.support.machine import FIX, kinds, processes_with, script, terminal, until
from tests.support.satellite import own_project, satellite_client, with_checks

REQUIRED = object()
PARAMETERS = {
    "hermes_submit": {"prompt": REQUIRED, "caller": "", "callback_url": "", "profile": ""},
    "hermes_status": {"task_id": REQUIRED},
    "hermes_result": {"task_id": REQUIRED},
    "hermes_respond": {"task_id": REQUIRED, "prompt": REQUIRED, "callback_url": ""},
    "hermes_cancel": {"task_id": REQUIRED},
    "hermes_list": {"status": "", "limit": 20},
    "hermes_sessions": {"limit": 10},
    "hermes_transcript": {"session_id": REQUIRED, "include_body": True},
    "hermes_decompose": {"session_id": "", "transcript_jsonl": "", "original_prompt": ""},
    "hermes_task_cost": {"task_id": REQUIRED, "history": False},
}
IDS = {"task_id", "parent_task_id", "session_id", "status", "created_at", "completed_at"}


def configure(hub, **settings):
    hub.configure(**{"allow_unsandboxed": True, "satellite": {"runner": "shell"}, **settings})


@pytest.fixture
def project():
    return own_project()


@pytest.fixture
def client(hub, project):
    configure(hub)
    with satellite_client(hub, hub.token("dispatcher", "agent", project)) as client:
        yield client


def test_the_ten_tools_take_satellites_parameters(client):
    def parameters(schema):
        return {
            name: REQUIRED if name in schema.get("required", ()) else each["default"]
            for name, each in schema["properties"].items()
        }

    assert {tool.name: parameters(tool.input_schema) for tool in client.tools()} == PARAMETERS


def test_a_submission_is_a_keryx_task_and_answers_with_satellites_fields(hub, client):
    began, prompt = time.time(), with_checks("echo hi > out; echo Wrote it. #" + "x" * 300, "grep hi out")
    submitted = client("submit", prompt=f"  {prompt}", caller="laptop")
    assert (submitted["status"], submitted["profile"]) == ("pending", "default") and submitted["message"]
    result, status = client.result(submitted), client("status", task_id=submitted["task_id"])
    assert result.keys() >= IDS | {"result", "error", "cost"} and status.keys() >= IDS | {"error"}
    assert (result["status"], result["result"], result["error"], result["cost"]) == (
        "completed",
        "Wrote it.",
        None,
        None,
    )
    assert (result["verdict"], result["evidence_tier"]) == ("verified", "T2")
    assert result["confidence"] == ("VERIFIED" if result["findings"] else "PERFECT")
    assert began <= status["created_at"] <= status["started_at"] <= status["completed_at"] <= time.time()
    (listed,) = client("list")["tasks"]
    assert listed.keys() >= IDS and (listed["caller"], listed["prompt"]) == ("laptop", prompt[:100])
    assert status["prompt"] == prompt[:200]
    assert hub.json("task", submitted["task_id"])["verdict"] == "verified"


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        (with_checks("echo All done.", "test -f out"), ("completed", "refuted", "FEEDBACK")),
        ("touch out; echo All done.", ("completed", "unproven", "PARTIAL")),
        (with_checks("touch out", "test -f out") + "- it reads well", ("completed", "unproven", "PARTIAL")),
        (with_checks("touch out", "true"), ("completed", "unproven", "PARTIAL")),
        (with_checks("touch out; exit 3", "test -f out"), ("failed", None, "FAILED")),
    ],
    ids=["a failing check", "no check", "a bullet that nothing checks", "a check that passed before", "a crash"],
)
def test_confidence_is_no_higher_than_the_verdict_allows(client, prompt, expected):
    result = client.run(prompt)
    assert (result["status"], result["verdict"], result["confidence"]) == expected
    assert result["findings"] or "exited with 3" in result["error"]


def test_a_follow_up_has_its_own_id_and_leaves_its_parent_as_it_was(hub, client):
    parent = client.run(
        with_checks("case $FOLLOW_UP in *Ple[a]se*) touch out; echo Now.;; *) echo No.;; esac", "ls out")
    )
    follow_up = client("respond", task_id=parent["task_id"], message="Please.")
    assert (follow_up["parent_task_id"], follow_up["status"]) == (parent["task_id"], "pending")
    result = client.result(follow_up)
    assert (parent["verdict"], result["verdict"], result["result"]) == ("refuted", "verified", "Now.")
    assert (result["confidence"], "follow_up" in kinds(result)) == ("VERIFIED", True)
    assert client("result", task_id=parent["task_id"]) == parent
    listed = [(each["task_id"], each["caller"]) for each in client("list")["tasks"]]
    assert listed == [(follow_up["task_id"], "followup"), (parent["task_id"], "")]
    assert client("list", limit=0)["count"] == 1 and client("list", status="failed")["count"] == 0
    hub.post({"id": parent["task_id"]}, "reply", message="From Keryx itself.")
    assert client("result", task_id=follow_up["task_id"]) == result


def test_a_follow_up_whose_own_checks_were_not_run_is_never_verified(client):
    parent = client.run(with_checks("touch out", "test -f out"))
    result = client.result(client("respond", task_id=parent["task_id"], prompt=with_checks("More.", "test -f more")))
    assert (parent["verdict"], result["verdict"], result["confidence"]) == ("verified", "unproven", "PARTIAL")
    assert "test -f more" in result["findings"][0]["message"]


def test_cancelled_is_final_and_an_ended_parent_does_not_cancel_its_follow_up(client):
    parent = client.run("case $FOLLOW_UP in *Sl[e]ep*) sleep 86.25;; esac")
    follow_up = client("respond", task_id=parent["task_id"], prompt="Sleep.")["task_id"]
    until(lambda: processes_with("86.25"))
    assert "already completed" in client("cancel", task_id=parent["task_id"])["error"]
    assert client("result", task_id=follow_up) == {
        "task_id": follow_up, "status": "running", "message": "Task is still running."
    }  # fmt: skip
    assert "is running" in client("respond", task_id=parent["task_id"], prompt="Again.")["error"]
    assert client("cancel", task_id=follow_up) == {"task_id": follow_up, "status": "cancelled"}
    assert not processes_with("86.25")
    assert "already cancelled" in client("cancel", task_id=follow_up)["error"]
    assert "is cancelled" in client("respond", task_id=follow_up, prompt="Again.")["error"]
    assert [each["status"] for each in client("list")["tasks"]] == ["cancelled", "completed"]


def test_a_timeout_is_a_failure_in_satellites_words(hub, client):
    slow = {"kind": "command", "argv": ["sleep", "30"], "timeout_seconds": 1}
    configure(hub, runners={"slow": slow}, satellite={"runner": "slow"})
    result = client.run("Take your time.")
    assert (result["status"], result["error"]) == ("failed", "Task timed out after 1s")


def test_a_task_that_waits_for_a_person_is_running_and_says_so(hub, client, calc):
    (calc / "keryx.toml").write_text('checks = [{kind = "review", by = "person"}]')
    configure(hub, satellite={"runner": "shell", "workspace": str(calc)})
    assert "`workspaces`" in client("submit", prompt=FIX)["error"]
    configure(hub, satellite={"runner": "shell", "workspace": str(calc)}, workspaces=[str(calc)])
    submitted = client("submit", prompt=FIX)
    task = hub.settled({"id": submitted["task_id"]})
    for answer in (client("status", task_id=task["id"]), client("result", task_id=task["id"])):
        assert answer["status"] == "running" and f"keryx review {task['id']}" in answer["message"]
    hub.post(task, "review", opinion="pass", result=task["result"])
    result = client.result(submitted)
    assert (result["verdict"], result["confidence"], result["evidence_tier"]) == ("verified", "VERIFIED", "T1")


def test_a_callback_goes_only_where_allowed_and_is_retried_and_inherited(hub, client):
    receiver = Receiver(500)
    url = f"{receiver.url}/stop?key=the-callers-secret"
    assert "`callback_urls`" in client("submit", prompt="true", callback_url=url)["error"]
    assert client("list")["count"] == 0
    configure(hub, callback_urls=[receiver.url])
    first = client.run("seq 2000; echo sk-" + "a" * 30, callback_url=url)
    refused, event = (each.json for each in receiver.received(2))
    assert event == refused and event == {
        "type": "event", "name": "stop", "taskId": first["task_id"], "hermesSessionId": None, "status": "completed",
        "timestamp": int(first["completed_at"] * 1000), "resultSummary": first["result"][:1000], "transcriptPath": None,
        "evidenceTierAvailable": "T0", "cost": None, "verdict": "unproven", "confidence": "PARTIAL",
    }  # fmt: skip
    assert first["result"].endswith("[redacted]")
    second = client("respond", task_id=first["task_id"], prompt="Again.")
    assert receiver.received(3)[2].json["taskId"] == second["task_id"]
    stored = hub.request("GET", f"/v1/compat/satellite/requests/{first['task_id']}")[1]
    assert stored["status"] == "completed" and "the-callers-secret" not in json.dumps(stored)


def test_a_refusal_is_an_answer_that_names_its_cause(client):
    for tool, arguments, cause in [
        ("submit", {"prompt": " \n"}, "prompt is required"),
        ("submit", {"prompt": "x" * 20_001}, "max 20000"),
        ("submit", {"prompt": "a\0b"}, "NUL"),
        ("submit", {"prompt": "x", "profile": "../other"}, "`profile`"),
        ("status", {"task_id": "3f2a9c1e-77b"}, "Task not found: 3f2a9c1e-77b"),
        ("result", {"task_id": "../tasks"}, "Task not found"),
        ("respond", {"task_id": "none", "prompt": "x"}, "Could not follow up"),
        ("cancel", {"task_id": "none"}, "Could not cancel"),
        ("transcript", {"session_id": "../../config.toml"}, "no task has the session"),
        ("decompose", {}, "session_id or transcript_jsonl is required"),
        ("decompose", {"transcript_jsonl": __file__}, "not JSON Lines"),
        ("decompose", {"transcript_jsonl": "[" * 100_000}, "nested too deeply"),
    ]:
        assert cause in client(tool, **arguments)["error"]
    assert client("task_cost", task_id="none")["cost"] is None
    assert client.raw("submit").is_error and client("list")["count"] == 0


def test_too_many_claims_for_one_answer_keep_the_requirements_and_the_end(client):
    calls = [{"id": str(number), "function": {"name": "t", "arguments": '"é' * 900}} for number in range(300)]
    messages = [{"role": "assistant", "tool_calls": calls}, {"role": "assistant", "content": "- the last word"}]
    transcript = json.dumps({"messages": messages}, ensure_ascii=False)
    answer = client("decompose", transcript_jsonl=transcript, original_prompt="## Acceptance\n- the first")
    texts = [each["text"] for each in answer["claims"]]
    assert answer["truncated"] and (texts[0], texts[-1]) == ("the first", "the last word") and 10 < len(texts) < 300


def test_roles_and_projects_hold(hub, client, project):
    task_id = client.run("true")["task_id"]
    with satellite_client(hub, hub.token("onlooker", "viewer", project)) as viewer:
        assert PARAMETERS.keys() - {tool.name for tool in viewer.tools()} == {
            "hermes_submit", "hermes_respond", "hermes_cancel"
        }  # fmt: skip
        assert viewer("status", task_id=task_id)["status"] == "completed"
        assert "may not" in viewer("respond", task_id=task_id, prompt="x")["error"]
    with satellite_client(hub, hub.outsider("admin")) as outsider:
        assert outsider("list")["count"] == 0
        for tool in ("status", "result", "respond", "cancel"):
            assert "not found" in outsider(tool, task_id=task_id, prompt="x")["error"]


def test_it_works_over_stdio(hub):
    configure(hub)
    with satellite_client(hub) as client:
        result = client.run(with_checks("touch out", "test -f out"))
        assert result["verdict"] == "verified" and client("list", limit=1)["tasks"][0]["task_id"] == result["task_id"]
        assert client("sessions", session_id="none") == {"sessions": [], "count": 0}


@pytest.mark.needs("hermes")
def test_a_conversation_with_hermes_in_a_named_profile(hub, client, model, project):
    receiver = Receiver()
    configure(hub, satellite={}, callback_urls=[receiver.url], retry_seconds=[])
    model.write_hermes_home(hub.hermes_home / "profiles" / project, model="priced")
    assert "no profile `nobody`" in client("submit", prompt="x", profile="nobody")["error"]
    turns = [terminal("echo quince | tee out"), {"say": "Done with the file.\n- wrote out"}], [{"say": "Hello again."}]
    prompt = with_checks(script(*turns, [{"status": 500}]), "grep quince out")
    submitted = client("submit", prompt=prompt, profile=project, callback_url=receiver.url)
    first = client.result(submitted)
    session, cost = first["session_id"], first["cost"]
    assert (submitted["profile"], first["status"], first["verdict"]) == (project, "completed", "verified")
    assert (cost["taskId"], cost["hermesSessionId"], cost["loopIndex"]) == (first["task_id"], session, 0)
    assert (cost["model"], cost["provider"], cost["costUnreconciled"]) == ("priced", "custom", False)
    assert (cost["promptTokens"], cost["completionTokens"], cost["totalTokens"]) == (200, 20, 220)
    assert cost["estimatedUsd"] == pytest.approx(0.003) and re.fullmatch(r"[\d-]+T[\d:]+Z", cost["capturedAt"])
    event = receiver.received()[0].json
    assert (event["hermesSessionId"], event["cost"], event["evidenceTierAvailable"]) == (session, cost, "T2")
    assert "quince" in Path(event["transcriptPath"]).read_text()

    claims = client("decompose", session_id=session, original_prompt=prompt)["claims"]
    assert [(each["kind"], each["text"]) for each in claims] == [
        ("user_requirement", "check: grep quince out"),
        ("tool_execution", 'terminal({"command": "echo quince | tee out"})'),
        ("assistant_assertion", "wrote out"),
        ("assistant_assertion", "Done with the file."),
    ]
    assert json.loads(claims[1]["embeddedEvidence"]) == {"output": "quince", "exit_code": 0, "status": "ok"}

    second = client.result(client("respond", task_id=first["task_id"], prompt="Say hello."))
    assert (second["session_id"], second["result"]) == (session, "Hello again.")  # its script came in the first prompt
    assert (second["cost"]["loopIndex"], second["cost"]["promptTokens"], second["cost"]["totalTokens"]) == (1, 300, 330)
    assert client("task_cost", task_id=first["task_id"])["cost"] == cost
    assert client("task_cost", task_id=second["task_id"], history=True)["costs"] == [second["cost"]]
    assert [each["task_id"] for each in client("sessions")["sessions"]] == [second["task_id"], first["task_id"]]
    export = client("transcript", session_id=session)
    messages = json.loads(export["jsonl"])["messages"]
    assert [each["role"] for each in messages] == ["user", "assistant", "tool", "assistant", "user", "assistant"]
    assert (export["evidence_tier"], messages[-2]["content"]) == ("T2", "Say hello.")
    assert "jsonl" not in client("transcript", session_id=session, include_body=False)
    with satellite_client(hub, hub.outsider("agent")) as outsider:
        assert outsider("transcript", session_id=session).keys() == {"error", "session_id", "evidence_tier"}

    third = client.result(client("respond", task_id=second["task_id"], prompt="Once more."))
    assert (third["status"], third["result"], "500" in third["error"]) == ("failed", None, True)
    assert (third["cost"]["estimatedUsd"], third["cost"]["costUnreconciled"]) == (None, True)
    assert receiver.received(3)[2].json["status"] == "failed"
    assert client("result", task_id=first["task_id"]) == first
