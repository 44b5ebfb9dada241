"""A plugin's function as a runner. Like a command, it is started anew for each turn."""

import threading
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keryx.core.cost import Cost
from keryx.core.documents import validate
from keryx.core.records import shorten
from keryx.runners.command import run_agent
from keryx.runners.failures import AttemptFailed
from keryx.runners.protocol import MAX_REPORT_CHARACTERS, Assignment, Turn
from keryx.runners.settings import PluginRunnerConfig
from keryx.sandbox.launch import Mount
from keryx.sandbox.plugin_call import PluginAnswer, PluginCall, host_of
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.working_copy import WorkingCopy
from keryx.transcripts.records import ToolCall


@dataclass(frozen=True)
class PluginRunner:
    config: PluginRunnerConfig
    sandbox: Sandbox
    state_files: tuple[str, ...] = ()

    def prepare(self, assignment: Assignment) -> None:
        """Whether it loads shows only when it is called."""

    def start(
        self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event
    ) -> "PluginSession":
        # Only the log of a turn that has a session's id is taken to be complete.
        return PluginSession(self, assignment, copy, (resume or uuid.uuid4().hex) if self.config.is_observed else None)

    def settle(self, root: Path) -> None:
        """It leaves nothing undone."""


@dataclass(frozen=True)
class PluginSession:
    runner: PluginRunner
    assignment: Assignment
    copy: WorkingCopy
    id: str | None
    alive: bool = True

    def take_turn(self, turn: Turn) -> str:
        def note(what: str, facts: Any) -> None:
            if what == "cost":
                turn.observer.spent(validate(Cost, facts, "the runner's cost"))
            else:
                turn.observer.tool_called(validate(ToolCall, facts, "the runner's call"))

        config, answer = self.runner.config, PluginAnswer(note)
        if not config.is_observed:
            turn.observer.spent(Cost())
        host = host_of(config.plugin, isolated=self.copy.placement.isolated)
        words = {"goal": turn.goal, "briefing": turn.briefing, "follow_up": turn.follow_up}
        mounts, request = (
            [*host.mounts, *map(Mount.read, config.mounts)],
            PluginCall.to(config.plugin, config.offer, {}, words),
        )
        place = (self.runner.sandbox, config, self.assignment, self.copy)
        code, printed = run_agent(*place, turn, host.argv, mounts, request.line, answer.hear)
        answer.close(f"it ended with {code} before it had answered: {printed.strip()}")
        if answer.error is not None:
            raise AttemptFailed(f"the runner `{self.assignment.runner}` failed: {answer.error}")
        return shorten(str(answer.result), MAX_REPORT_CHARACTERS).strip()

    def close(self) -> None:
        """No process outlives its turn."""
