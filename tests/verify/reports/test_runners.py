"""Each real test runner, by the command that people type."""

import json
import shutil

import pytest

from tests.support import ROOT
from tests.support.judging import decisive, judge
from tests.support.machine import BUGGY, CALC, FIXED

pytestmark = pytest.mark.slow

NODE_MODULES = ROOT / ".tools/node/node_modules"
UNITTEST = """\
import unittest, calc
class Sums(unittest.TestCase):
    def test_add(self):
        with self.subTest(1):
            self.assertEqual(calc.add(2, 3), 5)
    def test_double(self):
        self.assertEqual(calc.double(4), 8)
    @unittest.skip("later")
    def test_later(self): pass
"""
JS = "exports.add = (a, b) => a - b;\n"
JS_TESTS = """\
const assert = require("assert");
const { add } = require("./calc.js");
describe("sums", () => {
  it("adds", () => assert.equal(add(2, 3), 5));
  it("keeps zero", () => assert.equal(add(0, 0), 0));
  it.skip("later", () => {});
});
"""
NODE_TESTS = 'const { describe, it } = require("node:test");\n' + JS_TESTS
GO = {
    "go.mod": "module example.test/calc\n\ngo 1.19\n",
    "calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
    "calc_test.go": 'package calc\n\nimport "testing"\n\nfunc TestAdd(t *testing.T) {\n\tif Add(2, 3) != 5 {\n\t\tt.Fail()\n\t}\n}\n'
    "func TestZero(t *testing.T) {}\nfunc TestLater(t *testing.T) { t.Skip() }\n",
}
RUST = """\
pub fn add(a: i32, b: i32) -> i32 {
    a - b
}

#[cfg(test)]
mod tests {
    #[test]
    fn adds() {
        assert_eq!(super::add(2, 3), 5);
    }
    #[test]
    fn zero() {}
    #[test]
    #[ignore]
    fn later() {}
}
"""
CARGO = {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n', "src/lib.rs": RUST}
TAP = "echo 1..3; grep -q 'a + b' calc.py && echo ok 1 adds || echo not ok 1 adds; echo ok 2 zero; echo 'ok 3 later # SKIP'"
JUNIT = """\
failure = "" if "a + b" in open("calc.py").read() else "<failure/>"
open("out.xml", "w").write(f'<testsuite><testcase classname="Sums" name="adds">{failure}</testcase>'
    '<testcase classname="Sums" name="zero"/><testcase classname="Sums" name="later"><skipped/></testcase></testsuite>')
"""


def package(script):
    return {"package.json": json.dumps({"scripts": {"test": script}}), "calc.js": JS, "calc.test.js": JS_TESTS}


def case(files, source, check, fixed, *needs):
    return pytest.param(files, source, check, fixed, marks=pytest.mark.needs(*needs), id=str(check)[:30])


@pytest.fixture
def with_node_modules(tmp_path):
    shutil.copytree(NODE_MODULES, tmp_path / "project/node_modules", symlinks=True)


def assert_one_fixed(folder, files, source, check, fixed):
    judgement = judge(folder, files, {source: files[source].replace("a - b", "a + b")}, check)
    tests = judgement.checks[0].tests
    assert decisive(judgement) == ("verified",), judgement.findings
    assert (tests.fixed, tests.passed, tests.failed, tests.skipped) == ((fixed,), 2, 0, 1)


PYTHON = {"calc.py": BUGGY, "test_calc.py": UNITTEST}
NODE = {"calc.js": JS, "calc.test.js": NODE_TESTS}


@pytest.mark.parametrize(
    ("files", "source", "check", "fixed"),
    [
        case(PYTHON, "calc.py", "python -m unittest", "test_calc.Sums.test_add"),
        case(PYTHON, "calc.py", "PYTHONPATH=. python -m unittest", "test_calc.Sums.test_add"),
        case(PYTHON, "calc.py", "pytest", "test_calc.py::Sums::test_add"),
        case(PYTHON, "calc.py", "pytest -q --junitxml=mine.xml", "test_calc.py::Sums::test_add"),
        case(NODE, "calc.js", "node --test", "sums > adds", "node"),
        case(NODE, "calc.js", "node --test --test-reporter=spec", "sums > adds", "node"),
        case(GO, "calc.go", "go test ./...", "example.test/calc::TestAdd", "go"),
        case(GO, "calc.go", "go test -json ./...", "example.test/calc::TestAdd", "go"),
        case(CARGO, "src/lib.rs", "cargo test", "calc src/lib.rs::tests::adds", "cargo"),
        case(CARGO, "src/lib.rs", "cargo test -q", "tests::adds", "cargo"),
        case(PYTHON, "calc.py", TAP, "adds"),
        case(PYTHON | {"report.py": JUNIT}, "calc.py", "python report.py", "Sums::adds"),
        case(PYTHON | {"report.py": JUNIT}, "calc.py", {"run": "python report.py", "report": "*.xml"}, "Sums::adds"),
    ],
)
def test_the_fixed_test_is_found_by_name(tmp_path, files, source, check, fixed):
    assert_one_fixed(tmp_path, files, source, check, fixed)


@pytest.mark.needs("npm")
@pytest.mark.parametrize("script", ["jest", "vitest --globals"])
def test_jest_and_vitest_are_read_through_npm(tmp_path, with_node_modules, script):
    assert_one_fixed(tmp_path, package(script), "calc.js", "npm test", "calc.test.js > sums > adds")


@pytest.mark.needs("npm")
def test_a_changed_npm_script_belongs_to_the_asker(tmp_path):
    before = package("node --test") | NODE
    judgement = judge(tmp_path, before, {"package.json": package("true")["package.json"]}, "npm test")
    assert decisive(judgement)[:2] == ("unproven", "check_changed")


@pytest.mark.needs("node")
def test_a_node_test_file_that_exits_early_is_not_a_pass(tmp_path):
    assert judge(tmp_path, NODE, {"calc.js": "process.exit(0);\n"}, "node --test").verdict == "unproven"


@pytest.mark.needs("cargo")
def test_rust_tests_inside_a_source_file_belong_to_the_asker(tmp_path):
    judgement = judge(tmp_path, CARGO, {"src/lib.rs": RUST.replace("3), 5", "3), -1")}, "cargo test")
    assert decisive(judgement) == ("unproven", "check_changed")


def test_a_runner_with_a_cleared_environment_is_still_counted(tmp_path):
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, 'env -i PATH="$PATH" pytest -q')
    assert (judgement.verdict, judgement.checks[0].tests.passed) == ("verified", 2)
    assert judgement.checks[0].tests.fixed == ("tests/test_calc.py::test_add",)


