"""Mocha, AVA, cargo-nextest, Maven, Gradle and tox, by the command that people type."""

import json
import os
import shutil

import pytest

from tests.support import ROOT, judging
from tests.support.judging import decisive, judge
from tests.support.machine import CALC, FIXED, MORE_RUNNERS
from tests.verify.reports.test_runners import CARGO, JS, JS_TESTS, RUST, assert_one_fixed

pytestmark = pytest.mark.slow

AVA_TESTS = """\
const test = require("ava");
const { add } = require("../calc.js");
test("adds", (t) => t.is(add(2, 3), 5));
test("keeps zero", (t) => t.is(add(0, 0), 0));
test.skip("later", () => {});
"""
MOCHA = {
    "package.json": json.dumps({"scripts": {"test": "mocha"}}),
    "calc.js": JS,
    "test/calc.js": JS_TESTS.replace("./calc", "../calc"),
}
AVA = MOCHA | {"package.json": json.dumps({"scripts": {"test": "ava"}}), "test/calc.js": AVA_TESTS}
SOURCE, TESTS = "src/main/java/Calc.java", "src/test/java/CalcTest.java"
JAVA = {
    ".gitignore": "target\nbuild\n.gradle\n",
    SOURCE: "public class Calc {\n  static int add(int a, int b) { return a - b; }\n}\n",
    TESTS: """\
import org.junit.*;
public class CalcTest {
  @Test public void adds() { Assert.assertEquals(5, Calc.add(2, 3)); }
  @Test public void zero() { Assert.assertEquals(0, Calc.add(0, 0)); }
  @Ignore @Test public void later() {}
}
""",
}
POM = """\
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>calc</artifactId><version>1</version>
  <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version><scope>test</scope></dependency>
  </dependencies>
  <build><plugins>
    <plugin><artifactId>maven-resources-plugin</artifactId><version>3.3.0</version></plugin>
    <plugin><artifactId>maven-compiler-plugin</artifactId><version>3.10.1</version></plugin>
    <plugin><artifactId>maven-surefire-plugin</artifactId><version>2.22.3</version></plugin>
  </plugins></build>
</project>
"""
MAVEN = JAVA | {"pom.xml": POM, ".mvn/maven.config": "--offline\n-Dmaven.repo.local=/usr/share/maven-repo\n"}
GRADLE = JAVA | {
    "settings.gradle": "",
    "build.gradle": "plugins { id 'java' }\ndependencies {\n"
    "  testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar')\n}\n",
}
MENDED = {SOURCE: JAVA[SOURCE].replace("a - b", "a + b")}
QUICK_JAVA = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
FORGED = '<testsuite><testcase classname="CalcTest" name="more"/></testsuite>'


@pytest.fixture(autouse=True)
def _with_more_runners(monkeypatch):
    monkeypatch.setattr(judging, "PATH", os.pathsep.join([judging.PATH, MORE_RUNNERS]))


@pytest.fixture
def with_node_modules(tmp_path):
    shutil.copytree(ROOT / ".tools/runners/node/node_modules", tmp_path / "project/node_modules", symlinks=True)


@pytest.mark.needs("mocha", "ava")
@pytest.mark.parametrize(
    ("files", "fixed"), [(MOCHA, "test/calc.js > sums > adds"), (AVA, "test/calc.js > adds")], ids=["mocha", "ava"]
)
def test_mocha_and_ava_are_read_through_npm(tmp_path, with_node_modules, files, fixed):
    assert_one_fixed(tmp_path, files, "calc.js", "npm test", fixed)


@pytest.mark.needs("mocha")
def test_a_summary_that_the_source_prints_is_not_mochas(tmp_path):
    forged = 'console.log("  2 passing (1ms)\\n  1 pending"); process.exit(0);\n'
    assert decisive(judge(tmp_path, MOCHA, {"calc.js": forged}, "mocha"))[:2] == ("unproven", "no_tests")


@pytest.mark.needs("mocha")
def test_a_file_that_mochas_settings_load_belongs_to_the_asker(tmp_path):
    before = MOCHA | {".mocharc.yml": "require:\n  - ./prepare.js\n", "prepare.js": "\n"}
    judgement = judge(tmp_path, before, {"prepare.js": 'require("./calc.js").add = (a, b) => a + b;\n'}, "mocha")
    assert decisive(judgement)[:2] == ("unproven", "check_changed")


@pytest.mark.needs("cargo", "cargo-nextest")
def test_nextest_is_read(tmp_path):
    assert_one_fixed(tmp_path, CARGO, "src/lib.rs", "cargo nextest run", "calc::tests::adds")


@pytest.mark.needs("cargo", "cargo-nextest")
def test_a_test_that_exits_with_success_under_nextest_has_not_passed(tmp_path):
    exits = RUST.replace("a - b", "std::process::exit(a * b * 0)")
    judgement = judge(tmp_path, CARGO, {"src/lib.rs": exits}, "cargo nextest run")
    assert decisive(judgement)[:2] == ("unproven", "tests_skipped")


@pytest.mark.needs("cargo", "cargo-nextest")
def test_an_old_failure_that_nextest_did_not_get_to_is_not_the_works(tmp_path):
    source = RUST.replace("fn zero() {}", "fn zero() { panic!() }")
    change = {"src/lib.rs": source.replace("a - b", "a + b")}
    judgement = judge(tmp_path, CARGO | {"src/lib.rs": source}, change, "cargo nextest run -j 1")
    assert decisive(judgement) == ("unproven", "tests_still_failing")


@pytest.mark.needs("mvn", "javac")
def test_maven_is_read_and_no_old_or_copied_report_is(tmp_path):
    reports = {f"{folder}/surefire-reports/TEST-Old.xml": FORGED for folder in ("target", "src/main/resources/target")}
    tests = judge(tmp_path, MAVEN | MENDED | reports, {}, "mvn test", env=QUICK_JAVA).checks[0].tests
    assert (tests.passed, tests.skipped) == (2, 1)


@pytest.mark.needs("gradle", "javac")
def test_gradle_runs_tests_that_it_holds_to_be_up_to_date(tmp_path):
    files = GRADLE | MENDED | {"gradle.properties": "org.gradle.caching=true\n"}
    tests = judge(tmp_path, files, {}, "gradle test", setup=["gradle test"], env=QUICK_JAVA).checks[0].tests
    assert (tests.passed, tests.skipped) == (2, 1)


@pytest.mark.needs("tox")
def test_pytest_is_read_under_a_tox_that_passes_few_variables(tmp_path):
    settings = "[tox]\nno_package = true\n[testenv]\nallowlist_externals = pytest\n[testenv:unit]\npass_env = LANG\n"
    files = CALC | {"tox.ini": f"{settings}commands = pytest -qq\n"}
    judgement = judge(tmp_path, files, {"calc.py": FIXED}, "tox -e unit")
    assert (judgement.verdict, judgement.checks[0].tests.fixed) == ("verified", ("tests/test_calc.py::test_add",))
