"""How soon a step starts once it is ready, and the hub's time for each step of a small and of a large mission."""

import argparse
import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path

import psutil

from tests.support.machine import Machine
from tests.support.missions import events

CHAIN, WIDTH = 30, 10
FILE_IS_THERE = {"kind": "file", "path": "done"}


def run(machine: Machine, steps: list[dict]) -> dict:
    mission = machine.run(
        "Benchmark", tasks=steps, checks=[FILE_IS_THERE], require="no-regression", final_approval=False
    )
    assert mission["verdict"] == "verified", mission["findings"]
    return mission


def step(number: int, needs: list[int]) -> dict:
    goal = f"echo {number} > lane-{number % WIDTH}; touch done"
    return {"id": f"s{number}", "needs": [f"s{each}" for each in needs], "goal": goal, "checks": [FILE_IS_THERE]}


def milliseconds(earlier: dict, later: dict) -> float:
    return (datetime.fromisoformat(later["at"]) - datetime.fromisoformat(earlier["at"])).total_seconds() * 1e3


def start_up(machine: Machine) -> None:
    mission = run(machine, [step(number, [number - 1] * (number > 0)) for number in range(CHAIN + 1)])
    told = events(machine, mission, "attempt.started,task.finished")[1:-2]
    waits = [milliseconds(*pair) for pair in zip(told[::2], told[1::2], strict=True)]
    plain = [milliseconds(*machine.events(machine.run("true"))[:2]) for _ in range(CHAIN)]
    print(f"a need's verdict to the next step's attempt: {statistics.median(waits):.0f} ms ", end="")
    print(f"({min(waits):.0f} to {max(waits):.0f}), target under 100 (a plain task: {statistics.median(plain):.0f} ms)")


def chains(size: int) -> list[dict]:
    """Each step rewrites its chain's file, so the workspace is as small at the last step as at the first."""
    return [step(number, [number - WIDTH] * (number >= WIDTH)) for number in range(size)]


def fan(size: int) -> list[dict]:
    return [step(number, []) | {"goal": f"touch done file-{number}"} for number in range(size)]


def per_step(machine: Machine, steps: list[dict]) -> float:
    """The hub's CPU time, without that of the agents and of git."""
    hub, began, size = psutil.Process(machine.address["pid"]), time.monotonic(), len(steps)
    before = sum(hub.cpu_times()[:2])
    run(machine, steps)
    cpu, wall = (sum(hub.cpu_times()[:2]) - before) / size * 1e3, (time.monotonic() - began) / size * 1e3
    print(f"  {size:,} steps: {cpu:.0f} ms of hub CPU and {wall:.0f} ms in all for each")
    return cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs=2, default=(100, 1_000), metavar=("FEW", "MANY"))
    sizes = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder).resolve())
        try:
            start_up(machine.start())
            for shape in (chains, fan):
                small, large = (per_step(machine, shape(size)) for size in sizes)
                print(f"{shape.__name__}: ratio {large / small:.2f}, target at most 1.3")
        finally:
            machine.stop()


if __name__ == "__main__":
    main()
