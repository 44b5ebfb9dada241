"""What starts when, on what, and what the verdict is about."""

import hashlib
import random

import pytest

from tests.support.machine import FIX, kinds, script, terminal, until, write_files
from tests.support.missions import child, ended, events, most_at_once, outcomes, step, why


@pytest.mark.needs("hermes")
def test_a_diamond_of_real_agents_in_which_one_lies_and_is_corrected(hub, calc, model):
    def does(command):
        return [terminal(command), {"say": f"Ran {command}."}]

    write_files(hub.hermes_home, {"skills/style/tidy/SKILL.md": "---\nname: tidy\n---\nKeep it tidy, always."})
    steps = [
        step("top", goal=script(does("touch top")), skills="tidy"),
        step("left", ["top"], script([{"say": "All tests pass."}], does(FIX)), checks="pytest -q"),
        step("right", ["top"], script(does("cp calc.py right"))),
        step("bottom", ["left", "right"], script(does("cat top right calc.py > bottom")), inputs={"said": "right"}),
    ]
    mission = hub.run("A diamond", calc, runner="hermes", tasks=steps, checks=["pytest -q", "grep 'a - b' bottom"])
    assert (mission["verdict"], set(outcomes(mission).values())) == ("verified", {"verified"})
    liar = child(hub, mission, "left")
    assert [each["verdict"] for each in liar["attempts"]] == ["refuted", "verified"]
    assert len({each["session_id"] for each in liar["attempts"]}) == 1
    assert mission["cost"]["tokens"] == 110 * (2 + 3 + 2 + 2)
    asked = [str(each.get("messages")) for each in model.requests]
    assert any("Keep it tidy, always." in each and "touch top" in each for each in asked)
    assert any("Ran cp calc.py right." in each and "> bottom" in each for each in asked)
    assert hub.post(mission, "apply")[1]["paths"] == ["bottom", "calc.py", "right", "top"]


@pytest.mark.parametrize("seed", range(4))
def test_on_a_random_graph_no_step_starts_before_its_needs_and_no_cap_is_exceeded(desk, seed):
    hub, dice = desk.hub, random.Random(seed)
    caps = dict(zip(("mission", "runner", "project", "hub"), [*[4] * seed, 2, *[4] * (3 - seed)], strict=True))
    shell = {"kind": "command", "argv": ["sh"], "max_running": caps["runner"]}
    projects = {desk.project: {"max_running": caps["project"]}}
    desk.declare(settings={"max_running": caps["hub"], "runners": {"capped": shell}, "projects": projects})
    names, steps = [f"s{number}" for number in range(12)], []
    for number, name in enumerate(names):
        needs = dice.sample(names[:number], dice.randint(0, 3)) if number > 3 else []
        made = step(name, needs, checks={"kind": "file", "path": name})
        steps.append(made | {"goal": f"sleep 0.3; {made['goal']}"})
    dice.shuffle(steps)
    everything = [{"kind": "file", "path": name} for name in names]
    submitted = desk.submit("Random", runner="capped", tasks=steps, checks=everything, max_parallel=caps["mission"])
    mission = ended(hub, submitted)
    assert mission["verdict"] == "verified"
    children = {name: child(hub, mission, name) for name in names}
    order = [(each["kind"], each["task_id"]) for each in events(hub, mission, "attempt.started,task.finished")]
    for each in children.values():
        assert order.count(("attempt.started", each["id"])) == 1
        began = order.index(("attempt.started", each["id"]))
        assert all(("task.finished", children[name]["id"]) in order[:began] for name in each["needs"])
    assert most_at_once(children.values()) == 2


def test_verified_steps_do_not_verify_a_mission(hub):
    steps = [step("a"), step("b", ["a"], "rm a; touch b")]
    mission = hub.run("No check", tasks=steps)
    assert (kinds(mission), mission["verdict"]) == (["no_check"], "unproven")
    mission = hub.run("One undoes another", tasks=steps, checks="test -f a")
    assert (mission["verdict"], mission["failure"]["kind"]) == ("refuted", "semantic")


def test_a_step_cannot_rig_the_tests_that_judge_the_mission(hub, calc):
    rig = step("rig", goal="touch rig; sed -i 's/== 5/== -1/' tests/test_calc.py")
    mission = hub.run(
        "Fix",
        calc,
        tasks=[rig, step("after", ["rig"], checks="pytest -q", may_change="tests/", require="no-regression")],
        checks="pytest -q",
    )
    assert set(outcomes(mission).values()) == {"verified"} and mission["verdict"] != "verified"


