"""A plugin's function as a runner. Like a command, it is started anew for each turn."""

import threading
import uuid
from dataclasses import dataclass
from typing import Any

from keryx.core.cost import Cost
from keryx.core.documents import validate
from keryx.core.records import shorten
from keryx.runners.command.runner import run_agent
from keryx.runners.failures import AttemptFailed
from keryx.runners.plugin.settings import PluginRunnerConfig
from keryx.runners.protocol import MAX_REPORT_CHARACTERS, AgentTurn, Assignment, Runner, Session
from keryx.sandbox.launch import Mount
from keryx.sandbox.plugin_call import PluginAnswer, PluginCall, host_of
from keryx.snapshots.working_copy import WorkingCopy
from keryx.transcripts.records import ToolCall


@dataclass(frozen=True)
class PluginRunner(Runner):
    config: PluginRunnerConfig

    def start(
        self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event
    ) -> "PluginSession":
        # Only the log of a turn that has a session's id is taken to be complete.
        return PluginSession(self, assignment, copy, (resume or uuid.uuid4().hex) if self.config.is_observed else None)


@dataclass
class PluginSession(Session):
    runner: PluginRunner
    assignment: Assignment
    copy: WorkingCopy
    id: str | None = None

    def take_turn(self, turn: AgentTurn) -> str:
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
        mounts = [*host.mounts, *map(Mount.read, config.mounts)]
        request = PluginCall.to(config.plugin, config.offer, {}, words)
        place = (self.runner, self.assignment, self.copy)
        code, printed = run_agent(*place, turn, host.argv, mounts, request.line, answer.hear)
        answer.close(f"it ended with {code} before it had answered: {printed.strip()}")
        if answer.error is not None:
            raise AttemptFailed(f"the runner `{self.assignment.runner}` failed: {answer.error}")
        return shorten(str(answer.result), MAX_REPORT_CHARACTERS).strip()
