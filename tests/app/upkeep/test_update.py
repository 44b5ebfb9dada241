"""Each test installs a copy of this source. Its dependencies are borrowed from this environment."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.machine import git, repository, write_files

MIGRATION = """import sqlalchemy as sa
from alembic import op
revision, down_revision = "9000", {!r}
def upgrade():
    op.create_table("newer", sa.Column("n", sa.Integer))
"""


@pytest.fixture
def upstream(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "upstream/src", ignore=shutil.ignore_patterns("__pycache__"))
    files = {name: (ROOT / name).read_text() for name in ("pyproject.toml", "README.md", ".gitignore")}
    return repository(tmp_path / "upstream", files)


class Install:
    def __init__(self, machine, *requirement):
        self.machine, self.venv = machine, machine.root / "venv"
        machine.env |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_COMPILE": "0"}  # 0 turns these on
        subprocess.run([sys.executable, "-m", "venv", self.venv], check=True)
        (site,) = self.venv.glob("lib/*/site-packages")
        for borrowed in Path(sysconfig.get_paths()["purelib"]).iterdir():
            if "keryx" not in borrowed.name and not (site / borrowed.name).exists():
                (site / borrowed.name).symlink_to(borrowed)
        subprocess.run([self.venv / "bin/pip", "install", "-q", "--no-deps", *requirement], env=machine.env, check=True)

    def keryx(self, *words):
        return subprocess.run([self.venv / "bin/keryx", *words], env=self.machine.env, capture_output=True, text=True)

    def update(self, *flags):
        done = self.keryx("update", "--json", *flags)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def release(upstream):
    versions = upstream / "src/keryx/db/migrations/versions"
    write_files(versions, {"9000_newer.py": MIGRATION.format(max(versions.glob("0*.py")).name[:4])})
    git(upstream, "add", "-A")
    git(upstream, "commit", "-qm", "newer")


def test_an_install_from_a_git_url_is_updated_from_there_after_a_backup(machine, upstream):
    install = Install(machine, f"git+{upstream.as_uri()}")
    task = machine.start().run("touch a", checks=["test -f a"])
    assert not install.update("--apply")["available"]
    git(upstream, "update-ref", "refs/remotes/origin/HEAD", "HEAD")  # it is a clone itself
    release(upstream)
    assert install.update()["available"] and not (machine.home / "backups").exists()
    done = install.update("--apply")
    assert (done["applied"], done["stopped_hub"], install.update()["available"]) == (True, True, False)
    assert install.keryx("receipt", "verify", task["receipt"]).returncode == 0
    assert len(list(machine.home.glob("backups/keryx-before-migrating-*.db"))) == 1

    assert "written by a newer Keryx" in machine.keryx("tasks").stderr
    assert machine.keryx("restore", done["backup"], "--replace").returncode == 0
    assert machine.start().get(task) == task


def test_a_checkout_is_only_fast_forwarded_and_only_when_it_is_clean(machine, upstream):
    git(machine.root, "clone", "-q", upstream, checkout := machine.root / "checkout")
    install = Install(machine, checkout)
    release(upstream)
    write_files(checkout, {"README.md": "mine"})
    assert "uncommitted changes" in install.keryx("update", "--apply").stderr
    git(checkout, "commit", "-qam", "mine")
    assert "cannot be fast-forwarded" in install.update()["obstacle"]
    git(checkout, "reset", "-q", "--hard", "HEAD~")
    assert install.update("--apply")["applied"]
    assert git(checkout, "rev-parse", "HEAD") == git(upstream, "rev-parse", "HEAD")
    assert list(install.venv.glob("lib/*/site-packages/keryx/db/migrations/versions/9000_*"))

    next(install.venv.glob("lib/*/site-packages/keryx-*/direct_url.json")).unlink()  # as after an install from an index
    assert "cannot update itself" in install.keryx("update", "--apply").stderr
