"""Putting the plugin into a Hermes home."""

import contextlib
import filecmp
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keryx.core.errors import InvalidInput
from keryx.core.files import write_atomically
from keryx.runners.hermes.plugin.prompts import VARIABLE
from keryx.runners.hermes.profile import Profile

_PLUGIN = Path(__file__).with_name("plugin")
APPROVAL_MODE = f"${{{VARIABLE}}}"
NO_TIME_LIMITS = {"sequential_call": 0, "concurrent_batch": 0}
"""For `timeouts.tools`, against which Hermes counts the wait for a person."""


def copy_plugin(home: Path, settings: Mapping[str, Any]) -> Path:
    folder = home / "plugins/keryx"
    for target, source in _sources(folder).items():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    for outdated in {each.name for each in folder.glob("*.py")} - {each.name for each in _PLUGIN.glob("*.py")}:
        (folder / outdated).unlink()
    write_atomically(folder / "settings.json", json.dumps(settings).encode())
    return folder


def _sources(folder: Path) -> dict[Path, Path]:
    """Return the plugin's source folders, by the folder that each is copied to."""
    return {folder: _PLUGIN, folder / "shell": _PLUGIN.parents[2] / "shell"}


def has_outdated_gate(profile: Profile) -> bool:
    """Whether `keryx connect hermes` put a plugin there that differs from this Keryx's."""
    folder = profile.folder / "plugins/keryx"
    pairs = [(file, target / file.name) for target, source in _sources(folder).items() for file in source.glob("*.py")]
    return folder.is_dir() and not all(copy.is_file() and filecmp.cmp(file, copy) for file, copy in pairs)


def install_gate(profile: Profile, config: dict[str, Any], program: str, hub: str | Path, token: str) -> Path:
    """Install the plugin in the user's own Hermes, and update `config`, which the caller then saves.

    `hub` is a URL, or the home of a hub on this machine, whose address may change.
    """
    plugins = _section(config, "plugins")
    if "keryx" not in (plugins.get("enabled") or ()):
        plugins["enabled"] = plugins.get("enabled") or []
        plugins["enabled"].append("keryx")
    if "keryx" in (plugins.get("disabled") or ()):
        plugins["disabled"].remove("keryx")
    # A Hermes without transports ignores the setting.
    _section(_section(config, "security"), "approval").setdefault("transport", "keryx")
    plugins["hook_callback_timeout"] = 0
    _section(_section(config, "timeouts"), "tools").update(NO_TIME_LIMITS)
    approvals = _section(config, "approvals")
    if (usual_mode := _usual_mode(profile, approvals.get("mode"))) != "off":
        approvals["mode"] = APPROVAL_MODE
    settings = {
        "url": hub if isinstance(hub, str) else None,
        "home": None if isinstance(hub, str) else str(hub),
        "token": token,
        "approval_mode": usual_mode,
        "hermes": program,
        "hermes_root": str(profile.root),
    }
    return copy_plugin(profile.folder, settings)


def _usual_mode(profile: Profile, stated: object) -> str:
    """Return the user's own `approvals.mode`, which an earlier install may have moved into the plugin's settings."""
    if stated == APPROVAL_MODE:
        with contextlib.suppress(OSError, ValueError, KeyError):
            return str(json.loads((profile.folder / "plugins/keryx/settings.json").read_text())["approval_mode"])
    return "off" if stated in (False, "off") else "smart" if stated == "smart" else "manual"


def _section(parent: dict[str, Any], name: str) -> dict[str, Any]:
    if parent.get(name) is None:
        parent[name] = {}
    if not isinstance(section := parent[name], dict):
        raise InvalidInput(f"`{name}` in Hermes's config.yaml should hold keys and values")
    return section
