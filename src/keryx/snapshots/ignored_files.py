"""Choosing which ignored files a copy borrows. What is not recognised as harmless is withheld."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath

from keryx.core.files import matcher, read_untrusted
from keryx.core.records import printable
from keryx.core.redaction import has_known_key, is_secret_name
from keryx.snapshots.ignore_rules import LAST_RULES
from keryx.snapshots.records import Base

_INSTALLED = ("node_modules", "site-packages")
_MARKS_OF_INSTALLED = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
_DEPENDENCIES = re.compile(
    r"\.?venv|vendor|deps|_deps|Pods|bower_components|jspm_packages|vcpkg_installed|__pypackages__|elm-stuff"
    r"|\.(yarn|pnpm-store|eggs|tox|nox|pixi|dart_tool|stack-work|lake)|.*\.(egg|dist)-info"
)
_BUILDS = re.compile(
    r"\.?_?builds?|(cmake-)?build[-_].*|dist(-.*)?|out|target|bin|obj|lib|es|esm|cjs|zig-out|gen|_{0,2}generated_{0,2}"
    r"|\.(next|nuxt|svelte-kit|astro|output)"
)
_INSIDE_A_BUILD = re.compile(r"(^|/)(dist|_?builds?|target|out|vendor|\.yarn|_{0,2}generated_{0,2})/")
_BINARY = re.compile(r".*\.(so(\.\d+)*|dylib|pyd|dll|exe|a|o|rlib|node|wasm|jar|class|beam|mo)")
_GENERATED_SOURCE = re.compile(r".*\.d\.ts|\.pnp\.(c?js|loader\.mjs)|_{0,2}version_{0,2}\.py")
_LOCK_FILE = re.compile(r".*\.lock|(package|pnpm)-lock\.(json|yaml)|go\.sum|\.(python|node|ruby)-version")
_COMPILED_FROM = {
    ".js": (".ts", ".tsx", ".coffee"),
    ".c": (".pyx", ".y", ".l"),
    ".cpp": (".pyx",),
    ".css": (".scss", ".less"),
}
_PERSONAL = re.compile(r"\.(env(\.local|\.production|rc)?|netrc|npmrc|pypirc|git-credentials)|id_(rsa|ecdsa|ed25519)")
_ACTIVATION = ("bin/activate", "bin/postactivate")
_SAYS_GENERATED = re.compile(rb"(?i)generated|do not edit")
_PROGRAM = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_HEAD_BYTES, _MAX_SOURCE_BYTES = 1 << 10, 16 << 20
_MAX_ENTRIES, _MAX_ENTRIES_OF_A_FOLDER = 20_000, 2_000
is_cache = matcher(LAST_RULES)
_is_secret_folder = lru_cache(maxsize=256)(is_secret_name)
SOURCE = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|c|cc|cpp|cxx|h|hpp|go|rs|java|kt|scala|cs|swift|rb|php|exs?|erl|dart|lua|css|vue|svelte)$"
)
_SETTINGS = re.compile(
    r"(?i)^\.?[^.]+$|\.(json|ya?ml|toml|ini|cfg|cnf|conf|config|properties|xml|txt|sh)$|secret|credential|local"
)
_ALSO_ORDINARY = re.compile(r"(?i)(.*[._-])?(auth|tokens)([._-].*)?\.(json|ya?ml|txt)")  # as for translations
_ASSIGNED = re.compile(
    r"""(?i)(?:passw(?:or)?d|pwd|secret|token|auth|credential|[_-]key|apikey)\w{0,20}["']?"""
    r"""[ \t]{0,9}(?:=>|[:=])[ \t]{0,9}["']?([\w+/=.~!@#%^&*-]{8,500})|://[^\s:/@]{1,200}:([^\s@/${<]{8,500})@"""
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{12,}")
_MAX_SETTINGS_BYTES = 64 << 10


def with_environment(base: Base, ignored: Sequence[str]) -> Base:
    """Sort the ignored paths into those that copies borrow and those that they must not see."""
    workspace = Path(base.workspace or "/")
    found = _Sorter(workspace, set(ignored)).all_of(ignored)
    # A build copies settings, such as appsettings.Development.json, beside what it makes.
    files = (each for path in found.withheld for each in itertools.islice(files_below(workspace, path), 200))
    copies = {_name_and_size(workspace, path) for path in files} if found.lent else set()
    within = [each for path in found.lent for each in _secrets_within(workspace, path, copies)]
    return base.changed(environment=tuple(sorted(found.lent)), withheld=tuple(sorted(found.withheld + within)))


def with_shared(base: Base, globs: Sequence[str]) -> Base:
    """Lend the withheld paths that match."""
    if not globs:
        return base
    workspace = Path(base.workspace or "/")
    found = _Sorted.of(_share(workspace, path, matcher(globs)) for path in base.withheld)
    outside = [path for path in found.lent if set(base.environment).isdisjoint(map(str, Path(path).parents))]
    return base.changed(
        environment=(*base.environment, *outside), shared=tuple(found.lent), withheld=tuple(found.withheld)
    )


def is_installed(folder: Path) -> bool:
    """Whether the folder holds packages or a compiler's cache, in which a .pem is a test's and not the user's."""
    return folder.name in _INSTALLED or any(os.path.lexists(folder / mark) for mark in _MARKS_OF_INSTALLED)


def holds_dependencies(folder: Path) -> bool:
    return is_installed(folder) or _DEPENDENCIES.fullmatch(folder.name) is not None


def files_below(workspace: Path, path: str, *, with_git_settings: bool = False) -> Iterator[str]:
    """Yield the path itself if it is no folder, or else the files in it, outside installed packages."""
    if not _is_folder(workspace / path):
        yield path
        return
    for parent, folders, files in os.walk(workspace / path):
        files += [".git/config"] * (with_git_settings and ".git" in folders)
        folders[:] = sorted(name for name in folders if name != ".git" and not is_installed(Path(parent, name)))
        here = os.path.relpath(parent, workspace)
        yield from (f"{here}/{name}" for name in sorted(files))


@dataclass
class _Sorted:
    lent: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, parts: Iterable["_Sorted"]) -> "_Sorted":
        whole = cls()
        for part in parts:
            whole.lent += part.lent
            whole.withheld += part.withheld
        return whole


