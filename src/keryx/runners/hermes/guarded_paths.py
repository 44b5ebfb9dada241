"""Deciding which paths the file tools may reach. The secrets of the user and of Hermes are always denied."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from keryx.core.errors import Forbidden, InvalidInput, NotFound
from keryx.core.redaction import folded, is_secret_name
from keryx.runners.hermes.profile import Profile

_OF_THE_SYSTEM = ("/proc", "/sys", "/dev", "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_IN_A_PROFILE = (
    "config.yaml*", "state.db*", "sessions", "state-snapshots", "backups", "logs", "pairing", "platforms", "whatsapp",
    "*.json", "plugins/keryx/settings.json",
)  # fmt: skip
"""These hold keys, or the messages that only the session tools give out."""
_GENERATED = {"node_modules", ".venv", "venv", "__pycache__"}
Use = Literal["read", "write", "anywhere"]
_Parts = tuple[str, ...]


class PathGuard:
    def __init__(
        self, roots: Sequence[Path], denied: Sequence[Path], profiles: Sequence[Profile], *, reads_anywhere: bool
    ) -> None:
        self.roots, self.reads_anywhere = [_real(root) for root in roots], reads_anywhere
        self._denied, self._profiles = denied, profiles

    def path(self, given: str, use: Use = "read") -> Path:
        """Resolve a path, or raise if it is denied. It need not exist, and a refusal does not tell whether it does."""
        typed = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for an unknown user)
        if not typed.is_absolute():
            if not self.roots:
                raise InvalidInput(f"{given[:200]!r} is not an absolute path, and `[operator] paths` names no folder")
            typed = self.roots[0] / typed
        path = _real(typed)
        anywhere = use == "anywhere" or (use == "read" and self.reads_anywhere)
        if not anywhere and not any(map(path.is_relative_to, self.roots)):
            reach = f"only {', '.join(map(str, self.roots))}" if self.roots else "no folder yet"
            raise Forbidden(f"the file tools reach {reach}; see `[operator] paths` in the hub's config.toml")
        if self.denies(path) or self.denies(Path(os.path.normpath(typed))):
            raise Forbidden(f"{given[:200]} is a secret path, or leads to one; no level reaches it")
        return path

    def folder(self, given: str, use: Use = "read") -> Path:
        if not os.path.isdir(path := self.path(given, use)):  # noqa: PTH112
            raise NotFound(f"{given[:200]} is not a folder")
        return path

    def denies(self, path: Path) -> bool:
        parts = _parts(path)
        is_under_a_place = any(parts[:end] in self._places for end in range(1, len(parts) + 1))
        return is_under_a_place or any(map(_is_denied_name, parts)) or _identity(path) in self._identities

    def walk(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """Yield the files and the denied folders, each with whether it is denied. No link is followed."""
        for parent, folders, files in os.walk(folder):
            denied = {name for name in (*folders, *files) if self.denies_child(Path(parent, name))}
            yield from ((Path(parent, name), name in denied) for name in sorted({*files, *denied}))
            folders[:] = sorted({*folders} - denied - _GENERATED)

    @cached_property
    def places(self) -> set[Path]:
        """The secrets that are known by where they are, with their links resolved."""
        found = [*self._denied, *map(Path, _OF_THE_SYSTEM[3:])]
        for folder in (Path.home(), Path.home() / ".config", *(each.folder for each in self._profiles)):
            with contextlib.suppress(OSError):
                found += [entry for entry in folder.iterdir() if is_secret_name(entry.name)]
        for folder in (each.folder for each in self._profiles):
            found += [folder / name.rstrip("*") for name in _IN_A_PROFILE]  # also before they exist
            found += [path for name in _IN_A_PROFILE for path in folder.glob(name)]
        return {*map(_real, found)}

    @cached_property
    def _places(self) -> set[_Parts]:
        return {_parts(path) for path in (*self.places, *map(Path, _OF_THE_SYSTEM))}

    @cached_property
    def _identities(self) -> set[tuple[int, int]]:
        """The device and inode of each secret, so that a hard link to one is denied too."""
        inside = (file for place in self.places if is_secret_name(place.name) for file in place.glob("*"))
        return {identity for path in (*self.places, *inside) if (identity := _identity(path))}

    def denies_child(self, path: Path) -> bool:
        return _is_denied_name(path.name) or _parts(path) in self._places or _identity(path) in self._identities


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _parts(path: Path) -> _Parts:
    return tuple(map(folded, path.parts))


def _is_denied_name(name: str) -> bool:
    """Whether this names a secret or `.git`, which holds credentials, old secrets and hooks."""
    return is_secret_name(name) or folded(name) == ".git"


def _identity(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return (status := path.stat()).st_dev, status.st_ino
    return None
