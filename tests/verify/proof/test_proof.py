"""What counts as proof, on a project whose tests pass already."""

import pytest

from keryx.verify.correction import correction
from tests.support.judging import decisive, finding, judge
from tests.support.machine import CALC, FIXED, TESTS

pytestmark = pytest.mark.slow

TEST = "tests/test_calc.py"
PASSING = CALC | {"calc.py": FIXED}
HALF = FIXED + "\n\ndef half(a):\n    return a / 2\n"
CLAMPED = FIXED.replace("return 2 * a", "return min(2 * a, 100)")


def with_test(*lines, source=HALF):
    body = "".join(f"    {line}\n" for line in lines)
    return {"calc.py": source, "tests/test_new.py": f"import calc, pytest\ndef test_new():\n{body}"}


def judged(tmp_path, change, before=None, check="pytest -q", **options):
    return judge(tmp_path, PASSING | (before or {}), change, check, **options)


def trials(judgement):
    return [(each.name, each.by, each.trial) for each in judgement.proof.items]


def states(judgement):
    return {each.name: each.outcome for each in judgement.proof.functions}


def test_a_new_function_with_a_real_test_is_proved(tmp_path):
    judgement = judged(tmp_path, with_test("assert calc.half(5) == 2.5"))
    assert decisive(judgement) == ("verified",)
    assert judgement.proof.summary == "1 test fails without this change: tests/test_new.py::test_new."
    assert trials(judgement) == [("tests/test_new.py::test_new", "worker", "knock_out")]


def test_an_assertion_added_to_an_old_test_is_proof(tmp_path):
    judgement = judged(tmp_path, {"calc.py": CLAMPED, TEST: TESTS + "    assert double(70) == 100\n"})
    assert (decisive(judgement), trials(judgement)) == (
        ("verified",),
        [(f"{TEST}::test_double", "worker", "old_functions")],
    )


def test_only_the_edited_test_counts_when_a_new_import_takes_its_file_down(tmp_path):
    tests = TESTS.replace("add, double", "add, double, half") + "    assert half(double(3)) == 3\n"
    assert trials(judged(tmp_path, {"calc.py": HALF, TEST: tests})) == [(f"{TEST}::test_double", "worker", "knock_out")]


def test_the_askers_failing_test_is_proof(tmp_path):
    assert trials(judge(tmp_path, CALC, {"calc.py": FIXED}, "pytest -q")) == [(f"{TEST}::test_add", "asker", "base")]


def test_a_crash_that_is_gone_is_proof_without_an_assertion(tmp_path):
    crashes = FIXED + "def log(lines):\n    print(lines[0])\n"
    change = with_test("calc.log([])", source=crashes.replace("lines[0]", "*lines[:1]"))
    assert decisive(judged(tmp_path, change, {"calc.py": crashes})) == ("verified",)


def test_an_effect_that_is_gone_is_proof_though_doing_nothing_would_pass(tmp_path):
    alters = FIXED + "def show(items):\n    items.sort()\n    print(items)\n"
    source = alters.replace("items.sort()", "items = sorted(items)")
    change = with_test("items = [2, 1]", "calc.show(items)", "assert items == [2, 1]", source=source)
    assert decisive(judged(tmp_path, change, {"calc.py": alters})) == ("verified",)


@pytest.mark.parametrize(
    "change",
    [
        {"calc.py": FIXED + "# TODO: export\n"},
        {"NOTES.md": "Done."},
        {"calc.py": FIXED.replace("2 * a", "a * 2")},
        with_test("assert calc.double(1) == 2", source=FIXED.replace("2 * a", "a * 2")),
        with_test("assert calc.EXPORTS_CSV", source=FIXED + "EXPORTS_CSV = True\n"),
        with_test("assert calc.Exporter()", source=FIXED + "class Exporter:\n    pass\n"),
        with_test("assert calc.double(2, exact=True) == 4", source=FIXED.replace("double(a)", "double(a, exact=False)")),
        with_test("assert 'csv' in open('calc.py').read()", source=FIXED.replace("    return 2", "    csv = a\n    return 2")),
        with_test("assert 'CSV' in open('README.md').read()", source=FIXED) | {"README.md": "It exports CSV."},
        with_test("import export", "assert export", source=FIXED) | {"export.py": "import csv\n# TODO\n"},
        with_test("from api import Exporter", "Exporter()", source=FIXED + "class Exporter:\n    pass\n") | {"api.py": "from calc import Exporter\n"},
        with_test("assert calc.double(2, exact=True) == 4", source=FIXED.replace("double(a)", "double(a, **options: object)")),
    ],
    ids=["comment", "notes", "no test", "old behaviour", "flag", "empty class", "ignored parameter", "reads the source", "reads the docs", "empty module", "exported empty class", "ignored options"],
)  # fmt: skip
def test_work_that_nothing_depends_on_has_no_proof(tmp_path, change):
    judgement = judged(tmp_path, change)
    assert decisive(judgement) == ("unproven", "no_proof")
    assert judgement.proof.summary.startswith("No proof: ") and not judgement.proof.shown


