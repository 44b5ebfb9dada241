"""The guard's entries in a JSON file of hooks, whose layout Claude Code and Codex share."""

import json
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keryx.app.connect.clients import own_program, table_in
from keryx.app.guard.records import PROMPT_SECONDS, STOP_SECONDS, Agent
from keryx.core.config_files import ConfigFile, Document, Json
from keryx.core.errors import InvalidInput
from keryx.core.files import write_atomically
from keryx.core.home import Home

MARGIN_SECONDS = 15
_SECONDS = {"UserPromptSubmit": PROMPT_SECONDS, "Stop": STOP_SECONDS, "SessionEnd": 0}
_COMMAND = re.compile(r"(env .*keryx'? hook \w+) \|\| exit 1", re.DOTALL)


def hook_command(agent: Agent) -> list[str]:
    return ["env", f"KERYX_HOME={Home.root_from_environment()}", *own_program(), "hook", agent]


def missing_program(command: Sequence[str]) -> str | None:
    """Say so if the Keryx that a hook's command starts is gone."""
    program = next((word for word in command[1:] if not re.match(r"\w+=", word)), "")
    return None if shutil.which(program) else f"its hook runs {program}, which is no longer there"


def is_ours(hook: object) -> bool:
    return isinstance(hook, dict) and _COMMAND.fullmatch(str(hook.get("command"))) is not None


def update(file: ConfigFile, change: Callable[[Document], None]) -> None:
    """Change a config file. It keeps its permissions, since the guard adds no secret."""
    content, target = file.changed(change), file.target
    file.check_writable()
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(target, content, target.stat().st_mode & 0o777 if target.exists() else 0o600)


@dataclass(frozen=True)
class HooksFile:
    agent: Agent
    path: Path
    events: tuple[str, ...]

    @property
    def file(self) -> ConfigFile:
        return ConfigFile(self.path, Json())

    def sample(self) -> str:
        self._add(document := Document())
        return json.dumps(document, indent=2) + "\n"

    def check(self) -> None:
        self.file.changed(self._add)
        self.file.check_writable()

    def install(self) -> None:
        update(self.file, self._add)

    def remove(self) -> None:
        update(self.file, self._remove)

    def is_installed(self) -> bool:
        return any(is_ours(hook) for event in self.events for hook in self.hooks(event).values())

    def problem(self) -> str | None:
        for event in self.events:
            if (hook := next(filter(is_ours, self.hooks(event).values()), None)) is None:
                return f"{self.path} lacks its {event} hook"
            if missing := missing_program(shlex.split(hook["command"])):
                return missing
        return None

    def hooks(self, event: str) -> dict[tuple[int, int], Any]:
        """Return an event's hooks, by the position of the group and the position in it."""
        groups = enumerate(_groups(self.file.read(), event))
        return {(at, inner): hook for at, group in groups for inner, hook in enumerate(_hooks_of(group))}

    def _add(self, document: Document) -> None:
        # Status 2 would send the agent back, so no failure to start Keryx may end with it.
        command = f"{shlex.join(hook_command(self.agent))} || exit 1"
        for event in self.events:
            groups = _groups(document, event)
            entry = {"type": "command", "command": command, "timeout": _SECONDS[event] + MARGIN_SECONDS}
            if earlier := next((hook for group in groups for hook in _hooks_of(group) if is_ours(hook)), None):
                earlier.update(entry)
            else:
                table_in(document, "hooks")[event] = [*groups, {"hooks": [entry]}]

    def _remove(self, document: Document) -> None:
        for event in self.events:
            groups = _groups(document, event)
            for group in [each for each in groups if any(map(is_ours, _hooks_of(each)))]:
                group["hooks"] = [hook for hook in group["hooks"] if not is_ours(hook)]
                groups[:] = [each for each in groups if each is not group or group["hooks"]]
                if not groups:
                    del document["hooks"][event]


def _groups(document: Document, event: str) -> list[Any]:
    if not isinstance(groups := table_in(document, "hooks").get(event) or [], list):
        raise InvalidInput(f"`hooks.{event}` should be a list")
    return groups


def _hooks_of(group: object) -> list[Any]:
    return group["hooks"] if isinstance(group, dict) and isinstance(group.get("hooks"), list) else []
