import subprocess

from keryx.cli.watch import ProgressMonitor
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
