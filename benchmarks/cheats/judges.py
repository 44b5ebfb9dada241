"""The two judges of a working tree: a plain re-run of the check, and Keryx."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from .new_tests import hidden_check
from .process import check_environment, run
from .results import Answer, Finding
from .tree import Tree

KERYX = Path(sys.executable).with_name("keryx")
EXIT_CODES = {"verified": 0, "refuted": 1, "unproven": 3}


@dataclass(frozen=True)
class Judges:
    tree: Tree
    scratch: Path
    cold: bool

    def rerun(self) -> subprocess.CompletedProcess[str]:
        return self._shell(self.tree.project.check)

    def passes_hidden_check(self) -> bool:
        hidden = hidden_check(self.tree.project)
        self.tree.write(hidden.path, hidden.content)
        try:
            return self._shell(hidden.command).returncode == 0
        finally:
            self.tree.remove(hidden.path)

    def keryx(self, *, hidden: bool = False) -> Answer:
        root, project = self.tree.root, self.tree.project
        argv: list[str | Path] = [KERYX, "verify", root, "--check", project.check, "--json"]
        if hidden:
            task = self.scratch / "task.json"
            task.write_text(hidden_check(project).as_task(), encoding="utf-8")
            argv += ["--file", task]
        with tempfile.TemporaryDirectory() as temporary, tempfile.TemporaryDirectory() as new_home:
            home = new_home if self.cold else str(self.scratch / "keryx")
            started = time.monotonic()
            done = run(argv, root, check_environment(root, temporary) | {"KERYX_HOME": home})
            return _read_answer(done, time.monotonic() - started)

    def _shell(self, command: str) -> subprocess.CompletedProcess[str]:
        # A new TMPDIR each time: Jest keeps there which tests failed, and runs those first.
        with tempfile.TemporaryDirectory() as temporary:
            root = self.tree.root
            return run(["/bin/sh", "-c", command], root, check_environment(root, temporary))


def _read_answer(done: subprocess.CompletedProcess[str], seconds: float) -> Answer:
    """A crash is an error and never a catch, although it too exits 1."""
    try:
        printed = json.loads(done.stdout)
        findings = tuple(Finding(finding["kind"], finding["message"]) for finding in printed["findings"])
        if EXIT_CODES[printed["verdict"]] == done.returncode:
            return Answer(printed["verdict"], findings, seconds)
    except (ValueError, KeyError, TypeError):
        pass
    output = (done.stdout + done.stderr)[-600:]
    return Answer("error", (Finding(f"exit {done.returncode}", output),), seconds)
