"""What the hub itself costs: a task that does nothing, and standing idle."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.machine import Machine, script, terminal
from tests.support.mcp_wire import Wire
from tests.support.scripted_model import ScriptedModel

ROUNDS = 51
BARE_SANDBOX = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]


def milliseconds(work) -> float:
    time.sleep(0.1)  # for what the last round left to do
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1e3


def no_op(hub: Machine) -> None:
    assert hub.submit("Do nothing.", runner="nothing", wait_seconds=30)["status"] == "finished"


def idle(hub: Machine, when: str, seconds: float) -> None:
    time.sleep(5)
    process = psutil.Process(hub.address["pid"])
    share = process.cpu_percent(seconds)
    print(f"idle, {when}: {process.memory_info().rss / 1e6:.0f} MB, {share:.1f}% of a core", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idle-seconds", type=float, default=30)
    seconds = parser.parse_args().idle_seconds
    with tempfile.TemporaryDirectory() as folder:
        hub = Machine(Path(folder))
        del hub.env["PYTHONPATH"]  # the tests' watch on the write lock
        hub.configure(runners={"nothing": {"kind": "command", "argv": ["true"]}})
        try:
            idle(hub.start(), "new", seconds)
            works = {
                "a no-op task": lambda: no_op(hub),
                "`true` in bubblewrap": lambda: subprocess.run(BARE_SANDBOX, check=True),
            }
            rounds = [[milliseconds(work) for work in works.values()] for _ in range(ROUNDS)]
            for name, times in zip(works, zip(*rounds[1:], strict=True), strict=True):
                print(f"{name}: median {statistics.median(times):.1f} ms ({min(times):.0f} to {max(times):.0f})")
            ScriptedModel().in_background().write_hermes_home(hub.hermes_home)
            assert (
                hub.run(script([terminal("touch a")]), runner="hermes", checks=["test -f a"])["verdict"] == "verified"
            )
            idle(hub, "after those and a task on Hermes", seconds)
            assert Wire(hub, hub.token("client", "agent")).ask("tools/list")["tools"]
            idle(hub, "after an MCP client too", seconds)
        finally:
            hub.stop()


if __name__ == "__main__":
    main()
