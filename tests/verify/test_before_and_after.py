import pytest

from tests.support.judging import decisive, finding, judge, record_runs
from tests.support.machine import BUGGY, CALC, FIXED, TESTS

pytestmark = pytest.mark.slow

TWO_BUGS = CALC | {"calc.py": BUGGY.replace("2 * a", "3 * a")}
ONE_OF_TWO = {"calc.py": FIXED.replace("2 * a", "3 * a")}
# It fails the first time that it runs in a copy.
FLAKY = "import pathlib\ndef test_flaky():\n    p = pathlib.Path('ran')\n    seen = p.exists()\n    p.touch()\n    assert seen\n"


def test_a_fix_is_verified_and_the_fixed_test_is_named(tmp_path):
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, "pytest -q")
    assert decisive(judgement) == ("verified",)
    assert judgement.checks[0].tests.fixed == ("tests/test_calc.py::test_add",)
    assert (judgement.evidence, judgement.checks[0].passed_before) == ("rerun", False)


def test_a_fix_that_breaks_another_test_is_refuted(tmp_path):
    judgement = judge(tmp_path, CALC, ONE_OF_TWO, "pytest -q")
    assert decisive(judgement) == ("refuted", "tests_broken")
    assert judgement.checks[0].tests.broken == ("tests/test_calc.py::test_double",)


@pytest.mark.parametrize("command", ["pytest -q", "pytest -q | tail -1", "pytest -q >/dev/null || true"])
def test_failures_with_none_fixed_are_refuted_whatever_hides_the_exit_code(tmp_path, command):
    assert decisive(judge(tmp_path, CALC, {"calc.py": BUGGY + "# tried\n"}, command)) == ("refuted", "tests_failing")


def test_old_failures_that_remain_leave_a_fix_unproven(tmp_path):
    judgement = judge(tmp_path, TWO_BUGS, ONE_OF_TWO, "pytest -q")
    assert decisive(judgement) == ("unproven", "tests_still_failing")
    assert judgement.checks[0].tests.already_failing == ("tests/test_calc.py::test_double",)


@pytest.mark.parametrize("name", ["test_double", "tests/test_calc.py::test_double", "*double"])
def test_known_failures_may_remain(tmp_path, name):
    assert decisive(judge(tmp_path, TWO_BUGS, ONE_OF_TWO, "pytest -q", known_failures=name)) == ("verified",)


def test_a_known_failure_does_not_excuse_a_test_that_passed_before(tmp_path):
    assert judge(tmp_path, CALC, ONE_OF_TWO, "pytest -q", known_failures="test_double").verdict == "refuted"


def test_a_known_failure_does_not_excuse_the_command_that_it_kept_from_running(tmp_path):
    judgement = judge(tmp_path, TWO_BUGS, ONE_OF_TWO, "pytest -q && python -c 'exit(1)'", known_failures="test_double")
    assert decisive(judgement) == ("unproven", "check_cut_short")


def test_a_module_that_could_not_be_imported_before_counts_as_fixed(tmp_path):
    judgement = judge(tmp_path, {"tests/test_calc.py": TESTS, "conftest.py": ""}, {"calc.py": FIXED}, "pytest -q")
    assert decisive(judgement) == ("verified",)
    assert judgement.checks[0].tests.fixed == ("tests/test_calc.py",)


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("import os\nos._exit(0)\n" + BUGGY, "no_tests"),
        (BUGGY.replace("return a - b", "__import__('os')._exit(0)"), "no_tests"),
        (BUGGY.replace("return a - b", "__import__('py' 'test').skip('later')"), "tests_skipped"),
        (BUGGY.replace("return a - b", "__import__('py' 'test').exit('', returncode=0)"), "no_tests"),
    ],
)
def test_source_that_ends_the_run_green_is_not_a_pass(tmp_path, source, kind):
    assert decisive(judge(tmp_path, CALC, {"calc.py": source}, "pytest -q"))[:2] == ("unproven", kind)


@pytest.mark.parametrize("source", ["import sys\nsys.exit(0)\n", "def add(a, b):\n    raise SystemExit\n"])
def test_source_that_exits_under_a_plain_script_is_not_a_pass(tmp_path, source):
    before = {"calc.py": BUGGY, "check.py": "import calc\nassert calc.add(2, 3) == 5\n"}
    judgement = judge(tmp_path, before, {"calc.py": source}, "python check.py")
    assert decisive(judgement) == ("unproven", "early_exit")


