"""The real pre-commit as a check, with hooks from a repository on this machine."""

import os
import pty
import subprocess
import tomllib

import pytest

from keryx.sandbox.sandbox import Sandbox
from keryx.verify.project.hooks import hooks_check
from keryx.verify.project.offers import Offer
from keryx.verify.project_settings import project_at
from tests.support import judging
from tests.support.judging import decisive
from tests.support.machine import CALC, CI_TOOLS, FIXED, KERYX, find_program, git, repository, write_files

CONFIG = ".pre-commit-config.yaml"
MANIFEST = """\
- {id: trim, name: trim, language: system, entry: "sed -i 's/ *$//'", types: [python]}
- {id: no-commit-to-branch, name: branch, language: system, entry: "sh -c 'git branch --show-current | grep -v main'", always_run: true}
"""
NO_PRINT = "import sys\nbad = [each for each in sys.argv[1:] if 'print(' in open(each).read()]\nsys.exit(len(bad))\n"
with_pre_commit = pytest.mark.needs("sandbox", "pre-commit")


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A project with hooks. Their cache is behind a link, and is empty."""
    hooks = repository(tmp_path / "hooks", {".pre-commit-hooks.yaml": MANIFEST})
    git(hooks, "tag", "v1")
    (tmp_path / "disk").mkdir()
    (tmp_path / "cache").symlink_to("disk")
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache/pre-commit"))
    monkeypatch.setattr(judging, "PATH", f"{judging.PATH}{os.pathsep}{CI_TOOLS}")
    config = f"""\
repos:
  - {{repo: {hooks}, rev: v1, hooks: [{{id: trim}}, {{id: no-commit-to-branch}}]}}
  - repo: local
    hooks: [{{id: quiet, name: quiet, language: system, entry: python tools/quiet.py, files: ^calc}}]
"""
    return CALC | {"calc.py": FIXED, CONFIG: config, "tools/quiet.py": NO_PRINT}


def install_hooks(project):
    subprocess.run([find_program("pre-commit"), "install-hooks"], cwd=project, check=True, capture_output=True)


def checks_of(project):
    return tomllib.loads((project / "keryx.toml").read_text())["checks"]


@with_pre_commit
def test_init_offers_the_hooks_and_takes_them_only_once_they_pass(files, machine, tmp_path):
    machine.env["PATH"] += f"{os.pathsep}{CI_TOOLS}"
    install_hooks(project := repository(tmp_path / "project", files | {"old.py": "a = 1 \n"}))
    done = machine.keryx("init", cwd=project)
    assert "keryx init --with pre-commit" in done.stderr and checks_of(project) == ["python -m pytest"]
    done = machine.keryx("init", "--with", "pre-commit", cwd=project)
    assert (done.returncode, done.stdout.split()[:2], len(checks_of(project))) == (3, ["not", "ready"], 1)
    assert "old.py" in done.stdout and (project / "old.py").read_text() == "a = 1 \n"

    write_files(project, {"old.py": "a = 1\n"})
    ours, terminal = pty.openpty()
    os.write(ours, b"y\n\n")  # yes to the hooks, and the default to the examiner
    done = subprocess.run([KERYX, "init"], cwd=project, env=machine.env, stdin=terminal, stderr=terminal)
    assert done.returncode == 0 and b"[Y/n]" in os.read(ours, 4_096) and "pre-commit run" in checks_of(project)[1]
    os.close(ours), os.close(terminal)
    assert "examiner" not in tomllib.loads((project / "keryx.toml").read_text())
    assert "--with pre-commit" not in machine.keryx("init", "--dry-run", cwd=project).stderr

    write_files(project, {"old.py": "mine = 2 \n"})  # whoever runs the check by hand loses no edit
    assert subprocess.run(["sh", "-c", checks_of(project)[1]], cwd=project, env=machine.env).returncode == 1
    assert (project / "old.py").read_text() == "mine = 2 \n"


@pytest.fixture
def judge(files, tmp_path):

    project = repository(tmp_path / "project", files)
    check = hooks_check(project_at(judging.bench_in(tmp_path), project), "")

    def judge(change, **more):
        git(project, "reset", "-q", "--hard")
        git(project, "clean", "-qfd")
        return judging.judge(tmp_path, {}, change, check, **{"require": "no-regression"} | more)

    return judge


@with_pre_commit
def test_hooks_see_new_files_and_an_agent_cannot_switch_them_off(judge, tmp_path):
    install_hooks(tmp_path / "project")
    (tmp_path / "hooks").rename(tmp_path / "gone")  # so only the lent cache has them
    assert decisive(judge({"new.py": "a = 1\n"})) == ("verified",)
    assert decisive(judge({"new.py": "a = 1 \n"})) == ("refuted", "check_failed")
    assert set(decisive(judge({"new.py": "a = 1\n", CONFIG: "repos: []\n"}))) == {"unproven", "check_changed"}
    noisy = {"calc.py": FIXED + "print(1)\n", "tools/quiet.py": "import sys\n"}
    assert decisive(judge(noisy)) == ("unproven", "check_changed")
    # The hooks object to the knock-outs' own source, which must not pass for a test that notices them.
    untested = judge({"calc.py": FIXED + "\n\ndef half(a):\n    return a / 2\n"}, require="proof")
    assert untested.verdict == "unproven" and not untested.proof.shown


@with_pre_commit
@pytest.mark.parametrize("overlays", [True, False])
def test_hooks_that_the_cache_lacks_are_installed_outside_it(judge, files, tmp_path, monkeypatch, overlays):
    if not overlays:
        monkeypatch.setattr(Sandbox, "has_overlays", False)
    config = {"share_with_setup": [str(tmp_path / "hooks")]}  # a check cannot see it, as it cannot see the network
    judgement = judge({"new.py": "a = 1\n"}, config=config)
    assert decisive(judgement) == ("verified",) and "install-hooks" in judging.finding(judgement, "installed").message
    git(tmp_path / "hooks", "tag", "v2")
    upgrade = {CONFIG: files[CONFIG].replace("rev: v1", "rev: v2")}
    assert decisive(judge(upgrade, config=config, may_change=[CONFIG])) == ("verified",)
    assert not list((tmp_path / "disk").iterdir())


@pytest.mark.parametrize(
    ("text", "checks"),
    [
        ("", []),
        ("checks = []\n", []),
        ("# Mine\nchecks = 'a'\n[env]\nA = '1'\n", ["a"]),
        ("checks = {run = 'a'}\n", [{"run": "a"}]),
        ("checks = ['a']  # Mine\n", ["a"]),
        ("checks = [\n  'a',  # Mine\n]\n", ["a"]),
        ("# Mine\n[[checks]]\nrun = 'a'\n[env]\nA = '1'\n", [{"run": "a"}]),
    ],
)
def test_an_offer_is_added_to_a_file_of_any_shape(text, checks):
    written = Offer("require", "proof", "", "Why").added_to(Offer("checks", "b", "", "Why").added_to(text))
    added = {"run": "b"} if "[[" in text else "b"
    assert tomllib.loads(written) == tomllib.loads(text) | {"checks": [*checks, added], "require": "proof"}
    assert ("# Mine" in written) == ("# Mine" in text)