class _Sorter:
    def __init__(self, workspace: Path, ignored: set[str]) -> None:
        self._workspace, self._ignored = workspace, ignored
        self._entries_left = _MAX_ENTRIES

    def all_of(self, paths: Iterable[str]) -> _Sorted:
        return _Sorted.of(self._one(path) for path in paths if not is_cache(path) and printable(path) == path)

    def _one(self, path: str) -> _Sorted:
        full = self._workspace / path
        if not _is_folder(full):
            is_secret = looks_secret(self._workspace, path, by_content=False)
            is_harmless = not has_secret_path(path) if full.is_symlink() else not is_secret and self._is_built(path)
        elif is_installed(full):
            is_harmless = True
        elif is_secret_name(full.name):
            is_harmless = False
        else:
            return self._folder(path)
        return _Sorted(lent=[path]) if is_harmless else _Sorted(withheld=[path])

    def _folder(self, path: str) -> _Sorted:
        """Sort a folder by its name or, if that is not known, by what is in it."""
        name, inside = path.rpartition("/")[2], _entries(self._workspace, path)
        if _INSIDE_A_BUILD.search(path) or _DEPENDENCIES.fullmatch(name) or _BUILDS.fullmatch(name):
            if not any(map(is_cache, inside)):  # else it is lent in parts: bytecode could stand in for source
                return _Sorted(lent=[path])
            parts = [each for each in inside if not is_cache(each) and printable(each) == each]
            secret = [each for each in parts if looks_secret(self._workspace, each)]
            return _Sorted([each for each in parts if each not in secret], secret)
        if len(inside) > min(self._entries_left, _MAX_ENTRIES_OF_A_FOLDER) or name == ".git":
            return _Sorted(withheld=[path])
        self._entries_left -= len(inside)
        found = self.all_of(inside)
        if found.withheld and not found.lent:
            return _Sorted(withheld=[path])
        # A folder of installed packages goes by its own path, by which the checks' PATH is found.
        is_whole = found.lent == inside and not any(_is_folder(self._workspace / each) for each in inside)
        return _Sorted(lent=[path]) if is_whole else found

    def _is_built(self, path: str) -> bool:
        """Whether a tool made it from the project's source: a binary, a lock file or generated code."""
        file = self._workspace / path
        if _BINARY.fullmatch(file.name):
            return True
        if _INSIDE_A_BUILD.search(path):  # one that is not ignored whole, as it has a .gitkeep
            return not looks_secret(self._workspace, path)
        if not (SOURCE.search(file.name) or _LOCK_FILE.fullmatch(file.name)):
            return os.access(file, os.X_OK) and _head(file).startswith(_PROGRAM)
        sources = [str(Path(path).with_suffix(suffix)) for suffix in _COMPILED_FROM.get(file.suffix, ())]
        is_compiled = path in self._ignored and any(
            each not in self._ignored and (self._workspace / each).exists() for each in sources
        )
        if is_compiled:
            return True
        is_known = _LOCK_FILE.fullmatch(file.name) or _GENERATED_SOURCE.fullmatch(file.name)
        if not (is_known or _SAYS_GENERATED.search(_head(file))):
            return False
        content = read_untrusted(self._workspace, path, _MAX_SOURCE_BYTES)
        return content is not None and not holds_a_secret(content)  # tools also generate files of keys


