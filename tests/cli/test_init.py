"""`keryx init`, and the templates that use what it finds."""

import tomllib

import pytest
import yaml

from tests.support.machine import CALC, FIXED, repository, require, write_files
from tests.support.postgres import find_postgres


def settings_of(project):
    return tomllib.loads((project / "keryx.toml").read_text("utf-8-sig"))


def test_it_writes_the_checks_and_the_tests_that_fail_already_and_keeps_what_the_file_has(machine, calc):
    mine = "\ufeff# Mine\r\n[env]\r\nA = '1'\r\n"
    assert machine.keryx("init", "--dry-run", cwd=write_files(calc, {"keryx.toml": mine})).returncode == 0
    assert (calc / "keryx.toml").read_bytes() == mine.encode()
    assert machine.keryx("init", cwd=calc).stdout.startswith("ready")
    expected = {"checks": ["python -m pytest"], "known_failures": ["tests/test_calc.py::test_add"], "env": {"A": "1"}}
    assert settings_of(calc) == expected and b"# Mine\r\n" in (calc / "keryx.toml").read_bytes()
    assert "kept" in machine.keryx("init", cwd=calc).stdout and settings_of(calc) == expected


@pytest.mark.needs("sandbox", "psql")
def test_it_adds_the_database_that_the_tests_look_for(machine, tmp_path):
    require(None if find_postgres() else "PostgreSQL's server is not installed")
    test = "import os\ndef test_db(): assert os.system('psql -h localhost -U shop shop_test -c select') == 0\n"
    project = repository(tmp_path / "project", CALC | {"calc.py": FIXED, "tests/test_db.py": test})
    assert machine.keryx("init", cwd=project).returncode == 0
    assert settings_of(project) == {"checks": ["python -m pytest"], "services": ["postgres://shop@localhost/shop_test"]}


@pytest.mark.needs("npm")
def test_it_adds_a_build_that_the_tests_turn_out_to_need(machine, tmp_path):
    manifest = '{"scripts": {"test": "node --test", "build": "mkdir dist && cp a.js dist"}}'
    files = {
        "package.json": manifest,
        "a.js": "",
        "a.test.js": 'require("./dist/a"); require("node:test")("a", () => {})',
    }
    assert machine.keryx("init", cwd=(project := repository(tmp_path / "project", files))).returncode == 0
    assert settings_of(project) == {"checks": ["npm test"], "setup": ["npm run build"]}


def test_it_offers_an_examiner_and_adds_one_only_when_asked(machine, calc):
    assert "--with examiner" in machine.keryx("init", cwd=calc).stderr and "examiner" not in settings_of(calc)
    assert machine.keryx("init", "--with", "examiner", cwd=calc).returncode == 0
    assert settings_of(calc)["examiner"] == "default"
    assert "adds nothing" in machine.keryx("init", "--with", "examiner", cwd=calc).stderr


def test_it_says_what_is_missing(machine, tmp_path):
    project = repository(tmp_path / "project", {"README.md": ""})
    assert "--check" in machine.keryx("init", cwd=project).stderr and not (project / "keryx.toml").exists()
    done = machine.keryx("init", "--check", "karma start", cwd=project)
    assert done.returncode == 3 and "`karma` is not installed" in done.stdout


def test_a_template_has_the_projects_own_tests(machine, tmp_path):
    project = repository(tmp_path / "project", {"go.mod": ""})
    mission = yaml.safe_load(machine.keryx("template", "design", cwd=project).stdout)
    assert mission["checks"] == mission["tasks"][-1]["checks"] == ["go test ./..."]
