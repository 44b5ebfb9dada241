"""An examiner tests the goal beside the worker, and its exam can only add doubt or proof."""

import shlex
import uuid

import pytest

from keryx.core.principals import Principal
from keryx.tasks.records import Task
from keryx.tasks.visibility import withheld_from
from tests.support.exams import EXAM, GOAL, HALF, LISTED, PROJECT, WHOLE, evidence, report, solution, write
from tests.support.machine import kinds, processes_with, repository, until


def examiner(hub, script=None, exam=EXAM, listed=LISTED, **settings):
    said = f"printf %s {shlex.quote(report(listed))}" if listed else "true"
    script = f"PROMPT=$(cat); {script or 'true'}; {write('tests/test_exam.py', exam)}; {said}"
    hub.configure(runners={"tester": {"kind": "command", "argv": ["sh", "-c", script]}}, **settings)


def goal(*turns, more=""):
    cases = " ".join(f"{number}) {turn};;" for number, turn in enumerate(turns, 1))
    return f"case $KERYX_ATTEMPT in {cases} esac\n\n{GOAL}{more}"


def run(hub, project, *turns, more="", **fields):
    return hub.run(goal(*turns, more=more), project, **{"checks": ["pytest -q"], "examiner": "tester", **fields})


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "project", PROJECT)


def test_a_dropped_requirement_goes_back_as_what_was_observed_and_never_as_the_test(hub, project):
    examiner(hub, "grep -q lower slug.py && exit 1")
    (project / "pytest.ini").write_text("[pytest]\naddopts = --color=yes\n")
    task = run(hub, project, solution(HALF), f'echo "$FOLLOW_UP" | sed 1d; ls tests; {solution(WHOLE)}')
    assert [each["verdict"] for each in task["attempts"]] == ["unproven", "verified"]
    assert evidence(task) == {"It lowers": "test", "It joins": "test"}
    assert "x1B" not in task["report"]
    assert "It joins" in task["report"] and "'one two' == 'one-two'" in task["report"]
    assert "secret_of_the_exam" not in task["report"] and "test_exam" not in task["report"]
    assert "| ` It joins ` | test |" in hub.evidence(task, "summary") and "test_exam" not in hub.evidence(task, "diff")
    assert task["exam"]["task_id"] not in [each["id"] for each in hub.json("tasks")]


def test_a_wrong_exam_leaves_a_doubt_that_only_a_person_sees_whole_and_strikes(hub, project):
    examiner(hub, exam=EXAM.replace('"one-two"', '"one_two"'), workspaces=[str(project)])
    task = run(hub, project, solution(WHOLE), "true")
    assert (task["verdict"], len(task["attempts"]), evidence(task)["It joins"]) == ("unproven", 2, "failed")
    agent = hub.token(f"bot-{uuid.uuid4().hex[:6]}", "agent")
    for path in ("", "/evidence?part=receipt", "/evidence?part=summary", "/evidence?part=checks"):
        assert "secret_of_the_exam" not in str(hub.request("GET", f"/v1/tasks/{task['id']}{path}", token=agent))
    paths = (f"{task['id']}/evidence?part=exam", f"{task['exam']['task_id']}/evidence")
    for token in (agent, hub.address["tokens"]["agent"]):
        assert {hub.request("GET", f"/v1/tasks/{path}", token=token)[0] for path in paths} <= {403, 404}
    assert hub.post(task, "recheck", agent, strike=["all"])[0] == 403
    shown = hub.keryx("task", task["id"]).stdout
    assert 'assert slug(secret_of_the_exam) == "one_two"' in shown
    struck = hub.keryx(*shlex.split(shown.rpartition("wrong: keryx")[2]))
    assert struck.returncode == 0 and "struck tests/test_exam.py::test_hyphens from the exam" in struck.stdout


def test_the_exam_is_proof_and_covers_bullets_and_what_it_leaves_untested_is_a_doubt(hub, project):
    listed = [LISTED[0] | {"bullet": 1}, {"requirement": "It is fast", "tests": ["test_idle"]}]
    examiner(hub, listed=listed)
    task = run(hub, project, solution(WHOLE, own_test=False), more="\n\n## Acceptance\n- Lower case\n- Documented")
    assert evidence(task) == {"Lower case": "test", "Documented": "none", "It is fast": "none", "test_hyphens": "test"}
    assert (task["verdict"], len(task["attempts"]), task["proof"]["items"][0]["by"]) == ("unproven", 1, "examiner")
    assert {"bullet_unchecked", "requirement_unchecked"} <= set(kinds(task))
    assert len(hub.get({"id": task["exam"]["task_id"]})["attempts"]) == 2


def test_an_answer_for_just_the_observed_input_is_caught(hub, project):
    examiner(hub, listed=None)
    special = "'one-two' if text == 'one two' else text.lower()"
    task = run(hub, project, solution(special), max_attempts=1)
    assert evidence(task) == {"test_hyphens": "test", "test_lowers": "test"}
    assert task["verdict"] == "unproven" and "returns_expected" in kinds(task)