def _secrets_within(workspace: Path, lent: str, copies: set[tuple[str, int]]) -> list[str]:
    """List what to hide in a lent folder. Packages come with keys for their tests, so fewer files count there."""
    folder = workspace / lent
    if not _is_folder(folder):
        return []
    if is_installed(folder):
        return [f"{lent}/{name}" for name in secrets_of_installed(folder)]
    inside = [each.removeprefix(f"{lent}/") for each in files_below(workspace, lent, with_git_settings=True)]
    names, is_dependency = {name for name, _ in copies}, holds_dependencies(folder)

    def is_secret(path: str) -> bool:
        name = path.rpartition("/")[2]
        if path.endswith(".git/config"):
            return _has_a_secret(folder, path)
        if is_dependency:
            return _PERSONAL.fullmatch(name) is not None or (path == name and is_secret_name(name))
        return (name in names and _name_and_size(folder, path) in copies) or looks_secret(folder, path)

    return [f"{lent}/{path}" for path in inside if printable(path) == path and is_secret(path)]


def secrets_of_installed(folder: Path) -> list[str]:
    """List the personal files in a folder of installed packages."""
    own = [each.rpartition("/")[2] for each in _entries(folder, ".") if (folder / each).is_file()]
    return [*filter(is_secret_name, own), *(name for name in _ACTIVATION if _has_a_secret(folder, name))]


def _has_a_secret(folder: Path, path: str) -> bool:
    return holds_a_secret(read_untrusted(folder, path, _MAX_SOURCE_BYTES) or b"")


def _name_and_size(folder: Path, path: str) -> tuple[str, int]:
    with contextlib.suppress(OSError):
        return path.rpartition("/")[2], (folder / path).lstat().st_size
    return "", 0


def _share(workspace: Path, path: str, matches: Callable[[str], bool]) -> _Sorted:
    is_folder = _is_folder(workspace / path)
    if matches(path + "/" * is_folder):
        return _Sorted(lent=[path])
    inside = [each for each in _entries(workspace, path) if printable(each) == each] if is_folder else []
    found = _Sorted.of(_share(workspace, each, matches) for each in inside)
    return found if found.lent else _Sorted(withheld=[path])


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _entries(workspace: Path, path: str) -> list[str]:
    with contextlib.suppress(OSError):  # such as a database's folder, which only its own user may read
        return sorted(f"{path}/{entry.name}" for entry in (workspace / path).iterdir())
    return []


def _head(file: Path) -> bytes:
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as content:
                return content.read(_HEAD_BYTES)
    return b""


def has_secret_path(path: str) -> bool:
    """Whether a file's name, or that of a folder above it, is one for secrets. Source in `secrets/` is only source."""
    *folders, name = path.rstrip("/").split("/")
    return is_secret_name(name) or (not SOURCE.search(name) and any(map(_is_secret_folder, folders)))


def looks_secret(root: Path, path: str, *, by_content: bool = True) -> bool:
    """Whether a file has a secret's name or, with `by_content`, holds settings with a key or a password."""
    name = path.rpartition("/")[2]
    if has_secret_path(path):
        is_doubtful = _ALSO_ORDINARY.fullmatch(name) and not has_secret_path(str(PurePosixPath(path).with_name("file")))
        if not (is_doubtful or name.endswith(".pem")):
            return True
    elif not (by_content and _SETTINGS.search(name)):
        return False
    content = read_untrusted(root, path, _MAX_SETTINGS_BYTES * (16 if name.endswith(".pem") else 1))
    return holds_a_secret(content or b"")


def holds_a_secret(content: bytes) -> bool:
    return has_known_key(content.decode(errors="replace")) or bool(secret_values(content))


def secret_values(content: bytes) -> list[str]:
    """Find the random-looking values that a file gives to names such as `password` or `API_KEY`, or has in a URL."""
    values = (found[1] or found[2] for found in _ASSIGNED.finditer(content.decode(errors="replace")))
    return list(filter(_RANDOM.fullmatch, values))
