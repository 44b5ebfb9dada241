"""The guard's hooks in a turn that changes nothing, beside `git status` and starting Keryx."""

import json
import subprocess
import tempfile
from pathlib import Path

from benchmarks.verifier import medians
from tests.support.machine import CALC, Machine, git, repository


def quiet_turn(root: Path, files: int) -> None:
    machine = Machine(root)
    del machine.env["PYTHONPATH"]  # the tests' watch on the write lock
    modules = {f"package_{number // 100}/module_{number}.py": f"VALUE = {number}\n" for number in range(files)}
    project = repository(root / "project", CALC | modules)

    def hook(event: str) -> None:
        stdin = json.dumps({"hook_event_name": event, "session_id": "one", "cwd": str(project)})
        done = machine.keryx("hook", "claude", stdin=stdin)
        assert (done.returncode, done.stdout) == (0, ""), done

    def start() -> subprocess.CompletedProcess[str]:
        return machine.keryx("hook", "claude", env={"KERYX_TASK_ID": "so that it returns at once"})

    works = (lambda: hook("UserPromptSubmit"), lambda: hook("Stop"), start, lambda: git(project, "status"))
    labels = ("at a prompt", "at a stop", "starting Keryx", "git status")
    times = medians(lambda number: None, *works)
    print(
        f"{files:,} files:",
        ", ".join(f"{label} {1000 * each:.0f} ms" for label, each in zip(labels, times, strict=True)),
    )


if __name__ == "__main__":
    for count in (200, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            quiet_turn(Path(folder), count)