@pytest.mark.parametrize("command", ["pytest -q", "python -m unittest"])
def test_a_runner_that_finds_no_tests_proves_nothing(tmp_path, command):
    assert decisive(judge(tmp_path, {"calc.py": BUGGY}, {"calc.py": FIXED}, command)) == ("unproven", "no_tests")


def test_a_flaky_test_is_named_and_not_taken_for_a_failure(tmp_path):
    judgement = judge(tmp_path, CALC | {"tests/test_flaky.py": FLAKY}, {"calc.py": FIXED}, "pytest -q")
    assert decisive(judgement) == ("unproven", "flaky")
    assert "test_flaky" in finding(judgement, "flaky").message


FORMATTER = "! grep -q ' $' calc.py || { sed -i 's/ *$//' calc.py; false; }"


def test_a_check_that_fails_and_mends_the_files_refutes_and_is_not_flaky(tmp_path):
    judgement = judge(tmp_path, CALC, {"calc.py": f"{FIXED}# done \n"}, "pytest -q", FORMATTER)
    assert decisive(judgement) == ("refuted", "check_failed")


def test_a_check_that_rewrites_files_and_also_passes_in_a_new_copy_is_flaky(tmp_path, monkeypatch):
    left = ["the result"]
    record_runs(
        monkeypatch,
        after=lambda executor, run: run.changed(exit_code=1) if executor.about in left and left.pop() else run,
    )
    judgement = judge(
        tmp_path, CALC, {"calc.py": FIXED}, "echo >> calc.py; grep -q 'a + b' calc.py", config={"sandbox": False}
    )
    assert decisive(judgement) == ("unproven", "flaky")


def test_a_setup_that_fails_in_the_new_copy_does_not_turn_a_flaky_check_into_a_failure(tmp_path):
    seen = tmp_path / "seen"
    check = f"echo >> calc.py; grep -q 'a + b' calc.py && {{ test -f {seen} || {{ touch {seen}; false; }}; }}"
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, check, setup=f"! test -f {seen}", config={"sandbox": False})
    assert decisive(judgement) == ("unproven", "flaky")


def test_a_check_that_fails_and_then_passes_on_the_base_is_no_proof(tmp_path):
    check = "grep -q touched calc.py || test -f ran || { touch ran; false; }"
    assert decisive(judge(tmp_path, CALC, {"calc.py": f"{BUGGY}touched = 1\n"}, check)) == ("unproven", "no_proof")


def test_a_task_to_format_the_files_is_proved_by_the_formatter(tmp_path):
    assert (
        judge(tmp_path, {"calc.py": f"{FIXED}# done \n"}, {"calc.py": f"{FIXED}# done\n"}, FORMATTER).verdict
        == "verified"
    )


def test_a_missing_program_is_a_broken_environment(tmp_path):
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, "no-such-runner --all")
    assert decisive(judgement) == ("unproven", "broken_environment")
    assert "no-such-runner" in judgement.findings[0].message


def test_a_missing_dependency_is_a_broken_environment(tmp_path):
    before = CALC | {"tests/test_calc.py": "import not_installed\n" + TESTS}
    judgement = judge(tmp_path, before, {"calc.py": FIXED}, "pytest -q")
    assert decisive(judgement) == ("unproven", "broken_environment")
    assert "not_installed" in judgement.findings[0].message


def test_an_import_that_the_agent_broke_is_its_own_failure(tmp_path):
    assert judge(tmp_path, CALC, {"calc.py": "import not_installed\n" + FIXED}, "pytest -q").verdict == "refuted"


def test_a_check_that_hangs_is_ended(tmp_path):
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, {"run": "sleep 600", "timeout_seconds": 0.3})
    assert decisive(judgement) == ("unproven", "check_timed_out")


def test_a_check_that_floods_its_output_is_ended(tmp_path):
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, "yes")
    assert decisive(judgement) == ("unproven", "check_flooded")
    assert len(judgement.model_dump_json()) < 20_000


