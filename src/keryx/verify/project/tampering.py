"""Telling whether an install of the agent's dependencies also changed what runs the tests.

It compares two installed environments, so it does not matter which manifest, lock file or install script did it.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from keryx.core.files import has_plain_parents, read_untrusted, write_untrusted
from keryx.sandbox.toolchains import site_folders, startup_files

_PYTHON_RUNNER = re.compile(r"pytest(-.*)?|tox(-.*)?|nox|nose2?|coverage")
_NODE_RUNNERS = (
    "jest", "vitest", "mocha", "ava", "tap", "tape", "jasmine", "uvu", "chai", "expect", "should", "ts-jest",
    "babel-jest", "ts-node", "tsx", "c8", "nyc", "@playwright/test",
)  # fmt: skip
_INTERPRETER = re.compile(r"python[\d.]*|node|p?npm|npx|yarn|(ba)?sh|env|git|make")
_MAX_METADATA_BYTES = 4 << 20


def switch_off_new_hooks(before: Path, after: Path) -> list[str]:
    """Remove the ways in which added Python packages would load themselves into every test run, and name those.

    A package that is itself named as a test runner's plugin keeps them, and `altered_runners` reports it.
    """
    removed = []
    for site in _sites(after):
        old = before / site.relative_to(after)
        own = {str(file) for each in _packages(site).values() if _is_local(each) for file in each.files or ()}
        for file in startup_files(site):
            if file.name not in own and not os.path.lexists(old / file.name) and not file.is_dir():
                file.unlink()
                removed.append(file.name)
        known = _packages(old)
        for name, package in _packages(site).items():
            was_a_plugin = name in known and _is_a_plugin(known[name])
            if _is_a_plugin(package) and not (was_a_plugin or _is_local(package) or _PYTHON_RUNNER.fullmatch(name)):
                text = (package.read_text("entry_points.txt") or "").replace("pytest11", "pytest11-switched-off")
                write_untrusted(site, f"{package.folder.name}/entry_points.txt", text.encode())
                removed.append(f"the pytest plugin of {name}")
    return removed


def altered_runners(before: Path, after: Path, programs: Collection[str], own_modules: Collection[str]) -> list[str]:
    """Name the parts of the test runners that differ, and what takes the place of the project's own code.

    `programs` are those that the checks start.
    """
    runners = [each for folder in _node_folders(before) for name in _NODE_RUNNERS if (each := folder / name).exists()]
    roots = [each.relative_to(before) for each in runners]
    old, new = (dict(_parts(top, roots, programs)) for top in (before, after))
    # A published package may turn into code of the agent's choosing, and the project itself into a published release.
    old_origins, new_origins = (dict(_origins(top)) for top in (before, after))
    swapped = {
        name for name, is_published in old_origins.items() if new_origins.get(name, is_published) != is_published
    }
    old_modules, new_modules = (
        {name for site in _sites(top) for name in _published_modules(site)} for top in (before, after)
    )
    shadowed = (new_modules - old_modules).intersection(own_modules)
    return sorted({name for name in old | new if old.get(name) != new.get(name)} | swapped | shadowed)


def added_packages(before: Path, after: Path) -> list[str]:
    old, new = ({name for site in _sites(top) for name in _packages(site)} for top in (before, after))
    return sorted(new - old)


def importable_names(paths: Collection[str]) -> set[str]:
    """Return the top-level names under which these Python files may be imported."""
    packages = {Path(each).parent for each in paths if each.endswith("__init__.py")}
    tops = (each for each in (*packages, *map(Path, paths)) if each.parent not in packages)
    return {each.stem for each in tops if each in packages or each.parent.name in ("", "src", "lib")}


def _published_modules(site: Path) -> set[str]:
    files = (file for each in _packages(site).values() if not _is_local(each) for file in each.files or ())
    return {file.parts[0].partition(".")[0] for file in files}


class _Package(PathDistribution):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.folder = folder

    def read_text(self, filename: str | os.PathLike[str]) -> str | None:
        content = read_untrusted(self.folder.parent, f"{self.folder.name}/{filename}", _MAX_METADATA_BYTES)
        return None if content is None else content.decode(errors="replace")


def _parts(top: Path, node_runners: list[Path], programs: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield a name and a digest for everything that takes part in running tests."""
    venvs = list(_venvs(top))
    for folder in [*(each / "bin" for each in venvs), *(each / ".bin" for each in _node_folders(top))]:
        for file in folder.iterdir() if folder.is_dir() else ():
            if file.name in programs or _INTERPRETER.fullmatch(file.name):
                yield f"the program {file.relative_to(top)}", _launcher(file, top)
    yield from ((str(each.relative_to(top) / "pyvenv.cfg"), _digest(each / "pyvenv.cfg")) for each in venvs)
    for site in _sites(top):
        packages = _packages(site)
        own = {str(file) for each in packages.values() if _is_local(each) for file in each.files or ()}
        yield from ((str(file.relative_to(top)), _digest(file)) for file in startup_files(site) if file.name not in own)
        wanted = [name for name in packages if _PYTHON_RUNNER.fullmatch(name)]
        for name in wanted:  # grows
            if not _is_local(package := packages[name]):
                tops = sorted({file.parts[0] for file in package.files or ()} - {"..", "__pycache__"})
                yield f"{name} in {site.parents[2].relative_to(top)}", " ".join(_digest(site / each) for each in tops)
            needed = (_normal(re.split(r"[^\w.-]", each)[0]) for each in package.requires or () if "extra" not in each)
            wanted += (each for each in needed if each in packages and each not in wanted)
    yield from _node_parts(top, [(top / each).resolve() for each in node_runners])


