"""Fills a home, kills its hub, and keeps it with what the hub answered: `python -m tests.homes.generate NAME`.

Run it at each release that changes what is stored, and never again for a released NAME.
"""

import contextlib
import hashlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.gate import VERSION, Desk
from tests.support.machine import Machine, processes_with, until, write_files

LEFT_OUT = ("scratch", "reserve", "hub.id", "hub.json", "hub.log", "__pycache__")
PARTS = ("diff", "log", "checks", "claims", "receipt", "context")
DEPLOY = {"command": ["cat"], "parameters": VERSION, "expires_seconds": 30 * 86_400}
STALL = "600.123"


def install_plugin(machine):
    machine.keryx("plugin", "init", "demo")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=machine.root / "demo", check=True)
    (wheel,) = (machine.root / "demo/dist").iterdir()
    entry = {
        "name": "demo",
        "version": "0.1.0",
        "url": str(wheel),
        "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(),
    }
    write_files(machine.root, {"catalogue.json": json.dumps({"plugins": [entry]})})
    machine.keryx("plugin", "install", "demo", "--catalogue", "catalogue.json")
    assert machine.keryx("plugin", "enable", "demo").returncode == 0


def fill_with_ended_work(machine, desk):
    made = [
        "test -f made",
        {"kind": "artifact", "name": "made", "path": "made"},
        {"run": "test -s made", "hidden": True},
    ]
    good = desk.ended(desk.submit("echo one > made", checks=made, idempotency_key="first"))
    machine.post(good, "acceptance", desk.first, decision="accepted", note="fine")
    desk.ended(desk.submit("echo two > other; echo All tests pass.", checks=["test -f made"], max_attempts=2))
    desk.ended(desk.submit("Greetings", runner="demo.scribe", checks=[{"kind": "plugin", "name": "demo.has_heading"}]))
    desk.ended(desk.submit("touch unchecked"))
    desk.ended(desk.submit("exit 7"))
    machine.post(desk.submit("sleep 600"), "cancel")
    steps = [{"id": name, "goal": f"touch {name}", "checks": [f"test -f {name}"]} for name in "ab"]
    desk.ended(desk.submit("Both files", tasks=steps, checks=["test -f a -a -f b"], final_approval=False))
    desk.approved({"version": "1"}, receipt=good["receipt"], proposal_id="first")
    desk.decide(desk.propose({"version": "2"}), "reject")
    write_files(machine.root / "docs", {"guide.md": "# Guide\n\nKettles boil water. See [[Kitchen]]."})
    machine.keryx("knowledge", "add", "docs")
    machine.keryx("knowledge", "relate", "kettle", "stands_in", "kitchen")


def answers(machine):
    paths = ["/v1/actions", "/v1/events?limit=100"]
    for task in machine.request("GET", "/v1/tasks")[1]["tasks"]:
        paths += [f"/v1/tasks/{task['id']}", *(f"/v1/tasks/{task['id']}/evidence?part={part}" for part in PARTS)]
    found = {path: machine.request("GET", path) for path in paths}
    return {path: answer for path, (status, answer) in found.items() if status == 200}


def leave_work_unfinished(machine, desk):
    stall = f'[ "$KERYX_ATTEMPT" != 1 ] || sleep {STALL}; touch late'
    steps = [{"id": "slow", "goal": stall}, {"id": "then", "needs": ["slow"], "goal": "cp late later"}]
    steps = [step | {"checks": [f"test -f {name}"]} for step, name in zip(steps, ("late", "later"), strict=True)]
    review = machine.settled(desk.submit("touch seen", checks=[{"kind": "review", "by": "person"}]))
    going = [
        desk.submit("In two steps", tasks=steps, checks=["test -f later"]),
        desk.submit(stall, checks=["test -f late"]),
    ]
    until(lambda: len(processes_with(STALL)) == 2)
    going.append(desk.submit("touch queued", checks=["test -f queued"]))
    return {
        "going": [each["id"] for each in going],
        "review": review["id"],
        "action": desk.propose({"version": "3"})["id"],
    }


def main(name):
    shutil.rmtree(root := Path(tempfile.gettempdir(), "keryx-example"), ignore_errors=True)
    root.mkdir()
    machine = Machine(root)
    machine.env["PATH"] = "/usr/local/bin:/usr/bin:/bin"
    desk = Desk(machine, root, "default")
    desk.configure(DEPLOY, max_running=2, knowledge={"embeddings": False})
    install_plugin(machine)
    machine.keryx(
        "user", "create", "owner", "--role", "approver", stdin="an example passphrase\n" * 2
    ).check_returncode()
    fill_with_ended_work(machine.start(), desk)
    record = {"answers": answers(machine), "tokens": {"agent": desk.agent, "approver": desk.first}}
    record |= {"head": machine.keryx("journal", "head").stdout, **leave_work_unfinished(machine, desk)}
    machine.crash()
    write_files(machine.home, {"expected.json": json.dumps(record)})
    pack(machine, Path(__file__).with_name(f"{name}.tar.xz"))


def pack(machine, file):
    """Archive a stopped hub's home, without the names of this machine and its user."""
    machine.store.close()
    with contextlib.closing(sqlite3.connect(machine.home / "keryx.db", isolation_level=None)) as database:
        database.execute("UPDATE tasks SET work = json_set(work, '$.machine', 'example')")
        database.execute("VACUUM")

    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return None if Path(entry.name).name in LEFT_OUT else entry

    with tarfile.open(file, "x:xz") as archive:
        archive.add(machine.home, ".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
