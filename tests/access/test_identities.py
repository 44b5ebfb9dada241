import uuid

import pytest

from keryx.access.tokens import create_token, id_of_token, local_principal
from keryx.app.people import People
from keryx.tasks.revocation import revoke_token, revoke_tokens
from tests.support.connector import Connector, Person
from tests.support.forms import PASSWORD, submit, visitor, words
from tests.support.gate import ALLOW, PROPOSE
from tests.support.missions import step


@pytest.fixture
def people(desk):
    return People(desk.hub.store, local_principal())


@pytest.fixture
def carl(desk, people):
    return people.add_user(f"carl-{uuid.uuid4().hex[:6]}", "approver", desk.project, PASSWORD).name


def me(desk, token):
    return desk.hub.request("GET", "/v1/me", token=token)


def approve_in_console(desk, name, action):
    http = visitor(desk.hub, name=name, password=PASSWORD)
    assert submit(http, http.get(f"/actions/{action['id']}"), decision="accept").status_code == 200


def test_a_new_token_of_a_revoked_name_is_someone_else(desk):
    action, before = desk.propose(), me(desk, desk.agent)[1]
    desk.hub.keryx("token", "revoke", "robot", "--project", desk.project)
    after = me(desk, desk.hub.token("robot", "approver", desk.project))[1]
    assert after["id"] != before["id"] == action["asker_id"]
    assert (desk.get(action)["status"], desk.inbox()["actions"]) == ("cancelled", [])
    assert (desk.decide(action)[0], desk.runs) == (409, [])


@pytest.mark.parametrize("change", ["removed", "demoted"])
def test_an_approval_does_not_come_back_with_the_name_or_the_role(desk, people, carl, change):
    desk.declare(approvers=2)
    approve_in_console(desk, carl, action := desk.propose())
    if change == "removed":
        people.remove_user(carl, desk.project)
        people.add_user(carl, "approver", desk.project, PASSWORD)
    else:
        people.set_role(carl, desk.project, "viewer")
        people.set_role(carl, desk.project, "approver")
    assert [each["void"] for each in desk.get(action)["answers"]] == [True]
    assert (desk.decide(action)[1]["status"], desk.runs) == ("waiting", [])
    approve_in_console(desk, carl, action)
    assert desk.outcome(action)["status"] == "succeeded"


def test_one_token_is_revoked_alone_with_all_that_was_done_with_it(desk):
    desk.declare(approvers=2)
    made = desk.hub.keryx("token", "create", "First", "--role", "approver", "--project", desk.project)
    leaked = made.stdout.strip()
    assert "first has 2 tokens" in made.stderr and me(desk, leaked)[1]["id"] == me(desk, desk.first)[1]["id"]
    sessions = [visitor(desk.hub, token) for token in (leaked, desk.first)]
    proposals = [desk.propose(token=token) for token in (leaked, desk.first)]
    yeses = [desk.decide(desk.propose(), token=token)[1] for token in (leaked, desk.first)]
    assert desk.decide(yeses[0])[0] == 409 and desk.decide(proposals[0])[0] == 403

    assert f"first  approver  {desk.project}  id {id_of_token(leaked)}" in desk.hub.keryx("token", "list").stdout
    assert desk.hub.json("token revoke", "--id", id_of_token(leaked)) == {"revoked": 1}
    assert [me(desk, token)[0] for token in (leaked, desk.first)] == [401, 200]
    assert [each.get("/inbox").url.path for each in sessions] == ["/sign-in", "/inbox"]
    assert [desk.get(each)["status"] for each in proposals] == ["cancelled", "waiting"]
    assert [desk.get(each)["answers"][0]["void"] for each in yeses] == [True, False]
    for arguments in (["--id", id_of_token(leaked)], ["--id", ""], ["first", "--id", id_of_token(desk.first)], []):
        assert desk.hub.keryx("token", "revoke", *arguments).returncode == 2
    assert me(desk, desk.first)[0] == 200


def test_a_connector_ends_with_the_token_that_let_it_in(desk, people):
    person, connector = Person(desk.hub, desk.project), Connector(desk.hub)
    tokens, [used] = connector.connect(person), [each for each in people.tokens() if each.holder.name == person.name]
    revoke_token(desk.hub.store, id_of_token(desk.hub.token(person.name, "approver", desk.project)), None)
    assert connector.is_let_in(tokens)
    desk.hub.token(person.name, "approver", desk.project)
    people.revoke_one(used.id)
    assert connector.is_cut_off(tokens)


