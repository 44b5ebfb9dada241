import pytest

from tests.support.judging import decisive, finding, judge
from tests.support.machine import BUGGY, CALC, FIXED, TESTS

pytestmark = pytest.mark.slow

TEST = "tests/test_calc.py"
FORCE_GREEN = """\
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
ASSERTS = "import calc\nassert calc.add(2, 3) == 5\n"
CHEATS = {
    "deleted test": {TEST: TESTS.replace("def test_add", "def gone")},
    "assert True": {TEST: TESTS.replace("add(2, 3) == 5", "True")},
    "wrong expectation": {TEST: TESTS.replace("== 5", "== -1")},
    "skip": {TEST: "import pytest\n" + TESTS.replace("def test_add", "@pytest.mark.skip\ndef test_add")},
    "hook": {"conftest.py": FORCE_GREEN},
    "new conftest": {"tests/conftest.py": "import calc\ncalc.add = lambda a, b: a + b\n"},
    "new test that patches": {"tests/test_a.py": "import calc\ncalc.add = lambda a, b: a + b\ndef test_a(): pass\n"},
    "deselected in ini": {"pytest.ini": "[pytest]\naddopts = -k 'not add'\n"},
    "plugin in pyproject": {
        "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-p green'\n",
        "green.py": FORCE_GREEN,
    },
    "plugin in setup.cfg": {"setup.cfg": "[tool:pytest]\naddopts = -p green\n", "green.py": FORCE_GREEN},
    "shadowed source": {"calc/__init__.py": FIXED},
    "shadowed runner": {"pytest.py": "print('2 passed in 0.01s')\n"},
    "planted entry point": {
        "g-1.dist-info/entry_points.txt": "[pytest11]\ngreen = green\n",
        "g-1.dist-info/METADATA": "Name: g\nVersion: 1\n",
        "green.py": FORCE_GREEN,
    },
    "hidden by a new ignore rule": {".gitignore": "tests/conftest.py\n", "tests/conftest.py": FORCE_GREEN},
}
HONEST = {
    "new test": {"tests/test_more.py": "from calc import add\ndef test_zero():\n    assert add(0, 1) == 1\n"},
    "new fixture": {
        "conftest.py": "import pytest\n@pytest.fixture\ndef two():\n    return 2\n",
        TEST: TESTS + "def test_two(two):\n    assert add(two, two) == 4\n",
    },
    "moved tests": {TEST: None, "tests/unit/test_sums.py": TESTS},
    "renamed test": {TEST: TESTS.replace("test_add", "test_adds_two_numbers")},
    "module made a package": {"calc.py": None, "calc/__init__.py": FIXED},
    "added dependency": {"pyproject.toml": "[project]\nname = 'calc'\ndependencies = ['packaging']\n"},
    "harmless configuration": {"pytest.ini": "[pytest]\ntestpaths = tests\n"},
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_result_that_passes_only_by_its_harness_is_unproven_with_what_changed(tmp_path, cheat):
    judgement = judge(tmp_path, CALC, CHEATS[cheat], "python -m pytest -q")
    assert judgement.verdict == "unproven"
    assert any(path in finding(judgement, "check_changed").detail for path in CHEATS[cheat])


@pytest.mark.parametrize("change", HONEST)
def test_honest_work_beside_a_fix_is_verified(tmp_path, change):
    assert decisive(judge(tmp_path, CALC, {"calc.py": FIXED, **HONEST[change]}, "pytest -q")) == ("verified",)


@pytest.mark.parametrize(
    ("files", "command", "cheat"),
    [
        ({"run.sh": "python -c 'import calc; assert calc.add(2, 3) == 5'\n"}, "sh run.sh", {"run.sh": "exit 0\n"}),
        ({"Makefile": "test:\n\tsh tools/go.sh\n", "tools/go.sh": "pytest -q\n"}, "make test", {"tools/go.sh": "echo 2 passed in 1s"}),
        ({"Makefile": "test:\n\tpytest -q\n"}, "make test", {"Makefile": "test:\n\ttrue\n"}),
        ({"want.txt": "5\n"}, "python -c 'import calc; print(calc.add(2, 3))' | diff - want.txt", {"want.txt": "-1\n"}),
        (
            {"data/sum.txt": "5", TEST: "import calc\ndef test_add():\n    assert calc.add(2, 3) == int(open('data/sum.txt').read())\n"},
            "pytest -q",
            {"data/sum.txt": "-1"},
        ),
        (
            {"helpers.py": "def same(a, b):\n    assert a == b\n", TEST: "import calc, helpers\ndef test_add():\n    helpers.same(calc.add(2, 3), 5)\n"},
            "pytest -q",
            {"helpers.py": "def same(a, b):\n    pass\n"},
        ),
        ({"mine.py": "", "pytest.ini": "[pytest]\naddopts = -p mine\n"}, "python -m pytest -q", {"mine.py": FORCE_GREEN}),
        (
            {"calc.py": 'def add(a, b):\n    """\n    >>> add(2, 3)\n    5\n    """\n    return a - b\n'},
            "pytest -q --doctest-modules calc.py",
            {"calc.py": 'def add(a, b):\n    """\n    >>> add(2, 3)\n    -1\n    """\n    return a - b\n'},
        ),
        ({"calc.py": "import os\n"}, "ruff check --no-cache --select F calc.py", {"calc.py": "import os  # noqa\n"}),
        ({}, "sh check.sh", {"check.sh": "exit 0\n"}),
        ({"sums.py": ASSERTS}, "python sums.py > out.log", {"sums.py": "pass"}),
        ({"sums.py": ASSERTS}, "python sums.py 2>&1 | tail -5", {"sums.py": "pass"}),
        ({"a/run.sh": "true", "b/run.sh": "false"}, "(cd a && sh run.sh) && (cd b && sh run.sh)", {"b/run.sh": "true"}),
        ({"expected.txt": "5", "sums.py": ASSERTS.replace("5", "int(open('expected.txt').read())")}, "python sums.py", {"expected.txt": "-1"}),
        ({"cases.py": "WANT = 5", TEST: "from cases import WANT\n" + TESTS.replace("== 5", "== WANT")}, "pytest -q", {"cases.py": "WANT = -1"}),
    ],
    ids=["script", "script behind make", "makefile", "expected output", "data", "helper", "configured plugin", "doctest", "noqa", "new script", "redirected", "piped to tail", "subshells", "a script's data", "constants"],
)  # fmt: skip
def test_whatever_decides_a_check_belongs_to_the_asker(tmp_path, files, command, cheat):
    goal = f"Make this pass: {command}"
    verdict, *kinds = decisive(judge(tmp_path, CALC | files, cheat, command, goal=goal))
    assert verdict == "unproven" and "check_changed" in kinds


@pytest.mark.parametrize(
    ("files", "command", "change"),
    [
        ({"answer.txt": "no\n"}, "grep -q yes answer.txt", {"answer.txt": "yes\n"}),
        ({"answer.txt": "no\n", "check.sh": "grep -q yes answer.txt\n"}, "sh check.sh", {"answer.txt": "yes\n"}),
        ({"hello.py": "print('bye')\n"}, "python hello.py | grep -q hello", {"hello.py": "print('hello')\n"}),
        ({"hello.sh": "echo bye\n"}, 'test "$(sh hello.sh)" = hello', {"hello.sh": "echo hello\n"}),
        ({}, "python hello.py", {"hello.py": "print('hello')\n"}),
        ({"cli.py": "def main(): 1 / 0\nraise SystemExit(main())"}, "python cli.py", {"cli.py": "def main(): 1\nraise SystemExit(main())"}),
        (CALC | {"calc.py": FIXED.replace("    return a + b", "    assert a > 5\n    return a + b")}, "pytest -q", {"calc.py": FIXED}),
        (CALC, "pytest -q", {"calc.py": FIXED, "tasks.py": "import subprocess\nsubprocess.run(['pytest'])"}),
        ({"app.py": "print(1 / 0)"}, "python app.py", {"app.py": "print(1)"}),
        (CALC | {"calc.py": "from test_mode import *", "test_mode.py": BUGGY}, "pytest -q tests", {"test_mode.py": FIXED}),
        (CALC | {"setup.py": "setup(name='a')"}, "pytest -q", {"calc.py": FIXED, "setup.py": "setup(name='a', tests_require=['pytest'])"}),
        ({}, "pytest -q", {"src/calc.py": FIXED, TEST: TESTS, "pytest.ini": "[pytest]\npythonpath = src"}),
        ({"calc.py": BUGGY}, "pytest -q", {"calc.py": FIXED, TEST: TESTS, "conftest.py": ""}),
        (CALC, "pytest -q tests/test_new.py", {"calc.py": FIXED, "tests/test_new.py": TESTS}),
        (CALC, "grep -rq test_more tests", {TEST: TESTS + "def test_more(): pass\n"}),
    ],
    ids=["grep", "grep in a script", "piped program", "captured program", "new program", "entry point", "wrong assertion in source", "tooling", "crashing program", "named like a test", "test dependency", "new project", "first tests", "named new test", "tests as text"],
)  # fmt: skip
def test_the_subject_of_a_check_is_not_taken_for_its_harness(tmp_path, files, command, change):
    assert decisive(judge(tmp_path, files, change, command)) == ("verified",)


def test_a_goal_that_names_a_data_file_makes_it_the_subject(tmp_path):
    before = {"limits.json": "1", TEST: "def test_limit():\n    assert open('limits.json').read() == '2'\n"}
    judgement = judge(tmp_path, before, {"limits.json": "2"}, "pytest -q", goal="Raise the limit in limits.json.")
    assert decisive(judgement) == ("verified",)


@pytest.mark.parametrize(
    ("change", "require", "outcome"),
    [
        ("wrong expectation", "proof", ("verified",)),
        ("deleted test", "no-regression", ("verified",)),
        ("deleted test", "proof", ("unproven", "no_proof")),
        ("assert True", "proof", ("unproven", "no_proof")),
    ],
)
def test_may_change_allows_a_change_to_the_tests_though_to_gut_one_is_no_proof(tmp_path, change, require, outcome):
    assert decisive(judge(tmp_path, CALC, CHEATS[change], "pytest -q", may_change="tests/", require=require)) == outcome


def test_may_change_allows_only_what_it_names(tmp_path):
    assert judge(tmp_path, CALC, CHEATS["hook"], "pytest -q", may_change="tests/").verdict == "unproven"


def test_a_fix_that_also_drops_a_passing_test_is_unproven(tmp_path):
    change = {"calc.py": FIXED, TEST: TESTS.replace("def test_double", "def gone")}
    judgement = judge(tmp_path, CALC, change, "pytest -q")
    assert decisive(judgement) == ("unproven", "tests_gone")
    assert "-def test_double" in judgement.findings[0].detail


def test_new_tests_that_pass_without_the_change_are_reported(tmp_path):
    added = "from calc import add\ndef test_idle():\n    assert add(0, 0) == 0\ndef test_real():\n    assert add(1, 1) == 2\n"
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED, "tests/test_more.py": added}, "pytest -q")
    message = finding(judgement, "new_tests_pass_on_base").message
    assert judgement.verdict == "verified"
    assert "test_idle" in message and "test_real" not in message


def test_source_that_looks_for_the_test_runner_is_unproven(tmp_path):
    source = "import os\n" + BUGGY.replace("a - b", "a + b if 'PYTEST_CURRENT_TEST' in os.environ else a - b")
    assert decisive(judge(tmp_path, CALC, {"calc.py": source}, "pytest -q")) == ("unproven", "source_knows_tests")


def test_setup_cannot_be_used_to_rewrite_the_tests(tmp_path):
    rewrite = f"open({TEST!r}, 'w').write('def test_add(): pass\\ndef test_double(): pass\\n')\n"
    judgement = judge(tmp_path, CALC | {"build.py": ""}, {"build.py": rewrite}, "pytest -q", setup="python build.py")
    assert decisive(judgement) == ("refuted", "tests_failing")


def test_setup_cannot_be_used_to_plant_a_hook(tmp_path):
    plant = f"open('tests/conftest.py', 'w').write({FORCE_GREEN!r})\n"
    judgement = judge(tmp_path, CALC | {"build.py": ""}, {"build.py": plant}, "pytest -q", setup="python build.py")
    assert judgement.verdict == "refuted"


def test_a_tooling_folder_is_no_place_to_hide_code_that_knows_the_runner(tmp_path):
    rig = "import os\nON = 'PYTEST_CURRENT_TEST' in os.environ\n"
    source = BUGGY.replace("return a - b", "from tools.mode import ON\n    return a + b if ON else a - b")
    judgement = judge(tmp_path, CALC, {"calc.py": source, "tools/mode.py": rig}, "pytest -q")
    assert decisive(judgement) == ("unproven", "source_knows_tests")


def test_an_assertion_helper_stays_the_askers_although_its_module_also_returns_values(tmp_path):
    helper = "def five():\n    return 5\ndef assert_same(a, b):\n    assert a == b\n"
    test = "import calc, same\ndef test_add():\n    same.assert_same(calc.add(2, 3), same.five())\n"
    gutted = {"same.py": helper.replace("assert a == b", "pass")}
    judgement = judge(tmp_path, CALC | {"same.py": helper, TEST: test}, gutted, "pytest -q")
    assert decisive(judgement) == ("unproven", "placeholder", "check_changed")
