"""The open browsers of a hub. Each belongs to one principal, and ends with the hub."""

import contextlib
import os
import selectors
import threading
import time
import uuid
from pathlib import Path

from keryx.core.errors import NotFound, TooMany, Unavailable
from keryx.core.home import SCRATCH_PREFIX, Home
from keryx.sandbox.browser.program import program
from keryx.sandbox.browser.records import BrowserConfig, BrowserRequest, PageState
from keryx.sandbox.launch import Launch
from keryx.sandbox.sandbox import Sandbox

MAX_OPEN = 4
IDLE_SECONDS = 900
_MAX_ANSWER_BYTES = 32 << 20
_SPARE_SECONDS = 25


class _Session:
    def __init__(self, owner: str, sandbox: Sandbox, scratch: Path) -> None:
        self.id, self.owner, self.settings = uuid.uuid4().hex[:12], owner, sandbox.config.browser
        child = program(
            "keryx.sandbox.browser.serve", self.settings, *self.settings.allowed_hosts, isolated=sandbox.available
        )
        launch = Launch(child.argv, Path("/"), "/usr/bin:/bin", scratch, sandbox.available, True, mounts=child.mounts)
        self.process, self.used_at = sandbox.start(launch), time.monotonic()
        self.turn = threading.Lock()  # one order at a time

    def ask(self, order: BrowserRequest) -> PageState:
        with self.turn, selectors.DefaultSelector() as selector, contextlib.suppress(OSError, ValueError):
            self.used_at, line = time.monotonic(), bytearray()
            deadline = self.used_at + order.timeout_seconds + _SPARE_SECONDS
            self.process.stdin.write(order.model_dump_json().encode() + b"\n")
            selector.register(self.process.stdout, selectors.EVENT_READ)
            while len(line) < _MAX_ANSWER_BYTES and selector.select(deadline - time.monotonic()):
                line += (chunk := os.read(self.process.stdout.fileno(), 1 << 20))
                if not chunk or chunk.endswith(b"\n"):
                    return PageState.model_validate_json(line)
        self.process.kill()
        raise Unavailable("the browser stopped or did not answer, and is closed; call browser_start")


class Browsers:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._open: dict[str, _Session] = {}
        self._lock = threading.Lock()

    def start(self, owner: str, sandbox: Sandbox) -> str:
        with self._lock, contextlib.ExitStack() as cleanup:
            if sum(each.process.alive for each in self._open.values()) >= MAX_OPEN:
                raise TooMany(f"{MAX_OPEN} browsers are open, which is the limit; call browser_close")
            session = _Session(owner, sandbox, cleanup.enter_context(self._home.scratch(SCRATCH_PREFIX)))
            self._open[session.id] = session
            threading.Thread(target=self._watch, args=(session, cleanup.pop_all()), daemon=True).start()
        if problem := session.ask(BrowserRequest()).error:
            session.process.kill()
            raise Unavailable(problem)
        return session.id

    def ask(self, owner: str, browser_id: str | None, settings: BrowserConfig, order: BrowserRequest) -> PageState:
        if (session := self._find(owner, browser_id)).settings != settings:
            session.process.kill()
            raise NotFound("[browser] in config.toml has changed, so the browser is closed; call browser_start")
        return session.ask(order)

    def close(self, owner: str, browser_id: str | None) -> str:
        (session := self._find(owner, browser_id)).process.kill()
        return session.id

    def _find(self, owner: str, browser_id: str | None) -> _Session:
        own = [each for each in self._open.copy().values() if each.owner == owner and browser_id in (None, each.id)]
        if not (alive := [each for each in own if each.process.alive]):
            raise NotFound("you have no such browser open; call browser_start")
        return alive[-1]

    def _watch(self, session: _Session, cleanup: contextlib.ExitStack) -> None:
        with cleanup:
            process = session.process
            while process.alive and not process.excess() and time.monotonic() < session.used_at + IDLE_SECONDS:
                time.sleep(1)
            process.kill()
            with self._lock:
                del self._open[session.id]
            with session.turn:
                for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                    pipe.close()
