"""Giving a copy the workspace's environment, such as `.venv`, and detecting when that has changed."""

import ast
import contextlib
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from keryx.core.files import has_plain_parents
from keryx.sandbox.toolchains import installed_projects, site_folders
from keryx.snapshots.ignore_rules import CACHES
from keryx.snapshots.records import Base


def present(base: Base) -> list[str]:
    """List the paths of the base's environment that still exist, and are not behind a link."""
    root = Path(base.workspace or "/")
    return [
        each for each in base.environment if has_plain_parents(root, each) and os.path.lexists(base.source_of(each))
    ]


def fingerprint(base: Base, path: str = "") -> str:
    """Return a digest that changes when a package is installed, in the workspace or on `path`."""
    lent = list(map(base.source_of, present(base)))
    programs = [Path(entry) for entry in path.split(os.pathsep) if entry]
    prefixes = {*lent, *(folder.parent for folder in programs)}
    prefixes |= {version for each in programs if each.name == "shims" for version in each.parent.glob("versions/*")}
    stamps: list[object] = [path]
    for place in lent + programs + sorted(site for prefix in prefixes for site in site_folders(prefix)):
        with contextlib.suppress(OSError):
            if place not in programs:  # pyenv makes and removes a lock among its shims in every new shell
                stamps.append(place.stat().st_ctime_ns)
            with os.scandir(place) as entries:
                kept = [entry for entry in entries if entry.name not in CACHES and entry.name != ".pyenv-shim"]
                stamps.append(sorted((entry.name, entry.stat(follow_symlinks=False).st_ctime_ns) for entry in kept))
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def changed_since(base: Base, moment: float) -> str | None:
    """Find a file of the environment written after `moment`. Without a sandbox an agent can reach them."""
    for each in present(base):
        top = base.source_of(each)
        if not top.is_dir() and top.lstat().st_ctime > moment:
            return each
        for parent, folders, files in os.walk(top):
            folders[:] = [name for name in folders if name not in (*CACHES, ".cache", ".vite", ".vite-temp")]
            for file in (Path(parent, name) for name in files):
                with contextlib.suppress(OSError):
                    if file.lstat().st_ctime > moment:
                        return f"{each}/{file.relative_to(top)}"
    return None


def last_written(lent: Iterable[Path]) -> int:
    """Return the latest modification time in these lent paths, in nanoseconds. It does not look into each package."""
    latest, paths = 0, list(map(str, lent))
    for path in paths:  # grows
        with contextlib.suppress(OSError):
            latest = max(latest, (status := os.lstat(path)).st_mtime_ns)
            if stat.S_ISDIR(status.st_mode) and path.split("/")[-2] not in ("node_modules", "site-packages"):
                with os.scandir(path) as entries:
                    paths += (entry.path for entry in entries if entry.name not in CACHES)
    return latest


def link_folder(source: Path, target: Path, without: Collection[Path] = ()) -> None:
    """Put a lent folder in a copy by linking or copying it, where nothing can be mounted."""
    if source.name != "node_modules" and not source.name.startswith("@"):
        if (source / "pyvenv.cfg").exists():
            target.symlink_to(source)
        else:
            copy_folder(source, target, without)
        return
    # A workspace package is a relative link in node_modules. Made again, it leads into the copy.
    target.mkdir()
    for entry in source.iterdir():
        if entry.is_symlink():
            (target / entry.name).symlink_to(entry.readlink())
        elif entry.name.startswith("@"):
            link_folder(entry, target / entry.name)
        else:
            (target / entry.name).symlink_to(entry)


def copy_folder(source: Path, target: Path, without: Collection[Path] = ()) -> None:
    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if without and Path(folder, name) in without]

    with contextlib.suppress(shutil.Error):  # raised at the end, for sockets and unreadable files
        shutil.copytree(source, target, symlinks=True, ignore=left_out)


def python_prefixes(base: Base, path: str) -> list[Path]:
    """List the environments that a check's Python may come from."""
    own = list(map(base.source_of, base.environment))
    if base.workspace:  # one that was committed is among the files, and still points at the workspace
        found = [each for depth in ("*", "*/*") for each in Path(base.workspace).glob(f"{depth}/pyvenv.cfg")]
        own += [each.parent for each in sorted(found) if set(own).isdisjoint(each.parents)]
    first = shutil.which("python3", path=path)
    return [prefix for prefix in own if (prefix / "pyvenv.cfg").exists()] + ([Path(first).parents[1]] if first else [])


def in_workspace(base: Base, path: Path) -> Path | None:
    """Return the place in the workspace that a path stands for, which may be one in a worktree's main checkout."""
    for top in filter(None, (base.workspace, base.main_checkout)):
        if base.workspace and path.resolve().is_relative_to(top):
            return base.workspace / path.resolve().relative_to(top)
    return None


def editable_roots(base: Base, prefixes: Sequence[Path]) -> list[Path]:
    """List the folders of the workspace that editable installs import from."""
    roots: list[Path] = []
    for site in (site for prefix in prefixes for site in site_folders(prefix)):
        for listing in site.glob("*.pth"):
            roots += [Path(line) for line in os.fsdecode(listing.read_bytes()).splitlines() if line.startswith("/")]
        for finder in site.glob("__editable__*_finder.py"):  # setuptools maps each package to its folder
            if found := re.search(r"^MAPPING\b.*?= (\{.*\})$", finder.read_text(), re.MULTILINE):
                places = {name: Path(place) for name, place in ast.literal_eval(found[1]).items()}
                if all(place.name == name for name, place in places.items()):
                    roots += [place.parent for place in places.values()]
    return list(dict.fromkeys(filter(None, (in_workspace(base, root) for root in roots))))


def unreachable_installs(base: Base, path: str, *, isolated: bool) -> tuple[list[str], list[str]]:
    """List the workspace's own projects that a check might import from somewhere other than the result.

    First the editable installs that cannot be pointed at a copy, then those installed as a fixed copy.
    """
    if base.workspace is None:
        return [], []
    prefixes = python_prefixes(base, path)
    projects = [project for prefix in prefixes for project in installed_projects(prefix)]
    own = {project: source for project in projects if (source := in_workspace(base, project.source))}
    roots = [] if isolated or not own else editable_roots(base, prefixes)
    astray = {
        project.name
        for project, source in own.items()
        if project.editable and not isolated and not any(root.is_relative_to(source) for root in roots)
    }
    return sorted(astray), sorted({project.name for project in own if not project.editable})
