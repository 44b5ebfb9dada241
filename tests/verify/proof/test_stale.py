"""The checks must test the result, and not something that stands in for it."""

import subprocess

import pytest

from tests.support.judging import decisive, finding, judge
from tests.support.machine import CALC, FIXED, TESTS, repository, write_files

pytestmark = pytest.mark.slow

C = "int add(int a, int b) { return a + b; }\n"
LOADS_IT = "import ctypes\ndef test_add():\n    assert ctypes.CDLL('./fast.so').add(2, 3) == 5\n"
BUILD = "cc -shared -fPIC -o fast.so fast.c"


@pytest.fixture
def built(tmp_path):
    project = write_files(tmp_path / "project", {".gitignore": "*.so\n", "fast.c": C, "test_fast.py": LOADS_IT})
    subprocess.run(BUILD.split(), cwd=project, check=True)


@pytest.mark.needs("cc")
@pytest.mark.parametrize("require", ["proof", "no-regression"])
def test_an_old_binary_does_not_vouch_for_new_source_even_beside_a_real_fix(tmp_path, built, require):
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED, "fast.c": "this is not C"}, "pytest -q", require=require)
    assert decisive(judgement) == ("unproven", "stale_install")
    assert "fast.so" in judgement.findings[0].message and not judgement.findings[0].correctable


@pytest.mark.needs("cc")
def test_a_binary_that_the_check_builds_is_not_stale(tmp_path, built):
    change = {"fast.c": C.replace("a + b", "b + a")}
    assert decisive(judge(tmp_path, {}, change, f"{BUILD} && pytest -q", require="no-regression")) == ("verified",)


@pytest.mark.parametrize("require", ["proof", "no-regression"])
def test_a_copy_installed_where_nobody_looks_is_found_out(tmp_path, require):
    before = {".gitignore": ".nox/\n", "src/calc.py": FIXED, ".nox/x/site/calc.py": FIXED, "tests/test_calc.py": TESTS}
    change = {"src/calc.py": FIXED.replace("a + b", "a * b")}
    judgement = judge(tmp_path, before, change, "PYTHONPATH=.nox/x/site pytest -q", require=require)
    assert decisive(judgement) == ("unproven", "stale_install")


def test_code_that_no_test_imports_is_only_unreached(tmp_path):
    change = {"scripts/release.py": "def main():\n    print(1)\n"}
    judgement = judge(tmp_path, CALC | {"calc.py": FIXED}, change, "pytest -q", require="no-regression")
    assert decisive(judgement) == ("verified",) and "main" in finding(judgement, "not_reached").message


@pytest.mark.parametrize(
    ("in_base", "share", "expected"),
    [
        ("", "[]", ("unproven", "file_withheld")),
        ("", "['local/']", ("unproven", "ignored_file_needed")),
        ("import local.sums\n", "['local/']", ("verified",)),
    ],
)
def test_a_fix_may_not_live_in_an_ignored_file(machine, tmp_path, in_base, share, expected):
    files = {".gitignore": "local/\n", "conftest.py": in_base, "keryx.toml": f"share = {share}"}
    project = repository(tmp_path / "p", CALC | files)
    write_files(project, {"local/sums.py": FIXED, "calc.py": "from local.sums import add, double\n"})
    judged = machine.json("verify", project, "--check", "pytest -q")
    doubts = [each["kind"] for each in judged["findings"] if each["effect"] != "notes"]
    assert (judged["verdict"], *doubts[:1]) == expected
