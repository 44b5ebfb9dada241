"""Which commands a task gets when it is given no check."""

import json

import pytest

from keryx.snapshots.capture import capture_base
from keryx.verify.criteria import fix_criteria, opening_notes
from keryx.verify.requirements import Requirements
from tests.support.machine import write_files

PYTEST = {"pyproject.toml": "[project]\nname = 'a'\n", "tests/test_a.py": "def test_a(): assert 1\n"}
UNITTEST = "import unittest\nclass T(unittest.TestCase): pass\n"
VENV = {".venv/pyvenv.cfg": "", ".venv/bin/pytest": ""}
NOX = "@nox.session(python=ALL)\ndef lint(s): ...\n@nox.session({})\ndef tests(s): ...\n"
TOX = {"tox.ini": "[testenv]\ncommands = pytest\n"}


def package(**fields):
    return json.dumps({"scripts": {"test": "node --test"}, **fields})


@pytest.fixture
def criteria_for(tmp_path, store):
    def fix(files, programs="", folder="", goal="Fix it", **asked):
        for name in programs.split():
            (write_files(tmp_path / "bin", {name: ""}) / name).chmod(0o755)
        base = capture_base(store, write_files(tmp_path / "project", files)).changed(folder=folder)
        return fix_criteria(store, base, Requirements(**asked), goal, path=str(tmp_path / "bin"))[1]

    return fix


@pytest.mark.parametrize(
    ("files", "programs", "commands"),
    [
        (PYTEST | VENV, "", ["python -m pytest"]),
        (PYTEST | {"env/pyvenv.cfg": "", "env/bin/pytest": ""}, "", ["env/bin/python -m pytest"]),
        (PYTEST, "pytest", ["pytest"]),
        (PYTEST | {"uv.lock": ""}, "uv", ["uv run pytest"]),
        (PYTEST | VENV | {"uv.lock": ""}, "", ["python -m pytest"]),
        (PYTEST | {"poetry.lock": ""}, "poetry", ["poetry run pytest"]),
        (PYTEST | TOX, "tox pytest", ["tox -e py"]),
        (PYTEST | TOX | VENV, "tox", ["python -m pytest"]),
        (PYTEST | {"tox.ini": "[flake8]\n"}, "tox pytest", ["pytest"]),
        (PYTEST | {"noxfile.py": NOX.format("")}, "nox", ["nox -R -s tests"]),
        (PYTEST | {"noxfile.py": NOX.format("python=ALL"), ".nox/tests-3-12/a": ""}, "nox", ["nox -R -s tests-3.12"]),
        ({"setup.py": "", "tests/test_a.py": UNITTEST}, "", ["python3 -m unittest discover -s tests"]),
        (
            {"tests/a/test_a.py": UNITTEST, "lib/test_b.py": UNITTEST, "lib/__init__.py": ""},
            "python",
            ["python -m unittest && python -m unittest discover -s tests/a"],
        ),
        ({"manage.py": "", "app/tests.py": UNITTEST}, "python", ["python manage.py test"]),
        ({"package.json": package()}, "", ["npm test"]),
        ({"package.json": "\ufeff" + package(packageManager="pnpm@10.1.0")}, "", ["pnpm test"]),
        ({"package.json": package(), "yarn.lock": ""}, "", ["yarn test"]),
        (
            {"package.json": "{}", "pnpm-workspace.yaml": "", "a/package.json": package()},
            "",
            ["pnpm -r --no-bail test"],
        ),
        ({"package.json": package(scripts={"test": "echo no test specified"})}, "", []),
        ({"package.json": "{broken"}, "", []),
        ({"go.mod": "", "Makefile": "test:\n\tdocker run x\n"}, "", ["go test ./..."]),
        ({"Cargo.toml": "[workspace]\nmembers = ['a']\n"}, "", ["cargo test --workspace --no-fail-fast"]),
        ({"pom.xml": "", "mvnw": ""}, "", ["./mvnw -B test"]),
        ({"build.gradle.kts": ""}, "", ["gradle test"]),
        ({"Makefile": "test := 1\r\ncheck: all\r\n\t./run\r\n"}, "", ["make check"]),
        ({"justfile": "test *args:\n  ./run\n"}, "", ["just test"]),
        (PYTEST | VENV | {"package.json": package()}, "", ["python -m pytest", "npm test"]),
        (PYTEST | VENV | {"package.json": package(devDependencies={"docs": "1"})}, "", ["python -m pytest"]),
        ({"go.mod": "", "keryx.toml": "checks = []"}, "", []),
        ({"go.mod": "", "keryx.toml": "require = 'proof'"}, "", ["go test ./..."]),
        ({"README.md": "", "app.py": ""}, "pytest", []),
    ],
)
def test_the_projects_own_way_of_running_its_tests_is_found(criteria_for, files, programs, commands):
    assert [check.label for check in criteria_for(files, programs).all] == commands


@pytest.mark.parametrize(
    ("folder", "runs_in"), [("packages/a", "packages/a"), ("packages/a/src", "packages/a"), ("docs", "")]
)
def test_the_nearest_tests_at_or_above_the_tasks_folder_are_taken(criteria_for, folder, runs_in):
    files = {
        "package.json": package(),
        "packages/a/package.json": package(),
        "packages/a/src/a.js": "",
        "docs/a.md": "",
    }
    assert [check.folder for check in criteria_for(files, folder=folder).all] == [runs_in]


def test_a_given_check_is_the_only_one(criteria_for):
    assert [check.label for check in criteria_for({"go.mod": ""}, checks="make").all] == ["make"]


def test_the_asker_is_told_what_was_found_or_that_nothing_was(criteria_for):
    assert "cannot be `verified`" in opening_notes(criteria_for({"a": ""}))[0].message
    assert "`go test ./...` from go.mod" in opening_notes(criteria_for({"go.mod": ""}))[0].message
    assert opening_notes(criteria_for({"go.mod": ""}, goal="What does it do?")) == ()
    assert "package.json does not parse" in opening_notes(criteria_for({"package.json": "{,}"}))[1].message
