"""Keeps a home whose hub was killed with work behind every cap: `python -m tests.homes.generate_queues NAME`.

It has a running and a queued task for the caps of a project, a runner, a folder and a mission, one that waits for the
hub itself, and an attempt under a satellite's lease. Never run it again for a released NAME.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.homes.generate import STALL, pack
from tests.support.fleet import Fleet
from tests.support.gate import Desk
from tests.support.machine import Machine, processes_with, until, write_files

ROOT = Path(tempfile.gettempdir(), "keryx-example")
CAPPED_RUNNER = {"kind": "command", "argv": ["sh", "-c", "head -n 1 | sh"], "max_running": 1}


def job(name, *, stalls=False):
    wait = f'[ "$KERYX_ATTEMPT" != 1 ] || sleep {STALL}; ' * stalls
    return {"goal": f"{wait}touch {name}", "checks": [f"test -f {name}"]}


def main(name):
    shutil.rmtree(ROOT, ignore_errors=True)
    folder = write_files(ROOT / "folder", {"README": ""})
    machine = Machine(ROOT)
    machine.env["PATH"] = "/usr/local/bin:/usr/bin:/bin"
    desk, capped, remote = (Desk(machine, ROOT, project) for project in ("default", "capped", "remote"))
    caps = {"projects": {"capped": {"max_running": 1}}, "runners": {"single": CAPPED_RUNNER}}
    machine.configure(max_running=4, lease_seconds=3, workspaces=[str(folder)], **caps)
    machine.start()
    box = Fleet(remote, ROOT).add("box", authority="member")
    tasks = {"lease": remote.submit(**job("lease", stalls=True), satellite="box")}
    places = {
        "project": (capped, {}),
        "runner": (desk, {"runner": "single"}),
        "folder": (desk, {"workspace": folder, "in_place": True}),
    }
    for cap, (asker, fields) in places.items():
        tasks[f"{cap}, running"] = asker.submit(**job(f"{cap}-1", stalls=True), **fields)
        tasks[f"{cap}, queued"] = asker.submit(**job(f"{cap}-2"), **fields)
    steps = [job("done") | {"id": "done"}, job("a", stalls=True) | {"id": "a", "needs": ["done"]}]
    steps += [job("b") | {"id": "b", "needs": ["done"]}, job("last") | {"id": "last", "needs": ["a", "b"]}]
    tasks["mission"] = desk.submit("Four files", tasks=steps, max_parallel=1, checks=["ls done a b last"])
    until(lambda: len(processes_with(STALL)) == 5)
    tasks["hub, queued"] = desk.submit(**job("hub"))
    for what, task in tasks.items():
        assert (machine.get(task, wait=1)["status"] == "queued") == what.endswith("queued"), what
    record = {"tasks": {what: task["id"] for what, task in tasks.items()}, "folder": str(folder)}
    machine.crash()
    box.crash()
    write_files(machine.home, {"expected.json": json.dumps(record | {"satellite": box.env["KERYX_TOKEN"]})})
    pack(machine, Path(__file__).with_name("queues") / f"{name}.tar.xz")


if __name__ == "__main__":
    main(sys.argv[1])
