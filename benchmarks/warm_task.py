"""Submit to verdict on a warm hub, beside a cold `hermes chat -q` of the same script.

The two alternate, and each starts on a quiet machine: the hub's next agent has finished warming.
TEST_HERMES names another Hermes to measure.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.machine import CALC, HERMES, Machine, repository, script, terminal, until
from tests.support.scripted_model import ScriptedModel

GOAL = script([terminal("echo one > out.txt"), terminal("cat out.txt"), {"say": "Done."}])
TARGET = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder).resolve())
        machine.configure(warm_agents=1)
        model = ScriptedModel().in_background()
        model.write_hermes_home(machine.hermes_home)
        cold_env = machine.env | {"HERMES_HOME": str(model.write_hermes_home(machine.root / "cold-home"))}
        project, cold_project = (repository(machine.root / name, CALC) for name in ("project", "cold"))

        def warm() -> None:
            task = machine.submit(GOAL, project, runner="hermes", checks=["test -s out.txt"], wait_seconds=50)
            assert (task["verdict"], task["attempts"][0]["tool_calls"]) == ("verified", 2), task

        def cold() -> None:
            argv = [str(HERMES), "chat", "-Q", "-q", GOAL]
            subprocess.run(argv, cwd=cold_project, env=cold_env, check=True, capture_output=True)
            (cold_project / "out.txt").unlink()

        times: dict[str, list[float]] = {"warm": [], "cold": []}
        try:
            machine.start()
            for _ in range(rounds + 1):
                for work in (warm, cold):
                    began = time.perf_counter()
                    work()
                    times[work.__name__].append(time.perf_counter() - began)
                    until(lambda: machine.request("GET", "/v1/status")[1]["warm_agents"])
        finally:
            machine.stop()
    # The first round fills Hermes's caches, and the hub had no warm agent for it.
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    for name, label in (("warm", "Keryx, warm"), ("cold", "hermes chat -q, cold")):
        print(f"{label}: median {medians[name]:.2f} s ({min(times[name][1:]):.2f} to {max(times[name][1:]):.2f})")
    print(f"Keryx, first task of a hub: {times['warm'][0]:.2f} s")
    print(f"ratio {medians['warm'] / medians['cold']:.2f}, target at most {TARGET}")


if __name__ == "__main__":
    main()
