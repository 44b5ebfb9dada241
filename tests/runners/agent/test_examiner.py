"""Real agents as worker and examiner, side by side."""

import json

import pytest

from tests.support.agents import Steps, requests_with, say
from tests.support.exams import EXAM, GOAL, PROJECT, WHOLE, evidence, report, solution, write
from tests.support.machine import repository, script

MISREAD = "text.lower().replace(' ', '_')"


@pytest.mark.needs("claude", "codex")
def test_a_misread_goal_is_corrected_though_neither_agent_sees_the_others_work(hub, model, tmp_path):
    worker, examiner = Steps("claude"), Steps("codex")
    work = script([worker.run(solution(MISREAD)), say()], [worker.run(solution(WHOLE)), say()])
    exam = [examiner.run(f"sleep 1; ls tests; {write('tests/test_exam.py', EXAM)}"), say(report())]
    project = repository(tmp_path / "project", PROJECT)
    goal = f"{GOAL}\n{work}\nEXAMINE {json.dumps(exam)}"
    task = hub.run(goal, project, runner="claude", examiner="codex", checks=["pytest -q"])
    assert [each["verdict"] for each in task["attempts"]] == ["unproven", "verified"], task
    assert evidence(task) == {"It lowers": "test", "It joins": "test"}
    assert task["attempts"][0]["session_id"] == task["attempts"][1]["session_id"]
    assert requests_with(model, "'one_two' == 'one-two'")
    examiners = hub.get({"id": task["exam"]["task_id"]})
    assert "test_slug.py" in (log := hub.evidence(examiners, "log")) and "test_own.py" not in log
    assert task["cost"]["tokens"] == examiners["cost"]["tokens"] + sum(
        each["cost"]["tokens"] for each in task["attempts"]
    )
