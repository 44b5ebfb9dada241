"""Keeping a task's copy of the Hermes logins in step with the user's.

Providers rotate a refresh token when it is used, so whichever side refreshes must hand the new
tokens to the other. Only token values of logins that both sides have ever cross: a task cannot
add a login, or point one at another address.
"""

import fcntl
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keryx.model.files import read_untrusted, write_atomically

_TOKEN_FIELDS = {
    "access_token", "refresh_token", "id_token", "expires_at", "expires_at_ms", "expires_in", "obtained_at",
    "last_refresh", "agent_key", "agent_key_id", "agent_key_expires_at", "agent_key_expires_in",
    "agent_key_obtained_at",
}  # fmt: skip
_NOT_MODEL_PROVIDERS = ("spotify",)
_MAX_BYTES = 1 << 20
Tokens = dict[str, dict[str, Any]]


class LoginKeeper:
    def __init__(self, home: Path, ledger: Path) -> None:
        """`ledger` lies outside the agent's reach. It holds the tokens as both sides last agreed on them."""
        self._home, self._ledger = home, ledger

    def lend(self, source: Path) -> None:
        if logins := _read(source.resolve()):
            for provider in _NOT_MODEL_PROVIDERS:
                logins.get("providers", {}).pop(provider, None)
            _write(self._home / "auth.json", logins)
            _write(self._ledger, {"source": str(source), "tokens": _tokens(logins)})

    def reconcile(self) -> list[str]:
        """Carry refreshed tokens in either direction. Returns the new values, which are secrets."""
        if not (ledger := _read(self._ledger)):
            return []
        source, agreed = Path(ledger["source"]), ledger["tokens"]
        ours = _read(self._home / "auth.json")
        if all(_moved(agreed, side) == {} for side in (ours, _read(source.resolve()))):
            return []
        with source.with_suffix(".lock").open("a") as lock:  # the lock that Hermes itself takes
            fcntl.flock(lock, fcntl.LOCK_EX)
            theirs = _read(source.resolve())
            from_user = _moved(agreed, theirs)
            from_task = {place: each for place, each in _moved(agreed, ours).items() if place not in from_user}
            if from_task and theirs:
                _write(source.resolve(), _with_tokens(theirs, from_task))
        if from_user and ours:
            _write(self._home / "auth.json", _with_tokens(ours, from_user))
        moved = from_task | from_user
        _write(self._ledger, {"source": str(source), "tokens": agreed | moved})
        return [
            str(value) for each in moved.values() for name, value in each.items() if name.endswith(("token", "key"))
        ]


def _logins(node: Any, place: str = "", depth: int = 0) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object that holds a refresh token, with a name for where it is."""
    if depth > 6:
        return
    if isinstance(node, list):
        node = {str(item.get("id", number)): item for number, item in enumerate(node) if isinstance(item, dict)}
    if isinstance(node, dict):
        if isinstance(node.get("refresh_token"), str) and node["refresh_token"]:
            yield place, node
        for key, child in node.items():
            yield from _logins(child, f"{place}/{key}", depth + 1)


def _tokens(document: dict[str, Any]) -> Tokens:
    return {
        place: {
            name: value
            for name, value in login.items()
            if name in _TOKEN_FIELDS and isinstance(value, str | int | float)
        }
        for place, login in _logins(document)
    }


def _moved(agreed: Tokens, document: dict[str, Any]) -> Tokens:
    return {place: tokens for place, tokens in _tokens(document).items() if agreed.get(place, tokens) != tokens}


def _with_tokens(document: dict[str, Any], tokens: Tokens) -> dict[str, Any]:
    for place, login in list(_logins(document)):
        login.update(tokens.get(place, {}))
    return document


def _read(file: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_untrusted(file.parent, file.name, _MAX_BYTES) or b"{}")
    except (OSError, ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _write(file: Path, document: dict[str, Any]) -> None:
    write_atomically(file, json.dumps(document, indent=2).encode() + b"\n")
