"""Proposals and decisions, on a real hub with real actuators."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from keryx.tasks.revocation import revoke_tokens
from tests.support.gate import ALLOW, ASK, PROPOSE, Desk
from tests.support.machine import kinds, until


def test_an_action_is_held_until_a_person_accepts_and_the_record_names_both(desk):
    status, action = desk.post(actor={"agent_id": "first", "run_id": "7"})
    assert (status, action["decision"], action["status"], desk.runs) == (202, "needs_approval", "waiting", [])
    assert [each["id"] for each in desk.inbox()["actions"]] == [action["id"]]
    desk.decide(action, note="Go on")
    done = desk.outcome(action)
    assert (done["decision"], done["status"], desk.runs) == ("allow", "succeeded", [{"version": "1"}])
    assert (done["authenticated_principal"], done["answers"][0]["by"]) == ("robot", "first")
    assert desk.inbox()["actions"] == []


def test_the_same_proposal_id_replays_in_every_state_and_conflicts_with_other_arguments(desk):
    action = desk.propose(proposal_id="one")
    assert desk.post(proposal_id="one") == (202, action)
    desk.decide(action)
    assert desk.post(proposal_id="one", wait_seconds=50) == (200, desk.outcome(action))
    assert desk.post({"version": "2"}, proposal_id="one")[0] == 409
    refused = desk.propose(proposal_id="two")
    desk.decide(refused, "reject")
    assert (desk.propose(proposal_id="two")["status"], len(desk.runs)) == ("rejected", 1)


@pytest.mark.parametrize("proposal_id", ["same", None])
def test_a_proposal_sent_many_times_at_once_acts_once(desk, proposal_id):
    desk.policy(ALLOW)
    with ThreadPoolExecutor(10) as pool:
        actions = list(pool.map(lambda _: desk.propose(proposal_id=proposal_id), range(10)))
    assert (len({each["id"] for each in actions}), actions[0]["status"], len(desk.runs)) == (1, "succeeded", 1)


def test_twenty_simultaneous_accepts_act_once(desk):
    action = desk.propose()
    with ThreadPoolExecutor(20) as pool:
        statuses = list(pool.map(lambda token: desk.decide(action, token=token)[0], [desk.first, desk.second] * 10))
    assert (sorted(statuses), desk.outcome(action)["status"], len(desk.runs)) == ([200] + [409] * 19, "succeeded", 1)


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("shop.drop", None, "not declared. Declared: shop.deploy"),
        ("shop.deploy", {"version": "1", "force": True}, "'force' was unexpected"),
        ("shop.deploy", {"version": 1}, "`parameters.version`: 1 is not of type 'string'"),
    ],
)
def test_what_is_not_declared_is_denied_whatever_the_policy(desk, name, parameters, cause):
    desk.policy("permit (principal, action, resource);")
    action = desk.propose(parameters, name=name)
    assert (action["decision"], desk.decide(action)[0], desk.runs) == ("deny", 409, []) and cause in action["reasons"][
        0
    ]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("x" * 300_000, "256 KiB"),
        (json.loads("[" * 40 + "]" * 40), "nested"),
        (float("nan"), "NaN"),
        ("\ud800", "UTF-8"),
    ],
    ids=["large", "deep", "nan", "surrogate"],
)
def test_parameters_past_a_limit_are_refused(desk, value, cause):
    status, answer = desk.post({"version": value})
    assert status == 422 and cause in answer["error"]["message"]


def test_nobody_decides_but_another_approver_of_the_project(desk):
    action, hub = desk.propose(token=desk.first), desk.hub
    others = [desk.first, desk.agent, hub.token("eyes", "viewer", desk.project), hub.address["tokens"]["agent"]]
    assert [desk.decide(action, token=token)[0] for token in others] == [403] * 4
    stranger = hub.outsider("admin")
    assert [desk.decide(action, token=stranger)[0], desk.send(action, "cancel", stranger)[0]] == [404, 404]
    assert hub.request("GET", f"/v1/actions/{action['id']}", token=stranger)[0] == 404
    assert [hub.request("GET", path, token=stranger)[1]["actions"] for path in ("/v1/actions", "/v1/inbox")] == [[], []]
    assert (desk.get(action)["status"], desk.decide(action, token=desk.second)[0]) == ("waiting", 200)


def test_an_action_can_be_kept_to_some_projects(desk):
    desk.declare(projects=["elsewhere"])
    assert "Declared: none" in desk.propose()["reasons"][0]
    assert desk.hub.request("GET", "/v1/action-tools", token=desk.agent)[1]["tools"] == []


@pytest.mark.parametrize("decision", ["reject", "respond"])
def test_a_rejection_or_a_response_is_a_no(desk, decision):
    action = desk.propose()
    answered = desk.decide(action, decision, note="yes, tomorrow")[1]
    assert answered["decision"] == "deny" and "yes, tomorrow" in answered["reasons"][0]
    assert (desk.decide(action)[0], desk.runs) == (409, [])


def test_an_edit_changes_only_declared_fields_and_meets_the_policy_again(desk):
    properties = {"version": {"type": "string"}, "region": {"type": "string"}}
    desk.declare(parameters={"properties": properties, "required": ["version", "region"]}, editable=["version"])
    desk.policy("""@reason("Not that one.") forbid (principal, action == Action::"shop.deploy", resource)
                   when { context.parameters.version == "13" };""")
    action = desk.propose({"version": "1", "region": "eu"}, proposal_id="edited")
    for changes, cause in [({"region": "us"}, "may not"), ({"version": 2}, "string"), ({"version": "13"}, "Not that")]:
        status, answer = desk.decide(action, "edit", parameters=changes)
        assert status == 422 and cause in answer["error"]["message"]
    assert desk.get(action) == action
    desk.decide(action, "edit", parameters={"version": "2"})
    assert (desk.outcome(action)["proposed"]["version"], desk.runs) == ("1", [{"version": "2", "region": "eu"}])
    assert desk.propose({"version": "1", "region": "eu"}, proposal_id="edited")["id"] == action["id"]


def test_two_approvers_must_be_two_people_who_saw_the_same_arguments(desk):
    desk.declare(approvers=2)
    action = desk.propose()
    assert [desk.decide(action)[0], desk.decide(action)[0]] == [202, 409]
    status, edited = desk.decide(action, "edit", desk.second, parameters={"version": "2"})
    assert [status, desk.decide(action)[0], desk.decide(action, digest=action["digest"])[0]] == [202, 409, 409]
    assert desk.runs == []
    desk.decide(action, digest=edited["digest"])
    assert (desk.outcome(action)["reasons"], desk.runs) == (["Approved by first and second."], [{"version": "2"}])


def test_a_revoked_token_takes_its_proposals_and_its_yeses_with_it(desk):
    desk.declare(approvers=2)
    action, third = desk.propose(), desk.hub.token("third", "approver", desk.project)
    desk.decide(action, token=third)
    revoke_tokens(desk.hub.store, "third", desk.project)
    status, seconded = desk.decide(action)
    assert (status, [each["void"] for each in seconded["answers"]]) == (202, [True, False])
    revoke_tokens(desk.hub.store, "robot", desk.project)
    assert desk.decide(action, token=desk.second)[0] == 409
    assert (desk.get(action)["status"], desk.runs) == ("cancelled", [])


def test_no_command_hides_behind_a_mask_and_a_key_in_it_is_still_masked(desk):
    desk.declare(env={"STAGE_KEY": "production"})
    command = "deploy production # -----BEGIN PRIVATE KEY-----\ngit push origin +main\nrm /srv/db"
    assert desk.propose({"version": command})["action"]["parameters"] == {"version": command}
    masked = desk.propose({"version": f"use ghp_{'a' * 36} now"})
    assert masked["action"]["parameters"] == {"version": "use [redacted] now"} and "masked" in masked["reasons"][-1]


def test_expiry_denies(desk):
    desk.declare(expires_seconds=1)
    action = desk.outcome(desk.propose())
    assert (action["status"], action["decision"], desk.decide(action)[0], desk.runs) == ("expired", "deny", 409, [])


def test_a_yes_meets_the_policy_as_it_is_then(desk):
    action = desk.propose()
    desk.policy("forbid (")
    status, answer = desk.decide(action)
    assert (status, desk.get(action)["status"]) == (409, "waiting") and "policy.cedar" in answer["error"]["message"]
    assert "policy.cedar" in desk.propose()["reasons"][0]
    desk.policy("forbid (principal, action, resource);")
    assert (desk.decide(action)[1]["status"], desk.runs) == ("denied", [])


def test_with_no_sandbox_an_actuator_needs_leave(desk):
    desk.declare(settings={"sandbox": False, "allow_unsandboxed": False})
    action = desk.propose()
    assert action["decision"] == "deny" and "allow_unsandboxed" in action["reasons"][0]


def test_an_asker_that_acts_itself_can_claim_its_yes_once(desk):
    action = desk.propose({"command": "rm -rf x"}, name="hermes.terminal")
    assert desk.send(action, "claim", desk.agent)[0] == 409
    desk.decide(action)
    assert desk.send(action, "claim", desk.hub.token("other", "agent", desk.project))[0] == 403
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: desk.send(action, "claim", desk.agent)[0], range(8))) == [200] + [409] * 7
    assert desk.get(action)["status"] == "released"


def test_a_withdrawn_action_cannot_be_approved(desk):
    action = desk.propose()
    assert desk.send(action, "cancel", desk.hub.token("other", "agent", desk.project))[0] == 403
    assert [desk.send(action, "cancel", desk.agent)[1]["status"], desk.decide(action)[0]] == ["cancelled", 409]


@pytest.mark.needs("curl")
def test_a_task_waits_for_its_action_with_its_clock_stopped_and_its_token_ends_with_the_attempt(desk):
    goal = f"echo $KERYX_TOKEN | rev > token; {PROPOSE % 50} | grep -o succeeded > answer"
    task = desk.submit(goal, checks=["test -s answer"], timeout_seconds=2, max_attempts=1)
    (action,) = desk.waiting()
    assert [desk.hub.get(task)[key] for key in ("status", "waiting_for")] == ["waiting", [action["id"]]]
    assert desk.hub.post(task, "review", opinion="pass", result="x")[0] == 409
    desk.get(action, wait=3)
    desk.decide(action)
    assert (desk.ended(task)["verdict"], action["authenticated_principal"]) == ("verified", f"task:{task['id']}")
    token = desk.hub.evidence(task, "diff").split("+")[-1].strip()[::-1]
    assert token.startswith("kx_") and desk.hub.request("GET", "/v1/me", token=token)[0] == 401


@pytest.mark.needs("curl")
def test_a_tasks_token_can_do_nothing_but_ask(desk):
    other, status = desk.propose(), ASK + "-o /dev/null -w '%{http_code} ' $KERYX_URL"
    calls = ["/v1/me", "/v1/tasks", '/v1/tasks -d \'{"goal": "x"}\'', "/v1/inbox", f"/v1/actions/{other['id']}"]
    calls += [f'/v1/actions/{other["id"]}/decision -d \'{{"decision": "accept"}}\'', "/api/v1/approvals/abcd"]
    task = desk.ended(desk.submit("; ".join(status + each for each in calls)))
    assert task["report"].split() == ["200", "403", "403", "403", "404", "403", "403"]


@pytest.mark.needs("curl")
def test_an_unknown_outcome_is_a_doubt_that_does_not_send_the_agent_back_to_repeat_it(desk):
    desk.declare("cat >> $LOG; sleep 600", timeout_seconds=1)
    desk.policy(ALLOW)
    task = desk.ended(desk.submit(PROPOSE % 50 + " > answer; echo Deployed.", checks=["test -s answer"]))
    assert (task["verdict"], kinds(task)[0], len(task["attempts"])) == ("unproven", "step_not_done", 1)


@pytest.mark.needs("curl")
def test_an_action_outlives_its_task_unless_that_is_cancelled(desk):
    task = desk.ended(desk.submit(PROPOSE % 0 + " > answer; echo Asked.", checks=["test -s answer"]))
    (action,) = desk.waiting()
    assert (task["verdict"], len(task["attempts"])) == ("verified", 1)
    assert "action_not_done" in kinds(task) and desk.decide(action)[0] == 200
    assert desk.outcome(action)["status"] == "succeeded"
    task = desk.submit(PROPOSE % 50)
    (action,) = desk.waiting()
    desk.hub.post(task, "cancel")
    assert (desk.get(action)["status"], desk.decide(action)[0], len(desk.runs)) == ("cancelled", 409, 1)


@pytest.mark.needs("curl")
def test_an_expired_step_is_a_finding_and_may_not_be_reported_as_done(desk):
    desk.declare(expires_seconds=1)
    goal = f"{PROPOSE % 50} > answer; echo I deployed the shop."
    task = desk.ended(desk.submit(goal, checks=["test -s answer"], max_attempts=1))
    assert task["verdict"] == "refuted" and {"approval_expired", "false_claim"} <= set(kinds(task))


def test_results_that_await_a_person_are_in_the_same_inbox(desk):
    desk.ended(desk.submit("true"))
    to_accept = desk.ended(desk.submit("touch x", checks=["test -f x"], final_approval=True))
    to_review = desk.hub.settled(desk.submit("touch x", checks=[{"kind": "review", "by": "person"}]))
    assert [each["id"] for each in desk.inbox()["tasks"]] == [to_review["id"], to_accept["id"]]
    assert desk.hub.json("approve", to_review["id"])["verdict"] == "verified"
    assert desk.hub.json("reject", to_accept["id"])["acceptance"]["decision"] == "rejected"
    assert desk.inbox()["tasks"] == []


def test_kill_9_before_during_and_after_the_effect_never_acts_twice(machine, tmp_path):
    desk = Desk(machine.start(), tmp_path)
    desk.declare('read -r line; echo "$line" >> $LOG; case $line in *during*) sleep 600;; esac')
    after = desk.approved({"version": "after"})
    held, during, before = (desk.propose({"version": name}) for name in ("held", "during", "before"))
    desk.decide(during)
    until(lambda: len(desk.runs) == 2)
    desk.decide(before)
    machine.crash()
    machine.start()
    assert [desk.outcome(each)["status"] for each in (after, during)] == ["succeeded", "unknown"]
    assert desk.outcome(before)["status"] in ("succeeded", "unknown")  # its claim may have been committed
    assert during["id"] in [each["id"] for each in desk.inbox()["actions"]] and desk.decide(during)[0] == 409
    assert machine.json("settle", during["id"], "succeeded")["result"]["settled_by"] == "local"
    desk.decide(held)
    assert desk.outcome(held)["status"] == "succeeded"
    versions = [each["version"] for each in desk.runs]
    assert sorted(versions) == sorted({*versions, "after", "during", "held"})
    assert machine.json("journal verify")["valid"]


@pytest.mark.needs("curl")
def test_an_agent_that_is_started_again_after_a_crash_neither_acts_twice_nor_loses_its_wait(machine, tmp_path):
    desk = Desk(machine.start(), tmp_path)
    ask = (PROPOSE % 50).replace('"d"', """"'$RANDOM_ID'\"""")
    steps = [f"RANDOM_ID={name}$KERYX_ATTEMPT; " + ask.replace('"1"', f'"{name}"') for name in ("done", "held")]
    task = desk.submit("; ".join(steps))
    desk.decide(*desk.waiting())
    (held,) = desk.waiting()
    machine.crash()
    machine.start()
    until(lambda: machine.get(task)["waiting_for"] == [held["id"]])
    desk.decide(held)
    assert (len(desk.ended(task)["attempts"]), desk.runs) == (2, [{"version": "done"}, {"version": "held"}])
