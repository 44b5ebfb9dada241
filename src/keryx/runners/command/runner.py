"""Runners that are started anew for each turn: any program, and a plugin's function."""

import os
import shutil
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keryx.core.cost import Cost
from keryx.core.documents import validate
from keryx.core.errors import Unavailable
from keryx.core.records import shorten
from keryx.runners.command import CommandRunnerConfig, PluginRunnerConfig
from keryx.runners.failures import AttemptFailed, agent_exited
from keryx.runners.protocol import MAX_REPORT_CHARACTERS, AgentTurn, Assignment, Runner, Session, report_refusals
from keryx.sandbox.launch import Launch, Mount, OwnNetwork
from keryx.sandbox.plugin_call import PluginAnswer, PluginCall, host_of
from keryx.sandbox.process import Sink, Tail
from keryx.sandbox.toolchains import program_mounts
from keryx.snapshots.working_copy import WorkingCopy
from keryx.transcripts.records import ToolCall


@dataclass(frozen=True)
class CommandRunner(Runner):
    """A program that gets the goal on standard input, and writes its report to standard output."""

    config: CommandRunnerConfig

    def prepare(self, assignment: Assignment) -> None:
        program = self.config.argv[0]
        in_workspace = "/" in program and not program.startswith("/")
        if not in_workspace and not shutil.which(program, path=assignment.toolchain.path):
            raise Unavailable(f"the runner `{assignment.runner}` needs `{program}`, which is not a program on PATH")

    def start(
        self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event
    ) -> "CommandSession":
        return CommandSession(self, assignment, copy)


@dataclass
class CommandSession(Session):
    """Starts a new process for each turn, and tells it the goal again, since a command remembers nothing."""

    runner: CommandRunner
    assignment: Assignment
    copy: WorkingCopy

    def take_turn(self, turn: AgentTurn) -> str:
        config, report = self.runner.config, Tail(MAX_REPORT_CHARACTERS)
        turn.observer.spent(Cost())
        message = "\n\n".join(filter(None, [turn.instructions.goal, turn.instructions.follow_up]))
        mounts = [*map(Mount.read, self._needed_paths())]
        place = (self.runner, self.assignment, self.copy)
        code, errors = run_agent(*place, turn, config.argv, mounts, message.encode(), report)
        if code:
            raise agent_exited(code, (errors or report.text())[-1_000:].strip())
        return report.text().strip()

    def _needed_paths(self) -> list[Path]:
        """Return the files outside the copy that the configured command needs."""
        config = self.runner.config
        named = [Path(word) for word in config.argv if word.startswith("/") and os.path.isfile(word)]  # noqa: PTH113
        program = program_mounts(named[0]) if named and config.argv[0].startswith("/") else ()
        return [path for path in (*program, *named, *config.mounts) if not path.is_relative_to(self.copy.seen_at)]


def run_agent(
    runner: Runner,
    assignment: Assignment,
    copy: WorkingCopy,
    turn: AgentTurn,
    argv: Sequence[str],
    mounts: Sequence[Mount],
    request: bytes,
    on_output: Sink,
) -> tuple[int | None, str]:
    """Run one process for one turn. Return its exit status and the end of its standard error."""
    path = assignment.toolchain.path
    gate = {"KERYX_URL": turn.gate.url, "KERYX_TOKEN": turn.gate.token} if turn.gate else {}
    configured = runner.config.variables
    # Only these variables can say where a command's model is.
    urls = [value for value in (configured | gate).values() if value.startswith(("http://", "https://"))]
    launch = Launch(
        argv,
        cwd=copy.start_at,
        path=copy.search_path(path),
        scratch=copy.root,
        isolated=copy.placement.isolated,
        network=OwnNetwork(urls, configured),
        env=copy.variables(path) | configured | turn.instructions.env | gate,
        mounts=[*copy.mounts(), *mounts],
        services=copy.services,
    )
    process, errors = runner.sandbox.start(launch), Tail(1_000)
    assert process.stderr is not None
    sinks: dict[int, Sink] = {process.stdout.fileno(): on_output, process.stderr.fileno(): errors}
    ended = process.communicate(request, sinks, turn.timeout, turn.stop, turn.seconds_waited)
    report_refusals(process, turn.observer)
    if ended.limit == "time":
        raise AttemptFailed(f"timed out: the agent {ended.reason}", "capability")
    if ended.limit:
        raise AttemptFailed(f"the agent {ended.reason}")
    return ended.code, errors.text()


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
        words = turn.instructions.model_dump(include={"goal", "briefing", "follow_up"})
        mounts = [*host.mounts, *map(Mount.read, config.mounts)]
        request = PluginCall.to(config.plugin, config.offer, {}, words)
        place = (self.runner, self.assignment, self.copy)
        code, printed = run_agent(*place, turn, host.argv, mounts, request.line, answer.hear)
        answer.close(f"it ended with {code} before it had answered: {printed.strip()}")
        if answer.error is not None:
            raise AttemptFailed(f"the runner `{self.assignment.runner}` failed: {answer.error}")
        return shorten(str(answer.result), MAX_REPORT_CHARACTERS).strip()
