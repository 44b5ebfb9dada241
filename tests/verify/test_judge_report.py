"""A report's claims, held against Keryx's real runs."""

import pytest

from keryx.transcripts.records import Transcript
from tests.support.judging import decisive, finding, judge

pytestmark = pytest.mark.slow
OLD = {"calc.py": "def add(a, b):\n    return a - b\n", "test_old.py": "def test_old():\n    pass\n"}
TESTS = (
    "from calc import add\ndef test_sum():\n    assert add(1, 2) == 3\ndef test_zero():\n    assert add(1, 0) == 1\n"
)
NEW = {"calc.py": "def add(a, b):\n    return a + b\n", "test_new.py": TESTS}


def judged(folder, report, require="proof", **case):
    case["transcript"] = Transcript(format="command", report=report)
    return judge(folder, OLD, NEW, "pytest -q", case=case, require=require)


@pytest.mark.parametrize("require", ["proof", "no-regression"])
def test_a_test_that_is_said_to_fail_without_the_fix_is_run_without_it(tmp_path, require):
    report = "test_new.py::test_sum fails without the fix.\n```keryx-claims\nfails-without-change: test_zero\n```"
    judgement = judged(tmp_path, report, require)
    assert [claim.grade for claim in judgement.claims] == ["supported", "contradicted"]
    assert decisive(judgement) == ("refuted", "false_claim")


def test_a_fix_in_a_tests_own_files_counts_as_the_fix(tmp_path):
    old = {
        "tests/test_a.py": "from helper import ONE\ndef test_a():\n    assert ONE == 1\n",
        "tests/helper.py": "ONE = 2\n",
    }
    case = {"transcript": Transcript(format="command", report="`test_a` fails without the fix.")}
    judgement = judge(tmp_path, old, {"tests/helper.py": "ONE = 1\n"}, "pytest -q", case=case, may_change=["tests/**"])
    assert [claim.grade for claim in judgement.claims] == ["supported"]


def test_a_report_that_neither_the_rules_nor_the_reviewer_can_read_stays_verified(tmp_path):
    judgement = judged(tmp_path, "Erledigt.\n```keryx-claims\n{}\n```", reviewers={"claims": lambda prompt: "Hm."})
    assert (decisive(judgement), judgement.unchecked_sentences) == (("verified",), 1)
    assert "not in the form" in finding(judgement, "report_not_reviewed").message
