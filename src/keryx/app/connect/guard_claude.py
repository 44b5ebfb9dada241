"""The guard as hooks in Claude Code's user settings."""

import re
import shutil
import subprocess

from keryx.app.connect.hooks_file import HooksFile
from keryx.core.errors import InvalidInput, Unavailable
from keryx.core.home import path_in

_OLDEST = (2, 1, 47)
"""The first version whose stop hook is given the report."""


class ClaudeHooks(HooksFile):
    notes = ()

    def __init__(self) -> None:
        settings = path_in("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json"
        super().__init__("claude", settings, ("UserPromptSubmit", "Stop", "SessionEnd"))

    def check(self) -> None:
        super().check()
        if switched_off := self._switched_off():
            raise InvalidInput(f"{switched_off}, so nothing was installed")
        if (version := _version()) and version < _OLDEST:
            found, oldest = (".".join(map(str, each)) for each in (version, _OLDEST))
            raise Unavailable(
                f"Claude Code {found} has no stop hook that is given the report, so nothing was installed; "
                f"update it to {oldest} or later"
            )

    def problem(self) -> str | None:
        return super().problem() or self._switched_off()

    def _switched_off(self) -> str | None:
        return f"`disableAllHooks` is set in {self.path}" if self.file.read().get("disableAllHooks") else None


def _version() -> tuple[int, ...]:
    """Return the version on the PATH, if there is one. An editor's extension brings its own, and updates it."""
    if (program := shutil.which("claude")) is None:
        return ()
    done = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    return tuple(map(int, found.groups())) if (found := re.match(rb"(\d+)\.(\d+)\.(\d+)", done.stdout)) else ()
