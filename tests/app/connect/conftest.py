import json
import os
import sys

import pytest

from keryx.access.tokens import authenticate
from keryx.app.config import open_store
from keryx.cli.main import build_app, run_app
from keryx.core.home import Home
from tests.support.machine import KERYX, write_files


class User:
    """Runs the command in this process, in an empty HOME."""

    def __init__(self, home, capsys):
        self.home, self._capsys = home, capsys

    def run(self, *words):
        status = run_app(build_app(words[0]), list(words))
        return status, *self._capsys.readouterr()

    def connect(self, *words):
        status, out, err = self.run("connect", *words, "--json")
        assert status == 0, err
        return json.loads(out)

    def refusal(self, *words):
        """The message, given that no file changed and no token was made."""
        files, holders = self.files(), self.holders()
        status, out, _ = self.run("connect", *words, "--json")
        assert status in (2, 4)
        assert (self.files(), self.holders()) == (files, holders)
        return json.loads(out)["error"]["message"]

    def write(self, name, content):
        return write_files(self.home, {name: content}) / name

    def files(self):
        return {
            each: each.read_bytes() for each in self.home.rglob("*") if each.is_file() and ".keryx" not in each.parts
        }

    def holders(self):
        return [(each["name"], each["project"]) for each in json.loads(self.run("token", "list", "--json")[1])]

    def principal(self, token):
        return authenticate(open_store(Home.from_environment()), f"Bearer {token}")


@pytest.fixture
def user(tmp_path, monkeypatch, capsys):
    for name in [
        name
        for name in os.environ
        if name.startswith(("KERYX", "CLAUDE", "CODEX", "XDG", "OPENCODE", "GEMINI", "HERMES"))
    ]:
        monkeypatch.delenv(name)
    home = tmp_path / "user"
    home.mkdir()
    # Only its path is recorded; test_real_clients.py runs the real one.
    write_files(tmp_path, {"bin/hermes": ""}).joinpath("bin/hermes").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "argv", [KERYX])
    return User(home, capsys)
