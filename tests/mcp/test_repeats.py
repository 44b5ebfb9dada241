"""A client that sends every call twice."""

import pytest

from tests.mcp.test_tools import connected
from tests.missions.test_planner import fenced, planning
from tests.support.machine import until
from tests.support.mcp_wire import LATEST, TASKS, Wire, twice_at_once
from tests.support.missions import step

NOW = {"wait_seconds": 0}


@pytest.fixture
def wire(desk):
    desk.declare(settings={"satellite": {"runner": "shell"}})
    wire = Wire(desk.hub, desk.agent)
    wire.path = "/mcp?toolsets=tasks,missions,hermes-satellite"
    yield wire
    for task in tasks_of(desk):
        desk.hub.post(task, "cancel")


def tasks_of(desk):
    return desk.hub.request("GET", "/v1/tasks", token=desk.first)[1]["tasks"]


def call(wire, name, **arguments):
    return wire.ask("tools/call", name=name, arguments=arguments)["structuredContent"]


def once(wire, name, key="id", **arguments):
    first, second = twice_at_once(wire, name, **arguments)
    assert (first[key], bool(first.get("repeated")), second["repeated"]) == (second[key], False, True)
    return first


def test_the_same_request_is_one_task_until_that_has_ended(desk, wire, mark):
    asked = {"goal": f"sleep {mark}", "runner": "shell", **NOW}
    task = once(wire, "task_run", **asked)
    later = call(wire, "task_run", **asked | {"wait_seconds": 0.1})
    assert (later["id"], later["repeated"], len(tasks_of(desk))) == (task["id"], True, 1)
    handle = Wire(desk.hub, desk.agent, LATEST, TASKS).ask("tools/call", name="task_run", arguments=asked)
    assert handle["taskId"] == task["id"] and "repeats" in handle["statusMessage"]
    assert not call(wire, "task_cancel", task_id=task["id"])["repeated"]
    assert once(wire, "task_run", **asked)["id"] != task["id"]


def test_another_key_caller_request_or_door_makes_another_task(desk, wire, mark):
    asked = {"goal": f"sleep {mark}", "runner": "shell", **NOW}
    made = [once(wire, "task_run", **asked, idempotency_key=key) for key in (None, "a", "b")]
    made += [call(Wire(desk.hub, desk.hub.token("other", "agent", desk.project)), "task_run", **asked)]
    made += [call(wire, "task_run", **asked, max_attempts=1), once(wire, "task_plan", **asked)]
    made += [desk.submit(asked["goal"]) for _ in range(2)]
    assert len({each["id"] for each in made}) == len(tasks_of(desk)) == 8


def test_two_sessions_over_stdio_make_one_task(hub, mark):
    asked = {"goal": f"sleep {mark}", "runner": "shell", "wait_seconds": 0.1}

    async def ignore(*_):
        pass

    async def work(client):
        return (await client.call_tool("task_run", asked, progress_callback=ignore)).structured_content

    first, second = connected(hub, "stdio", work), connected(hub, "stdio", work)
    hub.post(first, "cancel")
    assert (second["id"], first["repeated"], second["repeated"]) == (first["id"], False, True)


def test_a_reply_is_given_once_and_the_same_answer_to_the_next_question_counts(desk, wire):
    task = desk.hub.settled(desk.submit("sleep 1; echo 'Should I delete the next one?'"))
    for number in (2, 3):
        once(wire, "task_reply", task_id=task["id"], message="Yes.", **NOW)
        task = desk.hub.settled(task)
        assert (task["hold"]["reason"], len(task["attempts"]), task["unread_replies"]) == ("question", number, [])


def test_replies_to_a_running_agent_are_each_kept_once(desk, wire, mark):
    task = desk.submit(f"sleep {mark}")
    until(lambda: desk.hub.get(task)["status"] == "running")
    for message in "ABAB":
        call(wire, "task_reply", task_id=task["id"], message=message, **NOW)
    assert desk.hub.get(task)["unread_replies"] == ["A", "B"]


def test_a_resume_after_a_pause_leaves_the_agents_question_open(desk, wire):
    task = desk.hub.settled(desk.submit("echo 'Which one?'"))
    for _ in range(2):
        twice_at_once(wire, "task_pause", task_id=task["id"])
        once(wire, "task_resume", task_id=task["id"])
        assert ((found := desk.hub.get(task))["paused"], found["hold"]["reason"]) == (None, "question")


def test_a_retry_runs_once_and_can_be_asked_for_again_when_it_has_failed(desk, wire):
    mission = desk.ended(desk.submit("Fail", tasks=[step("a", goal="sleep 1; true", max_attempts=1)]))
    for attempts in (2, 3):
        once(wire, "task_retry", task_id=mission["id"])
        assert desk.ended(mission)["tasks"][0]["attempts"] == attempts


def test_a_draft_is_started_once(desk, wire, mark):
    goal = planning(fenced(tasks=[step("a", goal=f"sleep {mark}")]))
    draft = once(wire, "task_plan", goal=goal, runner="shell")
    assert draft["status"] == "draft", draft["error"]
    assert once(wire, "task_start", task_id=draft["id"])["total_steps"] == 1


def test_a_satellite_clients_prompt_and_follow_up_each_run_once(desk, wire):
    task = {"id": once(wire, "hermes_submit", "task_id", prompt="sleep 1")["task_id"]}
    desk.ended(task)
    assert once(wire, "hermes_respond", "task_id", task_id=task["id"], prompt="Again")["task_id"] != task["id"]
    assert (len(desk.ended(task)["attempts"]), len(tasks_of(desk))) == (2, 1)
