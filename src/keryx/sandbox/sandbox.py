"""Starting children, probing what this machine's bubblewrap can do, and ending orphaned sandboxes."""

import contextlib
import itertools
import os
import re
import select
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import psutil

from keryx.core.errors import Unavailable
from keryx.core.files import take_lock
from keryx.core.home import Home
from keryx.sandbox.bubblewrap import VARIABLES, arguments, explain_failure
from keryx.sandbox.launch import Launch, Mount, OwnNetwork
from keryx.sandbox.network.host import configured_destinations, with_direct_loopback
from keryx.sandbox.process import Process, Tail
from keryx.sandbox.services import STARTER, starter_command
from keryx.sandbox.settings import SandboxSettings
from keryx.sandbox.toolchains import program_mounts

_TOOLCHAIN_VARIABLES = (
    "USER", "LOGNAME", "TZ", "PYENV_ROOT", "PYENV_VERSION", "RUSTUP_HOME", "GOROOT", "GOMODCACHE", "JAVA_HOME",
)  # fmt: skip
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
GIVEN_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", *_TOOLCHAIN_VARIABLES, *_PROXY_VARIABLES, *VARIABLES)
"""Those that a child may get without being given them by name."""
_CHILD_PID = re.compile(rb'"child-pid": *(\d+)')
_NO_OWN_NETWORK = (
    "the sandbox could not be given a network of its own ({}). That needs user namespaces and the kernel's nftables "
    'NAT (`modprobe -a nft_chain_nat nft_redir`). To share this machine\'s network instead, set `mode = "host"` under '
    "[network] in config.toml"
)
# --die-with-parent fires when the starting *thread* ends, so one lasting thread starts every child.
_STARTER = ThreadPoolExecutor(1, thread_name_prefix="keryx-starter")


class Sandbox:
    def __init__(self, home: Home, config: SandboxSettings, children_lock: int | None = None) -> None:
        """Set up a sandbox. Each child's supervisor holds the descriptor `children_lock` until the child is gone."""
        self._home = home
        self.config = config
        self._children_lock = children_lock
        self._bwrap = shutil.which("bwrap")

    @cached_property
    def problem(self) -> str | None:
        """Why children cannot be isolated here, or None if they can."""
        if not self.config.sandbox:
            return "config.toml has `sandbox = false`"
        if sys.platform != "linux":
            return "bubblewrap runs only on Linux"
        if self._bwrap is None:
            return "bubblewrap (`bwrap`) is not on PATH"
        return self._probe(overlay=False)

    @property
    def available(self) -> bool:
        return self.problem is None

    @property
    def fingerprint(self) -> str:
        """The settings that can alter what a child does."""
        config = self.config
        return f"{self.available} {config.mounts} {config.share_with_setup} {config.limits} {config.network}"

    @cached_property
    def network_problem(self) -> str | None:
        """Why no agent or setup command can start in this sandbox, or None if they can."""
        try:
            return self._probe(overlay=False, network=OwnNetwork()) if self.available else None
        except Unavailable as lack:
            return str(lack)

    @cached_property
    def has_overlays(self) -> bool:
        return self.available and self._probe(overlay=True) is None

    def hiding(self, paths: Set[Path]) -> list[str]:
        """Return the arguments to put before a host command to hide `paths` from it. Empty without bubblewrap."""
        if not self.available or self._bwrap is None:
            return []
        covers = [
            ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
            for path in sorted(paths)
            if path.exists() and paths.isdisjoint(path.parents)
        ]
        return [self._bwrap, "--dev-bind", "/", "/", *itertools.chain(*covers), "--"]

    def start(self, launch: Launch, *, merge_output: bool = False) -> Process:
        if launch.services:
            launch = _with_services(launch)
        if launch.is_watched and launch.isolated and not launch.network:
            return self._start_held(launch, merge_output, _watch)
        if not isinstance(own := launch.network, OwnNetwork):
            return self._start(launch, merge_output)
        if not launch.isolated or self.config.network.mode == "host":
            return self._start(replace(launch, network=True), merge_output)
        from keryx.sandbox.network.relay import NetworkRelay

        def connect(process: Process, pid: int) -> None:
            urls = [*own.urls, *self.config.network.allow]
            process.network = NetworkRelay(pid, configured_destinations(urls, own.user_env))

        return self._start_held(launch, merge_output, connect)

    def _start_held(self, launch: Launch, merge_output: bool, connect: Callable[[Process, int], None]) -> Process:
        """Start a child in its own network namespace. Bubblewrap holds it back until `connect` has returned."""
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rb") as lines:
            with theirs, theirs.dup() as copy:  # it closes each of the two when it is done with it
                options = ["--info-fd", str(theirs.fileno()), "--block-fd", str(copy.fileno())]
                kept = [*launch.keep_fds, theirs.fileno(), copy.fileno()]
                process = self._start(replace(launch, keep_fds=kept), merge_output, options)
            try:
                # It writes this in pieces. If we left before the last, SIGPIPE would end it and orphan its child.
                info = b"".join(itertools.takewhile(lambda line: line != b"}\n", lines))
                if pid := _CHILD_PID.search(info):
                    connect(process, int(pid[1]))
            except BaseException as error:
                if isinstance(error, OSError) and _has_ended(ours):
                    return process  # bubblewrap failed, and its output says why
                with process.stdin, process.stdout, process.stderr or contextlib.nullcontext():
                    process.kill()
                if isinstance(error, OSError):
                    raise Unavailable(_NO_OWN_NETWORK.format(error.strerror or error)) from error
                raise
        return process

    def _start(self, launch: Launch, merge_output: bool, options: Sequence[str] = ()) -> Process:
        # A Hermes takes any variable that is named like a model's key.
        env = {
            name: value for name, value in _environment(launch).items() if name not in self.config.withheld_variables
        }
        if isinstance(launch.network, OwnNetwork):
            env = with_direct_loopback(env)
        for name in ("tmp", "home"):
            (launch.scratch / name).mkdir(parents=True, exist_ok=True)
        held = [] if self._children_lock is None else [self._children_lock]
        watched = lifeline = None
        if launch.isolated:
            assert self._bwrap is not None
            sync = [word for descriptor in held for word in ("--sync-fd", str(descriptor))]
            argv = [
                self._bwrap,
                *sync,
                *options,
                *arguments(launch, env, self.config.mounts, self._home.root),
            ]
        else:
            watched, lifeline = os.pipe()
            held.append(watched)
            warden, libraries = Path(__file__).with_name("warden.py"), Path(psutil.__file__).parents[1]
            kept = ",".join(map(str, launch.keep_fds))
            argv = [sys.executable, "-I", "-S", str(warden), str(libraries), str(watched), kept, *launch.argv]

        def spawn() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                argv,
                cwd="/" if launch.isolated else launch.cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_output else subprocess.PIPE,
                bufsize=0,
                pass_fds=[*held, *launch.keep_fds],
                start_new_session=True,
            )

        try:
            return Process(_STARTER.submit(spawn).result(), lifeline, self.config.limits)
        finally:
            if watched is not None:
                os.close(watched)

    def _probe(self, *, overlay: bool, network: bool | OwnNetwork = False) -> str | None:
        with self._home.scratch("probe-") as scratch:
            mounts = [Mount(Path("/etc"), Path("/probe"), "overlay", scratch / "layer")] if overlay else []
            launch = Launch(["/bin/sh", "-c", ":"], Path("/"), "/bin", scratch, True, network, mounts=mounts)
            process, output = self.start(launch, merge_output=True), Tail(300)
            ended = process.communicate(b"", {process.stdout.fileno(): output}, 30, threading.Event())
            return None if ended.code == 0 else explain_failure(output.text().strip())


