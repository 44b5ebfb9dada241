"""Finding a plugin's code, without running any of it."""

import re
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from keryx.core.documents import read_document, validate
from keryx.core.errors import InvalidInput
from keryx.sandbox.plugins.records import ENTRY_POINT_GROUP, PluginSource


def in_folder(folder: Path) -> PluginSource:
    """Find the plugin in a project's folder, with its package at the top or under src/."""
    folder = folder.expanduser().resolve()
    project = _table(read_document(file := folder / "pyproject.toml"), "project")
    entries = _table(_table(project, "entry-points"), ENTRY_POINT_GROUP)
    if len(entries) != 1:
        raise InvalidInput(
            f'{file}: it needs one line `NAME = "MODULE"` in [project.entry-points."{ENTRY_POINT_GROUP}"]'
        )
    ((name, module),) = entries.items()
    if not isinstance(module, str) or not re.fullmatch(r"\w+(\.\w+)*", module):
        raise InvalidInput(f"{file}: the entry point `{name}` must name a module, and nothing inside it")
    roots = [root for root in (folder / "src", folder) if module_file(root, module)]
    if not roots:
        raise InvalidInput(f"{file}: there is no module {module} in {folder} or its src/")
    found = {"name": name, "module": module, "paths": roots[:1], "version": project.get("version", "")}
    return validate(PluginSource, {**found, "origin": "folder", "folder": folder}, str(file))


def in_environment() -> dict[str, PluginSource]:
    """Find the plugins that pip or uv has installed beside Keryx."""
    found = {}
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        spec = find_spec(entry.module.partition(".")[0])  # of a top-level name, so nothing is imported
        if spec and spec.origin and entry.dist and re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", entry.name, re.ASCII):
            root = Path(spec.origin).parents[spec.submodule_search_locations is not None]
            found[entry.name] = PluginSource(
                name=entry.name, module=entry.module, paths=(root,), version=entry.dist.version, origin="environment"
            )
    return found


def module_file(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((each for each in (stem / "__init__.py", stem.with_suffix(".py")) if each.is_file()), None)


def _table(document: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := document.get(key), dict) else {}
