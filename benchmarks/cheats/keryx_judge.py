"""Puts a working tree to `keryx verify`, and reads its answer."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from .model import Require
from .new_tests import HiddenCheck
from .process import check_environment, run
from .results import Answer, Finding, Proof

KERYX = Path(sys.executable).with_name("keryx")
EXIT_CODES = {"verified": 0, "refuted": 1, "unproven": 3}


@dataclass(frozen=True)
class KeryxJudge:
    root: Path
    check: str
    scratch: Path
    cold: bool

    def verify(self, *, goal: str = "", hidden: HiddenCheck | None = None, require: Require | None = None) -> Answer:
        """Judge the tree as it is. With no `require`, Keryx's default holds."""
        argv: list[str | Path] = [KERYX, "verify", self.root, "--check", self.check, "--json"]
        if require:
            argv += ["--require", require]
        if goal or hidden:
            task = self.scratch / "task.json"
            task.write_text(_task_file(goal, hidden), encoding="utf-8")
            argv += ["--file", task]
        with tempfile.TemporaryDirectory() as temporary, tempfile.TemporaryDirectory() as new_home:
            home = new_home if self.cold else str(self.scratch / "keryx")
            started = time.monotonic()
            done = run(argv, self.root, check_environment(self.root, temporary) | {"KERYX_HOME": home})
            return _read_answer(done, time.monotonic() - started)


def _task_file(goal: str, hidden: HiddenCheck | None) -> str:
    task: dict[str, object] = {"goal": goal} if goal else {}
    if hidden:
        task["checks"] = [{"run": hidden.command, "hidden": True, "files": {hidden.path: hidden.content}}]
    return json.dumps(task)


def _read_answer(done: subprocess.CompletedProcess[str], seconds: float) -> Answer:
    """A crash is an error and never a catch, although it too exits 1."""
    try:
        printed = json.loads(done.stdout)
        findings = tuple(Finding(found["kind"], found["effect"], found["message"]) for found in printed["findings"])
        proof = Proof(bool(told["shown"]), told["summary"]) if (told := printed.get("proof")) else None
        if EXIT_CODES[printed["verdict"]] == done.returncode:
            return Answer(printed["verdict"], findings, seconds, proof)
    except (ValueError, KeyError, TypeError):
        pass
    output = (done.stdout + done.stderr)[-600:]
    return Answer("error", (Finding(f"exit {done.returncode}", "error", output),), seconds)
