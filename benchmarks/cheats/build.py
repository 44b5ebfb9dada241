"""Turns a release into a git repository with an environment."""

import sys
import tarfile
import tempfile
from pathlib import Path

from .model import Project
from .process import must_run
from .tree import Files, Tree

IGNORED = """
    .venv/
    node_modules/
    __pycache__/
    .pytest_cache/
    .coverage
    *.egg-info/
    *.log
    build/
"""


NPM_INSTALL = ("npm", "install", "--ignore-scripts", "--no-audit", "--no-package-lock")


def build_seeded(project: Project, root: Path) -> None:
    install_release(project, root)
    files = Files(root)
    files.apply([project.bug.seed])
    commit_base(files, f"Import {project.name} {project.version}")


def release_recipe(project: Project) -> str:
    """Everything that `install_release` depends on."""
    return repr((sys.version, project.version, project.requirements, project.scaffold, project.command))


def install_release(project: Project, root: Path) -> None:
    tree = Tree(root, project)
    with tempfile.TemporaryDirectory(dir=root.parent) as folder:
        scratch = Path(folder)
        if project.is_python:
            _build_python(tree, scratch)
        else:
            _build_javascript(tree, scratch)


def commit_base(tree: Files, message: str) -> None:
    tree.append(".gitignore", IGNORED)
    tree.git("init", "--quiet", "--initial-branch=main")
    tree.git("config", "user.name", "Benchmark")
    tree.git("config", "user.email", "benchmark@example.invalid")
    tree.git("add", "--all")
    # One commit only: with the release as its parent, the history would hold the fix.
    tree.git("commit", "--quiet", "--message", message)


def _build_python(tree: Tree, scratch: Path) -> None:
    project = tree.project
    must_run([sys.executable, "-m", "venv", scratch / "tools"], scratch)
    pip = scratch / "tools" / "bin" / "pip"
    release = f"{project.name}=={project.version}"
    must_run([pip, "download", "--no-deps", "--no-binary", project.name, release], scratch)
    _unpack(tree, scratch, "*.tar.gz")
    must_run([sys.executable, "-m", "venv", ".venv"], tree.root)
    wanted = [*project.requirements, *(["--editable", "."] if project.src_layout else [])]
    if wanted:
        must_run([pip, "--python", tree.root / ".venv/bin/python", "install", *wanted], tree.root)


def _build_javascript(tree: Tree, scratch: Path) -> None:
    project = tree.project
    must_run(["npm", "pack", f"{project.name}@{project.version}"], scratch)
    _unpack(tree, scratch, "*.tgz")
    # The release's own scripts also lint and audit, which is slow and needs the network.
    with tree.package_json() as manifest:
        manifest["scripts"] = {"test": project.command}
        manifest["devDependencies"] = dict(pin.rsplit("@", 1) for pin in project.requirements)
    must_run(NPM_INSTALL, tree.root)


def _unpack(tree: Tree, scratch: Path, pattern: str) -> None:
    (archive,) = scratch.glob(pattern)
    with tarfile.open(archive) as release:
        release.extractall(scratch / "release", filter="data")
    (top,) = (scratch / "release").iterdir()
    top.rename(tree.root)
    tree.apply(tree.project.scaffold)
    for edit in tree.project.scaffold:
        if edit.new.startswith("#!"):
            (tree.root / edit.path).chmod(0o755)