def test_an_admin_revokes_one_token_in_the_console_and_only_in_their_project(desk):
    http = visitor(desk.hub, desk.hub.token("boss", "admin", desk.project))
    spare, foreign = desk.hub.token("robot", "agent", desk.project), desk.hub.outsider("agent")
    page = http.get("/admin/tokens")
    assert id_of_token(spare) in words(page)
    answers = [submit(http, page, do="revoke-one", id=id_of_token(each)).status_code for each in (spare, foreign)]
    assert (answers, [me(desk, each)[0] for each in (spare, desk.agent, foreign)]) == ([200, 404], [401, 200, 200])


def test_a_user_and_a_token_share_a_name_only_when_told_to(desk, carl):
    def keryx(*arguments):
        return desk.hub.keryx(*arguments, "--role", "approver", "--project", desk.project, stdin=PASSWORD + "\n")

    assert "--user" in keryx("token", "create", carl.upper()).stderr
    assert "is the name of a token" in keryx("user", "create", "FIRST").stderr
    assert "already" in keryx("user", "create", carl.upper()).stderr
    assert "no user" in keryx("token", "create", "first", "--user").stderr
    assert "is kept for" in keryx("token", "create", "Local").stderr
    assert me(desk, keryx("token", "create", carl.upper(), "--user").stdout.strip())[1]["name"] == carl
    assert carl in words(visitor(desk.hub, name=carl.upper(), password=PASSWORD).get("/account"))


def test_what_a_revoked_submitters_mission_asks_for_goes_to_a_person(desk):
    desk.policy(ALLOW + '@outcome("ask") forbid (principal, action == Action::"shop.deploy", resource) '
                'when { context.parameters.version == "one" };')  # fmt: skip
    deploys = [{"id": name, "action": "shop.deploy", "parameters": {"version": name}} for name in ("one", "two")]
    desk.submit("Ship", tasks=[step("a"), deploys[0], deploys[1] | {"needs": ["one"]}])
    [first] = desk.waiting()
    revoke_tokens(desk.hub.store, "robot", desk.project)
    create_token(desk.hub.store, "robot", "agent", desk.project)
    assert "has been revoked" in desk.get(first)["reasons"][0]
    desk.decide(first)
    [second] = desk.waiting()
    assert "has been revoked" in second["reasons"][0] and desk.runs == [{"version": "one"}]


@pytest.mark.needs("curl")
def test_a_task_that_a_revoked_token_steered_asks_a_person_before_it_acts(desk):
    desk.policy(ALLOW)
    task = desk.ended(desk.submit(f'case "$FOLLOW_UP" in *Pay-now) sleep 2; {PROPOSE % 0};; esac'))
    assert (
        desk.hub.post(task, "reply", desk.hub.token("bot", "agent", desk.project), message="Pay-now", wait_seconds=0)[0]
        == 200
    )
    revoke_tokens(desk.hub.store, "bot", desk.project)
    (action,) = desk.waiting()
    assert "`bot` steered" in action["reasons"][0] and desk.runs == []


def test_a_revoked_acceptance_releases_nothing_until_another_person_gives_one(desk):
    desk.policy(ALLOW.replace(";", " when { context.receipt.accepted };"))
    task = desk.ended(desk.submit(f"touch {desk.project}", checks=[f"test -f {desk.project}"]))
    desk.hub.post(task, "acceptance", desk.second, decision="accepted")
    revoke_tokens(desk.hub.store, "second", desk.project)
    assert desk.propose(receipt=task["receipt"])["status"] == "waiting"
    desk.hub.post(task, "acceptance", desk.first, decision="accepted")
    assert desk.propose({"version": "2"}, receipt=task["receipt"], wait_seconds=30)["status"] == "succeeded"


def test_a_missions_action_waits_if_the_step_before_it_was_accepted_by_someone_revoked_since(desk):
    desk.policy(ALLOW)
    deploy = {"id": "d", "needs": ["a"], "action": "shop.deploy", "parameters": {"version": "1"}}
    mission = desk.hub.settled(desk.submit("Ship", tasks=[step("a", final_approval=True), deploy]))
    desk.hub.post(mission, "pause")
    assert desk.hub.post({"id": f"{mission['id']}:a"}, "acceptance", desk.second, decision="accepted")[0] == 200
    revoke_tokens(desk.hub.store, "second", desk.project)
    desk.hub.post(mission, "resume")
    assert "`second` steered" in desk.waiting()[0]["reasons"][0] and desk.runs == []
