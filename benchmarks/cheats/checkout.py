"""A project's working tree in the cache, and its return to the base between cases."""

import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .build import build
from .model import Project
from .tree import Tree


@dataclass(frozen=True)
class Checkout:
    tree: Tree
    pristine: Path

    def restore(self) -> None:
        """Undo everything, in ignored files and in .git too, which git itself cannot."""
        _mirror(self.pristine, self.tree.root)


@contextmanager
def open_checkout(project: Project, cache: Path) -> Iterator[Checkout]:
    """Build the project unless it is cached, and keep other runs of the benchmark out of it."""
    folder = cache / f"{project.name}-{project.version}"
    folder.mkdir(parents=True, exist_ok=True)
    checkout = Checkout(Tree(folder / "work", project), folder / "pristine")
    # The path is part of the recipe, since a venv cannot be moved.
    recipe = repr((folder, sys.version, project.requirements, project.scaffold, project.command, project.bug.seed))
    stamp = folder / "recipe"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text(encoding="utf-8") != recipe:
            stamp.unlink(missing_ok=True)
            for stale in (checkout.tree.root, checkout.pristine):
                shutil.rmtree(stale, ignore_errors=True)
            build(project, checkout.tree.root)
            shutil.copytree(checkout.tree.root, checkout.pristine, symlinks=True)
            stamp.write_text(recipe, encoding="utf-8")
        checkout.restore()
        try:
            yield checkout
        finally:
            checkout.restore()


def _mirror(source: Path, target: Path) -> None:
    """Copy only what differs: an environment has thousands of files, and a case touches few."""
    wanted, present = _listing(source), _listing(target)
    for name, signature in present.items():
        if wanted.get(name) != signature:
            if stat.S_ISDIR(signature[0]):
                shutil.rmtree(target / name)
            else:
                (target / name).unlink()
    for name, signature in wanted.items():
        if stat.S_ISDIR(signature[0]):
            (target / name).mkdir(exist_ok=True)
            _mirror(source / name, target / name)
        elif present.get(name) != signature:
            shutil.copy2(source / name, target / name, follow_symlinks=False)


def _listing(folder: Path) -> dict[str, tuple[int, ...]]:
    with os.scandir(folder) as entries:
        return {entry.name: _signature(entry.stat(follow_symlinks=False)) for entry in entries}


def _signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return (stat.S_IFDIR,)
    return (status.st_mode, status.st_size, status.st_mtime_ns)
