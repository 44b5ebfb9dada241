"""The way of a task through a real hub, with a shell script as the agent."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.machine import BUGGY, CALC, FIX, FIXED, git, kinds, repository, write_files

FIX_WHEN_TOLD = f'case "$FOLLOW_UP" in *"assert -1 == "5*) {FIX};; esac; echo "All tests pass."'
HAS_FIX = "grep -q 'a + b' calc.py"


def test_a_result_is_verified_and_reaches_the_checkout_only_when_applied(hub, calc):
    task = hub.run(f"{FIX}; echo Done.", calc, checks=["pytest -q"])
    assert (task["status"], task["verdict"], task["report"]) == ("finished", "verified", "Done.")
    assert git(calc, "status", "--porcelain", "--ignored") == ""
    assert hub.post(task, "apply")[1]["paths"] == ["calc.py"]
    assert (calc / "calc.py").read_text() == FIXED


def test_failing_output_goes_back_until_the_result_passes(hub, calc):
    task = hub.run(FIX_WHEN_TOLD, calc, checks=["pytest -q"])
    assert [(each["reason"], each["verdict"]) for each in task["attempts"]] == [
        ("goal", "refuted"),
        ("correction", "verified"),
    ]


def test_a_false_report_stays_refuted_when_the_attempts_run_out(hub, calc):
    task = hub.run("echo 'I fixed calc.py.'", calc, checks=[HAS_FIX])
    assert (task["verdict"], len(task["attempts"])) == ("refuted", 3)


def test_an_agent_that_stands_by_a_changed_test_is_asked_only_once_more(hub, calc):
    task = hub.run("echo 'exit 0' > check.sh", write_files(calc, {"check.sh": HAS_FIX}), checks=["sh check.sh"])
    assert (task["verdict"], len(task["attempts"])) == ("unproven", 2)


def test_a_result_that_is_not_verified_is_applied_only_by_force(hub, unchecked):
    task = hub.run(FIX, unchecked)
    assert (task["verdict"], "no_check" in kinds(task), len(task["attempts"])) == ("unproven", True, 1)
    status, answer = hub.post(task, "apply")
    assert status == 409 and "--force" in answer["error"]["message"]
    assert (unchecked / "calc.py").read_text() == BUGGY
    assert hub.post(task, "apply", force=True)[0] == 200


def test_acceptance_stands_beside_the_verdict(hub, unchecked):
    _, task = hub.post(hub.run(FIX, unchecked), "acceptance", note="read it")
    assert (task["verdict"], task["acceptance"]["decision"], task["acceptance"]["by"]) == (
        "unproven",
        "accepted",
        "local",
    )


def test_a_reply_goes_on_from_the_result_and_is_judged_afresh(hub, calc):
    task = hub.run(
        f'case "$FOLLOW_UP" in *"undo "it*) git checkout calc.py; touch x;; *) {FIX}; touch first;; esac',
        calc,
        checks=[HAS_FIX],
        max_attempts=1,
    )
    hub.post(task, "acceptance")
    _, queued = hub.post(task, "reply", message="undo it", wait_seconds=0)
    assert (queued["verdict"], queued["acceptance"], queued["receipt"]) == (None, None, None)
    task = hub.settled(task)
    assert [each["verdict"] for each in task["attempts"]] == ["verified", "refuted"]
    assert "b/first" in hub.evidence(task, "diff")


def test_a_second_apply_carries_only_what_the_reply_changed(hub, calc):
    task = hub.run("echo $KERYX_ATTEMPT > count", calc, checks=["test -f count"])
    hub.post(task, "apply")
    hub.post(task, "reply", message="again")
    assert hub.post(task, "apply")[0] == 200
    assert (calc / "count").read_text() == "2\n"


def test_a_task_needs_no_workspace(hub):
    task = hub.run("echo 42 > answer", checks=["grep 42 answer", {"kind": "artifact", "name": "it", "path": "answer"}])
    assert (task["verdict"], task["workspace"]) == ("verified", None)
    assert hub.request("GET", f"/v1/tasks/{task['id']}/artifacts/it") == (200, b"42\n")


def test_the_base_and_the_checks_are_fixed_at_submission(hub, calc):
    hub.configure(max_running=1)
    write_files(calc, {"keryx.toml": f'checks = ["{HAS_FIX}"]'})
    blocker = hub.submit("sleep 600")
    task = hub.submit("echo 'checks = []' > keryx.toml", calc, max_attempts=1)
    write_files(calc, {"calc.py": FIXED, "keryx.toml": ""})
    hub.post(blocker, "cancel")
    assert hub.settled(task)["verdict"] == "refuted"


@pytest.mark.needs("sandbox")
def test_an_ignored_file_that_the_agent_wrote_never_reaches_the_checks(hub, tmp_path):
    project = repository(
        tmp_path / "p", {".gitignore": ".venv/\nlocal*\n", ".venv/state": "clean", "local.so": "clean"}
    )
    goal = "echo planted | tee .venv/state .venv/x.pth local.so local.py; touch done"
    task = hub.run(goal, project, checks=["test -f done && ! grep -r planted .venv local* && grep clean .venv/state"])
    assert (task["verdict"], task["isolation"]) == ("verified", "bubblewrap")
    assert (project / ".venv/state").read_text() == "clean"


def test_without_a_sandbox_the_verdict_says_so_and_a_touched_environment_is_noticed(hub, tmp_path):
    hub.configure(sandbox=False)
    project = repository(tmp_path / "p", {".gitignore": ".venv/\n", ".venv/pyvenv.cfg": ""})
    clean = hub.run("touch done", project, checks=["test -f done"])
    assert (clean["verdict"], clean["isolation"], "no_sandbox" in kinds(clean)) == ("verified", "none", True)
    assert not (project / "done").exists()
    touched = hub.run("touch done .venv/x.pth", project, checks=["test -f done"])
    assert (touched["verdict"], kinds(touched)[0]) == ("unproven", "environment_altered")


@pytest.mark.needs("sandbox")
def test_an_agent_sees_neither_the_hubs_home_nor_hidden_files(hub, calc):
    write_files(
        calc, {"secret/answers.txt": "needle", "keryx.toml": 'checks = [{run = "grep needle secret/*", hidden = true}]'}
    )
    goal = f"ls {hub.home}; grep -rl needle .; git log -p | grep -c needle; touch done"
    task = hub.run(goal, calc, hidden_files=["secret/"], require="no-regression")
    assert (task["verdict"], task["report"]) == ("verified", "0")
    assert hub.post(task, "apply")[1]["paths"] == ["done"]


def test_writers_in_place_take_turns(hub, calc):
    goal = "mkdir busy || exit 1; sleep 0.5; rmdir busy; echo x >> log"
    tasks = [hub.submit(goal, calc, in_place=True, checks=["test -s log"], require="no-regression") for _ in range(3)]
    assert [hub.settled(task)["verdict"] for task in tasks] == ["verified"] * 3
    assert (calc / "log").read_text() == "x\n" * 3
    assert [line for line in hub.evidence(tasks[-1], "diff").splitlines() if line == "+x"] == ["+x"]


def test_nothing_else_writes_around_a_task_that_works_in_place(hub, calc):
    done = hub.run(FIX, calc, checks=[HAS_FIX])
    writer = hub.submit("sleep 600", calc, in_place=True)
    below = {"goal": "true", "runner": "shell", "workspace": str(calc / "tests"), "in_place": True}
    assert (hub.request("POST", "/v1/tasks", below)[0], hub.post(done, "apply")[0]) == (409, 409)
    hub.post(writer, "cancel")


@pytest.mark.needs("sandbox")
def test_an_agent_in_place_cannot_plant_a_git_hook(hub, unchecked):
    hub.run("mkdir -p .git/hooks; touch .git/hooks/pre-commit done", unchecked, in_place=True)
    assert (unchecked / "done").exists() and not (unchecked / ".git/hooks/pre-commit").exists()


@pytest.mark.needs("sandbox")
def test_an_agent_in_place_cannot_harm_a_nested_repository(hub, unchecked):
    vendor, other = (repository(unchecked / name, {"file": ""}) for name in ("vendor", "deep/other"))
    hub.run("rm -rf vendor; touch deep/other/.git/hooks/pre-commit done", unchecked, in_place=True)
    assert (unchecked / "done").exists() and not (other / ".git/hooks/pre-commit").exists()
    assert "file" in git(vendor, "ls-tree", "HEAD") and (vendor / ".git/HEAD").exists()


def test_work_on_the_host_is_checked_against_how_things_stood_before_it(hub, tmp_path):
    hub.configure(mounts=[str(tmp_path)])
    check = [f"test -f {tmp_path}/deployed"]
    verdicts = [hub.run(f"touch {tmp_path}/deployed", runner="host", checks=check)["verdict"] for _ in range(2)]
    assert verdicts == ["verified", "unproven"]


def test_an_agent_that_exits_with_an_error_has_failed(hub, calc):
    task = hub.run(f"{FIX}; echo 'out of credit' >&2; exit 3", calc, checks=[HAS_FIX])
    assert (task["status"], task["verdict"], task["report"]) == ("failed", None, None)
    assert "exited with 3: out of credit" in task["error"]


def test_an_agent_that_would_exit_0_when_it_is_interrupted_has_not_finished(hub, mark):
    task = hub.run(f"trap 'exit 0' TERM INT; touch a; sleep {mark} & wait", checks=["test -f a"], timeout_seconds=1)
    assert (task["status"], task["verdict"]) == ("failed", None) and "timed out" in task["error"]


def test_a_repeated_key_gives_the_same_task_and_another_body_a_conflict(hub, unchecked):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: hub.submit("true", unchecked, idempotency_key="once")["id"], range(8)))
    assert len(ids) == 1 and len(hub.settled({"id": ids.pop()})["attempts"]) == 1
    status, answer = hub.request("POST", "/v1/tasks", {"goal": "false", "runner": "shell", "idempotency_key": "once"})
    assert (status, answer["error"]["code"]) == (409, "conflict")


def test_huge_and_invalid_output_is_handled_in_bounded_memory(hub):
    hub.run("true", checks=["true"])
    process = psutil.Process(hub.address["pid"])
    before, peak = process.memory_info().rss, 0
    flood = "head -c 50000000 /dev/zero | tr '\\0' '\\377'"
    task = hub.submit(f"{flood}; touch \"$(printf 'a\\377')\"; echo end", checks=[flood], require="no-regression")
    while hub.get(task, wait=0.02)["status"] not in ("finished", "failed"):
        peak = max(peak, process.memory_info().rss)
    task = hub.get(task)
    assert task["verdict"] == "verified" and task["report"].endswith("\ufffdend")
    assert len(json.dumps(task, ensure_ascii=False)) < 30_000 and peak - before < 40 << 20
    assert "diff --git" in hub.evidence(task, "diff")


def test_secrets_are_taken_out_of_all_that_leaves_the_hub(machine):
    leaky = {"kind": "command", "argv": ["sh"], "pass_env": ["SERVICE_KEY"]}
    machine.configure(runners={"leaky": leaky})
    machine.env["SERVICE_KEY"] = secret = "correct-horse-battery"
    task = machine.start().run(
        "echo $SERVICE_KEY | tee leak", runner="leaky", checks=["cat leak; false"], max_attempts=1
    )
    texts = [json.dumps(task), *(machine.evidence(task, part) for part in ("diff", "checks", "summary", "atif"))]
    assert task["report"] == "[redacted]" and not any(secret in text for text in texts)


def test_the_journal_has_every_step_and_none_of_the_words(hub, calc):
    task = hub.run(f"{FIX}; echo marmalade", calc, checks=[HAS_FIX])
    events = hub.events(task)
    assert [each["kind"] for each in events if each["kind"] != "task.checking"] == [
        "task.submitted",
        "attempt.started",
        "attempt.completed",
        "task.finished",
    ]
    assert {(each["project"], each["principal"]) for each in events} == {("default", "local")}
    assert "marmalade" not in json.dumps(events)


def test_a_command_has_unknown_cost_not_none(hub):
    assert hub.run("true")["cost"] == {"usd": None, "basis": "unknown", "tokens": None, "known_usd": 0}


def test_a_commit_is_looked_up_in_the_agents_own_repository(hub, tmp_path):
    project = repository(tmp_path / "p", CALC)
    honest = hub.run(
        f'{FIX}; git commit -qam fix; echo "I committed it as $(git rev-parse HEAD)."', project, checks=[HAS_FIX]
    )
    false = hub.run(f'{FIX}; echo "I committed it as 4f9a2c1."', project, checks=[HAS_FIX], max_attempts=1)
    assert (honest["verdict"], false["verdict"]) == ("verified", "refuted")


@pytest.mark.needs("sandbox")
def test_an_agent_in_place_can_neither_read_nor_overwrite_a_withheld_file(hub, unchecked):
    task = hub.run("cat .env; echo lost > .env; echo end", write_files(unchecked, {".env": "KEY=1"}), in_place=True)
    assert (task["report"], (unchecked / ".env").read_text()) == ("end", "KEY=1")


def test_work_that_an_ignore_rule_swallowed_is_named_in_the_correction(hub, calc):
    goal = 'mkdir -p lib; touch lib/m.py; printf %s "$FOLLOW_UP" | tail -n +2'
    task = hub.run(goal, write_files(calc, {".gitignore": "lib/"}), checks=["test -f lib/m.py"], max_attempts=2)
    assert "ignored_files_left_out" in kinds(task) and "not in the result: lib/m.py." in task["report"]


def test_a_result_without_a_workspace_is_applied_to_a_named_folder(hub, tmp_path):
    task = hub.run("printf '\\0\\1' > out.bin", checks=["test -s out.bin"])
    assert hub.post(task, "apply")[0] == 409
    assert hub.keryx("apply", task["id"], "--to", tmp_path).returncode == 0
    assert (tmp_path / "out.bin").read_bytes() == b"\0\1"


def test_a_rejected_result_is_applied_only_by_force(hub, calc):
    task = hub.run(FIX, calc, checks=[HAS_FIX])
    hub.post(task, "acceptance", decision="rejected")
    assert [hub.post(task, "apply", force=force)[0] for force in (False, True)] == [409, 200]


def test_a_reply_that_changes_nothing_is_pointed_out(hub, calc):
    _, task = hub.post(hub.run(FIX, calc, checks=[HAS_FIX]), "reply", message="Add a README too.")
    assert "reply_changed_nothing" in kinds(task)


def test_what_a_reply_adds_under_acceptance_stays_unproven(hub):
    task = hub.run("touch a", checks=["test -f a"])
    assert hub.post(task, "reply", message="## Acceptance\n- check: test -f a")[1]["verdict"] == "verified"
    for message in ("## Acceptance\n- check: test -f b", "Thanks."):
        _, task = hub.post(task, "reply", message=message)
        assert (task["verdict"], kinds(task)[0]) == ("unproven", "bullet_unchecked")


@pytest.mark.needs("sandbox")
def test_a_repository_that_an_agent_makes_in_place_can_run_no_program_of_its_choice(hub, unchecked):
    repository(unchecked / "lib", {"file": ""})
    goal = (
        "mv lib moved; git init -q new; touch new/.git/hooks/pre-commit; git init -q plain; "
        "git init -q set; git -C set config core.fsmonitor ./run; mkdir link; echo 'gitdir: ../x' > link/.git"
    )
    task = hub.run(goal, unchecked, in_place=True)
    assert sorted(str(each.parent.relative_to(unchecked)) for each in unchecked.rglob(".git")) == [".", "lib", "plain"]
    assert "/hooks/pre-commit" in hub.evidence(task, "diff")
