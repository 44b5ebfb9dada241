"""Starts services inside a sandbox, waits until they are ready, and then becomes the command that needs them.

It is run as a script with only the standard library. The services end with the sandbox.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import IO

_POLL_SECONDS = 0.03
_SHOWN_BYTES = 2_000


@dataclass
class Service:
    name: str
    run: str
    port: int | None
    ready: str | None
    prepare: str | None
    timeout_seconds: float

    def start(self, top: str, env: dict[str, str], log: IO[bytes]) -> str | None:
        """Start it and wait for it. Return what went wrong, if anything did."""
        env = env | {"KERYX_DATA": tempfile.mkdtemp(prefix="service-")}
        deadline = time.monotonic() + self.timeout_seconds

        def shell(command: str) -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                command, shell=True, cwd=top, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def succeeds(command: str) -> bool:
            return shell(command).wait(max(_POLL_SECONDS, deadline - time.monotonic())) == 0

        if self._answers():  # without a network of its own, that could be the user's real database
            return f"something else listens at port {self.port} already"
        server = shell(self.run)
        try:
            while not ((self.port is None or self._answers()) and (self.ready is None or succeeds(self.ready))):
                if server.poll():
                    return f"it exited with {server.returncode}"
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired(self.run, self.timeout_seconds)
                time.sleep(_POLL_SECONDS)
            return None if self.prepare is None or succeeds(self.prepare) else "its `prepare` command failed"
        except subprocess.TimeoutExpired:
            return f"it was not ready within {self.timeout_seconds:g} s"

    def _answers(self) -> bool:
        try:
            socket.create_connection(("localhost", self.port or 0), 1).close()
        except OSError:
            return False
        return True


def start_all(services: list[Service], top: str, variables: list[str]) -> bool:
    env = {name: os.environ[name] for name in variables if name in os.environ}
    for service in services:
        with tempfile.TemporaryFile() as log:
            if problem := service.start(top, env, log):
                log.seek(max(0, log.seek(0, os.SEEK_END) - _SHOWN_BYTES))
                said = log.read().decode(errors="replace")
                print(f"keryx: the service `{service.name}` did not start: {problem}\n{said}", file=sys.stderr)
                return False
    return True


def main(request: str, *argv: str) -> None:
    asked = json.loads(request)
    if (child := os.fork()) == 0:  # so that the services are not the command's children, which it might wait for
        sys.exit(not start_all([Service(**each) for each in asked["services"]], asked["top"], asked["variables"]))
    if os.waitpid(child, 0)[1] and asked["required"]:
        sys.exit(1)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execvp(argv[0], argv)


if __name__ == "__main__":
    main(*sys.argv[1:])
