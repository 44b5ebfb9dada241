"""Finding the folders that a sandbox needs, so that the user's programs and Keryx's own modules run in it."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from keryx.sandbox.launch import Mount

SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/etc")))
_VERSION_MANAGERS = {".pyenv", ".nvm", ".asdf", ".rbenv", ".nodenv", ".volta", ".sdkman", "mise", "fnm", "linuxbrew"}
# A prefix is mounted part by part: it may be a project or ~/.cargo, with secrets at its top.
_PREFIX_PARTS = ("lib", "lib64", "libexec", "include", "conf", "registry")
_PROGRAM_FOLDERS = ("bin", ".bin", "shims")
_GO_ROOT_PARTS = ("pkg", "src", "VERSION", "go.env")
_BOOT = (
    "import json, runpy, sys; sys.path += json.loads(sys.argv.pop(1)); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


def toolchain_mounts(path: str) -> tuple[Path, ...]:
    folders = [Path(entry) for entry in path.split(os.pathsep) if entry.startswith("/")]
    stamped = tuple((folder, folder.stat().st_mtime_ns) for folder in folders if _can_list(folder))
    return _mounts_of(stamped)


def _can_list(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()


@lru_cache(maxsize=32)
def _mounts_of(stamped: tuple[tuple[Path, int], ...]) -> tuple[Path, ...]:
    found: set[Path] = set()
    for folder, _ in stamped:
        found.update(_installation(folder))
        if (folder.resolve().parent / "pyvenv.cfg").is_file():  # a .venv may be a link to one kept elsewhere
            found.update(_installation(folder.resolve()))
        if not is_system(folder) or folder == Path("/usr/local/bin"):
            found |= _installations_of({hop for entry in folder.iterdir() for hop in _link_chain(entry)})
    if any((folder / "go").exists() for folder, _ in stamped):
        found.add(Path(os.environ.get("GOMODCACHE") or Path.home() / "go/pkg/mod"))
    return outermost(found)


def program_mounts(program: Path) -> tuple[Path, ...]:
    """List what one program needs mounted: its installation, that of a script which it wraps, and editable source."""
    programs = {program, *_link_chain(program)}
    with program.open("rb") as file:
        head = file.read(2_048)
    if head.startswith(b"#!"):
        words = (word.strip("#!\"'").replace("$HOME", str(Path.home())) for word in os.fsdecode(head).split())
        programs.update(Path(word) for word in words if word.startswith("/") and os.access(word, os.X_OK))
    found = _installations_of(programs)
    sources = {project.source for venv in found for project in installed_projects(venv) if project.editable}
    return outermost(found | sources)


def _installations_of(programs: set[Path]) -> set[Path]:
    """Return what to mount for these programs. Other files count for nothing: `venv/bin` could link to a key.

    A lone script is taken alone, since the folder that it lies in may hold anything.
    """
    files = {each for each in programs if _is_program(each) and not is_system(each)}
    folders = {each.parent for each in files}
    packages = {parent for folder in folders for parent in folder.parents if parent.name == "node_modules"}
    return (
        files | packages | {mount for each in folders if each.name in _PROGRAM_FOLDERS for mount in _installation(each)}
    )


def _is_program(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()


def _link_chain(path: Path) -> Iterator[Path]:
    for _ in range(16):
        if not os.path.islink(path):  # noqa: PTH114 (Path.is_symlink raises on a folder that is closed to us)
            return
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _installation(folder: Path) -> Iterator[Path]:
    """Yield the folders that make up the installation whose programs are in `folder`."""
    if is_system(folder) or not _can_list(folder):
        return
    prefix = folder.parent
    if (prefix / "pyvenv.cfg").is_file():
        yield prefix
        yield from _installations_of({hop for hop in _link_chain(folder / "python") if hop.parent != folder})
    elif manager := next((parent for parent in folder.parents if parent.name in _VERSION_MANAGERS), None):
        yield manager
    elif (prefix / "conda-meta").is_dir() or (folder.name == ".bin" and prefix.name == "node_modules"):
        yield prefix
    else:
        yield folder
        if folder.name == "bin" and prefix != Path.home():
            parts = _PREFIX_PARTS + (_GO_ROOT_PARTS if (folder / "gofmt").exists() else ())
            yield from (prefix / part for part in parts)
        if (folder / "rustup").exists():
            yield Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
            yield prefix / "git"


def is_system(path: Path) -> bool:
    return any(path.is_relative_to(root) for root in SYSTEM)


def outermost(paths: set[Path]) -> tuple[Path, ...]:
    """Keep the paths that exist and lie in no other. $HOME, /tmp and /run are never taken whole."""
    private = (Path.home(), Path("/tmp"), Path("/run"))
    usable = {path for path in paths if path.exists() and not any(own.is_relative_to(path) for own in private)}
    return tuple(sorted(path for path in usable if usable.isdisjoint(path.parents) and not is_system(path)))


@dataclass(frozen=True)
class OwnPython:
    argv: list[str]
    mounts: list[Mount]


def own_python(module: str, *, isolated: bool, first: Sequence[Path] = ()) -> OwnPython:
    """Build a command for `module` that ignores its folder and environment. `first` go before Keryx's libraries.

    In a sandbox the libraries appear under /run: one may lie in the workspace, whose copy must not be covered.
    """
    python = Path(sys.executable).resolve()
    installed = [Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    folders = [each for each in dict.fromkeys([*first, Path(__file__).parents[2], *installed]) if each.is_dir()]
    libraries = [Mount(each, Path(f"/run/keryx/lib/{n}") if isolated else each) for n, each in enumerate(folders)]
    argv = [str(python), "-I", "-S", "-B", "-c", _BOOT, json.dumps([str(each.target) for each in libraries]), module]
    return OwnPython(argv, [*map(Mount.read, program_mounts(python)), *libraries])


@dataclass(frozen=True)
class InstalledProject:
    name: str
    source: Path
    editable: bool


def site_folders(prefix: Path) -> list[Path]:
    return sorted(prefix.glob("lib/python*/site-packages"))


def startup_files(site: Path) -> list[Path]:
    """List the files of a site folder that Python loads by itself when it starts."""
    return [file for pattern in ("*.pth", "sitecustomize*", "usercustomize*") for file in site.glob(pattern)]


def installed_projects(prefix: Path) -> Iterator[InstalledProject]:
    """Yield the projects installed from a folder, by their direct_url.json (PEP 610)."""
    for site in site_folders(prefix):
        for record in site.glob("*.dist-info/direct_url.json"):
            try:
                origin = json.loads(record.read_bytes())
                source, editable = unquote(urlsplit(origin["url"]).path), origin["dir_info"].get("editable")
            except (OSError, ValueError, KeyError):
                continue  # installed from an archive or a repository
            yield InstalledProject(record.parent.name.partition("-")[0], Path(source), bool(editable))
