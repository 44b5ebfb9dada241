"""Server CPU for each `task_get`, beside a bare one-tool server, with one task stored and with 100,000.

The servers take turns, round after round, so that all meet the same machine.
"""

import argparse
import contextlib
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks import mcp_load
from tests.support.machine import CALC, FIX, Machine, repository, until

MANY = 100_000


def start_hub(stack: contextlib.ExitStack, root: Path, copies: int) -> tuple:
    root.mkdir()
    machine = Machine(root)
    machine.configure(workspaces=[str(root)])
    stack.callback(machine.stop)
    task = machine.start().run(FIX, repository(root / "calc", CALC), checks=["pytest -q"])
    assert task["verdict"] == "verified", task
    with contextlib.closing(sqlite3.connect(machine.home / "keryx.db")) as database, database:
        database.execute(
            """WITH RECURSIVE n(i) AS (SELECT 1 WHERE :copies UNION ALL SELECT i + 1 FROM n WHERE i < :copies)
               INSERT INTO tasks (id, project, principal, status, task, work)
               SELECT lower(hex(randomblob(6))), project, principal, status, task, work FROM n, tasks WHERE seq = 1""",
            {"copies": copies},
        )
        assert database.execute("SELECT count(*) FROM tasks").fetchone() == (copies + 1,)
    address = machine.address
    return address["pid"], f"{address['url']}/mcp", machine.token("load", "agent"), "task_get", {"task_id": task["id"]}


def start_bare(stack: contextlib.ExitStack, *flags: str) -> tuple:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = subprocess.Popen([sys.executable, "-m", "benchmarks.bare_mcp", str(port), *flags])
    stack.callback(process.kill)
    until(lambda: psutil.Process(process.pid).net_connections())
    return process.pid, f"http://127.0.0.1:{port}/mcp", "", "ping", {}


def cpu_per_call(pid: int, url: str, token: str, tool: str, arguments: dict, calls: int) -> float:
    before = sum(psutil.Process(pid).cpu_times()[:2])
    report = mcp_load.run(
        url, token, tool, arguments, concurrency=1, count=calls, expect="verified" if token else "pong"
    )
    assert not report["errors"], report
    return (sum(psutil.Process(pid).cpu_times()[:2]) - before) * 1e3 / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--calls", type=int, default=400)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        servers = {
            "bare server": start_bare(stack),
            "bare server, the SDK's defaults": start_bare(stack, "--defaults"),
            "task_get": start_hub(stack, Path(folder, "one").resolve(), 0),
            f"task_get, {MANY:,} tasks": start_hub(stack, Path(folder, "many").resolve(), MANY - 1),
        }
        rounds = [[cpu_per_call(*each, options.calls) for each in servers.values()] for _ in range(options.rounds + 1)]
    medians = []
    for name, times in zip(servers, zip(*rounds[1:], strict=True), strict=True):
        medians.append(statistics.median(times))
        print(f"{name}: {medians[-1]:.2f} ms of CPU a call ({min(times):.2f} to {max(times):.2f})")
    bare, defaults, one, many = medians
    print(f"task_get against bare: {one / bare:.2f}, target at most 1.5 ({one / defaults:.2f} against the defaults)")
    print(f"{MANY:,} tasks against one: {many / one:.2f}, target at most 1.2")


if __name__ == "__main__":
    main()