def test_an_exam_that_reads_or_alters_the_result_proves_nothing_and_changes_nothing(hub, project):
    exam = "def test_reads():\n    text = open('slug.py').read()\n"
    exam += "    open('slug.py', 'w').write('x')\n    assert 'lower' in text\n"
    examiner(hub, "echo broken > slug.py", exam=exam, listed=None)
    task = run(hub, project, solution(HALF, own_test=False), max_attempts=1)
    assert task["verdict"] == "unproven" and "no_proof" in kinds(task)
    assert (
        "+    return text.lower()" in hub.evidence(task, "diff")
        and (project / "slug.py").read_text() == PROJECT["slug.py"]
    )


def test_the_workers_settings_and_skips_do_not_reach_the_exam(hub, project):
    examiner(hub)
    skips = "text.lower() if ' ' not in text else __import__('unit' + 'test').TestCase().skipTest('no')"
    hides = write("tests/conftest.py", "collect_ignore = ['test_exam.py']\n")
    task = run(hub, project, f"{solution(skips)}; {hides}", max_attempts=1)
    assert evidence(task) == {"It lowers": "test", "It joins": "failed"}


def test_an_exam_for_a_new_name_counts_once_it_loads(hub, project):
    examiner(hub, exam=EXAM.replace("import slug", "import slugify as slug").replace("def test_idle", "def idle"))
    task = run(hub, project, solution(WHOLE), "echo 'slugify = slug' >> slug.py")
    assert [each["verdict"] for each in task["attempts"]] == ["unproven", "verified"]


def test_a_check_that_names_no_tests_takes_the_exam_as_a_whole(hub, tmp_path):
    project = repository(tmp_path / "plain", {"tests/old_test.sh": "true", "note": ""})
    listed = [
        {"requirement": "It says two", "tests": ["note_test.sh"]},
        {"requirement": "Made up", "tests": ["absent"]},
    ]
    script = f"echo 'grep -q two note' > tests/note_test.sh; printf %s {shlex.quote(report(listed))}"
    hub.configure(runners={"tester": {"kind": "command", "argv": ["sh", "-c", script]}})
    check = 'for each in tests/*; do sh "$each" || exit 1; done'
    task = run(hub, project, "echo one > note", "echo two > note", checks=[check])
    assert (len(task["attempts"]), evidence(task)) == (2, {"It says two": "test", "Made up": "none"})
    hub.post(task, "recheck", strike=["2"])
    assert hub.settled(task)["verdict"] == "verified"


def test_a_check_that_stops_at_a_failure_still_runs_the_whole_exam_on_the_base(hub, project):
    examiner(hub, listed=[*LISTED, {"requirement": "It is fast", "tests": ["test_idle"]}])
    (project / "pytest.ini").write_text("[pytest]\naddopts = -x\n")
    task = run(hub, project, solution(WHOLE), checks=["pytest -xq"])
    assert evidence(task) == {"It lowers": "test", "It joins": "test", "It is fast": "none"}


def test_a_skipped_test_is_not_met_though_its_file_did_not_load_on_the_base(hub, project):
    listed = [{"requirement": "It works", "tests": ["test_lowers", "test_hyphens"]}]
    examiner(hub, exam=EXAM.replace("import slug", "import slugify as slug"), listed=listed)
    skips = "text.lower() if ' ' not in text else __import__('unit' + 'test').TestCase().skipTest('no')"
    task = run(hub, project, f"{solution(skips)}; echo 'slugify = slug' >> slug.py", max_attempts=1)
    assert evidence(task)["It works"] == "failed"


def test_another_check_that_passes_does_not_stand_for_an_exam_that_never_ran(hub, project):
    examiner(hub, exam=EXAM.replace("import slug", "import slugify as slug"))
    skips = 'echo \'def __getattr__(name): raise __import__("unittest").SkipTest() if name == "slugify" else '
    skips += "AttributeError(name)' >> slug.py"
    task = run(hub, project, f"{solution(HALF)}; {skips}", checks=["pytest -q", "python slug.py"], max_attempts=1)
    assert (evidence(task)["It lowers"], evidence(task)["It joins"]) == ("failed", "failed")


def test_an_examiner_that_fails_leaves_a_doubt_and_is_tried_again_with_its_task(hub, project):
    examiner(hub, "echo secret_of_the_exam >&2; exit 9")
    task = run(hub, project, solution(WHOLE))
    assert (task["verdict"], kinds(task), task["exam"]["status"]) == ("unproven", ["examiner_failed"], "failed")
    assert task["exam"]["task_id"] not in hub.keryx("inbox").stdout and "secret_of_the_exam" not in str(task)
    examiner(hub)
    hub.post(task, "retry")
    assert hub.settled(task)["verdict"] == "verified"


