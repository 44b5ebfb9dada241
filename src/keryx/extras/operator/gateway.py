"""A profile's gateway: the Hermes process that serves its chat platforms and runs its cron jobs."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil
from pydantic import BaseModel

from keryx.actions.records import Outcome
from keryx.core.records import Record
from keryx.extras.operator.change import PlannedChange, RecordUndoStep
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import Install, OutcomeUnknown, ProfileArgument
from keryx.runners.hermes.profile import Profile

_START_SECONDS, _ABSENT_SECONDS = 240, 5
_UP = ("running", "degraded")
"""A degraded gateway serves, but lacks one of its platforms."""


class Gateway(Record):
    running: bool = False
    pid: int | None = None
    state: str | None = None
    """The last state that it wrote, which a crash leaves in place."""
    active_agents: int | None = None
    platforms: dict[str, str | None] = {}


class _Platform(BaseModel):
    state: str | None = None


class _StateFile(BaseModel):
    pid: int
    gateway_state: str | None = None
    active_agents: int | None = None
    platforms: dict[str, _Platform] = {}


def gateway_of(profile: Profile) -> Gateway:
    file = profile.folder / "gateway_state.json"
    try:
        said, written = _StateFile.model_validate_json(file.read_bytes()), file.stat().st_mtime
    except (OSError, ValueError):
        return Gateway()
    with contextlib.suppress(psutil.Error, ValueError):
        process = psutil.Process(said.pid)  # one that began after the file was written only has its number
        if (
            process.status() != "zombie"
            and process.create_time() <= written + 2
            and "gateway" in " ".join(process.cmdline())
        ):
            platforms = {name: each.state for name, each in said.platforms.items()}
            return Gateway(
                running=True,
                pid=said.pid,
                state=said.gateway_state,
                active_agents=said.active_agents,
                platforms=platforms,
            )
    return Gateway(state=said.gateway_state)


@tool("operator")
def hermes_gateway_status(install: Install, profile: ProfileArgument = "default") -> Gateway:
    """Report whether the profile's gateway is running, and the state of each platform."""
    return gateway_of(install.profile(profile))


@tool("operator", "workspace", changes=True)
def hermes_gateway_restart(install: Install, profile: ProfileArgument = "default") -> PlannedChange:
    """Restart the profile's gateway, or start it, and wait until it is up. Its running chats are cut off."""
    argv, env = install.hermes_command(chosen := install.profile(profile), ["gateway", "restart"])

    def act(_: RecordUndoStep) -> Outcome:
        old, log = gateway_of(chosen).pid, chosen.folder / "logs/gateway-restart.log"
        process, started = _start(argv, env, chosen, log), time.monotonic()
        last_seen, may_repeat = started, old is not None
        while (new := gateway_of(chosen)).pid in (None, old) or new.state not in _UP:
            if process.returncode:
                return Outcome(status="failed", output=_end_of(log), code=process.returncode)
            if time.monotonic() > started + _START_SECONDS:
                raise OutcomeUnknown(f"No new gateway was up after {_START_SECONDS} s. {_end_of(log)}")
            if new.running or process.returncode is None:
                last_seen = time.monotonic()
            elif may_repeat and time.monotonic() > last_seen + _ABSENT_SECONDS:
                # If the old one stops quickly, Hermes 0.22 takes it to be serving still, and starts none.
                process, may_repeat = _start(argv, env, chosen, log), False
            time.sleep(0.25)
        return Outcome(status="succeeded", output=f"The gateway is {new.state}, as process {new.pid}.")

    return PlannedChange(
        "Restart the gateway", profile, act=act, command=f"hermes -p {profile} gateway restart", is_repeatable=True
    )


def _start(argv: Sequence[str], env: Mapping[str, str], profile: Profile, log: Path) -> "subprocess.Popen[bytes]":
    """Run the restart. Without a service manager that command becomes the gateway, so it must outlive the hub."""
    log.parent.mkdir(exist_ok=True)
    log.unlink(missing_ok=True)  # the old gateway may still write to it
    usual = {name: os.environ[name] for name in ("USER", "LOGNAME", "LANG", "TZ") if name in os.environ}
    with log.open("wb") as file:
        process = subprocess.Popen(
            argv,
            cwd=profile.folder,
            env={**usual, "HOME": str(Path.home()), **env},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def _end_of(log: Path) -> str:
    return log.read_text(errors="replace")[-2_000:]
