"""What an agent did and said, in one shape for every agent. All of it is untrusted."""

import json
from typing import Literal

from pydantic import JsonValue

from keryx.core.records import Record

SUBAGENT_STOPPED = "a subagent stopped before it had finished"
_STARTS_A_SUBAGENT = ("Agent", "Task", "task", "delegate_task")


class ToolCall(Record):
    id: str = ""
    name: str
    """The agent's own name for the tool."""
    arguments: dict[str, JsonValue] = {}
    command: str | None = None
    """The shell command, if the tool runs one."""
    edited: tuple[str, ...] = ()
    """Paths that a file tool wrote."""
    output: str = ""
    exit_code: int | None = None
    status: Literal["ok", "error", "blocked", "unknown"] = "unknown"
    """`blocked`: it was denied and did not run. `unknown`: no outcome was recorded."""
    subagent: bool = False

    @property
    def is_a_failed_subagent(self) -> bool:
        return self.name in _STARTS_A_SUBAGENT and self.status == "error"

    @property
    def subject(self) -> str:
        return self.command or f"{self.name} {json.dumps(self.arguments)}"

    @property
    def outcome(self) -> str:
        if self.status == "blocked":
            return "denied"
        return self.status if self.exit_code is None else f"exit {self.exit_code}"


class Transcript(Record):
    format: str
    goal: str = ""
    calls: tuple[ToolCall, ...] = ()
    report: str = ""
    """The agent's last message."""
    last_turn: int = 0
    """The position of the first call after the user's last message, which the report answers."""
    model: str | None = None
    session_id: str | None = None
    truncated: str | None = None
    """Why the record is incomplete, if it is."""
