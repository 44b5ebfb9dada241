"""Reading a project's manifests from a snapshot, and its environments from the workspace."""

import json
import posixpath
import re
import shutil
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keryx.snapshots.records import Base, Entry, folders_up
from keryx.snapshots.store import SnapshotStore

Table = dict[str, Any]
_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}


@dataclass(frozen=True)
class Project:
    """One tree of a workspace. Paths and folders are from its top, which is the empty string."""

    store: SnapshotStore
    base: Base
    tree: str
    path: str
    """The submitter's PATH."""

    @property
    def files(self) -> Mapping[str, Entry]:
        return self.store.entries(self.tree)

    def has(self, folder: str, *names: str) -> str | None:
        """Return the path of the first of these files that the folder has. An ignored lock file counts."""
        paths = (posixpath.join(folder, name) for name in names)
        return next((path for path in paths if path in self.files or path in self.base.environment), None)

    def nearest(self, folder: str, *names: str) -> str | None:
        """Like `has`, but also look in the folders above."""
        return next(filter(None, (self.has(each, *names) for each in folders_up(folder))), None)

    def below(self, folder: str) -> list[str]:
        """List the files in and below a folder, by their paths from there."""
        return [path.removeprefix(f"{folder}/") for path in self.files if not folder or path.startswith(f"{folder}/")]

    def text(self, path: str | None) -> str:
        entry = self.files.get(path or "")
        content = self.store.read_many([entry.oid]).get(entry.oid, b"") if entry else b""
        return content.decode("utf-8-sig", errors="replace")

    def value(self, path: str | None, *keys: str) -> Any:
        """Return what a JSON or TOML file has under these keys. None if it has nothing there, or does not parse."""
        try:
            found = (json.loads if path and path.endswith(".json") else tomllib.loads)(self.text(path))
        except (ValueError, RecursionError):
            return None
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def table(self, path: str | None, *keys: str) -> Table:
        return found if isinstance(found := self.value(path, *keys), dict) else {}

    def venv(self, folder: str) -> str | None:
        """Return the path of the borrowed virtual environment that serves this folder."""
        own = [each for each in self.base.environment if (self.base.source_of(each) / "pyvenv.cfg").is_file()]
        own.sort(key=lambda each: posixpath.basename(each) not in (".venv", "venv"))
        return next((each for above in folders_up(folder) for each in own if posixpath.dirname(each) == above), None)

    def venv_has(self, folder: str, program: str) -> bool:
        return (venv := self.venv(folder)) is not None and (self.base.source_of(venv) / "bin" / program).exists()

    def can_run(self, folder: str, program: str) -> bool:
        return self.venv_has(folder, program) or shutil.which(program, path=self.path) is not None

    def python_manager(self, folder: str) -> str | None:
        """Name the installed tool that manages this folder's Python environment, if the project uses one."""
        pyproject = self.has(folder, "pyproject.toml")
        uses = {
            "uv": self.nearest(folder, "uv.lock"),
            "poetry": self.has(folder, "poetry.lock") or self.table(pyproject, "tool", "poetry"),
            "pdm": self.has(folder, "pdm.lock"),
        }
        return next((name for name, sign in uses.items() if pyproject and sign and self.can_run(folder, name)), None)

    def node_manager(self, folder: str) -> str:
        for above in folders_up(folder):
            pinned = re.match(r"(p?npm|yarn|bun)@", str(self.value(self.has(above, "package.json"), "packageManager")))
            if pinned or self.has(above, "pnpm-workspace.yaml"):
                return pinned[1] if pinned else "pnpm"
            if lock := self.has(above, *_NODE_LOCKS, "package-lock.json"):
                return _NODE_LOCKS.get(posixpath.basename(lock), "npm")
        return "npm"


def requirement_groups(project: Project, pyproject: str | None) -> dict[tuple[str, str], list[str]]:
    """Return a pyproject.toml's requirements, by their kind (`main`, `extra` or `group`) and the name of their list."""
    lists = {("main", ""): project.value(pyproject, "project", "dependencies")}
    lists |= {
        ("extra", name): each for name, each in project.table(pyproject, "project", "optional-dependencies").items()
    }
    lists |= {("group", name): each for name, each in project.table(pyproject, "dependency-groups").items()}
    return {
        key: [each for each in listed if isinstance(each, str)]
        for key, listed in lists.items()
        if isinstance(listed, list)
    }
