"""A verdict runs only the tests that it needs, and comes to what running them all would."""

import pytest

from tests.support.judging import decisive, finding, judge, record_runs
from tests.support.machine import BUGGY, CALC, FIXED, git, repository

pytestmark = pytest.mark.slow

MANY = "import pytest\n@pytest.mark.parametrize('n', range(20))\ndef test_many(n):\n    pass\n"
PROJECT = CALC | {"calc.py": FIXED, "tests/test_many.py": MANY}
HALF = FIXED + "\n\ndef half(a):\n    return a / 2\n"
WITH_HALF = {"calc.py": HALF, "tests/test_new.py": "import calc\ndef test_half():\n    assert calc.half(5) == 2.5\n"}
OLD_SOURCE, KNOCK_OUTS = "the new tests on the old source", "the knock-outs"


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.setattr("keryx.verify.side_runs.has_room", lambda interrupt: interrupt.wait() and False)
    monkeypatch.setattr("keryx.verify.repeats._QUICK_SECONDS", 0)
    return record_runs(monkeypatch)


def sizes(runs, tree):
    return [tests for about, tests in runs if about == tree]


def test_proof_runs_only_the_new_test_and_imports_no_other_test_file(tmp_path, runs):
    fragile = {"tests/test_fragile.py": "import calc\nassert calc.__file__\ndef test_it(): pass\n"}
    fragile["tests/test_fragile.py"] += "import os\nassert 'KERYX_TRIAL' not in os.environ\n"
    assert decisive(judge(tmp_path, PROJECT | fragile, WITH_HALF, "pytest")) == ("verified",)
    assert sizes(runs, OLD_SOURCE) == [1] and sizes(runs, KNOCK_OUTS) == [1, 1, 1]


def test_a_test_whose_data_changed_is_still_proof(tmp_path, runs):
    table = (
        "import calc\nLIMITS = [(1, 2)]\ndef test_table():\n    assert all(calc.double(a) == b for a, b in LIMITS)\n"
    )
    longer = table.replace("(1, 2)", "(1, 2), (70, 100)") + "def test_idle():\n    assert calc.double(1) == 2\n"
    change = {"calc.py": FIXED.replace("2 * a", "min(2 * a, 100)"), "tests/test_table.py": longer}
    judgement = judge(tmp_path, PROJECT | {"tests/test_table.py": table}, change, "pytest")
    assert [each.name for each in judgement.proof.items] == ["tests/test_table.py::test_table"]


def test_a_new_test_that_fails_only_when_it_runs_alone_is_no_proof(tmp_path, runs):
    first = "import calc\nSEEN = []\ndef test_first():\n    SEEN.append(1)\n"
    second = "def test_second():\n    assert calc.double(SEEN[0]) == 2\n"
    change = {"calc.py": FIXED.replace("2 * a", "a + a"), "tests/test_order.py": first + second}
    judgement = judge(tmp_path, PROJECT | {"tests/test_order.py": first}, change, "pytest")
    assert decisive(judgement) == ("unproven", "no_proof")


def test_a_knock_out_runs_only_the_old_tests_that_reach_it(tmp_path, runs):
    reaching = MANY + "def test_add():\n    import calc\n    assert calc.add(1, 1) == 2\n"
    change = WITH_HALF | {"calc.py": HALF.replace("a + b", "b + a")}
    judgement = judge(tmp_path, PROJECT | {"tests/test_many.py": reaching}, change, "pytest")
    assert {each.outcome for each in judgement.proof.functions} == {"noticed"}
    assert sizes(runs, KNOCK_OUTS).count(24) == 1 and set(sizes(runs, KNOCK_OUTS)) == {1, 2, 24}


def test_an_old_test_that_needs_another_first_still_notices_a_knock_out(tmp_path, runs):
    order = (
        "import calc\nSEEN = []\ndef test_a():\n    SEEN.append(1)\ndef test_b():\n    assert calc.one() == SEEN[0]\n"
    )
    before = PROJECT | {"calc.py": f"{FIXED}def one():\n    return 1\n", "tests/test_order.py": order}
    change = WITH_HALF | {"calc.py": f"{HALF}def one():\n    return inner()\ndef inner():\n    return 1\n"}
    assert decisive(judge(tmp_path, before, change, "pytest")) == ("verified",)


def test_only_the_failed_test_is_repeated(tmp_path, runs):
    assert decisive(judge(tmp_path, PROJECT, {"calc.py": BUGGY}, "pytest")) == ("refuted", "tests_broken")
    assert set(sizes(runs, "the result, again")) == {1}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("assert not SEEN", ("refuted", "tests_broken")),
        ("p = pathlib.Path('ran'); seen = p.exists(); p.touch(); assert seen", ("unproven", "flaky")),
    ],
    ids=["fails after another test", "fails the first time"],
)
def test_a_failed_test_that_passes_alone_is_repeated_with_the_others(tmp_path, runs, body, expected):
    tests = f"import pathlib\nSEEN = []\ndef test_a():\n    SEEN.append(1)\ndef test_b():\n    {body}\n"
    assert decisive(judge(tmp_path, PROJECT, {"tests/test_new.py": tests}, "pytest"))[:2] == expected