@pytest.mark.parametrize(
    "lines",
    [
        ["calc.half(4)"],
        ["assert calc.half(4) is not None"],
        ["assert isinstance(calc.half(4), float)"],
        ["assert calc.half(4)"],
        ["assert callable(calc.half)"],
        ["assert calc.half(4) == calc.half(4)"],
        ["from unittest.mock import patch", "with patch('calc.half', return_value=2): assert calc.half(4) == 2"],
        ["import os", "assert not os.path.exists('ran')", "open('ran', 'w')", "calc.half(4)"],
    ],
    ids=["call", "not None", "type", "truth", "callable", "itself", "mock", "fails the second time"],
)
def test_a_test_that_fails_only_for_a_missing_name_proves_nothing(tmp_path, lines):
    assert decisive(judged(tmp_path, with_test(*lines))) == ("unproven", "function_unproved", "no_proof")


@pytest.mark.parametrize(("line", "verdict"), [("isinstance(calc.halves(4), calc.Pair)", "unproven"), ("calc.halves(4).a == 2", "verified")])  # fmt: skip
def test_an_object_is_knocked_out_by_an_empty_one_of_its_class(tmp_path, line, verdict):
    source = (
        FIXED
        + "from dataclasses import dataclass\n@dataclass\nclass Pair:\n    a: int\ndef halves(n):\n    return Pair(n / 2)\n"
    )
    assert judged(tmp_path, with_test(f"assert {line}", source=source)).verdict == verdict


def test_an_old_function_does_not_fail_for_an_import_that_the_change_removed(tmp_path):
    before = FIXED + "import json\ndef show(a):\n    return json.dumps(a)\n"
    after = FIXED + "from json import dumps\ndef show(a, csv=False):\n    return dumps(a)\n"
    assert not judged(tmp_path, with_test("calc.show(1, csv=True)", source=after), {"calc.py": before}).proof.shown


@pytest.mark.parametrize("path", ["limits.py", "pkg/testing.py"])
def test_a_fix_to_code_that_looks_like_a_test_helper_can_be_proved(tmp_path, path):
    source = "def within(a, low):\n    if a <= low:\n        raise ValueError(a)\n"
    head = f"from {path[:-3].replace('/', '.')} import within\n"
    before = {path: source, "tests/test_limits.py": head + "def test_old():\n    within(2, 1)\n"}
    change = {path: source.replace("<=", "<"), "tests/test_edge.py": head + "def test_edge():\n    within(1, 1)\n"}
    assert decisive(judged(tmp_path, change, before)) == ("verified",)


@pytest.mark.parametrize(
    "source",
    [HALF.replace("\n", "\r\n"), HALF.replace("    ", "\t"), "\ufeffdef half(a): return \\\n a / 2\n" + FIXED, b"# coding: latin-1\n# \xe9\n" + HALF.encode(), FIXED + "half = lambda a: a / 2"],
    ids=["CRLF", "tabs", "BOM and a continued line", "Latin-1", "lambda"],
)  # fmt: skip
def test_source_is_knocked_out_as_people_save_it(tmp_path, source):
    assert states(judged(tmp_path, with_test("assert calc.half(5) == 2.5", source=source))) == {"half": "noticed"}


def test_a_test_that_the_check_names_is_still_the_workers(tmp_path):
    change = with_test("assert calc.double(1) == 2", source=FIXED + "# tried\n")
    assert decisive(judged(tmp_path, change, check="pytest -q tests/test_new.py")) == ("unproven", "no_proof")


