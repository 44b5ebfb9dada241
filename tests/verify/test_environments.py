"""Real virtual environments, in each way that a copy can borrow one."""

import json
import shutil
import subprocess
import sys

import pytest

from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.capture import capture_base, capture_result
from keryx.verify.criteria import fix_criteria
from keryx.verify.request import VerifyRequest
from keryx.verify.requirements import Requirements
from keryx.verify.verifier import Verifier
from tests.support import ROOT
from tests.support.judging import PATH, bench_in, decisive, judge
from tests.support.machine import BUGGY, FIXED, repository, write_files

pytestmark = pytest.mark.slow

SRC_LAYOUT = {"src/calc.py": BUGGY, ".gitignore": ".venv/\n"}
CHECK = "cd / && python -c 'import calc, only_in_venv; assert calc.add(2, 3) == 5'"


@pytest.fixture(params=["overlay", "copy", "no sandbox"])
def config(request, monkeypatch):
    if request.param == "copy":
        monkeypatch.setattr(Sandbox, "has_overlays", False)
    return {"sandbox": request.param != "no sandbox"}


def make_venv(project, editable=True, pointer=True):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    site = next(project.glob(".venv/lib/*/site-packages"))
    origin = {"url": project.as_uri(), "dir_info": {"editable": editable}}
    write_files(site, {"only_in_venv.py": "", "calc-1.dist-info/direct_url.json": json.dumps(origin)})
    return write_files(site, {"calc.pth": f"{project}/src\n"} if pointer else {})


def test_an_editable_install_resolves_to_the_tree_under_test(tmp_path, config):
    make_venv(tmp_path / "project")
    judgement = judge(tmp_path, SRC_LAYOUT, {"src/calc.py": FIXED}, CHECK, config=config)
    # The folder itself holds the fix by now, so a base that fails was read from its own copy.
    assert (decisive(judgement), judgement.checks[0].passed_before) == (("verified",), False)


@pytest.mark.parametrize("editable", [True, False])
def test_an_environment_that_was_committed_does_not_put_the_old_source_under_test(tmp_path, config, editable):
    site = make_venv(project := tmp_path / "project", editable, pointer=editable)
    write_files(site, {} if editable else {"calc.py": FIXED})
    repository(project, {"src/calc.py": FIXED})
    bench = bench_in(tmp_path, **config)
    base, criteria = fix_criteria(bench.store, capture_base(bench.store, project), Requirements(checks=[CHECK]), "")
    broken = write_files(shutil.copytree(project, tmp_path / "copy", symlinks=True), {"src/calc.py": "broken("})
    judgement = Verifier(bench).judge(VerifyRequest(base, capture_result(bench.store, broken, base), criteria, PATH))
    assert ".venv" not in base.environment and judgement.verdict == ("refuted" if editable else "unproven")


def test_a_copy_that_nox_installed_does_not_count_against_other_checks(tmp_path):
    origin = json.dumps({"url": (tmp_path / "project").as_uri(), "dir_info": {}})
    record = ".nox/tests/lib/python3.11/site-packages/calc-1.dist-info/direct_url.json"
    before = {"src/calc.py": FIXED, ".gitignore": ".nox/\n", ".nox/tests/pyvenv.cfg": "", record: origin}
    assert decisive(
        judge(tmp_path, before, {"src/calc.py": f"{FIXED}\n"}, "python src/calc.py", require="no-regression")
    ) == ("verified",)


def test_uv_run_uses_the_lent_environment_without_an_index(tmp_path, config):
    make_venv(tmp_path / "project")
    uv = ROOT / ".tools/uv/bin/uv"
    files = SRC_LAYOUT | {"pyproject.toml": "[project]\nname = 'calc'\nversion = '1'\ndependencies = ['six']\n"}
    check = f"{uv} run --offline --no-cache python -c 'import calc; assert calc.add(2, 3) == 5'"
    assert judge(tmp_path, files, {"src/calc.py": FIXED}, check, config=config | {"mounts": [uv]}).verdict == "verified"


def test_an_editable_install_that_cannot_be_redirected_is_unproven(tmp_path):
    make_venv(tmp_path / "project", pointer=False)
    judgement = judge(
        tmp_path, SRC_LAYOUT, {"src/calc.py": FIXED}, "true", config={"sandbox": False}, require="no-regression"
    )
    assert decisive(judgement) == ("unproven", "stale_install")


def test_checks_that_may_have_tested_an_installed_copy_are_unproven(tmp_path):
    write_files(make_venv(tmp_path / "project", editable=False, pointer=False), {"calc.py": FIXED})
    judgement = judge(tmp_path, SRC_LAYOUT, {"src/calc.py": "broken("}, CHECK)
    assert decisive(judgement) == ("unproven", "stale_install")


@pytest.mark.needs("node")
def test_a_workspace_package_in_node_modules_resolves_to_the_tree_under_test(tmp_path, config):
    project = write_files(tmp_path / "project", {"node_modules/dep/index.js": "module.exports = 1"})
    (project / "node_modules/own").symlink_to("../packages/own")
    check = """node -e 'process.exit(require("own") + require("dep") == 3 ? 0 : 1)'"""
    source = "packages/own/index.js"
    judgement = judge(tmp_path, {source: "module.exports = 1"}, {source: "module.exports = 2"}, check, config=config)
    assert (judgement.verdict, judgement.checks[0].passed_before) == ("verified", False)


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize("config", ["overlay", "copy"], indirect=True)
def test_what_setup_installs_reaches_the_checks_and_not_the_user(tmp_path, config):
    make_venv(tmp_path / "project")
    judgement = judge(
        tmp_path,
        SRC_LAYOUT,
        {"a": ""},
        "test -f .venv/new",
        setup="touch .venv/new",
        config=config,
        require="no-regression",
    )
    assert judgement.verdict == "verified"
    assert not (tmp_path / "project/.venv/new").exists()


def test_generated_files_are_lent_and_secrets_only_when_shared(tmp_path):
    before = {".gitignore": "_version.py\n.env*\n", "_version.py": "", ".env": "KEY=1", ".env.test": ""}
    before["keryx.toml"] = 'share = [".env.test"]'
    assert (
        judge(
            tmp_path, before, {"a": ""}, "test -f _version.py -a -f .env.test -a ! -e .env", require="no-regression"
        ).verdict
        == "verified"
    )
