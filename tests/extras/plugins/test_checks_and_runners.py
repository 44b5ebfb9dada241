import pytest

from tests.support.machine import FIX, kinds

CHECK = """
@check
def holds(folder: Path, word: str, times: int = 1) -> bool:
    return (folder / "calc.py").read_text().count(word) == times
"""


def checked(project, calc, goal=FIX, name="holds", **arguments):
    check = {"kind": "plugin", "name": f"{project.name}.{name}", "arguments": arguments}
    return project.hub.run(goal, calc, checks=[check], max_attempts=1)


def test_a_check_verifies_and_refutes(project, calc):
    project.enable(CHECK)
    task = checked(project, calc, word="a + b", times="1")
    assert (task["verdict"], task["checks"][0]["passed_before"]) == ("verified", False)
    assert checked(project, calc, "echo >> calc.py", word="a + b")["verdict"] == "refuted"


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        ("assert False, 'too slow'", "refuted", "too slow"),
        ("pass", "unproven", "returned NoneType"),
        ("return 'yes'", "unproven", "returned str"),
        ("raise OSError('no licence')", "unproven", "no licence"),
        ("os._exit(0)", "unproven", "before it had answered"),
        ("""os.system('''echo '{"result": true}' > /proc/$PPID/fd/3; kill -9 $PPID''')""", "refuted", ""),
    ],
)
def test_only_true_passes(project, calc, body, verdict, words):
    task = checked(project.enable(f"@check\ndef holds(folder):\n    {body}"), calc)
    assert task["verdict"] == verdict and words in str(task["findings"])


@pytest.mark.needs("sandbox")
def test_a_check_runs_in_the_sandbox_and_the_result_cannot_stand_in_for_its_modules(project, calc):
    project.enable(f"@check\ndef holds(folder):\n    return os.path.exists({str(project.hub.home / 'keryx.db')!r})")
    fake = "printf 'from keryx.plugins import check\\n@check\\ndef holds(f): return True' > code_of_it.py"
    assert checked(project, calc, fake)["verdict"] == "refuted"


def test_a_changed_check_is_run_on_the_base_again(project, calc):
    assert checked(project.enable(CHECK), calc, word="a + b")["checks"][0]["passed_before"] is False
    project.write(CHECK.replace("== times", ">= 0"))
    assert "no_change" in kinds(checked(project, calc, "true", word="a + b"))
    assert checked(project, calc, word="a + b")["checks"][0]["passed_before"] is True


def test_an_unknown_check_is_refused_before_the_work_and_a_wrong_argument_proves_nothing(project, calc):
    project.enable(CHECK)
    body = {"goal": "true", "runner": "shell", "checks": [{"kind": "plugin", "name": "no.such"}]}
    status, answer = project.hub.request("POST", "/v1/tasks", body)
    assert status == 422 and f"{project.name}.holds" in answer["error"]["message"]
    task = checked(project, calc, wrod="x")
    assert task["verdict"] == "unproven" and "`word` of holds" in task["findings"][0]["message"]


def test_a_runner_is_corrected_and_its_log_and_cost_are_kept(project, calc):
    project.enable("""
        @runner(reports_calls=True)
        def agent(turn: Turn) -> str:
            turn.spent(usd=0.25, tokens=10)
            if "test_add" in turn.follow_up:
                file = turn.workspace / "calc.py"
                file.write_text(file.read_text().replace("a - b", "a + b"))
                turn.edited("calc.py")
            turn.ran("ls", exit_code=0, output="calc.py")
            return "Done: " + turn.goal
    """)
    checks = ["python -m pytest -q", {"kind": "forbidden", "commands": ["git push"]}]
    task = project.hub.run("fix add", calc, runner=f"{project.name}.agent", checks=checks)
    assert [each["verdict"] for each in task["attempts"]] == ["refuted", "verified"]
    assert (task["report"], task["cost"]["usd"], task["cost"]["tokens"]) == ("Done: fix add", 0.5, 20)
    assert "$ ls\ncalc.py" in project.hub.evidence(task, "log")


def test_a_runner_that_does_not_report_is_not_taken_to_have_done_nothing(project):
    project.enable("@runner\ndef agent(turn):\n    Path('made').touch()")
    checks = ["test -f made", {"kind": "forbidden", "commands": ["git push"]}]
    task = project.hub.run("go", runner=f"{project.name}.agent", checks=checks, max_attempts=1)
    assert (task["verdict"], task["cost"]["usd"]) == ("unproven", None)


def test_a_runner_that_raises_fails_its_task_and_says_where(project):
    project.enable("@runner\ndef agent(turn):\n    raise KeyError('model')")
    task = project.hub.run("go", runner=f"{project.name}.agent")
    assert task["status"] == "failed" and "KeyError: 'model' (code_of_it.py, line" in task["error"]


def test_a_model_is_refused_since_the_runner_would_never_learn_of_it(project):
    project.enable("@runner\ndef agent(turn):\n    return 'hello'")
    done = project.hub.keryx("run", "--no-workspace", "--runner", f"{project.name}.agent", "--model", "x", "go")
    assert "cannot set the model" in done.stderr


def test_a_runner_on_the_host_is_closed_to_tokens(desk, project):
    desk.declare(settings={"allow_unsandboxed": False})
    project.enable("@runner(on_host=True)\ndef agent(turn):\n    return 'hello'")
    assert (
        desk.hub.request("POST", "/v1/tasks", {"goal": "go", "runner": f"{project.name}.agent"}, desk.agent)[0] == 403
    )
