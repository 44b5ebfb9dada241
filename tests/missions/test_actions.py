"""Steps with side effects, their compensation, and crashes between steps."""

import subprocess

import pytest

from keryx.db.journal import events_after
from keryx.tasks.queries import get_task
from tests.support.gate import VERSION, Desk
from tests.support.machine import FIX, KERYX, kinds, until
from tests.support.missions import child, ended, events, outcomes, step, why

ALLOW = "permit (principal, action, resource);"
ASK_FOR = 'permit (principal, action == Action::"shop.deploy", resource) '
ASK_FOR += 'unless { context.parameters.version like "%s" };'


def act(name, needs=(), **fields):
    undo = {"action": "shop.deploy", "parameters": {"version": f"undo {name}"}}
    return {
        "id": name,
        "needs": list(needs),
        "action": "shop.deploy",
        "parameters": {"version": name},
        "compensation": undo,
        **fields,
    }


def versions(desk):
    return [run["version"] for run in desk.runs]


def test_an_action_takes_typed_inputs_waits_for_a_yes_and_hands_its_output_on(desk):
    schema = {**VERSION, "properties": VERSION["properties"] | {"count": {"type": "integer"}}}
    desk.declare("cat >> $LOG; echo deployed-7", parameters=schema)
    ship = {"id": "ship", "tool": "action_shop_deploy", "parameters": {"count": "3"}, "inputs": {"version": "a"}}
    steps = [
        step("a", goal="touch a; echo 1.10"),
        ship,
        step("b", goal='echo "$FOLLOW_UP" > b', inputs={"out": "ship"}),
    ]
    mission = desk.submit("Ship", tasks=steps, checks="grep deployed-7 b")
    [action] = desk.waiting()
    assert (desk.hub.get(mission)["waiting_for"], desk.runs) == ([action["id"]], [])
    assert desk.hub.post(child(desk.hub, mission, "ship"), "acceptance", desk.first)[0] == 409
    desk.decide(action)
    assert ended(desk.hub, mission)["verdict"] == "verified" and desk.runs == [{"count": 3, "version": "1.10"}]


def test_a_failed_mission_is_undone_through_the_gate_latest_first(desk):
    desk.policy(ASK_FOR % "undo two")
    steps = [act("one"), act("two", ["one"]), step("bad", ["two"], "true", max_attempts=1), act("three", ["bad"])]
    mission = desk.submit("Undo", tasks=steps)
    [action] = desk.waiting()
    assert (versions(desk), desk.hub.get(mission)["status"]) == (["one", "two"], "waiting")
    desk.decide(action)
    mission = ended(desk.hub, mission)
    assert versions(desk) == ["one", "two", "undo two", "undo one"]
    assert (mission["verdict"], kinds(mission)) == ("refuted", ["step_refuted", "undone", "undone"])
    assert "undo its actions" in desk.hub.post(mission, "retry")[1]["error"]["message"]


def test_undoing_stops_at_a_refusal_and_a_retry_withdraws_what_waits(desk):
    desk.policy(ASK_FOR % "undo*")
    third_time = step("bad", ["two"], "test $KERYX_ATTEMPT = 3 && touch bad", max_attempts=1)
    mission = desk.submit("Undo", tasks=[act("one"), act("two", ["one"]), third_time], checks="test -f bad")
    desk.decide(desk.waiting()[0], "reject")
    assert "`two`, `one`" in ended(desk.hub, mission)["failure"]["cause"]
    desk.hub.post(mission, "retry")
    [action] = desk.waiting()
    desk.hub.post(mission, "retry")
    assert (ended(desk.hub, mission)["verdict"], desk.get(action)["status"]) == ("verified", "cancelled")
    assert versions(desk) == ["one", "two"]


def test_a_mission_that_is_bound_to_fail_asks_for_nothing_more_and_shadow_mode_undoes_nothing(desk):
    desk.policy(ALLOW)
    steps = [act("one"), step("bad", ["one"], "exit 1"), step("slow", goal="sleep 3; touch slow"), act("two", ["slow"])]
    mission = ended(desk.hub, desk.submit("Doomed", tasks=steps, recovery="shadow"))
    assert (mission["status"], outcomes(mission)["two"], versions(desk)) == ("failed", "draft", ["one"])
    assert [each["data"] for each in events(desk.hub, mission, "recovery.*")] == [
        {"would": "compensate", "step": "one"}
    ]


