"""Setting up a Hermes home with the plugin: one derived from the user's profile for a task, or the user's own."""

import contextlib
import filecmp
import json
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import JsonValue

from keryx.core.errors import InvalidInput
from keryx.core.files import write_atomically
from keryx.runners.hermes.lending import Lending
from keryx.runners.hermes.plugin.guard import VARIABLE
from keryx.runners.hermes.plugin.tools import ACTION_TOOLS, TOOLSETS
from keryx.runners.hermes.profile import Profile
from keryx.runners.instructions import GateTools, Toolset
from keryx.runners.logins.loan import direct_loan

STATE_FILES = ("state.db", "state.db-wal", "state.db-journal")
"""What a later process needs in order to continue the conversation. Without its journal, a cut-off write spoils it."""
GATEWAY_MARK = "gateway.pid"
"""The file that a running gateway keeps in its home."""
_COPIED = ("SOUL.md", "memories", "skills", "models_dev_cache.json", "context_length_cache.yaml")
_OURS_WHEN_SHARED = {"config.yaml", "plugins", "active_profile", "profiles", GATEWAY_MARK}
_PLUGIN = Path(__file__).with_name("plugin")
STOP_HOOK = "keryx-guard"
"""The plugin of `keryx connect hermes --guard`. A task never gets it, since the hub judges its work."""
STOP_HOOK_SOURCE = Path(__file__).with_name("stop_hook")
APPROVAL_MODE = f"${{{VARIABLE}}}"
NO_TIME_LIMITS = {"sequential_call": 0, "concurrent_batch": 0}
"""For `timeouts.tools`, against which Hermes counts the wait for a person."""


def derive_home(
    profile: Profile,
    home: Path,
    seen_at: Path,
    shell_env: Mapping[str, str],
    tools: Sequence[Mapping[str, Any]],
    lent_config: Mapping[str, Any],
    *,
    shared: bool,
    with_web: bool,
) -> None:
    """Fill `home`, which Hermes sees at `seen_at`. If `shared`, all but its config links to the profile."""
    (home / "plugins").mkdir(parents=True, exist_ok=True)
    copy_plugin(home, {"tools": tools, "is_shared": shared})
    (_link_profile if shared else _copy_profile)(profile, home)
    # Hermes runs commands in a login shell, and /etc/profile resets PATH.
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in shell_env.items())
    (home / "keryx-shell.sh").write_text(exports)
    config = profile.config() if shared else profile.task_config()
    config |= {"web": profile.config().get("web") or {}} if with_web else {}
    (config.get("mcp_servers") or {}).pop("keryx", None)  # its token could start tasks, which a task's own cannot
    _override(config, lent_config)
    plugins = [each for each in (config.get("plugins") or {}).get("enabled") or [] if each != STOP_HOOK]
    _override(config, {
        "plugins": {"enabled": list(dict.fromkeys([*plugins, "keryx"])), "hook_callback_timeout": 0},
        "approvals": {"mode": APPROVAL_MODE},
        "timeouts": {"tools": dict(NO_TIME_LIMITS)},
        "tools": {"tool_search": {"enabled": "off"}},  # or the gate's tools would hide behind a search
        "command_allowlist": [],
        "security": {"approval": {"transport": "builtin"}},
        "delegation": {"subagent_auto_approve": False},
        "terminal": {"backend": "local", "cwd": ".", "shell_init_files": [str(seen_at / "keryx-shell.sh")]},
        "agent": {"verify_on_stop": False},
        "auxiliary": {"title_generation": {"enabled": False}},
    })  # fmt: skip
    if not shared:
        # What Hermes would install or learn in the background is thrown away with this home.
        _override(config, {
            "security": {"allow_lazy_installs": False, "tirith_enabled": False},
            "memory": {"nudge_interval": 0, "provider": ""},
            "skills": {"creation_nudge_interval": 0},
            "curator": {"enabled": False},
            "lsp": {"enabled": False},
        })  # fmt: skip
    (home / "config.yaml").write_text(yaml.safe_dump(config))


def tool_descriptions(tools: GateTools, project: str) -> list[dict[str, Any]]:
    """Describe the gate's tools for the plugin. A project that declares no action gets none."""
    general = [
        {"name": each.name, "description": each.description, "input_schema": each.tool_schema} for each in tools.general
    ]
    actions = tools.of_project(project)
    return [*general, *(tool.model_dump() for tool in actions)] if actions else []


def _override(config: dict[str, Any], forced: Mapping[str, Any]) -> None:
    for key, value in forced.items():
        if isinstance(value, dict) and isinstance(config.get(key), dict):
            _override(config[key], value)
        else:
            config[key] = value


def _copy_profile(profile: Profile, home: Path) -> None:
    for name in _COPIED:
        source = profile.folder / name
        if source.is_dir():
            with contextlib.suppress(shutil.Error):  # raised at the end, for dangling links
                shutil.copytree(source, home / name)
        elif source.is_file():
            (home / name).parent.mkdir(exist_ok=True)
            shutil.copy(source, home / name)


def _link_profile(profile: Profile, home: Path) -> None:
    for name in ("memories", "skills", "sessions"):
        (profile.folder / name).mkdir(parents=True, exist_ok=True)
    names = {entry.name for entry in profile.folder.iterdir() if not entry.name.startswith("state.db")}
    for name in (names | {"state.db"}) - _OURS_WHEN_SHARED - {"auth.json", "auth.lock"}:
        (home / name).symlink_to(profile.folder / name)
    for name in ("auth.json", "auth.lock"):
        (home / name).symlink_to(profile.login_file().with_name(name))
    for plugin in profile.folder.glob("plugins/*"):
        if plugin.name not in ("keryx", STOP_HOOK):
            (home / "plugins" / plugin.name).symlink_to(plugin)


def tools_in(toolsets: Iterable[Toolset], *, may_ask: bool) -> list[JsonValue]:
    """Return globs for the tools of `toolsets`, with the gate's tools if the agent may ask."""
    return [*[ACTION_TOOLS] * may_ask, *(tool for name in toolsets for tool in TOOLSETS[name])]


def scripted_lending(folder: Path, base_url: str) -> Lending:
    """Write a profile for a scripted model into `folder`, and lend that. `base_url` ends in /v1."""
    endpoint = {"provider": "custom", "base_url": base_url, "api_key": "dummy"}
    config = {
        "model": endpoint | {"default": "scripted", "context_length": 128_000},
        "model_catalog": {"enabled": False},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "agent": {"api_max_retries": 1, "environment_probe": False},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps(config))
    return Lending(Profile(folder, folder), {}, direct_loan(base_url))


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
