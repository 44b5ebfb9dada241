"""The folders in which package managers and compilers keep downloads and builds, and how a sandbox borrows them.

Only folders without logins are listed: `~/.m2/repository`, not `~/.m2`.
"""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "tox.ini", "noxfile.py")
_NODE, _GO, _RUST = ("package.json",), ("go.mod",), ("Cargo.toml",)
_GRADLE = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_DEFAULTS = {
    "XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share", "GOPATH": "go", "CARGO_HOME": ".cargo",
    "GRADLE_USER_HOME": ".gradle", "npm_config_cache": ".npm", "HOME": "",
}  # fmt: skip


@dataclass(frozen=True)
class Cache:
    used_with: tuple[str, ...]
    """A project with one of these files may need it."""
    parent: str
    """The variable that names the folder which it is in."""
    path: str
    moved_by: str = ""
    """A variable that names the cache itself."""
    works_read_only: bool = True
    holds_dependencies: bool = False
    """Checks read packages from it, so what an install adds to it has to be kept."""
    holds_built_code: bool = False
    """It may have the project's own code in compiled form, hidden tests included."""
    names_its_real_path: bool = False
    """Its tool records where it is with links resolved, so it has to be shown there."""

    @property
    def folder(self) -> Path:
        parent = os.environ.get(self.parent, "").partition(os.pathsep)[0] or Path.home() / _DEFAULTS[self.parent]
        folder = Path(os.environ.get(self.moved_by) or Path(parent, self.path))
        return folder.resolve() if self.names_its_real_path else folder

    @property
    def variables(self) -> dict[str, str]:
        """The user's settings by which its tool finds it."""
        if self.names_its_real_path:
            return {self.moved_by: str(self.folder)}
        return {name: os.environ[name] for name in (self.parent, self.moved_by) if os.environ.get(name)}


CACHES = {
    "pip": Cache(_PYTHON, "XDG_CACHE_HOME", "pip", "PIP_CACHE_DIR", works_read_only=False, holds_built_code=True),
    "uv": Cache(_PYTHON, "XDG_CACHE_HOME", "uv", "UV_CACHE_DIR", works_read_only=False, holds_built_code=True),
    "uv-python": Cache(_PYTHON, "XDG_DATA_HOME", "uv/python", "UV_PYTHON_INSTALL_DIR", holds_dependencies=True),
    "poetry": Cache(("poetry.lock",), "XDG_CACHE_HOME", "pypoetry/artifacts", works_read_only=False),
    "pre-commit": Cache(
        (".pre-commit-config.yaml",), "XDG_CACHE_HOME", "pre-commit", "PRE_COMMIT_HOME",
        holds_dependencies=True, names_its_real_path=True,
    ),
    "playwright": Cache(_PYTHON + _NODE, "XDG_CACHE_HOME", "ms-playwright", "PLAYWRIGHT_BROWSERS_PATH"),
    "npm": Cache(_NODE, "npm_config_cache", "_cacache", works_read_only=False),
    "npx": Cache(_NODE, "npm_config_cache", "_npx"),
    "corepack": Cache(_NODE, "XDG_CACHE_HOME", "node/corepack", "COREPACK_HOME", holds_dependencies=True),
    "pnpm": Cache(_NODE, "XDG_DATA_HOME", "pnpm", "PNPM_HOME", holds_dependencies=True),
    "pnpm-index": Cache(_NODE, "XDG_CACHE_HOME", "pnpm", works_read_only=False),
    "yarn": Cache(("yarn.lock",), "XDG_CACHE_HOME", "yarn", "YARN_CACHE_FOLDER", works_read_only=False),
    "yarn-berry": Cache(("yarn.lock",), "HOME", ".yarn/berry/cache", holds_dependencies=True),
    "go-modules": Cache(_GO, "GOPATH", "pkg/mod", "GOMODCACHE", holds_dependencies=True),
    "go-build": Cache(_GO, "XDG_CACHE_HOME", "go-build", "GOCACHE", works_read_only=False, holds_built_code=True),
    "cargo": Cache(_RUST, "CARGO_HOME", "registry", holds_dependencies=True),
    "cargo-git": Cache(_RUST, "CARGO_HOME", "git", holds_dependencies=True),
    "maven": Cache(("pom.xml", *_GRADLE), "HOME", ".m2/repository"),
    "maven-wrapper": Cache(("mvnw",), "HOME", ".m2/wrapper"),
    "gradle": Cache(_GRADLE, "GRADLE_USER_HOME", "caches/modules-2", works_read_only=False),
    "gradle-wrapper": Cache(_GRADLE, "GRADLE_USER_HOME", "wrapper", works_read_only=False),
    "gradle-jdks": Cache(_GRADLE, "GRADLE_USER_HOME", "jdks"),
}  # fmt: skip


def caches_for(paths: Iterable[str], *, hides_files: bool) -> tuple[str, ...]:
    """Name the caches that a project with these files may need."""
    names: Collection[str] = {path.rpartition("/")[2] for path in paths}
    return tuple(
        name
        for name, cache in CACHES.items()
        if any(each in names for each in cache.used_with) and not (hides_files and cache.holds_built_code)
    )