@pytest.mark.parametrize(("unlucky", "require"), [("the base", "proof"), ("the result", "no-regression")])
def test_an_unlucky_order_of_tests_is_neither_proof_nor_blame(tmp_path, monkeypatch, runs, unlucky, require):
    shuffle = "import os\ndef pytest_collection_modifyitems(items):\n    if os.path.exists('unlucky'):\n"
    shuffle += "        os.remove('unlucky')\n        items.reverse()\n"
    tests = "SEEN = []\ndef test_a():\n    SEEN.append(1)\ndef test_b():\n    assert SEEN\n"
    left = [unlucky]
    record_runs(monkeypatch, lambda each: each.about in left and left.pop() and (each.copy.folder / "unlucky").touch())
    before, change = PROJECT | {"conftest.py": shuffle, "tests/test_order.py": tests}, {"calc.py": f"{FIXED}\n"}
    assert decisive(judge(tmp_path, before, change, "pytest", require=require))[:2] == ("unproven", "flaky")


def test_a_later_check_reads_what_the_whole_run_wrote(tmp_path, runs):
    before = PROJECT | {"tests/test_bad.py": "def test_bad():\n    assert 1 == 2\n"}
    checks = ("pytest -v > log.txt", "grep -q test_many log.txt")
    judgement = judge(tmp_path, before, {"a.md": "a"}, *checks, require="no-regression", known_failures=["test_bad"])
    assert decisive(judgement) == ("verified",)


def test_a_new_test_that_another_new_one_makes_fail_is_no_proof(tmp_path, runs):
    head, reset = "import calc\nSEEN = []\n", "def test_reset():\n    SEEN.clear()\n"
    first, last = "def test_a():\n    SEEN.append(1)\n", "def test_b():\n    assert calc.double(2) == 4 + len(SEEN)\n"
    change = {"calc.py": FIXED.replace("2 * a", "a + a"), "tests/test_order.py": head + first + reset + last}
    judgement = judge(tmp_path, PROJECT | {"tests/test_order.py": head + reset}, change, "pytest")
    assert decisive(judgement) == ("unproven", "no_proof")


def test_a_check_that_builds_an_artifact_is_not_skipped(tmp_path, monkeypatch, runs):
    monkeypatch.setattr("keryx.verify.commands._WORTH_SKIPPING_SECONDS", 0)
    checks = ("pytest", "echo x > out.bin", {"kind": "artifact", "name": "out.bin", "path": "out.bin"})
    assert decisive(judge(tmp_path, PROJECT, {"calc.py": BUGGY}, *checks)) == ("refuted", "tests_broken")


@pytest.mark.parametrize(("seconds", "later"), [(0, "unproven"), (600, "passed")], ids=["slow", "quick"])
def test_slow_checks_do_not_run_after_a_certain_refutation(tmp_path, monkeypatch, runs, seconds, later):
    monkeypatch.setattr("keryx.verify.commands._WORTH_SKIPPING_SECONDS", seconds)
    judgement = judge(tmp_path, PROJECT, {"calc.py": BUGGY}, "pytest", "python -c 'import calc'")
    assert decisive(judgement) == ("refuted", "tests_broken")
    assert [each.outcome for each in judgement.checks] == ["failed", later]
    assert seconds or "did not run 1 slower check" in finding(judgement, "checks_skipped").message


def test_a_failure_that_the_base_has_too_stops_no_later_check(tmp_path, monkeypatch, runs):
    monkeypatch.setattr("keryx.verify.commands._WORTH_SKIPPING_SECONDS", 0)
    judgement = judge(tmp_path, CALC, {"calc.py": f"{BUGGY}\n"}, "pytest", "python -c 'import calc'")
    assert judgement.checks[1].outcome == "passed"


def commit(project):
    git(project, "add", "-A")
    git(project, "commit", "-m", "Landed")


def test_a_landed_result_is_not_run_again_as_the_next_base(tmp_path, runs):
    project = repository(tmp_path / "project", PROJECT)
    assert decisive(judge(tmp_path, {}, WITH_HALF, "pytest")) == ("verified",)
    commit(project)
    test = "import calc\ndef test_third():\n    assert calc.third(9) == 3\n"
    change = {"calc.py": f"{HALF}def third(a):\n    return a / 3\n", "tests/test_third.py": test}
    assert decisive(judge(tmp_path, {}, change, "pytest")) == ("verified",)
    assert len(sizes(runs, "the base")) == 1


def test_work_is_not_blamed_for_what_only_the_landing_commit_broke(tmp_path, runs):
    test = "import subprocess\ndef test_log():\n    assert b'Landed' not in subprocess.check_output(['git', 'log'])\n"
    project = repository(tmp_path / "project", PROJECT | {"tests/test_log.py": test})
    assert decisive(judge(tmp_path, {}, {"notes.txt": "a"}, "pytest", require="no-regression")) == ("verified",)
    commit(project)
    judgement = judge(tmp_path, {}, {"notes.txt": "b"}, "pytest", require="no-regression")
    assert decisive(judgement) == ("unproven", "tests_still_failing")