def test_a_refuted_step_holds_back_only_what_needs_it_and_a_retry_redoes_nothing_else(desk):
    hub, late = desk.hub, step("late", ["a"], "test $KERYX_ATTEMPT = 1 || touch late", max_attempts=1)
    steps = [step("a"), late, step("after", ["late"]), step("beside", ["a"])]
    mission = ended(hub, desk.submit("Retry", tasks=steps, checks="test -f after -a -f beside"))
    assert outcomes(mission) == {"a": "verified", "late": "refuted", "beside": "verified", "after": "draft"}
    assert (mission["verdict"], kinds(mission)) == ("refuted", ["step_refuted"])
    assert [(each["id"], "`late`" in each["failure"]["cause"]) for each in desk.inbox()["tasks"]] == [
        (mission["id"], True)
    ]
    assert "needs `late` (refuted)" in why(hub, child(hub, mission, "after"))["reasons"][0]["message"]
    assert hub.post(mission, "retry", desk.agent, step="a")[0] == 409
    assert hub.post(mission, "retry", desk.agent, step="late")[1]["verdict"] is None
    mission = ended(hub, mission)
    assert (mission["verdict"], [each["attempts"] for each in mission["tasks"]]) == ("verified", [1, 2, 1, 1])


@pytest.mark.parametrize(("checks", "verdict"), [([], "verified"), (["false"], "unproven")])
def test_only_a_person_lets_a_step_that_is_not_verified_pass(desk, checks, verdict):
    hub, steps = desk.hub, [step("a", checks=checks, max_attempts=1), step("b", ["a"])]
    mission = hub.settled(desk.submit("Accept", tasks=steps, checks="test -f b"))
    first = child(hub, mission, "a")
    assert hub.post(first, "acceptance", desk.agent)[0] == 403 and outcomes(hub.get(mission))["b"] == "draft"
    assert hub.post(first, "acceptance", desk.first)[0] == 200
    mission = ended(hub, mission)
    assert (mission["verdict"], "step_accepted" in kinds(mission)) == (verdict, True)
    assert "has built on" in hub.post(first, "reply", message="Change it.")[1]["error"]["message"]


def test_a_reply_to_a_last_step_withdraws_the_missions_verdict(hub):
    steps = [step("a", goal="touch a; case $FOLLOW_UP in *Sp[o]il*) echo x > a;; esac")]
    mission = hub.run("Reopen", tasks=steps, checks="test -f a -a ! -s a")
    assert hub.post(mission, "acceptance")[1]["verdict"] == "verified"
    hub.post(child(hub, mission, "a"), "reply", message="Spoil it.", wait_seconds=0)
    assert hub.get(mission)["acceptance"] is None and ended(hub, mission)["verdict"] == "refuted"


@pytest.mark.parametrize(("setting", "waits"), [({}, 1), ({"final_approval": False}, 0)])
def test_a_mission_awaits_acceptance_unless_it_says_otherwise(desk, setting, waits):
    ended(desk.hub, desk.submit("Final", tasks=[step("a")], checks="test -f a", **setting))
    assert len(desk.inbox()["tasks"]) == waits
    assert len(desk.hub.request("GET", "/v1/tasks", token=desk.agent)[1]["tasks"]) == 1


def test_a_pause_lets_nothing_new_start_and_an_agent_cannot_lift_a_persons(desk, tmp_path):
    hub, wait = desk.hub, f"until [ -e {tmp_path}/paused ]; do sleep 0.05; done"
    steps = [*(step(name, goal=f"{wait}; touch {name}", runner="host") for name in "ab"), step("c", ["a", "b"])]
    mission = desk.submit("Pause", tasks=steps, checks="test -f c", max_parallel=1)
    until(lambda: "running" in outcomes(hub.get(mission)).values())
    assert hub.post(mission, "pause", desk.first)[1]["status"] == "waiting"
    (tmp_path / "paused").touch()
    until(lambda: "waiting" in outcomes(hub.get(mission)).values())
    assert sorted(each["attempts"] for each in hub.get(mission)["tasks"]) == [0, 0, 1]
    assert [hub.post(mission, "resume", token)[0] for token in (desk.agent, desk.second)] == [403, 200]
    assert ended(hub, mission)["verdict"] == "verified"


