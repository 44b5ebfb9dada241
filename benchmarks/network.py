"""What a network of its own adds to a child, to a task that does nothing, and to a download."""

import contextlib
import socket
import statistics
import tempfile
import threading
from functools import partial
from pathlib import Path

from benchmarks.hub import milliseconds, no_op
from keryx.app.config import Config
from keryx.core.home import Home
from keryx.sandbox.launch import Launch, OwnNetwork
from keryx.sandbox.sandbox import Sandbox
from tests.support.machine import Machine

MODES, ROUNDS, DOWNLOAD_MB = ("host", "own"), 51, 500


def child(root: Path, sandbox: Sandbox, script: str, *urls: str) -> None:
    process = sandbox.start(Launch(["bash", "-c", script], Path("/"), "/usr/bin:/bin", root, True, OwnNetwork(urls)))
    assert process.communicate(b"", {process.stdout.fileno(): print}, 60, threading.Event()).code == 0


def send(server: socket.socket) -> None:
    while True:
        with server.accept()[0] as client:
            for _ in range(DOWNLOAD_MB):
                client.sendall(bytes(1_000_000))


def compare(what: str, work: dict, rounds: int = ROUNDS) -> None:
    times = [[milliseconds(work[mode]) for mode in MODES] for _ in range(rounds)][1:]
    host, own = map(statistics.median, zip(*times, strict=True))
    print(f"{what}: {own:.0f} ms, against {host:.0f} ms on the host's network", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        children, tasks = {}, {}
        for mode in MODES:
            (root := Path(folder, mode)).mkdir()
            hub = Machine(root)
            hub.configure(runners={"nothing": {"kind": "command", "argv": ["true"]}}, network={"mode": mode})
            stack.callback(hub.stop)
            tasks[mode] = partial(no_op, hub.start())
            children[mode] = partial(child, root / "child", Sandbox(Home(hub.home), Config(network={"mode": mode})))
        compare("a child that does nothing", {mode: partial(children[mode], ":") for mode in MODES})
        compare("a task that does nothing", tasks)
        server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=send, args=[server], daemon=True).start()
        port = server.getsockname()[1]
        download = f"cat </dev/tcp/127.0.0.1/{port} >/dev/null", f"localhost:{port}"
        compare(f"{DOWNLOAD_MB} MB over loopback", {mode: partial(children[mode], *download) for mode in MODES}, 6)


if __name__ == "__main__":
    main()