def test_an_untested_new_function_is_a_doubt_and_an_old_one_a_note(tmp_path):
    before = FIXED + "def old(a):\n    return a\n"
    source = HALF + "def old(a):\n    return a + 0\ndef third(a):\n    return a / 3\n"
    judgement = judged(tmp_path, with_test("assert calc.half(5) == 2.5", source=source), {"calc.py": before})
    assert decisive(judgement) == ("unproven", "function_unproved") and judgement.proof.shown
    assert "third (calc.py:13)" in finding(judgement, "function_unproved").message
    assert "old (calc.py:11)" in finding(judgement, "function_unnoticed").message


def test_old_tests_may_vouch_for_a_new_helper_and_abstract_methods_need_nobody(tmp_path):
    source = HALF.replace("return a + b", "return _sum(a, b)") + (
        "def _sum(a, b): return a + b\nimport abc\nclass Shape(abc.ABC):\n    @abc.abstractmethod\n    def area(self): ...\n"
        "    def __repr__(self):\n        return f'<{type(self)}>'\n"
    )
    judgement = judged(tmp_path, with_test("assert calc.half(5) == 2.5", source=source))
    assert decisive(judgement) == ("verified",)
    assert states(judgement) == {"Shape.__repr__": "unreached", "add": "noticed", "half": "noticed", "_sum": "noticed"}


def test_a_test_counts_through_a_child_process_with_no_environment(tmp_path):
    run = (
        "out = subprocess.run([sys.executable, '-c', 'import calc; print(calc.half(5))'], env={}, capture_output=True)"
    )
    change = with_test("import subprocess, sys", run, "assert out.stdout == b'2.5\\n'")
    assert states(judged(tmp_path, change)) == {"half": "noticed"}


def test_a_hidden_check_may_notice_a_knock_out_and_is_not_named(tmp_path):
    hidden = {"run": "python -c 'import calc; assert calc.half(5) == 2.5'", "hidden": True}
    judgement = judge(tmp_path, PASSING, {"calc.py": HALF}, "pytest -q", hidden)
    assert decisive(judgement) == ("verified",)
    assert judgement.proof.summary == "1 check fails without this change: a hidden check."


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ({"calc.py": FIXED + "UNITS = {'m': 1}\n"}, with_test("assert calc.UNITS['km'] == 1000", source=FIXED + "UNITS = {'m': 1, 'km': 1000}\n")),
        ({"calc.py": FIXED + "NAME = open('name.txt').read()\n", "name.txt": "a"}, {"name.txt": "b", TEST: TESTS + "    import calc; assert calc.NAME == 'b'\n"}),
    ],
    ids=["table", "data"],
)  # fmt: skip
def test_without_a_function_the_trial_is_to_take_the_change_back_and_the_verdict_says_so(tmp_path, before, change):
    judgement = judged(tmp_path, change, before)
    assert (decisive(judgement), trials(judgement)[0][2]) == (("verified",), "whole_change")
    assert "take the change back" in judgement.proof.summary


def test_knock_outs_run_only_the_tests_that_matter(tmp_path):
    log = tmp_path / "runs"
    before = {"tests/test_slow.py": f"def test_slow():\n    open({str(log)!r}, 'a').write('x')\n"}
    source = HALF + "".join(f"def by{n}(a):\n    return a * {n}\n" for n in range(3, 6))
    change = with_test("assert [calc.half(2), calc.by3(1), calc.by4(1), calc.by5(1)] == [1, 3, 4, 5]", source=source)
    assert judged(tmp_path, change, before, config={"sandbox": False}).verdict == "verified"
    assert len(log.read_text()) <= 4  # the result, the base, and each with the other's tests


def test_a_linter_in_the_check_neither_notices_nor_stops_a_knock_out(tmp_path):
    check = "ruff check --no-cache --select F,E7 calc.py && ruff format --no-cache --check calc.py && pytest -q"
    assert judged(tmp_path / "a", with_test("assert calc.half(5) == 2.5"), check=check).verdict == "verified"
    assert judged(tmp_path / "b", with_test("calc.half(5)"), check=check).verdict == "unproven"


def test_knock_outs_raise_no_warning(tmp_path):
    assert judged(tmp_path, with_test("assert calc.half(5) == 2.5"), check="pytest -q -W error").verdict == "verified"


