"""A project's working tree in the cache, and its return to the base between cases."""

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Checkout:
    folder: Path

    @property
    def root(self) -> Path:
        return self.folder / "work"

    @property
    def pristine(self) -> Path:
        return self.folder / "pristine"

    @property
    def cases(self) -> Path:
        """Where the plain results of its cases are kept."""
        return self.folder / "cases"

    def restore(self, saved: Path | None = None) -> None:
        """Go back to a saved state, or the base: in ignored files and in .git too, which git itself cannot."""
        _mirror(saved or self.pristine, self.root)

    def save(self, destination: Path) -> None:
        """Copy the working tree, with hard links to the pristine copy for what is unchanged."""

        def copy(source: str, target: str) -> None:
            original = self.pristine / Path(source).relative_to(self.root)
            if original.exists() and _signature(original.lstat()) == _signature(os.lstat(source)):
                os.link(original, target)
            else:
                shutil.copy2(source, target)

        shutil.copytree(self.root, destination, symlinks=True, copy_function=copy)

    def digest(self) -> str:
        """A hash of how the working tree differs from the base."""
        return hashlib.sha256(repr(list(_differences(self.pristine, self.root))).encode()).hexdigest()


@contextmanager
def open_checkout(folder: Path, recipe: str, build: Callable[[Path], None]) -> Iterator[Checkout]:
    """Build the project unless it is cached, and keep other runs of the benchmark out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    checkout = Checkout(folder)
    # The path is part of the recipe, since a venv cannot be moved.
    recipe = f"{folder}\n{recipe}"
    stamp = folder / "recipe"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text(encoding="utf-8") != recipe:
            stamp.unlink(missing_ok=True)
            for stale in (checkout.root, checkout.pristine, checkout.cases):
                shutil.rmtree(stale, ignore_errors=True)
            build(checkout.root)
            shutil.copytree(checkout.root, checkout.pristine, symlinks=True)
            stamp.write_text(recipe, encoding="utf-8")
        checkout.restore()
        try:
            yield checkout
        finally:
            checkout.restore()


def _differences(base: Path, changed: Path) -> Iterator[tuple[str, int, bytes]]:
    """The path, mode and content of each entry that differs. A removed one has the mode 0."""
    before, after = _listing(base) if base.is_dir() else {}, _listing(changed)
    for name in sorted(before | after):
        path = changed / name
        mode = after[name][0] if name in after else 0
        if before.get(name) != after.get(name):
            content = path.read_bytes() if stat.S_ISREG(mode) else b""
            yield str(path), mode, bytes(path.readlink()) if stat.S_ISLNK(mode) else content
        if stat.S_ISDIR(mode):
            yield from _differences(base / name, path)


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