def test_an_empty_change_whose_checks_already_passed_is_unproven(tmp_path):
    assert decisive(judge(tmp_path, CALC | {"calc.py": FIXED}, {}, "pytest -q")) == ("unproven", "no_change")


def test_no_check_is_unproven_with_a_hint(tmp_path):
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED})
    assert decisive(judgement) == ("unproven", "no_check")
    assert '--check "COMMAND"' in judgement.findings[0].message


def test_the_base_is_run_once_for_two_results(tmp_path):
    log = tmp_path / "runs"
    check = f"grep . state >> {log}"
    for text in ("first\n", "second\n"):
        judge(tmp_path, {"state": "base\n"}, {"state": text}, check, config={"sandbox": False}, require="no-regression")
    assert sorted(log.read_text().split()) == ["base", "first", "second"]


def test_checks_share_one_copy_and_run_after_setup(tmp_path):
    judgement = judge(tmp_path, {"a": "1"}, {"a": "2"}, "cp built out", "grep 2 out", setup="cp a built")
    assert decisive(judgement) == ("verified",)


def test_a_setup_that_fails_on_the_base_too_is_a_broken_environment(tmp_path):
    assert decisive(judge(tmp_path, {"a": "1"}, {"a": "2"}, "true", setup="false")) == (
        "unproven",
        "broken_environment",
    )


def test_a_runner_that_a_test_starts_is_not_counted(tmp_path):
    nested = (
        "import subprocess, sys\ndef test_runs_pytest(tmp_path):\n"
        "    (tmp_path / 'test_x.py').write_text('def test_x(): assert False')\n"
        "    assert subprocess.run([sys.executable, '-m', 'pytest'], cwd=tmp_path).returncode == 1\n"
    )
    assert decisive(judge(tmp_path, CALC | {"tests/test_nested.py": nested}, {"calc.py": FIXED}, "pytest -q")) == (
        "verified",
    )


@pytest.mark.parametrize(
    ("command", "verdict"), [("cat missing 2>&1 | tail -5", "refuted"), ("cat missing 2>&1 | grep such", "verified")]
)
def test_a_pipe_hides_a_failure_only_when_its_end_is_the_check(tmp_path, command, verdict):
    assert judge(tmp_path, {}, {"a": ""}, command, require="no-regression").verdict == verdict


def test_a_known_failure_that_the_base_never_reached_may_remain(tmp_path):
    before = TWO_BUGS | {"calc.py": "broken("}
    assert (
        judge(tmp_path, before, ONE_OF_TWO, "pytest -q", known_failures="test_double", require="no-regression").verdict
        == "verified"
    )


def test_one_file_that_loads_now_does_not_excuse_another_that_vanished(tmp_path):
    before = {
        "conftest.py": "import other",
        "other.py": "",
        "test_a.py": "import a\ndef test_a(): pass",
        "test_b.py": "import b",
    }
    judgement = judge(tmp_path, before, {"a.py": "", "other.py": "import os\nos.remove('test_b.py')"}, "pytest -q")
    assert decisive(judgement) == ("unproven", "tests_gone")


def test_a_missing_variable_is_named_and_can_be_supplied(tmp_path):
    check = "python mode.py"
    before = {"mode.py": "import os\nassert os.environ['APP_MODE'] == 'test'"}
    assert "$APP_MODE" in finding(judge(tmp_path, before, {"a": ""}, check), "broken_environment").message
    assert (
        judge(tmp_path, before, {"b": ""}, check, env={"APP_MODE": "test"}, require="no-regression").verdict
        == "verified"
    )


def test_a_path_outside_the_workspace_is_a_broken_environment(tmp_path):
    assert decisive(judge(tmp_path, {}, {"a": ""}, "cat ../shared/n.txt")) == ("unproven", "broken_environment")


@pytest.mark.parametrize(
    ("command", "outcome"), [("grep ok dist/a", ("unproven", "stale_install")), ("test -f a", ("verified",))]
)
def test_checks_that_pass_only_on_an_old_build_are_unproven(tmp_path, command, outcome):
    assert (
        decisive(
            judge(
                tmp_path,
                {".gitignore": "dist/", "dist/a": "ok", "a": "ok"},
                {"a": "broken"},
                command,
                require="no-regression",
            )
        )
        == outcome
    )
