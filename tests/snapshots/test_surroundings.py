"""Tasks in a monorepo's package, in a linked worktree, and with an environment outside the workspace."""

import base64
import hashlib
import json
import shlex
import subprocess
import sys

import pytest

from tests.support.machine import BUGGY, FIX, FIXED, git, kinds, repository, script, terminal, write_files

MONOREPO = {
    "libs/two.py": "TWO = 2\n",
    "packages/calc/pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['.', '../../libs']\n",
    "packages/calc/calc.py": BUGGY,
    "packages/calc/tests/test_calc.py": "import calc, two\ndef test_double(): assert calc.double(two.TWO) == 4\n",
}
NEW_TEST = "\n\ndef test_add():\n    assert calc.add(2, 3) == 5\n"
FIX_WITH_A_TEST = f"{FIX}; printf {shlex.quote(NEW_TEST.replace(chr(10), chr(92) + 'n'))} >> tests/test_calc.py"
IMPORTS = "cd / && python -c 'import calc, installed; assert calc.add(2, 3) == 5'"


def venv_at(folder, project):
    """Makes an environment with an editable install of the project's `src`."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    origin = json.dumps({"url": project.as_uri(), "dir_info": {"editable": True}})
    files = {"installed.py": "", "calc.pth": f"{project}/src\n", "calc-1.dist-info/direct_url.json": origin}
    write_files(
        next(folder.glob("lib/*/site-packages")),
        files | {"calc-1.dist-info/RECORD": f"{folder}/lib/python3/site-packages/calc.pth,,\n"},
    )
    return write_files(folder, {"pip.conf": "[global]\n"})


def test_an_environment_called_venv_is_borrowed_by_verify(machine, tmp_path):
    project = repository(tmp_path / "project", {"src/calc.py": BUGGY})
    venv_at(project / "venv", project)
    assert (
        machine.json("verify", "--check", IMPORTS, cwd=write_files(project, {"src/calc.py": FIXED}))["verdict"]
        == "verified"
    )


def test_a_task_in_a_package_works_there_with_the_whole_repository(hub, tmp_path):
    top = repository(tmp_path / "repo", MONOREPO)
    task = hub.run(FIX_WITH_A_TEST, top / "packages/calc")
    assert (task["verdict"], task["workspace"]) == ("verified", str(top))
    assert [(each["by"], each["name"]) for each in task["proof"]["items"]] == [
        ("worker", "tests/test_calc.py::test_add")
    ]
    assert hub.post(task, "apply")[0] == 200 and (top / "packages/calc/calc.py").read_text() == FIXED


@pytest.mark.needs("hermes")
def test_hermes_starts_in_the_package_and_the_tasks_paths_are_from_there(hub, tmp_path):
    top = repository(tmp_path / "repo", MONOREPO | {"keryx.toml": "checks = 'test -f libs/two.py'"})
    checks = [
        {"kind": "file", "path": "out.txt", "contains": "TWO"},
        {"kind": "paths", "only": "*.txt"},
        "test -f out.txt",
    ]
    goal = script([terminal("cat ../../libs/two.py > out.txt"), {"say": "Copied."}])
    task = hub.run(goal, top / "packages/calc", runner="hermes", checks=checks, context="calc.py")
    assert [each["outcome"] for each in task["checks"]] == ["passed"] * 4


def test_a_change_outside_the_package_is_outside_its_allowed_paths(hub, tmp_path):
    package = repository(tmp_path / "repo", MONOREPO) / "packages/calc"
    task = hub.run("touch ../../a.txt", package, checks=[{"kind": "paths", "only": "*.txt"}], max_attempts=1)
    assert "paths_outside_scope" in kinds(task)


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize("why", ["a token", "in place", "a sibling hides tests", "untracked"])
def test_a_task_keeps_to_its_folder_where_more_would_be_too_much(hub, tmp_path, why):
    hiding = {"libs/keryx.toml": "hidden_files = 'two.py'"} if why == "a sibling hides tests" else {}
    top = repository(tmp_path / "repo", MONOREPO | hiding)
    folder = write_files(top / "new", {"a": ""}) if why == "untracked" else top / "packages/calc"
    hub.configure(workspaces=[str(folder)])
    body = {
        "goal": f"ls {top}",
        "workspace": str(folder),
        "runner": "shell",
        "checks": "true",
        "in_place": why == "in place",
    }
    task = hub.settled(
        hub.request("POST", "/v1/tasks", body, hub.outsider("agent") if why == "a token" else "local")[1]
    )
    assert task["workspace"] == str(folder) and "libs" not in task["report"]


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("place", ["beside", "main/.worktrees/inside"])
def test_a_worktree_tests_its_own_code_with_the_main_checkouts_install(machine, tmp_path, place, sandbox):
    main = repository(tmp_path / "main", {"src/calc.py": BUGGY})
    venv_at(main / ".venv", main)
    git(main, "worktree", "add", "-q", "--detach", tmp_path / place)
    write_files(main, {"src/calc.py": FIXED})  # so a check that reached this would pass on the base too
    machine.configure(sandbox=sandbox)
    verdict = machine.json("verify", "--check", IMPORTS, cwd=write_files(tmp_path / place, {"src/calc.py": FIXED}))
    assert (verdict["verdict"], verdict["checks"][0]["passed_before"]) == ("verified", False)


@pytest.mark.needs("node")
def test_a_worktree_may_link_to_the_main_checkouts_node_modules(machine, tmp_path):
    main = repository(tmp_path / "main", {"own/index.js": "module.exports = 1"})
    (write_files(main, {"node_modules/dep/index.js": "module.exports = 1"}) / "node_modules/own").symlink_to("../own")
    git(main, "worktree", "add", "-q", "--detach", worktree := tmp_path / "worktree")
    (write_files(worktree, {"own/index.js": "module.exports = 2"}) / "node_modules").symlink_to(main / "node_modules")
    check = """node -e 'process.exit(require("own") + require("dep") == 3 ? 0 : 1)'"""
    assert machine.json("verify", "--check", check, cwd=worktree)["verdict"] == "verified"


@pytest.mark.needs("sandbox")
def test_poetrys_environment_is_borrowed_without_its_personal_files(machine, tmp_path):
    project = repository(tmp_path / "project", {"src/calc.py": BUGGY, "pyproject.toml": ""})
    name = base64.urlsafe_b64encode(hashlib.sha256(bytes(project)).digest()).decode()[:8]
    venv = venv_at(tmp_path / f"cache/pypoetry/virtualenvs/calc-{name}-py3.11", project)
    check = f"test ! -e {venv}/pip.conf && " + IMPORTS.replace("python", f"{venv}/bin/python")
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert (
        machine.json("verify", "--check", check, cwd=write_files(project, {"src/calc.py": FIXED}), env=env)["verdict"]
        == "verified"
    )


@pytest.mark.needs("node")
def test_names_that_count_at_a_projects_top_count_at_the_packages(machine, tmp_path):
    spec = "require('node:test')('add', () => require('assert').equal(require('../add')(2, 3), require('./sum')))"
    files = {"add.js": "module.exports = (a, b) => a - b", "spec/sum.js": "module.exports = 5", "spec/add.js": spec}
    package = repository(tmp_path / "repo", {f"pkg/{path}": text for path, text in files.items()}) / "pkg"
    write_files(package, {"spec/sum.js": "module.exports = -1"})
    assert "check_changed" in kinds(machine.json("verify", "--check", "node --test spec/add.js", cwd=package))
