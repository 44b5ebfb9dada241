"""Saying what a long verdict is doing: which tree, which check, and how many tests of how many."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from keryx.core.errors import KeryxError, Stopped
from keryx.verify.findings import count

FIRST_SECONDS = 5.0
_ENDED_TEST = re.compile(
    rb"^\s{0,40}(?:(?:not )?ok \d|--- (?:PASS|FAIL|SKIP)|(?:PASS|FAIL) \["
    rb"|test \S.{0,300} \.\.\. \w|\xe2\x9c[\x93-\x98])"
    rb"(?:.{0,300}?\((\d{1,6}) tests?\b)?",
    re.MULTILINE,
)
"""A line of TAP, Go, cargo, nextest, Mocha, AVA or Vitest. The last has one line for all the tests of a file."""


@dataclass(eq=False)
class Step:
    """A running command. Its counts are what the command says, so they are only ever shown."""

    tree: str
    command: str
    expected: int = 0
    """How many tests it has run before."""
    printed: int = 0
    announced: int = 0
    ended: int = 0
    shown: str = ""

    def read_output(self, chunk: bytes) -> None:
        self.printed += sum(int(each or 1) for each in _ENDED_TEST.findall(chunk))

    def read_probe(self, chunk: bytes) -> None:
        """Read what Keryx's probe sends: `+` for each test that is to run, and `.` for each that has ended."""
        self.announced += chunk.count(b"+")
        self.ended += chunk.count(b".")

    def __str__(self) -> str:
        done, total = self.ended or self.printed, self.announced or self.expected
        tests = f"{done:,} of {count(total, 'test')}" if done <= total else count(done, "test")
        return f"{self.tree}: {self.command}" + f", {tests}" * bool(done)


class Progress:
    """Reports the running commands whose counts have moved, less often the longer the verdict takes."""

    def __init__(self, report: Callable[[str], None] | None = None) -> None:
        self._steps, self._ended, self._began = list[Step](), threading.Event(), time.monotonic()
        self._thread = report and threading.Thread(target=self._run, args=[report], name="keryx-progress", daemon=True)
        if self._thread:
            self._thread.start()

    @contextlib.contextmanager
    def showing(self, step: Step) -> Iterator[None]:
        self._steps.append(step)
        try:
            yield
        finally:
            self._steps.remove(step)

    def close(self) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join()

    def _run(self, report: Callable[[str], None]) -> None:
        while not self._ended.wait(max(FIRST_SECONDS, (time.monotonic() - self._began) / 10)):
            texts = {step: str(step) for step in list(self._steps)}
            if any(step.shown != text for step, text in texts.items()):
                with contextlib.suppress(Stopped, KeryxError):  # the verdict meets the same, and deals with it
                    report("; ".join(texts.values()))
            for step, text in texts.items():
                step.shown = text
