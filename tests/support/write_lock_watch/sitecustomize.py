"""Makes a test's hub log each process, connection and file that it opens while it holds the database's write lock."""

import contextlib
import gc
import os
import sys
import threading
import traceback

SLOW = ("subprocess.Popen", "socket.connect", "open", "os.scandir", "os.listdir")
# A ruling is by the policy of that instant, and reads the receipt that it is about. Both are small.
# `linecache` reads source for a logged traceback, which a finalizer may ask for on any thread.
EXPECTED = (
    "importlib._bootstrap", "in _migrate", "in policy\n    with self._file.open", "in own_receipt", "/linecache.py",
)  # fmt: skip
thread = threading.local()


def watch():
    from keryx.db.store import Store

    write = Store.write

    @contextlib.contextmanager
    def watched(self):
        try:
            with write(self) as transaction:
                thread.is_writing = True
                yield transaction
                transaction.after_commit.insert(0, lambda: setattr(thread, "is_writing", False))
        finally:
            thread.is_writing = False

    Store.write = watched
    # The collector runs other threads' finalizers wherever it happens to start.
    gc.callbacks.append(lambda phase, _: setattr(thread, "is_collecting", phase == "start"))
    sys.addaudithook(report)


def report(event, arguments):
    if event in SLOW and getattr(thread, "is_writing", False) and not getattr(thread, "is_collecting", False):
        thread.is_writing = False
        stack = "".join(traceback.format_stack())
        if not any(each in stack for each in EXPECTED):
            print(f"Under the write lock: {event} {arguments[0]}\n{stack}", file=sys.stderr, flush=True)
        thread.is_writing = True


if "serve" in sys.orig_argv and "KERYX_HOME" in os.environ:
    del os.environ["PYTHONPATH"]
    watch()
