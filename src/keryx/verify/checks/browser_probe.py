"""The child process of a `browser` check.

It reads the check as JSON, writes a PNG file to standard output, and exits with 0 if the check passes. A line that
begins with `keryx:` says that the fault is not the result's.
"""

import contextlib
import re
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

from playwright.sync_api import Error

from keryx.sandbox.browser.page import Window, cause, opened
from keryx.sandbox.browser.records import BrowserStep
from keryx.verify.checks.browser import BrowserCheck

_NOT_THE_PAGES_FAULT = re.compile(r"^\S+: (Unexpected token|Unknown (engine|key|attribute)|\w*Error: .*selector)")


def _listens(url: str) -> bool:
    parts = urlsplit(url)
    with contextlib.suppress(OSError):
        socket.create_connection((parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)), 1).close()
        return True
    return False


def _start(command: str, check: BrowserCheck) -> str | None:
    if _listens(check.url):
        return f"keryx: something else already answers at {check.url}"
    server = subprocess.Popen(command, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    deadline = time.monotonic() + check.timeout_seconds
    while not _listens(check.url):
        if server.poll() or time.monotonic() > deadline:
            return f"nothing answers at {check.url}"
        time.sleep(0.05)
    return None


def _walk(window: Window, check: BrowserCheck) -> str | None:
    window.page.context.set_default_timeout(check.step_seconds * 1_000)
    window.page.context.set_default_navigation_timeout(check.timeout_seconds * 1_000)
    window.page.on("pageerror", lambda error: print(f"the page threw: {error.message[:500]}", file=sys.stderr))
    for step in (BrowserStep(goto=check.url), *check.steps, BrowserStep(expect=check.expect)):
        print(step, file=sys.stderr, flush=True)
        try:
            window.take(step, check.step_seconds)
        except (Error, AssertionError, ValueError) as error:
            return "keryx: " * bool(_NOT_THE_PAGES_FAULT.match(str(error))) + f"{step} failed: {cause(error)}"
    # An error page may quote the address, or the source, and so the text.
    return f"the page has the status {status}" if (status := window.status or 0) >= 400 else None


def main(chromium: str) -> str | None:
    check = BrowserCheck.model_validate_json(sys.stdin.buffer.read())
    if check.start and (problem := _start(check.start, check)):
        return problem
    problem, hosts = None, [urlsplit(check.url).netloc.rpartition("@")[2], "localhost", "127.0.0.1", *check.hosts]
    try:
        with opened(chromium, hosts) as window:
            problem = _walk(window, check)
            sys.stdout.buffer.write(window.screenshot(full_page=True))
    except Error as error:
        return problem or f"keryx: the browser stopped: {' '.join(cause(error).split())}"
    return problem


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
