"""Each call to the scripted model is 110 tokens, and $0.0015 on the model `priced`."""

from datetime import timedelta

import pytest

from keryx.tasks.budgets import get_account, save_account
from tests.support.machine import processes_with, script, terminal, until
from tests.support.missions import child, ended, events, outcomes, step, why


def held(hub, task):
    return until(lambda: (found := hub.get(task, wait=5))["status"] == "waiting" and found)


@pytest.mark.needs("hermes")
def test_parallel_steps_share_one_remainder_and_go_on_when_a_person_raises_it(desk, model):
    hub = desk.hub
    model.write_hermes_home(hub.hermes_home / "profiles" / "priced", model="priced")
    steps = [
        step(
            name,
            goal=script(
                [*[terminal("sleep 0.5")] * 12, {"say": "Never."}], [terminal(f"touch {name}"), {"say": "Done."}]
            ),
        )
        for name in "ab"
    ]
    fields = {"runner": "hermes", "profile": "priced", "checks": "ls a b", "budget": {"usd": 0.012}}
    mission = held(hub, desk.submit("Spend", tasks=steps, **fields))
    assert outcomes(mission) == {"a": "waiting", "b": "waiting"} and why(hub, mission)["health"] == "red"
    # Each step may have one call in flight when the limit is reached.
    assert 0.012 <= mission["cost"]["known_usd"] <= 0.012 + 2 * 0.0015
    assert len(desk.inbox()["tasks"]) == 1
    assert hub.post(mission, "budget", desk.agent, usd=1)[0] == 403
    hub.post(mission, "resume", desk.agent)
    assert [each["attempts"] for each in held(hub, mission)["tasks"]] == [1, 1]
    assert hub.post(mission, "budget", desk.first, usd=1)[1]["budget"]["usd"] == 1
    assert ended(hub, mission)["verdict"] == "verified"
    assert len({each["session_id"] for each in child(hub, mission, "a")["attempts"]}) == 1


@pytest.mark.needs("hermes")
@pytest.mark.parametrize(("budget", "cause"), [({"usd": 100}, "an unknown part"), ({"tokens": 200}, "220 tokens")])
def test_an_unpriced_model_is_stopped_by_dollars_as_by_tokens(hub, budget, cause):
    task = held(hub, hub.submit(script([terminal("sleep 1")] * 20), runner="hermes", budget=budget))
    assert cause in task["hold"]["message"] and task["attempts"][0]["status"] == "interrupted"
    hub.post(task, "cancel")


def test_a_runner_that_reports_no_cost_is_not_free(hub):
    task = hub.run("touch a", checks="test -f a", budget={"tokens": 10**9})
    assert (task["status"], task["attempts"]) == ("waiting", []) and "--allow-unknown" in task["hold"]["message"]
    assert hub.post(task, "review", opinion="pass", result=task["base"])[0] == 409
    hub.keryx("budget", task["id"], "--allow-unknown")
    assert ended(hub, task)["verdict"] == "verified"


def test_minutes_stop_a_running_attempt_and_its_files_are_kept(hub):
    task = hub.run("test -f a && touch b && exit; touch a; sleep 88.25", checks="test -f b", budget={"minutes": 0.02})
    assert (task["status"], task["hold"]["reason"], processes_with("88.25")) == ("waiting", "budget", [])
    hub.post(task, "budget", minutes=5)
    assert [each["status"] for each in ended(hub, task)["attempts"]] == ["interrupted", "completed"]


def test_a_projects_budget_counts_all_its_tasks_and_holds_new_ones(desk):
    hub, path = desk.hub, f"/v1/projects/{desk.project}/budget"
    desk.declare(settings={"projects": {desk.project: {"budget": {"minutes": 0.04}}}})
    running = [desk.submit("test -f a || { touch a; sleep 30; }", checks="test -f a") for _ in range(2)]
    assert [len(held(hub, each)["attempts"]) for each in running] == [1, 1]
    new = held(hub, desk.submit("touch a", checks="test -f a"))
    assert new["attempts"] == [] and hub.run("touch a", checks="test -f a")["verdict"] == "verified"
    assert hub.request("GET", "/v1/health", token=desk.agent)[1]["health"] == "red"
    outsider = hub.outsider("approver")
    tries = [(desk.agent, 9), (outsider, 9), (desk.first, 0.01), (desk.first, 9)]
    assert [hub.request("POST", path, {"minutes": n}, token)[0] for token, n in tries] == [403, 404, 422, 200]
    assert {ended(hub, each)["verdict"] for each in (*running, new)} == {"verified"}
    assert hub.request("GET", "/v1/health", token=desk.agent)[1] == {"health": "green", "reasons": []}


def let_a_day_pass(machine):
    with machine.store.write() as transaction:
        account = get_account(transaction, "default", "")
        save_account(transaction, "default", "", account.changed(since=account.since - timedelta(days=1)))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_renewed_budget_lets_its_tasks_go_on_and_forgets_a_raise(machine, calc, restarts):
    machine.configure(projects={"default": {"budget": {"minutes": 0.1, "per": "day"}}})
    assert machine.json("budget", "--project", "default", "--minutes", "0.11")["per"] == "day"
    silent = held(machine.start(), machine.submit("true", budget={"tokens": 1}))
    cut = held(machine, machine.submit("test -f a || { touch a; sleep 60; }", checks="test -f a"))
    assert "budget of 0.11 min, which renews at" in cut["hold"]["message"]
    mission = held(machine, machine.submit("Steps", tasks=[step("a")], checks="test -f a"))
    if restarts:
        machine.crash()
    let_a_day_pass(machine)
    assert [ended(machine.start(), each)["verdict"] for each in (cut, mission)] == ["verified"] * 2
    assert machine.get(silent)["status"] == "waiting" and not events(machine, silent, "task.released")
    assert "0.1 min a day" in machine.keryx("run", "true", "--runner", "shell", "--dry-run", cwd=calc).stdout


def test_tasks_that_a_budget_held_go_on_when_it_is_made_to_renew(machine):
    machine.configure(projects={"default": {"budget": {"minutes": 0.05}}})
    task = held(machine.start(), machine.submit("test -f a || { touch a; sleep 60; }", checks="test -f a"))
    machine.configure(projects={"default": {"budget": {"minutes": 0.05, "per": "week"}}})
    assert ended(machine, task)["verdict"] == "verified"
