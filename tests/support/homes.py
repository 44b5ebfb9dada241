"""The filled homes of tests/homes."""

import contextlib
import json
import sqlite3
import subprocess

from tests.support import ROOT
from tests.support.machine import Machine

HOMES = sorted((ROOT / "tests/homes").glob("*.tar.xz"))


def unpack(machine, archive=HOMES[-1]):
    """Returns what its generator recorded."""
    subprocess.run(["tar", "-xf", archive, "-C", machine.home, "--no-same-owner"], check=True)
    return json.loads((machine.home / "expected.json").read_text())


def move_workspace(machine, old, new):
    """Point the unfinished work of an unpacked home at a folder of this test's own."""
    with contextlib.closing(sqlite3.connect(machine.home / "keryx.db", isolation_level=None)) as database:
        database.execute("UPDATE tasks SET task = replace(task, ?1, ?2), work = replace(work, ?1, ?2)", (old, str(new)))


def restore(machine, file, *flags):
    url = Machine.new_database and Machine.new_database()
    done = machine.keryx("restore", file, *flags, *["--database-url", url] * bool(url))
    if store := vars(machine).pop("store", None):
        store.close()
    return done


def still_there(old, new):
    """`new`, without the keys that a later release has added."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: still_there(value, new[key]) for key, value in old.items() if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [still_there(*pair) for pair in zip(old, new, strict=True)]
    return new


def assert_same_answers(machine, expected):
    for path, old in expected["answers"].items():
        new = machine.request("GET", path)[1]
        if path == "/v1/actions":
            new["actions"] = new["actions"][-len(old["actions"]) :]
        elif path.startswith("/v1/events"):
            old, new = old["events"], new["events"][: len(old["events"])]
        assert still_there(old, new) == old, path
