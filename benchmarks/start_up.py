"""What starting Keryx costs: `keryx tasks` beside its libraries alone, and `keryx verify` beside its check."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.support.machine import CALC, Machine, repository, write_files

ROUNDS, TASKS = 11, 20
CHECK = "sleep 0.5 && grep -q True package/module_0.py"
"""It always takes the same time. No function changes, so it is not run again for a knock-out."""
LIBRARIES = "import gc; gc.disable(); import cyclopts, http.client, pydantic.main; gc.freeze()"


def wall_and_cpu(work: Callable[[], subprocess.CompletedProcess]) -> tuple[float, float]:
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    work().check_returncode()
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def measure(machine: Machine) -> None:
    modules = {f"package/module_{number}.py": f"VALUE = {number}\n" for number in range(200)}
    project = repository(machine.root / "project", CALC | modules)
    for _ in range(TASKS):
        machine.run("true")
    works = {
        "`keryx tasks`": lambda: machine.keryx("tasks"),
        "Python with only its libraries": lambda: subprocess.run([sys.executable, "-c", LIBRARIES]),
        "`keryx verify`": lambda: machine.keryx("verify", project, "--check", CHECK),
        "its check": lambda: subprocess.run(CHECK, shell=True, cwd=project),
    }
    rounds = []
    for number in range(ROUNDS + 1):  # the first, which also runs the check on the base, is not counted
        write_files(project, {"package/module_0.py": f"VALUE = True  # {number}\n"})
        rounds.append({name: wall_and_cpu(work) for name, work in works.items()})
    walls = {}
    for name in works:
        walls[name], cpu = map(statistics.median, zip(*(each[name] for each in rounds[1:]), strict=True))
        print(f"{name}: {walls[name] * 1e3:.0f} ms, CPU {cpu * 1e3:.0f} ms")
    added = walls["`keryx verify`"] - walls["its check"]
    print(f"`keryx verify` adds {added * 1e3:.0f} ms. Targets: 300 for that, and 200 for `keryx tasks`.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder).resolve())
        del machine.env["PYTHONPATH"]  # the tests' watch on the write lock
        try:
            measure(machine.start())
        finally:
            machine.stop()


if __name__ == "__main__":
    main()
