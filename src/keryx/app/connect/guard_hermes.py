"""The guard as a plugin in one profile of Hermes."""

import contextlib
import filecmp
import json
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from keryx.app.connect.clients import table_in
from keryx.app.connect.hooks_file import MARGIN_SECONDS, hook_command, missing_program, update
from keryx.app.guard.records import STOP_SECONDS
from keryx.core.config_files import ConfigFile, Document, Yaml
from keryx.core.documents import section
from keryx.core.errors import InvalidInput, Unavailable
from keryx.core.files import write_atomically
from keryx.runners.hermes.home import STOP_HOOK, STOP_HOOK_SOURCE
from keryx.runners.hermes.profile import Profile

_FILES = ("__init__.py", "plugin.yaml")
_TIME_LIMIT = "hook_callback_timeout"
"""Newer Hermes abandons a hook after 30 s, unless this is 0."""


@dataclass(frozen=True)
class HermesPlugin:
    profile: Profile
    notes = (
        "Hermes lets a plugin send the agent back only after a file tool has edited something. After a turn that "
        "used only the terminal, Keryx can only tell you what it found.",
    )

    @property
    def path(self) -> Path:
        return self.profile.folder / "config.yaml"

    @property
    def _file(self) -> ConfigFile:
        return ConfigFile(self.path, Yaml())

    @property
    def _folder(self) -> Path:
        return self.profile.folder / "plugins" / STOP_HOOK

    def sample(self) -> str:
        _enable(config := Document())
        return f"# With the plugin in {self._folder}\n{next(Yaml().rewrites('', {}, config))}"

    def check(self) -> None:
        self._file.changed(_enable)
        self._file.check_writable()
        if (program := shutil.which("hermes")) is None:
            raise InvalidInput("the guard needs `hermes` on the PATH, to ask it whether it has a stop hook")
        if not _has_stop_hook(program):
            raise Unavailable("this Hermes has no stop hook (`pre_verify`), so nothing was installed; 0.19 has one")

    def install(self) -> None:
        if (usual := section(self._file.read(), "plugins").get(_TIME_LIMIT)) == 0:  # an earlier install may have set it
            usual = self._settings().get(_TIME_LIMIT, 0)
        settings = {"command": hook_command("hermes"), "seconds": STOP_SECONDS + MARGIN_SECONDS, _TIME_LIMIT: usual}
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / "settings.json", json.dumps(settings).encode())
        for name in _FILES:
            write_atomically(self._folder / name, (STOP_HOOK_SOURCE / name).read_bytes())
        update(self._file, _enable)

    def remove(self) -> None:
        update(self._file, self._disable)
        shutil.rmtree(self._folder, ignore_errors=True)

    def is_installed(self) -> bool:
        return self._folder.is_dir() or STOP_HOOK in _listed(self._file.read(), "enabled")

    def problem(self) -> str | None:
        config, code = self._file.read(), self._folder / _FILES[0]
        if STOP_HOOK not in _listed(config, "enabled") or STOP_HOOK in _listed(config, "disabled"):
            return f"the plugin {STOP_HOOK} is not enabled in {self.path}"
        if not (code.is_file() and filecmp.cmp(code, STOP_HOOK_SOURCE / code.name)):
            return f"the plugin in {self._folder} is from another version of Keryx"
        return missing_program(self._settings().get("command", ()))

    def _settings(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self._folder / "settings.json").read_bytes()))
        return {}

    def _disable(self, config: Document) -> None:
        for name in ("enabled", "disabled"):
            if STOP_HOOK in (names := _listed(config, name)):
                names.remove(STOP_HOOK)
        plugins = section(config, "plugins")
        if plugins.get(_TIME_LIMIT) == 0 and "keryx" not in _listed(config, "enabled"):  # the gate needs it too
            del config["plugins"][_TIME_LIMIT]
            if (usual := self._settings().get(_TIME_LIMIT)) is not None:
                config["plugins"][_TIME_LIMIT] = usual


def _enable(config: Document) -> None:
    plugins = table_in(config, "plugins")
    if STOP_HOOK not in (enabled := _listed(config, "enabled")):
        plugins["enabled"] = [*enabled, STOP_HOOK]
    if STOP_HOOK in (disabled := _listed(config, "disabled")):
        disabled.remove(STOP_HOOK)
    plugins[_TIME_LIMIT] = 0


def _listed(config: Document, name: str) -> list[Any]:
    if not isinstance(names := section(config, "plugins").get(name) or [], list):
        raise InvalidInput(f"`plugins.{name}` should be a list")
    return names


@cache
def _has_stop_hook(program: str) -> bool:
    """Ask Hermes to try a hook that does not exist. It runs nothing then, and lists those that do."""
    argv = [program, "hooks", "test", "which-hooks-exist"]
    return b"pre_verify" in subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=120).stdout
