import textwrap
import uuid

import pytest

from tests.support.machine import write_files

_HEAD = "import os, sys, time\nfrom pathlib import Path\nfrom keryx.plugins import *\n"


class Project:
    """A plugin's folder, enabled on the shared hub under a name of its own."""

    def __init__(self, hub, folder):
        self.hub, self.folder, self.name = hub, folder / "plugin", f"p{uuid.uuid4().hex[:6]}"
        self.log = folder / "log"
        entry = f'[project]\nname = "x"\n[project.entry-points."keryx.plugins"]\n{self.name} = "code_of_it"\n'
        write_files(self.folder, {"pyproject.toml": entry})

    def write(self, source):
        note = f"def note(what):\n    with open({str(self.log)!r}, 'a') as log:\n        print(what, file=log)\n"
        write_files(self.folder, {"code_of_it.py": _HEAD + note + textwrap.dedent(source)})
        return self

    def enable(self, source):
        done = self.hub.keryx("plugin", "enable", self.write(source).folder)
        assert done.returncode == 0, done.stderr
        return self

    @property
    def notes(self):
        return self.log.read_text().splitlines() if self.log.exists() else []

    @property
    def standing(self):
        return next(each for each in self.hub.json("plugin list") if each["name"] == self.name)


@pytest.fixture
def project(desk, tmp_path):
    project = Project(desk.hub, tmp_path)
    yield project
    if (desk.hub.home / "plugins" / project.name).exists():
        desk.hub.keryx("plugin", "remove", project.name)
