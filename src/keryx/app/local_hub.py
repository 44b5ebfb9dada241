"""Finding, starting and stopping the hub of a home."""

import os
import signal
import subprocess
import sys
import time

from keryx.app.config import read_config
from keryx.compat.hermes_satellite.records import VARIABLE_PREFIX
from keryx.core.errors import Unavailable
from keryx.core.files import is_locked, take_lock
from keryx.core.home import Home, require_room
from keryx.core.principals import Role
from keryx.core.records import Record

_START_SECONDS = 120
_STOP_SECONDS = 30


class Address(Record):
    """What a running hub writes into its home, readable only by its own user."""

    url: str
    pid: int
    tokens: dict[Role, str]


def running_hub(home: Home) -> Address | None:
    """Return the address of the hub that holds the home's lock.

    After a crash, another program may have the old port.
    """
    try:
        address = Address.model_validate_json(home.hub_address.read_bytes())
    except FileNotFoundError:
        return None
    return address if home.hub_pid() == address.pid else None


def ensure_hub(home: Home) -> Address:
    if address := running_hub(home):
        return address
    read_config(home)  # its error is clearer from here than from a log
    require_room(home)  # a hub would wait for room, and could not say so
    deadline, started = time.monotonic() + _START_SECONDS, None
    while time.monotonic() < deadline:
        if address := running_hub(home):
            return address
        if not is_locked(home.hub_lock):  # else another client is starting one
            if started is None:
                started = _spawn(home)
            elif started.poll() is not None:
                last = home.hub_log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise Unavailable(f"the hub did not start: {last.removeprefix('keryx: ')} (see {home.hub_log})")
        time.sleep(0.02)
    raise Unavailable(f"the hub did not start within {_START_SECONDS} s; see {home.hub_log}")


def _spawn(home: Home) -> subprocess.Popen[bytes]:
    # Only a deliberate `keryx serve` takes the place of Hermes Satellite's bridge.
    env = {name: value for name, value in os.environ.items() if not name.startswith(VARIABLE_PREFIX)}
    with home.hub_log.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "keryx", "serve", "--port", "0"],
            cwd=home.root,
            env={
                "MALLOC_ARENA_MAX": "1",
                **env,
                "KERYX_HOME": str(home.root),
            },  # glibc would keep a heap for each thread
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def stop_hub(home: Home) -> bool:
    """Return once the hub and all that it started are gone. False if none was running."""
    if (pid := home.hub_pid()) is None:
        return False
    os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    while (holder := home.hub_pid()) == pid or (holder is None and is_locked(home.children_lock)):
        if time.monotonic() > deadline:
            raise Unavailable(f"the hub (process {pid}) did not stop within {_STOP_SECONDS} s")
        if holder is None and time.monotonic() > deadline - _STOP_SECONDS + 1:
            _end_orphans(home)
        time.sleep(0.02)
    return True


def _end_orphans(home: Home) -> None:
    """End the sandboxes that a stopped hub left. Holding its lock meanwhile keeps a new hub's from being among them."""
    from keryx.sandbox.sandbox import end_orphans  # slow to load, and rarely needed

    if (lock := take_lock(home.hub_lock, 0.1)) is not None:
        os.ftruncate(lock, 0)
        try:
            end_orphans(home.children_lock)
        finally:
            os.close(lock)
        time.sleep(0.5)
