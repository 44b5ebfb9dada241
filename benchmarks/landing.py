"""`keryx land` on a branch that has not moved and on one that has, beside git, a bare command and the check.

It works in a clone, so the repository that is given stays as it is.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import psutil

from tests.support.machine import CALC, FIXED, KERYX, Machine, git, repository, write_files

ENVIRONMENTS = (".venv", "node_modules")
COMMIT, BARE, CHECK = "`git commit` of one new file", "`keryx tasks`", "one plain run of the check"
UNMOVED, MOVED = "`keryx land`, unmoved branch", "`keryx land`, moved branch"


@dataclass
class Times:
    wall: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)
    in_hub: list[float] = field(default_factory=list)


class Bench:
    def __init__(self, hub: Machine, project: Path, check: str) -> None:
        self.hub, self.project, self.check = hub, project, check
        self.times: dict[str, Times] = defaultdict(Times)

    def cpu_so_far(self) -> float:
        """Return the seconds of our commands, the hub and its git. A sandbox's are not reported to the hub."""
        ours, hubs = resource.getrusage(resource.RUSAGE_CHILDREN), psutil.Process(self.hub.address["pid"]).cpu_times()
        return ours.ru_utime + ours.ru_stime + hubs.user + hubs.system + hubs.children_user + hubs.children_system

    def time(self, name: str, command: str) -> None:
        env = self.hub.env | {"PATH": os.pathsep.join([str(self.project / ".venv/bin"), self.hub.env["PATH"]])}
        time.sleep(0.2)  # for what the last command left to do
        cpu, began = self.cpu_so_far(), time.perf_counter()
        done = subprocess.run(command, shell=True, cwd=self.project, env=env, capture_output=True, text=True)
        self.times[name].wall.append(time.perf_counter() - began)
        self.times[name].cpu.append(self.cpu_so_far() - cpu)
        if done.returncode:
            sys.exit(f"`{command}` exited with {done.returncode}:\n{done.stdout}{done.stderr}")

    def verified_task(self, file: str) -> dict:
        task = self.hub.run(f"echo new > {file}", self.project, checks=[self.check], require="no-regression")
        if task["verdict"] != "verified":
            sys.exit(self.hub.keryx("task", task["id"]).stdout)
        return task

    def land(self, name: str, task: dict) -> None:
        self.time(name, f"{KERYX} land {task['id']}")
        at = {event["kind"]: datetime.fromisoformat(event["at"]) for event in self.hub.events(task)}
        self.times[name].in_hub.append((at["task.landed"] - at["landing.queued"]).total_seconds())
        assert ("landing.merged" in at) == (name == MOVED), "a merged tree is judged just when the branch has moved"
        assert f"Keryx-Task: {task['id']}" in git(self.project, "log", "-1")

    def round(self, number: int) -> None:
        self.land(UNMOVED, self.verified_task(f"unmoved-{number}.txt"))
        self.time(BARE, f"{KERYX} tasks")
        task = self.verified_task(f"moved-{number}.txt")
        git(write_files(self.project, {f"mine-{number}.txt": "new\n"}), "add", f"mine-{number}.txt")
        self.time(COMMIT, "git commit --quiet --no-verify --message 'Move the branch'")
        self.land(MOVED, task)
        self.time(CHECK, self.check)

    def report(self) -> None:
        for name in (UNMOVED, BARE, COMMIT, MOVED, CHECK):
            wall, cpu, in_hub = (times := self.times[name]).wall, times.cpu, times.in_hub
            print(f"{name}: {statistics.median(wall):.3f} s ({min(wall):.2f} to {max(wall):.2f})", end="")
            print(f", {statistics.median(in_hub):.2f} s of it in the hub" if in_hub else "", end="")
            print(f"; CPU {statistics.median(cpu):.2f} s")
        print("target for an unmoved branch: under 1 s, and nothing is judged")


def clone(source: Path, project: Path) -> Path:
    git(project.parent, "clone", "--quiet", "--no-hardlinks", str(source.resolve()), project.name)
    for name in ENVIRONMENTS:
        if (source / name).is_dir():
            shutil.copytree(source / name, project / name, symlinks=True, dirs_exist_ok=True)
    return write_files(project, {".git/info/exclude": "\n".join(ENVIRONMENTS)})


def small_project(project: Path) -> Path:
    modules = {f"package/module_{number}.py": f"VALUE = {number}\n" for number in range(200)}
    return repository(project, CALC | modules | {"calc.py": FIXED, ".gitignore": "__pycache__/\n"})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.landing", description=__doc__)
    parser.add_argument("path", type=Path, nargs="?", help="a git repository (default: a made-up one of 204 files)")
    parser.add_argument("--check", default="pytest -q", metavar="CMD", help="it must pass (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: %(default)s")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be above 0")
    if options.path and not (options.path / ".git").exists():
        parser.error(f"{options.path} is not the top of a git repository")
    with tempfile.TemporaryDirectory() as folder:
        hub = Machine(Path(folder).resolve())
        del hub.env["PYTHONPATH"]  # the tests' audit hook, which slows the hub
        project = clone(options.path, hub.root / "project") if options.path else small_project(hub.root / "project")
        for key, value in {"user.name": "Benchmark", "user.email": "b@localhost", "commit.gpgSign": "false"}.items():
            git(project, "config", key, value)
        try:
            bench = Bench(hub.start(), project, options.check)
            for number in range(options.rounds):
                bench.round(number)
            files = len(git(project, "ls-tree", "-r", f"HEAD~{3 * options.rounds}").splitlines())
            print(f"{files:,} files, medians of {options.rounds} rounds, load {os.getloadavg()[0]:.1f}")
            bench.report()
        finally:
            hub.stop()


if __name__ == "__main__":
    main()