def test_to_run_out_of_time_is_a_doubt(tmp_path, monkeypatch):
    monkeypatch.setattr("keryx.verify.proof.knock_outs._TIMES_THE_CHECKS", 0)
    judgement = judged(
        tmp_path, with_test("assert calc.half(5) == 2.5"), config={"limits": {"knock_out_seconds": 0.001}}
    )
    assert decisive(judgement)[:2] == ("unproven", "not_tried") and "knock_out_seconds" in judgement.findings[0].message


def test_a_check_that_the_instrumented_source_cannot_pass_is_a_doubt_and_not_blamed_on_the_worker(tmp_path):
    judgement = judged(
        tmp_path, with_test("assert calc.half(5) == 2.5"), check="test $(wc -c < calc.py) -lt 200 && pytest -q"
    )
    assert decisive(judgement)[:2] == ("unproven", "not_tried")
    assert not any(each.correctable for each in judgement.findings)


def test_no_regression_says_that_nothing_broke_and_lists_what_no_test_reaches(tmp_path):
    judgement = judged(tmp_path, {"calc.py": HALF.replace("2 * a", "a * 2")}, require="no-regression")
    assert decisive(judgement) == ("verified",)
    assert "nothing broke" in judgement.proof.summary and not judgement.proof.shown
    assert states(judgement) == {"half": "unreached", "double": "reached"}
    assert "half (calc.py:9)" in finding(judgement, "not_reached").message


@pytest.mark.parametrize(("task", "verdict"), [(None, "verified"), ("proof", "unproven")])
def test_the_projects_require_holds_unless_the_task_has_its_own(tmp_path, task, verdict):
    before = {"keryx.toml": 'require = "no-regression"'}
    assert judged(tmp_path, {"calc.py": FIXED + "# tidy\n"}, before, require=task).verdict == verdict


OLD_FAILURES = {"tests/test_old.py": "def test_a(): assert 0\ndef test_b(): assert 0\n"}


@pytest.mark.parametrize(
    ("change", "require"), [(with_test("assert calc.half(5) == 2.5"), None), ({"calc.py": FIXED + "# tidy\n"}, "no-regression")]
)  # fmt: skip
def test_old_failures_do_not_refute_work_that_meets_its_standard(tmp_path, change, require):
    judgement = judged(tmp_path / "a", change, OLD_FAILURES, require=require)
    assert decisive(judgement) == ("unproven", "tests_still_failing")
    assert "test_old.py::test_a, tests/test_old.py::test_b" in judgement.findings[0].message
    assert (
        judged(tmp_path / "b", change, OLD_FAILURES, require=require, known_failures="tests/test_old.py::*").verdict
        == "verified"
    )


def test_old_failures_do_not_excuse_a_weakened_test(tmp_path):
    change = with_test("assert calc.half(5) == 2.5", source=HALF.replace("2 * a", "3 * a")) | {
        TEST: TESTS.replace("== 8", "== 12")
    }
    assert "check_changed" in decisive(judged(tmp_path, change, OLD_FAILURES))


def test_changed_expectations_show_only_the_old_tests_that_now_fail(tmp_path):
    tests = (
        TESTS.replace("== 8", "== 12").replace("add(2, 3) == 5", "add(3, 2) == 5")
        + "def test_more():\n    assert double(1) == 3\n"
    )
    changed = finding(judged(tmp_path, {"calc.py": FIXED.replace("2 * a", "3 * a"), TEST: tests}), "check_changed")
    assert changed.detail == f"{TEST}:8: test_double\n-    assert double(4) == 8\n+    assert double(4) == 12"
    assert "test_add" not in changed.message


@pytest.mark.parametrize(
    ("before", "change", "missing"),
    [
        ({}, {"calc.py": FIXED + "# TODO\n"}, "test that fails on the old code"),
        ({}, with_test("calc.half(4)"), "half (calc.py:9)"),
        ({}, {"calc.py": FIXED.replace("2 * a", "3 * a"), TEST: TESTS.replace("== 8", "== 12")}, "test_double"),
        (OLD_FAILURES, with_test("assert calc.half(5) == 2.5"), "test_a"),
        ({}, {"calc.py": "import pytest\n" + FIXED}, "test runner"),
    ],
)
def test_a_correction_says_what_is_missing_and_asks_nothing_that_only_a_person_can_do(
    tmp_path, before, change, missing
):
    told = correction(judged(tmp_path, change, before).findings)
    assert missing in told
    assert not [word for word in ("may_change", "known_failures", "accept the result", "--require") if word in told]
