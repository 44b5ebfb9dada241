"""Installing and removing the guard, in whichever form an agent takes hooks."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from keryx.app.connect.clients import CLIENTS, ClientName, hermes_profiles
from keryx.app.connect.guard_claude import ClaudeHooks
from keryx.app.connect.guard_codex import CodexHooks
from keryx.app.connect.guard_hermes import HermesPlugin
from keryx.app.guard.records import MAX_SEND_BACKS
from keryx.core.errors import InvalidInput
from keryx.core.records import Record


class Installation(Protocol):
    """The guard in one config of one agent."""

    @property
    def path(self) -> Path: ...
    @property
    def notes(self) -> Sequence[str]: ...

    def sample(self) -> str:
        """Return what an empty config would become."""

    def check(self) -> None:
        """Raise if this agent could not run the guard, or its config could not take it."""

    def install(self) -> None: ...
    def remove(self) -> None: ...
    def is_installed(self) -> bool: ...

    def problem(self) -> str | None:
        """Say why the installed guard would not run."""


class GuardResult(Record):
    client: ClientName
    files: tuple[str, ...]
    config: str = ""
    """What is added, in the agent's own format."""
    notes: tuple[str, ...] = ()


class InstalledGuard(NamedTuple):
    agent: ClientName
    file: Path
    problem: str | None


def preview_guard(client: ClientName, profile: str | None) -> GuardResult:
    places = _installations(client, profile)
    return GuardResult(client=client, files=tuple(str(each.path) for each in places), config=places[0].sample())


def install_guard(client: ClientName, profile: str | None) -> GuardResult:
    places = _installations(client, profile)
    for each in places:
        each.check()
    for each in places:
        each.install()
    notes = (
        f"When {CLIENTS[client].title} has changed files in a git repository and wants to stop, Keryx runs the "
        f"project's tests and checks the report. It sends the agent back at most {MAX_SEND_BACKS} times in a turn.",
        *places[0].notes,
        f"Restart {CLIENTS[client].title}. `keryx connect {client} --remove-guard` removes it.",
    )
    return preview_guard(client, profile).changed(notes=notes)


def remove_guard(client: ClientName, profile: str | None) -> GuardResult:
    places = [each for each in _installations(client, profile) if each.is_installed()]
    for each in places:
        each.remove()
    return GuardResult(client=client, files=tuple(str(each.path) for each in places))


def installed_guards() -> Iterator[InstalledGuard]:
    for client in CLIENTS:
        with contextlib.suppress(InvalidInput):  # it has no guard, no home, or a config that it cannot read itself
            found = [each for each in _installations(client, None) if each.is_installed()]
            yield from (InstalledGuard(client, each.path, each.problem()) for each in found)


def _installations(client: ClientName, profile: str | None) -> Sequence[Installation]:
    if client == "hermes":
        return [HermesPlugin(each) for each in hermes_profiles(profile)]
    if profile is not None:
        raise InvalidInput("--profile is only for hermes")
    if client not in ("claude", "codex"):
        raise InvalidInput(
            f"Keryx has no guard for {CLIENTS[client].title}, only for claude, codex and hermes. "
            "`keryx verify` judges any agent's work afterwards"
        )
    return [ClaudeHooks() if client == "claude" else CodexHooks()]
