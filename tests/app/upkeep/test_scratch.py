"""What a stopped hub or a killed command leaves behind."""

import os
import subprocess

from tests.support.machine import KERYX, first_time_only, processes_with, repository, until


def copies(machine):
    return list(machine.home.glob("scratch/*/work/*"))


def test_a_hub_that_is_stopped_keeps_only_the_copy_of_an_interrupted_attempt(machine, tmp_path, mark):
    folder = repository(tmp_path / "w", {"a": ""})
    goal = f"test -f half && touch whole; touch half; {first_time_only(mark)}"
    working = machine.start().submit(goal, folder, checks=["test -f whole"])
    machine.submit("touch checked", folder, checks=[f"test -f checked && sleep {mark}1"])
    until(lambda: processes_with(mark) and processes_with(f"{mark}1"))
    assert [each.name for each in copies(machine)].count("checked") == 2  # the agent's, and the check's
    machine.stop()
    assert sorted(each.name for each in copies(machine)) == [".git", "a", "half"]
    assert machine.start().settled(working)["verdict"] == "verified"


def test_the_copy_of_a_killed_command_goes_at_the_next_prune_and_that_of_a_live_one_stays(machine, tmp_path, mark):
    (repository(tmp_path / "w", {"a": ""}) / "b").touch()
    argv = [KERYX, "verify", "--check", f"sleep {mark}"]
    with subprocess.Popen(argv, cwd=tmp_path / "w", env=machine.env) as verify:
        try:
            until(lambda: processes_with(mark) and copies(machine))
            machine.json("prune", "--apply")
            assert copies(machine)
        finally:
            verify.kill()
    assert machine.json("prune")["bytes"] and copies(machine)
    machine.json("prune", "--apply")
    assert not copies(machine)


def test_a_killed_backup_leaves_no_file(machine, tmp_path):
    (target := tmp_path / "backups").mkdir()
    (machine.home / "undo").mkdir()
    os.mkfifo(pipe := machine.home / "undo/pipe")  # the backup stops here, with the database written
    with subprocess.Popen([KERYX, "backup", target], env=machine.env) as backup:
        until(lambda: [each for each in machine.home.glob("scratch/*/*") if each.stat().st_size])
        backup.kill()
    pipe.unlink()
    assert list(target.iterdir()) == []
    (target / ".keryx-backup-left").write_text("as on NFS")
    made = machine.json("backup", target)["file"]
    assert list(map(str, target.iterdir())) == [made] and not list(machine.home.glob("scratch/*"))
