import json
import subprocess

import pytest

from tests.support.machine import FIX, FIXED, KERYX, write_files

HAS_FIX = "grep -q 'a + b' calc.py"


@pytest.mark.parametrize(
    ("arguments", "status", "word"),
    [
        ([FIX, "--check", HAS_FIX], 0, "verified"),
        (["true", "--check", HAS_FIX, "--max-attempts", "1"], 1, "refuted"),
        ([FIX, "--check", "true"], 3, "unproven"),
        (["exit 9"], 4, "failed"),
    ],
)
def test_run_shows_progress_and_exits_with_the_verdict(hub, calc, arguments, status, word):
    done = hub.keryx("run", *arguments, "--runner", "shell", cwd=calc)
    assert (done.returncode, done.stdout.split()[0]) == (status, word)
    assert "attempt 1 by shell" in done.stderr


def test_a_detached_task_is_watched_listed_and_applied_by_the_start_of_its_id(hub, calc):
    task_id = hub.keryx(
        "run", FIX, "--runner", "shell", "--workspace", calc, "--check", HAS_FIX, "--detach"
    ).stdout.strip()
    assert hub.json("watch", task_id[:8])["verdict"] == "verified"
    assert task_id in hub.keryx("tasks").stdout
    assert hub.keryx("apply", task_id[:8]).returncode == 0
    assert (calc / "calc.py").read_text() == FIXED


def test_a_wait_that_ends_first_exits_5_and_a_cancelled_task_4(hub):
    done = hub.keryx("run", "sleep 600", "--runner", "shell", "--no-workspace", "--wait", "0.2", "--json")
    task_id = json.loads(done.stdout)["id"]
    assert (done.returncode, hub.json("cancel", task_id)["status"], hub.keryx("watch", task_id).returncode) == (
        5,
        "cancelled",
        4,
    )


def test_a_task_file_finds_its_workspace_and_is_hidden_if_it_has_hidden_checks(hub, calc):
    text = f"goal: cat jobs/*; {FIX}\nworkspace: ..\nrunner: shell\nchecks:\n  - {{run: {HAS_FIX}, hidden: true}}\n"
    task = hub.json("run", "--file", write_files(calc, {"jobs/fix.yaml": text}) / "jobs/fix.yaml", "--check", "true")
    assert (task["verdict"], task["report"], len(task["checks"])) == ("verified", "", 2)


def test_a_goal_of_help_is_only_text(hub):
    hub.configure(runners={"echo": {"kind": "command", "argv": ["cat"]}})
    assert hub.json("run", "--runner", "echo", "--no-workspace", "--", "--help")["report"] == "--help"


def test_an_agents_words_cannot_drive_the_terminal(hub):
    done = hub.keryx(
        "run", "printf '\\033]0;title\\007\\033[2J[bold]x\\r'; echo y", "--runner", "shell", "--no-workspace"
    )
    assert "\x1b" not in done.stdout + done.stderr and "\\x1b[2J[bold]x" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "env", "status", "cause"),
    [
        (["x" * 100_001], {}, 2, "`goal` is too long"),
        ([b"caf\xe9"], {}, 2, "not valid UTF-8"),
        (["x"], {"PATH": "/usr/bin:/bin"}, 4, "Hermes Agent was not found"),
        (["x", "--workspace", "missing"], {}, 2, "is not a folder"),
        (["x", "--max-attempts", "many"], {}, 2, "--max-attempts"),
        (["--file", "missing.yaml"], {}, 2, "missing.yaml"),
    ],
    ids=["oversized goal", "invalid goal", "no hermes", "no folder", "bad flag", "no file"],
)
def test_bad_input_gets_one_clear_line(hub, calc, arguments, env, status, cause):
    done = hub.keryx("run", *arguments, "--json", cwd=calc, env=env)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, 1)
    assert cause in done.stderr and cause in json.loads(done.stdout)["error"]["message"]


def test_a_misspelt_config_key_gets_one_clear_line_with_or_without_a_hub(hub, machine, calc):
    for each in (hub, machine):
        (each.home / "config.toml").write_text("max_runing = 2\n")
        done = each.keryx("run", "x", cwd=calc)
        assert done.returncode == 2
        assert (
            done.stderr
            == f"keryx: {each.home}/config.toml: line 1: unknown key `max_runing`; did you mean `max_running`?\n"
        )


def test_clients_that_start_together_share_one_hub_on_loopback(machine):
    clients = [subprocess.Popen([KERYX, "tasks"], env=machine.env, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [client.wait() for client in clients] == [0, 0, 0]
    assert machine.address["url"].startswith("http://127.0.0.1:")
    assert "already running" in machine.keryx("serve", "--port", "0").stderr
    assert (machine.json("stop"), machine.json("stop")) == ({"stopped": True}, {"stopped": False})


def test_a_token_is_made_with_no_hub_and_printed_alone(machine):
    done = machine.keryx("token", "create", "ci", "--role", "viewer")
    assert len(done.stdout.split()) == 1 and not (machine.home / "hub.json").exists()
    [holder] = machine.json("token list")
    assert (holder["name"], holder["role"], holder["project"]) == ("ci", "viewer", "default")
    assert machine.start().request("GET", "/v1/tasks", token=done.stdout.strip())[0] == 200


def test_doctor_names_what_is_missing_and_the_cure(machine, tmp_path):
    (machine.home / "config.toml").unlink()
    done = machine.keryx("doctor", "--json", env={"PATH": str(tmp_path / "empty")})
    cures = {check["name"]: check["cure"] for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == 1 and "git" in cures["git"] and cures["sandbox"]
    done = machine.keryx("doctor", env={"PATH": "/usr/bin:/bin"})
    assert done.returncode == 1 and "its own install script" in " ".join(done.stdout.split())


def test_a_no_break_space_between_a_commands_words_is_refused_and_one_in_quotes_is_not(hub):
    for terms in ({"checks": "test\u00a0-f a"}, {"setup": "npm\u00a0ci"}):
        status, answer = hub.request("POST", "/v1/tasks", {"goal": "true", "runner": "shell", **terms})
        assert status == 422 and "a no-break space (U+00A0) between words" in answer["error"]["message"]
    assert hub.run("echo '1\u00a0km' > a", checks="grep '1\u00a0km' a")["verdict"] == "verified"
