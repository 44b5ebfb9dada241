"""A task in a tree of 50,000 files beside the same task in one of 500: time, CPU and disk."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.machine import CALC, FIXED, Machine, git

SIZES, ROUNDS, TARGET = (500, 50_000), 3, 2.5


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """By how much the home grew."""


def project_of(folder: Path, size: int) -> Path:
    names = [f"src/d{number // 2_500}/e{number // 50}/f{number}.py" for number in range(size - len(CALC))]
    files = CALC | {"calc.py": FIXED} | {name: f"# {name}\n" * 20 for name in names}
    script = "commit refs/heads/main\ncommitter Test <test@localhost> 0 +0000\ndata 0\n"
    script += "".join(f"M 644 inline {name}\ndata {len(text)}\n{text}\n" for name, text in files.items())
    git(folder.parent, "init", "-q", "--initial-branch=main", folder.name)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=script.encode(), check=True)
    git(folder, "reset", "-q", "--hard")
    return folder


def goal(number: int) -> str:
    """Add a function and its test. Each round's differ, so that only the base's run can be reused."""
    return (
        f"printf '\\n\\ndef times(a):\\n    return {number} * a\\n' >> calc.py; "
        f"printf 'import calc\\ndef test_times():\\n    assert calc.times(1) == {number}\\n' > tests/test_times.py"
    )


def megabytes_in(folder: Path) -> float:
    return int(subprocess.run(["du", "-sk", folder], capture_output=True, check=True).stdout.split()[0]) / 1e3


def cpu_seconds_of(hub: Machine) -> float:
    return sum(psutil.Process(hub.address["pid"]).cpu_times()[:4])


def task(hub: Machine, project: Path, number: int) -> Cost:
    """The time ends at the verdict. The CPU includes clearing up after it."""
    disk, cpu, began = megabytes_in(hub.home), cpu_seconds_of(hub), time.perf_counter()
    outcome = hub.run(goal(number), project, checks=["pytest -q tests"])
    seconds = time.perf_counter() - began
    assert outcome["verdict"] == "verified", outcome
    while any((hub.home / "scratch").iterdir()):
        time.sleep(0.02)
    return Cost(seconds, cpu_seconds_of(hub) - cpu, megabytes_in(hub.home) - disk)


def report(label: str, small: Cost, large: Cost) -> None:
    for size, cost in zip(SIZES, (small, large), strict=True):
        spent = f"{cost.seconds:.2f} s, {cost.cpu_seconds:.2f} s of CPU in the hub and its git"
        print(f"{label}, {size:,} files: {spent}, {cost.megabytes:.1f} MB more in the home")
    print(f"{label}: {large.seconds / small.seconds:.2f} times as long; target at most {TARGET}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        hub = Machine(root := Path(folder).resolve())
        projects = [project_of(root / f"project-{size}", size) for size in SIZES]
        try:
            task(hub.start(), project_of(root / "warm-up", len(CALC)), 2)
            report("a project's first task", *(task(hub, project, 2) for project in projects))
            rounds = [[task(hub, project, 3 + number) for project in projects] for number in range(ROUNDS)]
            by_size = zip(*rounds, strict=True)
            report("a later task", *(Cost(*map(statistics.median, zip(*each, strict=True))) for each in by_size))
        finally:
            hub.stop()


if __name__ == "__main__":
    main()
