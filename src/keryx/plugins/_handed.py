"""The records that a plugin's functions are given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path


class Refused(Exception):
    """Signals that a tool or an actuator had no effect. Any other exception leaves the outcome `unknown`."""


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """The approved action that an actuator carries out."""

    action_id: str
    """Use it as an idempotency key."""
    receipt: str | None = None
    """The SHA-256 of the receipt that the proposal names."""
    snapshot: Path | None = None
    """A folder with exactly the files that the receipt is about. An agent wrote them."""


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One attempt of a runner. No process outlives it."""

    goal: str
    workspace: Path
    """The copy to work in, which is also the working folder."""
    briefing: str = ""
    """How the result will be checked."""
    follow_up: str = ""
    """What was wrong with the last attempt, or a person's reply."""
    _tell: Callable[[str, Mapping[str, object]], None] = field(default=lambda what, facts: None, repr=False)

    def ran(self, command: str, *, exit_code: int, output: str = "") -> None:
        """Put a shell command in the task's log."""
        status = "error" if exit_code else "ok"
        self._tell(
            "call", {"name": "shell", "command": command, "exit_code": exit_code, "output": output, "status": status}
        )

    def edited(self, *paths: str | Path) -> None:
        """Put the writing of files in the task's log."""
        self._tell("call", {"name": "edit", "edited": [str(path) for path in paths], "status": "ok"})

    def spent(self, *, usd: float | None = None, tokens: int | None = None) -> None:
        """Add to the task's cost. Without `usd` the cost is unknown."""
        self._tell(
            "cost",
            {"usd": usd, "known_usd": usd or 0, "tokens": tokens, "basis": "unknown" if usd is None else "actual"},
        )


@dataclass(frozen=True, kw_only=True)
class Event:
    """An entry of the journal."""

    seq: int
    """After a crash an event may come again, with the same number."""
    at: datetime
    kind: str
    project: str
    principal: str
    task_id: str | None = None
    action_id: str | None = None
    data: Mapping[str, str | int | float | bool | None] = field(default_factory=dict)
