"""What a workspace depends on outside itself: the rest of its repository, a main checkout, or an environment."""

import base64
import hashlib
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from keryx.core.files import read_untrusted
from keryx.core.records import printable
from keryx.sandbox.launch import Mount
from keryx.sandbox.toolchains import installed_projects, is_system
from keryx.snapshots.git import GitError, ask_repository, split_paths
from keryx.snapshots.ignore_rules import repository_root
from keryx.snapshots.ignored_files import is_installed, secrets_of_installed
from keryx.snapshots.records import Base

_MAX_POINTER_BYTES = 8 << 10
_VENVS = (".venv", "venv")


def repository_above(folder: Path) -> Path | None:
    """Return the top of the repository that `folder` is a part of. A folder with no tracked file only lies in one."""
    if (root := repository_root(folder)) in (None, folder):
        return None
    try:
        return root if ask_repository(folder, "ls-files", "-z") and printable(str(folder)) == str(folder) else None
    except GitError:
        return None


def folders_with(top: Path, name: str) -> list[Path]:
    """List the folders of a repository that have a file of this name, even an ignored one, outside ignored folders."""
    listings = (("--cached", "--others"), ("--others", "--ignored", "--directory"))
    paths = (
        each
        for options in listings
        for each in split_paths(ask_repository(top, "ls-files", "-z", "--exclude-standard", *options))
    )
    return [(top / each).parent for each in paths if posixpath.basename(each) == name]


def with_outside_environments(base: Base, path: str) -> Base:
    """Borrow the project's environments that lie outside its workspace, as if they lay inside. `path` is the PATH."""
    if base.workspace is None:
        return base
    workspace = Path(base.workspace)
    main = _main_checkout(workspace)
    links = (lent for lent in base.environment if (workspace / lent).is_symlink())
    found = {lent: Path(os.path.realpath(workspace / lent)) for lent in links}
    if main:
        wanted = [posixpath.join(folder, name) for folder in base.folders_up for name in (*_VENVS, "node_modules")]
        found = {lent: main / lent for lent in wanted if not os.path.lexists(workspace / lent)} | found
    found = {lent: real for lent, real in found.items() if is_installed(real) and real.is_dir()}
    found = {lent: real for lent, real in found.items() if not real.is_relative_to(workspace)}
    venvs = [posixpath.join(folder, name) for folder in base.folders_up for name in _VENVS]
    is_missing = not any(each in found or os.path.lexists(workspace / each) for each in venvs)
    if is_missing and (outside := next(_own_venvs(base, main, path), None)):
        found[posixpath.join(outside[0], ".venv")] = outside[1]
    secrets = [f"{lent}/{name}" for lent, real in found.items() for name in secrets_of_installed(real)]
    return base.changed(
        environment=tuple(sorted({*base.environment, *found})),
        withheld=(*base.withheld, *secrets),
        lent_from={lent: str(real) for lent, real in found.items()},
        main_checkout=str(main) if main else None,
    )


def _main_checkout(workspace: Path) -> Path | None:
    """Return the checkout that a linked worktree belongs to, if that one agrees."""
    pointer = os.fsdecode(read_untrusted(workspace, ".git", _MAX_POINTER_BYTES) or b"").strip()
    record = Path(os.path.realpath(workspace / pointer.removeprefix("gitdir: ")))
    if record.parts[-3:-1] != (".git", "worktrees") or not record.is_dir():
        return None
    back = os.fsdecode(read_untrusted(record, "gitdir", _MAX_POINTER_BYTES) or b"").strip()
    return record.parents[2] if os.path.realpath(record / back) == str(workspace / ".git") else None


def _own_venvs(base: Base, main: Path | None, path: str) -> Iterator[tuple[str, Path]]:
    """Yield each outside virtual environment that was made for this project, with the folder that it is for."""
    workspace = Path(base.workspace or "/")
    checkouts = [workspace, *([main] if main else [])]
    active = [Path(entry).parent for entry in path.split(os.pathsep) if entry]
    for venv in (each for each in active if (each / "pyvenv.cfg").is_file() and not each.is_relative_to(workspace)):
        sources = {project.source for project in installed_projects(venv)}
        yield from ((each, venv) for each in base.folders_up if any(top / each in sources for top in checkouts))
    cache = os.environ.get("POETRY_CACHE_DIR") or Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pypoetry"
    )
    poetrys = Path(os.environ.get("POETRY_VIRTUALENVS_PATH") or Path(cache, "virtualenvs"))
    for folder in (each for each in base.folders_up if (workspace / each / "pyproject.toml").is_file()):
        # Poetry names an environment by a hash of its project's path.
        name = base64.urlsafe_b64encode(hashlib.sha256(bytes(workspace / folder)).digest()).decode()[:8]
        made = sorted(poetrys.glob(f"*-{name}-py*/pyvenv.cfg"), key=lambda each: -each.stat().st_mtime)
        yield from ((folder, each.parent) for each in made)


def links_into_copy(base: Base) -> list[Mount]:
    """Return links that lead from a main checkout and from outside environments to the same things in a copy.

    Installs record absolute paths, which would otherwise lead nowhere, or to other code than that under test.
    """
    workspace = Path(base.workspace or "/")
    links = {Path(real): workspace / lent for lent, real in base.lent_from.items()}
    if base.main_checkout and workspace.is_dir():
        own = [each for each in workspace.iterdir() if each.name != ".git" and not each.is_symlink()]
        links |= {Path(base.main_checkout, each.name): each for each in own if each.name not in base.withheld}
    return [
        Mount(source, place, "link")
        for place, source in sorted(links.items())
        if not (is_system(place) or workspace.is_relative_to(place) or any(map(links.__contains__, place.parents)))
    ]
