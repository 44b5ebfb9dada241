import json
import re

import pytest

from keryx.app.operations import OPERATIONS

ALLOWED = {
    "satellite": {"fleet_poll", "lease_start", "lease_notes", "lease_end"},
    "viewer": {"task_get", "task_list", "task_evidence", "task_events", "hub_status"},
}
ALLOWED["viewer"] |= {"whoami", "events_read", "action_get", "action_list", "inbox"}
ALLOWED["viewer"] |= {"satellite_get", "satellite_list", "satellite_transcript"}
ALLOWED["viewer"] |= {"task_steps", "task_why", "project_health", "fleet_list"}
ALLOWED["viewer"] |= {"task_log", "journal_read", "project_costs", "tool_list", "tool_call"}
ALLOWED["agent"] = ALLOWED["viewer"] | {"task_run", "task_reply", "task_cancel", "satellite_submit"}
ALLOWED["agent"] |= {"action_propose", "action_tools", "action_cancel", "action_claim", "action_report"}
ALLOWED["agent"] |= {"task_preview", "task_plan", "task_start"}
ALLOWED["agent"] |= {"task_pause", "task_resume", "task_retry", "task_replan", "task_recheck"}
ALLOWED["approver"] = ALLOWED["agent"] | {"task_accept", "task_review", "action_decide", "action_settle"}
ALLOWED["approver"] |= {"task_budget", "project_budget", "action_dismiss", "landing_dismiss"}
ALLOWED["admin"] = ALLOWED["approver"] | {"task_apply", "task_land", "fleet_authority", "plugins_reload"}


def call(hub, operation, token, task_id="none", body=None):
    path = re.sub(r"\{\w+\}", "none", operation.path.replace("{task_id}", task_id))
    return hub.request(operation.method, path, body, token)[0]


@pytest.mark.parametrize("token", [None, "kx_wrong"])
def test_only_the_health_check_answers_without_a_credential(hub, token):
    assert {call(hub, operation, token) for operation in OPERATIONS} == {401}
    others = [("POST", "/mcp"), ("GET", "/v1/openapi.json"), ("GET", "/v1/tasks/abcd/artifacts/a"), ("GET", "/healthz")]
    assert [hub.request(method, path, token=token)[0] for method, path in others] == [401, 401, 401, 200]


@pytest.mark.parametrize("role", ALLOWED)
def test_each_role_can_call_just_its_own_operations(hub, role):
    token = hub.token(f"a-{role}", role)
    assert {operation.name for operation in OPERATIONS if call(hub, operation, token) != 403} == ALLOWED[role]


def test_another_project_sees_nothing(hub):
    task, token = hub.run("true"), hub.outsider("admin")
    bodies = {"task_reply": {"message": "x"}, "task_review": {"opinion": "pass", "result": "x"}}
    on_a_task = [operation for operation in OPERATIONS if "{task_id}" in operation.path]
    assert {call(hub, each, token, task["id"], bodies.get(each.name)) for each in on_a_task} == {404}
    assert hub.request("GET", "/v1/tasks", token=token)[1]["tasks"] == []


def test_a_token_is_stored_only_as_a_hash_and_can_be_revoked(hub):
    token = hub.keryx("token", "create", "brief", "--role", "viewer").stdout.strip()
    assert hub.request("GET", "/v1/tasks", token=token)[0] == 200
    assert not any(token.encode() in file.read_bytes() for file in hub.home.iterdir() if file.is_file())
    hub.keryx("token", "revoke", "brief")
    assert hub.request("GET", "/v1/tasks", token=token)[0] == 401


def test_a_token_works_only_under_the_configured_workspaces(hub, tmp_path):
    for name in ("code/app", "code-private"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "code/link").symlink_to(tmp_path / "code-private")
    hub.configure(workspaces=[str(tmp_path / "code")], allow_unsandboxed=True)
    token = hub.token("worker", "agent")
    folders = ["code/app", "code-private", "code/link", "code/../code-private", "missing"]
    bodies = [{"goal": "true", "runner": "shell", "workspace": f"{tmp_path}/{name}"} for name in folders]
    assert [hub.request("POST", "/v1/tasks", body, token)[0] for body in bodies] == [200, 403, 403, 403, 403]


@pytest.mark.parametrize(("config", "runner"), [({"sandbox": False}, "shell"), ({}, "host")])
def test_a_token_may_not_run_work_without_a_sandbox_unless_allowed(hub, config, runner):
    token, statuses = hub.token("worker", "agent"), []
    for allowed in (False, True):
        hub.configure(allow_unsandboxed=allowed, **config)
        statuses.append(hub.request("POST", "/v1/tasks", {"goal": "true", "runner": runner}, token)[0])
    assert statuses == [403, 200]


def test_a_token_cannot_choose_what_is_mounted(hub, tmp_path):
    hub.configure(allow_unsandboxed=True)
    headers = {"Keryx-Toolchain": json.dumps({"path": f"{tmp_path}:/usr/bin:/bin"})}
    _, task = hub.request(
        "POST", "/v1/tasks", {"goal": "echo $PATH", "runner": "shell"}, hub.token("worker", "agent"), headers
    )
    assert "/bin" in task["report"] and str(tmp_path) not in task["report"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"goal": "x" * 100_001}, 422, "limit is 100,000"),
        ({"goal": "x" * (2 << 20)}, 413, "2 MiB"),
        (b'{"goal": "\xff"}', 422, "not UTF-8"),
        (b'{"goal": "\\ud800"}', 422, "not valid UTF-8"),
        (b"[" * 100_000, 422, "nested"),
        ({"goal": "x", "runner": "nope"}, 422, "no runner `nope`"),
        ({"goal": "x", "workspace": "relative"}, 422, "absolute"),
        ({"goal": "x", "workspace": "/"}, 422, "Keryx's own home"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(hub, body, status, cause):
    answered, answer = hub.request("POST", "/v1/tasks", body)
    assert answered == status and cause in answer["error"]["message"]


def test_a_wait_that_runs_out_returns_the_task_and_the_work_goes_on(hub):
    task = hub.submit("sleep 2; touch x", checks=["test -f x"], wait_seconds=0.2)
    assert task["status"] in ("queued", "running")
    assert hub.get(task, wait=9_999)["verdict"] == "verified"


def test_lists_and_evidence_come_in_pages(hub):
    older, newer = hub.run("seq 500 > numbers"), hub.run("true")
    first = hub.request("GET", "/v1/tasks?limit=1")[1]
    second = hub.request("GET", f"/v1/tasks?limit=1&before={first['next']}")[1]
    assert [page["tasks"][0]["id"] for page in (first, second)] == [newer["id"], older["id"]]
    page = hub.request("GET", f"/v1/tasks/{older['id']}/evidence?offset=100&limit=50")[1]
    assert (page["text"], page["next_offset"]) == (hub.evidence(older, "diff")[100:150], 150)


def test_openapi_describes_every_operation(hub):
    document = hub.request("GET", "/v1/openapi.json")[1]
    described = {route["operationId"]: route for routes in document["paths"].values() for route in routes.values()}
    assert described.keys() >= {operation.name for operation in OPERATIONS}
    assert described["task_run"]["requestBody"]["content"]["application/json"]["schema"]["required"] == ["goal"]
