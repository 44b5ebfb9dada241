"""Drafts and replans. The runner `planner` answers with the files plan-1, plan-2 of the workspace."""

import json

import pytest

from tests.support.machine import FIX, script, write_files
from tests.support.missions import child, ended, events, outcomes, step


def fenced(**plan):
    return f"Here it is:\n```yaml\n{json.dumps(plan)}\n```\n"


def planning(*answers):
    """A goal for `shell`, which as a mission's own runner is only ever asked to plan."""
    cases = "".join(f"{number}) cat <<'END'\n{answer.strip()}\nEND\n;; " for number, answer in enumerate(answers, 1))
    return f"case $KERYX_ATTEMPT in {cases}esac"


@pytest.mark.needs("hermes")
def test_a_draft_is_corrected_changes_nothing_and_waits_to_be_started(hub, calc):
    steps = [step("fix", goal=f"{FIX}; touch fix", runner="shell")]
    looping = [step("a", ["b"]), step("b", ["a"])]
    turns = [{"say": fenced(tasks=looping)}], [{"say": fenced(tasks=steps, checks=["test -f fix"])}]
    draft = hub.json("plan", script(*turns), "--check", "grep -q 'a + b' calc.py", cwd=calc)
    assert (draft["status"], outcomes(draft), len(draft["attempts"])) == ("draft", {"fix": "draft"}, 2)
    write_files(calc, {"later.txt": ""})
    (calc.parent / "edited.yaml").write_text(hub.evidence(draft, "plan"))
    assert len(hub.json("run", "--file", calc.parent / "edited.yaml", "--dry-run")["checks"]) == 2
    mission = hub.json("start", draft["id"])
    assert (mission["verdict"], len(mission["checks"]), mission["cost"]["tokens"]) == ("verified", 2, 220)
    assert mission["base"] != draft["base"] and hub.post(mission, "start")[0] == 409


def test_a_planner_that_gives_no_plan_fails_with_the_cause(hub):
    task = hub.request("POST", "/v1/plans", {"goal": "echo I cannot.", "runner": "shell", "max_attempts": 2})[1]
    assert (task["status"], len(task["attempts"])) == ("failed", 2) and "no usable plan" in task["error"]
    assert task["failure"]["kind"] == "semantic"


def test_one_replan_adds_steps_before_the_refuted_one(hub):
    stuck = step("b", ["a"], "test -f tool && touch b; true", max_attempts=1)
    goal = planning(fenced(tasks=[{"id": "tool", "goal": "test -f a && touch tool", "checks": ["test -f tool"]}]))
    mission = hub.run(goal, tasks=[step("a"), stuck], checks="test -f b", replan=True)
    assert (mission["verdict"], [(each["id"], each["attempts"]) for each in mission["tasks"]]) == (
        "verified",
        [("a", 1), ("b", 2), ("tool", 1)],
    )


def test_a_replan_cannot_weaken_a_check_and_there_is_no_second(hub, calc):
    rig = {"id": "rig", "goal": "sed -i 's/== 5/== -1/' tests/test_calc.py; touch rig", "checks": ["test -f rig"]}
    tries = [fenced(tasks=[rig], checks=["true"]), fenced(tasks=[rig | {"may_change": "tests/"}]), fenced(tasks=[rig])]
    steps = [step("fix", goal="true", checks="pytest -q", max_attempts=1)]
    mission = hub.run(planning(*tries), calc, tasks=steps, checks="pytest -q")
    assert (mission["verdict"], mission["attempts"]) == ("refuted", [])
    hub.post(mission, "replan")
    mission = hub.settled(mission)
    assert (len(mission["attempts"]), outcomes(mission)["rig"]) == (3, "verified")
    assert child(hub, mission, "fix")["verdict"] != "verified" and mission["verdict"] != "verified"
    hub.post(child(hub, mission, "fix"), "acceptance", decision="rejected")
    hub.post(child(hub, ended(hub, mission), "rig"), "reply", message="Again.")
    assert outcomes(hub.settled(mission))["fix"] == "unproven"
    assert "its one replan" in hub.post(mission, "replan")[1]["error"]["message"]


def test_the_missions_own_checks_get_a_replan_too(hub):
    mission = hub.run(
        planning(fenced(tasks=[step("b") | {"checks": ["ls a b"]}])), tasks=[step("a")], checks="test -f b", replan=True
    )
    assert (mission["verdict"], mission["tasks"][1]["needs"]) == ("verified", ["a"])


@pytest.mark.parametrize(
    ("goal", "settings", "attempts", "shadowed"),
    [("true", {"recovery": "shadow"}, 0, 1), ("exit 77", {}, 0, 0), ("true", {}, 1, 0)],
    ids=["in shadow mode", "for a failure that is not the work's", "when the planner fails"],
)
def test_a_mission_ends_as_it_would_have(hub, goal, settings, attempts, shadowed):
    steps = [step("a", goal=goal, max_attempts=1)]
    mission = ended(hub, hub.submit("exit 1", tasks=steps, replan=True, **settings))
    assert (len(mission["attempts"]), len(events(hub, mission, "recovery.shadowed"))) == (attempts, shadowed)
    assert "`a`" in mission["failure"]["cause"]
