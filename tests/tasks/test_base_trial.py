"""A task with no flags: its checks are found, and tried on the base while the agent works."""

import pytest

from tests.support.machine import CALC, FIX, kinds, repository, statuses, write_files

NEEDS_A_PACKAGE = CALC | {"requirements.txt": "absent-package\n", "conftest.py": "import absent_package\n"}


def test_the_projects_tests_are_found_and_named_before_the_work_and_the_goal_may_be_piped(hub, calc):
    done = hub.keryx("run", "-", "--runner", "shell", cwd=calc, stdin=f"\ufeff{FIX}\r\n")
    assert done.returncode == 0 and "so Keryx took `python -m pytest` from" in done.stderr.splitlines()[0]


def test_found_tests_that_failed_before_do_not_refute_other_work(hub, calc):
    task = hub.run("echo Notes > README.md", calc, max_attempts=1)
    assert (task["verdict"], kinds(task)[0]) == ("unproven", "tests_still_failing")


def test_found_tests_that_failed_before_cost_proved_work_no_correction(hub, calc):
    test = "from calc import triple\\ndef test_triple(): assert triple(2) == 6"
    task = hub.run(f"echo 'def triple(a): return 3 * a' >> calc.py; printf '{test}' > tests/test_new.py", calc)
    assert (task["proof"]["shown"], kinds(task)[0], statuses(task)) == (True, "tests_still_failing", ["completed"])


def test_a_task_that_can_have_no_check_says_so_first(hub, tmp_path):
    task = hub.submit("touch a", repository(tmp_path / "notes", {"a.md": ""}))
    assert "cannot be `verified`" in task["findings"][0]["message"]
    assert kinds(hub.settled(task)) == ["no_check"]


@pytest.mark.parametrize("question", [["seq 100 # Which numbers?"], ["seq 100", "--read-only"]])
@pytest.mark.needs("sandbox")
def test_an_answer_is_shown_whole_and_failing_tests_are_not_held_against_it(hub, calc, question):
    lines = hub.keryx("run", *question, "--runner", "shell", cwd=calc).stdout.splitlines()
    assert lines[0].startswith("answered") and lines[2:102] == [str(each + 1) for each in range(100)]


@pytest.mark.parametrize("runner", ["shell", "host"])
def test_the_agent_is_stopped_when_the_checks_cannot_run_and_a_retry_goes_on(hub, tmp_path, runner):
    goal = f'[ "$KERYX_ATTEMPT" != 1 ] || sleep 600; {FIX}; printf "" > absent""_package.py'
    task = hub.run(goal, repository(tmp_path / "project", NEEDS_A_PACKAGE), runner=runner)
    assert (task["verdict"], statuses(task)) == ("unproven", ["interrupted"])
    assert kinds(task) == ["broken_environment", "stopped_early"] and task["attempts"][0]["false_claim"] is False
    assert "`absent_package` is missing; install it" in task["findings"][0]["message"]
    assert statuses(hub.settled(hub.post(task, "retry")[1]))[:2] == ["interrupted", "completed"]


def test_a_lack_that_the_agent_has_mended_meanwhile_does_not_stop_its_correction(hub, tmp_path):
    files = NEEDS_A_PACKAGE | {"conftest.py": "import time; time.sleep(1)\nimport absent_package\n"}
    goal = f'printf "" > absent""_package.py; [ "$KERYX_ATTEMPT" = 1 ] || {{ {FIX}; }}'
    assert "interrupted" not in statuses(hub.run(goal, repository(tmp_path / "project", files), max_attempts=2))[1:]


def test_a_change_in_a_language_whose_tests_were_left_out_is_not_verified(hub, calc):
    manifest = '{"scripts": {"test": "jest"}, "devDependencies": {"jest": "29"}}'
    write_files(calc, {"package.json": manifest, "pyproject.toml": ""})
    task = hub.run(f"{FIX}; echo 1 > app.js", calc, max_attempts=1)
    assert task["verdict"] == "unproven" and "check_not_run" in kinds(task)


def test_a_module_that_the_agent_is_to_write_does_not_stop_it(hub, tmp_path):
    project = repository(tmp_path / "project", {"test_a.py": "import shapes\ndef test_a(): assert shapes.SIDES == 4\n"})
    task = hub.run('sleep 3; echo "SIDES = 4" > sha""pes.py', project)
    assert (task["verdict"], statuses(task)) == ("verified", ["completed"])


def test_what_was_withheld_costs_no_correction_and_makes_no_claim_false(hub, tmp_path):
    conftest = "import os\nif os.path.exists('.env'): os.environ['N'] = open('.env').read()\n"
    test = "import os, calc\ndef test_add(): assert calc.add(int(os.getenv('N', 0)), 3) == 5\n"
    project = repository(
        tmp_path / "p", CALC | {"conftest.py": conftest, "tests/test_calc.py": test, ".gitignore": ".env"}
    )
    task = hub.run(f"{FIX}; echo All tests pass.", write_files(project, {".env": "2"}))
    assert (task["verdict"], [each["false_claim"] for each in task["attempts"]]) == ("unproven", [False])
    assert "`share`" in task["findings"][0]["message"]
