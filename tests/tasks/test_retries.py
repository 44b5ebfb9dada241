"""Classes of failure, retries, and resting a runner."""

import pytest

from tests.support.machine import until
from tests.support.missions import ended, events, why


def test_a_transient_failure_is_retried_with_its_files_and_uses_up_no_attempt(desk):
    desk.declare(settings={"retry_seconds": [0, 1.5]})
    task = desk.submit(
        "echo x >> a; test $KERYX_ATTEMPT = 3 || exit 75", checks="test $(wc -l < a) = 3", max_attempts=1
    )
    until(lambda: "Retry 2 of 2" in why(desk.hub, task)["reasons"][0]["message"])
    assert (ended(desk.hub, task)["verdict"], desk.inbox()["tasks"]) == ("verified", [])


@pytest.mark.needs("hermes")
def test_a_model_that_was_overloaded_is_asked_again(hub, model, monkeypatch):
    hub.configure(retry_seconds=1)
    monkeypatch.setattr(model, "default", [{"status": 503}])
    task = hub.submit("Say something.", runner="hermes")
    until(lambda: hub.get(task)["hold"])
    model.default = [{"say": "Here."}]
    task = ended(hub, task)
    assert ([each["status"] for each in task["attempts"]], task["report"]) == (["failed", "completed"], "Here.")


@pytest.mark.parametrize(
    ("goal", "fields", "kind", "attempts", "retry"),
    [
        ("exit 75", {}, "transient", 2, 200),
        ("exit 75", {"recovery": "shadow"}, "transient", 1, 200),
        ("exit 77", {}, "authority", 1, 200),
        ("exit 1", {}, "semantic", 1, 200),
        ("exit 75", {"runner": "host"}, "ambiguous", 1, 409),
    ],
)
def test_what_is_given_up_on_is_in_the_inbox_with_its_cause(desk, goal, fields, kind, attempts, retry):
    desk.declare(settings={"retry_seconds": [0]})
    task = ended(desk.hub, desk.submit(goal, **fields))
    assert (task["failure"]["kind"], len(task["attempts"])) == (kind, attempts)
    assert [each["failure"]["cause"] for each in desk.inbox()["tasks"]] == [task["error"]]
    assert len(events(desk.hub, task, "recovery.shadowed")) == ("recovery" in fields)
    assert desk.hub.post(task, "acceptance", desk.first)[0] == 409
    assert desk.hub.post(task, "acceptance", desk.first, decision="rejected")[0] == 200
    assert (desk.inbox()["tasks"], desk.hub.post(task, "retry", desk.agent)[0]) == ([], retry)


def test_a_runner_that_keeps_failing_is_rested_in_that_project_and_then_probed(desk):
    hub, flaky = desk.hub, {"kind": "command", "argv": ["sh"], "rest_after": 2, "rest_seconds": 3}
    desk.declare(settings={"runners": {"flaky": flaky}})
    for _ in range(2):
        ended(hub, desk.submit("exit 127", runner="flaky"))
    waiting = [desk.submit("true", runner="flaky") for _ in range(2)]
    until(lambda: all("rests after 2" in why(hub, each)["reasons"][0]["message"] for each in waiting))
    assert "failed 2 times" in str(hub.request("GET", "/v1/health", token=desk.agent)[1])
    assert [each["kind"] for each in hub.events(hub.run("true", runner="flaky"))].count("task.deferred") == 0
    assert [ended(hub, each)["status"] for each in waiting] == ["finished"] * 2
    told = hub.request("GET", "/v1/events?kind=runner.*", token=desk.agent)[1]["events"]
    assert [each["kind"] for each in told] == ["runner.rested", "runner.probed", "runner.recovered"]


def test_what_an_agent_prints_neither_sets_the_class_nor_rests_its_runner(desk):
    desk.declare(settings={"runners": {"fine": {"kind": "command", "argv": ["sh"], "rest_after": 2}}})
    said = ["got status 500", "test_unauthorized_user FAILED", "rate limit: try again in 5 minutes"]
    tasks = [ended(desk.hub, desk.submit(f"echo '{each}'; exit 1", runner="fine")) for each in said]
    assert [(each["failure"]["kind"], len(each["attempts"])) for each in tasks] == [("semantic", 1)] * 3
    assert desk.hub.request("GET", "/v1/events?kind=runner.*", token=desk.agent)[1]["events"] == []
