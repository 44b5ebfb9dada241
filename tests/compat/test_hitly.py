"""HITL_y's origins, with the bodies that they send."""

import pytest

from tests.support.gate import Receiver
from tests.support.machine import until

COMMAND = {
    "plugin": "hermes", "kind": "command", "runId": "r1", "requestId": "r1", "command": "rm -rf build",
    "description": "recursive delete", "patternKey": "recursive delete", "surface": "cli", "sessionKey": None,
    "expiresAt": "2999-01-01T00:00:00.000Z", "metadata": {"runId": "r1"},
}  # fmt: skip
KANBAN = {
    "plugin": "hermes",
    "kind": "kanban",
    "runId": "t1:blocked",
    "taskId": "t1",
    "reason": "Which?",
    "blockKind": None,
}
REFUND = {
    "action": {"name": "refund", "args": {"order": "A1", "amount": 90}},
    "allowedActions": {"edit": True, "respond": True, "ignore": True},
    "editableFields": {"amount": {"type": "int", "min": 1, "max": 100}},
    "origin": {"plugin": "http", "runId": "9"},
}


class Origin:
    def __init__(self, desk, *statuses):
        self.desk, self.receiver = desk, Receiver(*statuses)
        desk.declare(settings={"callback_urls": "http://127.0.0.1:*/hitly-callback"})

    def call(self, method, path, token, body=None, headers=None):
        return self.desk.hub.request(method, f"/api/v1{path}", body, token, headers)

    def post(self, card, key=None, **more):
        body = {**card, "projectId": self.desk.project, "resumeUrl": f"{self.receiver.url}/hitly-callback", **more}
        return self.call("POST", "/approvals", self.desk.agent, body, {"Idempotency-Key": key} if key else None)

    def decide(self, approval, decision, token=None, **more):
        body = {"decision": decision, **more}
        return self.call("POST", f"/approvals/{approval['id']}/decide", token or self.desk.first, body)

    def poll(self, approval):
        return self.call("GET", f"/approvals/{approval['id']}", self.desk.agent)[1]


def test_a_command_card_reaches_the_inbox_and_its_answer_the_callback(desk):
    origin = Origin(desk)
    status, approval = origin.post(COMMAND, "r1")
    assert (status, approval["status"], approval["replayed"]) == (200, "pending", False)
    assert approval["envelope"]["action"]["args"]["command"] == "rm -rf build"
    assert origin.post(COMMAND, "r1")[1] == approval | {"replayed": True}
    assert origin.post(COMMAND | {"command": "rm -rf /srv"}, "r1")[0] == 409
    assert [each["id"] for each in desk.inbox()["actions"]] == [approval["id"]]
    assert "hitly-callback" not in str([desk.inbox(), origin.call("GET", "/inbox?scope=open", desk.first)])
    assert [origin.decide(approval, "accept", desk.agent)[0], origin.decide(approval, "respond", response="x")[0]] == [
        403,
        400,
    ]
    decided = origin.decide(approval, "accept")[1]
    assert (decided["status"], decided["decision"], decided["resumeError"]) == ("decided", "accept", None)
    assert [each.json for each in origin.receiver.requests] == [
        {"decision": "accept", "id": approval["id"], "metadata": {"runId": "r1"}}
    ]
    assert origin.poll(approval) == {"id": approval["id"], "status": "decided", "decision": "accept"}
    assert origin.decide(approval, "reject")[0] == 409 and origin.post(COMMAND, "r1")[1]["id"] != approval["id"]


def test_the_hermes_plugin_which_takes_a_response_for_an_approval_hears_a_rejection(desk):
    origin = Origin(desk)
    approval = origin.post(KANBAN)[1]
    desk.decide(approval, "respond", note="The second")
    for heard in (origin.receiver.received()[0].json, origin.poll(approval)):
        assert (heard["decision"], heard["response"]) == ("reject", "The second")


def test_an_edit_stays_within_the_editable_fields(desk):
    origin = Origin(desk)
    approval = origin.post(REFUND)[1]
    wrong = [{"amount": 101}, {"amount": "5"}, {"order": "B2"}]
    assert [origin.decide(approval, "edit", editedArgs=each)[0] for each in wrong] == [400] * 3
    origin.decide(approval, "edit", editedArgs={"order": "A1", "amount": 40})
    assert origin.receiver.requests[0].json["editedArgs"] == {"order": "A1", "amount": 40}


def test_a_redirect_is_a_failed_callback_which_is_tried_again(desk):
    origin = Origin(desk, 307, 500)
    approval = origin.post(COMMAND)[1]
    assert origin.decide(approval, "accept")[1]["status"] == "failed_resume"
    origin.receiver.received(2)
    until(
        lambda: (
            origin.call("POST", f"/approvals/{approval['id']}/retry-resume", desk.first)[1].get("status") == "decided"
        )
    )
    assert {each.path for each in origin.receiver.requests} == {"/hitly-callback"}
    assert origin.call("POST", f"/approvals/{approval['id']}/retry-resume", desk.first)[0] == 409


def test_the_policy_answers_too_and_expiry_or_a_cancel_never_do(desk):
    origin = Origin(desk)
    late, ignored = origin.post(COMMAND, expiresAt="2001-01-01T00:00:00Z")[1], origin.post(REFUND)[1]
    assert [origin.decide(late, "accept")[0], origin.decide(ignored, "ignore")[1]["status"]] == [409, "cancelled"]
    assert origin.poll(late) == {"id": late["id"], "status": "expired"}
    desk.policy(
        'forbid (principal, action == Action::"hitly.ask", resource) when { context.parameters.name == "refund" };'
    )
    denied = origin.post(REFUND)[1]
    assert [(each.json["id"], each.json["decision"]) for each in origin.receiver.received()] == [
        (denied["id"], "reject")
    ]


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"projectId": "another"}, 401, "projectId"),
        ({"plugin": "mastra"}, 400, "mastra"),
        ({"command": None}, 400, "`command` is needed"),
        ({"expiresAt": "soon"}, 400, "expiresAt"),
        ({"resumeUrl": "http://127.0.0.1:9/elsewhere"}, 400, "callback_urls"),
        ({"editableFields": {"a": {"type": "int", "below": 3}}}, 400, "`below`"),
    ],
)
def test_a_bad_request_is_refused_in_hitlys_form(desk, change, status, cause):
    answered, answer = Origin(desk).post(COMMAND, **change)
    assert answered == status and cause in answer["error"] and desk.inbox()["actions"] == []
