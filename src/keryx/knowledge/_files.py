"""Which files of a folder are read."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from keryx.model.errors import InvalidInput, TooLarge
from keryx.model.files import read_untrusted
from keryx.model.record import printable
from keryx.snapshots import outer_rules

MAX_FILES = 200_000
_MAX_IGNORE_BYTES = 1 << 20
_MADE_BY_PROGRAMS = re.compile(
    r"\.(git|hg|svn|venv|tox|\w+_cache)|venv|node_modules|__pycache__|.*\.(lock|map|svg|pyc|min\.js|min\.css)"
    r"|package-lock\.json|pnpm-lock\.yaml|go\.sum|~\$.*"
)
_Rules = tuple[tuple[int, GitIgnoreSpec], ...]


@dataclass
class Listing:
    stamps: dict[str, str] = field(default_factory=dict)
    """By path. A stamp changes whenever its file does."""
    problems: dict[str, str] = field(default_factory=dict)
    secret: int = 0


def list_files(root: Path, is_secret: Callable[[Path], bool]) -> Listing:
    """List the files that git would not ignore. No link is followed."""
    # A repository of dotfiles in the home ignores everything, and says nothing about this folder.
    outer = _parsed(
        [rule for rule in outer_rules(root, with_private_excludes=True) if rule not in ("*", "/*", "**", "/**")]
    )
    listing, pending = Listing(), list[tuple[str, _Rules]]([(str(root), ((len(str(root).rstrip("/")) + 1, outer),))])
    while pending:
        folder, rules = pending.pop()
        try:
            with os.scandir(folder) as found:
                entries = [
                    each for each in found if not _MADE_BY_PROGRAMS.fullmatch(each.name) and not each.is_symlink()
                ]
            if any(each.name == ".gitignore" for each in entries):
                rules = (*rules, (len(folder.rstrip("/")) + 1, _ignore_rules(Path(folder))))
            for entry in (each for each in entries if not _is_ignored(each, rules)):
                if is_secret(Path(entry.path)):
                    listing.secret += 1
                elif entry.path != printable(entry.path):
                    listing.problems[printable(entry.path)] = "its name is not UTF-8"
                elif entry.is_dir():
                    pending.append((entry.path, rules))
                elif entry.is_file() and entry.name != ".gitignore":
                    listing.stamps[entry.path] = (
                        f"{(status := entry.stat()).st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                    )
        except (OSError, InvalidInput) as error:
            listing.problems[folder] = getattr(error, "strerror", None) or str(error)
        if len(listing.stamps) > MAX_FILES:
            raise TooLarge(f"{root} has more than the limit of {MAX_FILES:,} files")
    return listing


def _ignore_rules(folder: Path) -> GitIgnoreSpec:
    content = read_untrusted(folder, ".gitignore", _MAX_IGNORE_BYTES) or b""
    return _parsed(content.decode("utf-8-sig", errors="replace").splitlines())


def _parsed(rules: list[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(rules)
    except ValueError as error:
        raise InvalidInput(f"its ignore rules cannot be used: {error}") from None


def _is_ignored(entry: os.DirEntry[str], rules: _Rules) -> bool:
    for start, spec in reversed(rules):
        if (verdict := spec.check_file(entry.path[start:] + "/" * entry.is_dir()).include) is not None:
            return verdict
    return False
