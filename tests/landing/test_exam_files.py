"""An exam that passed can be committed with the work."""

import shlex

from tests.support.exams import EXAM, PROJECT, WHOLE, report, solution, write
from tests.support.landing import land, project_in, shown, status
from tests.support.machine import git


def test_only_the_files_whose_tests_count_are_landed_and_that_tree_is_judged(hub, tmp_path):
    project = project_in(tmp_path / "project", PROJECT)
    wrong = "from slug import slug\n\n\ndef test_wrong():\n    assert slug('A') == 'z'\n"
    script = (
        f"{write('tests/test_exam.py', EXAM)}; {write('tests/test_wrong.py', wrong)}; printf %s {shlex.quote(report())}"
    )
    hub.configure(runners={"tester": {"kind": "command", "argv": ["sh", "-c", script]}})
    task = hub.run(solution(WHOLE), project, checks=["pytest -q"], examiner="tester", max_attempts=1)
    hub.post(task, "recheck", strike=["test_wrong"])
    landing = land(hub, hub.settled(task), with_exam=True)["landing"]
    assert git(project, "show", "--format=", "--name-only").split() == [
        "slug.py",
        "tests/test_exam.py",
        "tests/test_own.py",
    ]
    assert shown(project, "tests/test_exam.py") == EXAM and status(project) == ""
    assert "struck from its exam" in " ".join(git(project, "log", "-1", "--format=%b").split())
    receipt = hub.json("receipt commit", cwd=project)["receipt"]
    assert landing["verdict"] == "verified" and receipt["judgement"]["checks"][0]["tests"]["passed"] == 5
