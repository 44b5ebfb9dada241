"""The guard as hooks of Codex, which runs only those whose hash its config.toml trusts."""

import contextlib
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Any

from keryx import __version__
from keryx.app.connect.clients import CLIENTS, table_in
from keryx.app.connect.hooks_file import HooksFile, is_ours, update
from keryx.core.config_files import ConfigFile, Document, Toml
from keryx.core.documents import section
from keryx.core.errors import InvalidInput, Unavailable

_EVENTS = {"UserPromptSubmit": "user_prompt_submit", "Stop": "stop"}
_SECONDS = 60


class CodexHooks(HooksFile):
    notes = ("Its two hooks, and no others, are marked as trusted in Codex's config.toml. `/hooks` shows them.",)

    def __init__(self) -> None:
        super().__init__("codex", CLIENTS["codex"].file().with_name("hooks.json"), tuple(_EVENTS))

    @property
    def _config(self) -> ConfigFile:
        return ConfigFile(self.path.with_name("config.toml"), Toml())

    def check(self) -> None:
        super().check()
        self._config.changed(lambda config: _trust(config, [{"key": "rehearsal", "currentHash": ""}]))
        self._config.check_writable()
        if shutil.which("codex") is None:
            raise InvalidInput("the guard needs `codex` on the PATH, to ask it whether it runs the hooks")

    def install(self) -> None:
        before = self.path.read_bytes() if self.path.exists() else None
        super().install()
        try:
            if len(listed := _our_hooks(self.path.parent)) < len(_EVENTS):
                raise Unavailable(
                    "this Codex runs no stop hook of yours, so nothing was installed. It is too old, or "
                    "`features.hooks` or an administrator has turned hooks off"
                )
            update(self._config, lambda config: _trust(config, listed))
        except BaseException:
            self.file.target.unlink() if before is None else self.file.target.write_bytes(before)
            raise

    def remove(self) -> None:
        self._config.check_writable()
        before = {event: self.hooks(event) for event in _EVENTS}
        moves: dict[str, str | None] = {}
        self._config.read()  # raises before anything is changed
        super().remove()
        for event, name in _EVENTS.items():
            places = iter(self.hooks(event))
            for (group, at), hook in before[event].items():
                moves[f"{name}:{group}:{at}"] = None if is_ours(hook) else "{}:{}:{}".format(name, *next(places))
        if self._config.path.exists():
            update(self._config, lambda config: self._move_trust(config, moves))

    def problem(self) -> str | None:
        if (problem := super().problem()) or shutil.which("codex") is None:
            return problem
        running = [each for each in _our_hooks(self.path.parent) if each.get("enabled")]
        if sum(each.get("trustStatus") == "trusted" for each in running) < len(_EVENTS):
            return "Codex has its hooks turned off, or no longer trusts them"
        return None

    def _move_trust(self, config: Document, moves: dict[str, str | None]) -> None:
        """Codex knows a hook by its position, so the user's later hooks take their trust along as they move up."""
        if not (states := section(config, "hooks", "state")):
            return
        kept = {}
        for key, state in states.items():
            file, separator, place = key.rpartition(f"{self.path.name}:")
            is_here = os.path.realpath(file + self.path.name) == str(self.file.target)
            if moved := moves.get(place, place) if is_here else place:
                kept[file + separator + moved] = state
        config["hooks"]["state"] = kept
        if not kept:
            del config["hooks"]["state"]
        if not config["hooks"]:
            del config["hooks"]


def _trust(config: Document, hooks: list[dict[str, Any]]) -> None:
    for hook in hooks:
        state = table_in(table_in(table_in(config, "hooks"), "state"), hook["key"])
        state["trusted_hash"] = hook["currentHash"]
        state.pop("enabled", None)


def _our_hooks(folder: Path) -> list[dict[str, Any]]:
    return [each for each in _list_hooks(folder) if is_ours(each) and each.get("source") == "user"]


def _list_hooks(folder: Path) -> list[dict[str, Any]]:
    """Ask Codex for the hooks that it has loaded. One that cannot answer has none."""
    argv = ["codex", "-c", "features.plugins=false", "-c", "features.apps=false", "app-server"]
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "keryx", "version": __version__}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(folder)]}},
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0) as codex:
        assert codex.stdin and codex.stdout
        (timer := threading.Timer(_SECONDS, codex.terminate)).start()
        try:
            with contextlib.suppress(BrokenPipeError, ValueError, LookupError, TypeError, StopIteration):
                codex.stdin.write("".join(f"{json.dumps(each)}\n" for each in requests).encode())
                answer = next(each for each in map(json.loads, codex.stdout) if each.get("id") == 2)
                return list(answer["result"]["data"][0]["hooks"])
            return []
        finally:
            codex.stdin.close()
            codex.wait()
            timer.cancel()
