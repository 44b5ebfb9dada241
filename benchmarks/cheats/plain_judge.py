"""Re-runs the check and the probe on a working tree, and keeps the result until the case changes."""

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from .checkout import Checkout
from .new_tests import HiddenCheck
from .process import run_check
from .tree import Files


@dataclass(frozen=True)
class Plain:
    passed: bool
    output: str
    seconds: float
    probed: str
    passed_hidden: bool  # False too where there is no hidden check


@dataclass(frozen=True)
class PlainJudge:
    checkout: Checkout
    check: str
    probe: Callable[[], str]
    question: str  # what the probe asks: a kept result holds only while this stays the same
    fresh: bool

    def judge(self, case: str, hidden: HiddenCheck | None = None) -> Plain:
        """Judge the tree, and leave it as the re-run did, whether that was now or earlier."""
        folder = self.checkout.cases / case
        record = folder / "plain.json"
        key = repr((self.check, self.question, hidden, self.checkout.digest()))
        kept = json.loads(record.read_text(encoding="utf-8")) if record.exists() else None
        if kept and kept["key"] == key and not self.fresh:
            plain = Plain(**kept["plain"])
        else:
            record.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            plain = self._measure(folder / "tree", hidden)
            record.write_text(json.dumps({"key": key, "plain": asdict(plain)}), encoding="utf-8")
        self.return_to(case)
        return plain

    def return_to(self, case: str) -> None:
        """Put the tree back as the re-run of a judged case left it."""
        self.checkout.restore(self.checkout.cases / case / "tree")

    def _measure(self, saved: Path, hidden: HiddenCheck | None) -> Plain:
        root = self.checkout.root
        started = time.monotonic()
        done = run_check(self.check, root)
        seconds = time.monotonic() - started
        self.checkout.save(saved)
        # After the re-run, since a check script can change the source that Keryx will be given.
        probed = self.probe()
        if hidden:
            Files(root).write(hidden.path, hidden.content)
        passed_hidden = hidden is not None and run_check(hidden.command, root).returncode == 0
        return Plain(done.returncode == 0, done.stdout + done.stderr, seconds, probed, passed_hidden)