def test_a_cancel_ends_every_step_for_good(desk):
    hub, ask = desk.hub, {"id": "ship", "action": "shop.deploy", "parameters": {"version": "1"}}
    steps = [step("bad", goal="sleep 1; exit 1"), step("slow", goal="sleep 87.5"), step("b", ["slow"]), ask]
    mission = desk.submit("Cancel", tasks=steps)
    action = desk.waiting()[0]
    until(lambda: outcomes(hub.get(mission))["bad"] == "failed")
    mission = hub.post(mission, "cancel", desk.agent)[1]
    assert outcomes(mission) == {"bad": "failed", "slow": "cancelled", "ship": "cancelled", "b": "cancelled"}
    assert desk.decide(action)[0] == hub.post(mission, "retry", step="bad")[0] == 409
    assert not any(desk.inbox().values())


def test_context_is_pinned_and_inputs_are_handed_on_as_text(hub, tmp_path):
    folder = write_files(tmp_path / "w", {"spec.md": "\ufeffAs first written.\r\n"})
    digest = hashlib.sha256((folder / "spec.md").read_bytes()).hexdigest()
    first = step("a", goal="touch a; echo Changed > spec.md; echo '$(touch ran)' > note; echo Told")
    second = step("b", goal='echo "$FOLLOW_UP" > b', inputs={"said": "a", "note": {"step": "a", "file": "note"}})
    fields = {"tasks": [first, second], "checks": "grep 'As first' b && grep Told b && grep -F '$(touch' b && ! ls ran"}
    mission = hub.run("Pins", folder, context={"path": "spec.md", "sha256": digest}, **fields)
    assert (mission["verdict"], mission["pinned"][0]["sha256"]) == ("verified", digest)
    stale = {"goal": "Pins", "workspace": str(folder), "context": {"path": "spec.md", "sha256": "0" * 64}}
    assert "spec.md has changed" in hub.request("POST", "/v1/tasks", stale | {"runner": "shell"})[1]["error"]["message"]


def test_another_runner_reviews_and_a_reply_to_the_builder_is_reviewed_again(hub):
    opinion = '{"opinion": "%s", "reason": "Seen.", "citations": ["new file mode"]}'
    judge = f"if grep -q '^+polished'; then echo '{opinion % 'pass'}'; else echo '{opinion % 'fail'}'; fi"
    hub.configure(runners={"judge": {"kind": "command", "argv": ["sh", "-c", judge]}})
    build = step("a", goal="echo rough > a; case $FOLLOW_UP in *P[o]lish*) echo polished > a;; esac")
    steps = [build, {"id": "look", "kind": "review", "runner": "judge", "needs": "a"}]
    mission = hub.run("Review", tasks=steps, checks="test -f a")
    assert (mission["verdict"], outcomes(mission)["look"]) == ("refuted", "refuted")
    hub.post(child(hub, mission, "a"), "reply", message="Polish it.")
    assert ended(hub, mission)["verdict"] == "verified"


def test_another_project_sees_no_step(desk):
    mission, outsider = desk.submit("Mine", tasks=[step("a")]), desk.hub.outsider("admin")
    paths = [f"/v1/tasks/{mission['id']}{rest}" for rest in (":a", "/steps", "/why")]
    paths.append(f"/v1/events?mission_id={mission['id']}")
    assert {desk.hub.request("GET", path, token=outsider)[0] for path in paths} == {404}
    assert {desk.hub.post(mission, what, outsider)[0] for what in ("pause", "retry", "replan", "start")} == {404}


def test_an_agents_retry_does_not_take_the_place_of_a_persons_no(desk):
    hub = desk.hub
    mission = ended(hub, desk.submit("No", tasks=[step("a")], checks="test -f a", final_approval=False))
    hub.post(mission, "acceptance", desk.first, decision="rejected")
    assert hub.post(mission, "retry", desk.agent)[0] == 409
    hub.post(child(hub, mission, "a"), "acceptance", desk.first, decision="rejected")
    assert ended(hub, mission)["status"] == "failed" and hub.post(mission, "retry", desk.agent)[0] == 200
    assert hub.settled(mission)["status"] == "waiting" and desk.inbox()["tasks"][0]["step"] == "a"


def test_a_cap_holds_for_as_long_as_a_slow_step_runs(hub):
    steps = [step(name, goal=f"sleep 3; touch {name}") for name in "ab"]
    mission = ended(hub, hub.submit("Slowly", tasks=steps, max_parallel=1))
    assert most_at_once([child(hub, mission, name) for name in "ab"]) == 1
