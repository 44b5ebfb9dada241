import json
import subprocess

from keryx.cli.watch import ProgressMonitor, follow_all
from keryx.tasks.records import Task
from tests.support.machine import KERYX


def test_heartbeats_thin_out_and_stuck_is_said_once():
    monitor = ProgressMonitor(stuck_after=600, last_line=0)
    said = [(at, line) for at in range(0, 2_000, 5) for line in monitor.heard(at, "running", at, printed=False)]
    assert [(at, line.split()[0]) for at, line in said] == [
        (60, "still"), (180, "still"), (420, "still"), (600, "stuck:"), (1_080, "still"), (1_980, "still"),
    ]  # fmt: skip
    assert list(monitor.heard(2_000, "running", 0, printed=True)) == ["recovered: the task is moving again"]


def test_waiting_for_a_person_is_not_being_stuck_and_four_misses_are_not_worth_a_line():
    monitor = ProgressMonitor(stuck_after=1, last_line=0)
    assert [line for _ in range(4) for line in monitor.missed("no answer")] == []
    assert list(monitor.heard(10, "waiting", 9_999, printed=False)) == []


def test_a_remote_watch_reports_a_lost_hub_its_return_and_the_verdict(machine, tmp_path):
    machine.configure(allow_unsandboxed=True)
    remote = {"KERYX_URL": machine.start().address["url"], "KERYX_TOKEN": machine.token("far", "agent")}
    remote["KERYX_HOME"] = str(tmp_path / "never-made")
    goal, flags = "test $KERYX_ATTEMPT = 2 || sleep 600", ["--runner", "shell", "--check", "false", "--max-attempts", 1]
    task = machine.json("run", goal, "--no-workspace", "--detach", *flags, env=remote)
    argv = [KERYX, "watch", task["id"], "--stuck-after", "1"]
    with subprocess.Popen(
        argv, env=machine.env | remote, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as watch:
        for expected, next_step in [
            ("stuck:", machine.crash),
            ("not responding:", machine.start),
            ("recovered: the hub", bool),
        ]:
            assert any(line.startswith(expected) for line in watch.stderr)
            next_step()
        assert watch.communicate()[0].startswith("refuted") and watch.returncode == 1
    assert not (tmp_path / "never-made").exists()
    assert "KERYX_TOKEN is needed" in machine.keryx("tasks", env={"KERYX_URL": remote["KERYX_URL"]}).stderr


def start(hub, goal, check):
    flags = ["--runner", "shell", "--no-workspace", "--detach", "--max-attempts", 1]
    return hub.json("run", goal, "--check", check, *flags)["id"]


def test_several_tasks_are_each_printed_and_the_worst_decides(hub, monkeypatch, capsys):
    good, bad, unproven = (start(hub, "touch made", check) for check in ("test -f made", "false", "true"))
    done = hub.keryx("watch", good[:8], unproven, bad, good)
    assert done.returncode == 1
    assert {line.split()[0] for line in done.stderr.splitlines()} == {good, bad, unproven}
    assert done.stdout.count(f"verified  task {good}") == 1
    assert done.stdout.endswith(
        f"3 tasks: 1 refuted, 1 unproven, 1 verified\n  refuted    {bad}\n  unproven   {unproven}\n"
    )
    done = hub.keryx("watch", unproven, good, "--json")
    listed = json.loads(done.stdout)
    assert (done.returncode, done.stderr, [each["id"] for each in listed]) == (3, "", [unproven, good])
    done = hub.keryx("watch", good, "no-such-task")
    assert (done.returncode, done.stdout) == (2, "")

    monkeypatch.setenv("KERYX_HOME", str(hub.home))
    tasks = follow_all([good, bad], None, False, since={good: Task.model_validate(listed[1])})
    printed = capsys.readouterr()
    assert ([each.verdict for each in tasks], printed.out) == (["verified", "refuted"], "")
    assert f"{bad}  attempt 1 by shell" in printed.err and f"{good}  attempt 1 by" not in printed.err


def test_all_open_tasks_are_followed_across_a_restart(machine):
    assert machine.start().keryx("watch").stdout == "No task is open.\n"
    ended = machine.run("true")["id"]
    slow = "test $KERYX_ATTEMPT = 2 || sleep 600; touch made"
    kept, dropped = start(machine, slow, "test -f made"), start(machine, slow, "false")
    done = machine.keryx("watch", "--wait", 0, "--json")
    assert (done.returncode, [each["id"] for each in json.loads(done.stdout)]) == (5, [kept, dropped])
    argv = [KERYX, "watch", "--stuck-after", "1"]
    with subprocess.Popen(argv, env=machine.env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        assert any(line.startswith(f"{kept}  stuck:") for line in watch.stderr)
        machine.keryx("cancel", dropped)
        assert watch.stdout.readline().startswith(f"cancelled  task {dropped}")
        machine.crash()
        machine.start()
        rest = watch.stdout.read()
    assert watch.returncode == 4 and "2 tasks: 1 cancelled, 1 verified" in rest
    assert f"Ended in the hour before this watch, 1 task: 1 unproven\n  unproven   {ended}\n" in rest
