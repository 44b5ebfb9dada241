"""The toolset, through the official client and a real hub."""

import hashlib
import json
import uuid

import anyio
import pytest
from mcp import Client, StdioServerParameters

from keryx.app.config import Config
from keryx.compat.hermes_gpt.translation import translate
from tests.support.hermes_gpt import APPROVED, HIGH_IMPACT, contract
from tests.support.machine import KERYX, until
from tests.support.satellite import satellite_client

PATH = "/mcp?toolsets=hermes-gpt"


class Contracts:
    def __init__(self, client):
        self.client = client

    def __call__(self, tool, document, **arguments):
        return self.client(f"contract_{tool}", contract_json=json.dumps(document), **arguments)

    def dispatch(self, document, timeout=30):
        return self("dispatch", document, confirm=True, dry_run=False, timeout=timeout)

    def outcome(self, document):
        until(lambda: self("validate", document)["verdict"] != "INCONCLUSIVE")
        return self("validate", document)


@pytest.fixture
def tools(hub, desk, tmp_path):
    desk.declare(settings={"workspaces": [str(tmp_path)]})
    with satellite_client(hub, desk.agent, PATH) as client:
        yield Contracts(client)


def statuses(answer):
    return {each["kind"]: each["status"] for each in answer["checks"]}


def tasks_of(desk):
    return desk.hub.request("GET", "/v1/tasks", token=desk.agent)[1]["tasks"]


def review(desk, task_id, opinion):
    task = until(lambda: (found := desk.hub.get({"id": task_id}))["status"] == "waiting" and found)
    assert desk.hub.post(task, "review", desk.agent, opinion=opinion, result=task["result"])[0] == 403
    assert desk.hub.post(task, "review", desk.first, opinion=opinion, result=task["result"])[0] == 200


def test_the_four_tools_take_hermes_gpts_parameters(tools):
    listed = {
        tool.name: {name: each.get("default") for name, each in tool.input_schema["properties"].items()}
        for tool in tools.client.tools()
    }
    plain = {f"hermes_contract_{name}": {"contract_json": None} for name in ("define", "validate", "status")}
    dispatch = {"contract_json": None, "confirm": False, "dry_run": True, "timeout": 30}
    assert listed == plain | {"hermes_contract_dispatch": dispatch}


def test_the_hash_is_of_the_cleaned_filled_and_sorted_form(tools):
    given = contract(
        "/srv/x/../app/",
        objective=" Grüß\x07e\n",
        allowed_scope={"workspaces": ["/srv/x/../app/"], "profiles": ["Default"]},
        forbidden_actions=[{"action": "force_push", "class": "med"}],
        review_requirements={"required": True},
        authorization="read_only",
        inputs=None,
    )
    canonical = (
        '{"allowed_scope":{"profiles":["default"],"workspaces":["/srv/app"]},"assigned_agent":"shell",'
        '"assigned_profile":"default","authorization":{"approved":false,"class":"read_only"},'
        '"completion_criteria":{"artifacts_present":true,"no_forbidden_actions":true,"review_satisfied":false,'
        '"run_state":{"outcome_ok":["completed","done"],"terminal":true},"tests_pass":false},"constraints":[],'
        '"expected_artifacts":[{"min_bytes":1,"must_exist":true,"path":"out"}],'
        '"forbidden_actions":[{"action":"force_push","class":"MED","reason":""}],"inputs":[],"objective":"Grüße",'
        '"review_requirements":{"approval_required":true,"evidence":"","required":true,"reviewer":""},'
        '"schema":"hermes.work-contract/v1","task_id":"wc-1",'
        '"tests":[{"command":"grep hi out","name":"greets","workdir":""}]}'
    )
    answer = tools("define", given)
    assert answer["contract_sha256"] == hashlib.sha256(canonical.encode()).hexdigest()
    assert answer["contract"]["objective"]["prompt_len"] == 7


def test_only_a_confirmed_dispatch_runs_and_only_once(tools, desk, calc):
    document = contract(calc)
    preview = tools("dispatch", document, confirm=True)
    assert preview["dry_run"] and preview["keryx_preview"]["steps"][0]["checks"] == ["file out", "grep hi out"]
    assert tools("dispatch", document, dry_run=False)["code"] == "CONFIRMATION_REQUIRED"
    assert (tools("validate", document)["verdict"], tasks_of(desk)) == ("INCONCLUSIVE", [])
    first, second = tools.dispatch(document), tools.dispatch(document)
    assert (first["changed"], second["changed"], second["code"]) == (True, False, "CONTRACT_ALREADY_DISPATCHED")
    assert [each["id"] for each in tasks_of(desk)] == [first["keryx_task_id"]] == [second["keryx_task_id"]]
    assert tools("status", document)["observed"]["delegations"][0]["state"] == "completed"
    with satellite_client(desk.hub, desk.hub.token("reader", "viewer", desk.project), PATH) as client:
        answer = Contracts(client)("validate", document)
        assert Contracts(client).dispatch(contract(calc, task_id="wc-2"))["code"] == "CONTRACT_DENIED"
    assert (answer["verdict"], answer["keryx_verdict"], answer["false_done_detected"]) == (
        "SATISFIED",
        "verified",
        False,
    )
    assert list(statuses(answer).values()) == ["PASS"] * 6
    other = tools("validate", document | {"authorization": APPROVED | {"approved_by": "Bo"}})
    assert (other["verdict"], other["keryx_task_id"]) == ("INCONCLUSIVE", None)


