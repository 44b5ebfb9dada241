"""The guard's hooks in a turn that changes nothing, beside `git status` and starting Keryx."""

import json
import resource
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.support.machine import CALC, Machine, git, repository

ROUNDS = 15


def cpu_of(work: Callable[[], object]) -> float:
    """The CPU seconds of the processes that `work` starts."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    work()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def quiet_turn(root: Path, files: int) -> None:
    machine = Machine(root)
    del machine.env["PYTHONPATH"]  # the tests' watch on the write lock
    modules = {f"package_{number // 100}/module_{number}.py": f"VALUE = {number}\n" for number in range(files)}
    project = repository(root / "project", CALC | modules)

    def hook(event: str, **variables: str) -> None:
        stdin = json.dumps({"hook_event_name": event, "session_id": "one", "cwd": str(project)})
        done = machine.keryx("hook", "claude", stdin=stdin, env=variables)
        assert (done.returncode, done.stdout) == (0, ""), done

    works: dict[str, Callable[[], object]] = {
        "at a prompt": lambda: hook("UserPromptSubmit"),
        "at a stop": lambda: hook("Stop"),
        "starting Keryx": lambda: hook("Stop", KERYX_TASK_ID="with which it returns at once"),
        "git status": lambda: git(project, "status"),
    }
    first, *rounds = ({label: cpu_of(work) for label, work in works.items()} for _ in range(ROUNDS + 1))
    medians = (f"{label} {1000 * statistics.median(each[label] for each in rounds):.0f} ms" for label in works)
    print(f"{files:,} files, CPU: {', '.join(medians)}; the first prompt {first['at a prompt']:.2f} s")


if __name__ == "__main__":
    for count in (200, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            quiet_turn(Path(folder), count)