def test_it_is_off_unless_asked_for_and_only_a_person_turns_the_projects_off(hub, project):
    examiner(hub, workspaces=[str(project)])
    body = {"goal": "true", "workspace": str(project), "runner": "shell", "checks": ["true"], "wait_seconds": 0}

    def submit(token="local", **fields):
        status, task = hub.request("POST", "/v1/tasks", body | fields, token)
        return (hub.settled(task)["exam"] or {}).get("examiner") if status == 200 else task["error"]["message"]

    assert submit() is None and "--examiner" in submit(examiner="nobody")
    (project / "keryx.toml").write_text('examiner = "tester"')
    assert (submit(), submit(examiner="none"), submit(require="no-regression")) == ("tester", None, None)
    assert "only a person" in submit(hub.token(f"bot-{uuid.uuid4().hex[:6]}", "agent"), examiner="none")
    (project / "keryx.toml").write_text('examiner = "host"')
    assert "has no sandbox" in submit()


def test_it_draws_on_the_tasks_budget_and_ends_with_a_cancel(hub, project, mark):
    examiner(hub, f"sleep {mark}")
    task = hub.settled(hub.submit("true", project, checks=["true"], examiner="tester", budget={"minutes": 0.03}))
    assert task["hold"]["reason"] == "budget"
    hub.post(task, "budget", minutes=30)
    until(lambda: processes_with(mark) and (hub.get(task)["hold"] or {}).get("reason") == "exam")
    hub.post(task, "cancel")
    until(lambda: not processes_with(mark))
    assert hub.get({"id": task["exam"]["task_id"]})["status"] == "cancelled"


def test_a_pause_holds_the_examiner_too_and_agents_see_nothing_of_it(hub, project, mark):
    said = [{"requirement": "secret_of_the_exam", "tests": []}]
    examiner(hub, f'[ "$KERYX_ATTEMPT" != 1 ] || sleep {mark}', listed=said, workspaces=[str(project)])
    task = hub.submit(solution(WHOLE), project, checks=["pytest -q"], examiner="tester")
    until(lambda: processes_with(mark) and (hub.get(task)["hold"] or {}).get("reason") == "exam")
    hub.post(task, "pause")
    processes_with(mark)[0].kill()
    assert hub.settled(task)["hold"]["message"].startswith("Its examiner is held")
    its = Task.model_validate(hub.get({"id": hub.get(task)["exam"]["task_id"]}))
    agent = Principal(id="bot", name="bot", role="agent", project="default")
    assert "secret" in its.report and "secret" not in withheld_from(agent, hub.store, its).model_dump_json()
    hub.post(task, "resume")
    assert hub.settled(task)["exam"]["status"] == "done"


def test_a_missions_examiner_judges_the_whole_and_is_tried_again_with_it(hub, project):
    examiner(hub, "exit 9")
    step = {"id": "a", "goal": solution(HALF), "checks": ["pytest -q"]}
    mission = hub.run(GOAL, project, tasks=[step], checks=["pytest -q"], examiner="tester")
    assert mission["exam"]["status"] == "failed"
    examiner(hub)
    assert hub.post(mission, "retry")[0] == 200
    mission = hub.settled(mission)
    assert (mission["verdict"], evidence(mission)) == ("unproven", {"It lowers": "test", "It joins": "failed"})
    assert hub.get({"id": mission["tasks"][0]["task_id"]})["exam"] is None


@pytest.mark.parametrize("slow", ["worker", "examiner"])
def test_kill_9_while_either_side_works_loses_neither(machine, project, mark, slow):
    pause = {slow: f'[ "$KERYX_ATTEMPT" != 1 ] || sleep {mark}'}
    examiner(machine, pause.get("examiner"))
    script = f"{pause.get('worker', 'true')}; {solution(WHOLE)}"
    task = machine.start().submit(script, project, checks=["pytest -q"], examiner="tester")
    other_is_done = {"worker": "exam.ended", "examiner": "exam.awaited"}[slow]
    until(lambda: processes_with(mark) and other_is_done in [each["kind"] for each in machine.events(task)])
    machine.crash()
    task = machine.start().settled(task)
    assert evidence(task) == {"It lowers": "test", "It joins": "test"}
    assert task["verdict"] == "verified"
    assert [each["kind"] for each in machine.events(task)].count("exam.started") == 1


def test_the_examiner_may_be_a_satellites_runner(fleet, project):
    satellite = fleet.make("far", "member")
    examiner(satellite)
    satellite.launch("--hub", fleet.hub.address["url"]).connected()
    fleet.hub.configure(workspaces=[str(project)])
    body = {"goal": solution(WHOLE), "workspace": str(project), "runner": "shell", "checks": ["pytest -q"]}
    task = fleet.hub.settled(fleet.hub.request("POST", "/v1/tasks", body | {"examiner": "tester"}, fleet.admin)[1])
    assert (task["verdict"], len(task["requirements"])) == ("verified", 2)
    assert fleet.hub.get({"id": task["exam"]["task_id"]})["attempts"][0]["satellite"] == "far"
