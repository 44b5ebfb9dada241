"""Keeping a task's copy of an agent's logins in step with the user's.

Providers rotate a refresh token when it is used, so whichever side refreshes must hand the new
tokens to the other. Only token values of logins that both sides have ever cross: a task cannot
add a login, or point one at another address.
"""

import fcntl
import hashlib
import json
import subprocess
import sys
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keryx.core.files import read_untrusted, write_atomically, write_untrusted

_MAX_BYTES = 1 << 20
_REFRESH_FIELDS = frozenset({"refresh_token", "refreshToken", "refresh"})
Tokens = dict[str, dict[str, Any]]
CLAUDE_ENTRY = "claudeAiOauth"
"""The model's login, in a file that also holds those of MCP servers."""


@dataclass(frozen=True)
class LoginForm:
    """How one agent keeps its logins."""

    file: str
    """Its path under the agent's home."""
    token_fields: frozenset[str]
    """The fields that a refresh changes."""
    withheld_providers: tuple[str, ...] = ()
    """The entries under `providers` that are no model's, and so are never lent."""

    def logins(self, node: Any, place: str = "", depth: int = 0) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each object that holds a refresh token, with a name for where it is."""
        if depth > 6:
            return
        if isinstance(node, list):
            node = {str(item.get("id", number)): item for number, item in enumerate(node) if isinstance(item, dict)}
        if isinstance(node, dict):
            if any(isinstance(node.get(name), str) and node[name] for name in self.token_fields & _REFRESH_FIELDS):
                yield place, node
            for key, child in node.items():
                yield from self.logins(child, f"{place}/{key}", depth + 1)

    def tokens(self, document: dict[str, Any]) -> Tokens:
        return {
            place: {
                name: value
                for name, value in login.items()
                if name in self.token_fields and isinstance(value, str | int | float)
            }
            for place, login in self.logins(document)
        }

    def moved(self, agreed: Tokens, document: dict[str, Any]) -> Tokens:
        return {place: each for place, each in self.tokens(document).items() if agreed.get(place, each) != each}

    def with_tokens(self, document: dict[str, Any], tokens: Tokens) -> dict[str, Any]:
        for place, login in list(self.logins(document)):
            login.update(tokens.get(place, {}))
        return document


class LoginKeeper:
    def __init__(self, home: Path, record: Path, form: LoginForm) -> None:
        """`record` is a file out of the agent's reach. It holds the tokens as both sides last agreed on them."""
        self._home, self._record, self._form = home, record, form

    def lend(self, source: Path, only: Collection[str] | None = None) -> None:
        """Copy the logins in `source` to the task. `only` names the top-level entries that it needs."""
        logins = {name: each for name, each in _read(source.resolve()).items() if only is None or name in only}
        for provider in self._form.withheld_providers:
            logins.get("providers", {}).pop(provider, None)
        if logins:
            write_untrusted(self._home, self._form.file, _encoded(logins))
            _write(self._record, {"source": str(source), "tokens": self._form.tokens(logins)})

    def reconcile(self) -> list[str]:
        """Carry refreshed tokens in either direction. Return the new values, which are secrets."""
        if not (record := _read(self._record)):
            return []
        form, source, agreed = self._form, Path(record["source"]), record["tokens"]
        ours = _read_under(self._home, form.file)
        if all(form.moved(agreed, side) == {} for side in (ours, _read(source.resolve()))):
            return []
        with source.with_suffix(".lock").open("a") as lock:  # Hermes itself takes this lock too
            fcntl.flock(lock, fcntl.LOCK_EX)
            theirs = _read(source.resolve())
            from_user = form.moved(agreed, theirs)
            from_task = {place: each for place, each in form.moved(agreed, ours).items() if place not in from_user}
            if from_task and theirs:
                _write(source.resolve(), form.with_tokens(theirs, from_task))
        if from_user and ours:
            write_untrusted(self._home, form.file, _encoded(form.with_tokens(ours, from_user)))
        moved = from_task | from_user
        _write(self._record, {"source": str(source), "tokens": agreed | moved})
        return [
            str(value)
            for each in moved.values()
            for name, value in each.items()
            if name.lower().endswith(("token", "key")) or name in ("access", "refresh")
        ]


def _read(file: Path) -> dict[str, Any]:
    return _read_under(file.parent, file.name)


def _read_under(folder: Path, name: str) -> dict[str, Any]:
    try:
        document = json.loads(read_untrusted(folder, name, _MAX_BYTES) or b"{}")
    except (OSError, ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _write(file: Path, document: dict[str, Any]) -> None:
    write_atomically(file, _encoded(document))


def _encoded(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


CLAUDE_LOGIN = LoginForm(".credentials.json", frozenset({"accessToken", "refreshToken", "expiresAt"}))


def has_keychain() -> bool:
    return sys.platform == "darwin"


def is_in_keychain(folder: str) -> bool:
    """Whether macOS holds a login for Claude Code's `folder`, which is empty for the usual one. No secret is read."""
    suffix = folder and f"-{hashlib.sha256(unicodedata.normalize('NFC', folder).encode()).hexdigest()[:8]}"
    commands = (
        ["security", "find-generic-password", "-s", f"Claude Code{kind}{suffix}"] for kind in ("-credentials", "")
    )
    try:
        return has_keychain() and any(
            not subprocess.run(each, capture_output=True, timeout=10).returncode for each in commands
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