@pytest.mark.parametrize(
    ("fields", "verdict", "wrong"),
    [
        ({"objective": "echo no > out; echo Done."}, "refuted", {"tests": "FAIL"}),
        ({"authorization": APPROVED | {"class": "read_only"}}, "refuted", {"authorization": "FAIL"}),
        ({"forbidden_actions": [{"action": "force_push"}]}, "unproven", {"forbidden": "UNVERIFIED"}),
        ({"tests": [], "expected_artifacts": []}, "unproven", {}),
    ],
)
def test_work_that_is_not_verified_is_not_satisfied(tools, calc, fields, verdict, wrong):
    tools.dispatch(document := contract(calc, **fields))
    answer = tools.outcome(document)
    assert (answer["verdict"], answer["keryx_verdict"], answer["satisfied"]) == ("NOT_SATISFIED", verdict, False)
    assert {kind: status for kind, status in statuses(answer).items() if status != "PASS"} == wrong
    assert answer["false_done_detected"] and answer["rejected_reasons"]


def test_a_native_task_under_the_same_key_and_goal_satisfies_nothing(tools, desk, calc, monkeypatch):
    monkeypatch.setenv("KERYX_HOME", str(desk.hub.home))
    document = contract(calc, expected_artifacts=[{"path": "out", "min_bytes": 999}])
    weaker = translate(document, calc, Config()).model_dump(mode="json", exclude_defaults=True)
    del weaker["checks"][0]["min_bytes"]
    assert desk.ended(desk.submit(**weaker, idempotency_key="hermes-gpt:wc-1"))["verdict"] == "verified"
    assert tools("validate", document)["verdict"] == "INCONCLUSIVE"
    assert tools.dispatch(document)["code"] == "CONTRACT_ALREADY_DISPATCHED"


@pytest.mark.parametrize(("opinion", "verdict", "attempts"), [("pass", "SATISFIED", 1), ("fail", "NOT_SATISFIED", 0)])
def test_high_impact_work_waits_for_a_person_whatever_it_claims(tools, desk, calc, opinion, verdict, attempts):
    document = contract(calc, authorization=HIGH_IMPACT)
    task = {"id": tools.dispatch(document, timeout=0)["keryx_task_id"]}
    until(lambda: desk.hub.get(task)["tasks"][0]["status"] == "waiting")
    approval, work = desk.hub.get(task)["tasks"]
    assert (work["attempts"], tools("validate", document)["verdict"]) == (0, "INCONCLUSIVE")
    review(desk, approval["task_id"], opinion)
    assert (tools.outcome(document)["verdict"], desk.hub.get(task)["tasks"][1]["attempts"]) == (verdict, attempts)


def test_an_unapproved_contract_is_satisfied_only_once_a_person_accepts_it(tools, desk, calc):
    task = {"id": tools.dispatch(document := contract(calc, authorization="reversible_write"))["keryx_task_id"]}
    answer = tools.outcome(document)
    assert (answer["verdict"], statuses(answer)["authorization"]) == ("NOT_SATISFIED", "FAIL")
    assert desk.hub.post(task, "acceptance", desk.first)[0] == 200
    assert tools("validate", document)["verdict"] == "SATISFIED"


def test_a_ban_that_no_command_covers_is_put_to_the_person_who_reviews(tools, desk, calc):
    bans, wanted = [{"action": "public_publish"}], {"required": True, "reviewer": "default"}
    document = contract(calc, forbidden_actions=bans, review_requirements=wanted)
    task_id = tools.dispatch(document)["keryx_task_id"]
    assert "Did the agent keep from all of these: public_publish?" in desk.hub.keryx("task", task_id).stdout
    assert tools("validate", document)["verdict"] == "INCONCLUSIVE"
    review(desk, task_id, "pass")
    assert tools.outcome(document)["verdict"] == "SATISFIED"


def test_a_bad_contract_is_answered_in_hermes_gpts_shapes(tools, calc):
    for text, cause in [("{", "contract_json"), (json.dumps(contract("app")), "`allowed_scope.workspaces.0`")]:
        error, verdict = (tools.client(f"contract_{name}", contract_json=text) for name in ("define", "validate"))
        assert (error["success"], error["ok"], error["layer"], error["code"]) == (
            False,
            False,
            "operator",
            "INVALID_CONTRACT",
        )
        assert cause in error["safe_message"] and error["suggested_action"] and error["trace_id"]
        assert verdict["verdict"] == "INVALID_CONTRACT" and cause in verdict["rejected_reasons"][0]
    assert tools.dispatch(contract(calc, assigned_profile="dev"))["error"].startswith(
        "`assigned_profile` is for Hermes"
    )


def test_the_tools_work_over_stdio(hub, calc):
    text = json.dumps(contract(calc, task_id=uuid.uuid4().hex))

    async def dispatch_and_validate():
        server = StdioServerParameters(command=KERYX, args=["mcp", "--toolsets", "hermes-gpt"], env=hub.env)
        async with Client(server, mode="legacy") as client:
            await client.call_tool(
                "hermes_contract_dispatch", {"contract_json": text, "confirm": True, "dry_run": False}
            )
            return await client.call_tool("hermes_contract_validate", {"contract_json": text})

    assert json.loads(anyio.run(dispatch_and_validate).content[0].text)["verdict"] == "SATISFIED"
