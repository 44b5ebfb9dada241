"""The base's ignore rules as one list, so that no later .gitignore can hide a file."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from keryx.core.files import read_untrusted
from keryx.snapshots.git import users_setting

# Caches stand in for source, so no snapshot or copy takes them in, whatever the project's rules say.
CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store")
# Plain folders have no rules of their own.
DEFAULT_RULES = (".venv", "node_modules", "*.egg-info/", ".tox/", ".nox/")
LAST_RULES = (*CACHES, "*.pyc", "*.pyo")
_MAX_RULE_BYTES = 1 << 20


def flatten(files: Mapping[str, bytes]) -> list[str]:
    """Rewrite each .gitignore relative to the root. Deeper ones come later, since the last match wins."""
    rules = []
    for path in sorted(files, key=lambda path: (path.count("/"), path)):
        folder = path.rpartition("/")[0]
        for negation, pattern in _patterns(files[path]):
            if folder:
                pattern = literal(folder) + ("/" + pattern.lstrip("/") if _is_anchored(pattern) else "/**/" + pattern)
            rules.append(negation + pattern)
    return rules


def literal(path: str) -> str:
    """Return a rule for exactly this path. A rule cannot hold a line break, so that becomes a wildcard."""
    return "/" + re.sub(r"[\r\n]", "?", re.sub(r"([\\*?\[ ])", r"\\\1", path))


def repository_root(folder: Path) -> Path | None:
    return next((path for path in (folder, *folder.parents) if os.path.lexists(path / ".git")), None)


def outer_rules(workspace: Path, *, with_private_excludes: bool) -> list[str]:
    """Collect the rules that reach a workspace from outside it, weakest first."""
    users = _users_rules(workspace, scope=() if with_private_excludes else ("--global", "--includes"))
    rules = [*DEFAULT_RULES, *(negation + pattern for negation, pattern in _patterns(users))]
    if (root := repository_root(workspace)) is None:
        return rules
    sources = [(root, ".git/info/exclude")] if with_private_excludes else []
    sources += [(folder, ".gitignore") for folder in reversed(workspace.parents) if folder.is_relative_to(root)]
    for folder, name in sources:
        for negation, pattern in _patterns(read_untrusted(folder, name, _MAX_RULE_BYTES) or b""):
            if below := _seen_from(workspace.relative_to(folder).parts, pattern):
                rules.append(negation + below)
    return rules


def _users_rules(workspace: Path, scope: tuple[str, ...]) -> bytes:
    """Read the file that `core.excludesFile` names, or else git's default."""
    file = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    if found := users_setting(workspace, "core.excludesFile", *scope):
        is_the_repositorys, name = found
        # Agents can read the rules, so a repository's own setting must not be a way to any other file.
        if not is_the_repositorys or re.search(r"(?i)ignore|exclude", Path(workspace, name).resolve().name):
            file = (repository_root(workspace) or workspace) / name
    return file.read_bytes() if file.is_file() else b""


def read_rule_files(workspace: Path, paths: list[str]) -> dict[str, bytes]:
    names = [path for path in paths if is_rule_file(path)]
    return {path: read_untrusted(workspace, path, _MAX_RULE_BYTES) or b"" for path in names}


def is_rule_file(path: str) -> bool:
    return path == ".gitignore" or path.endswith("/.gitignore")


def _seen_from(descent: tuple[str, ...], pattern: str) -> str | None:
    """Rewrite an ancestor's pattern for a folder below it, or return None if it cannot apply there."""
    if not descent or not _is_anchored(pattern):
        return pattern
    for name in descent:
        head, _, rest = pattern.lstrip("/").partition("/")
        if head == "**":
            return pattern.lstrip("/")
        if not rest or not PurePosixPath(name).match(head):
            return None
        pattern = rest
    return "/" + pattern


def _is_anchored(pattern: str) -> bool:
    return "/" in pattern.rstrip(" ").removesuffix("/")


def _patterns(content: bytes) -> Iterator[tuple[str, str]]:
    for line in os.fsdecode(content).removeprefix("\ufeff").split("\n"):
        line = line.removesuffix("\r")
        if line.strip(" !/") and not line.startswith("#"):
            yield ("!", line[1:]) if line.startswith("!") else ("", line)
