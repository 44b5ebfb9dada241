"""Installing and removing the guard. tests/app/guard has what it then does."""

import json
import subprocess
import tomllib

import pytest
import yaml

from keryx.app.connect.guard import installed_guards
from keryx.app.connect.guard_codex import _list_hooks
from keryx.runners.hermes.home import derive_home
from keryx.runners.hermes.profile import Profile
from tests.support.machine import find_program, write_files

MINE = {"hooks": [{"type": "command", "command": "notify-send done"}]}


def program(tmp_path, name, script):
    (write_files(tmp_path, {f"bin/{name}": f"#!/bin/sh\n{script}\n"}) / "bin" / name).chmod(0o755)


@pytest.fixture(autouse=True)
def _versions(user, tmp_path):
    program(tmp_path, "claude", "echo '2.1.358 (Claude Code)'")
    program(tmp_path, "hermes", "echo 'Valid events: pre_llm_call, pre_verify'")


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_claudes_settings_are_kept_and_removal_restores_them(user, start, newline):
    text = start + json.dumps({"model": "ü", "hooks": {"Stop": [MINE]}}, indent=4, ensure_ascii=False)
    file = user.write(".claude/settings.json", before := f"{text}\n".replace("\n", newline).encode())
    file.chmod(0o644)
    user.connect("claude", "--guard")
    once = file.read_bytes()
    user.connect("claude", "--guard")
    hooks = json.loads(file.read_bytes())["hooks"]
    assert file.read_bytes() == once and file.stat().st_mode & 0o777 == 0o644
    assert [len(each) for each in hooks.values()] == [2, 1, 1] and hooks["Stop"][0] == MINE
    assert list(installed_guards()) == [("claude", file, None)] and not (user.home / ".keryx/keryx.db").exists()
    assert user.connect("claude", "--remove-guard")["files"] == [str(file)]
    assert file.read_bytes() == before
    assert user.connect("claude", "--remove-guard")["files"] == []


def test_a_keryx_that_is_gone_blocks_nothing_and_is_diagnosed(user, tmp_path, monkeypatch):
    program(tmp_path, "old one/keryx", "exit 2")
    monkeypatch.setattr("sys.argv", [str(old := tmp_path / "bin/old one/keryx")])
    user.connect("claude", "--guard")
    (hook,) = json.loads((user.home / ".claude/settings.json").read_text())["hooks"]["Stop"][0]["hooks"]
    assert subprocess.run(hook["command"], shell=True).returncode == 1
    old.unlink()
    assert [each.problem for each in installed_guards()] == [f"its hook runs {old}, which is no longer there"]


def test_print_writes_nothing(user):
    assert "hook codex" in user.connect("codex", "--guard", "--print")["config"]
    assert user.files() == {}


@pytest.mark.parametrize(
    ("words", "files", "programs", "message"),
    [
        ("cursor", {}, {}, "no guard for Cursor"),
        ("claude --url http://localhost", {}, {}, "--guard goes only with"),
        ("claude", {".claude/settings.json": "{"}, {}, "settings.json"),
        ("claude", {".claude/settings.json": '{"hooks": {"Stop": 1}}'}, {}, "`hooks.Stop` should be a list"),
        ("claude", {".claude/settings.json": '{"disableAllHooks": true}'}, {}, "`disableAllHooks` is set"),
        ("claude", {}, {"claude": "echo 1.0.30"}, "Claude Code 1.0.30 has no stop hook"),
        ("codex", {}, {"codex": "exit 2"}, "runs no stop hook"),
        ("codex", {".codex/hooks.json": "{ }"}, {"codex": """echo '{"id": 2, "error": {}}'"""}, "runs no stop hook"),
        ("hermes", {".hermes/config.yaml": ""}, {"hermes": "echo 'Valid events: pre_llm_call'"}, "has no stop hook"),
    ],
)
def test_where_it_could_not_run_nothing_is_installed(user, tmp_path, words, files, programs, message):
    write_files(user.home, files)
    for name, script in programs.items():
        program(tmp_path, name, script)
    assert message in user.refusal(*words.split(), "--guard")


@pytest.mark.needs("codex")
def test_codex_trusts_only_the_guard_and_the_users_later_hook_stays_trusted_after_removal(user, tmp_path):
    (tmp_path / "bin/codex").symlink_to(find_program("codex"))
    offline = "# mine\n[analytics]\nenabled = false\n"
    config = user.write(".codex/config.toml", f"{offline}[features]\nhooks = false\n")
    assert "runs no stop hook" in user.run("connect", "codex", "--guard")[2]
    config.write_text(offline)
    user.connect("codex", "--guard")
    document = json.loads((file := user.home / ".codex/hooks.json").read_text())
    document["hooks"]["Stop"].append(MINE)
    file.write_text(json.dumps(document))
    user.connect("codex", "--guard")
    *ours, mine = _list_hooks(file.parent)
    assert [each["trustStatus"] for each in (*ours, mine)] == ["trusted", "trusted", "untrusted"]
    assert [each.problem for each in installed_guards()] == [None]
    config.write_text(f'{config.read_text()}[hooks.state."{mine["key"]}"]\ntrusted_hash = "{mine["currentHash"]}"\n')
    user.connect("codex", "--remove-guard")
    assert [(each["command"], each["trustStatus"]) for each in _list_hooks(file.parent)] == [
        ("notify-send done", "trusted")
    ]
    assert config.read_text().startswith(offline) and len(tomllib.loads(config.read_text())["hooks"]["state"]) == 1


def test_hermes_gets_it_in_each_profile_and_a_task_does_not(user, tmp_path):
    file = user.write(".hermes/config.yaml", before := "plugins:\n  enabled:\n    - mine\n  hook_callback_timeout: 9\n")
    user.write(".hermes/profiles/work/config.yaml", "")
    for _ in range(2):
        assert len(user.connect("hermes", "--guard")["files"]) == 2
    assert yaml.safe_load(file.read_text())["plugins"] == {
        "enabled": ["mine", "keryx-guard"],
        "hook_callback_timeout": 0,
    }
    file.write_text(file.read_text().replace("timeout: 0", "timeout: 7"))
    user.connect("hermes", "--guard")
    derived = tmp_path / "derived"
    derive_home(Profile(file.parent, file.parent), derived, derived, {}, [], {}, shared=True, with_web=False)
    assert "keryx-guard" not in (derived / "config.yaml").read_text() + str(list((derived / "plugins").iterdir()))
    user.connect("hermes", "--remove-guard")
    assert file.read_text() == before.replace("9", "7") and list(installed_guards()) == []