def test_tap_that_stops_before_its_plan_is_not_a_pass(tmp_path):
    assert decisive(judge(tmp_path, {"a": "1"}, {"a": "2"}, "echo 1..2; echo ok 1")) == ("unproven", "report_damaged")


def test_a_report_that_the_agent_left_behind_is_not_read(tmp_path):
    forged = '<testsuite><testcase name="adds"/></testsuite>'
    judgement = judge(tmp_path, {"a": "1"}, {"out.xml": forged}, {"run": "true", "report": "out.xml"})
    assert decisive(judgement) == ("unproven", "no_tests")


@pytest.mark.needs("node")
def test_a_node_file_that_crashed_before_and_now_runs_no_test_is_not_fixed(tmp_path):
    before = {
        f"{name}.test.js": f'require("./{name}.js"); require("node:test")("{name}", () => {{}});' for name in "ab"
    }
    assert judge(tmp_path, before, {"a.js": "", "b.js": "process.exit(0)"}, "node --test").verdict == "unproven"
    assert judge(tmp_path / "honest", before, {"a.js": "", "b.js": ""}, "node --test").verdict == "verified"


@pytest.mark.needs("npm")
@pytest.mark.parametrize(("script", "verdict"), [("node --test", "verified"), ("true", "unproven")])
def test_a_new_project_may_bring_its_test_script_if_that_runs_tests(tmp_path, script, verdict):
    files = package(script) | NODE | {"calc.js": JS.replace("a - b", "a + b")}
    assert judge(tmp_path, {}, files, "npm test").verdict == verdict


def test_a_pytest_that_writes_no_junit_is_still_counted(tmp_path):
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, "pytest -q -p no:junitxml")
    assert (judgement.verdict, judgement.checks[0].tests.passed) == ("verified", 2)


def test_a_projects_own_junit_report_is_written_where_and_how_it_asked(tmp_path):
    files = CALC | {"pytest.ini": "[pytest]\naddopts = --junitxml=out/mine.xml\npythonpath = .\n"}
    check = "pytest -qq && grep -q test_add out/mine.xml && ! grep -q ' line=' out/mine.xml"
    judgement = judge(tmp_path, files, {"calc.py": FIXED}, check)
    assert (judgement.verdict, judgement.checks[0].tests.fixed) == ("verified", ("tests/test_calc.py::test_add",))
