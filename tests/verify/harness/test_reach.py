import pytest

from keryx.verify.harness.reach import reach_of

FILES = {
    "run.sh": 'cd "$(dirname "$0")/.." && pytest -q\n',
    "prog.sh": "echo 1\n",
    "sub/prog.sh": "echo 2\n",
    "judge.py": "assert True\n",
    "expected.txt": "1\n",
    "Makefile": "PY = python3\ntest: lint\n\t@$(PY) -m pytest\nlint:\n\truff check\n",
    "package.json": '{"scripts": {"test": "cross-env CI=1 c8 mocha"}}',
}


def reach(command):
    return reach_of(command, FILES, lambda path: FILES.get(path, ""))


@pytest.mark.parametrize(
    "command",
    [
        "make test",
        "npm test 2>&1",
        "pnpm exec vitest",
        "echo $(date); pytest",
        "nyc --exclude test npm test",
        "unknown-wrapper --flag pytest",
        "timeout -s KILL 5 sh run.sh",
        "sh < run.sh",
        "cat <<EOF | sh\npytest\nEOF",
    ],
)
def test_a_test_runner_is_found_behind_wrappers_scripts_and_tasks(command):
    assert reach(command).runs_tests


@pytest.mark.parametrize(
    "command",
    ["pdm run test", "hatch run test", r"find t -name '*.sh' -exec sh {} \;", 'test "`./app`" = 1', "echo a#b; ./app"],
)
def test_a_check_that_runs_the_projects_code_is_not_taken_for_one_that_only_reads(command):
    assert not reach(command).only_reads


@pytest.mark.parametrize("command", ["if grep -q a f; then true; else false; fi", "python -m ruff check", "npx tsc"])
def test_a_search_or_a_linter_only_reads(command):
    assert reach(command).only_reads


@pytest.mark.parametrize(
    "command",
    ["./prog.sh | diff - expected.txt", "diff <(./prog.sh) expected.txt", 'test "$(./prog.sh)" = "$(<expected.txt)"'],
)
def test_a_script_whose_output_is_compared_is_the_work_and_the_expected_values_decide(command):
    assert reach(command).deciders == {"expected.txt"}


@pytest.mark.parametrize(
    "command", ["./prog.sh | tail", "./prog.sh 2> err; grep x err", 'test "$(./prog.sh; echo $?)"']
)
def test_a_script_whose_exit_status_counts_decides(command):
    assert "prog.sh" in reach(command).deciders


def test_a_change_of_folder_ends_with_its_subshell():
    assert reach("(cd sub && sh prog.sh); x=$(cd sub; pwd); sh run.sh").deciders == {"sub/prog.sh", "run.sh"}


def test_a_file_that_inline_code_executes_is_run_and_one_that_it_reads_is_not():
    assert reach("python -c \"\nexec(open('judge.py').read())\n\"").run == {"judge.py"}
    assert reach("python -c \"\nprint(open('judge.py').read())\n\"").run == set()


def test_finding_its_own_folder_is_no_step_that_a_failure_could_skip():
    assert (reach("sh run.sh").stops_at_a_failure, reach("make test").stops_at_a_failure) == (False, True)


@pytest.mark.parametrize(
    ("command", "runs_tests", "stops"),
    [
        ("./gradlew test", True, False),
        ("./gradlew build -x test", False, True),
        ("mvn -q clean test", True, False),
        ("cd modules && mvn test", True, True),
        ("mvn test -DskipTests", False, False),
        ("cargo nextest run", True, True),
        ("cargo nextest run --no-fail-fast", True, False),
    ],
)
def test_build_tools_are_known_to_run_tests_and_to_stop_at_a_failure(command, runs_tests, stops):
    files = {"gradlew": '#!/bin/sh\nexec java "$@"\n', "modules/pom.xml": "<module>a</module>"}
    found = reach_of(command, files, lambda path: files.get(path, ""))
    assert (found.runs_tests, found.stops_at_a_failure) == (runs_tests, stops)
