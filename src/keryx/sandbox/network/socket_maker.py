"""Makes sockets inside network namespaces, for the process at the other end of its standard input. Run as a script.

An ordinary user's process can enter a sandbox's namespaces only if it has one thread, and can never leave them.
So this one forks for each visit, which takes a tenth of the time of a new interpreter. It ends with its parent.

A visit begins with two descriptors: the namespace, and a connection. It ends when that is closed. Each request on the
connection is a JSON list of `[family, type, protocol]`. The answer is an error number, with the sockets if that is 0.
"""

import contextlib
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
                _serve(descriptors[0], socket.socket(fileno=descriptors[1]))
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _serve(namespace: int, requester: socket.socket) -> None:
    refusal = _enter(namespace)
    while request := requester.recv(4_096):
        try:
            if refusal:
                raise refusal
            with contextlib.ExitStack() as own:  # a copy that stayed here would keep its port bound
                made = [own.enter_context(socket.socket(*kind)).fileno() for kind in json.loads(request)]
                socket.send_fds(requester, [b"0"], made)
        except OSError as error:
            requester.send(str(error.errno).encode())


def _enter(namespace: int) -> OSError | None:
    try:
        _SETNS(fcntl.ioctl(namespace, _NS_GET_USERNS), 0)  # fails, harmlessly, if we are in that one already
    except OSError as error:
        return error
    return OSError(ctypes.get_errno(), "setns") if _SETNS(namespace, 0) else None


if __name__ == "__main__":
    main()
