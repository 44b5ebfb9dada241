import os

import pytest


@pytest.fixture
def user(tmp_path, monkeypatch):
    """An empty $HOME, with none of the developer's variables or programs."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path
