"""Stands in for a PID namespace where there is no sandbox. Run as a script:

    warden.py PSUTIL_FOLDER LIFELINE_FD KEPT_FDS PROGRAM [ARGUMENT]...

It runs the program, and kills all that descends from it when the program ends or the lifeline
closes. The kernel closes the lifeline when the hub dies, even by kill -9.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading

_PR_SET_CHILD_SUBREAPER = 36


def main(psutil_folder: str, lifeline: str, kept: str, *argv: str) -> int:
    sys.path.append(psutil_folder)
    import psutil

    if sys.platform == "linux":  # adopt orphans, so that a daemon cannot leave the family
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    kept_fds = [int(fd) for fd in kept.split(",") if fd]
    try:
        child = subprocess.Popen(argv, pass_fds=kept_fds, start_new_session=True)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127

    def kill_family() -> list[psutil.Process]:
        family = psutil.Process().children(recursive=True)
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        return family

    def watch_lifeline() -> None:
        os.read(int(lifeline), 1)
        kill_family()

    threading.Thread(target=watch_lifeline, daemon=True).start()
    code = child.wait()
    for _ in range(50):  # again and again, since a dying process may have just forked
        if not (family := kill_family()):
            break
        psutil.wait_procs(family, timeout=0.1)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
