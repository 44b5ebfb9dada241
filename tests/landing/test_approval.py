"""For whoever may not apply results, landing is an action through the gate."""

import uuid

import pytest

from tests.support.landing import LINES, commit, commits, shown, work

PERMIT = (
    'permit (principal, action == Action::"keryx:git.land", resource) when { context.parameters.branch like "bot/*" };'
)


@pytest.fixture
def agent(hub, project):
    hub.configure(workspaces=[str(project)])
    return hub.token(f"bot-{uuid.uuid4().hex[:6]}", "agent")


def ask(hub, agent, project, script, **fields):
    body = {"goal": script, "workspace": str(project), "runner": "shell", "checks": ["sh check.sh"], "land": True}
    status, task = hub.request("POST", "/v1/tasks", body | {"require": "no-regression", **fields}, agent)
    assert status == 200, task
    return hub.settled(task)


def decide(hub, task, decision):
    action = task["landing"]["action_id"]
    assert hub.keryx(decision, action).returncode == 0
    return hub.settled(task), action_of(hub, action)


def action_of(hub, action_id):
    return hub.request("GET", f"/v1/actions/{action_id}")[1]


def test_an_agents_task_lands_only_once_a_person_approves(hub, agent, project):
    task = ask(hub, agent, project, "touch new")
    assert (task["verdict"], task["landing"]["status"], commits(project)) == ("verified", "waiting", 1)
    assert hub.request("POST", "/v1/landings", {"task_ids": [task["id"]]}, agent)[0] == 403
    assert hub.request("POST", f"/v1/actions/{task['landing']['action_id']}/claim", {}, agent)[0] == 403
    effect = action_of(hub, task["landing"]["action_id"])["action"]
    assert hub.request("POST", "/v1/actions", {"action": effect}, agent)[0] == 422
    commit(project, {"users": ""})
    task, action = decide(hub, task, "approve")
    assert (task["landing"]["status"], action["status"], commits(project)) == ("landed", "succeeded", 3)


def test_a_rejection_or_a_reply_ends_the_request(hub, agent, project):
    task = ask(hub, agent, project, "echo $KERYX_ATTEMPT > new")
    first = task["landing"]["action_id"]
    hub.post(task, "reply", agent, message="again")
    task = hub.settled(task)
    assert action_of(hub, first)["status"] == "cancelled" and task["landing"]["action_id"] != first
    command = hub.keryx("action", first).stdout.partition("snapshot  keryx ")[2].splitlines()[0]
    assert "+1\n" in hub.keryx(*command.split()).stdout and "+2\n" in hub.keryx("diff", task["id"]).stdout
    task, action = decide(hub, task, "reject")
    assert (task["landing"]["status"], action["status"], commits(project)) == ("stopped", "rejected", 1)


def test_an_approval_does_not_cover_the_agents_resolution_of_a_conflict(hub, agent, project):
    task = ask(hub, agent, project, "sed -i '/^[<=>]/d;s/^1$/agents/' lines")
    commit(project, {"lines": LINES.replace("1\n", "users\n", 1)})
    task, first = decide(hub, task, "approve")
    assert (first["status"], task["landing"]["status"], commits(project)) == ("cancelled", "waiting", 2)
    assert decide(hub, task, "approve")[1]["status"] == "succeeded" and commits(project) == 3


def test_a_policy_can_let_some_branches_through_and_forbid_others(hub, agent, project):
    (hub.home / "policy.cedar").write_text(PERMIT + PERMIT.replace("permit", "forbid").replace("bot/*", "main"))
    assert ask(hub, agent, project, "touch a", branch="bot/a")["landing"]["status"] == "landed"
    assert "denied" in ask(hub, agent, project, "touch b")["landing"]["message"]
    assert (commits(project), shown(project, "a", "bot/a")) == (1, "")


def test_an_agent_that_steers_the_owners_task_does_not_land_on_the_owners_word(hub, agent, project):
    task = work(hub, project, "touch a", "touch b", land=True)
    hub.post(task, "reply", agent, message="more")
    assert hub.settled(task)["landing"]["status"] == "waiting" and commits(project) == 2


def test_a_cancel_ends_a_landing_that_waits(hub, agent, project):
    task = ask(hub, agent, project, "touch new")
    cancelled = hub.post(task, "cancel")[1]
    assert (cancelled["verdict"], cancelled["landing"]["status"]) == ("verified", "stopped")
    assert action_of(hub, task["landing"]["action_id"])["status"] == "cancelled"
