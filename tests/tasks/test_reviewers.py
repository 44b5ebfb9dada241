import json

import pytest

from tests.support.machine import kinds, script, terminal

GOAL = 'echo "Welcome, reader $KERYX_ATTEMPT" > letter\n\n## Acceptance\n- It is polite'
PASS = json.dumps({"opinion": "pass", "reason": "polite", "citations": ["Welcome, reader"]})


def review_by(name, **more):
    return [{"kind": "review", "by": name, **more}]


@pytest.mark.needs("sandbox")
def test_another_runner_reviews_a_copy_that_it_cannot_write(hub):
    critic = {"kind": "command", "argv": ["sh", "-c", f"grep -q Welcome letter && ! touch letter && echo '{PASS}'"]}
    hub.configure(runners={"critic": critic})
    task = hub.run(GOAL, checks=review_by("critic"))
    assert (task["verdict"], task["evidence"], task["reviews"][0]["reviewer"]) == ("verified", "review", "critic")


@pytest.mark.needs("hermes")
def test_hermes_reviews_another_runners_work(hub, calc):
    task = hub.run(GOAL, calc, checks=review_by("hermes", question=script([terminal("cat letter"), {"say": PASS}])))
    assert (task["verdict"], task["cost"]["tokens"], task["attempts"][0]["tool_calls"]) == ("verified", 220, 0)


def test_a_model_reviews_and_its_tokens_are_counted(hub, model):
    hub.configure(reviewers={"judge": {"base_url": model.url, "model": "scripted"}})
    task = hub.run(GOAL, checks=review_by("judge", question=script([{"say": PASS, "always": True}])))
    assert (task["verdict"], task["cost"]["tokens"]) == ("verified", 110)


def test_a_reviewer_that_fails_leaves_the_result_unproven(hub, model):
    hub.configure(reviewers={"judge": {"base_url": model.url, "model": "scripted"}})
    task = hub.run(GOAL, checks=review_by("judge", question=script([{"status": 500, "always": True}])))
    assert (task["verdict"], kinds(task)[0]) == ("unproven", "review_unusable")


@pytest.mark.parametrize(
    ("reviewer", "cause"), [("shell", "cannot be its reviewer"), ("nobody", "no reviewer `nobody`")]
)
def test_the_worker_or_an_unknown_reviewer_is_refused(hub, reviewer, cause):
    status, answer = hub.request("POST", "/v1/tasks", {"goal": GOAL, "runner": "shell", "checks": review_by(reviewer)})
    assert status == 422 and cause in answer["error"]["message"]


def test_a_person_reviews_each_result_and_no_agent_can(hub):
    first = hub.run(GOAL, checks=review_by("person"))
    assert (first["status"], first["verdict"]) == ("waiting", None)
    assert hub.post(first, "review", hub.token("bot", "agent"), opinion="pass", result=first["result"])[0] == 403
    hub.post(first, "review", opinion="fail", reason="too short", result=first["result"])
    second = hub.settled(first)
    assert (second["status"], [each["verdict"] for each in second["attempts"]]) == ("waiting", ["refuted", None])
    assert hub.post(first, "review", opinion="pass", result=first["result"])[0] == 409
    assert hub.keryx("review", first["id"], "pass").returncode == 0
    assert hub.get(first)["evidence"] == "review"
