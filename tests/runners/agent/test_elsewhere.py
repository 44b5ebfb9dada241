"""A conversation on a satellite, and one that outlives its hub."""

import pytest

from tests.support.agents import HAS_FIX, Steps, agents, calls_of, held, install_agents, reply, requests_with, say
from tests.support.machine import FIX, processes_with, script, statuses, until

pytestmark = pytest.mark.needs("sandbox")


@pytest.mark.needs("codex")
def test_codex_on_a_satellite_asks_the_hub_and_is_continued_there(desk, fleet, hub, calc, model, mark):
    desk.declare(settings={"workspaces": [str(calc)], "runners": {"codex": {"program": "/nowhere/codex"}}})
    install_agents(fleet.make("far", "member"), model).launch("--hub", hub.address["url"]).connected()
    steps = Steps("codex")
    goal = script([steps.run("rm -rf old"), steps.run("git push"), steps.deploy(mark), say()])
    task = desk.submit(goal, calc, runner="codex", checks=[HAS_FIX], max_attempts=1)
    for decision in ("reject", "accept"):
        desk.decide(held(desk, task), decision)
    assert (desk.ended(task)["attempts"][0]["denied"], desk.runs) == (["git push"], [{"version": mark}])

    task = hub.settled(reply(hub, task, steps.run(FIX), say("Fixed it.")))
    assert (task["verdict"], [each["satellite"] for each in task["attempts"]]) == ("verified", ["far", "far"])
    assert "Denied by Keryx" in requests_with(model, mark)[-1] and "Fixed it." in requests_with(model, mark)[-1]
    assert ([each["command"] for each in calls_of(hub, task, 2)], task["cost"]["tokens"]) == ([FIX], 660)


@pytest.mark.parametrize("agent", agents("codex", "claude"))
def test_a_conversation_goes_on_after_the_hub_is_killed(hub, calc, model, mark, agent):
    steps = Steps(agent)
    first = [
        steps.run(f"{FIX}; echo $((6 * 7))th"),
        steps.run(f"test $KERYX_ATTEMPT = 2 || sleep {mark}"),
        say() | {"sleep": 3},
    ]
    task = hub.submit(script(first, [say()]), calc, runner=agent, checks=[HAS_FIX])
    until(lambda: processes_with(mark))
    hub.crash()
    task = hub.start().settled(task)
    assert (task["verdict"], statuses(task)) == ("verified", ["interrupted", "completed"]), task["error"]
    assert not processes_with(mark)
    assert all(text in requests_with(model, mark)[-1] for text in ("42th", "cut short"))