def _watch(process: Process, pid: int) -> None:
    from keryx.sandbox.network.offline import OfflineWatch

    with contextlib.suppress(OSError):  # the watch only helps to explain a failure
        process.watch = OfflineWatch(pid)


def _with_services(launch: Launch) -> Launch:
    script = Path("/run/keryx", STARTER.name) if launch.isolated else STARTER
    variables = list(_environment(launch if launch.needs_services else replace(launch, env={})))
    starter = starter_command(
        launch.services, script, launch.mounts[0].target, variables, required=launch.needs_services
    )
    mounts = [*launch.mounts, Mount(STARTER, script), *map(Mount.read, program_mounts(Path(starter[0])))]
    return replace(launch, argv=[*starter, *launch.argv], mounts=mounts)


def _has_ended(channel: socket.socket) -> bool:
    """Whether all processes at the channel's other end are gone, or go in a moment."""
    poller = select.poll()
    poller.register(channel, select.POLLHUP)
    return bool(poller.poll(500))


def _environment(launch: Launch) -> dict[str, str]:
    names = _TOOLCHAIN_VARIABLES + (_PROXY_VARIABLES + VARIABLES if launch.network else ())
    return {
        **{name: os.environ[name] for name in names if name in os.environ},
        "PATH": launch.path,
        "HOME": str(Path.home()),
        "TMPDIR": "/tmp" if launch.isolated else str(launch.scratch / "tmp"),
        "LANG": "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8",
        **launch.env,
    }


def take_children_lock(file: Path, seconds: float) -> int | None:
    """Take the lock that children hold, ending the sandboxes that keep it.

    The caller must be their only successor. Bubblewrap dies with its parent only once it is set up, so a parent that is
    killed just before leaves an orphan.
    """
    for _ in range(int(seconds)):
        if (lock := take_lock(file, 1)) is not None:
            return lock
        end_orphans(file)
    return None


def end_orphans(lock: Path) -> None:
    """Kill each bubblewrap that has this lock open. All that runs in its sandbox ends with it."""
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            if process.info["name"] == "bwrap" and any(each.path == str(lock) for each in process.open_files()):
                process.kill()
