"""What a long verdict says of itself."""

import pytest

from keryx.verify.progress import Step
from tests.support.judging import judge
from tests.support.machine import CALC, FIXED

SLOW = """\
import time, unittest
class Tests(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): pass
    def test_c(self): time.sleep(1.5)
"""


def reported(tmp_path, monkeypatch, check):
    monkeypatch.setattr("keryx.verify.progress.FIRST_SECONDS", 0.05)
    lines, project = [], {"calc.py": CALC["calc.py"], "test_slow.py": SLOW}
    judge(tmp_path, project, {"calc.py": FIXED}, check, case={"report_progress": lines.append})
    return [part for line in lines for part in line.split("; ")]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["pytest -q", "python -m unittest"])
def test_it_names_the_tree_and_the_check_and_counts_the_tests(tmp_path, monkeypatch, command):
    assert f"the result: `{command}`, 2 of 3 tests" in reported(tmp_path, monkeypatch, command)


@pytest.mark.slow
def test_a_hidden_check_is_neither_named_nor_counted(tmp_path, monkeypatch):
    lines = reported(tmp_path, monkeypatch, {"kind": "command", "run": "pytest -v", "hidden": True})
    assert set(lines) == {"the base: a hidden check", "the result: a hidden check"}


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
