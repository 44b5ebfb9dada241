"""Makes sockets inside network namespaces, for the process at the other end of its standard input. Run as a script.

An ordinary user's process can enter a sandbox's namespaces only if it has one thread, and can never leave them.
So this one forks for each request, which takes a tenth of the time of a new interpreter. It ends with its parent.

A request is a JSON list of `[family, type, protocol]`, with two descriptors: the namespace, and where to answer.
The answer is an error number, with the sockets if that is 0.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket

_NS_GET_USERNS = 0xB701
_SETNS = ctypes.CDLL(None, use_errno=True).setns


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 4_096, 2)
        if not request:
            return
        if os.fork() == 0:
            try:
                _answer(request, *descriptors)
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _answer(request: bytes, namespace: int, requester: int) -> None:
    reply = socket.socket(fileno=requester)
    try:
        _SETNS(fcntl.ioctl(namespace, _NS_GET_USERNS), 0)  # fails, harmlessly, if we are in that one already
        if _SETNS(namespace, 0):
            raise OSError(ctypes.get_errno(), "setns")
        sockets = [socket.socket(*kind) for kind in json.loads(request)]
        socket.send_fds(reply, [b"0"], [each.fileno() for each in sockets])
    except OSError as error:
        reply.send(str(error.errno).encode())


if __name__ == "__main__":
    main()
