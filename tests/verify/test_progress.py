"""What a long verdict says of itself."""

import threading

import pytest

from keryx.core.errors import Stopped
from keryx.verify.progress import Step
from tests.support.judging import judge
from tests.support.machine import CALC, FIX, FIXED, until, write_files

SLOW = """\
import time, unittest
class Tests(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): pass
    def test_c(self): time.sleep(60)
"""


@pytest.mark.slow
@pytest.mark.needs("sandbox")
@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("pytest -q", "the result: `pytest -q`, 2 of 3 tests"),
        ("python -m unittest", "the result: `python -m unittest`, 2 of 3 tests"),
        ({"kind": "command", "run": "echo ok 1; sleep 60", "hidden": True}, "the result: a hidden check"),
    ],
)
def test_it_names_the_tree_and_the_check_and_counts_the_tests(tmp_path, monkeypatch, check, expected):
    monkeypatch.setattr("keryx.verify.progress.FIRST_SECONDS", 0.3)
    seen = threading.Event()
    case = {"report_progress": lambda line: expected in line.split("; ") and seen.set(), "stop": seen}
    with pytest.raises(Stopped):
        judge(tmp_path, {"calc.py": CALC["calc.py"], "test_slow.py": SLOW}, {"calc.py": FIXED}, check, case=case)


def test_a_task_shows_it_until_it_ends(hub, calc):
    write_files(calc, {"check.sh": "if grep -q 'a + b' calc.py; then echo 'ok 1'; sleep 600; fi; exit 1"})
    task = hub.submit(FIX, calc, checks=["sh check.sh"])
    line = "the result: `sh check.sh`, 1 test"
    until(lambda: hub.get(task)["checking"] == line)
    assert f"Keryx is checking {line}." in hub.keryx("why", task["id"]).stdout
    assert line in hub.keryx("watch", task["id"], "--wait", "1").stderr
    assert hub.post(task, "cancel")[1]["checking"] is None


@pytest.mark.parametrize(
    "output",
    [
        "ok 1 - adds\n    not ok 2 - doubles\n# tests 2\n",
        "=== RUN   TestA\n--- PASS: TestA (0.00s)\n    --- FAIL: TestB/x (0.00s)\nok  \tcalc\t0.1s\n",
        "running 2 tests\ntest a ... ok\ntest b ... FAILED\ntest result: ok. 1 passed\n",
        "  calc\n    ✔ adds\n  ✘ doubles\n",
        " ✓ calc.test.ts (2 tests) 3ms\n",
    ],
)
def test_other_runners_are_counted_by_their_output(output):
    step = Step("the base", "`make test`", expected=5)
    step.read_output(output.encode())
    assert str(step) == "the base: `make test`, 2 of 5 tests"