def test_an_action_with_an_unknown_outcome_waits_for_a_person_and_a_failed_one_is_retried_only_by_name(desk):
    desk.declare("cat >> $LOG; kill -9 $$")
    desk.policy(ALLOW)
    mission = desk.submit("Unknown", tasks=[act("one")])
    [action] = desk.waiting()
    assert (why(desk.hub, mission)["health"], why(desk.hub, mission)["reasons"][0]["kind"]) == ("red", "ambiguous")
    assert desk.hub.post(mission, "retry", step="one")[0] == 409
    desk.send(action, "settlement", desk.first, outcome="failed")
    assert ended(desk.hub, mission)["status"] == "failed"
    assert (desk.hub.post(mission, "retry")[0], versions(desk)) == (409, ["one"])
    desk.declare()
    desk.policy(ALLOW)
    desk.hub.post(mission, "retry", step="one")
    assert (ended(desk.hub, mission)["status"], versions(desk)) == ("finished", ["one", "one"])


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize(
    ("fix", "shipped"),
    [({}, True), ({"goal": "touch fix"}, False), ({"runner": "host"}, False), ({"may_change": "tests/"}, True)],
    ids=["fixed", "not fixed", "unsandboxed", "a step's own setting does not count"],
)
def test_a_step_ships_only_what_the_hubs_own_checks_verify(desk, calc, fix, shipped):
    named = {"shop": {"workspace": str(calc), "checks": "grep -q 'a + b' calc.py"}}
    desk.declare("cp $KERYX_SNAPSHOT/calc.py $LOG", settings={"checks": named, "workspaces": [str(calc)]})
    desk.policy(f'{ALLOW} forbid (principal, action, resource) unless {{ context.receipt.checks.contains("shop") }};')
    steps = [step("fix", goal=f"{FIX}; touch fix") | fix, act("ship", ["fix"], receipt=True)]
    mission = ended(desk.hub, desk.submit("Fix and ship", calc, tasks=steps))
    assert (mission["status"] == "finished", desk.log.exists() and "a + b" in desk.log.read_text()) == (
        shipped,
        shipped,
    )


def test_kill_9_at_every_boundary_loses_and_repeats_no_step(machine, tmp_path):
    desk = Desk(machine.start(), tmp_path)
    desk.policy(ALLOW)
    steps = [{"id": "go", "kind": "approval"}, step("a", ["go"], "touch a"), step("b", ["a"]), step("c", ["a"])]
    steps += [act("ship", ["b", "c"]), step("d", ["ship"], "ls b c > d")]
    mission = machine.settled(desk.submit("Crashes", tasks=steps, checks="test -s d"))
    go = child(machine, mission, "go")
    machine.post(mission, "pause")
    machine.post(go, "review", opinion="pass", result=go["result"])
    machine.post(mission, "resume")
    machine.crash()

    def boundaries():
        with machine.store.read() as reader:
            if get_task(reader, mission["id"]).status in ("finished", "failed"):
                return 99
            return len(events_after(reader, 0, None, mission_id=mission["id"], kinds=["step.done"]))

    kills = 0
    while (seen := boundaries()) < 99:
        with subprocess.Popen([KERYX, "serve", "--port", "0"], env=machine.env) as hub:
            try:
                until(lambda: boundaries() > seen or hub.poll() is not None, pause=0.002)
                assert hub.poll() is None
            finally:
                hub.kill()
        kills += 1
    mission = machine.start().get(mission)
    assert (mission["verdict"], versions(desk), len(mission["tasks"])) == ("verified", ["ship"], 6) and kills >= 5
    for name in "abcd":
        assert [each["status"] for each in child(machine, mission, name)["attempts"]].count("completed") == 1
    assert machine.json("journal verify")["valid"]


def test_an_action_that_awaits_a_review_ships_the_result_as_it_is_after_a_reply(desk):
    desk.declare("cp $KERYX_SNAPSHOT/a $LOG")
    desk.policy(ALLOW)
    hub, steps = desk.hub, [step("a", goal="echo $KERYX_ATTEMPT > a"), act("ship", ["a"], receipt=True)]
    mission = hub.settled(desk.submit("Stale", tasks=steps, checks={"kind": "review", "by": "person"}))
    stale = child(hub, mission, "ship")
    hub.post(child(hub, mission, "a"), "reply", message="Again.")
    fresh = child(hub, hub.settled(mission), "ship")
    assert [hub.post(each, "review", opinion="pass", result=each["result"])[0] for each in (stale, fresh)] == [409, 200]
    assert hub.settled(mission)["status"] == "waiting" and desk.runs == [2]


def test_no_replan_puts_new_work_between_an_approval_and_its_action(desk):
    desk.policy(ALLOW)
    steps = [step("a"), {"id": "ok", "kind": "approval", "needs": "a"}, act("ship", ["ok"], receipt=True)]
    mission = desk.hub.settled(desk.submit("true", tasks=steps, checks="test -f b", replan=True))
    approval = child(desk.hub, mission, "ok")
    desk.hub.post(approval, "review", opinion="pass", result=approval["result"])
    assert (ended(desk.hub, mission)["attempts"], desk.runs) == ([], [])
    assert "has been reviewed" in desk.hub.post(mission, "replan")[1]["error"]["message"]


def test_a_cancel_lets_a_running_action_end_and_says_what_stays_done(desk):
    desk.declare("cat >> $LOG; sleep 1")
    desk.policy(ALLOW)
    mission = desk.submit("Cancel", tasks=[act("one"), act("two", ["one"])])
    until(lambda: desk.runs)
    assert kinds(desk.hub.post(mission, "cancel")[1]) == ["not_undone"]
    assert ended(desk.hub, child(desk.hub, mission, "one"))["status"] == "finished" and versions(desk) == ["one"]


def test_a_pause_holds_the_next_compensation(desk):
    desk.policy(ASK_FOR % "undo two")
    mission = desk.submit("Pause", tasks=[act("one"), act("two", ["one"]), step("bad", ["two"], "exit 1")])
    [action] = desk.waiting()
    desk.hub.post(mission, "pause")
    desk.decide(action)
    until(lambda: desk.hub.get(mission)["hold"])
    assert versions(desk) == ["one", "two", "undo two"]
    desk.hub.post(mission, "resume")
    assert (ended(desk.hub, mission)["status"], versions(desk)[3:]) == ("failed", ["undo one"])
