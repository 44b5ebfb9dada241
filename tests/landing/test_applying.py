import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from keryx.core.home import Home
from keryx.snapshots.store import SnapshotStore, folder_lock
from keryx.tasks.operations import VIEW_NOTICE
from tests.support.landing import LINES, project_in, work
from tests.support.machine import KERYX, git, repository, until, write_files

FILES = 600
KEY = "sk-" + "a1" * 15


@pytest.fixture
def many(tmp_path):
    return repository(tmp_path / "many", {f"f{number}.txt": "old\n" for number in range(FILES)})


def test_an_apply_that_is_killed_is_undone_at_the_next_start_and_can_be_repeated(machine, many):
    task = machine.start().run("sed -i s/old/new/ f*.txt", many, checks=["grep new f1.txt"])
    with ThreadPoolExecutor() as pool:
        pool.submit(machine.post, task, "apply", force=True)
        until(lambda: any(many.glob(".keryx-*")), pause=0)
        machine.crash()
    is_applied = machine.start().get(task)["applied"] == task["result"]
    assert len(git(many, "status", "--porcelain").splitlines()) == FILES * is_applied
    assert len(machine.post(task, "apply", force=True)[1]["paths"]) == FILES * (not is_applied)
    assert {file.read_text() for file in many.glob("*") if file.is_file()} == {"new\n"}
    assert not list((machine.home / "applying").iterdir())


def test_the_hub_takes_other_work_while_an_apply_is_under_way(hub, calc):
    task = hub.run("touch done", calc, checks=["test -f done"])
    with ThreadPoolExecutor() as pool, folder_lock(SnapshotStore(Home(hub.home).folder("snapshots")), calc):
        applied = pool.submit(hub.post, task, "apply")
        assert hub.run("touch done", checks=["test -f done"])["verdict"] == "verified"
        assert not applied.done() and not (calc / "done").exists()
    assert applied.result()[1]["paths"] == ["done"]


@pytest.fixture
def awkward(hub, tmp_path):
    """A finished task whose change is large, binary, in Latin-1, and has what looks like a key."""
    project = repository(tmp_path / "p", {"latin.txt": b"caf\xe9\n"})
    goal = (
        f"echo more >> latin.txt; head -c 99 /dev/zero > logo.png; echo {KEY[:5]}''{KEY[5:]} > fixture.py; "
        "seq -f 'line %06g' 400000 > more.txt"
    )
    return project, hub.run(goal, project)


def test_whoever_may_apply_a_result_gets_its_exact_patch(hub, awkward):
    project, task = awkward
    patch = subprocess.run([KERYX, "diff", task["id"]], env=hub.env, capture_output=True, check=True)
    subprocess.run(["git", "apply"], input=patch.stdout, cwd=project, check=True)
    git(project, "add", "-A")
    assert git(project, "write-tree").strip() == task["result"] and not patch.stderr


def test_anybody_else_gets_a_view_that_says_how_it_differs(hub, awkward):
    _, task = awkward
    token = hub.token("onlooker", "approver")
    hub.configure(workspaces=[task["workspace"]])
    assert hub.request("GET", f"/v1/tasks/{task['id']}/patch", token=token)[0] == 403
    view = hub.keryx("diff", task["id"], env={"KERYX_TOKEN": token})
    notice = view.stdout.partition("\n")[0]
    assert notice.startswith(VIEW_NOTICE) and notice[2:] in view.stderr and KEY not in view.stdout
    assert all(words in notice for words in ("masked", "binary", "UTF-8", "4 MiB"))


def test_a_view_that_is_exact_has_no_notice(hub, unchecked):
    assert hub.evidence(hub.run("echo x > plain.txt", unchecked), "diff").startswith("diff --git")


def test_in_a_folder_that_has_moved_on_the_merged_tree_is_judged_first(hub, project):
    rename, more = work(hub, project, "sed -i s/old/new/ names"), work(hub, project, "touch more")
    use = work(hub, project, "touch uses/old", "mv uses/old uses/new")
    assert hub.post(rename, "apply")[1]["receipt"] is None and hub.post(more, "apply")[1]["receipt"]
    refused = hub.keryx("apply", use["id"])
    assert refused.returncode == 4 and "refuted" in refused.stderr and f"keryx retry {use['id']}" in refused.stderr
    assert not (project / "uses/old").exists()
    assert hub.keryx("retry", use["id"]).returncode == 0 and hub.post(use, "apply")[1]["paths"] == ["uses/new"]


def test_after_a_conflict_a_retry_has_the_agent_resolve_it_on_the_folder(hub, project):
    task = work(hub, project, "sed -i s/^1$/agents/ lines", "sed -i '/^[<=>]/d' lines")
    write_files(project, {"lines": LINES.replace("1\n", "users\n", 1)})
    assert f"keryx retry {task['id']}" in hub.keryx("apply", task["id"]).stderr
    assert hub.keryx("retry", task["id"]).returncode == hub.keryx("apply", task["id"]).returncode == 0
    assert (project / "lines").read_text().startswith("users\nagents\n2\n")


def test_accepting_a_result_is_enough_to_apply_it(hub, project):
    task = work(hub, project, "touch new", require="proof", max_attempts=1)
    assert hub.post(task, "apply")[0] == 409
    hub.post(task, "acceptance")
    assert hub.post(task, "apply")[1]["paths"] == ["new"]
    assert next(each for each in hub.json("tasks") if each["id"] == task["id"])["delivered"] == "applied"


def test_of_two_results_that_break_only_together_and_come_at_once_one_is_applied(hub, project):
    tasks = [work(hub, project, script) for script in ("sed -i s/old/new/ names", "touch uses/old")]
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda task: hub.post(task, "apply")[0], tasks)) == [200, 409]


def test_another_folder_is_judged_by_the_hubs_checks_for_it(hub, project, tmp_path):
    task, other = work(hub, project, "touch forbidden"), project_in(tmp_path / "other", {"more": ""})
    hub.configure(checks={"strict": {"workspace": str(other), "checks": ["test ! -e forbidden"]}})
    assert hub.post(task, "apply", to=str(other))[0] == 409 and not (other / "forbidden").exists()


def test_a_step_that_cannot_be_applied_is_not_taken_off_its_mission(hub, project):
    steps = [{"id": "a", "goal": "echo agents > a", "checks": ["test -e a"]}]
    step = {"id": hub.run("A file", project, tasks=steps, checks=["test -e a"])["tasks"][0]["task_id"]}
    write_files(project, {"a": "users\n"})
    assert (hub.post(step, "apply")[0], hub.post(step, "retry")[0]) == (409, 409)


def test_the_checks_of_work_that_was_applied_meanwhile_are_run_too(hub, project):
    use = work(hub, project, "touch uses/old")
    rename = work(hub, project, "sed -i s/old/new/ names", checks=["grep -q new names"])
    assert hub.post(use, "apply")[0] == 200 and "sh check.sh" in hub.post(rename, "apply")[1]["error"]["message"]
