"""An `http` check, run inside the sandbox as a script. Its argument is the check as JSON."""

import http.client
import json
import subprocess
import sys
import time
from urllib.parse import urlsplit

_MAX_BODY_BYTES = 4 << 20


def get(url: str, timeout: float) -> tuple[int, str]:
    """Return the status and body. It uses no proxy and follows no redirect, so the named endpoint itself answers."""
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.netloc, timeout=timeout)
    connection.request("GET", (parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
    response = connection.getresponse()
    return response.status, response.read(_MAX_BODY_BYTES).decode(errors="replace")


def answers(url: str) -> bool:
    try:
        get(url, 1)
    except (OSError, http.client.HTTPException):
        return False
    return True


def main(url: str, start: str | None, status: int, contains: str | None, timeout_seconds: float) -> str | None:
    if start and answers(url):
        return f"keryx: something else already answers at {url}"
    server = subprocess.Popen(start, shell=True) if start else None
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            answered, body = get(url, timeout_seconds)
            break
        except (OSError, http.client.HTTPException) as error:
            if server is None or server.poll() or time.monotonic() > deadline:
                return f"GET {url} got no answer: {error}"
            time.sleep(0.05)
    print(f"GET {url} answered {answered}:\n{body[:2_000]}", flush=True)
    if answered != status:
        return f"expected status {status}"
    return f"the body does not contain {contains!r}" if contains and contains not in body else None


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
