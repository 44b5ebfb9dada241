"""Sockets that belong to a sandbox's network namespace, but are held by this process."""

import array
import errno
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

Kind = tuple[int, int, int]
"""A socket's family, type and protocol."""
_ANSWER_SECONDS = 30


class _SocketMaker:
    """The one helper process, started at its first use and again if it has died."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def send(self, request: bytes, descriptors: list[int]) -> None:
        with self._lock:
            if self._running is None or self._running[0].poll() is not None:
                self._running = self._start()
            socket.send_fds(self._running[1], [request], descriptors)

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        if self._running:
            self._running[1].close()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        argv = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_socket_maker.py"))]
        with theirs:
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, cwd="/", env={}, start_new_session=True
            )
        return process, ours


_MAKER = _SocketMaker()


class Namespace:
    def __init__(self, pid: int) -> None:
        self._descriptor = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        if os.path.samestat(os.fstat(self._descriptor), Path("/proc/thread-self/ns/net").stat()):
            self.close()
            raise OSError(errno.EINVAL, "the process shares the host's network")

    def sockets(self, *kinds: Kind) -> list[socket.socket]:
        """New sockets, which do not block."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                _MAKER.send(json.dumps(kinds).encode(), [self._descriptor, theirs.fileno()])
            ours.settimeout(_ANSWER_SECONDS)
            # socket.recv_fds ignores its flags, and the descriptors must not pass to a child.
            answer, rights, _, _ = ours.recvmsg(16, socket.CMSG_LEN(4 * len(kinds)), socket.MSG_CMSG_CLOEXEC)
        made = [socket.socket(fileno=each) for _, _, data in rights for each in array.array("i", data)]
        for each in made:
            each.setblocking(False)
        if len(made) == len(kinds):
            return made
        for each in made:
            each.close()
        number = (int(answer) or errno.EMFILE) if answer else errno.ECHILD
        raise OSError(number, os.strerror(number))

    def close(self) -> None:
        os.close(self._descriptor)
