import io
import json
import os
import subprocess
import sys
import uuid

import pytest

from keryx.cli.main import build_app, run_app
from tests.support.machine import CALC, FIXED, PROGRAMS, repository


class Session:
    """Plays Claude Code's part: it runs commands, saves them in a transcript, and calls the hook in this process."""

    def __init__(self, folder, logs, monkeypatch, capsys):
        self.folder, self.id = folder, uuid.uuid4().hex
        self._log, self._monkeypatch, self._capsys = logs / f"{self.id}.jsonl", monkeypatch, capsys

    def call(self, stdin):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return run_app(build_app("hook"), ["hook", "claude"]), *self._capsys.readouterr()

    def event(self, name, **fields):
        common = {"session_id": self.id, "cwd": str(self.folder), "transcript_path": str(self._log)}
        return self.call(json.dumps({"hook_event_name": name, **common, **fields}).encode())

    def _answer(self, name, **fields):
        status, out, err = self.event(name, **fields)
        assert (status, err) == (0, "")
        return json.loads(out or "{}")

    def prompt(self, **fields):
        return self._answer("UserPromptSubmit", **fields)

    def stop(self, report="Done.", **fields):
        return self._answer("Stop", last_assistant_message=report, **fields)

    def run(self, command):
        who = {f"GIT_{role}_{key}": "a@localhost" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        subprocess.run(command, shell=True, cwd=self.folder, env=os.environ | who, check=True, capture_output=True)
        use = {"type": "tool_use", "id": uuid.uuid4().hex, "name": "Bash", "input": {"command": command}}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": ""}
        with self._log.open("a") as log:
            for role, block in (("assistant", use), ("user", result)):
                print(json.dumps({"type": role, "sessionId": self.id, "message": {"content": [block]}}), file=log)

    def turn(self, command, report="Done."):
        assert self.prompt() == {}
        self.run(command)
        return self.stop(report)


@pytest.fixture
def project(tmp_path):
    """A project whose two tests pass."""
    return repository(tmp_path / "calc", CALC | {"calc.py": FIXED, "keryx.toml": 'checks = ["pytest -q"]\n'})


@pytest.fixture
def session_in(tmp_path, monkeypatch, capsys):
    for name in [name for name in os.environ if name.startswith(("KERYX", "PYTEST", "XDG"))]:
        monkeypatch.delenv(name)
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PATH", f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}")
    return lambda folder: Session(folder, tmp_path, monkeypatch, capsys)


@pytest.fixture
def session(session_in, project):
    return session_in(project)