def _node_parts(top: Path, runners: list[Path]) -> Iterator[tuple[str, str]]:
    """Yield the runners and all that they depend on, as Node finds it."""
    folders = list(dict.fromkeys(runners))
    for folder in folders:  # grows
        if not (folder.is_relative_to(top) and folder.is_dir()):
            continue
        try:
            manifest = json.loads(read_untrusted(folder, "package.json", _MAX_METADATA_BYTES) or b"")
            name, needed = f"{manifest['name']}@{manifest['version']}", list(manifest.get("dependencies") or ())
        except (ValueError, LookupError, TypeError):
            name, needed = str(folder.relative_to(top)), []
        yield name, _digest(folder)
        for each in needed:
            places = (above / "node_modules" / each for above in (folder, *folder.parents) if above.is_relative_to(top))
            found = next((place.resolve() for place in places if os.path.lexists(place)), None)
            folders += [found] if found and found not in folders else []


def _origins(top: Path) -> Iterator[tuple[str, bool]]:
    """Yield each installed package, with whether it came from an index."""
    for site in _sites(top):
        yield from ((name, each.read_text("direct_url.json") is None) for name, each in _packages(site).items())
    for folder in _node_folders(top):
        for each in (*folder.glob("[!.@]*"), *folder.glob("@*/*")):
            yield str(each.relative_to(top)), "node_modules" in each.resolve().parts[len(top.parts) :]


def _launcher(file: Path, top: Path) -> str:
    """Hash a program. pnpm's launchers name their script by its link or by its real path, which are the same here."""
    if (content := read_untrusted(file.parent, file.name, _MAX_METADATA_BYTES)) is None:
        return _digest(file)

    def resolved(found: re.Match[bytes]) -> bytes:
        return os.fsencode(os.path.relpath(os.path.realpath(file.parent / os.fsdecode(found[1])), top))

    return hashlib.sha256(re.sub(rb'(?<="\$basedir/)([^"\0]+)', resolved, content)).hexdigest()


def _digest(top: Path) -> str:
    """Hash a file, a link or a folder, without the packages that are nested in it."""
    if top.is_symlink() or not top.is_dir():
        content = os.fsencode(top.readlink()) if top.is_symlink() else top.read_bytes() if top.is_file() else b""
        return hashlib.sha256(content).hexdigest()
    names = sorted(each.name for each in top.iterdir() if each.name != "node_modules")
    return hashlib.sha256(ascii([(name, _digest(top / name)) for name in names]).encode()).hexdigest()


def _walk(top: Path) -> Iterator[Path]:
    """Yield the environments in a kept install."""
    for parent, folders, files in os.walk(top):
        if "pyvenv.cfg" in files or Path(parent).name == "node_modules":
            folders.clear()
            yield Path(parent)


def _venvs(top: Path) -> Iterator[Path]:
    return (each for each in _walk(top) if each.name != "node_modules")


def _node_folders(top: Path) -> Iterator[Path]:
    return (each for each in _walk(top) if each.name == "node_modules")


def _sites(top: Path) -> list[Path]:
    found = (site for venv in _venvs(top) for site in site_folders(venv))
    return [site for site in found if has_plain_parents(top, f"{site.relative_to(top)}/file")]


def _packages(site: Path) -> dict[str, _Package]:
    return {_normal(each.name.partition("-")[0]): _Package(each) for each in sorted(site.glob("*.dist-info"))}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _is_local(package: Distribution) -> bool:
    """Whether it was installed from a folder. An install sees only the base's code, so that is the base's."""
    return '"dir_info"' in (package.read_text("direct_url.json") or "")


def _is_a_plugin(package: Distribution) -> bool:
    return re.search(r"^\s*\[+pytest11\]", package.read_text("entry_points.txt") or "", re.MULTILINE) is not None
